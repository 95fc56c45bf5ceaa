"""Runs a SavedModel through the graph loader, as TF Serving does. Every local score comes from here."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from tfrec_debias._memory import scoring_rows
from tfrec_debias._threads import in_threads
from tfrec_debias.data.tables.inputs import to_arrays
from tfrec_debias.errors import InputError, first_line
from tfrec_debias.serving import signatures, warmup
from tfrec_debias.serving.versions import EXPLORED_ROWS

_DAMAGE = (OSError, ValueError, TypeError, LookupError, RuntimeError, DecodeError, tf.errors.OpError)


class Graph:
    """A loaded SavedModel. Threads may share one."""

    def __init__(self, saved_model: Path) -> None:
        self._path, self._session = saved_model, tf.compat.v1.Session(graph=tf.Graph())
        try:
            with self._session.graph.as_default():
                # The loader behind tf.compat.v1.saved_model.load, without its deprecation notice.
                self.signatures = SavedModelLoader(str(saved_model)).load(self._session, ["serve"]).signature_def
        except _DAMAGE as error:
            raise InputError(f"{saved_model} is damaged and cannot be loaded: {first_line(error)}") from None
        self._scoring = signatures.DEFAULT
        self.outputs = [name for name in signatures.OUTPUTS if name in self.signatures[signatures.DEFAULT].outputs]
        self.outputs += sorted({*self.signatures[signatures.DEFAULT].outputs} - {*self.outputs})

    def __call__(self, inputs: Mapping[str, np.ndarray], signature: str = signatures.DEFAULT) -> dict[str, np.ndarray]:
        """Runs one signature on one batch, and returns its outputs by name."""
        feeds = {tensor.name: inputs[name] for name, tensor in self.signatures[signature].inputs.items()}
        fetches = {name: tensor.name for name, tensor in sorted(self.signatures[signature].outputs.items())}
        return self._session.run(fetches, feeds)

    def score(self, table: pa.Table) -> dict[str, np.ndarray]:
        """Scores a table of any length, in pieces that stay in the CPU's cache."""
        columns, step = to_arrays(table), scoring_rows(table.num_columns)

        def score_from(start: int) -> dict[str, np.ndarray]:
            return self({name: column[start : start + step] for name, column in columns.items()}, self._scoring)

        pieces = list(in_threads(score_from, range(0, len(table), step)))  # many ops use only one core
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in self.outputs}

    def with_errors(self) -> Self:
        """The same graph, whose `score` also gives the errors that rows share."""
        graph = copy(self)
        graph._scoring, graph.outputs = signatures.WITH_ERRORS, list(self.signatures[signatures.WITH_ERRORS].outputs)
        return graph

    @cached_property
    def explored_rows(self) -> np.ndarray:
        path = self._path / EXPLORED_ROWS
        return np.load(path) if path.exists() else np.zeros(0, np.uint64)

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
