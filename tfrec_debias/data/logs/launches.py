"""Rows from before a launch, such as those of a shop that was listed for weeks before it opened.

They could not be clicked, and would bury the click rate that the shop has now.
"""

import numpy as np

from tfrec_debias._threads import in_threads
from tfrec_debias.config import DataConfig
from tfrec_debias.data.logs.log import Log
from tfrec_debias.errors import InputError

_FALSE_ALARMS = 0.005  # the chance that some value of one feature looks launched, though none was
_PERIODS = 16
_LEAST_SHARE = 0.2  # a launch before this share of a value's rows changes its rate too little to matter


def without_rows_before_launch(log: Log, data: DataConfig, categorical: list[str]) -> Log:
    """Drops a value's rows from before its first click, if chance cannot explain that all its clicks come later."""
    outcomes = log.outcomes.hiding(log.outcomes.explored)  # the start of an exploration is no launch
    if data.before_launch == "keep" or log.time is None or data.target.is_rating:
        return log
    time, shown = log.time, outcomes.shown
    clicked = outcomes.observed if data.target.needs_click else outcomes.label
    # A person who comes back after a long silence has not been launched.
    names = [name for name in categorical if name != data.user]

    expected = shown * _rate_of_period(time, shown, clicked)

    def early_rows(name: str) -> np.ndarray:
        return _before_first_click(log.column(name).combine_chunks().indices.to_numpy(), time, expected, clicked)

    found = {name: rows for name, rows in zip(names, in_threads(early_rows, names), strict=True) if len(rows)}
    if not found:
        return log
    early, features = np.unique(np.concatenate(list(found.values()))), " and ".join(map(repr, found))
    if not data.before_launch and len(early) > shown.sum() / 2:
        raise InputError(
            f"Most rows are from before the first click of their {features}. Set data.before_launch to drop if they "
            "could not be clicked yet, or to keep if they could."
        )
    note = (
        f"{len(early):,} rows are from before the launch of their {features}, which had no click until far later than "
        "chance allows, and were skipped. Set data.before_launch to keep to learn from them."
    )
    return log.take(np.delete(np.arange(len(log)), early), note)


def _rate_of_period(time: np.ndarray, shown: np.ndarray, clicked: np.ndarray) -> np.ndarray:
    """Returns the log's click rate in each row's period, or its overall rate for a period without clicks."""
    period = np.searchsorted(np.quantile(time, np.arange(1, _PERIODS) / _PERIODS), time)
    clicks, rows = (np.bincount(period[each], minlength=_PERIODS) for each in (clicked, shown))
    return np.where(clicks > 0, clicks / np.maximum(rows, 1), clicks.sum() / rows.sum())[period]


def _before_first_click(value: np.ndarray, time: np.ndarray, expected: np.ndarray, clicked: np.ndarray) -> np.ndarray:
    """Returns the rows that precede the launch of their value. `expected` is 0 for a row that was not shown."""
    first = np.full(value.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(first, value[clicked], time[clicked])
    early = (expected > 0) & (time < first[value])
    total, before, clicks = (np.bincount(value, each) for each in (expected, expected * early, clicked))
    share = before / np.maximum(total, 1e-30)
    least = _FALSE_ALARMS / max(int((clicks > 1).sum()), 1)
    launched = (clicks > 1) & (share >= _LEAST_SHARE) & ((1 - share) ** clicks < least)
    return np.flatnonzero(early & launched[value])
