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
from tfrec_debias.serving.example_parsing import MISSING, ExampleParser
from tfrec_debias.serving.failures import plain_errors
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.manifest import Manifest

Scorer = Callable[[Mapping[str, Any]], Mapping[str, tf.Tensor]]
"""From encoded features to the outputs, each of shape [batch]."""
_TOLERANCE = 1e-4


@plain_errors()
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
    specs = encoder.input_specs
    plain = all(
        name.isascii() and name.isidentifier() and name.islower() and name[0] != "_" and not iskeyword(name)
        for name in specs
    )
    aliases = {name: name if plain else f"input_{index}" for index, name in enumerate(specs)}
    functions = _signatures(encoder, scorer, errors, aliases, manifest)
    # Tracking the variables and not the Keras models leaves out optimizer state and a trace of every layer.
    root = tf.Module()
    root.weights, root.vocabulary = list(functions[signatures.DEFAULT].variables), encoder.table
    root.resources = list(resources)
    tf.saved_model.save(root, str(path), signatures=functions)
    _edit_signatures(path, aliases, manifest.config.data.target.output)

    unusual, request = MISSING | {tf.string: b"\x01 never seen"}, {}
    for name, spec in specs.items():
        gap = np.full([1, *spec.shape[1:]], unusual[spec.dtype], sample[name].dtype)
        request[name] = np.concatenate([sample[name], gap])
    (path / "assets.extra").mkdir(exist_ok=True)
    manifest.write(path)

    graph = Graph(path)
    warmup.write(path, graph.signatures[signatures.DEFAULT].inputs)
    served = graph(request)
    trained = scorer(encoder({name: tf.constant(request[name], spec.dtype) for name, spec in specs.items()}))
    for name, expected in trained.items():
        if not np.allclose(served[name], expected, rtol=0, atol=_TOLERANCE):
            raise TrainingError(f"The exported output {name!r} is not finite or differs from the trained model's.")
    return graph


def _signatures(
    encoder: Encoder, scorer: Scorer, errors: Scorer | None, aliases: Mapping[str, str], manifest: Manifest
) -> dict[str, Any]:
    inputs = encoder.input_specs
    lists = {name for name, spec in inputs.items() if spec.dtype == tf.string} - encoder.statistics.categorical.keys()
    parser = ExampleParser(inputs, lists)

    def trace(function: Callable[[Any], Any], inputs: Any) -> Any:
        return tf.function(function, autograph=False).get_concrete_function(inputs)

    def serve(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return dict(scorer(encoder({name: inputs[alias] for name, alias in aliases.items()})))

    def score(columns: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return default({aliases[name]: column for name, column in columns.items()})

    # A server may batch many callers' records, so one that cannot be read gets NaN and fails no other.
    def serve_examples(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        columns, readable = parser.rows(examples)
        return {name: tf.where(readable, each, np.nan) for name, each in score(columns).items()}

    def rank(requests: tf.Tensor) -> dict[str, tf.Tensor]:
        columns, readable, mask = parser.candidates(requests)
        scores = score(columns)
        shape = tf.concat([tf.shape(mask, tf.int64), [len(scores)]], 0)
        padded = tf.scatter_nd(tf.where(mask), tf.stack([*scores.values()], 1), shape)
        return dict(
            zip(scores, tf.unstack(tf.where(readable[:, None, None], padded, np.nan), len(scores), 2), strict=True)
        )

    def classify(records: tf.Tensor) -> dict[str, tf.Tensor]:
        scores = from_examples(records)
        names = signatures.in_order(scores)
        return {"classes": tf.tile([names], [tf.size(records), 1]), "scores": tf.stack([scores[n] for n in names], 1)}

    def describe(rows: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"manifest": tf.fill(tf.shape(rows), manifest.for_clients())}

    def find_unseen(tokens: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"unseen": encoder.unseen(tokens)}

    def serve_with_errors(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        assert errors
        return {**default(inputs), **errors(encoder({name: inputs[alias] for name, alias in aliases.items()}))}

    specs = {alias: tf.TensorSpec(inputs[name].shape, inputs[name].dtype, alias) for name, alias in aliases.items()}
    default = trace(serve, specs)
    from_examples = trace(serve_examples, tf.TensorSpec([None], tf.string, "examples"))
    functions = {
        signatures.DEFAULT: default,
        signatures.EXAMPLES: from_examples,
        signatures.CLASSIFY: trace(classify, tf.TensorSpec([None], tf.string, "inputs")),
        signatures.RANK: trace(rank, tf.TensorSpec([None], tf.string, "requests")),
        signatures.MANIFEST: trace(describe, tf.TensorSpec([None], tf.string, "rows")),
    }
    if errors:
        functions[signatures.WITH_ERRORS] = trace(serve_with_errors, specs)
    if count := len(encoder.statistics.categorical):
        functions[signatures.UNSEEN] = trace(find_unseen, tf.TensorSpec([None, count], tf.string, "tokens"))
    return functions


def _edit_signatures(path: Path, aliases: Mapping[str, str], rate: str) -> None:
    """Writes what `tf.saved_model.save` cannot: any name for an input, and methods other than Predict."""
    file = path / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    defined = saved.meta_graphs[0].signature_def
    for inputs in (defined[name].inputs for name in (signatures.DEFAULT, signatures.WITH_ERRORS) if name in defined):
        tensors = {name: inputs[alias].SerializeToString() for name, alias in aliases.items()}
        inputs.clear()
        for name, tensor in tensors.items():
            inputs[name].ParseFromString(tensor)
    examples, regress, names = defined[signatures.EXAMPLES], defined[signatures.REGRESS], tf.saved_model
    regress.inputs[names.REGRESS_INPUTS].CopyFrom(examples.inputs["examples"])
    regress.outputs[names.REGRESS_OUTPUTS].CopyFrom(examples.outputs[rate])
    regress.method_name = names.REGRESS_METHOD_NAME
    defined[signatures.CLASSIFY].method_name = names.CLASSIFY_METHOD_NAME
    file.write_bytes(saved.SerializeToString())
    (path / "fingerprint.pb").unlink(missing_ok=True)  # it describes the file as it was
