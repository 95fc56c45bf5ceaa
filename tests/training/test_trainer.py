from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from tfrec_debias import TrainingError
from tfrec_debias.evaluation.metrics import log_loss
from tfrec_debias.features import encode
from tfrec_debias.fitting.fitter import Workbench
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.training.optimizers import Schedule
from tfrec_debias.training.stage import Judge
from tfrec_debias.training.trainer import Trainer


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
    bench = Workbench(table, Trainer(table.config, table.log.validation, Recorder()))
    outcomes = table.log.outcomes
    return bench, bench.classifier("clicks", bench.cache(), outcomes.observed, outcomes.label, outcomes.weight)


def test_it_stops_early_restores_the_best_weights_and_refits_as_long(setting):
    bench, stage = setting
    network, losses = bench.trainer.fit(stage), bench.trainer.monitor.losses
    held_out = np.flatnonzero(bench.trainer.held_out)
    best = int(np.argmin(losses)) + 1
    assert best < len(losses) <= best + 2
    assert log_loss(stage.judge.label[held_out], expit(bench.scores(network, held_out))) == pytest.approx(min(losses))
    assert bench.trainer.best_epochs == {"clicks": best}

    bench.trainer.begin_refit()
    refitted = bench.trainer.fit(stage)
    assert log_loss(stage.judge.label[held_out], expit(bench.scores(refitted, held_out))) < min(losses)


@pytest.mark.parametrize(("positives", "kept"), [(10, 1), (100, 2)])
def test_few_labels_keep_a_later_epoch_only_if_it_is_clearly_better(setting, positives, kept):
    bench, stage = setting
    judged = np.flatnonzero(bench.trainer.held_out)[:200]
    label = bench.mask(judged[:positives])
    # The second epoch is better by a hair, and far less than its noise.
    losses = iter([np.ones(200), 0.999 + np.resize([0.1, -0.1], 200), np.full(200, 9.0)])

    class Scripted(Judge):
        def __call__(self, logits, rows):
            return next(losses), {}

    bench.trainer.fit(replace(stage, judge=Scripted(bench.mask(judged), label, np.ones(len(label)))))
    assert bench.trainer.best_epochs == {"clicks": kept}


def test_a_reused_graph_keeps_nothing_of_the_last_network(setting):
    bench, stage = setting
    first, other, again = (bench.trainer.fit(replace(stage, member=member, epochs=1)) for member in (0, 1, 0))
    rows = np.arange(100)
    np.testing.assert_array_equal(bench.scores(first, rows), bench.scores(again, rows))
    assert not np.allclose(bench.scores(first, rows), bench.scores(other, rows))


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

    bench, stage = setting
    for rate, epochs in [(0.2, 1), (0.8, 2)]:
        network = bench.trainer.fit(replace(stage, objective=bind(towards, rate), epochs=epochs))
        assert expit(bench.scores(network, np.arange(100))).mean() == pytest.approx(rate, abs=0.02)
    assert bench.trainer.best_epochs == {"clicks": 1, "clicks (2)": 2}


def test_a_loss_that_is_not_finite_stops_the_run_and_names_its_term(setting):
    bench, stage = setting
    with pytest.raises(TrainingError, match="'broken' of the stage 'clicks'"):
        bench.trainer.fit(replace(stage, objective=lambda logits, batch: {"broken": tf.reduce_mean(logits) / 0.0}))


def test_weight_decay_is_a_gaussian_prior_on_each_id_however_often_it_occurs():
    ids = np.repeat(np.arange(4), [100, 100, 4, 4])
    frame = pd.DataFrame({"id": ids, "other": 0, "c": ids % 2})
    settings = {"click": "c", "categorical": ["id", "other"], "backbone": "mf", "weight_decay": 3 / len(frame)}
    table = encode(frame, **settings)
    bench = Workbench(table, Trainer(table.config, np.zeros(len(frame), bool), Monitor(verbose=False)))
    label, everything = table.log.outcomes.label, np.ones(len(frame), bool)
    stage = bench.classifier("clicks", bench.cache(), everything, label, np.ones(len(frame)), logistic=True)
    logits = bench.scores(bench.trainer.fit(replace(stage, epochs=60)), np.array([0, 100, 200, 204]))
    exact = LogisticRegression(C=1 / 3).fit(np.eye(4)[ids], label).decision_function(np.eye(4))
    np.testing.assert_allclose(logits, exact, atol=0.1)


def test_one_cycle_rises_for_a_tenth_and_falls_to_zero():
    schedule = Schedule(2.0, cycle_epochs=10)
    schedule.epoch_steps.assign(10)
    assert [float(schedule(step)) for step in (0, 5, 10, 55, 100)] == pytest.approx([0.08, 1.04, 2, 1, 0], abs=1e-6)


def test_adamw_with_clipping_learns_and_restarts_cleanly(setting):
    bench, stage = setting
    config = bench.table.config.replace(training={"optimizer": "adamw", "clip_norm": 5, "max_epochs": 2})
    trainer = Trainer(config, bench.trainer.held_out, Monitor(verbose=False))
    first, again = (bench.scores(trainer.fit(replace(stage, epochs=1)), np.arange(4_000)) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert log_loss(stage.judge.label, expit(first)) < 0.62
