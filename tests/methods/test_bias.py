"""The default's level is right where the propensities are, and its bounds hold the truth inside the data."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import tfrec_debias as td
from tfrec_debias.methods.extradebias.level import Level

ROLES = {"click": "c", "conversion": "y", "verbose": False, "refit": False}


def confounded(rows, *, low_ctr=0.2, share=1.0):
    """In the `share` of rows with `swayed`, the position drives both labels. Every segment's true rate is 0.4."""
    random = np.random.default_rng(0)
    log = pd.DataFrame({"x": random.normal(size=rows), "top": random.random(rows) < 0.5})
    log["swayed"] = random.random(rows) < share
    log["p"] = np.where(log["swayed"], np.where(log["top"], 0.8, low_ctr), 0.5)
    log["c"] = random.random(rows) < log["p"]
    return log.assign(y=log["c"] & (random.random(rows) < np.where(log["top"], 0.6, 0.2)))


@pytest.mark.parametrize(
    ("table", "source"),
    [
        ({"rows": 100_000}, {"propensity_only": ["top"]}),
        ({"rows": 60_000, "share": 0.5}, {"propensity_only": ["top"]}),
        ({"rows": 60_000, "low_ctr": 0.015}, {"propensity": "p"}),
    ],
    ids=["everywhere", "in one segment", "below the floor"],
)
def test_the_default_removes_a_selection_bias(table, source):
    log = confounded(**table)
    scores = td.fit(log, numeric=["x"], categorical=["swayed"], **ROLES, **source).predict(log[:2_000])
    assert scores["cvr"].groupby(log["swayed"]).mean().to_numpy() == pytest.approx(0.4, abs=0.015)
    assert ((scores["lower"] < 0.4) & (scores["upper"] > 0.4)).mean() > 0.9
    assert (scores["upper"] - scores["lower"]).mean() < 0.1


def test_the_level_is_that_of_the_weighted_labels():
    label, weight = np.array([1, 0, 0, 0] * 100), np.array([3.0, 1, 1, 1] * 100)
    level = Level.fit(np.full(400, -2.0), label, weight, weight)
    assert (level.slope, level.shift, level.doubt) == pytest.approx((1, 2, 0))


def test_a_floor_that_biases_the_high_scores_is_corrected_by_score():
    random = np.random.default_rng(0)
    high, rare = random.random((2, 200_000)) < [[0.5], [0.1]]
    label = random.random(len(high)) < np.where(high, np.where(rare, 0.8, 0.4), 0.2)
    logits, floored = logit(np.where(high, 0.44, 0.2)), np.ones(len(high))
    level = Level.fit(logits, label, floored, np.where(rare, 9.0, 1))
    assert expit(level.slope * logit([0.2, 0.44]) + level.shift) == pytest.approx([0.2, 0.6], abs=0.01)


def test_a_few_rows_with_huge_weights_do_not_move_the_level():
    label, unfloored = np.arange(10_000) % 20 == 0, np.ones(10_000)
    unfloored[[0, 20]] = 1e6
    level = Level.fit(np.full(10_000, logit(0.05)), label, np.ones(10_000), unfloored)
    assert (level.slope, level.shift) == pytest.approx((1, 0))
