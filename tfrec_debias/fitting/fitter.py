"""An encoded table and a trainer: all that it takes to fit a backbone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import logit

from tfrec_debias.backbones import MF, NCF, NETWORKS, Backbone
from tfrec_debias.features.cache import Cache
from tfrec_debias.features.table import EncodedTable
from tfrec_debias.losses import risks
from tfrec_debias.training.prediction import predict
from tfrec_debias.training.stage import Batch, Judge, Stage, Terms
from tfrec_debias.training.trainer import Trainer


def weighted_cross_entropy(logits: tf.Tensor, batch: Batch) -> Terms:
    return {"cross_entropy": tf.reduce_mean(batch["weight"] * risks.cross_entropy(logits, batch["label"]))}


def unit_mean(weight: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Weights whose mean over `rows` is 1, so that one learning rate suits every weighting."""
    return (weight / weight[rows].mean(dtype=np.float64)).astype(np.float32)


@dataclass(frozen=True)
class Workbench:
    table: EncodedTable
    trainer: Trainer
    dense_range: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def training(self) -> np.ndarray:
        """The rows that a stage may learn from: all of them in a refit."""
        return ~self.trainer.held_out

    def mask(self, rows: np.ndarray) -> np.ndarray:
        mask = np.zeros(len(self.table.log), bool)
        mask[rows] = True
        return mask

    def scores(self, network: Callable[..., Any], rows: np.ndarray) -> np.ndarray:
        """The network's outputs for the numbered rows."""
        return predict(network, self.cache(), rows)

    def cache(self, *, confounders: bool = False) -> Cache:
        """While the validation rows are held out, so are the ids that only they make known."""
        cache = self.table.cache.before_refit(self.table.encoder) if self.trainer.held_out.any() else self.table.cache
        cache = replace(cache, dense_range=self.dense_range)
        return cache if confounders else cache.restricted(self.table.encoder.layout)

    def backbone(self, cache: Cache, *rates: float) -> Callable[[int], Backbone]:
        """Builds, from a seed, a network with one tower for each of `rates`, which it starts by predicting."""
        config = self.table.config
        kind, options = NETWORKS[config.backbone.name], config.backbone.model_dump(exclude={"name"})
        if kind is NCF and {config.data.user, config.data.item} <= set(config.features.categorical):
            options["pair"] = [config.data.user, config.data.item]
        return _builder(kind, cache, rates, options)

    def logistic(self, cache: Cache, *rates: float) -> Callable[[int], Backbone]:
        """The same for a logistic regression on the features."""
        return _builder(MF, cache, rates, {"embedding_dim": 0})

    def classifier(
        self,
        name: str,
        cache: Cache,
        rows: np.ndarray,
        label: np.ndarray,
        weight: np.ndarray,
        *,
        logistic: bool = False,
    ) -> Stage:
        """A stage that predicts `label` on `rows` by weighted cross-entropy, and is judged alike."""
        network = (self.logistic if logistic else self.backbone)(cache, mean_label(label, weight, rows & self.training))
        columns = {"label": label, "weight": unit_mean(weight, rows)}
        return Stage(name, cache, network, weighted_cross_entropy, rows, columns, Judge(rows, label, weight))


def _builder(
    kind: Callable[..., Backbone], cache: Cache, rates: tuple[float, ...], options: dict[str, Any]
) -> Callable[[int], Backbone]:
    def build(seed: int) -> Backbone:
        network = kind(cache.layout, towers=len(rates), seed=seed, **options)
        network.bias.assign(logit(np.clip(rates, 1e-6, 1 - 1e-6)).astype(np.float32))
        return network

    return build


def mean_label(label: np.ndarray, weight: np.ndarray, rows: np.ndarray) -> float:
    return float(np.dot(label[rows], weight[rows].astype(np.float64)) / max(weight[rows].sum(dtype=np.float64), 1e-30))
