"""TF Serving's REST interface, in its column form. It needs no TensorFlow."""

import json
from base64 import b64encode
from collections.abc import Mapping
from http.client import BadStatusLine
from typing import Any
from urllib.parse import quote

import numpy as np
import urllib3

from tfrec_debias.errors import ServerError
from tfrec_debias.serving.remote.transport import Address, Certificates, Signature

_CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    413: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def _from_bytes(cell: bytes) -> str | dict[str, str]:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return {"b64": b64encode(cell).decode()}


class OverRest:
    def __init__(self, address: Address, files: Certificates, headers: Mapping[str, str]) -> None:
        self._address, scheme = address, "https" if address.tls else "http"
        self._model = f"{scheme}://{address.server}{address.prefix}/v1/models/{quote(address.name, safe='')}"
        headers = {"Content-Type": "application/json", **headers}
        paths = {"ca_certs": files.ca_file, "cert_file": files.cert_file, "key_file": files.key_file}
        tls: dict[str, Any] = {name: str(path) for name, path in paths.items() if path}
        self._pool = urllib3.PoolManager(headers=headers, retries=False, maxsize=16, **tls)

    def metadata(self, *, timeout: float) -> tuple[int, dict[str, Signature]]:
        version, label = self._address.version, self._address.label
        chosen = f"/labels/{quote(label, safe='')}" if label else "" if version is None else f"/versions/{version}"
        reply = self._call(f"{chosen}/metadata", None, timeout, "metadata")
        return int(reply["model_spec"]["version"]), {
            name: Signature(
                {key: info["dtype"] for key, info in each.get("inputs", {}).items()}, list(each.get("outputs", {}))
            )
            for name, each in reply["metadata"]["signature_def"]["signature_def"].items()
        }

    def predict(
        self, version: int, signature: str, inputs: Mapping[str, np.ndarray], *, timeout: float
    ) -> dict[str, np.ndarray] | np.ndarray:
        request = {"signature_name": signature, "inputs": {name: array.tolist() for name, array in inputs.items()}}
        body = json.dumps(request, separators=(",", ":"), default=_from_bytes).encode()
        outputs = self._call(f"/versions/{version}:predict", body, timeout, "outputs")["outputs"]
        return (
            {name: np.array(each) for name, each in outputs.items()} if isinstance(outputs, dict) else np.array(outputs)
        )

    def close(self) -> None:
        self._pool.clear()

    def _call(self, route: str, body: bytes | None, timeout: float, expected: str) -> Any:
        failures = urllib3.exceptions
        try:
            method, limit = "POST" if body else "GET", urllib3.Timeout(total=timeout)
            response = self._pool.request(method, self._model + route, body=body, timeout=limit)
        except failures.HTTPError as error:
            if type(error.__context__) is BadStatusLine:
                raise ServerError(
                    "UNKNOWN", "The reply is not HTTP. For a gRPC port, start the URL with grpc://."
                ) from None
            code = "UNAUTHENTICATED" if isinstance(error, failures.SSLError) else "UNAVAILABLE"
            raise ServerError(
                "DEADLINE_EXCEEDED" if isinstance(error, failures.ReadTimeoutError) else code, str(error)
            ) from None
        try:
            reply = dict(json.loads(response.data))
        except ValueError, TypeError:
            reply = {}
        if response.status != 200 or expected not in reply:
            message = reply.get("error") or f"HTTP {response.status}: {response.data[:200].decode(errors='replace')}"
            raise ServerError(_CODES.get(response.status, "UNKNOWN"), str(message))
        return reply
