"""A CatBoost model as stock TensorFlow ops, so that serving it needs no second runtime."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias.stacking.counters import Counters, signed

_UNSEEN = 1 << 40  # no 32-bit hash, so it matches no test and no counter


class Trees:
    """Gives the raw score of a binary CatBoost model, from its JSON export.

    Takes `numbers` [batch, float features], NaN for missing, and `ids` [batch, categorical features].
    The categories must have been the whole numbers below `id_count`.
    """

    def __init__(self, model: Mapping[str, Any], id_count: int = 0) -> None:
        info = model["features_info"]
        floats, categories, counters = (info.get(key, []) for key in ("float_features", "categorical_features", "ctrs"))
        self._for_missing = np.array([np.inf if f["nan_value_treatment"] == "AsTrue" else -np.inf for f in floats], "f")
        hashes = np.full(id_count, _UNSEEN, np.int64)
        for entry in info.get("cat_features_hash") or []:
            hashes[int(entry["value"])] = signed(entry["hash"])
        self._hashes = tf.Variable(hashes, trainable=False)
        one_hots = [(f["feature_index"], signed(value)) for f in categories for value in f.get("values", [])]
        self._one_hot_features, self._one_hot_hashes = np.array(one_hots, np.int64).reshape(-1, 2).T
        self._counters = Counters(counters, model["ctr_data"], len(categories)) if counters else None

        # CatBoost numbers its splits through the borders of the numbers, the one-hot values, and those of the counters.
        borders = [f.get("borders") or [] for f in floats] + [[0.5]] * len(one_hots) + [c["borders"] for c in counters]
        splits = [(column, border) for column, own in enumerate(borders) for border in own]
        self._read_trees(model["oblivious_trees"], splits)
        self._scale, (self._bias,) = model["scale_and_bias"]

    def _read_trees(self, trees: Sequence[Mapping[str, Any]], splits: list[tuple[int, float]]) -> None:
        """Shallower trees are filled up with a split that no row passes."""
        tests = [[split["split_index"] for split in tree["splits"] or []] for tree in trees]
        depth = max(1, *map(len, tests))
        used, places = np.unique([own + [-1] * (depth - len(own)) for own in tests], return_inverse=True)
        columns, borders = np.array([*splits, (0, np.inf)])[used].T
        self._columns, self._borders = columns.astype(np.int32), borders.astype(np.float32)[:, None]
        self._levels = places.reshape(len(trees), depth).T.astype(np.int32)
        leaves = [tree["leaf_values"] for tree in trees]
        self._first_leaves = np.cumsum([0, *map(len, leaves[:-1])], dtype=np.int32)[:, None]
        self._leaves = tf.Variable(np.concatenate(leaves), dtype=tf.float64, trainable=False)

    def __call__(self, numbers: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        # Features run down the first axis from here on, so that every gather copies whole rows.
        numbers = tf.transpose(tf.where(tf.math.is_nan(numbers), self._for_missing, numbers))
        hashes = tf.gather(self._hashes, tf.transpose(ids))
        one_hots = tf.gather(hashes, self._one_hot_features) == self._one_hot_hashes[:, None]
        columns = [
            numbers,
            tf.cast(one_hots, tf.float32),
            *([self._counters(numbers, hashes)] if self._counters else []),
        ]
        passed = tf.cast(tf.gather(tf.concat(columns, 0), self._columns) > self._borders, tf.int32)
        leaf = tf.add_n([tf.gather(passed, tests) * (1 << level) for level, tests in enumerate(self._levels)])
        total = tf.reduce_sum(tf.gather(self._leaves, leaf + self._first_leaves), 0)
        return tf.cast(self._scale * total + self._bias, tf.float32)
