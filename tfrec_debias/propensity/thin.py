"""Thin regions: blocked, but for the few rows that exploration or a leak lets through."""

import numpy as np

LEAK = 0.005
"""The share of its expected events that any box may hold, and still count as empty."""
THIN = 0.1
"""That share for a thin box, which must also have sharp edges."""
ENOUGH_LABELS = 2_000
"""With this many labels of its own, a box is no longer extrapolated."""

_NEARBY_EVENTS, _MOST_PAST_A_STEP = 40, 0.25


def allowed_leak(events: int) -> float:
    return THIN if events < ENOUGH_LABELS else LEAK


def find_step(values: np.ndarray, event: np.ndarray) -> tuple[float, float] | None:
    """The two neighbouring values between which the rate of events most likely drops, or None if all are equal."""
    values, events = _counted(values, event)
    before = np.flatnonzero(np.diff(values)) + 1  # the rows before each possible step
    if not len(before):
        return None
    sides = [(events[before], before), (events[-1] - events[before], len(values) - before)]
    fit = sum(_log_likelihood(hits, rows, (hits + 0.5) / (rows + 1)) for hits, rows in sides)
    step = before[np.argmax(np.where(events[before] / before > events[-1] / len(values), fit, -np.inf))]
    # The rate may have a trend of its own, so the rows just before the step say where exactly it lies.
    start = _window_start(events, step)
    high = (events[step] - events[start] + 0.5) / (step - start + 1)
    low = (events[-1] - events[step] + 0.5) / (len(values) - step + 1)
    step = before[np.argmax(_log_likelihood(*sides[0], high) + _log_likelihood(*sides[1], low))]
    return float(values[step - 1]), float(values[step])


def is_step(values: np.ndarray, event: np.ndarray, cut: float) -> bool:
    """Whether the rows just past `cut` have a small part of the events of as many rows just before it."""
    values, events = _counted(values, event)
    step = int(np.searchsorted(values, cut, "right"))
    if not 0 < step < len(values):
        return False
    # Equal values come in no meaningful order, so each window takes all of them.
    start = int(np.searchsorted(values, values[min(_window_start(events, step), step - 1)]))
    end = int(np.searchsorted(values, values[min(2 * step - start, len(values)) - 1], "right"))
    past, before = (events[end] - events[step]) / (end - step), (events[step] - events[start]) / (step - start)
    return bool(past < _MOST_PAST_A_STEP * before)


def stand_apart(events: np.ndarray, expected: np.ndarray, least: float) -> bool:
    """Whether the thin levels of a category are a kind of their own, and not the tail of widely spread rates."""
    ratio = events[expected >= least] / expected[expected >= least]
    return bool(((ratio > 1.5 * THIN) & (ratio < 3 * THIN)).sum() <= (ratio <= THIN).sum() // 10)


def _counted(values: np.ndarray, event: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted values, and the number of events among the first 0, 1, 2, ... of them."""
    order = np.argsort(values)
    return values[order], np.append(0, np.cumsum(event[order]))


def _window_start(events: np.ndarray, step: int) -> int:
    return int(np.searchsorted(events, events[step] - _NEARBY_EVENTS))


def _log_likelihood(events: np.ndarray, rows: np.ndarray, rate: np.ndarray | float) -> np.ndarray:
    return events * np.log(rate) + (rows - events) * np.log1p(-rate)
