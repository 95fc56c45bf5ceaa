import os
import signal

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrec_debias as td
from tfrec_debias.datasets import simulator
from tfrec_debias.training.callback import StageCallback

LOG = simulator.simulate(3_000, users=60, shops=30, ctr=0.4, cvr=0.3)
ROLES = {**simulator.COLUMNS, "verbose": False, "max_epochs": 3}


@pytest.fixture
def steps(monkeypatch):
    """Lists the stage of each training step, and sends SIGINT at the steps in `steps.stops`."""

    class Steps(list):
        stops = ()

    def counted(self, *arguments):
        taken.append(self.stage.label)
        if len(taken) in taken.stops:
            os.kill(os.getpid(), signal.SIGINT)
        after_step(self, *arguments)

    taken, after_step, handler = (
        Steps(),
        StageCallback.on_train_batch_end,
        signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    monkeypatch.setattr(StageCallback, "on_train_batch_end", counted)
    yield taken
    signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({"method": {"teacher": {"members": 2}}}, [0.5, 0.95]),
        ({"conversion": None, "backbone": {"name": "ncf", "hidden_units": [8]}, "optimizer": "adamw"}, [0.3]),
    ],
    ids=["extradebias", "dropout and adamw"],
)
def test_an_interrupted_run_repeats_no_step_and_ends_as_an_unbroken_one(tmp_path, steps, settings, shares):
    unbroken = td.fit(LOG, out=tmp_path / "unbroken", **ROLES | settings)
    expected = list(steps)
    steps.clear()
    steps.stops = [int(share * len(expected)) for share in shares]
    for stop in steps.stops:
        with pytest.raises(KeyboardInterrupt):
            td.fit(LOG, out=tmp_path / "run", resume=True, **ROLES | settings)
        assert len(steps) == stop
    with pytest.raises(td.InputError, match=r"change in the contents of data.train\."):
        td.fit(LOG[1:], out=tmp_path / "run", resume=True, **ROLES | settings)
    for _ in ("to the end", "with nothing left to do"):
        resumed = td.fit(LOG, out=tmp_path / "run", resume=True, **ROLES | settings)
        assert steps == expected
    pd.testing.assert_frame_equal(resumed.predict(LOG), unbroken.predict(LOG), atol=1e-6)
    assert resumed.metrics["epochs"] == unbroken.metrics["epochs"]
    assert not (tmp_path / "run/checkpoints").exists()


def test_a_full_disk_leaves_the_earlier_run_whole_and_the_new_one_resumable(tmp_path, monkeypatch):
    settings = ROLES | {
        "conversion": None,
        "out": tmp_path,
        "method": {"name": "catboost", "depth": 3, "max_trees": 20},
    }
    before = td.fit(LOG, **settings).predict(LOG)

    def full(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("tensorflow.saved_model.save", lambda *_, **__: full())
        td.fit(LOG, overwrite=True, **settings)
    pd.testing.assert_frame_equal(td.load(tmp_path).predict(LOG), before)
    monkeypatch.setattr("catboost.CatBoostClassifier.fit", full)
    np.testing.assert_array_equal(td.fit(LOG, resume=True, **settings).predict(LOG), before)
