"""The space in which ExtraDebias measures distance, and the Lipschitz constant in it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.utils.extmath import randomized_svd

from tfrec_debias.backbones import Backbone
from tfrec_debias.backbones.backbone import first_logit

CLOSED_FORM = float(np.sqrt(2) / 4)
"""Theorem 3.4: the constant of a rate, for matrix factorisation on unit vectors."""
MOST_DIMENSIONS = 64


class Geometry:
    """The teachers' input embeddings side by side, reduced to at most 64 principal components.

    Each coordinate is first scaled by the root mean square of the logit's gradient along it, so
    that a step counts for as much as it can change the prediction. `sample` holds observed rows.
    """

    def __init__(self, teachers: Sequence[Backbone], sample: Mapping[str, np.ndarray]) -> None:
        self._teachers = teachers
        embedded = [teacher.embedding(sample) for teacher in teachers]
        with tf.GradientTape() as tape:
            tape.watch(embedded)
            members = [first_logit(teacher.logits(own)) for teacher, own in zip(teachers, embedded, strict=True)]
            logits = tf.add_n(members) / len(members)
        gradients = np.hstack(tape.gradient(logits, embedded))
        scale = np.sqrt(np.square(gradients).mean(axis=0)) + 1e-12
        points = np.hstack(embedded) * scale
        points -= points.mean(axis=0)
        _, _, axes = randomized_svd(points, min(MOST_DIMENSIONS, *points.shape), n_iter=2, random_state=0)
        self._projection = (scale[:, None] * axes.T).astype(np.float32)
        self._gradients = gradients / scale @ axes.T

    def __call__(self, features: Mapping[str, Any]) -> tf.Tensor:
        return tf.concat([teacher.embedding(features) for teacher in self._teachers], 1) @ self._projection

    def lipschitz(self, estimate: str) -> float:
        """The constant of the logit, before tau.

        `gradient` is the median length of the gradient: a working value, not a bound. `spectral` is
        the spectral norm of the Jacobian, which for one output is that length, at its largest over
        the sample. `closed_form` is Theorem 3.4 without the sigmoid's factor of 1/4.
        """
        lengths = np.linalg.norm(self._gradients, axis=1)
        constants = {"gradient": np.median(lengths), "spectral": lengths.max(), "closed_form": 4 * CLOSED_FORM}
        return max(float(constants[estimate]), 1e-6)
