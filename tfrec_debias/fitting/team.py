"""Separate networks that learn side by side, of which only the first is kept."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import tensorflow as tf

from tfrec_debias._keras import keras
from tfrec_debias.backbones import Backbone
from tfrec_debias.training.stage import Stage

Builder = Callable[[int], Backbone]


class Team(keras.Model):
    """Returns [batch, n]: the logit of each of the `learners`, then of the `helpers`, then the `head`'s outputs.

    Learners predict the label, and helpers anything else. The head reads the first learner's embedding
    and cannot change it. Each loss stops its gradient at the networks that it must not train, so one step
    on their sum does what the papers do in alternating steps.
    """

    def __init__(
        self, learners: Sequence[Backbone], helpers: Sequence[Backbone], head: keras.layers.Layer | None
    ) -> None:
        super().__init__()
        self.learners, self.helpers, self.head = list(learners), list(helpers), head
        self.built = True

    def call(self, features: Mapping[str, tf.Tensor]) -> tf.Tensor:
        first, *others = *self.learners, *self.helpers
        embedded = first.embedding(features)
        outputs = tf.stack([first.logits(embedded), *(other(features) for other in others)], 1)
        return outputs if self.head is None else tf.concat([outputs, self.head(tf.stop_gradient(embedded))], 1)


def in_team(
    stage: Stage,
    *,
    learners: int = 1,
    helpers: Sequence[Builder] = (),
    head: Callable[[Backbone, int], keras.layers.Layer] | None = None,
) -> Stage:
    """The stage with that many copies of its network, and with `helpers` and a `head` beside them."""

    def network(seed: int) -> Team:
        builders = [*[stage.network] * learners, *helpers]
        parts = [build(seed ^ index) for index, build in enumerate(builders)]
        return Team(parts[:learners], parts[learners:], head(parts[0], seed) if head else None)

    return replace(stage, network=network)


def learners_of(network: Team | Backbone) -> Sequence[Backbone]:
    return network.learners if isinstance(network, Team) else [network]
