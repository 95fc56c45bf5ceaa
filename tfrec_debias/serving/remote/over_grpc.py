"""TF Serving's gRPC interface, through its own stubs."""

from collections.abc import Mapping
from typing import Any

import grpc
import numpy as np
from tensorflow.core.framework import types_pb2
from tensorflow_serving.apis import get_model_metadata_pb2, predict_pb2, prediction_service_pb2_grpc

from tfrec_debias.errors import ServerError
from tfrec_debias.serving import tensors
from tfrec_debias.serving.remote.transport import Address, Certificates, Signature

# By default a channel waits a second before it connects again, and every retry until then would fail at once.
_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.initial_reconnect_backoff_ms", 100)]


class OverGrpc:
    def __init__(self, address: Address, files: Certificates, headers: Mapping[str, str]) -> None:
        self._address, self._headers = address, [(name.lower(), value) for name, value in headers.items()]
        if address.tls:
            paths = files.ca_file, files.key_file or files.cert_file, files.cert_file
            credentials = grpc.ssl_channel_credentials(*(path and path.read_bytes() for path in paths))
            self._channel = grpc.secure_channel(address.server, credentials, _OPTIONS)
        else:
            self._channel = grpc.insecure_channel(address.server, _OPTIONS)
        self._stub = prediction_service_pb2_grpc.PredictionServiceStub(self._channel)

    def metadata(self, *, timeout: float) -> tuple[int, dict[str, Signature]]:
        address, listed = self._address, get_model_metadata_pb2.SignatureDefMap()
        version = None if address.version is None else {"value": address.version}
        spec = {"name": address.name, "version": version, "version_label": address.label}
        request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
        reply = self._call(self._stub.GetModelMetadata, request, timeout)
        reply.metadata["signature_def"].Unpack(listed)
        return reply.model_spec.version.value, {
            name: Signature(
                {key: types_pb2.DataType.Name(info.dtype) for key, info in each.inputs.items()}, list(each.outputs)
            )
            for name, each in listed.signature_def.items()
        }

    def predict(
        self, version: int, signature: str, inputs: Mapping[str, np.ndarray], *, timeout: float
    ) -> dict[str, np.ndarray]:
        spec = {"name": self._address.name, "version": {"value": version}, "signature_name": signature}
        request = predict_pb2.PredictRequest(model_spec=spec)
        for name, array in inputs.items():
            tensors.fill(request.inputs[name], array)
        outputs = self._call(self._stub.Predict, request, timeout).outputs
        return {name: tensors.to_array(proto) for name, proto in outputs.items()}

    def close(self) -> None:
        self._channel.close()

    def _call(self, method: Any, request: Any, timeout: float) -> Any:
        try:
            return method(request, timeout=timeout, metadata=self._headers)
        except grpc.RpcError as error:
            raise ServerError(error.code().name, error.details()) from None
