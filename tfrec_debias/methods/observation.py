"""Step 1 of every method: how likely each row's label was to be observed, and where it never is."""

from typing import Any

import numpy as np
from scipy.special import expit

from tfrec_debias.config import Task
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.metrics import effective_sample_size, summarize
from tfrec_debias.extrapolation.rules import describe
from tfrec_debias.methods.exposure import exposure_weights
from tfrec_debias.methods.propensity import PROPENSITY, PropensityLearner
from tfrec_debias.methods.region import find_region, rows_matching
from tfrec_debias.methods.workbench import Workbench, unit_mean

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
        exposure_weight: A further weight from `training.exposure`, with mean 1 over the shown rows.
        in_region: Tells the region in the served model.
        network: Gives the served model's logit of being observed; None if every open row is.
    """

    def __init__(self, bench: Workbench, percentile: float | None = None) -> None:
        self._table = table = bench.table
        self.exposure_weight: np.ndarray | float = 1.0
        log, observed = table.log, table.log.outcomes.observed
        learner = PropensityLearner(bench)
        found = find_region(learner, percentile)
        self.rules, self.region = found.rules, found.rows & ~observed
        everything = table.config.data.task is not Task.CONVERSIONS
        self.population = log.outcomes.shown | self.region | everything
        self.population_weight = log.outcomes.weight / log.sampling_rate
        self.open = self.population & ~self.region
        self.clickable = self.population & ~found.rows
        if not (self.clickable & observed & bench.training).any():
            raise InputError("data.blocked matches every observed row. It must describe what is never shown.")

        logits = found.propensity_logits
        if logits is None and (self.clickable & ~observed & bench.training).any():
            logits = learner.cross_fit(PROPENSITY, self.clickable, observed)
        learned = np.ones(len(log)) if logits is None else expit(logits + learner.offset)
        unclipped = np.where(log.outcomes.logged_propensity > 0, log.outcomes.logged_propensity, learned)
        mean = np.average(unclipped[self.open], weights=self.population_weight[self.open])
        self.floor = max(table.config.training.propensity_floor * float(mean), _LEAST_PROPENSITY)
        self.floored = np.where(self.region, self.floor, np.maximum(unclipped, self.floor)).astype(np.float32)
        self.clipped = unclipped < self.floor
        if exposure := table.config.training.exposure:
            weight, clipped = exposure_weights(
                table.cache, log.outcomes.shown & self.clickable & bench.training, exposure
            )
            self.exposure_weight, self.clipped = weight, self.clipped | clipped
        self.inverse_propensity = observed * self.exposure_weight / self.floored

        self.summary = self._summarize()
        judged = self.clickable & log.validation & (learner.weight > 0)
        if logits is not None and judged.any():
            metrics = summarize(observed[judged], learned[judged], sample_weight=self.population_weight[judged])
            self.summary["propensity_validation"] = metrics
        self._record(bench)

        self.in_region = found.fit_served(bench, self.population)
        if table.config.training.refit:
            bench.trainer.begin_refit()
        self.network = None if logits is None else learner.fit_served(self.clickable)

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
