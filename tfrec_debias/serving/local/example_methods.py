"""Regress and Classify, whose requests hold tf.Examples, over gRPC or as JSON."""

from base64 import b64decode
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import classification_pb2, input_pb2, regression_pb2

from tfrec_debias.serving import signatures
from tfrec_debias.serving.local.model_manager import MAX_REQUEST_BYTES, ModelManager, invalid

_LISTS = {int: "int64_list", float: "float_list", bytes: "bytes_list"}


def regress(manager: ModelManager, spec: Any, given: Any) -> Any:
    reply = regression_pb2.RegressionResponse()
    outputs = _run(manager, spec, given, tf.saved_model.REGRESS_METHOD_NAME, reply)
    for value in outputs[tf.saved_model.REGRESS_OUTPUTS].ravel().tolist():
        reply.result.regressions.add(value=value)
    return reply


def classify(manager: ModelManager, spec: Any, given: Any) -> Any:
    reply = classification_pb2.ClassificationResponse()
    outputs = _run(manager, spec, given, tf.saved_model.CLASSIFY_METHOD_NAME, reply)
    some = next(iter(outputs.values()))  # a model from elsewhere may have only one of the two
    labels, scores = outputs.get("classes", np.full(some.shape, b"")), outputs.get("scores", np.zeros(some.shape))
    for row in zip(labels.tolist(), scores.tolist(), strict=True):
        classes = [{"label": label, "score": score} for label, score in zip(*row, strict=True)]
        reply.result.classifications.add(classes=classes)
    return reply


def _run(manager: ModelManager, spec: Any, given: Any, method: str, reply: Any) -> dict[str, np.ndarray]:
    loaded, signature = manager.find(spec), spec.signature_name or signatures.DEFAULT
    loaded.inputs(signature, code="INVALID_ARGUMENT")
    if loaded.graph.signatures[signature].method_name != method:
        raise invalid(
            f'The signature "{signature}" is not for {method}. Set signature_name to "{method.split("/")[-1]}"'
        )
    # An example's features follow the context's, and so replace them.
    context = given.example_list_with_context.context.SerializeToString()
    examples = [*given.example_list.examples, *given.example_list_with_context.examples]
    if not examples:
        raise invalid("Input is empty.")
    if len(examples) * len(context) > 8 * MAX_REQUEST_BYTES:
        raise invalid("The context, repeated for each example, is too large. Send fewer examples")
    reply.model_spec.name, reply.model_spec.signature_name = manager.name, signature
    reply.model_spec.version.value = loaded.version
    records = np.array([context + example.SerializeToString() for example in examples], object)
    return loaded.predict(signature, {"inputs": records})


def from_json(request: dict[str, Any]) -> Any:
    """Returns the `Input` of a REST body. As in TF Serving, 1 is an int64 and 1.0 a float."""
    if not isinstance(request.get("examples"), list) or not request["examples"]:
        raise invalid("'examples' must be a list of at least one object")
    given = input_pb2.Input()
    _fill(given.example_list_with_context.context, request.get("context", {}))
    for features in request["examples"]:
        _fill(given.example_list_with_context.examples.add(), features)
    return given


def _fill(example: Any, features: Any) -> None:
    if not isinstance(features, dict):
        raise invalid("An example must be an object with the named features")
    for name, cell in features.items():
        try:
            values = [_value(each) for each in (cell if isinstance(cell, list) else [cell])]
            if kinds := {_LISTS[type(value)] for value in values}:
                (kind,) = kinds
                getattr(example.features.feature[name], kind).value.extend(values)
        except ValueError, TypeError, KeyError:
            raise invalid(
                f"Feature {name!r} must hold strings, integers or decimals, of one type. Leave out a missing one"
            ) from None


def _value(cell: Any) -> Any:
    if isinstance(cell, dict):
        return b64decode(cell["b64"], validate=True)
    return cell.encode() if isinstance(cell, str) else int(cell) if isinstance(cell, bool) else cell
