"""The one layer that turns raw columns into an id matrix and a dense matrix."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from math import prod
from typing import Any, Self

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfrec_debias._keras import keras, serializable
from tfrec_debias.data.kinds import SPELLINGS
from tfrec_debias.features import calendar
from tfrec_debias.features.layout import PADDING, Field, Layout
from tfrec_debias.features.numeric import NumericEncoding
from tfrec_debias.features.statistics import Scale, Statistics, Vocabulary

Features = dict[str, tf.Tensor]
"""`ids` and `dense`, as `Layout` describes them."""

_CROSS_PRIME = 2_147_483_647


@serializable
class Encoder(keras.layers.Layer):
    """Encodes raw columns, each of shape [batch], the same way in training and in serving.

    Categories and comma-separated lists are strings, "" for missing. Numbers are float32, NaN for
    missing. Time is int64 epoch seconds. `td.features.encode` fits an encoder to a table.
    """

    def __init__(self, statistics: Statistics, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.statistics = statistics
        self.layout = _layout(statistics)
        self.numeric = NumericEncoding(list(statistics.numeric.values()))
        vocabularies = [self.vocabulary(field.name) for field in self.layout.fields]
        self._buckets = np.array([v.buckets if v else 0 for v in vocabularies], np.int64)
        self._prefixes = np.array([f"{index}:" for index in range(len(vocabularies))], object)
        keys, ids = [""], [np.zeros(1, np.int64)]  # a lookup table may not be empty
        for prefix, first_row, vocabulary in zip(self._prefixes, self.layout.first_rows, vocabularies, strict=False):
            if vocabulary:
                keys += [prefix + token for token in vocabulary.tokens]
                ids.append(first_row + 1 + np.arange(len(vocabulary.tokens)))
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(np.array(keys, object), np.concatenate(ids), tf.string), -1
        )

    def vocabulary(self, name: str) -> Vocabulary | None:
        return self.statistics.categorical.get(name) or self.statistics.multi_valued.get(name)

    @property
    def input_types(self) -> dict[str, tf.DType]:
        statistics = self.statistics
        return {
            **dict.fromkeys([*statistics.categorical, *statistics.multi_valued], tf.string),
            **dict.fromkeys(statistics.numeric, tf.float32),
            **({statistics.time: tf.int64} if statistics.time else {}),
        }

    def call(self, columns: Mapping[str, tf.Tensor]) -> Features:
        categorical = list(self.statistics.categorical)
        ids = [self._lookup(tf.stack([columns[name] for name in categorical], 1), 0)] if categorical else []
        lists = [self._list_ids(columns[name], name) for name in self.statistics.multi_valued]
        return self._assemble(ids, lists, columns.__getitem__)

    def encode_batch(self, batch: pa.RecordBatch) -> Features:
        """The same as a call, for text held as Arrow dictionaries: each distinct value is looked up once."""

        def by_dictionary(name: str, encode: Callable[[tf.Tensor], tf.Tensor]) -> np.ndarray:
            used, codes = _used_entries(batch[name])
            return encode(tf.constant(used.to_numpy(zero_copy_only=False), tf.string)).numpy()[codes]

        ids = [
            by_dictionary(name, lambda tokens, field=field: self._lookup(tokens[:, None], field))  # type: ignore[misc]
            for field, name in enumerate(self.statistics.categorical)
        ]
        lists = [
            by_dictionary(name, lambda text, name=name: self._list_ids(text, name))  # type: ignore[misc]
            for name in self.statistics.multi_valued
        ]
        return self._assemble(ids, lists, lambda name: batch[name].to_numpy(zero_copy_only=False))

    def _assemble(self, ids: list[tf.Tensor], lists: list[tf.Tensor], column: Callable[[str], Any]) -> Features:
        statistics, first_rows = self.statistics, self.layout.first_rows
        names = [*statistics.categorical, *statistics.calendar]
        if statistics.time:
            parts = calendar.local_calendar(column(statistics.time), statistics.time_zone)
            for part in statistics.calendar:
                ids = [*ids, tf.cast(parts[part], tf.int32)[:, None] + first_rows[names.index(part)] + 1]
        if statistics.crosses:
            single = tf.concat(ids, 1)
            ids = [single] + [
                self._cross(single, [names.index(name) for name in cross], len(names) + index)
                for index, cross in enumerate(statistics.crosses)
            ]
        ids = ids + lists
        if not statistics.numeric:
            return {"ids": tf.concat(ids, 1), "dense": tf.zeros([tf.shape(ids[0])[0], 0])}
        dense = self.numeric(tf.stack([column(name) for name in statistics.numeric], 1))
        return {
            "ids": tf.concat(ids, 1) if ids else tf.zeros([tf.shape(dense)[0], 0], tf.int32),
            "dense": dense,
        }

    def _lookup(self, tokens: tf.Tensor, first_field: int) -> tf.Tensor:
        """The ids of `tokens` [batch, n], whose columns are the n fields from `first_field` on."""
        fields = slice(first_field, first_field + tokens.shape[1])
        prefixes = tf.broadcast_to(tf.constant(self._prefixes[fields], tf.string), tf.shape(tokens))
        ids = self.table.lookup(prefixes + tokens)
        # Regular expressions are slow, so only what the vocabulary does not know is respelled.
        missed = tf.where(ids < 0)
        field = missed[:, 1] + first_field
        tokens = _respell(tf.gather_nd(tokens, missed))
        unknown = tf.cast(tf.gather(self.layout.first_rows, field), tf.int64)
        found = tf.maximum(self.table.lookup(tf.gather_nd(prefixes, missed) + tokens), unknown)
        if self._buckets[fields].any():
            buckets = tf.gather(self._buckets, field)
            hashed = unknown + 1 + tf.strings.to_hash_bucket_fast(tokens, 2**62) % tf.maximum(buckets, 1)
            found = tf.where(buckets > 0, hashed, found)
        return tf.cast(tf.tensor_scatter_nd_update(ids, missed, found), tf.int32)

    def _list_ids(self, text: tf.Tensor, name: str) -> tf.Tensor:
        """The known entries first, most frequent first, so that the order in the list does not matter."""
        index, field = next((i, f) for i, f in enumerate(self.layout.fields) if f.is_list and f.name == name)
        entries = tf.compat.v1.string_split(text, ",")
        tokens = _respell(entries.values)
        filled = tokens != ""
        row = tf.boolean_mask(entries.indices[:, 0], filled)
        ids = tf.cast(self._lookup(tf.boolean_mask(tokens, filled)[:, None], index)[:, 0], tf.int64)
        unknown, last = int(self.layout.first_rows[index]), self.layout.table_rows
        keys = tf.sort(row * (last + 1) + tf.where(ids == unknown, tf.constant(last, tf.int64), ids))
        row, ids = keys // (last + 1), keys % (last + 1)
        slot = tf.range(tf.size(row, tf.int64)) - tf.searchsorted(row, row, out_type=tf.int64)
        kept = slot < field.slots
        ids = tf.cast(tf.where(ids == last, tf.constant(unknown, tf.int64), ids), tf.int32)
        padded = tf.fill([tf.shape(text)[0], field.slots], PADDING)
        return tf.tensor_scatter_nd_update(padded, tf.boolean_mask(tf.stack([row, slot], 1), kept), ids[kept])

    def _cross(self, ids: tf.Tensor, members: list[int], field: int) -> tf.Tensor:
        """Numbers the combinations of the members' ids, wrapping round if there are more than rows."""
        fields, first_rows = self.layout.fields, self.layout.first_rows
        buckets = fields[field].rows - 1
        exact = buckets == prod(fields[member].rows for member in members)
        number = tf.zeros_like(ids[:, 0], tf.int64)
        for member in members:
            base = fields[member].rows if exact else 1_103_515_245
            number = (number * base + tf.cast(ids[:, member] - first_rows[member], tf.int64)) % _CROSS_PRIME
        return tf.cast(number % buckets, tf.int32)[:, None] + first_rows[field] + 1

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "statistics": asdict(self.statistics)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        statistics = dict(config.pop("statistics"))
        for group, kind in (("categorical", Vocabulary), ("multi_valued", Vocabulary), ("numeric", Scale)):
            statistics[group] = {name: kind(**values) for name, values in statistics[group].items()}
        return cls(Statistics(**statistics), **config)


def _used_entries(column: pa.DictionaryArray) -> tuple[pa.Array, np.ndarray]:
    """A batch may share its dictionary with many others; this keeps the entries that it uses."""
    codes = column.indices.dictionary_encode()
    return column.dictionary.take(codes.dictionary), codes.indices.to_numpy()


def _respell(tokens: tf.Tensor) -> tf.Tensor:
    for pattern, replacement in SPELLINGS:
        tokens = tf.strings.regex_replace(tokens, pattern, replacement)
    return tokens


def _layout(statistics: Statistics) -> Layout:
    fields = {name: Field(name, vocabulary.size + 1) for name, vocabulary in statistics.categorical.items()}
    fields |= {part: Field(part, calendar.SIZES[part] + 1) for part in statistics.calendar}
    most = min(max(2 * statistics.rows, 1_000), 2_000_000)
    crosses = [
        Field(" x ".join(cross), min(prod(fields[name].rows for name in cross), most) + 1, is_cross=True)
        for cross in statistics.crosses
    ]
    lists = [Field(name, v.size + 1, v.slots, is_list=True) for name, v in statistics.multi_valued.items()]
    flagged = tuple(name for name, scale in statistics.numeric.items() if scale.has_missing)
    return Layout((*fields.values(), *crosses, *lists), tuple(statistics.numeric), flagged)
