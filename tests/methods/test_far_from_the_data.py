"""No sentinel, skewed count or clock sends a score far from what the data supports."""

import numpy as np
import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.datasets import kuairand
from tfrec_debias.evaluation.metrics import log_loss

pytestmark = pytest.mark.filterwarnings("ignore::tfrec_debias.DataWarning")
QUICK = {"verbose": False, "method": {"teacher": {"members": 2}, "tau": 1}}


@pytest.mark.parametrize(("column", "sentinel"), [("rating", 99), ("distance_km", -999), ("price", 1e30)])
def test_a_sentinel_scores_as_the_edge_does_with_a_lower_bound_that_falls(model, world, column, sentinel):
    new = world[1].query("not blocked")
    edge = world[0][column].max() if sentinel > 0 else world[0][column].min()
    at_edge, far = (model.predict(new.assign(**{column: value})) for value in (edge, sentinel))
    np.testing.assert_allclose(far[["cvr", "ctr"]], at_edge[["cvr", "ctr"]], rtol=1e-3)
    assert far["extrapolated"].all()
    assert far["lower"].mean() < at_edge["lower"].mean() / 2


def test_one_click_at_the_largest_distance_moves_no_edge(world):
    log, new = world
    stray = log.assign(clicked=log["clicked"] | (log["distance_km"] == log["distance_km"].max()))
    settings = {"click": "clicked", "conversion": "ordered", "numeric": ["distance_km", "rating"], "refit": False}
    clean, found = (td.fit(table, **settings, **QUICK).predict(new.query("distance_km > 13")) for table in (log, stray))
    assert found["extrapolated"].all()
    assert found["cvr"].mean() == pytest.approx(clean["cvr"].mean(), rel=0.1)


@pytest.fixture(scope="module")
def two_weeks():
    """Both rates double in the last three days. `days_live` is the clock."""
    random = np.random.default_rng(0)
    log = pd.DataFrame({"days_live": random.uniform(0, 14, 20_000), "x": random.normal(size=20_000)})
    log["t"], factor = 1_700_000_000 + (log["days_live"] * 86_400).astype(int), 1 + (log["days_live"] > 11)
    log["c"] = random.random(len(log)) < 0.2 * factor
    return log.assign(y=log["c"] & (random.random(len(log)) < 0.1 * factor))


def test_a_clock_is_held_at_its_latest_value_and_flags_nothing(two_weeks):
    model = td.fit(two_weeks, click="c", conversion="y", time="t", numeric=["days_live", "x"], **QUICK)
    today, later = (model.predict(two_weeks[:500].assign(days_live=day)) for day in (14, 104))
    pd.testing.assert_frame_equal(later, today)
    assert later["extrapolated"].mean() <= 0.01
    assert later[["ctr", "cvr"]].mean().tolist() == pytest.approx([0.4, 0.2], rel=0.25)


def test_a_plain_click_model_stays_at_the_edge_too(two_weeks):
    model = td.fit(two_weeks, click="c", time="t", numeric=["days_live", "x"], verbose=False)
    near, far = (model.predict(two_weeks[:1].assign(days_live=day, x=x)) for day, x in [(14, 5), (999, 1e6)])
    pd.testing.assert_frame_equal(far, near)


def test_a_skewed_count_is_not_continued_in_a_straight_line(real_data):
    log = kuairand.load_kuairand(real_data / "kuairand").query("is_click == 1")
    blocked = log["fans_user_num"] > 250
    hidden = log.assign(is_click=~blocked, is_like=log["is_like"] * ~blocked)
    model = td.fit(hidden, refit=False, **kuairand.COLUMNS, **QUICK)
    rate, label = model.predict(log[blocked])["cvr"].to_numpy(), log["is_like"][blocked].to_numpy()
    assert log_loss(label, rate) < log_loss(label, np.full(len(label), log["is_like"][~blocked].mean()))
    few, many = (model.predict(log[blocked].assign(fans_user_num=fans))["cvr"].mean() for fans in (251, 1e6))
    assert many == pytest.approx(few, rel=0.1)
