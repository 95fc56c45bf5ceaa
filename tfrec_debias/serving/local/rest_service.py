"""The REST routes for predict, regress, classify, status and metadata, as a WSGI application."""

import json
import re
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from google.protobuf.json_format import MessageToDict
from tensorflow_serving.apis import model_pb2

from tfrec_debias.errors import ServerError
from tfrec_debias.serving import signatures
from tfrec_debias.serving.local import example_methods, rest_tensors
from tfrec_debias.serving.local.model_manager import ModelManager, invalid

_ROUTE = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(/versions/(?P<version>[0-9]+)|/labels/(?P<label>[^/:]+))?"
    r"(?P<verb>|/metadata|:predict|:classify|:regress)"
)
_STATUS = {
    **dict.fromkeys(["INVALID_ARGUMENT", "FAILED_PRECONDITION", "OUT_OF_RANGE"], 400),
    **{"NOT_FOUND": 404, "TOO_LARGE": 413, "RESOURCE_EXHAUSTED": 429},
}


class RestService:
    def __init__(self, manager: ModelManager) -> None:
        self._manager = manager

    def __call__(self, request: dict[str, Any], respond: Callable[..., Any]) -> list[bytes]:
        path, status = request["PATH_INFO"].encode("latin-1").decode(errors="replace"), HTTPStatus.OK
        try:
            reply = self._answer(request["REQUEST_METHOD"], path, _body(request))
        except ServerError as error:
            reply, status = {"error": str(error)}, HTTPStatus(_STATUS.get(error.code, 500))
        body = json.dumps(reply).encode()
        respond(
            f"{status.value} {status.phrase}",
            [("Content-Type", "application/json"), ("Content-Length", str(len(body)))],
        )
        return [body]

    def _answer(self, method: str, path: str, body: bytes) -> Any:
        if not path.startswith("/v1/"):
            raise ServerError("NOT_FOUND", "The routes start with /v1/models/")
        route = _ROUTE.fullmatch(path)
        if not route or method != ("POST" if route["verb"].startswith(":") else "GET"):
            raise invalid(f"Malformed request: {method} {path}")
        spec = model_pb2.ModelSpec(name=route["name"], version_label=route["label"])
        try:
            if route["version"]:
                spec.version.value = int(route["version"])
        except ValueError:
            raise invalid(f"Failed to convert version: {route['version']} to numeric.") from None
        if method == "POST":
            return self._post(route["verb"], spec, body)
        message = self._manager.metadata(spec) if route["verb"] else self._manager.status(spec)
        reply = MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
        reply.get("metadata", {}).get("signature_def", {}).pop("@type", None)
        return reply

    def _post(self, verb: str, spec: Any, body: bytes) -> Any:
        try:
            request = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise invalid(f"JSON Parse error: {error}") from None
        if not isinstance(request, dict):
            raise invalid("The request must be a JSON object")
        try:
            spec.signature_name = request.get("signature_name", "")
        except TypeError, ValueError:
            raise invalid("'signature_name' key must be a string value.") from None
        if verb == ":predict":
            return self._predict(spec, request)
        given = example_methods.from_json(request)
        if verb == ":regress":
            values = example_methods.regress(self._manager, spec, given).result.regressions
            return {"results": [each.value for each in values]}
        rows = example_methods.classify(self._manager, spec, given).result.classifications
        return {"results": [[[each.label, each.score] for each in row.classes] for row in rows]}

    def _predict(self, spec: Any, request: dict[str, Any]) -> Any:
        if ("inputs" in request) == ("instances" in request):
            raise invalid("Missing 'inputs' or 'instances' key: the request must have just one of them")
        loaded, signature = self._manager.find(spec), spec.signature_name or signatures.DEFAULT
        expected = loaded.inputs(signature, code="INVALID_ARGUMENT")
        if "inputs" in request:
            outputs = loaded.predict(signature, rest_tensors.from_columns(request["inputs"], expected))
            return {"outputs": rest_tensors.to_columns(outputs)}
        outputs = loaded.predict(signature, rest_tensors.from_rows(request["instances"], expected))
        return {"predictions": rest_tensors.to_rows(outputs)}


def _body(request: dict[str, Any]) -> bytes:
    """Reads the body. Cheroot itself refuses a stated length above the limit, but raises here for a chunked body."""
    if str(request.get("CONTENT_LENGTH")).startswith("-"):
        raise invalid("Malformed request: a negative Content-Length")
    try:
        return request["wsgi.input"].read()
    except (OSError, ValueError) as error:
        raise ServerError("TOO_LARGE" if "Too Large" in str(error) else "INVALID_ARGUMENT", str(error)) from None
