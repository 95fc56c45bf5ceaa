"""Checks a run's metrics.json for problems that a reader must know of before shipping the model."""

from collections.abc import Iterator
from typing import Any

from tfrec_debias.config import Target
from tfrec_debias.evaluation import skill
from tfrec_debias.evaluation.estimates.estimators import most_trusted

_FEW_LABELS, _LEAST_EFFECTIVE_SHARE, _MOST_CLIPPED, _LARGE_REGION = 100, 0.25, 0.05, 0.01
_RELEVANT_GAP, _RUN_Z, _SEGMENT_Z = 0.1, 2.0, 3.0  # among dozens of segments, some would pass 2 by chance
_LEAST_EXPECTED = 5  # labels of either kind, for a z-score to mean anything
_NAMED_SEGMENTS = 3


def weighted_validation(metrics: dict[str, Any]) -> dict[str, Any]:
    return skill.weighted_validation(Target.of_task(metrics["task"]), metrics)


def is_off(group: dict[str, Any], least_z: float = _SEGMENT_Z) -> bool:
    """Whether a group's predicted rate misses its actual one by enough to matter, and by more than chance."""
    if group["z"] is None or group["rows"] * min(group["predicted"], 1 - group["predicted"]) < _LEAST_EXPECTED:
        return False
    return abs(group["z"]) > least_z and _misses(group["predicted"], group["actual"], group["low"], group["high"])


def _misses(predicted: float, actual: float, low: float, high: float) -> bool:
    return not low <= predicted <= high and abs(predicted - actual) > _RELEVANT_GAP * actual


def run_checks(metrics: dict[str, Any]) -> list[str]:
    """Returns a message for each check that the run fails, with the most serious first."""
    checks = (_quality, _calibration, _test_rate, _coverage, _segments, _procedure)
    return [*gravest(metrics), *(point for check in checks for point in check(metrics))]


def gravest(metrics: dict[str, Any]) -> list[str]:
    """Returns the cautions and any lack of skill, which `train` also prints."""
    return [
        *metrics.get("cautions", []),
        *filter(None, [skill.lack_of_skill(Target.of_task(metrics["task"]), metrics)]),
    ]


def _quality(metrics: dict[str, Any]) -> Iterator[str]:
    weighted = weighted_validation(metrics)
    overall = {name: value for name, (value,) in metrics["charts"]["overall"].items()}
    positives, negatives = weighted["positives"], weighted["rows"] - weighted["positives"]
    if weighted["auc"] is None:
        yield "The validation rows all have the same label, so they cannot judge the model. Give more rows."
        return
    if min(positives, negatives) < _FEW_LABELS:
        yield (
            f"The validation rows hold only {min(positives, negatives):,} "
            f"{'positive' if positives < negatives else 'negative'} labels, so every figure from them is rough."
        )
    if is_off(overall, _RUN_Z):
        yield (
            f"The model predicts a mean rate of {overall['predicted']:.2%} where the weighted validation rows have "
            f"{overall['actual']:.2%}. If you use the rates, and not only their order, try training.calibrate."
        )


def _calibration(metrics: dict[str, Any]) -> Iterator[str]:
    """Checks each quantile, since scores that are too high at one end and too low at the other have the right mean."""
    curve = metrics["charts"]["calibration"]
    groups = [dict(zip(curve, values, strict=True)) for values in zip(*curve.values(), strict=True)]
    if len(groups) > 1 and (off := [group for group in groups if is_off(group)]):
        worst = max(off, key=lambda group: abs(group["predicted"] - group["actual"]))
        yield (
            f"The calibration curve is off in {len(off)} of {len(groups)} groups by score. Where the model predicts "
            f"{worst['predicted']:.2%}, the validation rows have {worst['actual']:.2%}. Try training.calibrate."
        )


def _test_rate(metrics: dict[str, Any]) -> Iterator[str]:
    debiased = metrics.get("test", {}).get("debiased", {})
    rates, predicted = debiased.get("estimates", {}).get("mean_rate", {}), debiased.get("mean_prediction")
    if predicted is not None and (estimator := most_trusted(rates)):
        rate = rates[estimator]
        if _misses(predicted, rate["value"], rate["low"], rate["high"]):
            yield (
                f"On the test table the model predicts a mean rate of {predicted:.2%}, "
                f"but the labels put it at {rate['low']:.2%} to {rate['high']:.2%}."
            )


def _coverage(metrics: dict[str, Any]) -> Iterator[str]:
    overlap, rows = metrics["overlap"], Target.of_task(metrics["task"]).observed_rows
    explored = sum(each["labels"] for each in metrics.get("exploration", []) if each["rule"])
    if overlap["region_share"] >= _LARGE_REGION and explored < _FEW_LABELS:
        few = f"Only {explored} labels check" if explored else "No training label checks"
        bounded = "lower" in metrics["charts"]["sides"].get("inside", {})
        yield (
            f"{few} the {overlap['region_share']:.1%} of the population that is blocked. "
            + (
                "The bounds there assume that nothing jumps at the region's edge. Test that before you lift a block."
                if bounded
                else f"{metrics['method']} gives no bounds there; extradebias does."
            )
        )
    if overlap["effective_sample_size"] < _LEAST_EFFECTIVE_SHARE * overlap["observed_rows"]:
        yield (
            f"The weights are so uneven that {overlap['observed_rows']:,} {rows} rows are worth only "
            f"{overlap['effective_sample_size']:,.0f}. A higher training.propensity_floor trades that noise for bias."
        )
    if overlap["clipped_share"] > _MOST_CLIPPED:
        yield (
            f"{overlap['clipped_share']:.1%} of the {rows} rows have a clipped propensity, so weighting leaves some of "
            "the bias in."
        )


def _segments(metrics: dict[str, Any]) -> Iterator[str]:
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
        yield f"The rate is off by more than chance for {'; '.join(named)}{more}."


def _procedure(metrics: dict[str, Any]) -> Iterator[str]:
    most = metrics["setup"]["max_epochs"]
    if unfinished := [
        stage for stage, kept in metrics["epochs"].items() if kept == most and stage in metrics["curves"]
    ]:
        yield f"training.max_epochs ended {' and '.join(unfinished)} while the last epoch was still the best."
    if "test" not in metrics:
        yield "The validation rows also stopped the training, so they flatter it. Give data.test for fair figures."
