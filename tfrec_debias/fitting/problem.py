"""What a recipe works with, and what it returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf
from scipy.special import expit

from tfrec_debias.backbones import Backbone
from tfrec_debias.config import IPSConfig, MethodConfig, NetworkConfig
from tfrec_debias.errors import UnsuitableMethodError
from tfrec_debias.features.cache import signature, spread_evenly
from tfrec_debias.fitting.fitter import Workbench, mean_label
from tfrec_debias.fitting.initializers import pretrained, same_causes
from tfrec_debias.fitting.team import Team, learners_of
from tfrec_debias.propensity.propensities import Observation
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
    kept: dict[str, Any] = field(default_factory=dict)
    """What a method learned from the validation rows, for its refit."""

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

    @property
    def mean_rate(self) -> float:
        return mean_label(self.label, self.judge.weight, self.observed & self.bench.training)

    def weighting(self, options: IPSConfig, propensity: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """The columns `propensity` and `weight`, under which an observed row counts as 1 on average, as for naive.

        `weight_power` damps only what the served features explain. Damping that moves the model's effort between
        rows that it can tell apart, whereas damping the rest would bias each row's rate.
        """
        observation, power = self.observation, options.weight_power
        propensity = (observation.floored if propensity is None else propensity) ** power
        weight = observation.population_weight * observation.confounding ** (1 - power)
        if self.observation.network is None:  # all rows are observed, so DR's imputed term needs weights of mean 1
            propensity = propensity / observation.exposure_weight**power
        else:
            weight = weight * observation.exposure_weight**power
        return {"propensity": propensity, "weight": weight / np.mean((weight / propensity)[self.observed])}

    def rates(self, network: Callable[..., Any]) -> np.ndarray:
        """The network's rate for each row of the population."""
        rates = np.zeros(len(self.label), np.float32)
        rates[self.population] = expit(self.bench.scores(network, np.flatnonzero(self.population)))
        return rates

    def require_unobserved(self, options: MethodConfig) -> None:
        if self.observation.network is None:
            raise UnsuitableMethodError(
                f"{options.name} learns from rows whose label could have been observed and was not, and this table "
                "has none. Add such rows or data.candidates, or use naive or ips."
            )

    def without(self, rows: np.ndarray) -> Self:
        """The same problem with `rows` hidden, and with other seeds."""
        return replace(self, visible=self.visible & ~rows, first_member=self.first_member + 100, kept={}, findings={})

    def stage(
        self, name: str, rows: np.ndarray, objective: Objective, *other_rates: float, **columns: np.ndarray
    ) -> Stage:
        """A stage that learns the target. Its batches hold `label`, `observed` and the `columns`.

        Each of `other_rates` adds a tower, which starts by predicting that rate.
        """
        cache = self.bench.cache()
        network = self.bench.backbone(cache, self.mean_rate, *other_rates)
        columns = {"label": self.label, "observed": self.observed, **columns}
        return Stage(name, cache, network, objective, rows, columns, self.judge)

    def fit(self, stage: Stage, options: NetworkConfig) -> Ensemble:
        return Ensemble([learners_of(network)[0] for _, network in self.fit_each(stage, options)])

    def fit_each(self, stage: Stage, options: NetworkConfig) -> Iterator[tuple[Stage, Team | Backbone]]:
        """Each member's stage, and what it learned."""
        trainer, clicks = self.bench.trainer, self.observation.network
        members = [
            replace(stage, member=self.first_member + number, overrides=options.overrides)
            for number in range(options.members)
        ]
        if not (clicks and options.pretrain and self.bench.table.config.training.can_pretrain):
            yield from ((member, trainer.fit(member)) for member in members)
            return
        sample = self.bench.cache().take(spread_evenly(self.observed & self.bench.training, 4096))
        slot = trainer.next_slot(f"{members[0].label}-start")
        whole = options.pretrain == "all"  # or else the first member shows whether the others should borrow it all
        for member in members:
            network = trainer.fit(pretrained(member, clicks, sample, whole=whole))
            if member is members[0] and len(members) > 1 and not whole:
                earlier = slot.read_earlier()  # a warm start must borrow as the earlier run did
                whole = earlier["facts"]["whole"] if earlier else same_causes(clicks, learners_of(network)[0], sample)
                slot.write({"whole": whole})
            yield member, network

    def fit_like(self, earlier: Stage, stage: Stage) -> Any:
        """Fits a later stage of the same member."""
        return self.bench.trainer.fit(replace(stage, member=earlier.member, overrides=earlier.overrides))


Recipe = Callable[[Problem, Any], Predictor]
