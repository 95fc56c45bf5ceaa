"""Step 1 of every method: how likely each row's label was to be observed, and where it never is."""

from dataclasses import astuple, replace
from typing import Any

import numpy as np
import yaml
from scipy.special import expit

from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.metrics import effective_sample_size, summarize
from tfrec_debias.extrapolation.ranges import Range
from tfrec_debias.extrapolation.trend import Trend
from tfrec_debias.features.table import EncodedTable
from tfrec_debias.fitting.fitter import Workbench, unit_mean
from tfrec_debias.propensity.click_model import PROPENSITY, PropensityLearner
from tfrec_debias.propensity.exposure import exposure_weights
from tfrec_debias.propensity.region import find_region, rows_matching
from tfrec_debias.propensity.rules import Rule, describe, to_sql
from tfrec_debias.training.migrations import ranges_of_format_1

_LEAST_PROPENSITY = 1e-12


class Observation:
    """The region, the target population and the propensity of every row. Methods can share one.

    Attributes:
        population: The rows that the predicted rate is meant for.
        population_weight: How many rows of the population each row stands for.
        region: The paper's D_out: the rows with zero propensity. An observed row is never among them.
        open: The paper's D_in: the rest of the population.
        clickable: The rows that are evidence of what gets observed: those outside the region's area.
        floored: P(label observed): calibrated, out of sample, and at least `floor`, in the region too.
        unfloored: The same without the floor.
        confounding: The part of a row's weight that the served features cannot explain, or 1.
        exposure_weight: A further weight from `training.exposure`, with mean 1 over the shown rows.
        known: The range of the numeric features where labels can be observed.
        logged: Their range in the whole population.
        in_region: Tells the region in the served model.
        network: Predicts the logit of being observed from the served features; None if every open row is.
        unblocked: That logit as it is served, within the range of the network's rows and by their trend past it.
    """

    def __init__(self, bench: Workbench, percentile: float | None = None) -> None:
        self._table = table = bench.table
        self.exposure_weight: np.ndarray | float = 1.0
        log, observed = table.log, table.log.outcomes.observed
        learner = PropensityLearner(bench)
        found = find_region(learner, percentile)
        self.rules, self.region = found.rules, found.rows & ~observed
        everything = not table.config.data.target.needs_click
        self.population = log.outcomes.shown | self.region | everything
        self.population_weight = log.outcomes.weight / log.sampling_rate
        self.open = self.population & ~self.region
        self.clickable = self.population & ~found.rows
        if not (self.clickable & observed & bench.training).any():
            raise InputError("data.blocked matches every observed row. It must describe what is never shown.")

        logits = found.propensity_logits
        if logits is None and (self.clickable & ~observed & bench.training).any():
            logits = learner.cross_fit(PROPENSITY, self.clickable, observed)
        learned, unconfounded = np.ones((2, len(log))) if logits is None else expit(logits + learner.offset)
        unfloored = np.where(log.outcomes.logged_propensity > 0, log.outcomes.logged_propensity, learned)
        mean = np.average(unfloored[self.open], weights=self.population_weight[self.open])
        self.floor = max(table.config.training.propensity_floor * float(mean), _LEAST_PROPENSITY)
        self.floored = np.where(self.region, self.floor, np.maximum(unfloored, self.floor)).astype(np.float32)
        self.unfloored = np.where(self.clickable, unfloored.clip(_LEAST_PROPENSITY), self.floored).astype(np.float32)
        self.clipped = unfloored < self.floor
        self.confounding = np.where(self.region, 1, np.maximum(unconfounded, self.floor) / self.floored)
        if exposure := table.config.training.exposure:
            weight, clipped = exposure_weights(
                table.cache, log.outcomes.shown & self.clickable & bench.training, exposure
            )
            self.exposure_weight, self.clipped = weight, self.clipped | clipped
            self.confounding *= weight if exposure.of in table.config.features.propensity_only else 1
        self.inverse_propensity = observed * self.exposure_weight / self.floored

        self.summary = self._summarize()
        judged = self.clickable & log.validation & (learner.weight > 0)
        if logits is not None and judged.any():
            metrics = summarize(observed[judged], learned[judged], sample_weight=self.population_weight[judged])
            self.summary["propensity_validation"] = metrics
        self._record(bench)

        self.in_region = found.fit_served(bench, self.population, self.population_weight)
        if self.in_region.unconfirmed:
            self.summary["advice"] = _how_to_confirm(self.rules, table)
        if table.config.training.refit:
            bench.trainer.begin_refit()
        self.network = None if logits is None else learner.fit_served(self.clickable)
        self._fit_ranges(bench, learner.weight)

    def _fit_ranges(self, bench: Workbench, weight: np.ndarray) -> None:
        """A range needs no labels, so the validation rows count for it too. In a warm start, so do the earlier rows."""
        cache, log, slot = bench.cache(), bench.table.log, bench.trainer.next_slot("ranges")
        rows = self.clickable & log.outcomes.shown
        self.known = self.logged = Range.of(cache, rows, log.time)
        if (self.population & ~rows).any():
            self.logged = self.known | Range.of(cache, self.population)
        earlier = slot.read_earlier() or ranges_of_format_1(bench)
        if earlier:
            self.known, self.logged = (
                self.known.after(Range(*earlier["known"])),
                self.logged | Range(*earlier["logged"]),
            )

        rows = self.clickable & bench.training
        trend, self.unblocked = Trend.flat(self.known.with_clocks_at(cache, rows), self.logged), None
        if earlier and "trend" in earlier:
            trend = replace(trend, evidence=earlier["trend"][0])
        if network := self.network:
            trend = trend.learn(network, cache, rows, log.outcomes.observed, weight)
            self.unblocked = lambda features: network(trend.known.clip(features)) + trend(features)
        slot.write({}, known=astuple(self.known), logged=astuple(self.logged), trend=[trend.evidence])

    def _summarize(self) -> dict[str, Any]:
        """The figures that show how well the observed rows cover the population."""
        table, outcomes = self._table, self._table.log.outcomes
        weight = self.population_weight.astype(np.float64) * self.population
        in_region = weight * self.region
        coverage = [in_region[rows_matching([rule], table)].sum() / max(in_region.sum(), 1e-30) for rule in self.rules]
        return {
            "population_rows": int(self.population.sum()),
            "observed_rows": int(outcomes.observed.sum()),
            "effective_sample_size": effective_sample_size(outcomes.weight * self.inverse_propensity),
            "propensity_floor": self.floor,
            "clipped_share": float(self.clipped[outcomes.observed].mean()),
            "region_share": float(in_region.sum() / weight.sum()),
            "rules": [
                {"rule": describe(rule, table.encoder), "coverage": float(share)}
                for rule, share in zip(self.rules, coverage, strict=True)
            ],
        }

    def _record(self, bench: Workbench) -> None:
        outcomes, summary = self._table.log.outcomes, self.summary
        weights = unit_mean(outcomes.weight * self.inverse_propensity, outcomes.observed)[outcomes.observed]
        values = {name: summary[name] for name in ("effective_sample_size", "clipped_share")}
        values |= {"extrapolated_share": summary["region_share"], "weight": weights}
        bench.trainer.record("propensity", {**values, "propensity": (self.floored * ~self.region)[self.population]})


def _how_to_confirm(rules: list[Rule], table: EncodedTable) -> str:
    advice = (
        "Only a lack of clicks points to this region, which may be shown and never clicked, so ctr follows the log "
        "there. If it is blocked, say so with data.shown or data.blocked, and ctr will be as if it were not."
    )
    conditions = list(filter(None, (to_sql(rule, table.encoder) for rule in rules)))
    condition = " OR ".join(f"({each})" if len(conditions) > 1 and " AND " in each else each for each in conditions)
    line = yaml.safe_dump({"blocked": condition}, allow_unicode=True, width=float("inf")).strip()
    return f"{advice} This line goes under `data`:\n  {line}" if condition else advice
