"""Several conversions in one network, which has a tower for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias.backbones import Backbone, FeatureEmbedding
from tfrec_debias.evaluation.metrics import Metrics, log_loss
from tfrec_debias.training.stage import Batch, Objective, Stage, Terms, Validator


@dataclass(frozen=True)
class Tower:
    """One tower of a network, as a network of its own for whatever only reads it."""

    network: Backbone
    index: int

    @property
    def embedding(self) -> FeatureEmbedding:
        return self.network.embedding

    def logits(self, embedded: tf.Tensor) -> tf.Tensor:
        return self.network.logits(embedded)[:, self.index]

    def __call__(self, features: Mapping[str, Any]) -> tf.Tensor:
        return self.network(features)[:, self.index]


@dataclass(frozen=True)
class _Validators(Validator):
    """Adds up the towers' losses, each over that of a constant rate, so that a rare label counts as much."""

    parts: Sequence[Validator] = ()

    def __call__(self, logits: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Metrics]:
        total, metrics = np.zeros(len(rows)), []
        for part, tower in zip(self.parts, logits.T, strict=True):
            own = part.rows[rows]
            losses, figures = part(tower[own], rows[own])
            rate = np.array([(part.label[rows[own]].sum() + 1) / (own.sum() + 2)])
            total[own] += losses / log_loss(rate, rate)
            metrics.append(figures)
        return total, metrics[0]


def for_every_tower(stage: Stage, validators: Mapping[str, Validator]) -> Stage:
    """The stage's objective on each tower. The `validators` hold each conversion's rows and labels, by its suffix."""
    columns = {f"label{suffix}": each.label for suffix, each in validators.items()}
    columns |= {f"final{suffix}": each.rows for suffix, each in validators.items()}
    assert stage.validator
    return replace(
        stage,
        objective=partial(_every_tower, objective=stage.objective, suffixes=tuple(validators)),
        columns={**stage.columns, **columns},
        validator=_Validators(**vars(stage.validator), parts=[*validators.values()]),
    )


def _every_tower(logits: tf.Tensor, batch: Batch, objective: Objective, suffixes: Sequence[str]) -> Terms:
    terms: Terms = {}
    for index, suffix in enumerate(suffixes):
        own = {**batch, "label": batch[f"label{suffix}"], "weight": batch["weight"] * batch[f"final{suffix}"]}
        terms |= {name + f"_{index + 1}" * bool(index): term for name, term in objective(logits[:, index], own).items()}
    return terms
