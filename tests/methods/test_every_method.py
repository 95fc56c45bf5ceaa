"""What every registered method must do: with DCN on an impression log, and with MF on a rating table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from tfrec_debias import InputError
from tfrec_debias.config import METHODS
from tfrec_debias.config.keywords import to_config
from tfrec_debias.config.methods import parse_method
from tfrec_debias.datasets import simulator
from tfrec_debias.features.table import encode_config
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.workflows.training.train import export_model
from tfrec_debias.workflows.training.training_run import TrainingRun


def encode(table, **settings):
    return encode_config(to_config(table, {"refit": False, **settings}))


def training_on(table, **settings):
    return TrainingRun.start(encode(table, **settings), Monitor(verbose=False))


@pytest.fixture(scope="module")
def training(world):
    return training_on(world[0], **simulator.COLUMNS, max_epochs=1)


@pytest.mark.parametrize(
    "method",
    [
        *METHODS,
        {
            "name": "extradebias",
            "teacher": {"name": "esmm", "pretrain": "all"},
            "lipschitz": "spectral",
            "tau": 1,
        },
        {
            "name": "extradebias",
            "teacher": {"name": "dr-jl", "pretrain": True},
            "center": "midpoint",
            "lipschitz": "closed_form",
        },
        {"name": "extradebias", "teacher": {"name": "stack", "bases": ["ips", {"name": "catboost", "max_trees": 40}]}},
        {"name": "extradebias-paper", "terms": "interpolation"},
    ],
    ids=str,
)
def test_it_learns_the_true_ranking_and_exports(training, world, method, tmp_path):
    trained, new = training.train(parse_method(method)), world[1].query("not blocked")
    scores = training.score(trained, new)
    assert spearmanr(scores["cvr"], new["true_cvr"]).statistic > 0.6
    assert scores["cvr"].mean() == pytest.approx(new["true_cvr"].mean(), rel=0.25)
    bounds = ["lower", "upper", "extrapolated"] * trained.config.method.name.startswith("extradebias")
    assert export_model(training.table, trained, tmp_path / "model").outputs == [
        "cvr",
        "ctr",
        "ctcvr",
        "propensity",
        *bounds,
        "ctr_unblocked",
    ]


@pytest.fixture(scope="module")
def twins():
    """All pairs of a sparse rating table, and two trainings on it that differ in the unobserved rows' labels.

    Some pairs have propensity 0, there is no floor, and most batches of eight rows hold no rating.
    """
    random = np.random.default_rng(0)
    pairs = pd.DataFrame({"u": np.arange(600) // 20, "i": np.arange(600) % 20})
    pairs["p"] = np.where(pairs["i"] < 4, 0, np.where(pairs["i"] % 2, 0.05, 0.15))
    pairs["rated"], pairs["y"] = random.random(600) < pairs["p"], random.random(600) < 0.4
    roles = {"conversion": "y", "shown": "rated", "propensity": "p", "user": "u", "categorical": ["u", "i"]}
    table = encode(pairs, **roles, backbone="mf", batch_size=8, max_epochs=1, propensity_floor=0, min_count=1)
    outcomes = replace(table.log.outcomes, label=table.log.outcomes.label | ~table.log.outcomes.observed)
    poisoned = replace(table, log=replace(table.log, outcomes=outcomes))
    return pairs, [TrainingRun.start(twin, Monitor(verbose=False)) for twin in (table, poisoned)]


@pytest.mark.parametrize("method", [name for name in METHODS if name != "stack"])  # it needs more labels
def test_it_is_finite_repeats_by_seed_and_ignores_unobserved_labels(twins, method):
    pairs, trainings = twins
    first, second = (training.score(training.train(parse_method(method)), pairs) for training in trainings)
    assert trainings[0].propensities().region.sum() >= 120
    assert all(((scores >= 0) & (scores <= 1)).all() for scores in first.values())
    assert first["cvr"].std() > 0
    np.testing.assert_equal(first, second)


def test_the_papers_loss_over_predicts_in_its_region(training, world):
    method = {"name": "extradebias-paper", "percentile": 16, "tau": 5}
    blocked = world[1].query("blocked")
    assert training.score(training.train(parse_method(method)), blocked)["cvr"].mean() > 2 * blocked["true_cvr"].mean()


def test_the_extrapolation_term_alone_is_a_poor_model(training, world):
    trained = training.train(parse_method({"name": "extradebias-paper", "terms": "extrapolation"}))
    assert spearmanr(training.score(trained, world[1])["cvr"], world[1]["true_cvr"]).statistic < 0.6


def test_a_percentile_finds_no_region_where_every_row_is_observed(world):
    clicks = training_on(world[0][:2_000], click="clicked", categorical=["tier"], max_epochs=1)
    assert clicks.train(parse_method("extradebias-paper")).metrics["overlap"]["region_share"] == 0


def test_a_teacher_that_was_just_trained_is_reused_and_changes_nothing(training, world):
    method = parse_method({"name": "extradebias", "teacher": "snips"})
    teacher, reused = training.train(method.teacher), training.train(method)
    training.train(parse_method("naive"))
    fresh = training.train(method)
    networks = [each.scorer.predictor.teacher.networks for each in (reused, fresh)]
    assert networks[0] is teacher.scorer.predictor is not networks[1]
    assert reused.metrics == fresh.metrics


def test_dib_ships_only_the_unbiased_network(training):
    (member,) = training.train(parse_method("dib")).scorer.predictor.members
    (naive,) = training.train(parse_method("naive")).scorer.predictor.members
    assert member.count_params() == naive.count_params()


@pytest.fixture(scope="module")
def confounded():
    """The position drives both clicks and conversions, and the served model cannot see it."""
    random = np.random.default_rng(0)
    top = random.random(40_000) < 0.5
    log = pd.DataFrame({"x": random.normal(size=len(top)), "top": top, "p": np.where(top, 0.8, 0.2)})
    log["c"] = random.random(len(top)) < log["p"]
    log["y"] = log["c"] & (random.random(len(top)) < np.where(top, 0.6, 0.2))
    return log


@pytest.mark.parametrize(
    ("source", "methods"),
    [
        ({"propensity_only": ["top"]}, ["ips", "snips", "asips", "dr", "dr-jl", "tdr-jl", "stabledr", "dce-dr"]),
        ({"propensity": "p"}, ["ips", "dr-mse"]),
    ],
    ids=["learned", "logged"],
)
def test_propensities_remove_the_bias_that_naive_has(confounded, source, methods):
    training = training_on(confounded, click="c", conversion="y", numeric=["x"], max_epochs=1, **source)
    means = {
        name: training.score(training.train(parse_method(name)), confounded[["x"]])["cvr"].mean()
        for name in ["naive", "extradebias", *methods]
    }
    assert means == pytest.approx({"naive": 0.52, **dict.fromkeys(["extradebias", *methods], 0.4)}, abs=0.02)


@pytest.fixture(scope="module")
def clicks_alone(confounded):
    clicks = confounded[confounded["c"]].assign(w=lambda log: np.where(log["top"], 3, 1))
    return training_on(clicks, click="c", conversion="y", numeric=["x"], propensity="p", weight="w")


@pytest.mark.parametrize("method", ["ips", {"name": "ips", "weight_power": 0.5}, "extradebias"], ids=str)
def test_row_weights_multiply_the_propensity_weights(clicks_alone, confounded, method):
    scores = clicks_alone.score(clicks_alone.train(parse_method(method)), confounded)
    assert list(scores) == ["cvr", *["lower", "upper", "extrapolated"] * (method == "extradebias")]
    assert scores["cvr"].mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("method", [name for name in METHODS if "dr" in name] + ["cvib", "esmm", "ips-v2", "akbips"])
def test_a_method_that_needs_unobserved_rows_refuses_a_table_without_them(clicks_alone, method):
    with pytest.raises(InputError, match=f"{method} learns from rows whose label could have been observed"):
        clicks_alone.train(parse_method(method))
