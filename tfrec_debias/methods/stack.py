"""The stacking paper's model: Platt-scaled base models into a meta-learner, each level on rows of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.stats import sem

from tfrec_debias.config.methods import StackConfig
from tfrec_debias.errors import UnsuitableMethodError
from tfrec_debias.evaluation.calibration import fit_blend
from tfrec_debias.evaluation.metrics import summarize
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.framework.problem import Problem
from tfrec_debias.losses import risks
from tfrec_debias.serving.scorer import Predictor
from tfrec_debias.stacking.trees import Trees
from tfrec_debias.training.data import unit_mean

_MOST_ROWS, _FEWEST_OF_EACH_LABEL = 1_000_000, 10
_PULL = 20  # towards the plain mean of the bases, about as strong as 20 rows of the rarer label
_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Meta:
    """From the bases' logits, [batch, bases], to one logit."""

    platt: np.ndarray  # [slope and intercept, bases]
    blend: np.ndarray
    intercept: float
    trees: Trees | None = None

    def __call__(self, logits: tf.Tensor) -> tf.Tensor:
        calibrated = logits * self.platt[0] + self.platt[1]
        blended = tf.linalg.matvec(calibrated, self.blend) + self.intercept
        if self.trees is None:
            return blended
        no_ids = tf.zeros([tf.shape(logits)[0], 0], tf.int32)
        return blended + self.trees(calibrated, no_ids)


@dataclass(frozen=True)
class Stacked(Predictor):
    bases: Sequence[Predictor]
    meta: Meta
    diagnostics: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        return {"rate": self.meta(tf.stack([base.rate(features) for base in self.bases], 1))}


def stack(problem: Problem, options: StackConfig) -> Stacked:
    """The upper levels learn from the validation rows, and so stay as they are when the bases learn from all rows."""
    if problem.data.monotone:
        raise UnsuitableMethodError("stack cannot honour features.monotone, since a base may get a negative weight.")
    rows = spread_evenly(problem.observed & (problem.weight > 0) & problem.data.held_out, _MOST_ROWS)
    if problem.data.held_out.any() and np.bincount(problem.label[rows], minlength=2).min() < _FEWEST_OF_EACH_LABEL:
        raise UnsuitableMethodError(
            f"stack needs {_FEWEST_OF_EACH_LABEL} validation rows of each label. Raise data.validation_share."
        )
    bases = [problem.learn(base) for base in options.bases]
    meta, diagnostics = problem.fitter.choose(
        "meta", lambda: _upper_levels(problem, bases, rows, options), stored=False
    )
    return Stacked(
        bases, meta, {name: value for base in bases for name, value in base.diagnostics.items()} | diagnostics
    )


def _upper_levels(
    problem: Problem, bases: Sequence[Predictor], rows: np.ndarray, options: StackConfig
) -> tuple[Meta, dict[str, Any]]:
    if (time := problem.data.time) is not None:
        rows = rows[np.argsort(time[rows], kind="stable")]
    logits = np.column_stack([problem.data.scores(base.rate, rows) for base in bases])
    label, weight = problem.label[rows], unit_mean(problem.validator.weight, rows)[rows]
    meta = fit_meta(logits, label, weight, options, problem.fitter.training.seed)
    by_base = {
        base.name: {"platt": platt.tolist(), "weight": float(share)}
        | summarize(label, tf.sigmoid(own).numpy(), sample_weight=weight)
        for base, platt, share, own in zip(options.bases, meta.platt.T, meta.blend, logits.T, strict=True)
    }
    return meta, {"bases": by_base, "meta_has_trees": meta.trees is not None}


def fit_meta(logits: np.ndarray, label: np.ndarray, weight: np.ndarray, options: StackConfig, seed: int) -> Meta:
    """One fifth of the rows trains the calibrators, three the meta-learner, and one judges its trees."""
    turn = _fifths(label)
    scaling, learning, stopping = turn == 0, (turn > 0) & (turn < 4), turn == 4
    center = float(logits.mean())

    def fit(columns: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, float]:
        return fit_blend(label[rows], columns[rows], sample_weight=weight[rows], pull=_PULL, center=center)

    platt = np.array([np.append(*fit(own[:, None], scaling)) for own in logits.T], np.float32).T
    calibrated = logits * platt[0] + platt[1]
    blend, intercept = fit(calibrated, learning)
    plain = Meta(platt, blend.astype(np.float32), intercept)
    if options.meta.name == "logistic" or not np.ptp(calibrated[learning], axis=0).any():
        return plain

    from tfrec_debias.stacking import boosting  # an optional dependency

    # Trees alone would turn smooth scores into steps, and lose the order within each.
    columns = (calibrated, np.zeros((len(label), 0), np.int32), label, weight, calibrated @ blend + intercept)
    train, validation = (boosting.Sample(*(column[rows] for column in columns)) for rows in (learning, stopping))
    model = boosting.boost(train, validation, options.meta, seed=seed)
    boosted = replace(plain, trees=boosting.to_trees(model, train.ids))
    before, after = (risks.cross_entropy(meta(logits[stopping]), validation.label) for meta in (plain, boosted))
    # The best of many tree counts always looks a little better than none, and on new rows is often worse.
    gain = validation.weight * np.asarray(before - after)
    return boosted if gain.mean() > _STANDARD_ERRORS * sem(gain) else plain


def _fifths(label: np.ndarray) -> np.ndarray:
    """Deals out each label's rows in runs, so that a row that was logged twice is rarely both learned and judged."""
    turn = np.empty(len(label), int)
    for rows in (np.flatnonzero(label), np.flatnonzero(~label)):
        runs = 5 * np.clip(len(rows) // 100, 1, 20)
        turn[rows] = np.arange(len(rows)) * runs // len(rows) % 5
    return turn
