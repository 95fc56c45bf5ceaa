"""Several conversions, a value and a delay in one model."""

import numpy as np
import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.datasets import simulator

WORLD = {"users": 100, "shops": 40, "ctr": 0.5, "cvr": 0.3, "outcomes": True, "mean_delay_days": 3}
ROLES = simulator.COLUMNS | {"conversion": ["ordered", "saved"], "value": "basket", "conversion_time": "ordered_at"}
ROLES |= {"method": {"teacher": {"members": 1}, "trees": 0, "tau": 1}, "verbose": False}
TRUTHS = ["cvr", "cvr_saved", "value"]


@pytest.fixture(scope="module")
def tables():
    return [simulator.simulate(rows, sample=sample, **WORLD) for sample, rows in enumerate([20_000, 8_000])]


@pytest.fixture(scope="module")
def joint(tables):
    return td.fit(tables[0], test=tables[1], **ROLES)


def test_each_output_follows_its_own_truth(joint, tables):
    scores = joint.predict(new := tables[1].query("not blocked"))
    for output in TRUTHS:
        assert scores[output].mean() == pytest.approx(new[f"true_{output}"].mean(), rel=0.08), output
        assert scores[output].corr(new[f"true_{output}"]) > 0.75, output
    scores = joint.predict(tables[1])
    assert scores.eval("lower_saved <= cvr_saved <= upper_saved").all()
    np.testing.assert_allclose(scores["ctcvr_saved"], scores.eval("ctr * cvr_saved"), rtol=1e-5)
    np.testing.assert_allclose(scores["expected_value"], scores.eval("ctcvr * value"), rtol=1e-5)


def test_each_output_has_metrics_and_young_test_rows_do_not_count_against_it(joint, tables):
    test, page = joint.metrics["test"], (joint.path / "report.html").read_text()
    assert test["cvr"]["clicked"]["predicted_over_actual"] == pytest.approx(1, abs=0.1)
    assert test["cvr_saved"]["clicked"]["positives"] == tables[1]["saved"].sum()
    assert test["value"]["converted"]["rmse"] < test["value"]["converted"]["constant_rmse"]
    assert td.load(joint.path / "saved_model").evaluate(tables[1])["cvr"] == test["cvr"]
    assert "cvr_saved" in page
    assert "expected_value" in page


def test_whatif_takes_its_revenue_from_the_model(joint, tables):
    blocked = tables[1].query("blocked").assign(views=10)
    expected = 10 * joint.predict(blocked).eval("ctr_unblocked * cvr * value").sum()
    assert joint.whatif(blocked, impressions="views")["revenue"].iloc[-1] == pytest.approx(expected, rel=1e-4)


def test_a_warm_start_from_two_days_keeps_every_output_where_it_was(joint, tables):
    days = simulator.simulate(20_000, sample=2, **WORLD).query("ts > ts.max() - 2 * 86_400")
    later = days.assign(ts=days["ts"] + 7 * 86_400, ordered_at=days["ordered_at"] + 7 * 86_400)
    before, after = (model.predict(tables[1])[TRUTHS] for model in (joint, td.fit(later, warm_start=joint, **ROLES)))
    assert after.mean().tolist() == pytest.approx(before.mean().tolist(), rel=0.07)
    assert after.corrwith(before).min() > 0.9


@pytest.mark.parametrize("backbone", ["mmoe", "ple"])
def test_a_mixture_of_experts_learns_labels_that_oppose_each_other(backbone):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"x": random.random(6_000), "c": 1})
    log = log.assign(a=random.random(6_000) < log["x"], b=random.random(6_000) > log["x"])
    settings = {"numeric": ["x"], "method": "naive", "backbone": backbone, "refit": False, "verbose": False}
    scores = td.fit(log, click="c", conversion=["a", "b"], **settings).predict(log)
    assert (scores["cvr"] - log["x"]).abs().mean() < 0.05
    assert (scores["cvr_b"] - 1 + log["x"]).abs().mean() < 0.05


def test_one_absurd_value_does_not_move_the_others():
    random = np.random.default_rng(0)
    log = pd.DataFrame({"x": random.random(8_000), "c": random.random(8_000) < 0.5})
    log["seconds"] = (10 + 20 * log["x"]) * random.lognormal(-0.5, 1, len(log))
    log.loc[log.index[log["c"]][:2], "seconds"] = 1e12
    roles = {"click": "c", "value": "seconds", "numeric": ["x"], "refit": False, "verbose": False}
    scores = (model := td.fit(log, **roles)).predict(log)
    assert scores["value"].mean() == pytest.approx(20, rel=0.07)
    assert scores["value"].corr(log["x"]) > 0.9
    np.testing.assert_allclose(scores["expected_value"], scores.eval("ctr * value"), rtol=1e-5)

    in_minutes, test = td.fit(log.assign(seconds=log["seconds"] / 60), **roles), log.query("seconds < 1e6")
    result = model.evaluate(test, against=[in_minutes.path])
    (pair,) = (each for each in result["debiased"]["pairs"] if each["output"] == "value")
    errors = [each["value"]["clicked"]["rmse"] for each in (result, in_minutes.evaluate(test))]
    assert pair["value"] == pytest.approx(errors[0] - errors[1])
    assert pair["high"] < 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "dr"}, "dr learns one conversion"),
        ({"value": "user_x"}, r"row \d+, column 'user_x': '-.*is not a value of 0 or more"),
        ({"value": "price"}, "'price' is both data.value and a feature"),
        ({"conversion": ["ordered", "ordered"]}, "each conversion once"),
        ({"conversion_window": "2d"}, "set only one of them"),
    ],
)
def test_what_cannot_work_is_said_before_training(tables, change, message):
    with pytest.raises(td.InputError, match=message):
        td.fit(tables[0], **ROLES | change)
