"""Finds the rows whose conversion may still arrive, and checks a log for signs of such delays."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy.stats import binom, hypergeom

from tfrec_debias.config import DataConfig, Target
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.errors import InputError

_DAY = 86_400
_LATEST_SHARES = (0.2, 0.1, 0.05, 0.02)
_FALLEN_TO, _CHANCE, _LOWER_BY_CHANCE, _STRETCHES = 0.8, 1e-3, 0.05, 5
_DELAY_SHARES, _LOG_LIKELIHOOD_RATIO = (0.02, 0.04, 0.08, 0.16, 0.32, 1), 4  # the delays are shares of the log's span
_MORE_EMPTY, _EMPTY_BY_CHANCE, _MANY_EMPTY = 0.02, 1e-5, 0.1


def end_of(time: np.ndarray) -> int:
    """Returns the latest time, ignoring stray dates that lie more than a day beyond nearly all the others."""
    return int(time[time <= np.quantile(time, 0.999, method="lower") + _DAY].max())


def mark_pending(outcomes: Outcomes, time: np.ndarray, data: DataConfig) -> Outcomes:
    """Marks recent rows as pending. That includes those that have converted, or the rate would be too high.

    `time` is that of the first rows, which were logged; the others are candidates.
    """
    pending = time >= _start_of_empty_labels(outcomes, time)
    if data.window_seconds:
        pending |= time > end_of(time) - data.window_seconds
    pending = np.pad(pending, (0, len(outcomes.label) - len(time)))
    return replace(outcomes, label=outcomes.label & ~pending, pending=pending)


def _start_of_empty_labels(outcomes: Outcomes, time: np.ndarray) -> float:
    """Returns the time from which unconverted clicks have empty labels instead of zeros, or infinity."""
    if not outcomes.empty_label.any():
        return np.inf
    unconverted = (outcomes.observed & ~outcomes.label)[: len(time)]
    moments, moment = np.unique(time[unconverted], return_inverse=True)
    rows, empty = (
        np.bincount(moment, weights)[::-1].cumsum()[::-1]  # at each moment or later
        for weights in (None, outcomes.empty_label[: len(time)][unconverted])
    )
    if len(moments) < 2:
        return np.inf
    early = max(int((rows > 0.8 * rows[0]).sum()) - 1, 1)
    usual = (empty[0] - empty[early]) / (rows[0] - rows[early])
    excess = empty - (usual + _MORE_EMPTY * (1 - usual)) * rows
    start = 1 + int(excess[1:].argmax())
    by_chance = hypergeom.sf(empty[start] - 1, rows[0], empty[0], rows[start])
    only_there = empty[start] == empty[0] and empty[start] >= _MORE_EMPTY * rows[start]
    return moments[start] if only_there or by_chance < _EMPTY_BY_CHANCE else np.inf


def describe_pending(outcomes: Outcomes, data: DataConfig) -> str:
    count = int((outcomes.observed & outcomes.pending).sum())
    which = [f"the last {data.conversion_window} of their table"] if data.window_seconds else []
    if (outcomes.pending & outcomes.empty_label).any() or not which:
        which.append("the latest times, whose labels are still empty")
    return (
        f"{count:,} {data.target.observed_rows} rows are from {' or from '.join(which)}, "
        "and their conversions are not counted yet."
    )


def check_for_late_conversions(outcomes: Outcomes, time: np.ndarray | None, data: DataConfig) -> list[str]:
    """Stops if conversions seem to be still arriving. Where the config has a window, that is only noted."""
    if time is None:
        _refuse_undated_empty_labels(outcomes, data)
        return []
    if not data.conversion or data.conversion_time or (data.conversion_window and not data.window_seconds):
        return []
    if not (fall := _describe_fall(outcomes.label[outcomes.labelled], time[outcomes.labelled], data.target)):
        return []
    if data.conversion_window:
        return [f"{fall} If conversions are still arriving, lengthen data.conversion_window."]
    raise InputError(
        f"{fall} If conversions are still arriving, set data.conversion_window to how long they may take, as in 7d. "
        "If the labels are final, set it to 0d."
    )


def _describe_fall(label: np.ndarray, time: np.ndarray, target: Target) -> str | None:
    """Returns a message if the latest rows convert clearly less often, and no night or weekend explains it."""
    end = end_of(time)
    for cut in chain(_low_ends(label, time), _fading_ends(label, time, end)):
        latest, earlier = label[time >= cut], label[time < cut]
        cycles = (cycle for cycle in (_DAY, 7 * _DAY) if end - cut < cycle)
        before = (label[(time >= cut - cycle) & (time <= end - cycle)] for cycle in cycles)
        if all(_is_lower(latest, rows) for rows in (earlier, *before) if rows.any()):
            return (
                f"The latest {len(latest):,} {target.observed_rows} rows convert at {latest.mean():.2%}, and the "
                f"others at {earlier.mean():.2%}."
            )
    return None


def _is_lower(latest: np.ndarray, others: np.ndarray) -> bool:
    by_chance = hypergeom.cdf(latest.sum(), len(latest) + len(others), latest.sum() + others.sum(), len(latest))
    return bool(latest.mean() < _FALLEN_TO * others.mean() and by_chance < _LOWER_BY_CHANCE)


def _low_ends(label: np.ndarray, time: np.ndarray) -> Iterator[float]:
    """Yields the times after which the rate is too low for chance, whatever the shape of its fall."""
    for cut in np.quantile(time, 1 - np.array(_LATEST_SHARES), method="higher"):
        if (earlier := time < cut).any():
            usual = _usual_rate(label[earlier], time[earlier])
            if binom.cdf(label[~earlier].sum(), (~earlier).sum(), _FALLEN_TO * usual) < _CHANCE:
                yield cut


def _usual_rate(label: np.ndarray, time: np.ndarray) -> float:
    """Returns the rate of the quieter stretches of time, so that the end of a promotion does not look like a delay."""
    first, last = np.quantile(time, [0.01, 0.99])
    edges = np.linspace(first, last, _STRETCHES + 1)[1:-1]
    stretch = np.searchsorted(edges, time)
    rows, positives = np.bincount(stretch), np.bincount(stretch, label)
    return float(np.clip(np.quantile(positives[rows > 0] / rows[rows > 0], 0.25), label.mean() / 2, label.mean()))


def _fading_ends(label: np.ndarray, time: np.ndarray, end: int) -> Iterator[float]:
    """Yields the times after which the rate fades as under exponential delays. This test needs fewer conversions."""
    label, age = label[time <= end], end - time[time <= end]
    span, ages = np.quantile(age, 0.99), np.unique(age)
    if len(ages) < _STRETCHES:
        return
    age = age + ages[1] / 2  # with dates, the last day's rows are half a day old
    for delay in span * np.array(_DELAY_SHARES):
        recent, youngest = age <= min(5 * delay, 0.6 * span), age <= min(delay / 2, 0.1 * span)
        if youngest.any() and label[youngest].mean() < label[recent].mean() / 2:
            arrived = -np.expm1(-age[recent] / delay)
            if np.log(arrived[label[recent]] / arrived.mean()).sum() > _LOG_LIKELIHOOD_RATIO:
                yield end + ages[1] / 2 - age[youngest].max()


def _refuse_undated_empty_labels(outcomes: Outcomes, data: DataConfig) -> None:
    empty, unconverted = outcomes.empty_label.sum(), (outcomes.observed & ~outcomes.label).sum()
    if _MANY_EMPTY * unconverted < empty < (1 - _MANY_EMPTY) * unconverted:
        raise InputError(
            f"{data.target.column!r} is empty in {empty:,} clicked rows and 0 in {unconverted - empty:,}. If the empty "
            "ones are still to come, name the time column in data.time. If they did not convert, fill them in "
            "data.derive, with coalesce."
        )
