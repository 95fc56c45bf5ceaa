from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from tfrec_debias import TrainingError
from tfrec_debias.config import TrainingConfig
from tfrec_debias.config.model import DCNConfig
from tfrec_debias.evaluation.metrics import log_loss
from tfrec_debias.features import encode
from tfrec_debias.features.layout import Layout
from tfrec_debias.training.data import TrainingData
from tfrec_debias.training.fitter import Fitter
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.training.optimizers import Schedule, default_settings, one_cycle
from tfrec_debias.training.stage import Validator


class Recorder(Monitor):
    def __init__(self):
        super().__init__(verbose=False)
        self.losses = []

    def record(self, run, values, step=0):
        self.losses += [values["validation/log_loss"]] if "validation/log_loss" in values else []


@pytest.fixture
def setting():
    """Ids of pure noise, which overfit from the second epoch on."""
    random = np.random.default_rng(0)
    x = random.normal(size=4_000)
    frame = pd.DataFrame({"x": x, "id": random.integers(1_000, size=4_000), "c": random.random(4_000) < expit(x)})
    table = encode(frame, click="c", numeric=["x"], categorical=["id"])
    fitter = Fitter(TrainingData.of(table), table.config.training, table.config.backbone, Recorder())
    outcomes = table.log.outcomes
    return fitter, fitter.classifier("clicks", fitter.data.features, outcomes.observed, outcomes.label, outcomes.weight)


def test_it_stops_early_restores_the_best_weights_and_refits_as_long(setting):
    fitter, stage = setting
    network, losses = fitter.fit(stage), fitter.monitor.losses
    held_out = np.flatnonzero(fitter.data.held_out)
    best = int(np.argmin(losses)) + 1
    assert best < len(losses) <= best + 2
    assert log_loss(stage.validator.label[held_out], expit(fitter.data.scores(network, held_out))) == pytest.approx(
        min(losses)
    )
    assert fitter.epochs == {"clicks": best}

    refitted = fitter.for_refit().fit(stage)
    assert log_loss(stage.validator.label[held_out], expit(fitter.data.scores(refitted, held_out))) < min(losses)


@pytest.mark.parametrize(("positives", "kept"), [(10, 1), (100, 2)])
def test_few_labels_keep_a_later_epoch_only_if_it_is_clearly_better(setting, positives, kept):
    fitter, stage = setting
    judged = np.flatnonzero(fitter.data.held_out)[:200]
    label = fitter.data.mask(judged[:positives])
    # The second epoch is better by a hair, and far less than its noise.
    losses = iter([np.ones(200), 0.999 + np.resize([0.1, -0.1], 200), np.full(200, 9.0)])

    class Scripted(Validator):
        def __call__(self, logits, rows):
            return next(losses), {}

    fitter.fit(replace(stage, validator=Scripted(fitter.data.mask(judged), label, np.ones(len(label)))))
    assert fitter.epochs == {"clicks": kept}


def test_a_reused_graph_keeps_nothing_of_the_last_network(setting):
    fitter, stage = setting
    first, other, again = (fitter.fit(replace(stage, member=member, epochs=1)) for member in (0, 1, 0))
    rows = np.arange(100)
    np.testing.assert_array_equal(fitter.data.scores(first, rows), fitter.data.scores(again, rows))
    assert not np.allclose(fitter.data.scores(first, rows), fitter.data.scores(other, rows))


@pytest.mark.parametrize(
    "bind",
    [
        lambda function, rate: lambda *inputs: function(*inputs, rate),
        lambda function, rate: partial(function, rate=rate),
    ],
)
def test_two_stages_of_one_name_each_have_their_own_objective_and_epochs(setting, bind):
    def towards(logits, batch, rate):
        return {"loss": tf.reduce_mean(tf.square(logits - logit(rate)))}

    fitter, stage = setting
    for rate, epochs in [(0.2, 1), (0.8, 2)]:
        network = fitter.fit(replace(stage, objective=bind(towards, rate), epochs=epochs))
        assert expit(fitter.data.scores(network, np.arange(100))).mean() == pytest.approx(rate, abs=0.02)
    assert fitter.epochs == {"clicks": 1, "clicks (2)": 2}


def test_a_loss_that_is_not_finite_stops_the_run_and_names_its_term(setting):
    fitter, stage = setting
    with pytest.raises(TrainingError, match="'broken' of the stage 'clicks'"):
        fitter.fit(replace(stage, objective=lambda logits, batch: {"broken": tf.reduce_mean(logits) / 0.0}))


def test_weight_decay_is_a_gaussian_prior_on_each_id_however_often_it_occurs():
    ids = np.repeat(np.arange(4), [100, 100, 4, 4])
    frame = pd.DataFrame({"id": ids, "other": 0, "c": ids % 2})
    settings = {"click": "c", "categorical": ["id", "other"], "backbone": "mf", "weight_decay": 3 / len(frame)}
    table = encode(frame, **settings)
    fitter = Fitter(TrainingData.of(table).for_refit(), table.config.training, table.config.backbone, Recorder())
    label, everything = table.log.outcomes.label, np.ones(len(frame), bool)
    stage = fitter.classifier("clicks", fitter.data.features, everything, label, np.ones(len(frame)), logistic=True)
    logits = fitter.data.scores(fitter.fit(replace(stage, epochs=60)), np.array([0, 100, 200, 204]))
    exact = LogisticRegression(alpha=3).fit(np.eye(4)[ids], label).decision_function(np.eye(4))
    np.testing.assert_allclose(logits, exact, atol=0.1)


def test_the_default_learning_rate_falls_for_a_wide_network_and_a_given_one_stands():
    def learning_rate(inputs, **given):
        layout = Layout((), computed=("x",) * inputs)
        return default_settings(TrainingConfig(**given), DCNConfig(), layout, 1).learning_rate

    assert [learning_rate(inputs) for inputs in (10, 300, 900)] == pytest.approx([0.015, 0.015, 0.005])
    assert learning_rate(900, learning_rate=0.1) == 0.1


def test_one_cycle_rises_for_a_tenth_and_falls_to_zero():
    schedule = Schedule(None, one_cycle)
    schedule.restart(2.0, 1, period=100)
    assert [float(schedule(step)) for step in (0, 5, 10, 55, 99.99)] == pytest.approx([0.08, 1.04, 2, 1, 0], abs=1e-6)


def test_adamw_with_clipping_learns_and_restarts_cleanly(setting):
    fitter, stage = setting
    fitter = replace(fitter, training=TrainingConfig(optimizer="adamw", clip_norm=5, max_epochs=2))
    first, again = (fitter.data.scores(fitter.fit(replace(stage, epochs=1)), np.arange(4_000)) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert log_loss(stage.validator.label, expit(first)) < 0.62
