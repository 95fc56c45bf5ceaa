import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import tfrec_debias as td
from tfrec_debias.config.methods import parse_method
from tfrec_debias.config.model import Exposure
from tfrec_debias.features import encode
from tfrec_debias.methods.stack import fit_meta
from tfrec_debias.propensity.exposure import exposure_weights
from tfrec_debias.stacking import boosting

ROLES = {
    "click": "c",
    "time": "t",
    "user": "u",
    "item": "i",
    "categorical": ["u", "i", "slot"],
    "numeric": ["x"],
    "calendar": ["hour"],
    "cyclic": True,
    "rates": [["u", "hour"], ["i"]],
    "screened_crosses": 1,
    "exposure": {"of": "slot", "given": ["hour"]},
    "verbose": False,
}
STACK = {"name": "stack", "bases": ["snips", {"name": "catboost", "depth": 4, "learning_rate": 0.2, "patience": 10}]}


def clicks(seed, signal=1, rows=8_000):
    random = np.random.default_rng(seed)
    log = pd.DataFrame(random.integers([300, 40, 3], size=(rows, 3)), columns=["u", "i", "slot"])
    log["t"], log["x"] = 1_700_000_000 + random.integers(800_000, size=rows), random.normal(size=rows)
    return log.assign(c=random.random(rows) < expit(signal * (np.sin(log["i"]) + (log["x"] > 0)) - 1))


def test_the_stack_is_one_graph_that_needs_neither_catboost_nor_this_package_nor_any_test_label(tmp_path):
    test = clicks(1)
    model = td.fit(clicks(0), method=STACK, test=test, calibrate=True, out=tmp_path / "run", **ROLES)
    assert model.config.backbone.name == "ncf"
    assert model.metrics["test"]["ctr"]["shown"]["auc"] > 0.69
    assert list(model.metrics["bases"]) == ["snips", "catboost"]
    assert model.metrics["screened_crosses"][0]["high_freq_count"] > 1
    flipped = td.fit(clicks(0), method=STACK, test=test.assign(c=~test["c"]), calibrate=True, **ROLES)
    pd.testing.assert_frame_equal(flipped.predict(test), model.predict(test))

    script = """
import sys; sys.modules["catboost"] = sys.modules["tfrec_debias"] = None
import tensorflow as tf
serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
text = {name: tf.constant([value]) for name, value in {"u": "7", "i": "new", "slot": "1"}.items()}
print(float(serve(**text, x=tf.constant([0.5]), t=tf.constant([1_700_000_000], tf.int64))["ctr"][0]))
"""
    printed = subprocess.run(
        [sys.executable, "-c", script, model.path / "saved_model"], capture_output=True, check=True
    )
    row = pd.DataFrame({"u": [7], "i": "new", "slot": 1, "x": 0.5, "t": 1_700_000_000})
    assert float(printed.stdout) == pytest.approx(model.predict(row)["ctr"][0], abs=1e-5)


def test_on_labels_of_pure_noise_the_stack_finds_nothing():
    metrics = td.fit(clicks(0, signal=0), method=STACK, test=clicks(1, signal=0), **ROLES).metrics["test"]["ctr"][
        "shown"
    ]
    assert metrics["auc"] == pytest.approx(0.5, abs=0.025)
    assert metrics["log_loss"] < 0.582 + 0.012  # the entropy of the labels


@pytest.mark.parametrize("meta", ["logistic", "catboost"])
def test_the_meta_learner_trusts_the_base_that_knows_and_only_trees_learn_a_product(meta):
    random = np.random.default_rng(0)
    logits, options = random.normal(size=(20_000, 2)).astype(np.float32), parse_method({"name": "stack", "meta": meta})
    truth = logits[:, 0] + 0.5 * logits[:, 1] + logits[:, 0] * logits[:, 1]
    fitted = fit_meta(3 * logits - 1, random.random(20_000) < expit(truth), np.ones(20_000), options, seed=0)
    assert fitted.platt[0, 0] > fitted.platt[0, 1] > 0
    assert (np.corrcoef(fitted(3 * logits - 1), truth)[0, 1] > 0.9) == (meta == "catboost")


@pytest.mark.parametrize("seed", range(5))
def test_the_meta_learner_keeps_no_trees_where_a_blend_is_the_truth(seed):
    random = np.random.default_rng(seed)
    logits, weight = random.normal(size=(5_000, 2)).astype(np.float32), random.choice([1.0, 5.0], 5_000)
    label = random.random(5_000) < expit(logits.mean(axis=1))
    assert fit_meta(logits, label, weight, parse_method("stack"), seed).trees is None


def test_few_positives_leave_the_meta_learner_near_the_mean_of_its_bases():
    random, options = np.random.default_rng(0), parse_method({"name": "stack", "meta": "logistic"})
    for _ in range(30):
        truth = random.normal(-4.5, 0.55, 1_500)
        logits = (truth[:, None] + random.normal(0, 0.15, (1_500, 2))).astype(np.float32)
        meta = fit_meta(logits, random.random(1_500) < expit(truth), np.ones(1_500), options, seed=0)
        assert np.corrcoef(meta(logits), truth)[0, 1] > 0.95
        assert np.mean(expit(meta(logits))) == pytest.approx(expit(truth).mean(), rel=0.3)


@pytest.mark.parametrize("trees", [1, 60])
def test_a_refit_with_few_trees_predicts_the_rate_of_a_rare_label(trees):
    log = clicks(0, signal=0, rows=20_000).assign(c=lambda log: np.arange(len(log)) % 100 == 0)
    options = {"name": "catboost", "depth": 2, "max_trees": trees}
    model = td.fit(log, method=options, click="c", categorical=["slot"], numeric=["x"], verbose=False)
    assert model.predict(log)["ctr"].mean() == pytest.approx(0.01, rel=0.1)


def test_a_refit_grows_the_same_trees_as_the_fit_that_stopped_at_that_many():
    log, options = clicks(0), parse_method(STACK["bases"][1])
    columns = log[["x"]].to_numpy(), log[["i"]].to_numpy(), log["c"].to_numpy(), np.ones(len(log))
    train, validation = (boosting.Sample(*(each[half::2] for each in columns)) for half in (0, 1))
    stopped = boosting.boost(train, validation, options, seed=0, max_ctr_complexity=1)
    refitted = boosting.boost(train, None, options, seed=0, trees=stopped.tree_count_, max_ctr_complexity=1)
    np.testing.assert_allclose(*(model.predict_proba(validation.pool()) for model in (stopped, refitted)), atol=1e-6)


def test_a_table_too_large_for_the_memory_is_sampled_before_training(monkeypatch):
    sizes, boost = [], boosting.boost
    monkeypatch.setattr(
        boosting, "boost", lambda train, *a, **k: sizes.append(len(train.label)) or boost(train, *a, **k)
    )
    model = td.fit(clicks(0), method={"name": "catboost", "memory_gb": 0.002, "max_trees": 5}, **ROLES)
    assert sizes[0] == sizes[1] < 2_500
    assert model.metrics["catboost_sample"].startswith(f"CatBoost learns from {sizes[0]:,} of 8,000 rows")


def test_without_the_extra_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "catboost", None)
    with pytest.raises(td.InputError, match=r'pip install "\.\[stacking\]"'):
        td.fit("never read.csv", method={"name": "extradebias", "teacher": "stack"}, **ROLES)


def test_frequency_weights_by_hand():
    log = pd.DataFrame({"hour": [0] * 10 + [1] * 10, "slot": list("aaaaaaaaab" + "aaaaaabbbc"), "c": [0, 1] * 10})
    cache = encode(log, click="c", categorical=["hour"], propensity_only=["slot"], min_count=1, validation=log).cache
    weight, clipped = exposure_weights(cache, np.arange(40) < 20, Exposure(of="slot", given=["hour"], clip=(0.2, 6)))
    expected = np.repeat([1 / 0.9, 1 / 0.2, 1 / 0.75, 1 / 0.3, 6], [9, 1, 6, 3, 1])
    np.testing.assert_allclose(weight[:20], expected / expected.mean(), rtol=1e-6)
    assert np.flatnonzero(clipped[:20]).tolist() == [19]


def test_frequency_weights_give_each_placement_an_equal_say(tmp_path):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"top": random.random(20_000) < 0.75, "x": random.normal(size=20_000)})
    log["c"] = random.random(20_000) < np.where(log["top"], 0.6, 0.2)
    methods = {name: name for name in ("naive", "snips", "dr")} | {"catboost": STACK["bases"][1]}
    settings = {"click": "c", "numeric": ["x"], "propensity_only": ["top"], "exposure": {"of": "top"}, "max_epochs": 1}
    result = td.compare(log, methods=methods, seeds=1, out=tmp_path, verbose=False, **settings)
    ratios = {name: cells["predicted_over_actual"].mean for name, cells in next(iter(result.tables.values())).items()}
    assert ratios == pytest.approx({"naive": 0.5 / 0.4, "snips": 1, "dr": 1, "catboost": 1}, abs=0.08)
