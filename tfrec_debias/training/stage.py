"""A stage: which network learns from which rows, by which losses, and what decides when it stops."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from inspect import isfunction
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import expit

from tfrec_debias._keras import keras
from tfrec_debias.evaluation.metrics import Metrics, summarize
from tfrec_debias.features.cache import Cache
from tfrec_debias.training.links import LOSSES

Batch = Mapping[str, tf.Tensor]
"""A stage's columns for some rows, and the scalar `epoch`: how many have been done, as a fraction."""
Terms = dict[str, tf.Tensor]
Logits = Mapping[str, tf.Tensor]
"""The outputs of a network that has several. The target's logit is named `rate`."""
Objective = Callable[[Any, Batch], Terms]
"""From the network's logit, or its `Logits`, and the batch to named scalar losses, which are added up."""


def rate_of(outputs: tf.Tensor | Logits) -> tf.Tensor:
    return outputs["rate"] if isinstance(outputs, Mapping) else outputs


def weighted_loss(loss: str = "cross_entropy") -> Objective:
    """The mean of the batch's `weight` times that loss of its `label`."""
    return partial(_weighted_loss, loss=loss)


def _weighted_loss(logits: tf.Tensor, batch: Batch, loss: str) -> Terms:
    return {loss: tf.reduce_mean(batch["weight"] * LOSSES[loss](logits, batch["label"]))}


@dataclass(frozen=True)
class Validator:
    """Scores a network's `rate` by weighted log loss, on those of `rows` that are held out."""

    rows: np.ndarray
    label: np.ndarray
    weight: np.ndarray

    def __call__(self, logits: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Metrics]:
        """Each row's loss, weighted so that their mean is the self-normalised log loss; and metrics."""
        rates = expit(np.nan_to_num(logits.astype(np.float64)))
        metrics = summarize(self.label[rows], rates, sample_weight=self.weight[rows])
        return self.losses(logits, rows), {name: metrics[name] for name in ("log_loss", "auc", "predicted_over_actual")}

    def losses(self, logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        logits, weight = logits.astype(np.float64), self.weight[rows]
        return (np.logaddexp(0, logits) - self.label[rows] * logits) * weight / weight.mean()


@dataclass(frozen=True)
class Stage:
    """`rows` is a mask, and each of `columns` an array, over all rows of the cache.

    The members of a stage run for as many epochs as the first of them found best.
    """

    name: str
    cache: Cache
    network: Callable[[int], keras.Model]  # from a seed
    objective: Objective
    rows: np.ndarray
    columns: Mapping[str, np.ndarray] = field(repr=False)
    validator: Validator | None = None
    member: int = 0
    title: str = ""
    """What the console calls it. Its `label` names its seed, its checkpoint and its TensorBoard run."""
    epochs: int | None = None
    """A fixed length, in place of early stopping."""
    overrides: Mapping[str, float] = field(default_factory=dict)
    """Settings of `training` that differ for this stage."""
    batch_labels: int = 0
    """For a loss that normalises over the labelled rows of a batch: how many of them a batch needs."""
    settles_each_epoch: bool = True
    """Whether the dense layers' learning rate falls to zero in each epoch, and not just once over all of them."""
    learning_rate_scale: float = 1.0
    """A factor on both learning rates."""
    borrowed: Callable[[Any], list[tf.Variable]] = lambda network: []
    """The network's id tables that start from another stage's. A warm start adds what that has learned since."""

    @cached_property
    def labelled(self) -> np.ndarray:
        """The rows that its validator could score."""
        return self.validator.rows & (self.validator.weight > 0) if self.validator else np.zeros_like(self.rows)

    def has_objective_of(self, other: Stage) -> bool:
        """Whether the two compute their losses alike. A closure may hold anything, and so equals only itself."""

        def parts(objective: Any) -> Any:
            if isinstance(objective, partial):
                return parts(objective.func), objective.args, objective.keywords
            plain = isfunction(objective) and not (objective.__closure__ or objective.__defaults__)
            return (objective.__code__, objective.__kwdefaults__) if plain else objective

        try:
            return self.columns.keys() == other.columns.keys() and parts(self.objective) == parts(other.objective)
        except ValueError:  # an argument is an array
            return False

    @property
    def label(self) -> str:
        return f"{self.name}-{self.member + 1}" if self.member else self.name
