"""Networks that learn side by side under one objective, which gets their logits by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import tensorflow as tf

from tfrec_debias._keras import keras
from tfrec_debias.backbones import Backbone
from tfrec_debias.training.stage import Logits, Stage

Builder = Callable[[int], Backbone]


class Team(keras.Model):
    """Returns a logit under each of the `names`: one for each tower of the `learners`, and then of the `helpers`.

    Learners predict the label, and helpers anything else. Only the first learner is kept. The `head` reads its
    embedding without changing it, and adds the output `head`. Each loss stops its gradient at the networks that it must
    not train, so one step on their sum does what the papers do in alternating steps.
    """

    def __init__(
        self,
        names: Sequence[str],
        learners: Sequence[Backbone],
        helpers: Sequence[Backbone] = (),
        head: keras.layers.Layer | None = None,
    ) -> None:
        super().__init__()
        self.names, self.learners, self.helpers, self.head = tuple(names), list(learners), list(helpers), head
        self.built = True

    def call(self, features: Mapping[str, tf.Tensor]) -> Logits:
        parts = [network(features) for network in (*self.learners, *self.helpers)]
        logits = dict(zip(self.names, (tower for part in parts for tower in towers_of(part)), strict=True))
        if self.head is not None:
            logits["head"] = self.head(tf.stop_gradient(self.learners[0].embedding(features)))
        return logits


def towers_of(logits: tf.Tensor) -> list[tf.Tensor]:
    return [logits] if len(logits.shape) == 1 else tf.unstack(logits, axis=1)


def in_team(
    stage: Stage,
    *learners: str,
    head: Callable[[Backbone, int], keras.layers.Layer] | None = None,
    **helpers: Builder,
) -> Stage:
    """The stage with a further copy of its network under each name in `learners`, and with `helpers` and a `head`."""

    def network(seed: int) -> Team:
        count = 1 + len(learners)
        parts = [build(seed ^ index) for index, build in enumerate([*[stage.network] * count, *helpers.values()])]
        return Team(["rate", *learners, *helpers], parts[:count], parts[count:], head(parts[0], seed) if head else None)

    return replace(stage, network=network)


def learners_of(network: Team | Backbone) -> Sequence[Backbone]:
    return network.learners if isinstance(network, Team) else [network]
