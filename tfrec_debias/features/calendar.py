"""Local hour and weekday, computed inside the graph from a time zone's changes of offset."""

from functools import cache

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec_debias.data.cells.kinds import EPOCH_LIMIT

SIZES = {"hour": 24, "weekday": 7}
_DAY = 86_400


@cache
def _offset_changes(time_zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the moments from 1970 to 2100 at which the UTC offset changes, and the offsets around them."""

    def offset(seconds: np.ndarray) -> np.ndarray:
        local = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(time_zone).tz_localize(None)
        return local.as_unit("s").to_numpy().astype(np.int64) - seconds

    days = np.arange(130 * 366, dtype=np.int64) * _DAY
    offsets = offset(days)
    changed = np.flatnonzero(np.diff(offsets))
    before, after = days[changed], days[changed + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        unchanged = offset(middle) == offsets[changed]
        before, after = np.where(unchanged, middle, before), np.where(unchanged, after, middle)
    return np.r_[np.iinfo(np.int64).min, after], np.r_[offsets[0], offsets[changed + 1]]


def local_calendar(seconds: tf.Tensor, time_zone: str) -> dict[str, tf.Tensor]:
    """Returns the hour and the weekday, with Monday as 0, of int64 epoch times in seconds or a finer unit."""
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        seconds = tf.where(tf.abs(seconds) >= EPOCH_LIMIT, seconds // 1000, seconds)
    moments, offsets = _offset_changes(time_zone)
    local = seconds + tf.gather(offsets, tf.searchsorted(moments, seconds, side="right") - 1)
    return {"hour": local // 3600 % 24, "weekday": (local // _DAY + 3) % 7}  # 1970 began on a Thursday
