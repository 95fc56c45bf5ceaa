"""Checks whether a run's predicted rates are the actual ones: overall, by score, and by segment."""

from collections.abc import Iterator
from typing import Any

from tfrec_debias.config import Target
from tfrec_debias.evaluation.estimates.estimators import most_trusted
from tfrec_debias.evaluation.report.reasons import LIMIT, Reason

_RELEVANT_GAP, _RUN_Z, _SEGMENT_Z = 0.1, 2.0, 3.0  # among dozens of segments, some would pass 2 by chance
_LEAST_EXPECTED = 5  # labels of either kind, for a z-score to mean anything
_NAMED_SEGMENTS = 3


def is_off(group: dict[str, Any], least_z: float = _SEGMENT_Z) -> bool:
    """Whether a group's predicted rate misses its actual one by enough to matter, and by more than chance."""
    if group["z"] is None or group["rows"] * min(group["predicted"], 1 - group["predicted"]) < _LEAST_EXPECTED:
        return False
    return abs(group["z"]) > least_z and _misses(group["predicted"], group["actual"], group["low"], group["high"])


def _misses(predicted: float, actual: float, low: float, high: float) -> bool:
    return not low <= predicted <= high and abs(predicted - actual) > _RELEVANT_GAP * actual


def _wrong_level(where: str, is_high: bool, detail: str) -> Reason:
    summary = f"The rates are too {'high' if is_high else 'low'} on {where}, so use only their order."
    return Reason("calibration", LIMIT, summary, detail)


def _test_rate(target: Target, metrics: dict[str, Any]) -> Iterator[Reason]:
    debiased = metrics.get("test", {}).get("debiased", {})
    rates, predicted = debiased.get("estimates", {}).get("mean_rate", {}), debiased.get("mean_prediction")
    if predicted is not None and (estimator := most_trusted(rates)):
        rate = rates[estimator]
        if _misses(predicted, rate["value"], rate["low"], rate["high"]):
            detail = f"Their mean is {predicted:.2%}, but the labels put it at {rate['low']:.2%} to {rate['high']:.2%}."
            yield _wrong_level("the test table", predicted > rate["value"], detail)


def _validation_rate(target: Target, metrics: dict[str, Any]) -> Iterator[Reason]:
    overall = {name: value for name, (value,) in metrics["charts"]["overall"].items()}
    if is_off(overall, _RUN_Z):
        detail = (
            f"The model predicts a mean rate of {overall['predicted']:.2%} where the weighted rows have "
            f"{overall['actual']:.2%}. If you need the rates, try training.calibrate."
        )
        yield _wrong_level("the validation rows", overall["predicted"] > overall["actual"], detail)


def _curve(target: Target, metrics: dict[str, Any]) -> Iterator[Reason]:
    """Checks each quantile, since scores that are too high at one end and too low at the other have the right mean."""
    curve = metrics["charts"]["calibration"]
    groups = [dict(zip(curve, values, strict=True)) for values in zip(*curve.values(), strict=True)]
    if len(groups) > 1 and (off := [group for group in groups if is_off(group)]):
        worst = max(off, key=lambda group: abs(group["predicted"] - group["actual"]))
        detail = (
            f"The calibration curve is off in {len(off)} of {len(groups)} groups by score. Where the model predicts "
            f"{worst['predicted']:.2%}, the validation rows have {worst['actual']:.2%}. Try training.calibrate."
        )
        yield Reason("calibration", LIMIT, "Some ranges of scores do not mean the rate that they say.", detail)


def _segments(target: Target, metrics: dict[str, Any]) -> Iterator[Reason]:
    off = [
        (each["feature"], group) for each in metrics["charts"]["segments"] for group in each["groups"] if is_off(group)
    ]
    off.sort(key=lambda pair: -abs(pair[1]["z"]))
    named = [
        f"{feature}: {group['name']} ({group['predicted']:.2%} predicted, {group['actual']:.2%} actual)"
        for feature, group in off[:_NAMED_SEGMENTS]
    ]
    if named:
        more = f"; and {len(off) - len(named)} more" if len(off) > len(named) else ""
        summary = f"The rate is wrong for {len(off)} segment{'s' * (len(off) > 1)}."
        yield Reason("segments", LIMIT, summary, f"It is off by more than chance for {'; '.join(named)}{more}.")


CHECKS = (_test_rate, _validation_rate, _curve, _segments)
