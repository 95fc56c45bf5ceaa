"""Conversions that arrive after their click: which rows must still wait, and the sign that some do."""

from dataclasses import replace

import numpy as np
from scipy.stats import binom

from tfrec_debias.config import DataConfig
from tfrec_debias.data.outcomes import Outcomes

_LATEST_SHARES = (0.2, 0.1, 0.05, 0.02)
_FALLEN_TO, _CHANCE = 0.8, 1e-3


def end_of(time: np.ndarray) -> int:
    """The latest time, but for stray dates more than a day beyond nearly all others."""
    return int(time[time <= np.quantile(time, 0.999, method="lower") + 86_400].max())


def mark_pending(outcomes: Outcomes, time: np.ndarray, data: DataConfig) -> Outcomes:
    """Young rows wait even if they have converted, or their rate would be too high.

    `time` is that of the first rows, which were logged; the others are candidates.
    """
    pending = np.pad(time > end_of(time) - data.window_seconds, (0, len(outcomes.label) - len(time)))
    return replace(outcomes, label=outcomes.label & ~pending, pending=pending)


def describe_pending(outcomes: Outcomes, data: DataConfig) -> str:
    count = int((outcomes.observed & outcomes.pending).sum())
    return (
        f"{count:,} {data.task.observed_rows} rows are from the last {data.conversion_window} of their table, "
        "and their conversions are not counted yet."
    )


def check_for_late_conversions(outcomes: Outcomes, time: np.ndarray, data: DataConfig) -> list[str]:
    """A note if the latest rows convert clearly less often than the others."""
    if not data.conversion:
        return []
    label, time = outcomes.label[outcomes.observed], time[outcomes.observed]
    for cut in np.quantile(time, 1 - np.array(_LATEST_SHARES), method="higher"):
        latest, earlier = label[time >= cut], label[time < cut]
        if len(earlier) and binom.cdf(latest.sum(), len(latest), _FALLEN_TO * earlier.mean()) < _CHANCE:
            return [
                f"The latest {len(latest):,} {data.task.observed_rows} rows convert at {latest.mean():.2%}, and the "
                f"others at {earlier.mean():.2%}. If conversions are still arriving, set data.conversion_window."
            ]
    return []
