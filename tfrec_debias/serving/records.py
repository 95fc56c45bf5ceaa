"""Arrays as a serialised tf.Example. It writes the wire format itself, so that a REST client needs no TensorFlow."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3  # the fields of a Feature


def to_record(features: Mapping[str, np.ndarray]) -> bytes:
    """Each feature holds all the values of its array, which are bytes, float32 or int64."""
    entries = (_field(1, name.encode()) + _field(2, _feature(values.ravel())) for name, values in features.items())
    return _field(1, b"".join(_field(1, entry) for entry in entries))


def to_ranking(columns: Mapping[str, np.ndarray]) -> bytes:
    """Returns the request for the signature `rank`. A column whose rows are all equal is sent once."""
    sent = {name: each[:1] if (each == each[:1]).all() else each for name, each in columns.items()}
    if all(len(each) == 1 for each in sent.values()):  # some column must tell how many candidates there are
        sent |= [next(iter(columns.items()))]
    return to_record(sent)


def _feature(values: np.ndarray) -> bytes:
    if values.dtype == object:
        cells = values.tolist()
        written = {cell: _field(1, cell) for cell in set(cells)}
        return _field(_BYTES_LIST, b"".join(map(written.__getitem__, cells)))
    if values.dtype.kind == "f":
        return _field(_FLOAT_LIST, _field(1, values.astype("<f4").tobytes()))
    return _field(_INT64_LIST, _field(1, b"".join(map(_varint, values.astype(np.uint64).tolist()))))


def _field(number: int, content: bytes) -> bytes:
    return b"%c%b%b" % (number << 3 | 2, _varint(len(content)), content)


@lru_cache(4096)
def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
