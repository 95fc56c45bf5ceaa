"""A run's key figures by date, which TensorBoard draws as one line across many runs."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from tfrec_debias.config import Target
from tfrec_debias.evaluation.estimates.estimators import most_trusted
from tfrec_debias.evaluation.report.verdict import DO_NOT_SHIP, SHIP, SHIP_WITH_LIMITS, verdict_of

_LEVELS = {DO_NOT_SHIP: 0, SHIP_WITH_LIMITS: 1, SHIP: 2}
_METRICS = ("log_loss", "auc", "rmse", "predicted_over_actual")
_FIRST_DAY = date(1970, 1, 1)


def date_of(metrics: Mapping[str, Any]) -> date | None:
    """Returns the last day of the run's log, or else the day of its training. An old run knows neither."""
    last = (metrics["setup"].get("period") or [""])[-1]
    known = last if "-" in last[1:] else metrics["setup"].get("date")
    return date.fromisoformat(known) if known else None


def step_of(day: date) -> int:
    return (day - _FIRST_DAY).days


def key_figures(metrics: dict[str, Any]) -> dict[str, float]:
    """Returns the figures by TensorBoard's tag, whose first part is the output."""
    figures: dict[str, float | None] = {"run/verdict": _LEVELS[verdict_of(metrics)["decision"]]}
    target, test = Target.of_task(metrics["task"]), dict(metrics.get("test", {}))
    estimates = test.pop("debiased", {}).get("estimates", {})
    clicks = {"ctr": {"": metrics["overlap"].get("propensity_validation", {})}} if target.needs_click else {}
    for part, outputs in {"validation": clicks | metrics["validation"], "test": test}.items():
        for name, populations in outputs.items():
            weighted = [each for rows, each in populations.items() if rows.endswith("_weighted")]
            values = [*weighted, *populations.values()][0]
            figures |= {f"{name}/{part}_{metric}": values.get(metric) for metric in _METRICS}
    for metric, by_estimator in estimates.items():
        if metric != "brier" and (estimator := most_trusted(by_estimator)):
            figures[f"{target.output}/test_debiased_{metric}"] = by_estimator[estimator]["value"]
    overlap = ("observed_rows", "region_share", "effective_sample_size", "clipped_share")
    figures |= {f"run/{name}": metrics["overlap"][name] for name in overlap}
    return {tag: value for tag, value in figures.items() if value is not None}
