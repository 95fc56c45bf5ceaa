"""A run's charts, from its metrics.json. A chart that the run has no numbers for is None."""

from itertools import cycle
from typing import Any

from tfrec_debias.config import Target
from tfrec_debias.evaluation.metrics import heading
from tfrec_debias.evaluation.report.chart import BLUE, GREEN, GREY, ORANGE, PURPLE, Axis, Chart, Series
from tfrec_debias.evaluation.report.numbers import Columns

_SHARE = Axis("Share", percent=True, from_zero=True)


def figures(metrics: dict[str, Any]) -> dict[str, Chart | None]:
    charts, target = metrics["charts"], Target.of_task(metrics["task"])
    rows, rate = target.observed_rows, f"Predicted {target.output}"
    return {
        "propensity": _histogram(
            "Propensities outside the blocked region",
            Axis(f"Chance of being {rows}", percent=True, log=True),
            charts["propensity"],
            {"observed": f"{rows} rows", "unobserved": "the others"},
            f"Weighting works where the two overlap. Where there are few {rows} rows, each speaks for many others.",
        ),
        "weights": _histogram(
            f"Weights of the {rows} rows",
            Axis("Inverse propensity, over its mean", log=True),
            charts["weights"],
            {"rows": "of the rows", "weight": "of the total weight"},
            "If few rows on the right hold much of the weight, every weighted figure is noisy.",
        ),
        "calibration": _calibration(charts["calibration"], rate),
        "scores": _scores(charts["scores"], rate, calibrated="platt" in metrics),
        "lift": _lift(charts["lift"], rows),
        "width": _width(charts["sides"], rows),
        "log_loss": _curves(metrics, "log_loss"),
        "auc": _curves(metrics, "auc"),
    }


def _histogram(title: str, axis: Axis, shares: Columns | None, labels: dict[str, str], caption: str) -> Chart | None:
    if shares is None:
        return None
    series = [
        Series(label, shares["edges"], shares[name], colour, "steps", dashed=colour == ORANGE)
        for (name, label), colour in zip(labels.items(), (BLUE, ORANGE), strict=True)
        if name in shares
    ]
    return Chart(title, axis, _SHARE, series, caption)


def _calibration(groups: Columns, rate: str) -> Chart:
    diagonal = [0, max(groups["predicted"])]
    series = [
        Series("perfect", diagonal, diagonal, GREY, dashed=True),
        Series(
            "each tenth, by score",
            groups["predicted"],
            groups["actual"],
            kind="dots",
            low=groups["low"],
            high=groups["high"],
        ),
    ]
    axes = (Axis(label, percent=True, from_zero=True) for label in (rate, "Actual rate"))
    caption = "Below the line the model promises too much. Whiskers are 95% intervals that take rows as independent."
    return Chart("Calibration by quantile", next(axes), next(axes), series, caption)


def _scores(shares: Columns | None, rate: str, *, calibrated: bool) -> Chart | None:
    labels = {"before": "uncalibrated", "after": "if calibrated"}
    caption = "training.calibrate is off. The dashed line is what it would make of the scores."
    if calibrated:
        labels = {"after": "calibrated", "before": "uncalibrated"}
        caption = "Platt scaling was fitted on these same rows, which flatters the calibration chart."
    return _histogram("Scores before and after calibration", Axis(rate, percent=True), shares, labels, caption)


def _lift(curves: Columns | None, rows: str) -> Chart | None:
    if curves is None:
        return None
    series = [Series("", [0, 1], [1, 1], GREY), Series("propensity-weighted", curves["share"], curves["weighted"])]
    if curves["observed_only"] != curves["weighted"]:
        series.append(Series(f"{rows} rows, unweighted", curves["share"], curves["observed_only"], ORANGE, dashed=True))
    axes = Axis("Best-scored share of the rows", percent=True), Axis("Their rate over the mean rate", from_zero=True)
    return Chart("Cumulative lift", *axes, series, "A random order has a lift of 1. The left end rests on few rows.")


def _width(sides: dict[str, Any], rows: str) -> Chart | None:
    styles = {"outside": ("outside the region", BLUE), "inside": ("in the blocked region", ORANGE)}
    series = [
        Series(
            label, width["distance"], width["median"], colour, "marked", side == "inside", width["low"], width["high"]
        )
        for side, (label, colour) in styles.items()
        if (width := sides.get(side, {}).get("width"))
    ]
    axes = (
        Axis(f"Distance to the nearest {rows} row", from_zero=True),
        Axis("Width, in logits", from_zero=True),
    )
    caption = (
        "The median, and the middle 80% of rows. A width of 0.7 is a factor of 2 in the odds. A numeric feature's "
        "spread and a change of category each count as a distance of 1; ids do not count."
    )
    return Chart("Width of the bounds against distance from the data", *axes, series, caption) if series else None


def _curves(metrics: dict[str, Any], metric: str) -> Chart | None:
    series, colours = [], cycle((BLUE, ORANGE, GREEN, PURPLE))
    for stage, kept in metrics["epochs"].items():
        values = [epoch[metric] for epoch in metrics["curves"].get(stage, [])]
        if values and None not in values:
            colour, epochs = next(colours), range(1, len(values) + 1)
            series += [
                Series(stage, epochs, values, colour, "marked", dashed=colour in (ORANGE, PURPLE)),
                Series("", epochs[kept - 1 : kept], values[kept - 1 : kept], colour, "dots"),
            ]
    name, caption = heading(metric), "The first network of each stage. The large dot is the epoch that was kept."
    axes = Axis("Epoch", whole=True), Axis("")
    return Chart(f"Weighted validation {name}", *axes, series, caption) if series else None
