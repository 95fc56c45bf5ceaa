"""Writes the encoder and the networks as one SavedModel, and checks it."""

from collections.abc import Mapping
from keyword import iskeyword
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tfrec_debias.errors import TrainingError
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.serving import warmup
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.serving.scorer import Scorer

_TOLERANCE = 1e-4


def export(encoder: Encoder, scorer: Scorer, sample: Mapping[str, np.ndarray], manifest: Manifest, path: Path) -> Graph:
    """`sample` holds real rows. The graph loader must score them, and unseen ids and gaps, as Keras does."""
    # TensorFlow refuses or rewrites many column names, so the signature gets them only afterwards.
    types = encoder.input_types
    plain = all(
        name.isascii() and name.isidentifier() and name.islower() and name[0] != "_" and not iskeyword(name)
        for name in types
    )
    aliases = {name: name if plain else f"input_{index}" for index, name in enumerate(types)}

    @tf.function(autograph=False)
    def serve(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return scorer(encoder({name: inputs[alias] for name, alias in aliases.items()}))

    signature = serve.get_concrete_function(
        {alias: tf.TensorSpec([None], types[name], alias) for name, alias in aliases.items()}
    )
    # Tracking the variables and not the Keras models leaves out optimizer state and a trace of every layer.
    root = tf.Module()
    root.weights, root.vocabulary = list(signature.variables), encoder.table
    tf.saved_model.save(root, str(path), signatures={"serving_default": signature})
    if not plain:
        _rename_inputs(path, aliases)

    unusual = {tf.string: b"\x01 never seen", tf.float32: np.nan, tf.int64: 0}
    request = {name: np.append(sample[name], np.array([unusual[types[name]]], sample[name].dtype)) for name in types}
    (path / "assets.extra").mkdir()
    warmup.write(path, request)
    manifest.write(path)

    graph = Graph(path)
    served = graph(request)
    trained = scorer(encoder({name: tf.constant(request[name], types[name]) for name in types}))
    for name, expected in trained.items():
        if not np.allclose(served[name], expected, rtol=0, atol=_TOLERANCE):
            raise TrainingError(f"The exported output {name!r} is not finite or differs from the trained model's.")
    return graph


def _rename_inputs(path: Path, aliases: Mapping[str, str]) -> None:
    file = path / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    inputs = saved.meta_graphs[0].signature_def["serving_default"].inputs
    tensors = {name: inputs[alias].SerializeToString() for name, alias in aliases.items()}
    inputs.clear()
    for name, tensor in tensors.items():
        inputs[name].ParseFromString(tensor)
    file.write_bytes(saved.SerializeToString())
    (path / "fingerprint.pb").unlink(missing_ok=True)  # it describes the file as it was
