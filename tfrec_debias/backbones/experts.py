"""Backbones whose towers share a mixture of experts."""

from collections.abc import Mapping, Sequence
from math import log
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import keras, serializable
from tfrec_debias.backbones.towered import Seeds, Towered, copy_towers, copy_weights, relu_layer
from tfrec_debias.features.layout import Layout


class _Experts(keras.layers.Layer):
    """Several ReLU layers side by side: [batch, width] to [batch, count, units]."""

    def __init__(self, width: int, count: int, units: int, seeds: Seeds) -> None:
        super().__init__()
        self._shape, limit = (count, units), (6 / (width + units)) ** 0.5  # Glorot's, for each expert
        start = keras.initializers.RandomUniform(-limit, limit, seeds())
        self.kernel = self.add_weight("kernel", (width, count * units), initializer=start)
        self.bias = self.add_weight("bias", (count * units,), initializer="zeros")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.nn.relu(inputs @ self.kernel + self.bias), [-1, *self._shape])


def _gate(width: int, count: int) -> keras.layers.Layer:
    gate = keras.layers.Dense(count, kernel_initializer="zeros")
    gate.build((None, width))
    return gate


def _mixed(experts: Sequence[tf.Tensor], scores: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.concat(list(experts), 1) * tf.nn.softmax(scores)[:, :, None], 1)


class _Part(keras.layers.Layer):
    """What a level holds for one tower, or for all: experts, a gate, and the shared gate's scores of these experts."""

    def __init__(self, width: int, count: int, units: int, seeds: Seeds, *, choices: int, is_last: bool) -> None:
        super().__init__()
        self.experts: Any = _Experts(width, count, units, seeds) if count else None
        self.gate: Any = _gate(width, choices) if choices else None
        self.shared_gate: Any = None if is_last else _gate(width, count)


class _Level(keras.layers.Layer):
    """Takes each tower's input and then the shared one, and returns the same. The last level has no shared output."""

    def __init__(
        self, width: int, towers: int, shared: int, own: int, units: int, seeds: Seeds, *, is_last: bool
    ) -> None:
        super().__init__()
        self.shared = _Part(width, shared, units, seeds, choices=0, is_last=is_last)
        self.own = [_Part(width, own, units, seeds, choices=shared + own, is_last=is_last) for _ in range(towers)]

    def call(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        *private, common = inputs
        shared, experts, outputs = self.shared.experts(common), [], []
        for part, values in zip(self.own, private, strict=True):
            own = [] if part.experts is None else [part.experts(values)]
            outputs.append(_mixed([shared, *own], part.gate(values)))
            experts += own
        if self.shared.shared_gate is not None:
            # Less the logarithm, N copies of a tower weigh as much as the one did, so a copy gives the same logits.
            scores = [part.shared_gate(common) - log(len(self.own)) for part in self.own]
            outputs.append(_mixed([shared, *experts], tf.concat([self.shared.shared_gate(common), *scores], 1)))
        return outputs


class _Mixture(Towered):
    def __init__(
        self, layout: Layout | Mapping[str, Any], options: Mapping[str, Any], *, seed: int | None, **kwargs: Any
    ) -> None:
        def body(hidden: tf.Tensor, seeds: Seeds) -> tf.Tensor:
            for width in options["hidden_units"]:
                hidden = relu_layer(width, seeds)(hidden)
            return hidden

        units, levels, own = options["expert_units"], options.get("levels", 1), options.get("own_experts", 0)
        super().__init__(layout, body, options, tower_width=units, seed=seed, **kwargs)
        random = np.random.default_rng(seed).spawn(1)[0]
        shape = len(self.towers), options["experts"], own, units
        self.levels = [
            _Level(width, *shape, lambda: int(random.integers(2**31)), is_last=index == levels - 1)
            for index, width in enumerate([self.linear.shape[0], *[units] * (levels - 1)])
        ]

    def _tower_inputs(self, inputs: tf.Tensor) -> list[tf.Tensor]:
        values = [inputs] * (len(self.towers) + 1)
        for level in self.levels:
            values = level(values)
        return values

    def copy_from(self, source: Self) -> None:
        super().copy_from(source)
        for level, other in zip(self.levels, source.levels, strict=True):
            copy_weights(level.shared, other.shared)
            copy_towers(level.own, other.own)


@serializable
class MMoE(_Mixture):
    """The multi-gate mixture of experts (Ma et al., KDD 2018), with a linear path from the input to each logit.

        logit[t] = tower[t](sum over e of softmax(gate[t](x))[e] * expert[e](x))

    Takes the `ids` and `dense` of an `Encoder`, and returns logits of shape [batch, towers], or [batch] for one tower.

    Args:
        layout: The encoder's `layout`.
        embedding_dim: The width of each feature's embedding.
        experts: The number of experts, which all towers share.
        expert_units: The width of each expert.
        hidden_units: The widths of each tower's layers.
        towers: The number of targets.
        seed: Seeds the initial weights.
    """

    def __init__(
        self,
        layout: Layout | Mapping[str, Any],
        *,
        embedding_dim: int = 8,
        experts: int = 4,
        expert_units: int = 64,
        hidden_units: Sequence[int] = (32,),
        towers: int = 1,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        options = {"experts": experts, "expert_units": expert_units, "hidden_units": tuple(hidden_units)}
        super().__init__(layout, options, embedding_dim=embedding_dim, towers=towers, seed=seed, **kwargs)


@serializable
class PLE(_Mixture):
    """Progressive layered extraction (Tang et al., RecSys 2020), with a linear path from the input to each logit.

    At each level a tower's gate mixes the shared experts with its own, and a shared gate mixes all of them for the
    next level's shared experts.

    Takes the `ids` and `dense` of an `Encoder`, and returns logits of shape [batch, towers], or [batch] for one tower.

    Args:
        layout: The encoder's `layout`.
        embedding_dim: The width of each feature's embedding.
        experts: The number of shared experts at each level.
        own_experts: The number of each tower's own experts at each level.
        levels: The number of levels.
        expert_units: The width of each expert.
        hidden_units: The widths of each tower's layers.
        towers: The number of targets.
        seed: Seeds the initial weights.
    """

    def __init__(
        self,
        layout: Layout | Mapping[str, Any],
        *,
        embedding_dim: int = 8,
        experts: int = 2,
        own_experts: int = 1,
        levels: int = 2,
        expert_units: int = 64,
        hidden_units: Sequence[int] = (32,),
        towers: int = 1,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if min(experts, own_experts, levels) < 1:
            raise ValueError(f"experts, own_experts and levels must be positive, got {experts, own_experts, levels}.")
        options = {
            "experts": experts,
            "own_experts": own_experts,
            "levels": levels,
            "expert_units": expert_units,
            "hidden_units": tuple(hidden_units),
        }
        super().__init__(layout, options, embedding_dim=embedding_dim, towers=towers, seed=seed, **kwargs)
