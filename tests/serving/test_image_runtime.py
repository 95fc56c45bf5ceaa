"""The exports, in an environment that holds only the TensorFlow of the image in serving/."""

import pickle
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tfrec_debias.serving import warmup
from tfrec_debias.serving.graph import Graph

# Without TF Serving's classes, the records are read by their field numbers.
REPLAY = """
import pickle, sys, tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from tensorflow.core.framework import tensor_pb2

def fields(message, number):
    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in found if field.field_number == number]

records = list(tf.data.TFRecordDataset(sys.argv[1] + "/assets.extra/tf_serving_warmup_requests").as_numpy_iterator())
with tf.compat.v1.Session(graph=tf.Graph()) as runtime:
    signatures, replies = tf.compat.v1.saved_model.load(runtime, ["serve"], sys.argv[1]).signature_def, []
    for record in records:
        request = fields(fields(record, 6)[0], 1)[0]
        signature = signatures[fields(fields(request, 1)[0], 3)[0].decode()]
        feeds = {}
        for entry in fields(request, 2):
            tensor = tensor_pb2.TensorProto.FromString(fields(entry, 2)[0])
            feeds[signature.inputs[fields(entry, 1)[0].decode()].name] = tf.make_ndarray(tensor)
        reply = runtime.run({name: tensor.name for name, tensor in signature.outputs.items()}, feeds)
        replies.append({name: each.tolist() for name, each in reply.items()})
pickle.dump((tf.__version__, replies), sys.stdout.buffer)
"""


@pytest.mark.long
def test_each_export_loads_and_replays_its_warm_up(model, joined, tmp_path):
    (version,) = re.findall(r"VERSION=(\S+)", (Path(__file__).parents[2] / "serving/Dockerfile").read_text())
    subprocess.run(["python3.12", "-m", "venv", tmp_path], check=True)  # that TensorFlow has no build for 3.14
    packages = f"tensorflow-cpu=={version}", "numpy<2.4"  # it fails to import beside the latest NumPy
    subprocess.run([tmp_path / "bin/pip", "install", "--quiet", *packages], check=True)
    for each in (model, joined("stack")[0]):
        saved_model = each.path / "saved_model"
        command = [tmp_path / "bin/python", "-I", "-c", REPLAY, saved_model]
        used, replies = pickle.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        assert (used, len(replies)) == (version, 6)
        graph = Graph(saved_model)
        for (signature, request), reply in zip(warmup.read(saved_model), replies, strict=True):
            for name, expected in graph(request, signature).items():
                np.testing.assert_allclose(reply[name], expected, rtol=0, atol=1e-5)
