"""CatBoost's counters: statistics of the label, or of frequency, for a category or a combination of features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias.features.lookup import SortedTable

_MULTIPLIER = 0x4906BA494954CB65
_EMPTY_BUCKET = -1


def signed(category_hash: int) -> int:
    """The export writes a 32-bit hash now with a sign and now without."""
    return (category_hash + 2**31) % 2**32 - 2**31


class Counters:
    """All tables are merged into one, with each table's number added to its keys."""

    def __init__(self, counters: Sequence[Mapping[str, Any]], tables: Mapping[str, Any], categories: int) -> None:
        first = {counter["identifier"]: counter for counter in counters}
        numbers = {identifier: number for number, identifier in enumerate(first)}
        self._table_of = np.array([numbers[counter["identifier"]] for counter in counters], np.int32)
        self._read_elements([counter["elements"] for counter in first.values()], categories)

        keys, counts = zip(*(_entries(tables[name], counter) for name, counter in first.items()), strict=True)
        keys = np.concatenate([own + number for number, own in enumerate(keys)])
        self._counts = SortedTable(keys, np.concatenate([*counts, np.zeros((1, 2))]))
        # A frequency is taken over all rows, whether the key is known or not.
        totals = [tables[c["identifier"]]["counter_denominator"] * (c["ctr_type"] == "Counter") for c in counters]
        names = ("prior_numerator", "prior_denomerator", "shift", "scale")  # so spelled in the export
        self._totals, self._prior_good, self._prior_total, self._shift, self._scale = np.array(
            [totals, *([counter[name] for counter in counters] for name in names)], np.float32
        )[:, :, None]

    def _read_elements(self, combinations: list[Sequence[Mapping[str, Any]]], categories: int) -> None:
        """An element is a category's hash, or the result of a test on a number or on a category."""
        above: dict[tuple[int, float], int] = {}
        equal: dict[tuple[int, int], int] = {}
        for element in (element for elements in combinations for element in elements):
            if "border" in element:
                above.setdefault((element["float_feature_index"], element["border"]), len(above))

        def row(element: Mapping[str, Any]) -> int:
            if "border" in element:
                return categories + above[element["float_feature_index"], element["border"]]
            if "value" in element:
                test = (element["cat_feature_index"], signed(element["value"]))
                return categories + len(above) + equal.setdefault(test, len(equal))
            return int(element["cat_feature_index"])

        # Short combinations start with a row of zeros, which leaves a key of zero as it is.
        longest = max(map(len, combinations))
        self._elements = np.array([[0] * (longest - len(own)) + [1 + row(e) for e in own] for own in combinations]).T
        self._above, self._equal = np.array(list(above)).reshape(-1, 2).T, np.array(list(equal), int).reshape(-1, 2).T

    def __call__(self, numbers: tf.Tensor, hashes: tf.Tensor) -> tf.Tensor:
        """[counters, batch], from [features, batch] of each kind."""
        above = tf.gather(numbers, self._above[0].astype(np.int32)) > self._above[1, :, None].astype(np.float32)
        equal = tf.gather(hashes, self._equal[0]) == self._equal[1, :, None]
        values = tf.concat([tf.zeros_like(hashes[:1]), hashes, tf.cast(above, tf.int64), tf.cast(equal, tf.int64)], 0)
        key = tf.constant(0, tf.int64)
        for rows in self._elements:
            key = _MULTIPLIER * (key + _MULTIPLIER * tf.gather(values, rows))  # modulo 2^64
        counts = self._counts(key + np.arange(self._elements.shape[1])[:, None])
        good, total = (tf.gather(count, self._table_of) for count in tf.unstack(counts, axis=2))
        return ((good + self._prior_good) / (total + self._totals + self._prior_total) + self._shift) * self._scale


def _entries(table: Mapping[str, Any], counter: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The keys, and for each its good and its total count."""
    cells, stride = table["hash_map"], table["hash_stride"]
    keys = np.array(list(map(int, cells[::stride])), np.uint64).view(np.int64)
    counts = np.array([cells[place::stride] for place in range(1, stride)], np.float64)
    if counter["ctr_type"] == "Borders":
        entries = np.column_stack([counts[1], counts.sum(axis=0)])
    elif counter["ctr_type"] == "Counter":
        entries = np.column_stack([counts[0], np.zeros(len(keys))])
    else:
        raise ValueError(f"Counters of the type {counter['ctr_type']!r} cannot be exported.")
    return keys[keys != _EMPTY_BUCKET], entries[keys != _EMPTY_BUCKET]
