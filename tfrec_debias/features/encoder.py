"""The one layer that turns raw columns into an id matrix and a dense matrix."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from math import prod, tau
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfrec_debias._keras import keras, serializable
from tfrec_debias.data.cells.kinds import spellings
from tfrec_debias.data.cells.vectors import to_matrix
from tfrec_debias.features import calendar, sequences
from tfrec_debias.features.inputs import standardize
from tfrec_debias.features.layout import PADDING
from tfrec_debias.features.lists import USUAL_PADS
from tfrec_debias.features.lookup import SortedTable
from tfrec_debias.features.numeric import NumericEncoding
from tfrec_debias.features.shapes import CROSS_BINS, layout_of, level_counts
from tfrec_debias.features.statistics import UNSEEN_GROUP, Statistics, Vocabulary
from tfrec_debias.features.tokens import fingerprint, token_keys
from tfrec_debias.features.vectors import VectorEncoding

Features = dict[str, tf.Tensor]
"""`ids` and `dense`, as `Layout` describes them."""

_CROSS_PRIME = 2_147_483_647
_WORDS_FOR_MISSING = ["NA", "N/A", "n/a", "#N/A", "None", "null"]


@serializable
class Encoder(keras.layers.Layer):
    """Encodes raw columns the same way in training and in serving. `encode` and `fit_encoder` make one.

    It takes a dict of columns, each of shape [batch] or [batch, 1], and ignores those that are no features.

    - A category is a string, with "" for missing, or an integer.
    - A list is one string with commas, or a ragged, sparse or padded tensor of shape [batch, entries].
    - A sequence is written as a list is, with its oldest entry first.
    - A vector is numbers of shape [batch, length], with NaN throughout a missing one.
    - A number has any numeric type, with NaN for missing.
    - A time is an integer of epoch seconds, or of a finer unit.

    It returns a dict of `ids`, int32 [batch, slots], and `dense`, float32 [batch, width], which its `layout`
    describes. For a single row without a batch axis, the results have none either.

    Args:
        statistics: The vocabularies and the distributions that were fitted.
    """

    def __init__(self, statistics: Statistics, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.statistics = statistics
        self.layout = layout_of(statistics)
        self.numeric = NumericEncoding(list(statistics.numeric.values()))
        self._vectors = MappingProxyType({name: VectorEncoding(each) for name, each in statistics.vectors.items()})
        pads = (token_keys(["", *each.padding]) for each in statistics.sequences.values())
        self._pads = MappingProxyType(dict(zip(self.layout.sequences, pads, strict=True)))
        self.crossable = level_counts(statistics)
        first_cross = len(statistics.categorical) + len(statistics.calendar)
        self._crosses = MappingProxyType(dict(enumerate(statistics.crosses, first_cross)))  # hidden from Keras
        self._target_tables = [SortedTable(each.keys, each.logits) for each in statistics.target_encodings]
        vocabularies = [None if field.shares else self.vocabulary(field.name) for field in self.layout.fields]
        self._buckets = np.array([v.buckets if v else 0 for v in vocabularies], np.int64)
        keys, ids = [np.array([-1])], [np.array([PADDING])]  # a lookup table may not be empty
        for field, vocabulary in enumerate(vocabularies):
            if vocabulary:
                own_keys, own_ids = self._entries(field, vocabulary)
                keys.append(own_keys + field)
                ids.append(own_ids)
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(np.concatenate(keys), np.concatenate(ids)), -1
        )

    def _entries(self, field: int, vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
        """Returns a field's fingerprints and ids. A word such as "N/A" counts as missing, unless training saw it."""
        keys = token_keys(vocabulary.tokens)
        ids = self.layout.first_rows[field] + 1 + np.arange(len(keys))
        if self.layout.fields[field].is_list:
            words = vocabulary.padding + ([] if vocabulary.buckets else USUAL_PADS + _WORDS_FOR_MISSING)
            nothing = np.array([PADDING])
        else:
            nothing = ids[keys == token_keys([""])]
            words = _WORDS_FOR_MISSING if len(nothing) else []
        others = np.unique(token_keys(words))
        others = others[~np.isin(others, keys)]
        return np.append(keys, others), np.append(ids, nothing.repeat(len(others)))

    def vocabulary(self, name: str) -> Vocabulary | None:
        """Returns the vocabulary of a categorical, multi-valued or sequence feature, and None for any other name."""
        if sequence := self.statistics.sequences.get(name):
            name = sequence.shares
        return self.statistics.categorical.get(name) or self.statistics.multi_valued.get(name)

    @property
    def input_types(self) -> dict[str, tf.DType]:
        """The type that each column has in the serving signature."""
        statistics = self.statistics
        return {
            **dict.fromkeys([*statistics.categorical, *statistics.multi_valued, *statistics.sequences], tf.string),
            **dict.fromkeys([*statistics.numeric, *statistics.vectors], tf.float32),
            **({statistics.time: tf.int64} if statistics.time else {}),
        }

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        """Each column in the serving signature: of shape [batch], or [batch, length] for a vector."""
        shapes = {name: [None, length] for name, length in self.statistics.vector_lengths.items()}
        return {name: tf.TensorSpec(shapes.get(name, [None]), dtype) for name, dtype in self.input_types.items()}

    @tf.autograph.experimental.do_not_convert  # in `dataset.map`, converting it would take seconds and change nothing
    def call(self, columns: Mapping[str, tf.Tensor], training: bool | None = None) -> Features:
        """Returns `ids` and `dense`, which are the same in training and in serving."""
        listed = [*self.statistics.multi_valued, *self.statistics.sequences]
        columns, is_single = standardize(columns, self.input_types, listed, self.statistics.vector_lengths)
        categorical = list(self.statistics.categorical)
        tokens = [columns[name] for name in categorical]
        ids = [tf.transpose(self._lookup(tf.stack(tokens), np.arange(len(tokens))[:, None]))] if tokens else []
        lists = [self._entry_ids(columns[name], name) for name in listed]
        features = self._assemble(ids, lists, columns.__getitem__)
        return {name: matrix[0] for name, matrix in features.items()} if is_single else features

    def encode_batch(self, batch: pa.RecordBatch) -> Features:
        """Encodes a batch whose text is held as Arrow dictionaries, and looks up each distinct value only once."""
        ids, lists = [], []
        if self.statistics.categorical:
            used, codes = zip(*(_used_entries(batch[name]) for name in self.statistics.categorical), strict=True)
            counts = np.array([len(each) for each in used])
            found = self._lookup(np.concatenate(used), np.repeat(np.arange(len(used)), counts)).numpy()
            ids = [found[np.stack(codes, 1) + (counts.cumsum() - counts)]]
        for name in [*self.statistics.multi_valued, *self.statistics.sequences]:
            text, code = _used_entries(batch[name])
            lists.append(self._entry_ids(tf.constant(text, tf.string), name).numpy()[code])

        def column(name: str) -> np.ndarray:
            return to_matrix(batch[name]) if name in self._vectors else batch[name].to_numpy(zero_copy_only=False)

        return self._assemble(ids, lists, column)

    def unseen(self, tokens: tf.Tensor) -> tf.Tensor:
        """Tells which of `tokens`, [batch, categorical features], are neither missing nor in the vocabulary."""
        fields = np.arange(tokens.shape[1])
        return (self._lookup(tokens, fields) == self.layout.first_rows[fields]) & (tokens != "")

    def level(self, name: str, features: Features) -> tf.Tensor:
        """Returns a `crossable` feature as [batch] numbers from 0: its id in its field, or its quantile bin."""
        numeric = self.layout.numeric
        if name in numeric:
            rank = features["dense"][:, len(numeric) + numeric.index(name)]
            return tf.minimum(tf.cast(rank * CROSS_BINS, tf.int64), CROSS_BINS - 1)
        field = list(self.crossable).index(name)
        return tf.cast(features["ids"][:, field] - self.layout.first_rows[field], tf.int64)

    def group_key(self, names: list[str], features: Features) -> tf.Tensor:
        """Returns one int64 for each row, which tells apart the combinations of the named features."""
        key, known = 0, True
        for name in names:
            level = self.level(name, features)
            key, known = key * self.crossable[name] + level, known & (level > 0)
        return tf.where(known, key, tf.constant(UNSEEN_GROUP, tf.int64))

    def _assemble(self, ids: list[tf.Tensor], lists: list[tf.Tensor], column: Callable[[str], Any]) -> Features:
        statistics, computed = self.statistics, []
        if statistics.time:
            parts = calendar.local_calendar(column(statistics.time), statistics.time_zone)
            for field, part in enumerate(statistics.calendar, len(statistics.categorical)):
                ids = [*ids, tf.cast(parts[part], tf.int32)[:, None] + self.layout.first_rows[field] + 1]
                if statistics.cyclic:
                    angle = tf.cast(parts[part], tf.float32) * (tau / calendar.SIZES[part])
                    computed += [tf.sin(angle), tf.cos(angle)]
        components: list[tf.Tensor] = []
        for name, encoding in self._vectors.items():
            projected, flags = encoding(column(name))
            components, computed = [*components, projected], computed + flags
        if statistics.numeric:
            dense = self.numeric(tf.stack([tf.convert_to_tensor(column(name)) for name in statistics.numeric]))
        else:
            dense = tf.zeros([tf.shape([*ids, *lists, *components][0])[0], 0])
        plain = {"ids": tf.concat(ids, 1) if ids else tf.zeros([tf.shape(dense)[0], 0], tf.int32), "dense": dense}
        crosses = [self._cross(plain, field) for field in self._crosses]
        for field, entries in zip(self.layout.sequences, lists[len(statistics.multi_valued) :], strict=True):
            shared, first_rows = self.layout.shared_field(field), self.layout.first_rows
            candidate = plain["ids"][:, shared] + (first_rows[field] - first_rows[shared])
            computed += sequences.summarize(entries, candidate, first_rows[field])
        for rates, table in zip(statistics.target_encodings, self._target_tables, strict=True):
            computed.append(table(self.group_key(rates.columns, plain)))
        return {
            "ids": tf.concat([plain["ids"], *crosses, *lists], 1),
            "dense": tf.concat([dense, *components, *(values[:, None] for values in computed)], 1),
        }

    def _lookup(self, tokens: tf.Tensor, fields: np.ndarray | int) -> tf.Tensor:
        """Returns the id of each token in its field. `fields` must broadcast to the shape of `tokens`."""
        tokens = tf.convert_to_tensor(tokens, tf.string)
        ids = self.table.lookup(fingerprint(tokens) + fields)
        # Regular expressions are slow, so only what the vocabulary does not know is respelled.
        missed = tf.where(ids < 0)
        field = tf.gather_nd(tf.broadcast_to(np.int64(fields), tf.shape(tokens)), missed)
        respelled = fingerprint(self._respell(tf.gather_nd(tokens, missed)))
        unknown = tf.cast(tf.gather(self.layout.first_rows, field), tf.int64)
        found = tf.maximum(self.table.lookup(respelled + field), unknown)
        if self._buckets[fields].any():
            buckets = tf.gather(self._buckets, field)
            found = tf.where(buckets > 0, unknown + 1 + respelled % tf.maximum(buckets, 1), found)
        return tf.cast(tf.tensor_scatter_nd_update(ids, missed, found), tf.int32)

    def _respell(self, tokens: tf.Tensor) -> tf.Tensor:
        for pattern, replacement in spellings(self.statistics.na_is_missing):
            tokens = tf.strings.regex_replace(tokens, pattern, replacement)
        return tokens

    def _entry_ids(self, text: tf.Tensor, name: str) -> tf.Tensor:
        index, field = next((i, f) for i, f in enumerate(self.layout.fields) if f.is_list and f.name == name)
        if field.shares is None:
            return self._list_ids(text, index)
        return sequences.latest_ids(text, field.slots, partial(self._sequence_ids, index))

    def _sequence_ids(self, field: int, tokens: tf.Tensor) -> tf.Tensor:
        """A pad is no entry. Neither is a usual pad or a word such as "N/A", unless the vocabulary has it."""
        shared, first_rows = self.layout.shared_field(field), self.layout.first_rows
        tokens = self._respell(tokens)
        keys, ids = fingerprint(tokens)[:, None], self._lookup(tokens, shared)
        pads, words = self._pads[field], fingerprint(USUAL_PADS + _WORDS_FOR_MISSING)
        is_unknown = ids == first_rows[shared]
        is_pad = tf.reduce_any(keys == pads, 1) | (tf.reduce_any(keys == words, 1) & is_unknown)
        return tf.where(is_pad, PADDING, ids + (first_rows[field] - first_rows[shared]))

    def _list_ids(self, text: tf.Tensor, index: int) -> tf.Tensor:
        """Returns the ids of each list, [batch, slots], in an order that does not depend on how it was written.

        First come the known ones, the most frequent first; then those that nearly every list has; then an unknown
        one; and only then the repeats, in the same order.
        """
        field = self.layout.fields[index]
        entries = tf.compat.v1.string_split(text, ",")
        tokens = self._respell(entries.values)
        ids = tf.cast(self._lookup(tokens, index), tf.int64)
        filled = (tokens != "") & (ids != PADDING)
        unknown = int(self.layout.first_rows[index])
        row, level = tf.boolean_mask(entries.indices[:, 0], filled), tf.boolean_mask(ids, filled) - unknown
        ubiquitous = np.array(self.statistics.multi_valued[field.name].ubiquitous, np.int64) + 1
        tier = tf.cast(tf.reduce_any(level[:, None] == ubiquitous, 1), tf.int64) + 2 * tf.cast(level == 0, tf.int64)
        ranks = 3 * field.rows
        keys = tf.sort(row * ranks + tier * field.rows + level)
        row, repeats = keys // ranks, tf.minimum(_place_among_equals(keys), field.slots)
        keys = tf.sort((row * (field.slots + 1) + repeats) * ranks + keys % ranks)
        slot, ids = _place_among_equals(row), tf.cast(keys % field.rows + unknown, tf.int32)
        kept = slot < field.slots
        padded = tf.fill([tf.shape(text)[0], field.slots], PADDING)
        return tf.tensor_scatter_nd_update(padded, tf.boolean_mask(tf.stack([row, slot], 1), kept), ids[kept])

    def cross_level(self, field: int, levels: Sequence[Any]) -> Any:
        """Numbers the combinations of a cross's levels from 1, wrapping round if there are more than rows."""
        number = 0
        for level, base in zip(levels, self.exact_shape(field) or repeat(1_103_515_245), strict=False):
            number = (number * base + level) % _CROSS_PRIME
        return number % (self.layout.fields[field].rows - 1) + 1

    def exact_shape(self, field: int) -> list[int] | None:
        """Returns how many levels each member of a cross has, or None if the field is hashed or is not a cross."""
        counts = [self.crossable[name] for name in self._crosses.get(field, ())]
        return counts if counts and prod(counts) == self.layout.fields[field].rows - 1 else None

    def for_warm_start(self) -> Statistics:
        """Returns the statistics with exact crosses marked to stay so, since hashing would mix up their rows."""
        exact = {index for index, field in enumerate(self._crosses) if self.exact_shape(field)}
        return replace(self.statistics, growing_crosses=tuple(sorted({*exact, *self.statistics.growing_crosses})))

    def _cross(self, features: Features, field: int) -> tf.Tensor:
        level = self.cross_level(field, [self.level(name, features) for name in self._crosses[field]])
        return tf.cast(level, tf.int32)[:, None] + self.layout.first_rows[field]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "statistics": self.statistics.to_json()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "statistics": Statistics.from_json(config["statistics"])})


def _used_entries(column: pa.DictionaryArray) -> tuple[np.ndarray, np.ndarray]:
    """A batch may share its dictionary with many others; this keeps the entries that it uses."""
    codes = column.indices.dictionary_encode()
    used = column.dictionary.take(codes.dictionary).cast(pa.binary())
    return used.to_numpy(zero_copy_only=False), codes.indices.to_numpy()


def _place_among_equals(rising: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.size(rising, tf.int64)) - tf.searchsorted(rising, rising, out_type=tf.int64)
