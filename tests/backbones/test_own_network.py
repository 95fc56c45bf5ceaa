"""A user's layer through whole runs."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias._keras import keras
from tfrec_debias.config import METHODS

LOG = td.datasets.simulate(3_000, users=60, shops=30, ctr=0.4, cvr=0.3).query("shown == 1")
FEATURES = {"categorical": ["shop_id", "segment"], "numeric": ["price", "distance_km"]}
SETTINGS = {"click": "clicked", "conversion": "ordered", **FEATURES, "max_epochs": 2, "refit": False, "verbose": False}
USER_CODE = """\
import tf_keras as keras
import tfrec_debias as td

def mlp():
    return keras.Sequential([keras.layers.Dense(units, "relu") for units in (64, 32, 16)])

models = [td.fit(log, **settings, method=method, backbone=mlp) for method in ("extradebias", "dr", "esmm")]
"""


def noisy(units=8, **options):
    layers = keras.layers
    return keras.Sequential([layers.Dense(units, **options), layers.BatchNormalization(), layers.Dropout(0.2)])


def test_a_three_layer_mlp_runs_under_three_methods_in_ten_lines():
    names = {"log": LOG, "settings": SETTINGS}
    exec(USER_CODE, names)
    assert len(USER_CODE.splitlines()) <= 10
    for model in names["models"]:
        assert model.predict(LOG)["cvr"].corr(LOG["true_cvr"]) > 0.3


@pytest.mark.long
@pytest.mark.parametrize("method", METHODS)
def test_a_layer_with_dropout_and_batch_normalization_runs_under_every_method(method):
    rates = td.fit(LOG, **SETTINGS, method=method, backbone=noisy).predict(LOG)["cvr"]
    assert rates.between(0, 1).all()
    assert rates.std() > 0


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One stage, on clicks."""
    folder = tmp_path_factory.mktemp("own")
    LOG.to_parquet(folder / "log.parquet")
    settings = {**SETTINGS, "conversion": None, "time": "ts", "backbone": {"layer": noisy, "embedding_dim": 4}}
    return td.fit(folder / "log.parquet", **settings, out=folder / "run"), settings


def test_its_config_needs_the_function_again_and_then_gives_the_same_model(run):
    model, _ = run
    with pytest.raises(td.InputError, match=r"Dropout.*a config holds no code.*backbone=make_layer"):
        td.fit(model.path / "config.yaml")
    again = td.fit(model.path / "config.yaml", backbone={"layer": lambda: noisy()}, verbose=False)
    pd.testing.assert_frame_equal(again.predict(LOG), model.predict(LOG), check_exact=True)
    penalized = {"layer": lambda: noisy(kernel_regularizer=keras.regularizers.L2(1.0))}
    other = td.fit(model.path / "config.yaml", backbone=penalized, verbose=False)
    assert not np.allclose(other.predict(LOG)["ctr"], model.predict(LOG)["ctr"], atol=1e-3)


def test_only_the_same_layers_resume_or_warm_start_it(run):
    model, settings = run
    table, wider = model.path.parent / "log.parquet", {"backbone": {"layer": lambda: noisy(9), "embedding_dim": 4}}
    later = LOG.assign(ts=LOG["ts"] + (LOG["ts"].max() - LOG["ts"].min()) * 2)
    assert td.fit(table, **settings, out=model.path, resume=True).metrics == model.metrics
    warm = td.fit(later, **settings, warm_start=model)
    assert warm.predict(LOG)["ctr"].corr(model.predict(LOG)["ctr"]) > 0.8
    for how in ({"out": model.path, "resume": True}, {"warm_start": model}):
        with pytest.raises(td.InputError, match=r"a change in backbone\.layer"):
            td.fit(table, **settings | wider, **how)


def test_a_comparison_takes_it_and_does_not_mix_two_networks(run, tmp_path):
    settings = {**run[1], "methods": ["naive"], "seeds": 1, "out": tmp_path}
    assert td.compare(LOG, **settings).tables
    with pytest.raises(td.InputError, match=r"a change in backbone\.layer"):
        td.compare(LOG, **settings | {"backbone": {"layer": lambda: noisy(9), "embedding_dim": 4}})


MODULE = """\
import tensorflow as tf
import tfrec_debias as td

class Options(td.backbones.BackboneConfig):
    heads: int = 1

@td.backbones.register("attention", Options)
class Attention(tf.keras.layers.Layer):
    def __init__(self, heads):
        super().__init__()
        self.attend, self.flatten = tf.keras.layers.MultiHeadAttention(heads, 4, dropout=0.1), tf.keras.layers.Flatten()

    def call(self, inputs):
        fields, dense = inputs
        return tf.concat([self.flatten(self.attend(fields, fields)), dense], 1)
"""
ELSEWHERE = """\
import json, sys
from pathlib import Path
import tfrec_debias as td
from tfrec_debias.serving.local.server import serving

model = td.load(sys.argv[1])
model.export("base", force=True)
with serving("m", Path("base"), "127.0.0.1", 0, 0) as ports, td.Client(f"grpc://127.0.0.1:{ports[0]}/m") as client:
    print(json.dumps([each.predict(sys.argv[2])["ctr"].tolist() for each in (model, client)]))
"""


def test_it_loads_exports_and_serves_where_its_code_is_absent(run, tmp_path):
    model, _ = run
    command = [sys.executable, "-c", ELSEWHERE, model.path, model.path.parent / "log.parquet"]
    printed = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
    np.testing.assert_allclose(json.loads(printed), [model.predict(LOG)["ctr"]] * 2, atol=1e-6)


def test_the_command_line_trains_a_module_s_network_which_this_process_then_scores_with(run, tmp_path):
    (tmp_path / "networks.py").write_text(MODULE)
    command = [sys.executable, "-m", "tfrec_debias.cli", "train", run[0].path / "config.yaml", "--out", "run"]
    options = ["--module", "networks.py", "--set", "backbone.name=attention", "--set", "backbone.heads=2"]
    subprocess.run([*command, *options], cwd=tmp_path, check=True)
    model = td.load(tmp_path / "run")
    assert model.config.backbone.name == "attention"
    assert model.predict(LOG)["ctr"].std() > 0
    assert td.load(model.export(tmp_path / "base", force=True)).evaluate(LOG)["ctr"]
    with pytest.raises(td.InputError, match=r"unknown backbone 'attention'.*--module"):
        td.fit(tmp_path / "run/config.yaml")
    with pytest.raises(td.InputError, match="'attention' is not registered"):
        td.fit(model.config, train=LOG)
