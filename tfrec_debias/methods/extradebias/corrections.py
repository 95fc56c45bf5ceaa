"""One correction for each part of the population, fitted to explored rows and applied in the served graph."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf
from scipy.special import expit

from tfrec_debias.extrapolation.correction import KNOTS, TERMS, Correction
from tfrec_debias.features.effects import RANK_SCALE, Effects, strongest_numbers
from tfrec_debias.features.layout import Layout
from tfrec_debias.features.lookup import SortedTable
from tfrec_debias.methods.extradebias.explored import Explored, spans

_BANDS = 3


@dataclass(frozen=True)
class Placed:
    """Encoded rows, with their `part` and `depth` from the backtests, the `logit` to correct and the `other` one."""

    ids: Any
    dense: Any
    part: Any
    depth: Any
    logit: Any
    other: Any

    def swapped(self) -> Self:
        return replace(self, logit=self.other, other=self.logit)

    def numpy(self, rows: np.ndarray | slice = slice(None)) -> Self:
        return type(self)(*(np.asarray(getattr(self, each.name))[rows] for each in fields(self)))

    @property
    def terms(self) -> tf.Tensor:
        """[rows, terms]: each knot's share in the curve, and the two logits."""
        shares = tf.maximum(1 - tf.abs(self.depth[:, None] - KNOTS) * (len(KNOTS) - 1), 0)
        return tf.concat([shares, tf.stack([self.logit, self.other], 1)], 1)


@dataclass(frozen=True)
class Corrections:
    """The arrays have a row for each part.

    Attributes:
        centers: What is subtracted from the terms, so that the slopes leave the mean rate alone.
        slopes: The effect of each numeric feature's rank.
        constants: Likewise, what keeps the features' effects from changing the mean rate.
        id_effects: By an id times the number of parts, plus the part.
    """

    parts: list[Correction]
    centers: np.ndarray
    slopes: np.ndarray | None = None
    constants: np.ndarray | None = None
    id_effects: SortedTable | None = None

    @classmethod
    def expecting(cls, errors: list[float]) -> Self:
        """Before any exploration, from the backtests' errors."""
        return cls([*map(Correction.expecting, errors)], np.zeros((len(errors), TERMS)))

    @property
    def has_labels(self) -> bool:
        return any(part.evidence for part in self.parts)

    def labels(self, placed: Placed) -> tf.Tensor:
        return _at([part.evidence.labels if part.evidence else 0 for part in self.parts], placed)

    def doubt(self, placed: Placed) -> tf.Tensor:
        return _at([part.doubt for part in self.parts], placed)

    def errors(self, placed: Placed) -> tf.Tensor:
        """[rows, terms]: the error of each row's logit, split into causes that are independent of each other."""
        spreads = _at([part.spread for part in self.parts], placed)
        return tf.reduce_sum((placed.terms - _at(self.centers, placed))[:, :, None] * spreads, 1)

    def shift(self, placed: Placed) -> tf.Tensor | float:
        if self.id_effects is None or self.slopes is None:
            return 0.0
        terms = (placed.terms - _at(self.centers, placed)) * _at([part.mean for part in self.parts], placed)
        keys = tf.cast(placed.ids, tf.int64) * len(self.parts) + tf.cast(placed.part, tf.int64)[:, None]
        ranks = placed.dense[:, self.slopes.shape[1] : 2 * self.slopes.shape[1]] - 0.5
        effects = tf.concat([terms, self.id_effects(keys), ranks * _at(self.slopes, placed)], 1)
        return tf.reduce_sum(effects, 1) + _at(self.constants, placed)

    def after(self, rows: Explored, placed: Placed, population: Placed, layout: Layout, level_error: float) -> Self:
        """The corrections after explored `rows`, which are `placed` as a sample of the `population` is."""
        parts, centers, count = [*self.parts], self.centers.copy(), len(self.parts)
        slopes, constants = np.zeros((count, len(layout.numeric))), np.zeros(count)
        keys, effects = [np.zeros(0, np.int64)], [np.zeros(0)]
        for part in np.unique(placed.part):
            own, usual = placed.numpy(mask := placed.part == part), population.numpy(population.part == part)
            if part == count - 1 and not spans(vars(own), vars(usual), layout):
                continue
            usual = usual if len(usual.part) > len(own.part) else own
            # Labels may not choose among the numbers, so those that the model relies on most are taken.
            chosen = Effects.of(own.ids, strongest_numbers(usual.dense, usual.logit, layout), layout)
            scale = (len(layout.fields) + len(chosen.numbers)) ** -0.5
            center = np.average(_columns(usual, chosen, scale), 0, _information(usual))
            center[: len(KNOTS)] = 0
            columns, weight = _columns(own, chosen, scale) - center, _by_information(rows.weight[mask], own)
            parts[part] = parts[part].after(columns, own.logit, rows.label[mask], weight, level_error)
            of_ids, of_numbers = np.split(parts[part].effects * scale, [len(chosen.ids)])
            keys, effects = [*keys, chosen.ids.astype(np.int64) * count + part], [*effects, of_ids]
            slopes[part, chosen.numbers], centers[part] = of_numbers * RANK_SCALE, center[:TERMS]
            constants[part] = -center[TERMS:] @ parts[part].effects
        if not any(part.evidence for part in parts):
            return self
        id_effects = SortedTable(np.concatenate(keys), np.concatenate([*effects, [0]]))
        return type(self)(parts, centers, slopes, constants, id_effects)


def _columns(rows: Placed, effects: Effects, scale: float) -> np.ndarray:
    return np.hstack([rows.terms, effects(vars(rows)).toarray() * scale])


def _at(by_part: Any, placed: Placed) -> tf.Tensor:
    return tf.gather(np.array(by_part, np.float32), placed.part)


def _information(rows: Placed) -> np.ndarray:
    return expit(rows.logit.astype(np.float64)) * expit(-rows.logit.astype(np.float64))


def _by_information(weight: np.ndarray, rows: Placed) -> np.ndarray:
    """Scales the weights in each band of depth so that they claim as much evidence as they have.

    The curve gives each band a level of its own, so a band that was explored more need not be weighted down.
    """
    band = np.minimum(rows.depth * _BANDS, _BANDS - 1).astype(int)
    total, squares = (np.bincount(band, weight**power * _information(rows)) for power in (1, 2))
    return weight * total[band] / squares[band]
