"""Selects Keras 2, which TensorFlow Recommenders needs. Import `keras` and `tfrs` from here."""

import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import tensorflow as tf
import tf_keras as keras

if not issubclass(tf.keras.layers.Layer, keras.layers.Layer):
    raise ImportError(
        "tf.keras has already been loaded as Keras 3, and TensorFlow Recommenders needs Keras 2. "
        'Put os.environ["TF_USE_LEGACY_KERAS"] = "1" before the first use of tf.keras.'
    )

import tensorflow_recommenders as tfrs

serializable = keras.utils.register_keras_serializable(package="tfrec_debias")

__all__ = ["keras", "serializable", "tfrs"]
