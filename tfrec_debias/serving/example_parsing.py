"""Reads serialised tf.Examples inside the graph, whichever kind of list each feature comes in.

`tf.io.parse_example` fails a whole batch over one feature of another kind. Logs hold ids and numbers as int64, and
over REST a price of 4 is an int64 beside a float 4.5, so the records are taken apart as plain protocol buffers.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrec_debias.data.cells.kinds import MAX_CELL_BYTES, NUMBER_PATTERN, spellings
from tfrec_debias.data.tables.inputs import EARLIEST_TIME
from tfrec_debias.features.tokens import fingerprint
from tfrec_debias.serving.signatures import MOST_CANDIDATES

_LISTS = {"bytes_list": ("BytesList", tf.string), "float_list": ("FloatList", tf.float32)}
_LISTS["int64_list"] = ("Int64List", tf.int64)
MISSING = {tf.string: b"", tf.float32: np.nan, tf.int64: 0}
Columns = dict[str, tf.Tensor]


class Values(NamedTuple):
    """What some features hold. The first two axes of each tensor are the features and the records."""

    padded: tf.Tensor  # an absent feature is filled with the value for missing
    count: tf.Tensor
    readable: tf.Tensor


class _Group(NamedTuple):
    """Inputs that are read together, so that the number of ops does not grow with the number of features."""

    dtype: tf.DType
    shape: tuple[int, ...]  # of one row
    is_list: bool

    @property
    def width(self) -> int:
        return int(np.prod(self.shape))


class ExampleParser:
    """Gives the inputs in `specs`, and tells which rows could be read. The `lists` among them take several values."""

    def __init__(self, specs: Mapping[str, tf.TensorSpec], lists: Collection[str]) -> None:
        self._groups: dict[_Group, list[str]] = {}
        for name, spec in specs.items():
            self._groups.setdefault(_Group(spec.dtype, tuple(spec.shape[1:]), name in lists), []).append(name)
        self._read = tf.function(self._values, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))

    def rows(self, records: tf.Tensor) -> tuple[Columns, tf.Tensor]:
        """Reads each record as one row."""
        columns: Columns = {}
        readable = []
        for (group, names), values in zip(self._groups.items(), self._read(records), strict=True):
            if group.is_list:
                entries = tf.where(tf.sequence_mask(values.count, tf.shape(values.padded)[2]), values.padded, "")
                joined = tf.strings.reduce_join(entries, 2, separator=",")
                cells, fits = tf.strings.regex_replace(joined, ",+$", ""), values.readable
            else:
                cells = tf.reshape(values.padded[..., : group.width], [len(names), -1, *group.shape])
                fits = values.readable & ((values.count == 0) | (values.count == group.width))
            columns |= zip(names, tf.unstack(cells, len(names)), strict=True)
            readable.append(fits)
        return columns, tf.reduce_all(tf.concat(readable, 0), 0)

    def candidates(self, records: tf.Tensor) -> tuple[Columns, tf.Tensor, tf.Tensor]:
        """Reads each record as several rows: a feature has one value for each of them, or one that they share.

        Returns the rows of all records, which records could be read, and a mask [records, most rows] of the rows.
        """
        read = list(zip(self._groups.items(), self._read(records), strict=True))
        counts = tf.concat([values.count for _, values in read], 0)
        widths = np.array([[group.width] for (group, names), _ in read for _ in names], np.int32)
        sizes = tf.maximum(tf.reduce_max(counts // widths, 0), 1)
        fits = (counts == 0) | (counts == widths) | (counts == widths * sizes)
        readable = tf.reduce_all(fits & tf.concat([values.readable for _, values in read], 0), 0)
        readable &= sizes <= MOST_CANDIDATES
        mask = tf.sequence_mask(tf.where(sizes <= MOST_CANDIDATES, sizes, 1))
        most, parts = tf.shape(mask)[1], []
        for (group, names), values in read:
            cells = tf.reshape(values.padded, [tf.size(values.count), -1])
            own = _widened(cells[:, : most * group.width], most * group.width)
            shared = tf.tile(cells[:, : group.width], [1, most])
            cells = tf.compat.v1.where(tf.reshape(values.count > group.width, [-1]), own, shared)  # whole rows at once
            parts.append(tf.reshape(cells, [len(names), -1, *group.shape]))
        kept = tf.where(tf.reshape(mask, [-1]))[:, 0]
        parts = tf.compat.v1.cond(
            tf.reduce_all(mask), lambda: parts, lambda: [tf.gather(each, kept, axis=1) for each in parts], strict=True
        )
        columns: Columns = {}
        for names, cells in zip(self._groups.values(), parts, strict=True):
            columns |= zip(names, tf.unstack(cells, len(names)), strict=True)
        return columns, readable, mask

    def _values(self, records: tf.Tensor) -> list[Values]:
        features = _features(records, [name for names in self._groups.values() for name in names])
        parts = tf.split(features, [len(names) for names in self._groups.values()])
        return [_values(part, group) for group, part in zip(self._groups, parts, strict=True)]


def _decode(messages: tf.Tensor, message: str, fields: Mapping[str, tf.DType]) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Returns how many values each field has, and the values, padded to at least one."""
    return tf.io.decode_proto(messages, f"tensorflow.{message}", list(fields), list(fields.values()))


def _features(records: tf.Tensor, names: Sequence[str]) -> tf.Tensor:
    """Returns each serialised Feature, [names, records], with "" for an absent one."""
    # Bytes that are no tf.Example are the caller's mistake. This op says so, where the others would report data loss.
    checked = tf.io.parse_example(records, {"\0": tf.io.FixedLenFeature([], tf.int64, 0)})
    with tf.control_dependencies(list(checked.values())):
        # A server joins a context and an example by concatenation, so a record may have several `features`.
        _, (parts,) = tf.io.decode_proto(records, "tensorflow.BytesList", ["value"], [tf.string])
    _, (entries,) = _decode(parts, "Features", {"feature": tf.string})
    _, (key, feature) = _decode(entries, "Features.FeatureEntry", {"key": tf.string, "value": tf.string})
    keys, found = tf.reshape(fingerprint(key), [-1]), fingerprint(list(names))
    order = tf.argsort(found)
    name = tf.gather(order, tf.minimum(tf.searchsorted(tf.gather(found, order), keys), len(names) - 1))
    place, size = tf.range(tf.size(keys)), tf.size(records)
    cell = tf.where(tf.gather(found, name) == keys, name * size + place // (tf.size(keys) // size), -1)
    last = tf.maximum(tf.math.unsorted_segment_max(place + 1, cell, len(names) * size), 0)  # as in any map
    return tf.reshape(tf.gather(tf.concat([[""], tf.reshape(feature, [-1])], 0), last), [len(names), size])


def _values(features: tf.Tensor, group: _Group) -> Values:
    has, lists = _decode(tf.reshape(features, [-1]), "Feature", dict.fromkeys(_LISTS, tf.string))
    matrices: list[tf.Tensor] = []
    facts, row = [tf.zeros([1, 2], tf.int32)], tf.zeros(tf.size(features), tf.int32)
    for kind, (message, stored) in enumerate(_LISTS.values()):
        present = has[:, kind] > 0
        # The op refuses to decode nothing, so it gets one empty list more.
        messages = tf.concat([tf.reshape(tf.gather_nd(lists[kind], tf.where(present)), [-1]), [""]], 0)
        count, (values,) = _decode(messages, message, {"value": stored})
        converted, valid = _convert(values, group.dtype)
        faults = tf.zeros_like(count)
        if valid is not None:
            faults = tf.reduce_max(tf.cast(~valid & (tf.range(tf.shape(valid)[1]) < count), tf.int32), 1, keepdims=True)
        earlier = sum(tf.shape(each)[0] for each in matrices)
        row = tf.where(present, earlier + tf.cumsum(tf.cast(present, tf.int32)), row)
        matrices.append(converted)
        facts.append(tf.concat([count, faults], 1))
    longest = tf.reduce_max([group.width, *(tf.shape(each)[1] for each in matrices)])
    absent = tf.fill([1, longest], tf.constant(MISSING[group.dtype], group.dtype))
    row = tf.reshape(row, tf.shape(features))
    count, faults = tf.unstack(tf.gather(tf.concat(facts, 0), row), 2, axis=2)
    matrix = tf.concat([absent, *(_widened(each, longest) for each in matrices)], 0)
    readable = (faults == 0) & (count > 0) if group.dtype == tf.int64 else faults == 0  # a time cannot be missing
    return Values(tf.gather(matrix, tf.where(count > 0, row, 0)), count, readable)


def _widened(matrix: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    return tf.concat([matrix, tf.zeros([tf.shape(matrix)[0], width - tf.shape(matrix)[1]], matrix.dtype)], 1)


def _convert(values: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Converts as a table's cells are converted. Also tells which values could be, unless all can."""
    if dtype == tf.string:
        if values.dtype == tf.string:
            return values, tf.strings.length(values) <= MAX_CELL_BYTES
        return (_float_as_text(values) if values.dtype == tf.float32 else tf.strings.as_string(values)), None
    valid = None
    if values.dtype == tf.string:
        for pattern, replacement in (*spellings(na_is_missing=True), ("^true$", "1"), ("^false$", "0")):
            values = tf.strings.regex_replace(values, pattern, replacement)
        is_number = tf.strings.regex_full_match(values, NUMBER_PATTERN)
        valid, values = is_number | (values == ""), tf.strings.to_number(tf.where(is_number, values, "nan"), tf.float64)
    if dtype == tf.int64:
        valid = tf.cast(values, tf.float64) > EARLIEST_TIME
        values = tf.where(valid, values, tf.zeros_like(values))
    return tf.cast(values, dtype), valid


def _float_as_text(values: tf.Tensor) -> tf.Tensor:
    """Writes a whole number without an exponent, and any other with the fewest digits that tell it apart."""
    text = tf.strings.as_string(values, precision=9, shortest=True)
    for digits in (8, 7, 6):
        shorter = tf.strings.as_string(values, precision=digits, shortest=True)
        text = tf.where(tf.strings.to_number(shorter) == values, shorter, text)
    text = tf.where(tf.math.is_nan(values), "", text)
    return tf.where(tf.floor(values) == values, tf.strings.as_string(values, precision=0), text)
