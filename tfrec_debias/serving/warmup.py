"""The requests that TF Serving replays before a version takes traffic."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

_FILE = "assets.extra/tf_serving_warmup_requests"


def write(saved_model: Path, request: Mapping[str, np.ndarray]) -> None:
    """One request of a single row, and one of all the rows."""
    with tf.io.TFRecordWriter(str(saved_model / _FILE)) as writer:
        for rows in (slice(1), slice(None)):
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = "serving_default"
            for name, column in request.items():
                log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(column[rows]))
            writer.write(log.SerializeToString())


def read(saved_model: Path) -> Iterator[dict[str, np.ndarray]]:
    for record in tf.data.TFRecordDataset(str(saved_model / _FILE)).as_numpy_iterator():
        inputs = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request.inputs
        yield {name: tf.make_ndarray(tensor) for name, tensor in inputs.items()}
