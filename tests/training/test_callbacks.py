import numpy as np
import pandas as pd
import pytest
import tf_keras as keras
from scipy.special import expit

import tfrec_debias as td

random = np.random.default_rng(0)
LOG = pd.DataFrame({"x": random.normal(size=2_000), "id": random.integers(5, size=2_000)})
LOG["c"] = random.random(2_000) < expit(2 * LOG["x"] + LOG["id"] - 2)
ROLES = {"click": "c", "numeric": ["x"], "categorical": ["id"], "verbose": False}


class Constant(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, value):
        self.value = value

    def __call__(self, step):
        return self.value

    def get_config(self):
        return {"value": self.value}


def test_a_callback_sees_each_stage_once_with_its_validation_metrics_and_changes_nothing(tmp_path):
    events = []

    class Spy(keras.callbacks.Callback):
        def on_train_begin(self, logs):
            events.append(self.model.stage)

        def on_epoch_end(self, epoch, logs):
            events.append((epoch, logs.get("val_loss"), logs["loss"] == logs["loss/cross_entropy"]))

    settings = ROLES | {"max_epochs": 2, "checkpoint_seconds": 0}
    stock = [keras.callbacks.CSVLogger(tmp_path / "log.csv"), keras.callbacks.TensorBoard(tmp_path / "board")]
    model = td.fit(LOG, **settings, callbacks=[Spy(), *stock])
    first = [(epoch, each["log_loss"], True) for epoch, each in enumerate(model.metrics["curves"]["naive"])]
    refit = [(epoch, None, True) for epoch in range(model.metrics["epochs"]["naive"])]
    assert events == ["naive", *first, "naive", *refit]
    assert "loss" in pd.read_csv(tmp_path / "log.csv")
    pd.testing.assert_frame_equal(model.predict(LOG), td.fit(LOG, **settings).predict(LOG))


def test_a_callback_can_stop_a_stage_in_mid_epoch_and_its_weights_are_kept():
    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            self.model.stop_training = batch == 9

    model = td.fit(LOG, **ROLES, callbacks=[Stop()])
    assert len(model.metrics["curves"]["naive"]) == 1
    assert model.evaluate(LOG)["ctr"]["shown"]["auc"] > 0.8


@pytest.mark.parametrize("optimizer", ["adagrad_adam", "adamw"])
def test_a_callback_sets_the_learning_rate(optimizer):
    settings = ROLES | {"optimizer": optimizer, "max_epochs": 1, "refit": False}
    by_callback = td.fit(LOG, **settings, callbacks=[keras.callbacks.LearningRateScheduler(lambda epoch: 0.001)])
    pd.testing.assert_frame_equal(by_callback.predict(LOG), td.fit(LOG, **settings, learning_rate=0.001).predict(LOG))


def test_schedules_set_both_learning_rates_and_are_stored_in_the_config():
    stock = keras.optimizers.schedules.CosineDecay(0.01, 100)
    model = td.fit(LOG, **ROLES, learning_rate=stock, embedding_learning_rate=Constant(0.3), max_epochs=1)
    stored = td.Config.load(model.path / "config.yaml").training
    assert (stored.learning_rate.class_name, stored.learning_rate.config["decay_steps"]) == ("CosineDecay", 100)
    as_in_yaml = {"class_name": "CosineDecay", "config": {"initial_learning_rate": 0.01, "decay_steps": 100}}
    same = td.fit(LOG, **ROLES, learning_rate=as_in_yaml, max_epochs=1)
    pd.testing.assert_frame_equal(model.predict(LOG), same.predict(LOG))
    frozen = td.fit(LOG, **ROLES, learning_rate=Constant(0.0), embedding_learning_rate=Constant(0.0), max_epochs=1)
    assert frozen.predict(LOG)["ctr"].std() < 0.01 < 0.1 < model.predict(LOG)["ctr"].std()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"callbacks": [print]}, "list of Keras 2 callbacks"),
        ({"learning_rate": lambda step: 0.1}, "LearningRateSchedule with get_config"),
        ({"learning_rate": {"class_name": "Cosine"}}, "schedule 'Cosine' cannot be built"),
        ({"learning_rate": -1}, "learning_rate.*greater than 0"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(td.InputError, match=message):
        td.fit(LOG, **ROLES, **settings)
