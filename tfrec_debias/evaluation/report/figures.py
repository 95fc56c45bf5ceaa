"""Draws the charts of a run from its metrics.json."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tfrec_debias.config import Target
from tfrec_debias.evaluation.metrics import heading
from tfrec_debias.evaluation.report.chart import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    format_ticks,
    new_axes,
    report_style,
    to_svg,
)
from tfrec_debias.evaluation.report.numbers import Columns

# Lines differ in their dashes as well as in their colour, so that a print in grey can be read.
_LINES: list[dict[str, Any]] = [
    {"color": colour, "linestyle": dashes} for colour, dashes in zip((BLUE, ORANGE, GREEN, PURPLE), cycle(("-", "--")))
]

Chart = dict[str, str]
"""The `title`, the `svg` and the `caption` of one chart."""


def figures(metrics: dict[str, Any]) -> dict[str, Chart | None]:
    """Returns the charts by name. One that the run has no numbers for is None."""
    numbers, target = metrics["charts"], Target.of_task(metrics["task"])
    rows, rate = target.observed_rows, f"Predicted {target.output}"
    with report_style():
        return {
            "propensity": numbers["propensity"] and _propensities(numbers["propensity"], rows),
            "weights": numbers["weights"] and _weights(numbers["weights"], rows),
            "calibration": _calibration(numbers["calibration"], rate),
            "scores": numbers["scores"] and _scores(numbers["scores"], rate, calibrated="platt" in metrics),
            "lift": numbers["lift"] and _lift(numbers["lift"], rows),
            "width": _width(numbers["sides"], rows),
            "log_loss": _curves(metrics, "log_loss"),
            "auc": _curves(metrics, "auc"),
        }


def feature_figures(metrics: dict[str, Any]) -> list[Chart]:
    """Returns a chart of the predicted rate against each of the main numeric features."""
    output = Target.of_task(metrics["task"]).output
    with report_style():
        return [_feature(name, curve, output) for name, curve in metrics.get("feature_curves", {}).items()]


def _feature(name: str, curve: Columns, output: str) -> Chart:
    axes, values = new_axes(name if len(name) < 28 else f"{name[:25]}...", f"Predicted {output}"), curve["values"]
    if "lower" in curve:
        axes.fill_between(values, curve["lower"], curve["upper"], facecolor=BLUE, alpha=0.15)
        axes.plot([], [], color=BLUE, alpha=0.15, linewidth=8, label="bounds")
    axes.plot(values, curve[output], color=BLUE, label=output)
    if any(flagged := [share > 0.5 for share in curve["flagged"]]):
        shade: dict[str, Any] = {"color": ORANGE, "alpha": 0.12}
        axes.fill_between(values, 0, 1, flagged, transform=axes.get_xaxis_transform(), linewidth=0, **shade)
        axes.plot([], [], linewidth=8, label="no labels", **shade)
    if 0 < 100 * values[0] < values[-1] > 5 * np.median(values):
        axes.set(xscale="log", xlabel=f"{axes.get_xlabel()} (log scale)")
    axes.set(xlim=(values[0], values[-1]) if len(values) > 1 else None, ylim=0)
    format_ticks(axes.xaxis, percent=False)
    format_ticks(axes.yaxis, percent=True)
    return _chart(f"{output} against {name}", axes, "")


def _chart(title: str, axes: Axes, caption: str) -> Chart:
    return {"title": title, "svg": to_svg(axes, title), "caption": caption}


def _histogram(x_label: str, shares: Columns, labels: dict[str, str], *, log: bool, percent: bool = True) -> Axes:
    axes = new_axes(x_label + " (log scale)" * log, "Share")
    for (name, label), line in zip(labels.items(), _LINES, strict=False):
        if name in shares:
            colours = {"edgecolor": line["color"], "facecolor": (line["color"], 0.1)}
            axes.stairs(shares[name], shares["edges"], fill=True, label=label, lw=2, ls=line["linestyle"], **colours)
    if log:
        axes.set_xscale("log")
    format_ticks(axes.xaxis, percent=percent)
    format_ticks(axes.yaxis, percent=True)
    return axes


def _propensities(shares: Columns, rows: str) -> Chart:
    labels = {"observed": f"{rows} rows", "unobserved": "the others"}
    axes = _histogram(f"Chance of being {rows}", shares, labels, log=True)
    caption = f"Weighting works where the two overlap. Where there are few {rows} rows, each speaks for many others."
    return _chart("Propensities outside the blocked region", axes, caption)


def _weights(shares: Columns, rows: str) -> Chart:
    labels = {"rows": "of the rows", "weight": "of the total weight"}
    axes = _histogram("Inverse propensity, over its mean", shares, labels, log=True, percent=False)
    caption = "If few rows on the right hold much of the weight, every weighted figure is noisy."
    return _chart(f"Weights of the {rows} rows", axes, caption)


def _calibration(groups: Columns, rate: str) -> Chart:
    axes, diagonal = new_axes(rate, "Actual rate"), [0, max(groups["predicted"])]
    axes.plot(diagonal, diagonal, "--", color=GREY, label="perfect")
    axes.vlines(groups["predicted"], groups["low"], groups["high"], BLUE, linewidth=1)
    axes.plot(groups["predicted"], groups["actual"], "o", color=BLUE, label="each tenth, by score", clip_on=False)
    axes.set(xlim=0, ylim=0)
    format_ticks(axes.xaxis, percent=True)
    format_ticks(axes.yaxis, percent=True)
    caption = "Below the line the model promises too much. Whiskers are 95% intervals that take rows as independent."
    return _chart("Calibration by quantile", axes, caption)


def _scores(shares: Columns, rate: str, *, calibrated: bool) -> Chart:
    labels = {"before": "uncalibrated", "after": "if calibrated"}
    caption = "training.calibrate is off. The dashed line is what it would make of the scores."
    if calibrated:
        labels = {"after": "calibrated", "before": "uncalibrated"}
        caption = "Platt scaling was fitted on these same rows, which flatters the calibration chart."
    return _chart("Scores before and after calibration", _histogram(rate, shares, labels, log=False), caption)


def _lift(curves: Columns, rows: str) -> Chart:
    axes = new_axes("Best-scored share of the rows", "Their rate over the mean rate")
    axes.axhline(1, color=GREY)
    axes.plot(curves["share"], curves["weighted"], label="propensity-weighted", **_LINES[0])
    if curves["observed_only"] != curves["weighted"]:
        axes.plot(curves["share"], curves["observed_only"], label=f"{rows} rows, unweighted", **_LINES[1])
    axes.set(xlim=(0, 1), ylim=0)
    format_ticks(axes.xaxis, percent=True)
    return _chart("Cumulative lift", axes, "A random order has a lift of 1. The left end rests on few rows.")


def _width(sides: dict[str, Any], rows: str) -> Chart | None:
    axes = new_axes(f"Distance to the nearest {rows} row", "Width, in logits")
    labels = {"outside": "outside the region", "inside": "in the blocked region"}
    for (side, label), line in zip(labels.items(), _LINES, strict=False):
        if width := sides.get(side, {}).get("width"):
            axes.fill_between(width["distance"], width["low"], width["high"], facecolor=line["color"], alpha=0.15)
            axes.plot(width["distance"], width["median"], marker=".", label=label, clip_on=False, **line)
    axes.set(xlim=0, ylim=0)
    caption = (
        "The median, and the middle 80% of rows. A width of 0.7 is a factor of 2 in the odds. A numeric feature's "
        "spread and a change of category each count as a distance of 1; ids do not count."
    )
    return _chart("Width of the bounds against distance from the data", axes, caption) if axes.lines else None


def _curves(metrics: dict[str, Any], metric: str) -> Chart | None:
    axes, lines = new_axes("Epoch", heading(metric).replace("log", "Log")), cycle(_LINES)
    for stage, kept in metrics["epochs"].items():
        values = [epoch[metric] for epoch in metrics["curves"].get(stage, [])]
        if values and None not in values:
            epochs, line = range(1, len(values) + 1), next(lines)
            axes.plot(epochs, values, marker=".", label=stage, **line)
            axes.plot(epochs[kept - 1 : kept], values[kept - 1 : kept], "o", color=line["color"], markersize=8)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    caption = "The first network of each stage. The large dot is the epoch that was kept."
    caption += " A random order has 0.5." if metric == "auc" else ""
    return _chart(f"Weighted validation {heading(metric)}", axes, caption) if axes.lines else None
