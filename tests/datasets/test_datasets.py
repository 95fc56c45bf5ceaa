import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from tfrec_debias.datasets import kuairand, simulate, simulator


def test_the_simulator_is_seeded_and_its_samples_share_a_world():
    first, other = simulate(2_000), simulate(2_000, sample=1)
    assert first.equals(simulate(2_000))
    assert not first["ts"].equals(other["ts"])
    assert first.groupby("shop_id")["price"].first().equals(other.groupby("shop_id")["price"].first())


@pytest.mark.parametrize("share", [0.01, 0.16, 0.4])
def test_the_blocked_rows_are_those_of_the_rule(share):
    log = simulate(200_000, blocked_share=share, ctr=0.1, cvr=0.05)
    rule = simulator.BLOCKING_RULE.replace(" = ", " == ").replace("AND", "and").replace("OR", "or")
    assert log.eval(rule).equals(log["blocked"])
    assert log["blocked"].mean() == pytest.approx(share, rel=0.25)
    assert not log.loc[log["blocked"], "clicked"].any()
    shown = log[log["shown"] == 1]
    assert (shown["clicked"].mean(), shown["true_cvr"].mean()) == pytest.approx((0.1, 0.05), rel=0.05)
    assert shown.loc[shown["clicked"] == 1, "ordered"].mean() > 1.15 * shown["true_cvr"].mean()


@pytest.mark.parametrize(
    ("world", "change"),
    [
        ({"beyond_radius": "flattens"}, lambda km: 0.12 * km),
        ({"beyond_radius": "reverses"}, lambda km: 0.24 * km),
        ({"price_cliff": True}, lambda km: -np.log(3) * (km > 0)),
    ],
)
def test_harder_worlds_differ_only_past_the_radius(world, change):
    usual, harder = simulate(5_000), simulate(5_000, **world)
    past = np.maximum(usual["distance_km"] - 10, 0)
    np.testing.assert_allclose(logit(harder["true_cvr"]) - logit(usual["true_cvr"]), change(past), atol=1e-6)


def test_kuairand_behaviour_by_hand():
    midnight, hour = 1_651_420_800_000, 3_600_000  # 2 May 2022 in UTC+8
    rows = [(1, 7, 30, 9_000), (1, 7, 1, 16_000), (2, 8, 1.2, 1_000), (1, 8, 1.5, 4_000), (1, 7, 73, 1), (1, 7, 97, 1)]
    log = pd.DataFrame(rows, columns=["user_id", "video_id", "hours", "play_time_ms"], index=[5] * 6)
    log = log.assign(time_ms=midnight + (log["hours"] * hour).astype(int), date=20220502 + log["hours"] // 24, tab=1)
    found = kuairand.with_behaviour(log)
    assert found["user_views"].tolist() == [2, 0, 0, 0, 3, 4]
    assert found["user_recent_views"].tolist() == [0, 0, 0, 0, 0, 1]
    above_the_day = np.log(4)  # 16 seconds, where the geometric mean is 4
    np.testing.assert_allclose(found["user_play"] / above_the_day, [1 / 6, 0, 0, 0, 1 / 7, 1 / 7], atol=1e-9)
    np.testing.assert_allclose(found["video_play"] / above_the_day, [1 / 13, 0, 0, 0, 1 / 14, 1 / 14], atol=1e-9)


@pytest.mark.parametrize("date", [20220501, kuairand.FIRST_TEST_DATE])
def test_kuairand_behaviour_holds_no_outcome_of_its_own_day_or_of_a_test_day(real_data, date):
    log = kuairand.load_kuairand(real_data / "kuairand")
    changed = log.assign(play_time_ms=log["play_time_ms"].mask(log["date"] >= date, 5_000))
    before, after = (kuairand.with_behaviour(each)[kuairand.BEHAVIOUR] for each in (log, changed))
    unchanged = (before == after).all(axis=1)
    assert unchanged[log["date"] < date].all()
    assert unchanged.all() == (date == kuairand.FIRST_TEST_DATE)


def test_the_kuairand_protocol(real_data):
    log = kuairand.load_kuairand(real_data / "kuairand")
    train, test = kuairand.blocked_protocol(log, kuairand.BLOCKING_RULES[1])
    assert len(log) == 228_329
    assert train["date"].max() < test["date"].min() == 20220505
    assert train.loc[train["blocked"], ["is_click", "is_like"]].to_numpy().sum() == 0
    assert test["is_click"].all()
    assert test.loc[test["blocked"], "is_like"].mean() == pytest.approx(0.022, abs=0.002)
