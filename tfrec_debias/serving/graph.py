"""The one scorer: a SavedModel run as TF Serving runs it, through the graph loader."""

import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from tfrec_debias._memory import reuse_freed_memory, scoring_rows
from tfrec_debias.data.tables.inputs import to_arrays
from tfrec_debias.errors import InputError, first_line
from tfrec_debias.serving import signatures, warmup

_DAMAGE = (OSError, ValueError, TypeError, LookupError, RuntimeError, DecodeError, tf.errors.OpError)


class Graph:
    def __init__(self, saved_model: Path) -> None:
        reuse_freed_memory()
        self._path, self._runtime = saved_model, tf.compat.v1.Session(graph=tf.Graph())
        try:
            with self._runtime.graph.as_default():
                # The loader behind tf.compat.v1.saved_model.load, without its deprecation notice.
                self.signatures = SavedModelLoader(str(saved_model)).load(self._runtime, ["serve"]).signature_def
        except _DAMAGE as error:
            raise InputError(f"{saved_model} is damaged and cannot be loaded: {first_line(error)}") from None
        self.outputs = [name for name in signatures.OUTPUTS if name in self.signatures[signatures.DEFAULT].outputs]
        self._calls: dict[str, tuple[Any, list[str], list[str]]] = {}
        weakref.finalize(self, self._calls.clear)  # at exit, TensorFlow could no longer release them without an error

    def __call__(self, inputs: Mapping[str, np.ndarray], signature: str = signatures.DEFAULT) -> dict[str, np.ndarray]:
        """Each input must have exactly its type in the signature."""
        if signature not in self._calls:
            feeds, fetches = self.signatures[signature].inputs, self.signatures[signature].outputs
            names = sorted(feeds), sorted(fetches)
            options = config_pb2.CallableOptions(
                feed=[feeds[name].name for name in names[0]], fetch=[fetches[name].name for name in names[1]]
            )
            # Session.run would look up and check every input in Python, which takes longer than a small batch does.
            self._calls[signature] = self._runtime._make_callable_from_options(options), *names
        call, input_names, output_names = self._calls[signature]
        return dict(zip(output_names, call(*(inputs[name] for name in input_names)), strict=True))

    def score(self, table: pa.Table) -> dict[str, np.ndarray]:
        """Scores a table of any length, in pieces that stay in the CPU's cache."""
        columns, step = to_arrays(table), scoring_rows(table.num_columns)

        def score_from(start: int) -> dict[str, np.ndarray]:
            return self({name: column[start : start + step] for name, column in columns.items()})

        with ThreadPoolExecutor(2) as pool:  # many ops use only one core
            pieces = list(pool.map(score_from, range(0, len(table), step)))
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in self.outputs}

    def find_unseen(self, tokens: np.ndarray) -> np.ndarray:
        return self({"tokens": tokens}, signatures.UNSEEN)["unseen"]

    def warm_up(self) -> None:
        try:
            outputs = [output for name, request in warmup.read(self._path) for output in self(request, name).values()]
            answered = all(np.isfinite(output).all() for output in outputs if output.dtype.kind == "f")
        except _DAMAGE:
            answered = False
        if not answered:
            raise InputError(f"{self._path} is damaged: it fails its own warm-up requests.")
