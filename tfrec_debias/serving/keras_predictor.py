"""A Keras model that the user has trained, as a predictor from which the standard outputs follow."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import tensorflow as tf

from tfrec_debias.config import Target
from tfrec_debias.errors import InputError, suggest
from tfrec_debias.features.cache import signature
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.serving.scorer import Predictor, Scorer

_LOGITS = ("rate", "lower", "upper", "click", "extrapolated")
_TRIAL_ROWS = 3


class KerasPredictor(Predictor):
    """Traces `model`, from Keras 2 or 3, on the encoder's features, and checks that it returns logits.

    Attributes:
        logit_names: The names of the logits that the model returns.
        resources: The model's lookup tables, which a SavedModel must hold beside the weights.
    """

    def __init__(self, model: Callable[..., Any], encoder: Encoder) -> None:
        infer = partial(model, training=False) if hasattr(model, "trainable_weights") else model
        specs = signature(encoder.layout)
        trial = {name: tf.zeros([_TRIAL_ROWS, spec.shape[1]], spec.dtype) for name, spec in specs.items()}
        try:
            outputs = infer(trial)
        except (ValueError, TypeError, KeyError) as error:
            shapes = " and ".join(f"`{name}` [batch, {spec.shape[1]}]" for name, spec in specs.items())
            raise InputError(f"The model must take what this encoder returns, a dict of {shapes}: {error}") from error
        self.logit_names = list(logits := _named(outputs))
        _check(logits)
        self._logits = tf.function(lambda features: _named(infer(features)), input_signature=[specs])
        for name, tensor in self._logits.get_concrete_function().graph.structured_outputs.items():
            if _is_sigmoid(tensor):
                raise InputError(f"The model's {name!r} comes from a sigmoid. Return the logit; the export adds that.")
        parts = (
            tf.train.TrackableView(model).descendants() if isinstance(model, tf.__internal__.tracking.Trackable) else []
        )
        self.resources = [part for part in parts if isinstance(part, tf.saved_model.experimental.TrackableResource)]

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        logits = {name: tf.cast(tf.reshape(each, [-1]), tf.float32) for name, each in self._logits(features).items()}
        if "click" in logits:
            logits["observed"] = logits.pop("click")
        return logits | {"outside": logits.get("extrapolated", tf.zeros_like(logits["rate"])) > 0}

    def outputs(self, target: Target, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        """Returns the outputs of the serving signature. It claims no `extrapolated` unless the model has that logit."""
        outputs = Scorer(target, self, _NoRegion())(features)
        return {name: each for name, each in outputs.items() if name != "extrapolated" or name in self.logit_names}


class _NoRegion:
    def __call__(self, features: Mapping[str, Any]) -> tf.Tensor:
        return tf.zeros(tf.shape(features["ids"])[:1], tf.bool)

    def as_logged(self, features: Mapping[str, Any], ctr: tf.Tensor) -> tf.Tensor:
        return tf.identity(ctr)


def _named(outputs: Any) -> dict[str, Any]:
    return dict(outputs) if isinstance(outputs, Mapping) else {"rate": outputs}


def _check(logits: Mapping[str, Any]) -> None:
    for name, tensor in logits.items():
        if name not in _LOGITS:
            raise InputError(f"The model returns {name!r}, which is not the name of a logit. {suggest(name, _LOGITS)}")
        if not tf.is_tensor(tensor) or list(tensor.shape) not in ([_TRIAL_ROWS], [_TRIAL_ROWS, 1]):
            got = f"the shape {list(tensor.shape)}" if tf.is_tensor(tensor) else f"a {type(tensor).__name__}"
            raise InputError(
                "The model must return one logit for each row, of shape [batch] or [batch, 1], or a dict of such "
                f"logits. For a batch of {_TRIAL_ROWS} rows, {name!r} was {got}."
            )
    if "rate" not in logits or ("lower" in logits) != ("upper" in logits):
        raise InputError(f"The model's logits need `rate`, and `lower` and `upper` together, got {list(logits)}.")
    if "extrapolated" in logits and "lower" not in logits:
        raise InputError("The logit `extrapolated` comes with bounds. Return `lower` and `upper` too, or leave it out.")


def _is_sigmoid(tensor: tf.Tensor) -> bool:
    while tensor.op.type in ("Identity", "Reshape", "Squeeze", "StridedSlice", "Cast"):
        tensor = tensor.op.inputs[0]
    return tensor.op.type == "Sigmoid"
