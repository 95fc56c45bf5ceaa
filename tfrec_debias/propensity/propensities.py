"""Step 1 of every method: how likely each row's label was to be observed, and where it never is."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit

from tfrec_debias.backbones import Backbone
from tfrec_debias.errors import InputError
from tfrec_debias.extrapolation.ranges import Range, Ranges
from tfrec_debias.propensity import click_model
from tfrec_debias.propensity.continuation import continued_network, learn_trend
from tfrec_debias.propensity.exposure import exposure_weights
from tfrec_debias.propensity.region import ServedRegion, find_region
from tfrec_debias.propensity.rules import Rule
from tfrec_debias.serving.scorer import Network
from tfrec_debias.training.fitter import Fitter

_LEAST_PROPENSITY = 1e-12


@dataclass(frozen=True, eq=False)
class Propensities:
    """The region, the target population and the propensity of every row. Methods can share one.

    Attributes:
        population: The rows that the predicted rate is meant for.
        population_weight: How many rows of the population each row stands for.
        observed: The rows whose label was observed.
        region: The paper's D_out: the rows with zero propensity. An observed row is never among them.
        area: The rows that lie where the region does, whether or not they were observed.
        rules: Short conditions that describe the region.
        clickable: The rows that are evidence of what gets observed: those outside the region's area.
        learned: P(label observed) by the networks alone, calibrated and out of sample; None if all open rows are.
        unconfounded: The same from the served features alone, or 1.
        floored: `learned` or the logged propensity, raised to `floor`, which is also its value in the region.
        unfloored: The same without the floor.
        clipped: The rows whose weight was limited.
        confounding: The part of a row's weight that the served features cannot explain, or 1.
        exposure_weight: A further weight from `training.exposure`, with mean 1 over the shown rows.
        ranges: Those of the numeric features.
        in_region: Tells the region in the served model.
        network: Predicts the logit of being observed from the served features; None if every open row is.
        unblocked: That logit as it is served, within the range of the network's rows and by their trend past it.
    """

    population: np.ndarray
    population_weight: np.ndarray
    observed: np.ndarray
    region: np.ndarray
    area: np.ndarray
    rules: list[Rule]
    clickable: np.ndarray
    learned: np.ndarray | None
    unconfounded: np.ndarray
    floor: float
    floored: np.ndarray
    unfloored: np.ndarray
    clipped: np.ndarray
    confounding: np.ndarray
    exposure_weight: np.ndarray | float
    ranges: Ranges
    in_region: ServedRegion
    network: Backbone | None
    unblocked: Network | None

    @cached_property
    def open(self) -> np.ndarray:
        """The paper's D_in: the population outside the region."""
        return self.population & ~self.region

    @cached_property
    def inverse(self) -> np.ndarray:
        """Each observed row's weight, and 0 for the others."""
        return self.observed * self.exposure_weight / self.floored

    def hiding(self, rows: np.ndarray) -> Self:
        """The same, as if the masked rows had never been shown."""
        return replace(
            self,
            observed=self.observed & ~rows,
            region=self.region | (rows & self.area),
            population=self.population & (self.area | ~rows),
        )


def estimate_propensities(fitter: Fitter, percentile: float | None = None) -> Propensities:
    """Finds the region, or takes it as a `percentile` of propensity, and learns the propensities outside it."""
    outcomes, training = fitter.data.outcomes, fitter.training
    observed, explored = outcomes.observed, outcomes.explored
    # What the platform chooses to show must not be learned from rows that were shown at random.
    fitter = replace(fitter, data=(data := fitter.data.hiding(explored)))
    found = find_region(fitter, percentile)
    region = found.rows & ~observed
    population = outcomes.shown | region | (not data.target.needs_click)
    population_weight, clickable = outcomes.weight / data.sampling_rate, population & ~found.rows & ~explored
    if not (clickable & observed & data.training).any():
        raise InputError("data.blocked matches every observed row. It must describe what is never shown.")

    logits = found.propensity_logits
    if logits is None and (clickable & ~observed & data.training).any():
        logits = click_model.cross_fit(fitter, click_model.PROPENSITY, clickable, observed)
    offset, is_open = click_model.sampling_offset(data), population & ~region
    learned, unconfounded = np.ones((2, len(data))) if logits is None else expit(logits + offset)
    unfloored = np.where(outcomes.logged_propensity > 0, outcomes.logged_propensity, learned)
    mean = float(np.average(unfloored[is_open], weights=population_weight[is_open]))
    if not data.target.needs_click:  # nothing but chance selected these labels
        learned, unconfounded, unfloored = (np.where(explored, mean, x) for x in (learned, unconfounded, unfloored))
    floor = max(training.propensity_floor * mean, _LEAST_PROPENSITY)
    floored = np.where(region, floor, np.maximum(unfloored, floor)).astype(np.float32)
    clipped, confounding = unfloored < floor, np.where(region, 1, np.maximum(unconfounded, floor) / floored)
    exposure_weight: np.ndarray | float = 1.0
    if exposure := training.exposure:
        exposure_weight, limited = exposure_weights(data.cache, outcomes.shown & clickable & data.training, exposure)
        clipped |= limited
        if exposure.of not in (field.name for field in data.encoder.layout.fields):
            confounding *= exposure_weight

    in_region = found.fit_served(fitter, population, population_weight, explored & observed)
    final = fitter.for_refit() if training.refit else fitter
    network = None if logits is None else click_model.fit_served(final, clickable)
    ranges = _ranges(final, clickable & outcomes.shown, population)
    return Propensities(
        population=population,
        population_weight=population_weight,
        observed=observed,
        region=region,
        area=found.rows,
        rules=found.rules,
        clickable=clickable,
        learned=None if logits is None else learned.astype(np.float32),
        unconfounded=unconfounded.astype(np.float32),
        floor=floor,
        floored=floored,
        unfloored=np.where(clickable, unfloored.clip(_LEAST_PROPENSITY), floored).astype(np.float32),
        clipped=clipped,
        confounding=confounding,
        exposure_weight=exposure_weight,
        ranges=ranges,
        in_region=in_region,
        network=network,
        unblocked=network and _continued(final, network, ranges, clickable),
    )


def _ranges(fitter: Fitter, known_rows: np.ndarray, population: np.ndarray) -> Ranges:
    """A range needs no labels, so the validation rows count for it too."""
    cache = fitter.data.features
    known = Range.of(cache, known_rows, fitter.data.time)
    logged = known | Range.of(cache, population) if (population & ~known_rows).any() else known
    return fitter.pooled("ranges", Ranges(known, logged))


def _continued(fitter: Fitter, network: Backbone, ranges: Ranges, clickable: np.ndarray) -> Network:
    data, rows, weight = fitter.data, clickable & fitter.data.training, click_model.sample_weight(fitter.data)
    ranges = ranges.with_clocks_at(data.features, rows)
    return continued_network(
        network, learn_trend(fitter, "click trend", network, ranges, rows, data.outcomes.observed, weight)
    )
