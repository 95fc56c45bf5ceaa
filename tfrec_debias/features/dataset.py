"""Fits an encoder to a tf.data.Dataset of raw columns."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfrec_debias.config import FeaturesConfig
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.cells.vectors import from_matrix
from tfrec_debias.data.files.sources import Batch, batch_rows
from tfrec_debias.data.tables.inputs import feature_kinds, read_features
from tfrec_debias.data.tables.reader import Reader, Rows, notation_of
from tfrec_debias.errors import DataWarning, InputError, suggest
from tfrec_debias.features.columns import Columns, fit_statistics
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.features.inputs import standardize

_TYPES = {
    Kind.CATEGORY: tf.string,
    Kind.LIST: tf.string,
    Kind.NUMBER: tf.float32,
    Kind.VECTOR: tf.float32,
    Kind.TIME: tf.int64,
}
_NEED_A_TABLE = ("rates", "screened_crosses", "user_crosses", "propensity_only")
_SETTINGS = (*FeaturesConfig.model_fields, "time", "time_zone", "na_is_missing")


def fit_encoder(dataset: tf.data.Dataset, **settings: Any) -> Encoder:
    """Fits an encoder to every row of a dataset, as `encode` fits one to the training rows of a table.

    It reads the dataset once, and meanwhile keeps about 4 bytes for each cell, and the distinct text, in memory.

    Args:
        dataset: Dicts from column names to tensors, or `(x, y)` or `(x, y, sample_weight)` with such a dict as `x`.
            It may be batched or not, and it must end. `Encoder` lists the types that a column may have.
        **settings: Keys of the config's `features` section, such as `categorical` and `numeric`; and `time`,
            `time_zone` and `na_is_missing`. Features that are computed from labels need `encode`.

    Example:
        >>> raw = tf.data.Dataset.from_tensor_slices({"user": [7, 7, 8, 8], "price": [1.0, 2.0, 3.0, 4.0]}).batch(4)
        >>> encoder = td.features.fit_encoder(raw, categorical=["user"], numeric=["price"])
        >>> next(iter(raw.map(encoder)))["ids"].numpy().tolist()
        [[2], [2], [3], [3]]
    """
    if not isinstance(dataset, tf.data.Dataset):
        raise InputError(f"Expected a tf.data.Dataset, got {type(dataset).__name__}. td.features.encode takes a table.")
    for name, value in settings.items():
        if name not in _SETTINGS:
            raise InputError(f"{name!r} is not a setting of the encoder. {suggest(name, _SETTINGS)}")
        if value and name in _NEED_A_TABLE:
            raise InputError(f"{name!r} needs the labels of a whole table. Use td.features.encode, or leave it out.")
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset never ends. Fit the encoder before `repeat`, or on `dataset.take(count)`.")
    config = to_config("<dataset>", {**settings, "click": "<click>"})
    kinds, notation = feature_kinds(config.features, config.data.time), notation_of(config.data)
    reader, parts, count = Reader(kinds, notation=notation), [], 0
    for table in _tables(dataset, kinds):
        features = read_features(Rows(reader, Batch(table, "The dataset", count)), kinds)
        parts.append(pa.table({name: _compact(features[name]) for name in kinds}))
        count += len(table)
    if not count:
        raise InputError("The dataset has no rows.")
    every, notes = np.ones(count, bool), list[str]()
    whole = pa.concat_tables(parts)
    columns = Columns(
        whole.column,
        lambda name, rows: whole[name].take(rows).chunks,
        kinds,
        notation,
        every,
        every,
        ~every,
        every,
        notes,
    )
    statistics = fit_statistics(columns, config.features)
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=2)
    return Encoder(statistics)


def _tables(dataset: tf.data.Dataset, kinds: Mapping[str, Kind]) -> Iterator[pa.Table]:
    """Yields the features in large batches, whatever the size of the dataset's own."""
    types = {name: _TYPES[kind] for name, kind in kinds.items()}
    lists = [name for name, kind in kinds.items() if kind is Kind.LIST]
    vectors = dict.fromkeys(name for name, kind in kinds.items() if kind is Kind.VECTOR)

    @tf.autograph.experimental.do_not_convert  # it would bury a mistake's message in a traceback
    def features(*element: Any) -> dict[str, tf.Tensor]:
        columns = standardize(element[0], types, lists, vectors)[0]
        return {name: each if name in vectors else tf.reshape(each, [-1]) for name, each in columns.items()}

    for batch in dataset.map(features).rebatch(batch_rows(kinds)).as_numpy_iterator():
        yield pa.table(
            {name: from_matrix(column) if name in vectors else pa.array(column) for name, column in batch.items()}
        )


def _compact(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.dictionary_encode() if pa.types.is_string(column.type) else column
