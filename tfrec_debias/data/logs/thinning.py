"""Leaves out most rows without a click, which in a large log take nearly all the time and teach little."""

from dataclasses import replace

import numpy as np

from tfrec_debias.config import Target, TrainingConfig
from tfrec_debias.data.logs.log import Log

LEAST_KEPT = 300_000


def thin(log: Log, target: Target, training: TrainingConfig, rate: float | None = None) -> Log:
    """Keeps every click, candidate and explored row, and a random sample of the other rows.

    A warm start gives the earlier run's `rate`, since its networks have learned the odds of such a sample.
    """
    ratio, observed = training.unclicked_per_click, log.outcomes.observed
    unclicked = ~observed & ~log.candidate & ~log.outcomes.explored
    # Frequency propensities count rows as they stand.
    if not target.needs_click or ratio is None or training.exposure:
        return log
    count = int(unclicked.sum())
    if rate is None:
        # Only rows that were shown teach the click rate, and they may be few among the others.
        shown = int((unclicked & log.outcomes.shown).sum())
        rate = max(ratio * int(observed.sum()) / max(shown, 1), LEAST_KEPT / max(count, 1))
    if rate >= 1:
        return log
    kept = ~unclicked | (np.random.default_rng([training.seed, 9]).random(len(log), np.float32) < rate)
    note = (
        f"Training reads {rate:.0%} of the {count:,} rows without a click, and corrects its rates for that. "
        "Set training.unclicked_per_click to null to read them all."
    )
    return replace(log.take(np.flatnonzero(kept), note), unobserved_rate=rate)
