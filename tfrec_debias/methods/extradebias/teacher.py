"""The teacher: networks and boosted trees, whose errors differ so much that their mean beats either."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfrec_debias.config import IPSConfig
from tfrec_debias.extrapolation.forest import Forest, fit_forest
from tfrec_debias.features.cache import Cache, spread_evenly
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.problem import Problem
from tfrec_debias.serving.scorer import Predictor
from tfrec_debias.training.data import TrainingData
from tfrec_debias.training.fitter import Fitter
from tfrec_debias.training.stage import weighted_loss

_MOST_ROWS, _MOST_CELLS, _BATCH_ROWS = 300_000, 10_000_000, 32_768
_SHARES = np.array([0, 0.3, 0.4, 0.5, 0.6, 0.7])  # a smaller share gains less than its distillation costs
_PRIOR_NATS, _HALF_TRUST_LABELS = 30, 1_000


@dataclass(frozen=True)
class Teacher:
    """The logit of the `networks`, moved by `share` of the way to that of the `forest`."""

    networks: Ensemble
    forest: Forest | None = None
    share: float = 0.0

    def __call__(self, features: Mapping[str, Any]) -> np.ndarray:
        logits = np.asarray(self.networks.rate(features))
        if not (self.forest and self.share):
            return logits
        return logits + self.share * (self.forest.logits(features, self.networks.members[0].embedding.layout) - logits)

    def scores(self, cache: Cache, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([self(batch) for batch in cache.batches(rows, _BATCH_ROWS)])


def learn_teacher(problem: Problem, networks: Ensemble, share: float | None) -> Teacher:
    """Adds trees to the teacher's `networks`. Without a `share`, the validation rows choose one."""
    fitter, weight = problem.fitter, tempered_weight(problem)
    if share == 0 or fitter.chosen("tree share") == 0:
        return Teacher(networks)
    rows = problem.observed & (weight > 0)
    forest = fitter.pooled("trees", boost(fitter, "trees", rows, problem.label, weight, problem.data.monotone))

    def validated() -> float:
        held_out = sample(problem.data, rows & problem.data.held_out)
        logits = problem.data.scores(networks.rate, held_out)
        return share_beside(logits, forest, problem.data.features, held_out, problem.label, weight)

    return Teacher(networks, forest, (share or fitter.choose("tree share", validated)) if len(forest.trees) else 0.0)


def tempered_weight(problem: Problem) -> np.ndarray:
    """The weight of each labelled row, with the inverse propensities damped as for the default teacher."""
    columns = problem.weighting(IPSConfig(name="ips", weight_power=0.5))
    return columns["weight"] / columns["propensity"]


def sample(data: TrainingData, rows: np.ndarray) -> np.ndarray:
    """As many of the masked rows as trees should read."""
    layout = data.encoder.layout
    return spread_evenly(rows, min(_MOST_ROWS, _MOST_CELLS // (layout.slots + len(layout.numeric))))


def boost(
    fitter: Fitter, name: str, rows: np.ndarray, label: np.ndarray, weight: np.ndarray, monotone: Mapping[str, int]
) -> Forest:
    """Boosts trees on the training rows among `rows`, and stops by a tenth of them. A refit takes as many trees."""
    data, count, started = fitter.data, fitter.epochs.get(name + fitter.suffix), time.perf_counter()
    rows = sample(data, rows & data.training)
    length = {"max_iter": count, "early_stopping": False} if count else {"early_stopping": True}
    forest = fit_forest(data.features, rows, label, weight, seed=fitter.training.seed, monotone=monotone, **length)
    if len(forest.trees):
        fitter.add_trees(name, len(rows), len(forest.trees), started)
    return forest


def share_beside(
    logits: np.ndarray, forest: Forest, cache: Cache, rows: np.ndarray, label: np.ndarray, weight: np.ndarray
) -> float:
    """The forest's best share beside the networks' `logits` of the numbered `rows`."""
    return best_share(
        logits, forest.logits(cache.take(rows), cache.layout), label[rows], weight[rows], forest.trees.labels
    )


def best_share(networks: np.ndarray, trees: np.ndarray, label: np.ndarray, weight: np.ndarray, labels: int) -> float:
    """The share with the least log loss, under a prior that trusts trees the more `labels` they have learned from."""
    logits = networks + _SHARES[:, None] * (trees - networks)
    effective_weight = weight * weight.sum(dtype=np.float64) / max(np.square(weight, dtype=np.float64).sum(), 1e-30)
    expected = 0.5 * labels / (labels + _HALF_TRUST_LABELS)
    losses = (np.logaddexp(0, logits) - label * logits) @ effective_weight + _PRIOR_NATS * (_SHARES - expected) ** 2
    return float(_SHARES[np.argmin(losses)])


def as_networks(problem: Problem, method: Predictor) -> Ensemble:
    """Distances need an embedding, so a teacher without one is first distilled into the backbone."""
    if isinstance(method, Ensemble):
        return method
    rows = problem.propensities.open & problem.visible
    columns = {"label": problem.predicted(method.rate), "weight": np.ones(len(rows), np.float32)}
    stage = problem.stage("distilled", rows, weighted_loss(), **columns)
    return Ensemble([problem.fitter.fit(replace(stage, title="teacher as one network"))])
