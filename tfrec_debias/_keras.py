"""Selects Keras 2, which TensorFlow Recommenders needs. Import `keras` and `tfrs` from here."""

import os
import sys
import traceback

from tfrec_debias._memory import share_gpu_memory

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import tensorflow as tf
import tf_keras as keras

if not issubclass(tf.keras.layers.Layer, keras.layers.Layer):
    raise ImportError(
        "tf.keras has already been loaded as Keras 3, and TensorFlow Recommenders needs Keras 2. "
        'Put os.environ["TF_USE_LEGACY_KERAS"] = "1" before the first use of tf.keras.'
    )

import tensorflow_recommenders as tfrs

share_gpu_memory()
serializable = keras.utils.register_keras_serializable(package="tfrec_debias")


def refuse_keras_3(layer: keras.layers.Layer, inputs: object) -> None:
    """Keras 3 does not track the weights of a Keras 2 layer, so its `fit` would run and change none of them."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
    symbolic = any(type(each).__module__.startswith("keras.src.") for each in tf.nest.flatten(inputs))
    if symbolic or (layer.trainable and "keras.src.layers.layer" in callers):
        raise TypeError(
            f"{type(layer).__name__} is a Keras 2 layer, and a Keras 3 model would never train its weights. "
            "Build your model with `import tf_keras as keras` in place of `import keras`."
        )


__all__ = ["keras", "refuse_keras_3", "serializable", "tfrs"]
