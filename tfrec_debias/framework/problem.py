"""What a recipe works with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tfrec_debias.backbones import Backbone
from tfrec_debias.backbones.monotone import Monotone
from tfrec_debias.config import IPSConfig, MethodConfig, NetworkConfig
from tfrec_debias.errors import UnsuitableMethodError
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.framework.ensemble import Ensemble
from tfrec_debias.framework.initializers import pretrained, same_causes
from tfrec_debias.framework.team import Team, learners_of
from tfrec_debias.framework.towers import for_every_tower
from tfrec_debias.propensity.propensities import Propensities
from tfrec_debias.serving.scorer import Predictor
from tfrec_debias.training.data import TrainingData, mean_label
from tfrec_debias.training.fitter import Fitter
from tfrec_debias.training.links import INVERSE_LINKS
from tfrec_debias.training.stage import Objective, Stage, Validator

Recipe = Callable[["Problem", Any], Predictor]


@dataclass(frozen=True)
class Problem:
    """The rows, their propensities, and the means to fit networks to them. Every array has an entry for each row.

    A recipe is a function from a problem and the method's options to a model. It describes stages with `stage`, and
    trains them with `fit`. It runs once with the validation rows held out, and once more on all rows.

    Attributes:
        visible: The rows that the recipe may use.
        run_method: Runs the recipe that some options name.
        role: What the console calls the networks, if not by their stage's name.
    """

    fitter: Fitter
    propensities: Propensities
    visible: np.ndarray
    run_method: Recipe
    role: str = ""

    @property
    def data(self) -> TrainingData:
        return self.fitter.data

    @property
    def label(self) -> np.ndarray:
        return self.data.outcomes.label

    @property
    def weight(self) -> np.ndarray:
        return self.data.outcomes.weight

    @cached_property
    def observed(self) -> np.ndarray:
        """A mask of the rows that have a label."""
        return self.data.outcomes.observed & self.visible

    @cached_property
    def population(self) -> np.ndarray:
        """A mask of the rows that the predicted rate is meant for."""
        return self.propensities.population & self.visible

    @cached_property
    def validator(self) -> Validator:
        """Self-normalised, propensity-weighted log loss: an estimate of the loss over the population."""
        return Validator(self.observed, self.label, self.weight * self.propensities.inverse)

    @cached_property
    def mean_rate(self) -> float:
        """The population's rate, estimated from the training rows."""
        return mean_label(self.label, self.validator.weight, self.observed & self.data.training)

    def weighting(self, options: IPSConfig, propensity: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """The columns `propensity` and `weight`, under which an observed row counts as 1 on average, as for naive.

        `weight_power` damps only what the served features explain. Damping that moves the model's effort between
        rows that it can tell apart, whereas damping the rest would bias each row's rate.
        """
        known, power = self.propensities, options.weight_power
        propensity = (known.floored if propensity is None else propensity) ** power
        weight = known.population_weight * known.confounding ** (1 - power)
        if known.network is None:  # all rows are observed, so DR's imputed term needs weights of mean 1
            propensity = propensity / known.exposure_weight**power
        else:
            weight = weight * known.exposure_weight**power
        return {"propensity": propensity, "weight": weight / np.mean((weight / propensity)[self.observed])}

    def predicted(self, network: Callable[..., Any]) -> np.ndarray:
        """The network's prediction for each row of the population, and 0 for the others."""
        predicted, logits = (
            np.zeros(len(self.data), np.float32),
            self.data.scores(network, np.flatnonzero(self.population)),
        )
        predicted[self.population] = INVERSE_LINKS[self.data.target.link](logits)
        return predicted

    def require_unobserved(self, options: MethodConfig) -> None:
        """Stops a method that needs rows without a label, if the table has none."""
        if self.propensities.network is None:
            raise UnsuitableMethodError(
                f"{options.name} learns from rows whose label could have been observed and was not, and this table "
                "has none. Add such rows or data.candidates, or use naive or ips."
            )

    def on(self, data: TrainingData) -> Self:
        """The same problem on another view of its rows."""
        return replace(self, fitter=replace(self.fitter, data=data))

    @cached_property
    def by_conversion(self) -> list[Self]:
        """A problem for each conversion alone."""
        problems = []
        for index in range(len(self.data.conversions)):
            data = self.data.of_conversion(index)
            fitter = replace(self.fitter, data=data, suffix=data.target.suffix)
            problems.append(replace(self, fitter=fitter, visible=self.visible & ~data.outcomes.pending))
        return problems or [self]

    @property
    def suffixes(self) -> list[str]:
        return [each.data.target.suffix for each in self.by_conversion]

    def hiding(self, rows: np.ndarray) -> Self:
        """The same problem, as if the masked rows had never been shown."""
        return replace(self.on(self.data.hiding(rows)), propensities=self.propensities.hiding(rows))

    def learn(self, options: MethodConfig, role: str = "") -> Predictor:
        """Runs another method, for one that builds on it."""
        return self.run_method(replace(self, role=role), options)

    def stage(self, name: str, rows: np.ndarray, objective: Objective, **columns: np.ndarray) -> Stage:
        """Describes how one network learns the target.

        Args:
            name: Names the stage's seed and its TensorBoard run.
            rows: A mask of the rows that it reads, such as `observed` or `population`.
            objective: A function from logits of shape [batch] and the batch to scalar losses by name.
            **columns: Arrays over all rows, which each batch holds beside `label` and `observed`.
        """
        cache, columns = self.data.features, {"label": self.label, "observed": self.observed, **columns}
        network = self._network(*(each.mean_rate for each in self.by_conversion[1:]))
        return Stage(name, cache, network, objective, rows, columns, self.validator)

    def with_towers(self, stage: Stage, **rates: float) -> Stage:
        """The stage with further towers on its embedding, each of which starts by predicting its rate.

        The objective then gets logits by name, with the target's under `rate`.
        """
        backbone = self._network(*rates.values())
        return replace(stage, network=lambda seed: Team(["rate", *rates], [backbone(seed)]))

    def _network(self, *other_rates: float) -> Callable[[int], Backbone]:
        build, monotone = self.fitter.network(self.data.features, self.mean_rate, *other_rates), self.data.monotone
        return (lambda seed: Monotone(build(seed), monotone)) if monotone else build

    def fit(self, stage: Stage, options: NetworkConfig) -> Ensemble:
        """Trains `options.members` networks on the stage, and returns their mean.

        With several conversions, the stage's objective is applied to each one's tower and `label`.
        """
        if self.data.conversions:
            stage = for_every_tower(stage, {each.fitter.suffix: each.validator for each in self.by_conversion})
        return Ensemble([network for _, network in self.fit_each(stage, options)], self.suffixes)

    def fit_each(self, stage: Stage, options: NetworkConfig) -> Iterator[tuple[Stage, Team | Backbone]]:
        """Each member's stage, and what it learned."""
        fitter, clicks, count = self.fitter, self.propensities.network, options.members
        members = [
            replace(
                stage,
                member=number,
                overrides=options.overrides,
                title=(self.role or stage.name) + (f" {number + 1} of {count}" if count > 1 else ""),
            )
            for number in range(count)
        ]
        if not (clicks and options.pretrain and fitter.training.can_pretrain):
            yield from ((member, fitter.fit(member)) for member in members)
            return
        sample = self.data.features.take(spread_evenly(self.observed & self.data.training, 4096))
        whole = options.pretrain == "all"
        first = fitter.fit(pretrained(members[0], clicks, sample, whole=whole))
        yield members[0], first
        if count > 1 and not whole:  # the first member shows whether the others should borrow all weights
            whole = fitter.inherited(
                f"{members[0].label}-start", lambda: same_causes(clicks, learners_of(first)[0], sample)
            )
        yield from ((member, fitter.fit(pretrained(member, clicks, sample, whole=whole))) for member in members[1:])

    def fit_next(self, previous: Stage, stage: Stage) -> Any:
        """Fits a later stage of the same member."""
        title = f"{previous.title}, second stage"
        return self.fitter.fit(replace(stage, member=previous.member, overrides=previous.overrides, title=title))
