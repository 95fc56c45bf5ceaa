"""Group rates and screened crosses, which read labels and so could leak them; and the cyclic calendar."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit

from tfrec_debias import InputError
from tfrec_debias.config.keywords import to_config
from tfrec_debias.features import Encoder, encode
from tfrec_debias.features.screening import rank_crosses
from tfrec_debias.features.table import encode_config

DAY = 86_400
START = 20_000 * DAY
ROLES = {"click": "c", "categorical": ["u"], "rates": [["u"]], "min_count": 1}


def rates(table, **settings):
    return expit(encode(table, **{**ROLES, **settings}).cache.dense[:, -1])


@pytest.mark.parametrize(("refit", "served_b"), [(False, 1 / 4), (True, 2 / 5)])
def test_a_row_sees_earlier_days_and_serving_sees_the_whole_table(refit, served_b):
    days = np.array([0, 0, 1, 1, 2, 9])
    log = pd.DataFrame({"u": list("aaabab"), "t": START + DAY * days, "c": [1, 1, 0, 0, 1, 1]})
    table = encode_config(to_config(log, {**ROLES, "time": "t", "refit": refit}))
    assert table.log.validation.tolist() == [False] * 5 + [True]
    np.testing.assert_allclose(expit(table.cache.dense[:, 0]), [1 / 3, 1 / 3, 3 / 5, 3 / 5, 3 / 6, 1 / 4], rtol=1e-6)
    for encoder in (table.encoder, Encoder.from_config(table.encoder.get_config())):
        served = expit(encoder({"u": tf.constant(["a", "b", "new"])})["dense"][:, 0])
        np.testing.assert_allclose(served, [4 / 7, served_b, (4 + refit) / (8 + refit)], rtol=1e-6)


@pytest.fixture(scope="module")
def noise():
    random = np.random.default_rng(0)
    time = START + random.integers(10 * DAY, size=600)
    return pd.DataFrame({"u": random.integers(20, size=600), "t": time, "c": random.random(600) < 0.3})


@pytest.mark.parametrize("row", range(4))
def test_a_label_changes_no_feature_of_its_row_or_of_an_earlier_one(noise, row):
    flipped = noise.assign(c=noise["c"] ^ (noise.index == row))
    settings = {**ROLES, "time": "t", "calendar": ["hour"], "rates": [["u", "hour"], ["u"]], "validation": noise[:50]}
    before, after = (encode(table, **settings).cache.dense[:600] for table in (noise, flipped))
    changed = (before != after).any(axis=1)
    assert changed.any()
    assert noise["t"][changed].min() > noise["t"][row]


def test_without_a_time_a_row_sees_other_folds_and_no_validation_label(noise):
    before = rates(noise, validation=noise[:50])
    after = rates(
        noise.assign(c=noise["c"] ^ (noise.index == 7)), validation=noise[:50].assign(c=noise["c"][::-1].values[:50])
    )
    assert before[7] == after[7]
    assert set(noise["u"][(before != after)[:600]]) == {noise["u"][7]}


def test_sine_and_cosine_of_the_local_hour_and_weekday(noise):
    encoder = encode(
        noise, click="c", time="t", calendar=["hour", "weekday"], cyclic=True, time_zone="Asia/Shanghai"
    ).encoder
    monday_at_six = int(pd.Timestamp("2024-05-06 06:00", tz="Asia/Shanghai").timestamp())
    assert encoder.layout.computed == ("sin(hour)", "cos(hour)", "sin(weekday)", "cos(weekday)")
    np.testing.assert_allclose(
        encoder({"t": tf.constant([monday_at_six], tf.int64)})["dense"], [[1, 0, 0, 1]], atol=1e-6
    )


def test_a_near_tie_goes_to_the_cross_with_more_frequent_groups_and_tiny_groups_do_not_count():
    row = np.arange(4_000)
    label = np.where(row < 2_000, row % 1_000 < 200, row % 1_000 < 600)
    label[-1] = True
    levels = {
        "half": row // 2_000,
        "even": row % 2,
        "quarter": row % 4 // 2 + 2 * (row % 8 // 4),
        "tiny": 1 * (row == 3_999),
    }
    ranking = rank_crosses(levels, label, least_rows=100)
    assert [(entry["cross"], entry["high_freq_count"]) for entry in ranking[:3]] == [
        (["half", "quarter"], 8), (["half", "even"], 4), (["half", "tiny"], 2)
    ]  # fmt: skip
    assert ranking[1]["ctr_diff"] == pytest.approx(0.401)
    assert ranking[3]["ctr_diff"] < 0.01


def test_screening_finds_the_cross_of_a_category_and_a_number():
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.integers(3, size=(6_000, 3)), columns=["a", "b", "d"]).assign(
        x=random.lognormal(size=6_000)
    )
    log["c"] = random.random(6_000) < np.where((log["b"] == 0) ^ (log["x"] > 1), 0.7, 0.2)
    table = encode(log, click="c", categorical=["a", "b", "d"], numeric=["x"], screened_crosses=1)
    assert table.screening[0]["cross"] == ["b", "x"]
    assert (table.encoder.layout.fields[-1].name, len(np.unique(table.cache.ids[:, -1]))) == ("b x x", 30)


def test_a_stray_date_leaves_the_periods_alone_and_too_coarse_a_time_is_refused(noise):
    stray = noise.assign(t=noise["t"].where(noise.index > 0, 0))
    assert len(np.unique(rates(stray, time="t"))) > 20
    with pytest.raises(InputError, match="Give a finer time"):
        rates(noise.assign(t=20240501), time="t")


def test_rare_and_unseen_ids_get_the_overall_rate_also_in_a_model_of_the_users_own(tmp_path):
    log = pd.DataFrame({"u": ["a"] * 6 + list("bcd"), "c": [0] * 6 + [1] * 3})
    module = tf.Module()
    module.encoder = encode(log, **{**ROLES, "min_count": 2}, validation=log).encoder
    module.encode = tf.function(lambda u: module.encoder({"u": u})["dense"], [tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    served = loaded.encode(["a", "b", "new"])
    np.testing.assert_allclose(expit(served)[:, 0], [1 / 9, 4 / 12, 4 / 12], rtol=1e-6)
