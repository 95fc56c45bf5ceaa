"""Requests that come with a version: those that TF Serving replays before it takes traffic, and one for curl."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tfrec_debias.serving import signatures, tensors

Request = Mapping[str, np.ndarray]
_FILE, _SAMPLE = "assets.extra/tf_serving_warmup_requests", "assets.extra/sample_request.json"


def write(saved_model: Path, requests: Mapping[str, Request]) -> None:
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


def write_sample(saved_model: Path, request: Request) -> None:
    """The body of a REST call for the first row."""
    row = {name: column[:1].tolist()[0] for name, column in request.items()}
    text = json.dumps({"instances": [row]}, indent=2, ensure_ascii=False, default=bytes.decode)
    (saved_model / _SAMPLE).write_text(text + "\n", "utf-8")
