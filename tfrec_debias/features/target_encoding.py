"""Target encoding: the smoothed label rate of a row's group (Eq. 1 of the stacking paper), from other rows' labels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import logit

from tfrec_debias.config import DataConfig, FeaturesConfig, TrainingConfig
from tfrec_debias.data.logs.log import Log
from tfrec_debias.errors import InputError
from tfrec_debias.features.statistics import UNSEEN_GROUP, TargetEncoding

Tally = tuple[np.ndarray, np.ndarray]
"""The keys of groups, and their counts: [positives and rows, groups]."""
NO_TALLY: Tally = np.zeros(0, np.int64), np.zeros((2, 0))

_DAY, _FEWEST_PERIODS, _MOST_PERIODS, _FOLDS = 86_400, 8, 64, 5


class TargetEncoder:
    """A row of the log sees the training rows of earlier periods, or without a time those of the other folds."""

    def __init__(
        self, log: Log, data: DataConfig, features: FeaturesConfig, training: TrainingConfig, *, continues: bool
    ) -> None:
        self._label, self._smoothing = log.outcomes.label, features.rate_smoothing
        self._weight = log.outcomes.weight * log.outcomes.labelled
        self._shipped = np.ones(len(log), bool) if training.refit else ~log.validation
        self._timed = log.time is not None
        if log.time is None:
            folds = np.random.default_rng([training.seed, 4]).integers(_FOLDS, size=len(log))
            self._parts = self._arrivals = _rows_of_each(np.where(log.validation, _FOLDS, folds), _FOLDS + 1)
        else:
            starts = _period_starts(log.time[~log.validation & ~log.candidate], continues)
            # A label counts from the period in which it became final, as it will at serving.
            self._parts, self._arrivals = (
                _rows_of_each(np.searchsorted(starts, log.time + delay, side="right"), len(starts) + 1)
                for delay in (0, data.window_seconds)
            )
        self._teaches = ~log.validation

    def fit(self, columns: list[str], keys: np.ndarray, earlier: Tally) -> tuple[TargetEncoding, np.ndarray, Tally]:
        """Returns the table of logits that serving reads, the logit of each row of the log, and the counts."""
        earlier_keys, earlier_counts = earlier
        group, distinct = pd.factorize(np.append(earlier_keys, keys))  # the earlier groups keep their places
        group = group[len(earlier_keys) :]
        before = np.pad(earlier_counts, ((0, 0), (0, len(distinct) - len(earlier_keys))))
        values, known = np.empty(len(keys), np.float32), distinct != UNSEEN_GROUP
        for rows, counts in self._histories(group, before):
            values[rows] = np.where(known[group[rows]], self._logits(counts, group[rows]), self._overall(counts))
        counts = before + self._counts(group, np.flatnonzero(self._shipped), len(distinct))
        seen = np.flatnonzero(known & (counts[1] > 0))
        logits = np.append(self._logits(counts, seen), self._overall(counts))
        return TargetEncoding(columns, distinct[seen], logits), values, (distinct, counts)

    def _histories(self, group: np.ndarray, before: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the rows of each period or fold, with the counts that those rows may see."""
        size = before.shape[1]
        counts = before + (0 if self._timed else self._counts(group, np.flatnonzero(self._teaches), size))
        for rows, arrived in zip(self._parts, self._arrivals, strict=True):
            own = self._counts(group, arrived[self._teaches[arrived]], size)
            yield rows, counts if self._timed else (counts - own).round(6)
            if self._timed:
                counts += own

    def _counts(self, group: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
        """Returns the weighted positives and rows of each group, with the shape [2, groups]."""
        group, weight = group[rows], self._weight[rows]
        return np.array([np.bincount(group, each, size) for each in (weight * self._label[rows], weight)], np.float64)

    def _logits(self, counts: np.ndarray, group: np.ndarray) -> np.ndarray:
        (positives, rows), (alpha, beta) = counts[:, group], self._smoothing
        return np.where(rows > 0, logit((positives + alpha) / (rows + beta)), self._overall(counts)).astype(np.float32)

    def _overall(self, counts: np.ndarray) -> float:
        positives, rows = counts.sum(axis=1) + self._smoothing
        return float(logit(positives / rows))


def _rows_of_each(part: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(
        np.argsort(part.astype(np.uint8), kind="stable"), np.cumsum(np.bincount(part, minlength=count))[:-1]
    )


def _period_starts(training: np.ndarray, continues: bool) -> np.ndarray:
    """Cuts about one period for each day. They have equal sizes, so that a stray date cannot distort them."""
    count = np.clip(len(pd.unique(training // _DAY)), _FEWEST_PERIODS, _MOST_PERIODS)
    starts = np.unique(np.quantile(training, np.arange(count) / count, method="higher"))
    if len(starts) < 3 and not continues:
        raise InputError(
            "features.rates gives a row the labels of earlier times, and nearly all training rows share one or two "
            "values of data.time. Give a finer time, or none."
        )
    return np.append(starts, training.max() + 1)
