"""Writes the encoder and the networks as one SavedModel, and checks it."""

from collections.abc import Callable, Mapping, Sequence
from keyword import iskeyword
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tfrec_debias.errors import TrainingError
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.serving import signatures, warmup
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.manifest import Manifest

Scorer = Callable[[Mapping[str, Any]], Mapping[str, tf.Tensor]]
"""From encoded features to the outputs, each of shape [batch]."""
_TOLERANCE = 1e-4


def export(
    encoder: Encoder,
    scorer: Scorer,
    sample: Mapping[str, np.ndarray],
    manifest: Manifest,
    path: Path,
    *,
    resources: Sequence[Any] = (),
    errors: Scorer | None = None,
) -> Graph:
    """Writes the SavedModel to `path`, and returns it loaded.

    It must score the `sample` of raw rows, which is not stored, and a row of gaps as the `scorer` does.
    `resources` are any lookup tables that the scorer reads, and `errors` gives those that rows share.
    """
    manifest = manifest.model_copy(update={"vector_lengths": encoder.statistics.vector_lengths})
    # TensorFlow refuses or rewrites many column names, so the signature gets them only afterwards.
    types = encoder.input_types
    plain = all(
        name.isascii() and name.isidentifier() and name.islower() and name[0] != "_" and not iskeyword(name)
        for name in types
    )
    aliases = {name: name if plain else f"input_{index}" for index, name in enumerate(types)}
    functions = _signatures(encoder, scorer, errors, aliases, manifest)
    # Tracking the variables and not the Keras models leaves out optimizer state and a trace of every layer.
    root = tf.Module()
    root.weights, root.vocabulary = list(functions[signatures.DEFAULT].variables), encoder.table
    root.resources = list(resources)
    tf.saved_model.save(root, str(path), signatures=functions)
    if not plain:
        _rename_inputs(path, aliases)

    unusual = {tf.string: b"\x01 never seen", tf.float32: np.nan, tf.int64: 0}
    request = {
        name: np.concatenate([sample[name], np.full_like(sample[name][:1], unusual[types[name]])]) for name in types
    }
    (path / "assets.extra").mkdir(exist_ok=True)
    manifest.write(path)

    graph = Graph(path)
    warmup.write(path, graph.signatures[signatures.DEFAULT].inputs)
    served = graph(request)
    trained = scorer(encoder({name: tf.constant(request[name], types[name]) for name in types}))
    for name, expected in trained.items():
        if not np.allclose(served[name], expected, rtol=0, atol=_TOLERANCE):
            raise TrainingError(f"The exported output {name!r} is not finite or differs from the trained model's.")
    return graph


def _signatures(
    encoder: Encoder, scorer: Scorer, errors: Scorer | None, aliases: Mapping[str, str], manifest: Manifest
) -> dict[str, Any]:
    if_absent = {tf.string: "", tf.float32: np.nan, tf.int64: None}

    def trace(function: Callable[[Any], Any], inputs: Any) -> Any:
        return tf.function(function, autograph=False).get_concrete_function(inputs)

    def serve(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return dict(scorer(encoder({name: inputs[alias] for name, alias in aliases.items()})))

    def serve_examples(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        features = {
            name: tf.io.FixedLenFeature(
                s.shape[1:], s.dtype, [np.nan] * s.shape[1] if s.shape.rank > 1 else if_absent[s.dtype]
            )
            for name, s in encoder.input_specs.items()
        }
        return default({aliases[name]: column for name, column in tf.io.parse_example(examples, features).items()})

    def describe(rows: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"manifest": tf.fill(tf.shape(rows), manifest.for_clients())}

    def find_unseen(tokens: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"unseen": encoder.unseen(tokens)}

    def serve_with_errors(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        assert errors
        return {**default(inputs), **errors(encoder({name: inputs[alias] for name, alias in aliases.items()}))}

    specs = {alias: tf.TensorSpec.from_spec(encoder.input_specs[name], alias) for name, alias in aliases.items()}
    default = trace(serve, specs)
    functions = {
        signatures.DEFAULT: default,
        signatures.EXAMPLES: trace(serve_examples, tf.TensorSpec([None], tf.string, "examples")),
        signatures.MANIFEST: trace(describe, tf.TensorSpec([None], tf.string, "rows")),
    }
    if errors:
        functions[signatures.WITH_ERRORS] = trace(serve_with_errors, specs)
    if count := len(encoder.statistics.categorical):
        functions[signatures.UNSEEN] = trace(find_unseen, tf.TensorSpec([None, count], tf.string, "tokens"))
    return functions


def _rename_inputs(path: Path, aliases: Mapping[str, str]) -> None:
    file = path / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    defined = saved.meta_graphs[0].signature_def
    for inputs in (defined[name].inputs for name in (signatures.DEFAULT, signatures.WITH_ERRORS) if name in defined):
        tensors = {name: inputs[alias].SerializeToString() for name, alias in aliases.items()}
        inputs.clear()
        for name, tensor in tensors.items():
            inputs[name].ParseFromString(tensor)
    file.write_bytes(saved.SerializeToString())
    (path / "fingerprint.pb").unlink(missing_ok=True)  # it describes the file as it was
