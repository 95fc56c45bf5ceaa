"""What most methods learn: networks whose logits are averaged."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfrec_debias.features.cache import signature
from tfrec_debias.framework.team import Team, learners_of, towers_of
from tfrec_debias.serving.scorer import Predictor


class Ensemble(Predictor):
    """The mean logits of its `members`, which are the first learners of the given networks.

    With several conversions, `suffixes` name the towers.
    """

    def __init__(self, networks: Sequence[Any], suffixes: Sequence[str] = ("",)) -> None:
        self.members = members = [learners_of(network)[0] for network in networks]
        names = networks[0].names if isinstance(networks[0], Team) else [f"rate{each}" for each in suffixes]

        @tf.function(autograph=False)
        def mean_logits(features: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            mean = tf.add_n([member(features) for member in members]) / len(members)
            return dict(zip(names, towers_of(mean), strict=False))

        self._mean_logits = mean_logits.get_concrete_function(signature(members[0].embedding.layout))

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        return self._mean_logits(tf.nest.map_structure(tf.convert_to_tensor, dict(features)))
