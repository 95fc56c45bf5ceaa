"""What a recipe works with, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrec_debias.backbones import Backbone
from tfrec_debias.config import MethodConfig, NetworkConfig
from tfrec_debias.features.cache import signature, spread_evenly
from tfrec_debias.methods.observation import Observation
from tfrec_debias.methods.pretraining import pretrained
from tfrec_debias.methods.workbench import Workbench, mean_label
from tfrec_debias.serving.scorer import Predictor
from tfrec_debias.training.stage import Judge, Objective, Stage


class Ensemble:
    """The mean logits of its members. A second tower predicts whether the label is observed."""

    def __init__(self, members: Sequence[Backbone]) -> None:
        self.members = members

        @tf.function(autograph=False)
        def mean_logits(features: Mapping[str, tf.Tensor]) -> tf.Tensor:
            return tf.add_n([member(features) for member in members]) / len(members)

        self._mean_logits = mean_logits.get_concrete_function(signature(members[0].embedding.layout))

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        logits = self._mean_logits(tf.nest.map_structure(tf.convert_to_tensor, dict(features)))
        return {"rate": logits} if len(logits.shape) == 1 else {"rate": logits[:, 0], "observed": logits[:, 1]}

    def rate(self, features: Mapping[str, Any]) -> tf.Tensor:
        return self(features)["rate"]


@dataclass(frozen=True)
class Problem:
    """Every array has one entry for each row of the log. `findings` end up in metrics.json."""

    bench: Workbench
    observation: Observation
    findings: dict[str, Any]
    learn: Callable[["Problem", MethodConfig], Any]
    """Runs another method, for one that builds on it."""
    visible: np.ndarray
    first_member: int = 0

    @property
    def label(self) -> np.ndarray:
        return self.bench.table.log.outcomes.label

    @property
    def weight(self) -> np.ndarray:
        return self.bench.table.log.outcomes.weight

    @property
    def observed(self) -> np.ndarray:
        return self.bench.table.log.outcomes.observed & self.visible

    @property
    def population(self) -> np.ndarray:
        return self.observation.population & self.visible

    @property
    def judge(self) -> Judge:
        """Self-normalised, propensity-weighted log loss: an estimate of the loss over the population."""
        return Judge(self.observed, self.label, self.weight * self.observation.inverse_propensity)

    def without(self, rows: np.ndarray) -> Self:
        """The same problem with `rows` hidden, and with other seeds."""
        return replace(self, visible=self.visible & ~rows, first_member=self.first_member + 100)

    def stage(
        self, name: str, rows: np.ndarray, objective: Objective, *other_rates: float, **columns: np.ndarray
    ) -> Stage:
        """A stage that learns the target. Its batches hold `label`, `observed` and the `columns`.

        Each of `other_rates` adds a tower, which starts by predicting that rate.
        """
        cache, judge = self.bench.cache(), self.judge
        rate = mean_label(self.label, judge.weight, self.observed & self.bench.training)
        columns = {"label": self.label, "observed": self.observed, **columns}
        return Stage(name, cache, self.bench.backbone(cache, rate, *other_rates), objective, rows, columns, judge)

    def fit(self, stage: Stage, options: NetworkConfig) -> Ensemble:
        members: list[Backbone] = []
        for number in range(self.first_member, self.first_member + options.members):
            member = replace(stage, member=number)
            if options.pretrain and self.observation.network is not None:
                sample = self.bench.cache().take(spread_evenly(self.observed & self.bench.training, 4096))
                member = pretrained(member, self.observation.network, sample, members[0] if members else None)
            members.append(self.bench.trainer.fit(member))
        return Ensemble(members)


Recipe = Callable[[Problem, Any], Predictor]
