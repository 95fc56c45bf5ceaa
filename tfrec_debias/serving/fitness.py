"""Why a model must not become the next version under a base path."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from tfrec_debias.evaluation.skill import lack_of_skill
from tfrec_debias.serving import signatures
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.serving.versions import versions


def objections(saved_model: Path, base: Path) -> list[str]:
    """Returns the reasons, as sentences. A model without validation metrics can only be checked for its signature."""
    manifest = Manifest.read(saved_model)
    found = [lack_of_skill(manifest.config.data.target, manifest.metrics)] if manifest.metrics else []
    # A server passes over a version that it cannot load, so the live one is the newest that can be read.
    readable = ((folder, live) for folder in reversed(versions(base).values()) if (live := _signature(folder)))
    folder, live = next(readable, (None, None))
    if live and (new := _signature(saved_model)) and (breaks := list(_breaks(live, new))):
        found.append(
            f"It would break the callers of {folder}: {'; '.join(breaks)}. Publish it under another base path."
        )
    return [each for each in found if each]


def _signature(saved_model: Path) -> Any:
    """The default one, without loading the weights; or None."""
    with suppress(OSError, DecodeError):
        for graph in saved_model_pb2.SavedModel.FromString((saved_model / "saved_model.pb").read_bytes()).meta_graphs:
            if "serve" in graph.meta_info_def.tags:
                return graph.signature_def[signatures.DEFAULT]
    return None


def _breaks(live: Any, new: Any) -> Iterator[str]:
    """TF Serving refuses a request with an input too many, as it does one with an input too few."""
    differences = {
        "needs the new inputs": {*new.inputs} - {*live.inputs},
        "no longer takes the inputs": {*live.inputs} - {*new.inputs},
        "lacks the outputs": {*live.outputs} - {*new.outputs},
    }
    yield from (f"it {what} {', '.join(sorted(names))}" for what, names in differences.items() if names)
    for before, after in ((live.inputs, new.inputs), (live.outputs, new.outputs)):
        for name in sorted({*before} & {*after}):
            if (old := _type(before[name])) != (now := _type(after[name])):
                yield f"{name} changes from {old} to {now}"


def _type(tensor: Any) -> str:
    sizes = [dim.size for dim in tensor.tensor_shape.dim][1:]
    return f"{tf.as_dtype(tensor.dtype).name}{sizes or ''}"
