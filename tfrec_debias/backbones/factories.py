"""Calls the function that makes a user's layer, and explains what is wrong if the layer could not be trained."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from tfrec_debias._keras import keras
from tfrec_debias.backbones.seeding import seeded
from tfrec_debias.errors import InputError

LayerFactory = Callable[[], keras.layers.Layer]
_HANDED_OUT: WeakSet[keras.layers.Layer] = WeakSet()
_UNSTABLE = ("name", "module", "function", "output_shape", "output_shape_module", "shared_object_id", "layer", "layers")


def fresh_layer(make_layer: LayerFactory) -> keras.layers.Layer:
    """Returns a Keras 2 layer of which no part belongs to another network."""
    layer = make_layer()
    if _is_keras_3(layer) or (isinstance(layer, keras.layers.Layer) and any(layer._flatten(predicate=_is_keras_3))):
        raise InputError(
            "The backbone is, or holds, a Keras 3 layer, whose weights TensorFlow Recommenders would never train. "
            "Build it with `import tf_keras as keras` in place of `import keras`."
        )
    if not isinstance(layer, keras.layers.Layer):
        raise InputError(
            f"The backbone's function must return one Keras layer, got {type(layer).__name__}. "
            "Several layers go in a keras.Sequential."
        )
    if shared := [part.name for part in _layers_in(layer) if part in _HANDED_OUT]:
        raise InputError(
            f"The backbone's function returned the layer {shared[0]!r} twice. A method trains several networks, "
            "so create every layer inside the function."
        )
    _HANDED_OUT.update(_layers_in(layer))
    return layer


class DescribedFactory:
    """A factory that has passed the checks, and that prints as the layers which it makes.

    A run stores that text in place of the code. It covers the layers' classes and settings, so a run is not
    continued with another network, whatever the function is called.
    """

    def __init__(self, make_layer: LayerFactory) -> None:
        self._make_layer = make_layer
        with seeded(0):
            fresh_layer(make_layer)  # only a second call can show that a layer is reused
            layers = _layers_in(fresh_layer(make_layer))
        names = [type(layer).__name__ for layer in layers]
        digest = hashlib.sha256(json.dumps([names, *map(_settings, layers)]).encode()).hexdigest()
        self._text = f"<{', '.join(dict.fromkeys(names))}: {digest[:10]}>"

    def __call__(self) -> keras.layers.Layer:
        return self._make_layer()

    def __str__(self) -> str:
        return self._text


def _layers_in(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    return list(layer._flatten_layers())


def _is_keras_3(value: Any) -> bool:
    return any(kind.__module__ == "keras.src.layers.layer" for kind in type(value).__mro__)


def _settings(layer: keras.layers.Layer) -> Any:
    """Returns the layer's own settings. Those of a model only repeat its layers', along with generated names."""
    if not isinstance(layer, keras.Model):
        with suppress(NotImplementedError, TypeError, ValueError):
            return _stable(layer.get_config())
    return None


def _stable(value: Any) -> Any:
    """Leaves out what differs between two processes that run the same code: names, addresses and bytecode."""
    if isinstance(value, dict):
        return {str(key): _stable(each) for key, each in value.items() if key not in _UNSTABLE}
    if isinstance(value, list | tuple):
        return [_stable(each) for each in value]
    return value if isinstance(value, str | int | float | None) else type(value).__name__
