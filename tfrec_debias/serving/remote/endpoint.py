"""A served model, with deadlines, retries and chunking."""

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfrec_debias.data.tables.inputs import to_arrays
from tfrec_debias.errors import InputError, ServerError
from tfrec_debias.serving import signatures
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.serving.remote.transport import Address, Signature, Transport

_TRANSIENT = ("UNAVAILABLE", "RESOURCE_EXHAUSTED")  # scoring changes nothing, so a call may safely arrive twice
_FIRST_WAIT = 0.1


class Endpoint:
    def __init__(
        self,
        address: Address,
        *,
        timeout: float,
        retries: int,
        chunk_rows: int,
        ca_file: Path | None,
        headers: Mapping[str, str],
    ) -> None:
        if timeout <= 0 or retries < 0 or chunk_rows < 1:
            raise InputError("timeout and chunk_rows must be above 0, and retries 0 or more.")
        if ca_file and not address.tls:
            raise InputError("ca_file is for a URL that starts with https:// or grpcs://.")
        self.address, self.retries, self.chunk_rows, self._timeout = address, retries, chunk_rows, timeout
        self.transport: Transport
        if address.protocol == "grpc":
            from tfrec_debias.serving.remote.over_grpc import OverGrpc  # its messages import TensorFlow

            self.transport = OverGrpc(address, ca_file, headers)
        else:
            from tfrec_debias.serving.remote.over_rest import OverRest

            self.transport = OverRest(address, ca_file, headers)

    def current(self) -> Version:
        return Version(self, *self.call(self.transport.metadata))

    def call(self, request: Callable[..., Any]) -> Any:
        """Sends a request, and repeats it after a transient failure. All the attempts share one deadline."""
        deadline, attempt = time.monotonic() + self._timeout, 0
        while True:
            try:
                return request(timeout=max(deadline - time.monotonic(), 1e-3))
            except ServerError as error:
                wait = _FIRST_WAIT * 2**attempt * random.uniform(0.75, 1.25)
                if error.code not in _TRANSIENT or attempt == self.retries or time.monotonic() + wait >= deadline:
                    raise ServerError(error.code, f"{self.address.server}: {error}") from None
            time.sleep(wait)
            attempt += 1


@dataclass(frozen=True)
class Version:
    """One version on a server, which scores as a `Graph` does. Every request names it, so versions never mix."""

    endpoint: Endpoint
    number: int
    signatures: Mapping[str, Signature]

    @property
    def inputs(self) -> dict[str, str]:
        if signatures.DEFAULT not in self.signatures:
            raise InputError(f"The model {self.endpoint.address.name} has no signature {signatures.DEFAULT}.")
        return self.signatures[signatures.DEFAULT].inputs

    @property
    def outputs(self) -> list[str]:
        names = self.signatures[signatures.DEFAULT].outputs
        return [name for name in signatures.OUTPUTS if name in names] + sorted(set(names) - set(signatures.OUTPUTS))

    def manifest(self) -> Manifest | None:
        """Returns the model's manifest, or None for a model that this package did not export."""
        if signatures.MANIFEST not in self.signatures:
            return None
        (text,) = self._predict(signatures.MANIFEST, {"rows": np.array([b""], object)})["manifest"].tolist()
        return Manifest.parse(text, f"The model {self.endpoint.address.name}")

    def score(self, table: pa.Table) -> dict[str, np.ndarray]:
        columns, step = to_arrays(table), self.endpoint.chunk_rows
        chunks = [
            self._predict(signatures.DEFAULT, {name: column[start : start + step] for name, column in columns.items()})
            for start in range(0, len(table), step)
        ]
        scores = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in self.outputs}
        if wrong := [name for name, each in scores.items() if each.size != len(table) or each.dtype.kind not in "fiub"]:
            raise InputError(f"The output {wrong[0]!r} is not one number for each row.")
        return {name: each.astype(np.float32).ravel() for name, each in scores.items()}

    def _predict(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        outputs = self.endpoint.call(partial(self.endpoint.transport.predict, self.number, signature, inputs))
        return outputs if isinstance(outputs, dict) else {self.signatures[signature].outputs[0]: outputs}
