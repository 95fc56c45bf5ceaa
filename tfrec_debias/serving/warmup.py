"""Requests that come with a version: those that TF Serving replays before it takes traffic, and one for curl."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tfrec_debias.serving import signatures, tensors

Request = Mapping[str, np.ndarray]
_FILE, _SAMPLE = "assets.extra/tf_serving_warmup_requests", "assets.extra/sample_request.json"
# The first row is the sample, so it holds nothing that JSON cannot. Batching may allow as few as 8 rows.
_MADE_UP = {
    tf.string: np.array([b"example", b"", b"1", b"a,b"] * 2, object),
    tf.float32: np.array([1, np.nan, 0, -1] * 2, np.float32),
    tf.int64: 1_700_000_000 + 100_000 * np.arange(8, dtype=np.int64),
}


def write(saved_model: Path, inputs: Mapping[str, Any]) -> None:
    """From the `inputs` of the default signature alone: an export is shared widely, so it holds no real row."""
    request = {name: _MADE_UP[tf.as_dtype(inputs[name].dtype)] for name in sorted(inputs)}
    for name, tensor in inputs.items():
        for dim in tensor.tensor_shape.dim[1:]:
            request[name] = np.repeat(request[name][:, None], dim.size, 1)
    for name in (_FILE, _SAMPLE):
        (saved_model / name).unlink(missing_ok=True)  # a copy of a read-only model cannot be written to
    _write_requests(
        saved_model, {signatures.DEFAULT: request, signatures.EXAMPLES: {"examples": _to_examples(request)}}
    )
    _write_sample(saved_model, request)


def _write_requests(saved_model: Path, requests: Mapping[str, Request]) -> None:
    """For each signature, one request of a single row, and one of all the rows."""
    with tf.io.TFRecordWriter(str(saved_model / _FILE)) as writer:
        for signature, request in requests.items():
            for rows in (slice(1), slice(None)):
                log = prediction_log_pb2.PredictionLog()
                log.predict_log.request.model_spec.signature_name = signature
                for name, column in request.items():
                    tensors.fill(log.predict_log.request.inputs[name], column[rows])
                writer.write(log.SerializeToString())


def read(saved_model: Path) -> Iterator[tuple[str, Request]]:
    """Each request with its signature. The file is optional."""
    if (saved_model / _FILE).exists():
        for record in tf.data.TFRecordDataset(str(saved_model / _FILE)).as_numpy_iterator():
            request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
            if inputs := {name: tensors.to_array(proto) for name, proto in request.inputs.items()}:
                yield request.model_spec.signature_name or signatures.DEFAULT, inputs


def _write_sample(saved_model: Path, request: Request) -> None:
    """The body of a REST call for the first row."""
    row = {name: column[:1].tolist()[0] for name, column in request.items()}
    text = json.dumps({"instances": [row]}, indent=2, ensure_ascii=False, default=bytes.decode)
    (saved_model / _SAMPLE).write_text(text + "\n", "utf-8")


def _to_examples(request: Mapping[str, np.ndarray]) -> np.ndarray:
    lists, examples = {"O": "bytes_list", "f": "float_list", "i": "int64_list"}, []
    for row in zip(*(column.tolist() for column in request.values()), strict=True):
        example = tf.train.Example()
        for (name, column), value in zip(request.items(), row, strict=True):
            getattr(example.features.feature[name], lists[column.dtype.kind]).value.extend(
                value if column.ndim > 1 else [value]
            )
        examples.append(example.SerializeToString())
    return np.array(examples, object)
