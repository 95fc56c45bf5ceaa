"""Which rows are held out for validation."""

import numpy as np

from tfrec_debias.config import DataConfig
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.errors import InputError


def split(
    data: DataConfig,
    outcomes: Outcomes,
    time: np.ndarray | None,
    train_rows: int,
    logged_rows: int,
    seed: int,
) -> np.ndarray:
    """Marks the validation rows. Candidates are split like the log, so that both parts hold the same mix."""
    count = len(outcomes.shown)
    # Not [seed, 0]: that is the stream of default_rng(seed), from which a simulated table may itself be drawn.
    draws = np.random.default_rng([seed, 7]).random(count)
    if data.validation is not None:
        position = np.arange(count)
        return np.where(position < logged_rows, position >= train_rows, draws < 1 - train_rows / logged_rows)
    if time is not None:
        # A cut between two distinct times, so that one moment is never on both sides.
        moments, counts = np.unique(time[outcomes.labelled & ~outcomes.explored], return_counts=True)
        later = 1 - np.cumsum(counts)[:-1] / counts.sum()
        if len(later) and later.min() <= 0.5:
            nearest = np.abs(later - data.validation_share).argmin()
            validation = time > moments[nearest]
            # Candidates that were listed on a day of their own would all fall on one side.
            if count > logged_rows and not later[nearest] / 3 < validation[logged_rows:].mean() < 0.6:
                validation[logged_rows:] = draws[logged_rows:] < later[nearest]
            # An exploration often runs on the latest days alone.
            return np.where(outcomes.explored, draws < data.validation_share, validation)
    # Ranking the draws within each outcome gives rare positives their exact share.
    validation = np.zeros(count, bool)
    for stratum in (outcomes.label, outcomes.observed & ~outcomes.label, ~outcomes.observed):
        members = np.flatnonzero(stratum)
        held_out = min(int(np.ceil(len(members) * data.validation_share)), max(len(members) - 1, 0))
        validation[members[np.argsort(draws[members])[:held_out]]] = True
    return validation


def require_both_labels(data: DataConfig, outcomes: Outcomes, validation: np.ndarray, origin: str) -> None:
    column, observed = data.target.column, outcomes.labelled & (outcomes.weight > 0)
    if data.target.needs_click and not outcomes.observed.any():
        raise InputError(f"{origin}: column {data.click!r} has no positive row. Check that it is the click label.")
    if outcomes.explored[observed].all() and observed.any():
        raise InputError(
            f"Every {data.target.observed_rows} row of {origin} is marked in {data.explored!r}. Add the ordinary rows "
            "of the log; or, if all rows were shown at random, leave out data.explored."
        )
    if outcomes.pending.any() and not (observed & validation).any():
        shorter = ", or a shorter data.conversion_window" if data.window_seconds else ""
        raise InputError(
            f"The validation rows hold no {data.target.observed_rows} row whose label is final. "
            f"Give more days{shorter}."
        )
    parts = [
        (np.ones_like(validation), "", "Check that it is the label, with 1 for a positive and 0 otherwise."),
        (~validation, " left for training", "Give more rows, or a smaller data.validation_share."),
    ]
    for part, which, fix in parts:
        labels = outcomes.label[observed & part]
        if labels.all() or not labels.any():
            lacking = "negative" if labels.any() else "positive"
            raise InputError(
                f"{origin}: column {column!r} has no {lacking} among the {data.target.observed_rows} rows{which}. {fix}"
            )
    for index, other in enumerate(data.conversions[1:], 1):
        labels = outcomes.of_conversion(index, data).label[observed & ~validation]
        if labels.all() or not labels.any():
            raise InputError(
                f"{origin}: column {other!r} is the same in all {data.target.observed_rows} rows that train."
            )
    if not (observed & validation).any():
        raise InputError(f"The validation rows hold no {data.target.observed_rows} row. Give more of them.")
