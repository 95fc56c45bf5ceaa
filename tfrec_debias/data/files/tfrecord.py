"""TFRecord files of tf.Example: the one format that TensorFlow itself must parse."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfrec_debias._memory import share_gpu_memory

_TYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
_HEADER_RECORDS, _BATCH_RECORDS = 1_000, 16_384


class Examples:
    """The first records name the columns and their types. A feature that a record lacks is missing."""

    def __init__(self, path: Path) -> None:
        share_gpu_memory()
        self._path, self._zipped = path, path.suffix.lower() == ".gz"
        self._records = tf.data.TFRecordDataset(str(path), "GZIP" if self._zipped else "")
        with _as_os_errors():
            first = map(tf.train.Example.FromString, self._records.take(_HEADER_RECORDS).as_numpy_iterator())
            kinds = ((name, each.WhichOneof("kind")) for one in first for name, each in one.features.feature.items())
            self._types = {name: _TYPES[kind] for name, kind in kinds if kind}
        self.header = sorted(self._types)

    def read(self, columns: list[str]) -> Iterator[pa.Table]:
        if self._zipped:
            _read_to_the_end(self._path)
        features = {name: tf.io.RaggedFeature(self._types[name]) for name in columns}
        with _as_os_errors():
            for records in self._records.batch(_BATCH_RECORDS):
                yield pa.table(
                    {name: _to_arrow(cells) for name, cells in tf.io.parse_example(records, features).items()}
                )


def _read_to_the_end(path: Path) -> None:
    """TensorFlow takes a cut gzip file for a whole one if the cut falls between two records. Arrow raises."""
    with pa.input_stream(path, "gzip") as stream:
        while stream.read_buffer(1 << 20):
            pass


def _to_arrow(cells: Any) -> pa.Array:
    """Converts ragged cells. They become a list column only if some record has several values."""
    values, starts = pa.array(cells.values.numpy()), cells.row_splits.numpy()
    if cells.dtype == tf.string:
        values = values.cast(pa.string())
    lengths = np.diff(starts)
    if lengths.max() > 1:
        return pa.ListArray.from_arrays(starts.astype(np.int32), values)
    return values.take(pa.array(starts[:-1], mask=lengths == 0))


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, DecodeError) as error:
        raise OSError(str(error).rpartition("}} ")[2]) from None
