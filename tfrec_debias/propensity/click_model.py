"""The networks that predict which rows are observed."""

from dataclasses import replace

import numpy as np

from tfrec_debias.backbones import Backbone
from tfrec_debias.evaluation.calibration import fit_intercept, fit_platt
from tfrec_debias.features.cache import Cache, spread_evenly
from tfrec_debias.features.layout import Layout
from tfrec_debias.training.data import TrainingData
from tfrec_debias.training.fitter import Fitter
from tfrec_debias.training.prediction import predict
from tfrec_debias.training.stage import Stage

PROPENSITY, EXPOSURE = "propensity", "exposure"
"""The stages that predict whether a row's label is observed, and whether the row is shown."""
_CALIBRATION_ROWS = 500_000


def sample_weight(data: TrainingData) -> np.ndarray:
    """The unobserved rows may be a sample. These networks see it as it is, and `sampling_offset` corrects for it."""
    return np.where(data.outcomes.shown | data.candidate, 1, np.float32(_unshown_rate(data))) * data.outcomes.weight


def sampling_offset(data: TrainingData) -> float:
    """What turns a logit on the sampled rows into one on all rows."""
    return float(np.log(_unshown_rate(data) * data.unobserved_rate))


def cross_fit(fitter: Fitter, name: str, rows: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Calibrated logits for all rows, each from the other half's network, which cannot have memorised it.

    Returns [2, rows]: the logits from all features, and those with the `propensity_only` features hidden.
    """
    data = fitter.data
    # A position is logged only for shown rows, so a network that predicts those must not see it.
    predicts_shown = name == EXPOSURE or (not data.target.needs_click and data.logs_shown)
    cache = data.features if predicts_shown else data.features_with_confounders
    stage, half = _stage(fitter, name, cache, rows, label), _halves(fitter.training.seed, label, data.training, rows)
    logits, blind = np.empty((2, len(rows)), np.float32), _without_confounders(cache, data.encoder.layout)
    for member in (0, 1):
        title = f"{name} model, half {member + 1} of 2"
        network = fitter.fit(replace(stage, rows=rows & (half == member), member=member, title=title))
        others = np.flatnonzero(half != member)
        logits[:, others] = predict(network, cache, others)
        if cache.layout != data.encoder.layout:
            logits[1, others] = predict(network, blind, others)
    sample = spread_evenly(rows, _CALIBRATION_ROWS)
    slope, intercept = fit_platt(label[sample], logits[0, sample], sample_weight=stage.columns["weight"][sample])
    return slope * logits + intercept


def fit_served(fitter: Fitter, rows: np.ndarray) -> Backbone:
    """One network on all of `rows` and on the served features only, in place of the two halves."""
    data, label, weight = fitter.data, fitter.data.outcomes.observed, sample_weight(fitter.data)
    name, title = ("ctr", "click model") if data.target.needs_click else ("shown", "model of what is shown")
    stage = _stage(fitter, name, data.features, rows, label)
    network = fitter.fit(replace(stage, epochs=fitter.epochs[PROPENSITY], title=title))
    sample = spread_evenly(rows & data.training & (weight > 0), _CALIBRATION_ROWS)
    shift = fit_intercept(label[sample], data.scores(network, sample), sample_weight=weight[sample])
    network.bias.assign_add([shift + sampling_offset(data)])
    return network


def _unshown_rate(data: TrainingData) -> float:
    return 1.0 if data.target.needs_click else data.candidate_rate


def _stage(fitter: Fitter, name: str, cache: Cache, rows: np.ndarray, label: np.ndarray) -> Stage:
    logistic = fitter.training.propensity_model == "logistic"
    return fitter.classifier(name, cache, rows, label, sample_weight(fitter.data), logistic=logistic)


def _halves(seed: int, *strata: np.ndarray) -> np.ndarray:
    """Alternates within each stratum, so that both halves get some of every kind of row."""
    draws = np.random.default_rng([seed, 8]).random(len(strata[0]))
    half = np.empty(len(draws), np.int8)
    stratum = np.packbits(strata, axis=0)[0]  # a whole number, so that the draws only shuffle within it
    half[np.argsort(stratum + draws)] = np.arange(len(draws)) % 2
    return half


def _without_confounders(cache: Cache, served: Layout) -> Cache:
    """A view in which the fields after the `served` ones read as unknown."""
    highest = np.full(cache.layout.slots, cache.layout.table_rows) if cache.highest_ids is None else cache.highest_ids
    return replace(cache, highest_ids=np.append(highest[: served.slots], cache.layout.unknown_ids[served.slots :]))
