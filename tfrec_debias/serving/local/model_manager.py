"""Loads the newest version of a model, and answers the requests that gRPC and REST have in common."""

import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import error_codes_pb2
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2

from tfrec_debias.errors import InputError, ServerError
from tfrec_debias.serving import signatures
from tfrec_debias.serving.failures import cause
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.versions import versions

MAX_REQUEST_BYTES, MAX_ROWS = 32 << 20, 50_000
_RETRY_SECONDS = 10


def invalid(message: str) -> ServerError:
    return ServerError("INVALID_ARGUMENT", message)


@dataclass(frozen=True)
class Loaded:
    version: int
    graph: Graph

    def inputs(self, signature: str, *, code: str) -> Any:
        """Returns a signature's inputs. An unknown signature raises the error `code`, which differs by protocol."""
        if signature not in self.graph.signatures:
            raise ServerError(code, f'Serving signature name: "{signature}" not found in signature def')
        return self.graph.signatures[signature].inputs

    def predict(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        expected = self.graph.signatures[signature].inputs
        rows = next(iter(inputs.values())).shape[:1] if inputs else ()
        for name, array in inputs.items():
            shape = [dim.size for dim in expected[name].tensor_shape.dim]
            if (
                array.ndim != len(shape)
                or array.shape[:1] != rows
                or any(0 <= a != b for a, b in zip(shape, array.shape, strict=True))
            ):
                raise invalid(
                    f"Input {name} has the shape {list(array.shape)}; it needs {shape}, and as many rows as the others"
                )
        most = MAX_ROWS // signatures.MOST_CANDIDATES if signature == signatures.RANK else MAX_ROWS
        if rows and rows[0] > most:
            raise invalid(f"A request may have at most {most:,} rows")
        try:
            return self.graph(inputs, signature)
        except tf.errors.DataLossError as error:  # of the request, since the model has loaded
            raise invalid(cause(error)) from None
        except tf.errors.OpError as error:
            raise ServerError(error_codes_pb2.Code.Name(error.error_code), cause(error)) from None
        except UnicodeDecodeError:  # TensorFlow's message quotes the record
            raise invalid("Could not parse example input: a record is no serialised tf.Example") from None


class ModelManager:
    """Holds the newest version that loads. Requests that have already got an older one finish with it."""

    def __init__(self, name: str, base: Path) -> None:
        self.name, self._base = name, base
        self._loaded: Loaded | None = None
        self._ended: dict[int, str] = {}  # the error of each version that failed, or "" if it was replaced
        self._failed_at: dict[int, float] = {}

    def poll(self) -> None:
        folders = versions(self._base)
        self._failed_at = {version: at for version, at in self._failed_at.items() if version in folders}
        for version in reversed(folders):
            if self._loaded and version == self._loaded.version:
                return
            if time.monotonic() - self._failed_at.get(version, -np.inf) > _RETRY_SECONDS:
                try:
                    (graph := Graph(folders[version])).warm_up()
                except (InputError, OSError) as error:
                    if version not in self._failed_at:
                        print(f"Version {version} is not served: {error}", file=sys.stderr)
                    self._failed_at[version] = time.monotonic()
                    self._ended = self._ended | {version: str(error)}  # a new dict, since requests read it meanwhile
                    continue
                replaced, self._loaded = self._loaded, Loaded(version, graph)
                if replaced:
                    self._ended = self._ended | {replaced.version: ""}
                print(f"Serving version {version} of {self.name}", file=sys.stderr)
                return

    @property
    def is_ready(self) -> bool:
        return self._loaded is not None

    def find(self, spec: Any) -> Loaded:
        loaded, version = self._loaded, spec.version.value if spec.HasField("version") else None
        if not spec.name:
            raise invalid("Missing ModelSpec")
        if spec.version_label:
            raise invalid(f"Unrecognized servable version label: {spec.version_label}. Labels need TF Serving.")
        if not loaded or spec.name != self.name or version not in (None, loaded.version):
            wanted = f"Latest({spec.name})" if version is None else f"Specific({spec.name}, {version})"
            raise ServerError("NOT_FOUND", f"Servable not found for request: {wanted}")
        return loaded

    def metadata(self, spec: Any) -> Any:
        loaded, reply = self.find(spec), get_model_metadata_pb2.GetModelMetadataResponse()
        reply.model_spec.name, reply.model_spec.version.value = self.name, loaded.version
        reply.metadata["signature_def"].Pack(
            get_model_metadata_pb2.SignatureDefMap(signature_def=loaded.graph.signatures)
        )
        return reply

    def status(self, spec: Any) -> Any:
        loaded, reply = self._loaded, get_model_status_pb2.GetModelStatusResponse()
        if spec.name != self.name or not loaded:
            raise ServerError("NOT_FOUND", f"Could not find any versions of model {spec.name}")
        for version, error in sorted((self._ended | {loaded.version: ""}).items(), reverse=True):
            if not spec.HasField("version") or version == spec.version.value:
                status = {"error_code": "DATA_LOSS" if error else "OK", "error_message": error}
                state = "AVAILABLE" if version == loaded.version else "END"
                reply.model_version_status.add(version=version, state=state, status=status)
        if not reply.model_version_status:
            raise ServerError("NOT_FOUND", f"Could not find version {spec.version.value} of model {spec.name}")
        return reply
