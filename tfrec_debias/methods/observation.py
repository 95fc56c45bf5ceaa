"""Step 1 of every method: how likely each row's label was to be observed, and where it never is."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import expit

from tfrec_debias.config import Task
from tfrec_debias.evaluation.calibration import fit_intercept, fit_platt
from tfrec_debias.evaluation.metrics import effective_sample_size, summarize
from tfrec_debias.extrapolation import region as regions
from tfrec_debias.extrapolation.rule_search import propose_rules
from tfrec_debias.extrapolation.rules import Rule, describe, matches
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.methods.workbench import Workbench, unit_mean
from tfrec_debias.serving.scorer import Network
from tfrec_debias.training.trainer import predict

_LEAST_PROPENSITY = 1e-12
_UNEXPLAINED = 0.01
"""If the rules leave more than this share of the region unexplained, a network learns the rest."""


class Observation:
    """The region, the target population and the propensity of every row. Methods can share one.

    Attributes:
        region: The rows with zero propensity. An observed row is never among them.
        rules: Readable rules that cover the region, or as much of it as rules can.
        population: The rows that the predicted rate is meant for.
        propensity: P(label observed): calibrated, out of sample, floored, and 0 in the region.
        population_weight: How many rows of the population each row stands for.
    """

    def __init__(self, bench: Workbench, percentile: float | None = None) -> None:
        self._bench, self._log, self._data = bench, bench.table.log, bench.table.config.data
        log, outcomes = self._log, self._log.outcomes
        self._clicks_among_shown = self._data.task is Task.CONVERSIONS
        self.population_weight = outcomes.weight / np.where(log.candidate, log.candidate_rate, 1).astype(np.float32)
        # The networks see candidates at the weight of logged rows, and their logits are corrected for it.
        self._sampling = 1.0 if self._clicks_among_shown else log.candidate_rate
        self._fit_weight = outcomes.weight * np.where(outcomes.shown | log.candidate, 1, self._sampling).astype(np.float32)
        self._logits: np.ndarray | None = None
        self.rules: list[Rule] = []

        self.region = self._find_region(percentile) & ~outcomes.observed
        self.population = outcomes.shown | self.region if self._clicks_among_shown else np.ones(len(log), bool)
        self.open = self.population & ~self.region
        if (self.region & ~self._matches(self.rules)).any() and not self.rules:
            self.rules = self._propose(~self.region)

        if self._logits is None and self._has_unobserved_rows:
            self._logits = self._cross_fit("propensity", self.open, outcomes.observed, confounders=True)
        learned = np.ones(len(log)) if self._logits is None else expit(self._logits + np.log(self._sampling))
        logged = outcomes.logged_propensity
        self._unclipped = np.where(logged > 0, logged, learned)
        mean = np.average(self._unclipped[self.open], weights=self.population_weight[self.open])
        self.floor = max(bench.table.config.training.propensity_floor * float(mean), _LEAST_PROPENSITY)
        self.propensity = np.where(self.region, 0, np.maximum(self._unclipped, self.floor)).astype(np.float32)

    @cached_property
    def inverse_propensity(self) -> np.ndarray:
        """1 / propensity on the observed rows, and 0 on the others."""
        return self._log.outcomes.observed / np.maximum(self.propensity, _LEAST_PROPENSITY)

    def summary(self) -> dict[str, Any]:
        """The figures that show how well the observed rows cover the population."""
        outcomes, weight = self._log.outcomes, self.population_weight.astype(np.float64) * self.population
        observed, region_weight = outcomes.observed, max(weight[self.region].sum(), 1e-30)
        summary: dict[str, Any] = {
            "population_rows": int(self.population.sum()),
            "observed_rows": int(observed.sum()),
            "effective_sample_size": effective_sample_size((outcomes.weight * self.inverse_propensity)[observed]),
            "propensity_floor": self.floor,
            "clipped_share": float((self._unclipped[observed] < self.floor).mean()),
            "region_share": float(weight[self.region].sum() / weight.sum()),
            "rules": [
                {
                    "rule": describe(rule, self._bench.table.encoder),
                    "coverage": float(weight[self.region & self._matches([rule])].sum() / region_weight),
                }
                for rule in self.rules
            ],
        }
        judged = self.open & self._log.validation & (self._fit_weight > 0)
        if self._logits is not None and judged.any():
            summary["propensity_validation"] = summarize(
                observed[judged], expit(self._logits[judged]), sample_weight=self._fit_weight[judged]
            )
        return summary

    def histograms(self) -> dict[str, np.ndarray]:
        observed = self._log.outcomes.observed
        weights = unit_mean(self._log.outcomes.weight * self.inverse_propensity, observed)
        return {"propensity": self.propensity[self.population], "weight": weights[observed]}

    def fit_observed(self, bench: Workbench) -> Network | None:
        """One network on the served features, in place of the two halves that gave the propensities."""
        if not self._has_unobserved_rows:
            return None
        cache, label = bench.cache(), self._log.outcomes.observed
        stage = bench.classifier("ctr" if self._clicks_among_shown else "exposure", cache, self.open, label, self._fit_weight)
        network = bench.trainer.fit(replace(stage, epochs=self._epochs))
        rows = spread_evenly(self.open & ~bench.trainer.held_out & (self._fit_weight > 0), 200_000)
        shift = fit_intercept(label[rows], bench.scores(network, rows), sample_weight=self._fit_weight[rows])
        network.bias.assign_add([shift + np.log(self._sampling)])
        return network

    def fit_region(self, bench: Workbench) -> Network:
        """Tells the region by the rules, and by a network if they do not cover it."""
        layout, ruled = bench.table.encoder.layout, self._matches(self.rules)
        network = None
        if (self.region & ~ruled).sum() > _UNEXPLAINED * self.region.sum():
            rows, weight = self.population & ~ruled, np.ones(len(ruled), np.float32)
            network = bench.trainer.fit(bench.classifier("region", bench.cache(), rows, self.region, weight))

        def in_region(features: Mapping[str, Any]) -> tf.Tensor:
            by_rule = tf.convert_to_tensor(matches(self.rules, features, layout))
            return by_rule if network is None else by_rule | (network(features) > 0)

        return in_region

    @property
    def _has_unobserved_rows(self) -> bool:
        return bool((self.open & ~self._log.outcomes.observed & ~self._log.validation).any())

    def _find_region(self, percentile: float | None) -> np.ndarray:
        log, outcomes = self._log, self._log.outcomes
        if log.blocked is not None:
            return log.blocked
        # Being shown is the sharper evidence, where the log records it.
        event = outcomes.shown if self._data.shown else outcomes.observed
        if event[~log.validation].all():
            return np.zeros(len(log), bool)
        proposed = [] if percentile else self._propose(event)
        rest = ~self._matches(proposed) | event
        if event[rest & ~log.validation].all():  # nothing is left to model: only the rules keep rows from being shown
            probability = np.full(len(log), 0.5)
        else:
            is_propensity = not self._clicks_among_shown or outcomes.shown[rest].all() and not self._data.shown
            name = "propensity" if is_propensity else "exposure"
            # A position is logged only for shown rows, and so would give away which those are.
            logits = self._cross_fit(name, rest, event, confounders=is_propensity and not self._data.shown)
            self._logits, probability = logits if is_propensity else None, expit(logits)
        if percentile:
            return regions.lowest_percentile(probability, outcomes.observed, percentile)
        self.rules = [rule for rule in proposed if regions.confirm(self._matches([rule]), event, probability, log.user)]
        region = self._matches(self.rules)
        region[rest] |= regions.empty_tail(probability[rest], event[rest])
        return region | (outcomes.logged_propensity == 0)

    def _cross_fit(self, name: str, rows: np.ndarray, label: np.ndarray, *, confounders: bool) -> np.ndarray:
        """Calibrated logits for all rows, each from the network of the other half, which cannot have memorised it."""
        bench, cache = self._bench, self._bench.cache(confounders=confounders)
        stage = bench.classifier(name, cache, rows, label, self._fit_weight)
        # Alternating within each stratum puts some of every kind of row in both halves.
        order = np.lexsort((np.random.default_rng([bench.table.config.training.seed, 2]).random(len(rows)), label, self._log.validation, rows))
        half = np.empty(len(rows), np.int8)
        half[order] = np.arange(len(rows)) % 2
        logits = np.empty(len(rows), np.float32)
        for member in (0, 1):
            network = bench.trainer.fit(replace(stage, rows=rows & (half == member), member=member))
            logits[half != member] = predict(network, cache, np.flatnonzero(half != member))
        self._epochs = bench.trainer.best_epochs[name]
        sample = spread_evenly(rows, 1_000_000)
        slope, intercept = fit_platt(label[sample], logits[sample], sample_weight=unit_mean(self._fit_weight, rows)[sample])
        return slope * logits + intercept

    def _propose(self, event: np.ndarray) -> list[Rule]:
        """Rules may use what has a readable value, except the user: no policy names single people."""
        encoder = self._bench.table.encoder
        fields = [
            index
            for index, field in enumerate(encoder.layout.fields)
            if field.name in encoder.statistics.calendar
            or ((vocabulary := encoder.vocabulary(field.name)) and not vocabulary.buckets and field.name != self._data.user)
        ]
        return propose_rules(self._bench.table.cache.restricted(encoder.layout), event, fields)

    def _matches(self, rules: list[Rule]) -> np.ndarray:
        cache = self._bench.table.cache
        return matches(rules, {"ids": cache.ids, "dense": cache.dense}, self._bench.table.encoder.layout)
