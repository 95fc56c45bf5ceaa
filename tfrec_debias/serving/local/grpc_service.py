"""The gRPC methods Predict, Regress, Classify, GetModelMetadata and GetModelStatus."""

from collections.abc import Callable
from functools import wraps
from math import prod
from typing import Any

import grpc
import numpy as np
from tensorflow_serving.apis import model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc

from tfrec_debias.errors import ServerError
from tfrec_debias.serving import signatures, tensors
from tfrec_debias.serving.local import example_methods
from tfrec_debias.serving.local.model_manager import MAX_ROWS, ModelManager, invalid


def _answered(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any, grpc.ServicerContext], Any]:
    @wraps(method)
    def call(service: Any, request: Any, context: grpc.ServicerContext) -> Any:
        try:
            return method(service, request)
        except ServerError as error:
            context.abort(grpc.StatusCode[error.code], str(error)[:2000])  # a longer one exceeds gRPC's header limit

    return call


class GrpcService(prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer):
    def __init__(self, manager: ModelManager, server: grpc.Server) -> None:
        self._manager = manager
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(self, server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(self, server)

    @_answered
    def Predict(self, request: Any) -> Any:
        loaded = self._manager.find(request.model_spec)
        signature = request.model_spec.signature_name or signatures.DEFAULT
        expected, wanted = loaded.inputs(signature, code="FAILED_PRECONDITION"), list(request.output_filter)
        if wrong := sorted(set(expected).symmetric_difference(request.inputs)):
            raise invalid(f"The request's inputs differ from the signature's in: {', '.join(wrong)}")
        outputs = loaded.predict(
            signature, {name: _read(name, request.inputs[name], expected[name]) for name in expected}
        )
        if len(set(wanted)) < len(wanted) or not outputs.keys() >= set(wanted):
            raise invalid(f"output_filter must name, once each, some of: {', '.join(outputs)}")
        reply = predict_pb2.PredictResponse()
        reply.model_spec.name, reply.model_spec.signature_name = self._manager.name, signature
        reply.model_spec.version.value = loaded.version
        for name in wanted or outputs:
            tensors.fill(reply.outputs[name], outputs[name])
        return reply

    @_answered
    def Regress(self, request: Any) -> Any:
        return example_methods.regress(self._manager, request.model_spec, request.input)

    @_answered
    def Classify(self, request: Any) -> Any:
        return example_methods.classify(self._manager, request.model_spec, request.input)

    @_answered
    def GetModelMetadata(self, request: Any) -> Any:
        if set(request.metadata_field) != {"signature_def"}:
            raise invalid('metadata_field must be "signature_def"')
        return self._manager.metadata(request.model_spec)

    @_answered
    def GetModelStatus(self, request: Any) -> Any:
        return self._manager.status(request.model_spec)


def _read(name: str, proto: Any, expected: Any) -> np.ndarray:
    if proto.dtype != expected.dtype:
        raise invalid(f"Input {name} is not of expected type")
    # One value may stand for a tensor of any size, so a small request could ask for much memory.
    if prod(dim.size for dim in proto.tensor_shape.dim) > max(MAX_ROWS, proto.ByteSize()):
        raise invalid(f"A request may have at most {MAX_ROWS:,} rows")
    try:
        return tensors.to_array(proto)
    except ValueError:
        raise invalid(f"The values of input {name} do not fit its shape") from None
