"""The logit of a parallel, low-rank DCN, rearranged to pass over its wide input as seldom as it can.

Every cross layer only rescales the input: x[l] = x[0] * gate[l], where gate[l + 1] = gate[l] + [x[l] U, 1] [V; b].
So the last layer's output need never be formed, and all that reads x[0] is one matrix product.
"""

from collections.abc import Sequence

import tensorflow as tf

from tfrec_debias._keras import keras, tfrs


def parallel_logit(tower: keras.Model, parts: Sequence[tf.Tensor], linear: tf.Tensor) -> tf.Tensor:
    """The same as `tower(x) + x @ linear`, where x is the `parts` side by side. Kept apart, they need no copy."""
    crosses = [layer.weights for layer in tower.layers if isinstance(layer, tfrs.layers.dcn.Cross)]
    *deep, head = (layer for layer in tower.layers if isinstance(layer, keras.layers.Dense))
    widths = [part.shape[1] for part in parts]
    cross_head, deep_head = tf.split(head.kernel, [sum(widths), deep[-1].units])
    downs, ups = [down for down, _, _ in crosses], [tf.concat([up, bias[None]], 0) for _, up, bias in crosses]

    def product(inputs: Sequence[tf.Tensor], *kernels: tf.Tensor) -> list[tf.Tensor]:
        blocks = tf.split(tf.concat(kernels, 1), widths)
        total = tf.add_n([part @ block for part, block in zip(inputs, blocks, strict=True)])
        return tf.split(total, [kernel.shape[1] for kernel in kernels], 1)

    def with_ones(low: tf.Tensor) -> tf.Tensor:
        return tf.pad(low, [[0, 0], [0, 1]], constant_values=1)

    last = cross_head * tf.transpose(ups[-1])  # the last layer adds [x U, 1] . (x[0] last) to the logit
    hidden, straight, reach, low, crossed = product(parts, deep[0].kernel, linear, last, downs[0], cross_head)
    gates: list[tf.Tensor] = []
    for up, down in zip(ups, downs[1:], strict=False):
        # The first gate starts at 1, which its bias can carry.
        up = up if gates else up + tf.one_hot(up.shape[0] - 1, up.shape[0])[:, None]
        steps = [with_ones(low) @ block for block in tf.split(up, widths, 1)]
        gates = [gate + step for gate, step in zip(gates, steps, strict=True)] if gates else steps
        low, crossed = product([part * gate for part, gate in zip(parts, gates, strict=True)], down, cross_head)
    hidden = tf.nn.relu(hidden + deep[0].bias)
    for layer in deep[1:]:
        hidden = layer(hidden)
    return straight + crossed + tf.reduce_sum(with_ones(low) * reach, 1, keepdims=True) + hidden @ deep_head
