"""The networks that predict which rows are observed."""

from dataclasses import replace

import numpy as np

from tfrec_debias.backbones import Backbone
from tfrec_debias.evaluation.calibration import fit_intercept, fit_platt
from tfrec_debias.features.cache import Cache, spread_evenly
from tfrec_debias.features.layout import Layout
from tfrec_debias.fitting.fitter import Workbench, unit_mean
from tfrec_debias.training.prediction import predict

PROPENSITY, EXPOSURE = "propensity", "exposure"
"""The stages that predict whether a row's label is observed, and whether the row is shown."""
_CALIBRATION_ROWS = 500_000


class PropensityLearner:
    """The rows that are not observed may be a sample: of those without a click, or of those never shown.

    The networks see that sample as it is, and `offset` corrects their logits for it.
    """

    def __init__(self, bench: Workbench) -> None:
        self.bench, log = bench, bench.table.log
        self._target = bench.table.config.data.target
        rate = 1.0 if self._target.needs_click else log.candidate_rate
        self.offset = float(np.log(rate * log.unobserved_rate))
        self.weight = np.where(log.outcomes.shown | log.candidate, 1, np.float32(rate)) * log.outcomes.weight
        self._logistic = bench.table.config.training.propensity_model == "logistic"
        self._epochs: int | None = None

    def cross_fit(self, name: str, rows: np.ndarray, label: np.ndarray) -> np.ndarray:
        """Calibrated logits for all rows, each from the other half's network, which cannot have memorised it.

        Returns [2, rows]: the logits from all features, and those with the `propensity_only` features hidden.
        """
        # A position is logged only for shown rows, so a network that predicts those must not see it.
        predicts_shown = name == EXPOSURE or (not self._target.needs_click and self.bench.table.config.data.shown)
        bench, cache = self.bench, self.bench.cache(confounders=not predicts_shown)
        stage = bench.classifier(name, cache, rows, label, self.weight, logistic=self._logistic)
        half = self._halves(label, bench.training, rows)
        logits, blind = np.empty((2, len(rows)), np.float32), _without_confounders(cache, bench.table.encoder.layout)
        for member in (0, 1):
            network = bench.trainer.fit(replace(stage, rows=rows & (half == member), member=member))
            others = np.flatnonzero(half != member)
            logits[:, others] = predict(network, cache, others)
            if cache.layout != bench.table.encoder.layout:
                logits[1, others] = predict(network, blind, others)
        self._epochs = bench.trainer.best_epochs[name]
        sample = spread_evenly(rows, _CALIBRATION_ROWS)
        weight = unit_mean(self.weight, rows)[sample]
        slope, intercept = fit_platt(label[sample], logits[0, sample], sample_weight=weight)
        return slope * logits + intercept

    def fit_served(self, rows: np.ndarray) -> Backbone:
        """One network on all of `rows` and on the served features only, in place of the two halves."""
        bench, label = self.bench, self.bench.table.log.outcomes.observed
        name = "ctr" if self._target.needs_click else "shown"
        stage = bench.classifier(name, bench.cache(), rows, label, self.weight, logistic=self._logistic)
        network = bench.trainer.fit(replace(stage, epochs=self._epochs))
        sample = spread_evenly(rows & bench.training & (self.weight > 0), _CALIBRATION_ROWS)
        shift = fit_intercept(label[sample], bench.scores(network, sample), sample_weight=self.weight[sample])
        network.bias.assign_add([shift + self.offset])
        return network

    def _halves(self, *strata: np.ndarray) -> np.ndarray:
        """Alternates within each stratum, so that both halves get some of every kind of row."""
        draws = np.random.default_rng([self.bench.table.config.training.seed, 8]).random(len(self.weight))
        half = np.empty(len(draws), np.int8)
        stratum = np.packbits(strata, axis=0)[0]  # a whole number, so that the draws only shuffle within it
        half[np.argsort(stratum + draws)] = np.arange(len(draws)) % 2
        return half


def _without_confounders(cache: Cache, served: Layout) -> Cache:
    """A view in which the fields after the `served` ones read as unknown."""
    highest = np.full(cache.layout.slots, cache.layout.table_rows) if cache.highest_ids is None else cache.highest_ids
    return replace(cache, highest_ids=np.append(highest[: served.slots], cache.layout.unknown_ids[served.slots :]))
