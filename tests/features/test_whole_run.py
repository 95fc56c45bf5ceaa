"""Sequences and vectors, from a table to a served model."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrec_debias as td
from tfrec_debias.datasets import browsing, simulate_browsing
from tfrec_debias.serving.local.server import serving

WORLD = {"users": 100, "shops": 30, "ctr": 0.35, "cvr": 0.25, "mood": 1.5, "appeal": 1.0, "photo_length": 12}
ROLES = {**browsing.COLUMNS, "shown": "shown", "verbose": False}
LOG, NEW = simulate_browsing(12_000, **WORLD), simulate_browsing(2_000, sample=1, **WORLD)
QUICK = {"method": {"teacher": {"members": 1}}, "refit": False}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return td.fit(LOG, out=tmp_path_factory.mktemp("browsing") / "run", **ROLES, **QUICK)


@pytest.mark.filterwarnings("ignore:.photo. is missing")
def test_the_default_method_learns_the_order_and_the_photo(model):
    reversed_ = NEW.assign(history=[",".join(each.split(",")[::-1]) for each in NEW["history"]])
    scores = [model.predict(table) for table in (NEW, reversed_, NEW.assign(photo=None))]
    for name in ("cvr", "ctr"):
        whole, without_order, without_photo = (each[name].corr(NEW[f"true_{name}"]) for each in scores)
        assert whole > max(0.7, without_order + 0.2, without_photo + 0.05)
    assert model.evaluate(NEW)["cvr"]


def test_the_signature_and_both_protocols_give_the_same_scores(model, tmp_path):
    rows, expected = NEW[:100], model.predict(NEW[:100])
    assert rows["photo"].isna().any()
    signature = tf.saved_model.load(str(model.path / "saved_model")).signatures["serving_default"]
    specs = signature.structured_input_signature[1]
    assert [specs[name].shape.as_list() for name in ("history", "photo")] == [[None], [None, 12]]
    inputs = model.inputs(rows)
    served = signature(**{name: tf.constant(np.stack(inputs[name]), spec.dtype) for name, spec in specs.items()})
    np.testing.assert_allclose(served["cvr"], expected["cvr"], atol=1e-5)
    model.export(tmp_path / "m")
    with serving("m", tmp_path / "m", "127.0.0.1", 0, 0) as (port, rest_port):
        for url in (f"grpc://127.0.0.1:{port}/m", f"http://127.0.0.1:{rest_port}/v1/models/m"):
            with td.Client(url) as client:
                np.testing.assert_allclose(client.predict(rows), expected, atol=1e-5)
                with pytest.raises(td.InputError, match=r"row 1, column 'photo'.*length 2, and .* have 12"):
                    client.predict(rows[:1].assign(photo=[[1.0, 2.0]]))


@pytest.mark.long
def test_a_warm_start_keeps_both_takes_longer_histories_and_refuses_another_length(model):
    later = simulate_browsing(2_000, sample=2, **WORLD)
    later = later.assign(ts=later["ts"] + 14 * 86_400, history="999," + later["history"])
    warm = td.fit(pd.concat([LOG, later]), warm_start=model, **ROLES, **QUICK)
    assert warm.predict(NEW)["cvr"].corr(model.predict(NEW)["cvr"]) > 0.9
    with pytest.raises(td.InputError, match=r"column 'photo'.*have 12"):
        td.fit(later.assign(photo=[[1.0, 2.0]] * len(later)), warm_start=model, **ROLES, **QUICK)


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        {"method": "stack"},
        {"method": "esmm", "backbone": "ple", "xla": True},
        {"method": "dr-jl", "backbone": "mf"},
        {"method": "dce-dr", "optimizer": "adamw", "monotone": {"distance_km": -1}},
        {"explored": "explored", "backbone": "mmoe", **QUICK},
    ],
)
def test_other_methods_and_backbones_learn_from_both(settings):
    log = LOG.assign(explored=(np.arange(len(LOG)) % 5 == 0) & (LOG["shown"] == 1))
    model = td.fit(log, **ROLES | {"refit": False} | settings)
    assert model.predict(NEW)["cvr"].corr(NEW["true_cvr"]) > 0.6
