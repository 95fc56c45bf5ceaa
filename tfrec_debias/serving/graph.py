"""The one scorer: a SavedModel run as TF Serving runs it, through the graph loader."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from tfrec_debias._memory import reuse_freed_memory
from tfrec_debias.errors import InputError

OUTPUTS = ("cvr", "ctr", "ctcvr", "propensity", "lower", "upper", "extrapolated")
_BATCH_ROWS = 4096


class Graph:
    def __init__(self, saved_model: Path) -> None:
        reuse_freed_memory()
        self._runtime = tf.compat.v1.Session(graph=tf.Graph())
        try:
            with self._runtime.graph.as_default():
                # The loader behind tf.compat.v1.saved_model.load, without its deprecation notice.
                meta_graph = SavedModelLoader(str(saved_model)).load(self._runtime, ["serve"])
        except (OSError, ValueError, RuntimeError, DecodeError, tf.errors.OpError) as error:
            raise InputError(f"{saved_model} is damaged and cannot be loaded: {str(error).splitlines()[0]}") from None
        signature = meta_graph.signature_def["serving_default"]
        self._inputs = {name: tensor.name for name, tensor in signature.inputs.items()}
        self._outputs = {name: signature.outputs[name].name for name in OUTPUTS if name in signature.outputs}
        self.outputs = list(self._outputs)

    def __call__(self, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._runtime.run(self._outputs, {tensor: columns[name] for name, tensor in self._inputs.items()})

    def score(self, table: pa.Table) -> dict[str, np.ndarray]:
        """Scores a table of any length, in pieces that stay in the CPU's cache."""
        columns = to_arrays(table)
        pieces = [
            self({name: column[start : start + _BATCH_ROWS] for name, column in columns.items()})
            for start in range(0, len(table), _BATCH_ROWS)
        ]
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in self.outputs}


def to_arrays(table: pa.Table) -> dict[str, np.ndarray]:
    """Text becomes bytes, one object for each distinct value, which TensorFlow converts fastest."""

    def to_array(column: pa.Array) -> np.ndarray:
        if pa.types.is_string(column.type) or pa.types.is_dictionary(column.type):
            encoded = column.dictionary_encode()
            return encoded.dictionary.cast(pa.binary()).to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]
        return column.to_numpy(zero_copy_only=False)

    return {name: to_array(table[name].combine_chunks()) for name in table.column_names}
