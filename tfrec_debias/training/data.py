"""The rows that networks learn from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tfrec_debias.config import Target
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.features.cache import Cache
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.features.table import EncodedTable
from tfrec_debias.training.prediction import predict


@dataclass(frozen=True)
class TrainingData:
    """Encoded features and outcomes. Every array has one entry for each row.

    Attributes:
        cache: All encoded features, with the `propensity_only` ones last. Stages read it through `features`.
        held_out: The validation rows, which no stage learns from. A refit has none.
        candidate: The rows that were added as pairs that the log never showed.
        sampling_rate: The chance that a row of its kind was kept, since unobserved rows may be a sample.
        candidate_rate: That chance for a candidate.
        unobserved_rate: That chance for a logged row without a label.
        blocked: The rows that `data.blocked` matches, if it is given.
        pair: The names of the user's and the item's column.
        logs_shown: Whether a column says which rows were shown.
        logs_propensity: Whether a column holds propensities.
        monotone: The direction in which the target must move with some numeric features.
        conversions: If there are several, each one's target and outcomes.
    """

    target: Target
    encoder: Encoder
    cache: Cache
    outcomes: Outcomes
    held_out: np.ndarray
    candidate: np.ndarray
    sampling_rate: np.ndarray
    candidate_rate: float = 1.0
    unobserved_rate: float = 1.0
    time: np.ndarray | None = None
    user: np.ndarray | None = None
    blocked: np.ndarray | None = None
    pair: tuple[str | None, str | None] = (None, None)
    logs_shown: bool = False
    logs_propensity: bool = False
    monotone: Mapping[str, int] = field(default_factory=dict)
    conversions: Sequence[tuple[Target, Outcomes]] = ()

    @classmethod
    def of(cls, table: EncodedTable) -> Self:
        log, columns = table.log, table.config.data
        return cls(
            *(columns.target, table.encoder, table.cache, log.outcomes, log.validation, log.candidate),
            *(log.sampling_rate, log.candidate_rate, log.unobserved_rate, log.time, log.user, log.blocked),
            pair=(columns.user, columns.item),
            logs_shown=bool(columns.shown),
            logs_propensity=bool(columns.propensity),
            monotone=table.config.features.monotone,
            conversions=[
                (target, log.outcomes.of_conversion(index, columns))
                for index, target in enumerate(columns.targets)
                if len(columns.targets) > 1
            ],
        )

    def __len__(self) -> int:
        return len(self.held_out)

    @cached_property
    def training(self) -> np.ndarray:
        """The rows that a stage may learn from."""
        return ~self.held_out

    @cached_property
    def features_with_confounders(self) -> Cache:
        """While the validation rows are held out, the ids that only they hold read as unknown."""
        return self.cache.before_refit(self.encoder) if self.held_out.any() else self.cache

    @cached_property
    def features(self) -> Cache:
        """The features that the served model gets."""
        return self.features_with_confounders.restricted(self.encoder.layout)

    def for_refit(self) -> Self:
        return replace(self, held_out=np.zeros_like(self.held_out))

    def hiding(self, rows: np.ndarray) -> Self:
        """The same rows, as if the masked ones had never been shown."""
        conversions = [(target, outcomes.hiding(rows)) for target, outcomes in self.conversions]
        return replace(self, outcomes=self.outcomes.hiding(rows), conversions=conversions)

    def of_conversion(self, index: int) -> Self:
        """The same rows with one of several conversions. Only the first has monotone features."""
        target, outcomes = self.conversions[index]
        return replace(self, target=target, outcomes=outcomes, conversions=(), monotone={} if index else self.monotone)

    def clipped_to(self, low: np.ndarray, high: np.ndarray) -> Self:
        """The same rows, with their numeric features brought into a range."""
        return replace(self, cache=replace(self.cache, dense_range=(low, high)))

    def mask(self, rows: np.ndarray) -> np.ndarray:
        """Turns row numbers into a mask."""
        mask = np.zeros(len(self), bool)
        mask[rows] = True
        return mask

    def scores(self, network: Callable[..., Any], rows: np.ndarray) -> Any:
        """The network's outputs for the numbered rows."""
        return predict(network, self.features, rows)


def unit_mean(weight: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Weights whose mean over `rows` is 1, so that one learning rate suits every weighting."""
    return (weight / weight[rows].mean(dtype=np.float64)).astype(np.float32)


def mean_label(label: np.ndarray, weight: np.ndarray, rows: np.ndarray) -> float:
    return float(np.dot(label[rows], weight[rows].astype(np.float64)) / max(weight[rows].sum(dtype=np.float64), 1e-30))
