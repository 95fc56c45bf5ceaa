"""What a run's log looked like, and how a broken pipeline shows against the log of the live model.

A test table from the same pipeline is broken too, so comparing the models on it cannot find these faults.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ALL, LATEST = "training rows", "latest rows"
_FEWEST_ROWS, _MOSTLY_MISSING, _DAYS_OF_A_WEEK = 100, 0.5, 7
# A flag such as a weekend's is often constant in the latest rows, so there a feature must have varied more.
_VARIED = {ALL: 0.95, LATEST: 0.5}
_MANY_VALUES, _UNIT_FACTOR, _UNIT_FACTOR_OF_A_COUNT = 20, 1.4, 5.0
_FALL, _FALL_Z = 0.7, 3.3
_LEAK_AUC, _LEAK_JUMP, _LEAK_Z = 0.65, 0.08, 4.0

Snapshot = Mapping[str, Any]
"""`rows`, `duration`, `rates` and `features` under `ALL` and `LATEST`; and under `alone`, each feature's own AUC."""


def describe_rate(label: np.ndarray, weight: np.ndarray) -> dict[str, float]:
    rate = float(weight[label].sum(dtype=np.float64) / (weight.sum(dtype=np.float64) or 1))
    return {"rate": rate, "rows": len(label), "positives": int(label.sum())}


def describe_feature(column: pa.ChunkedArray) -> dict[str, Any]:
    """Names no category. A vector is described by its first number."""
    if pa.types.is_nested(column.type):
        column = pc.list_element(column, 0)
    is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    column = column if is_number else column.cast(pa.string())
    missing = np.asarray(column.is_null(nan_is_null=True) if is_number else pc.equal(column, ""))
    counts = np.asarray(pc.value_counts(column).field("counts"))
    result = {"missing": float(missing.mean()), "values": len(counts), "commonest": float(counts.max() / len(column))}
    if pa.types.is_floating(column.type) and len(finite := np.asarray(column.filter(pc.is_finite(column)))):
        return result | {"quantiles": np.quantile(finite.astype(np.float64), [0.1, 0.5, 0.9]).tolist()}
    return result


def changes(live: Snapshot, new: Snapshot) -> list[str]:
    """Returns a sentence for each rate and feature that has changed as only a fault usually changes it."""
    found = dict(_leaks(live, new))
    for part in (ALL, LATEST):
        if min(live[part]["rows"], new[part]["rows"]) >= _FEWEST_ROWS:
            for name, change in (*_rates(live[part], new[part]), *_features(live[part], new[part], _VARIED[part])):
                found.setdefault(name, f"In the {part}, {change}")
    return list(found.values())


def _rates(live: Snapshot, new: Snapshot) -> Iterator[tuple[str, str]]:
    for label, now in new["rates"].items():
        if (before := live["rates"].get(label)) and now["rows"] and now["rate"] < _FALL * before["rate"]:
            # The square root of a count has a standard error of one half, even near 0.
            gap = 1 - np.sqrt(now["rate"] / before["rate"])
            expected = before["positives"] * np.array([1, now["rows"] / before["rows"]])
            if gap > _FALL_Z * np.sqrt((1 - before["rate"]) * (1 / expected).sum()) / 2:
                fall = f"from {before['rate']:.2%} to {now['rate']:.2%}"
                yield label, f"the rate of {label!r} fell {fall}. Were labels lost?"


def _features(live: Snapshot, new: Snapshot, varied: float) -> Iterator[tuple[str, str]]:
    # A weekday is rightly constant in a shorter log, such as the one day of a warm start.
    least_values = _DAYS_OF_A_WEEK + 1 if new["duration"] < live["duration"] / 2 else 2
    for name, now in new["features"].items():
        if not (before := live["features"].get(name)):
            continue
        if now["missing"] - before["missing"] > _MOSTLY_MISSING:
            yield name, f"{name!r} is missing in {now['missing']:.0%}, against {before['missing']:.0%} before."
        elif now["values"] == 1 and before["commonest"] < varied and before["values"] >= least_values:
            yield name, f"{name!r} has only one value, and had at least {before['values']:,} before."
        elif _has_another_unit(before, now):
            old, fresh = ("{0:.4g} to {2:.4g}".format(*each["quantiles"]) for each in (before, now))
            yield name, f"{name!r} mostly lies from {fresh}, against {old} before. Has its unit changed?"


def _has_another_unit(before: Snapshot, now: Snapshot) -> bool:
    """A unit stretches every quantile and the spread alike, which a clock or a new tail does not."""
    if "quantiles" not in before or "quantiles" not in now:
        return False
    old, new = (np.abs([*each["quantiles"], np.ptp(each["quantiles"])]) for each in (before, now))
    if not (old[-1] and new[-1]):
        return False
    both = (old > 0) & (new > 0)
    ratios, is_fine = np.log(new[both] / old[both]), both[1] and min(before["values"], now["values"]) >= _MANY_VALUES
    return bool(max(ratios.min(), -ratios.max()) > np.log(_UNIT_FACTOR if is_fine else _UNIT_FACTOR_OF_A_COUNT))


def _leaks(live: Snapshot, new: Snapshot) -> Iterator[tuple[str, str]]:
    if not (live["alone"] and new["alone"]):
        return
    jump = max(_LEAK_JUMP, _LEAK_Z * np.hypot(live["alone"]["error"], new["alone"]["error"]))
    for name, auc in new["alone"]["aucs"].items():
        before = live["alone"]["aucs"].get(name, 1)
        was_dead = live[ALL]["features"].get(name, {}).get("values") == 1
        if auc > max(_LEAK_AUC, before + jump) and not was_dead:
            yield (
                name,
                f"{name!r} alone now predicts the label with an AUC of {auc:.3f}, against {before:.3f} before. "
                "Does it count the row's own outcome?",
            )
