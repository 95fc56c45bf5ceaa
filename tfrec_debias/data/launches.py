"""Rows from before a launch, such as those of a shop that was listed for weeks before it opened.

They could not be clicked, and would bury the click rate that the shop has now.
"""

import numpy as np
from scipy.stats import hypergeom

from tfrec_debias._threads import in_threads
from tfrec_debias.config import Config, Task
from tfrec_debias.data.log import Log
from tfrec_debias.errors import InputError

_FALSE_ALARMS = 0.005  # the chance that some value of one feature looks launched, though none was
_LEAST_SHARE = 0.2  # of a value's rows; fewer change its rate little


def without_rows_before_launch(log: Log, config: Config) -> Log:
    """Drops a value's rows from before its first click, if chance cannot explain that all its clicks come later."""
    data, outcomes = config.data, log.outcomes
    if data.before_launch == "keep" or log.time is None or data.task is Task.RATINGS:
        return log
    time, shown = log.time, outcomes.shown
    clicked = outcomes.observed if data.task is Task.CONVERSIONS else outcomes.label
    # A person who comes back after a long silence has not been launched.
    names = [name for name in config.features.categorical if name != data.user]

    def early_rows(name: str) -> np.ndarray:
        return _before_first_click(log.column(name).combine_chunks().indices.to_numpy(), time, shown, clicked)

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


def _before_first_click(value: np.ndarray, time: np.ndarray, shown: np.ndarray, clicked: np.ndarray) -> np.ndarray:
    """The numbers of the shown rows that precede a launch of their value."""
    first = np.full(value.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(first, value[clicked], time[clicked])
    early = shown & (time < first[value])
    rows, before, clicks = (np.bincount(value[each], minlength=len(first)) for each in (shown, early, clicked))
    # Only a value with some clicks and a long silence can raise an alarm, and the bound skips those that cannot.
    least = _FALSE_ALARMS / max(int((clicks > 1).sum()), 1)
    bound = (np.maximum(rows - before - clicks + 1, 0) / np.maximum(rows - clicks + 1, 1)) ** clicks
    tested = np.flatnonzero((clicks > 1) & (before >= _LEAST_SHARE * rows) & (bound < least))
    launched = np.zeros(len(first), bool)
    launched[tested] = hypergeom.pmf(0, rows[tested], clicks[tested], before[tested]) < least
    return np.flatnonzero(early & launched[value])
