"""Why a model must not become the next version under a base path."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from tfrec_debias.errors import TrainingError
from tfrec_debias.evaluation.report.verdict import DO_NOT_SHIP, headline, in_words
from tfrec_debias.evaluation.skill import NO_SKILL, lack_of_skill
from tfrec_debias.serving import signatures
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.serving.versions import versions


def objections(saved_model: Path, base: Path) -> list[str]:
    """Returns the reasons, as sentences. A model without validation metrics can only be checked for its signature."""
    found, live = _own_faults(Manifest.read(saved_model)), live_version(base)
    if live and (new := _signature(saved_model)) and (breaks := list(_breaks(_signature(live), new))):
        found.append(f"It would break the callers of {live}: {'; '.join(breaks)}. Publish it under another base path.")
    return found


def refusal(reasons: list[str]) -> TrainingError:
    return TrainingError(f"Nothing was published. {' '.join(reasons)} To publish it anyway, pass --force.")


def live_version(base: Path) -> Path | None:
    """A server passes over a version that it cannot load, so the live one is the newest that can be read."""
    return next((folder for folder in reversed(versions(base).values()) if _signature(folder)), None)


def _own_faults(manifest: Manifest) -> list[str]:
    if verdict := manifest.metrics.get("verdict"):
        words = " ".join([headline(verdict), *map(in_words, verdict["reasons"])])
        return [words] if verdict["decision"] == DO_NOT_SHIP else []
    # A model from before there were verdicts has only its validation metrics.
    evidence = manifest.metrics and lack_of_skill(manifest.config.data.target, manifest.metrics)
    return [f"{NO_SKILL} {evidence}"] if evidence else []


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
