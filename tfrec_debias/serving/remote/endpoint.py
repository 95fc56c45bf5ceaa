"""A served model, with deadlines, retries and chunking."""

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tfrec_debias.data.tables.inputs import to_arrays
from tfrec_debias.errors import InputError, ServerError
from tfrec_debias.serving import signatures
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.serving.records import to_ranking
from tfrec_debias.serving.remote.transport import Address, Certificates, Signature, Transport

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
        certificates: Certificates,
        headers: Mapping[str, str],
    ) -> None:
        if timeout <= 0 or retries < 0 or chunk_rows < 1:
            raise InputError("timeout and chunk_rows must be above 0, and retries 0 or more.")
        certificates.check(address)
        self.address, self.retries, self.chunk_rows, self._timeout = address, retries, chunk_rows, timeout
        self.transport: Transport
        if address.protocol == "grpc":
            from tfrec_debias.serving.remote.over_grpc import OverGrpc  # its messages import TensorFlow

            self.transport = OverGrpc(address, certificates, headers)
        else:
            from tfrec_debias.serving.remote.over_rest import OverRest

            self.transport = OverRest(address, certificates, headers)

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
    ranks: bool = False

    @property
    def inputs(self) -> dict[str, str]:
        if signatures.DEFAULT not in self.signatures:
            raise InputError(f"The model {self.endpoint.address.name} has no signature {signatures.DEFAULT}.")
        return self.signatures[signatures.DEFAULT].inputs

    @property
    def outputs(self) -> list[str]:
        return signatures.in_order(self.signatures[signatures.DEFAULT].outputs)

    def ranking(self) -> Self:
        """The same version, which sends only once what all rows share, if it is a model that can take that."""
        return replace(self, ranks={signatures.RANK, signatures.MANIFEST} <= self.signatures.keys())

    def manifest(self) -> Manifest | None:
        """Returns the model's manifest, or None for a model that this package did not export."""
        if signatures.MANIFEST not in self.signatures:
            return None
        (text,) = self._predict(signatures.MANIFEST, {"rows": np.array([b""], object)})["manifest"].tolist()
        return Manifest.parse(text, f"The model {self.endpoint.address.name}")

    def score(self, table: pa.Table) -> dict[str, np.ndarray]:
        return self.score_columns(to_arrays(table))

    def score_columns(self, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        rows, step = len(next(iter(columns.values()))), self.endpoint.chunk_rows
        send = self._rank if self.ranks else partial(self._predict, signatures.DEFAULT)
        step = min(step, signatures.MOST_CANDIDATES) if self.ranks else step
        chunks = [
            send(columns if rows <= step else {name: column[start : start + step] for name, column in columns.items()})
            for start in range(0, rows, step)
        ]
        scores = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in self.outputs}
        if wrong := [name for name, each in scores.items() if each.size != rows or each.dtype.kind not in "fiub"]:
            raise InputError(f"The output {wrong[0]!r} is not one number for each row.")
        return {name: each.astype(np.float32).ravel() for name, each in scores.items()}

    def _rank(self, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        rows = len(next(iter(columns.values())))
        outputs = self._predict(signatures.RANK, {"requests": np.array([to_ranking(columns)], object)})
        return {name: each[0, :rows] for name, each in outputs.items()}

    def _predict(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        outputs = self.endpoint.call(partial(self.endpoint.transport.predict, self.number, signature, inputs))
        return outputs if isinstance(outputs, dict) else {self.signatures[signature].outputs[0]: outputs}
