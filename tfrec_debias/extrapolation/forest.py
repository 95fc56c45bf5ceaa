"""Gradient-boosted trees on encoded features, kept as plain arrays so that a run can store them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from tfrec_debias.features.cache import Cache
from tfrec_debias.features.layout import PADDING, Layout

FEWEST_OF_EACH_LABEL = 100
_PRIOR_ROWS, _FOLDS, _FEW_IDS = 20, 5, 256
_VECTOR_COMPONENTS = 32
_MOST_LEAVES, _BLOCK_ROWS = 31, 2048
_OPTIONS = {"learning_rate": 0.1, "max_iter": 500, "max_features": 0.3, "l2_regularization": 10, "min_samples_leaf": 40}
_ALL_LEAVES = np.uint32(2**32 - 1)


@dataclass(frozen=True)
class Trees:
    """Trees of up to 31 leaves, each numbered from left to right. Every array has a row for each tree.

    A row that goes right at a split cannot reach the leaves on its left. Its leaf is the first that no split rules
    out, which spares walking the trees (Lucchese et al., SIGIR 2015).

    Attributes:
        column: The column that each split reads.
        threshold: A greater value goes right.
        reachable: A bit for each leaf that is still reachable then.
        leaves: Their logits.
        labels: How many rows of the rarer label they have learned from.
    """

    column: np.ndarray
    threshold: np.ndarray
    reachable: np.ndarray
    leaves: np.ndarray
    intercept: float = 0.0
    labels: int = 0

    @classmethod
    def empty(cls, count: int = 0) -> Self:
        shape = count, _MOST_LEAVES
        return cls(
            np.zeros(shape, int), np.full(shape, np.inf), np.full(shape, _ALL_LEAVES), np.zeros(shape, np.float32)
        )

    @classmethod
    def of(cls, model: HistGradientBoostingClassifier, labels: int) -> Self:
        """Reads scikit-learn's nodes, for which it has no public attribute. A test compares the two forms."""
        trees = cls.empty(model.n_iter_)
        for tree, (predictor,) in enumerate(model._predictors):
            is_leaf = predictor.nodes["is_leaf"] == 1  # the nodes come depth first, and left before right
            splits, before = predictor.nodes[~is_leaf], (np.cumsum(is_leaf) - is_leaf).astype(np.uint32)
            place = tree, slice(len(splits))
            trees.column[place], trees.threshold[place] = splits["feature_idx"], splits["num_threshold"]
            trees.reachable[place] = ~((1 << before[splits["right"]]) - (1 << before[splits["left"]]))
            trees.leaves[tree, : is_leaf.sum()] = predictor.nodes["value"][is_leaf]
        return replace(trees, intercept=model._baseline_prediction.item(), labels=labels)

    def __len__(self) -> int:
        return len(self.leaves)

    @cached_property
    def _lookups(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each column, its thresholds, and each tree's reachable leaves once a value has passed so many."""
        lookups = []
        for column in np.unique(self.column):
            tree, split = np.nonzero(self.column == column)
            cuts, rank = np.unique(self.threshold[tree, split], return_inverse=True)
            reachable = np.full((len(cuts) + 1, len(self)), _ALL_LEAVES)
            np.bitwise_and.at(reachable, (rank + 1, tree), self.reachable[tree, split])
            lookups.append((column, cuts, np.bitwise_and.accumulate(reachable)))
        return lookups

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        logits = []
        for block in np.array_split(matrix, len(matrix) // _BLOCK_ROWS + 1):
            left = np.full((len(block), len(self)), _ALL_LEAVES)
            for column, cuts, reachable in self._lookups:
                left &= reachable.take(np.searchsorted(cuts, block[:, column]), axis=0)
            leaf = np.bitwise_count(~left & (left - 1))
            logits.append(self.leaves.take(leaf + np.arange(len(self)) * _MOST_LEAVES).sum(axis=1))
        return np.concatenate(logits) + np.float32(self.intercept)


@dataclass(frozen=True)
class Forest:
    """Trees on the numbers, and on a target encoding of each field: the mean label of its id, or of a list's ids.

    Attributes:
        rows: For each row of the embedding table, the weight of the labelled rows that hold that id.
        positives: The weight of those with a positive label.
    """

    trees: Trees
    mean_label: float
    rows: np.ndarray = field(metadata={"by_id": 0.0})
    positives: np.ndarray = field(metadata={"by_id": 0.0})

    def after(self, earlier: Self) -> Self:
        """Trees cannot learn on, so those with more labels stay. The target encodings take in all labels."""
        stronger = max(earlier, self, key=lambda forest: forest.trees.labels)
        return replace(stronger, rows=earlier.rows + self.rows, positives=earlier.positives + self.positives)

    def logits(self, features: Mapping[str, Any], layout: Layout) -> np.ndarray:
        ids = np.asarray(features["ids"])
        encoded = _smoothed(self.positives[ids], self.rows[ids], self.mean_label)
        return self.trees(_matrix(encoded, ids, np.asarray(features["dense"]), layout))


def fit_forest(
    cache: Cache,
    rows: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray,
    *,
    seed: int,
    monotone: Mapping[str, int],
    **options: Any,
) -> Forest:
    """Boosts on the numbered `rows`, unless they hold too few of either label. `options` are scikit-learn's."""
    layout, features, label, weight = cache.layout, cache.take(rows), label[rows], weight[rows] / weight[rows].mean()
    ids, mean = features["ids"], float(np.average(label, weights=weight))
    fold = np.random.default_rng([seed, 9]).integers(_FOLDS, size=(len(rows), 1))
    positives, counts = (
        np.bincount((ids * _FOLDS + fold).ravel(), np.repeat(each, layout.slots), layout.table_rows * _FOLDS)
        .reshape(-1, _FOLDS)
        .astype(np.float32)
        for each in (weight * label, weight)
    )
    forest = Forest(Trees.empty(), mean, counts.sum(axis=1), positives.sum(axis=1))
    if (labels := int(min(label.sum(), (~label).sum()))) < FEWEST_OF_EACH_LABEL:
        return forest
    # In a large field, an id's encoding would give its own rows' labels away. Folds would only blur a small one.
    is_large = np.diff(layout.first_rows)[layout.field_of_slot] > _FEW_IDS
    others = forest.positives[ids] - is_large * positives[ids, fold], forest.rows[ids] - is_large * counts[ids, fold]
    matrix = _matrix(_smoothed(*others, mean), ids, features["dense"], layout)
    directions = np.zeros(matrix.shape[1], int)
    directions[: len(layout.numeric)] = [monotone.get(name, 0) for name in layout.numeric]
    model = HistGradientBoostingClassifier(random_state=seed, monotonic_cst=directions, **_OPTIONS | options)
    # Its bins take far longer to find with weights, even equal ones.
    return replace(forest, trees=Trees.of(model.fit(matrix, label, weight if np.ptp(weight) > 1e-6 else None), labels))


def _smoothed(positives: np.ndarray, rows: np.ndarray, mean: float) -> np.ndarray:
    return (positives + np.float32(_PRIOR_ROWS * mean)) / (rows + np.float32(_PRIOR_ROWS))


def _matrix(encoded: np.ndarray, ids: np.ndarray, dense: np.ndarray, layout: Layout) -> np.ndarray:
    """A number's rank is left out, since it orders the rows as its scaled value does. So are minor components."""
    count, filled = len(layout.numeric), (ids != PADDING).astype(np.float32)
    sums, sizes = (np.add.reduceat(each, layout.first_slots[:-1], axis=1) for each in (encoded * filled, filled))
    minor = [column for columns in layout.vector_columns for column in columns[_VECTOR_COMPONENTS:]]
    return np.hstack([np.delete(dense, [*range(count, 2 * count), *minor], axis=1), sums / np.maximum(sizes, 1)])
