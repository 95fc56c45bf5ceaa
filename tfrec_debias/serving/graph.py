"""Runs a SavedModel through the graph loader, as TF Serving does. Every local score comes from here."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from tfrec_debias._memory import scoring_rows
from tfrec_debias._threads import in_threads
from tfrec_debias.data.tables.inputs import to_arrays
from tfrec_debias.errors import InputError
from tfrec_debias.serving import signatures, warmup
from tfrec_debias.serving.failures import cause, plain_errors
from tfrec_debias.serving.versions import EXPLORED_ROWS
from tfrec_debias.training.devices import prepare_gpus

Columns = Mapping[str, np.ndarray]
Scores = dict[str, np.ndarray]
_DAMAGE = (OSError, ValueError, TypeError, LookupError, RuntimeError, DecodeError, tf.errors.OpError)


class Graph:
    """A loaded SavedModel. Threads may share one."""

    def __init__(self, saved_model: Path) -> None:
        prepare_gpus()
        self._path, self._session = saved_model, tf.compat.v1.Session(graph=tf.Graph())
        with plain_errors(), _naming_damage(saved_model), self._session.graph.as_default():
            # The loader behind tf.compat.v1.saved_model.load, without its deprecation notice.
            self.signatures = SavedModelLoader(str(saved_model)).load(self._session, ["serve"]).signature_def
        self._scoring, self._calls = signatures.DEFAULT, dict[str, Callable[[Columns], Scores]]()
        self.outputs = signatures.in_order(self.signatures[signatures.DEFAULT].outputs)

    def __call__(self, inputs: Columns, signature: str = signatures.DEFAULT) -> Scores:
        """Runs one signature on one batch, and returns its outputs by name."""
        if signature not in self._calls:
            self._calls[signature] = _compile(self._session, self.signatures[signature])
        return self._calls[signature](inputs)

    def score(self, table: pa.Table) -> Scores:
        return self.score_columns(to_arrays(table))

    @plain_errors()
    def score_columns(self, columns: Columns) -> Scores:
        """Scores any number of rows, in pieces that stay in the CPU's cache."""
        rows, step = len(next(iter(columns.values()))), scoring_rows(len(columns))

        def score_from(start: int) -> Scores:
            return self({name: column[start : start + step] for name, column in columns.items()}, self._scoring)

        # Many ops use only one core, so the pieces run side by side.
        pieces = [self(columns, self._scoring)] if rows <= step else [*in_threads(score_from, range(0, rows, step))]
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

    @plain_errors()
    def warm_up(self) -> None:
        try:
            outputs = [output for name, request in warmup.read(self._path) for output in self(request, name).values()]
            answered = all(np.isfinite(output).all() for output in outputs if output.dtype.kind == "f")
        except tf.errors.ResourceExhaustedError:
            raise
        except _DAMAGE:
            answered = False
        if not answered:
            raise InputError(f"{self._path} is damaged: it fails its own warm-up requests.")


def _compile(session: tf.compat.v1.Session, signature: Any) -> Callable[[Columns], Scores]:
    """`Session.run` would look up and check every feed anew, which takes far longer than scoring one row does."""
    types = {name: tf.as_dtype(tensor.dtype).as_numpy_dtype for name, tensor in signature.inputs.items()}
    outputs = sorted(signature.outputs)
    options = config_pb2.CallableOptions(
        feed=[signature.inputs[name].name for name in types], fetch=[signature.outputs[name].name for name in outputs]
    )
    run = session._make_callable_from_options(options)
    return lambda inputs: dict(
        zip(outputs, run(*[np.asarray(inputs[name], dtype) for name, dtype in types.items()]), strict=True)
    )


@contextmanager
def _naming_damage(saved_model: Path) -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise
    except _DAMAGE as error:
        part = "its variables" if isinstance(error, tf.errors.OutOfRangeError | tf.errors.DataLossError) else "it"
        raise InputError(
            f"{saved_model} is damaged, and {part} cannot be loaded. Copy the whole folder again, or train again. "
            f"TensorFlow says: {cause(error)}"
        ) from None
