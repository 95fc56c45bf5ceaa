"""What every registered method must do, on one shared table."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit
from scipy.stats import spearmanr

from tfrec_debias.config import METHODS, ESCM2Config
from tfrec_debias.config.keywords import to_config
from tfrec_debias.config.methods import parse_method
from tfrec_debias.datasets import simulator
from tfrec_debias.features.table import encode_config
from tfrec_debias.methods.multitask import escm2_dr_losses, esmm_losses
from tfrec_debias.methods.registry import RECIPES
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.workflows.experiment import Experiment


def experiment_on(table, **settings):
    return Experiment(encode_config(to_config(table, {"refit": False, **settings})), Monitor(verbose=False))


@pytest.fixture(scope="module")
def experiment(world):
    return experiment_on(world[0], **simulator.COLUMNS)


def test_every_name_has_a_recipe():
    assert set(RECIPES) == set(METHODS)


@pytest.mark.parametrize(
    "method",
    [
        *METHODS,
        {
            "name": "extradebias",
            "teacher": {"name": "esmm", "pretrain": True},
            "lipschitz": "spectral",
            "tau": 1,
        },
        {"name": "extradebias", "teacher": "naive", "center": "midpoint", "lipschitz": "closed_form"},
        {"name": "extradebias-paper", "terms": "interpolation"},
    ],
    ids=str,
)
def test_it_learns_the_true_ranking_and_exports(experiment, world, method, tmp_path):
    trained, new = experiment.train(parse_method(method)), world[1].query("not blocked")
    scores = experiment.score(trained, new)
    assert spearmanr(scores["cvr"], new["true_cvr"]).statistic > 0.6
    assert scores["cvr"].mean() == pytest.approx(new["true_cvr"].mean(), rel=0.25)
    bounds = ["lower", "upper", "extrapolated"] * trained.config.method.name.startswith("extradebias")
    assert experiment.export(trained, tmp_path / "model").outputs == [
        "cvr",
        "ctr",
        "ctcvr",
        "propensity",
        *bounds,
    ]


def test_the_papers_loss_over_predicts_in_its_region(experiment, world):
    method = {"name": "extradebias-paper", "percentile": 16, "tau": 5}
    blocked = world[1].query("blocked")
    assert (
        experiment.score(experiment.train(parse_method(method)), blocked)["cvr"].mean() > 2 * blocked["true_cvr"].mean()
    )


def test_the_extrapolation_term_alone_is_a_poor_model(experiment, world):
    trained = experiment.train(parse_method({"name": "extradebias-paper", "terms": "extrapolation"}))
    assert spearmanr(experiment.score(trained, world[1])["cvr"], world[1]["true_cvr"]).statistic < 0.6


@pytest.fixture(scope="module")
def confounded():
    """The position drives both clicks and conversions, and the served model cannot see it."""
    random = np.random.default_rng(0)
    top = random.random(40_000) < 0.5
    log = pd.DataFrame({"x": random.normal(size=len(top)), "top": top, "p": np.where(top, 0.8, 0.2)})
    log["c"] = random.random(len(top)) < log["p"]
    log["y"] = log["c"] & (random.random(len(top)) < np.where(top, 0.6, 0.2))
    return log


@pytest.mark.parametrize("source", [{"propensity_only": ["top"]}, {"propensity": "p"}], ids=str)
def test_ips_and_dr_remove_the_bias_that_naive_has(confounded, source):
    experiment = experiment_on(confounded, click="c", conversion="y", numeric=["x"], **source)
    means = {
        name: experiment.score(experiment.train(parse_method(name)), confounded[["x"]])["cvr"].mean()
        for name in ("naive", "ips", "dr")
    }
    assert means == pytest.approx({"naive": 0.52, "ips": 0.4, "dr": 0.4}, abs=0.02)


def test_row_weights_multiply_the_propensity_weights(confounded):
    clicks = confounded[confounded["c"]].assign(w=lambda log: np.where(log["top"], 3, 1))
    experiment = experiment_on(clicks, click="c", conversion="y", numeric=["x"], propensity="p", weight="w")
    scores = experiment.score(experiment.train(parse_method("ips")), clicks)
    assert list(scores) == ["cvr"]
    assert scores["cvr"].mean() == pytest.approx(0.5, abs=0.02)


def test_labels_of_unobserved_rows_change_nothing_and_a_seed_repeats(confounded):
    log = confounded[:3_000]
    runs = []
    for table in (log, log.assign(y=log["y"] | ~log["c"])):
        experiment = experiment_on(table, click="c", conversion="y", numeric=["x"])
        runs.append(experiment.score(experiment.train(parse_method("dr")), log)["cvr"])
    np.testing.assert_array_equal(*runs)


def test_escm2_is_esmm_plus_a_risk_that_does_not_train_the_click_tower():
    logits = tf.Variable(np.random.default_rng(0).normal(size=(4, 3)), dtype=tf.float32)
    batch = {"label": [1, 0, 0, 0], "observed": [1, 1, 0, 0], "clickable": [1, 1, 1, 0], "weight": [1] * 4}
    batch = {name: tf.constant(values, tf.float32) for name, values in batch.items()}
    with tf.GradientTape(persistent=True) as tape:
        terms = escm2_dr_losses(logits, batch, ESCM2Config(name="escm2-dr"), floor=0.01)
    towers = {name: np.abs(tape.gradient(term, logits)).any(axis=0).tolist() for name, term in terms.items()}
    assert towers == {
        "click": [False, True, False],
        "joint": [True, True, False],
        "dr": [True, False, False],
        "imputation": [False, False, True],
    }
    ctr = expit(logits.numpy()[:3, 1])
    assert float(esmm_losses(logits, batch, 1.0)["click"]) == pytest.approx(-np.log(ctr[0] * ctr[1] * (1 - ctr[2])) / 4)
