"""The region and the bounds, in every way that the unobserved rows can be given."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import tfrec_debias as td
from tfrec_debias.datasets import simulator

QUICK = {**simulator.COLUMNS, "refit": False, "verbose": False, "method": {"teacher": {"members": 2}}}


def assert_finds(model, new, least=0.9):
    flagged = model.predict(new)["extrapolated"] == 1
    assert flagged[new["blocked"]].mean() >= least
    assert new["blocked"][flagged].mean() >= least


def test_the_default_finds_and_explains_the_region_and_is_calibrated_in_it(model, world):
    new = world[1]
    assert_finds(model, new, 0.97)
    rules = [rule["rule"] for rule in model.metrics["overlap"]["rules"]]
    assert rules == ["distance_km > 10.0", "segment = 'student' AND tier = 'fine_dining'"]
    scores, true = model.predict(new)[new["blocked"]], new[new["blocked"]]
    assert scores["cvr"].mean() == pytest.approx(true["true_cvr"].mean(), rel=0.25)
    assert scores["ctr_unblocked"].mean() == pytest.approx(true["true_ctr"].mean(), rel=0.25)
    assert (scores["propensity"] == 0).mean() > 0.97
    assert true["true_cvr"].between(scores["lower"], scores["upper"]).mean() > 0.85


def test_a_log_of_shown_rows_alone_still_flags_what_lies_beyond_it(world):
    log, new = world
    model = td.fit(log.query("shown == 1"), **QUICK)
    assert model.metrics["overlap"]["region_share"] == 0
    near = new.query("not blocked")
    assert model.predict(near)["extrapolated"].mean() <= 0.01
    at = {km: model.predict(near.assign(distance_km=km)) for km in (9.9, 11, 15)}
    width = {km: logit(scores["upper"]) - logit(scores["lower"]) for km, scores in at.items()}
    assert at[11]["extrapolated"].all()
    assert at[15]["extrapolated"].all()
    assert (width[15] > width[11]).all()
    assert at[15]["cvr"].equals(at[11]["cvr"])  # no logged row lies out there, so no trend is assumed
    assert at[11]["ctr"].mean() == pytest.approx(at[9.9]["ctr"].mean(), rel=0.25)


def test_an_id_of_pure_noise_barely_changes_anything(world):
    random = np.random.default_rng(0)
    log, new = (table.assign(noise=random.integers(5_000, size=len(table))) for table in world)
    plain, noisy = (
        td.fit(log, **{**QUICK, "categorical": QUICK["categorical"] + extra}).predict(new) for extra in ([], ["noise"])
    )
    assert (plain["extrapolated"] == noisy["extrapolated"]).mean() > 0.995
    for output in ("propensity", "cvr"):
        assert plain[output].corr(noisy[output]) > 0.9
        assert noisy[output].mean() == pytest.approx(plain[output].mean(), rel=0.1)


def test_a_shown_column(world):
    log, new = world
    assert_finds(td.fit(log.assign(position=log["position"].where(log["shown"] == 1)), shown="shown", **QUICK), new)


def test_all_pairs_with_side_tables_and_a_derived_distance(world, tmp_path):
    log, new = world
    users = log[["user_id", "segment", "budget", "user_x", "user_y"]].drop_duplicates()
    shops = log[["shop_id", "cuisine", "tier", "price", "rating", "shop_x", "shop_y"]].drop_duplicates()
    narrow = ["ts", "user_id", "shop_id", "position", "clicked", "ordered"]
    model = td.fit(
        log.query("shown == 1")[narrow],
        join=[{"table": users, "key": "user_id"}, {"table": shops, "key": "shop_id"}],
        derive={"distance_km": "sqrt((user_x - shop_x)^2 + (user_y - shop_y)^2)"},
        candidates="all_pairs",
        **QUICK,
    )
    assert_finds(model, new)
    expected = model.predict(new)
    pd.testing.assert_frame_equal(td.load(model.save(tmp_path / "run")).predict(new[narrow]), expected)
    pd.testing.assert_frame_equal(td.load(model.export(tmp_path / "served")).predict(new), expected)


def test_a_given_rule_is_learned_and_its_clicks_are_reported(world):
    log, new = world
    model = td.fit(log, blocked="distance_km > 9 OR blocked", **QUICK)
    assert "data.blocked matches" in model.metrics["notes"][0]
    clicked_anyway = new.query("not blocked and distance_km > 9")
    assert model.predict(clicked_anyway)["ctr"].mean() == pytest.approx(clicked_anyway["true_ctr"].mean(), rel=0.25)
    assert_finds(model, new.assign(blocked=new["blocked"] | (new["distance_km"] > 9)))


def test_a_region_that_no_short_rule_describes():
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.uniform(-1, 1, (40_000, 2)), columns=["a", "b"]).eval("blocked = a + b > 0.8")
    log["c"] = ~log["blocked"] & (random.random(len(log)) < 0.3)
    log["y"] = log["c"] & (random.random(len(log)) < 0.2)
    settings = {
        "click": "c",
        "conversion": "y",
        "numeric": ["a", "b"],
        "method": QUICK["method"],
        "refit": False,
    }
    assert_finds(td.fit(log, verbose=False, **settings), log)


@pytest.mark.parametrize("task", ["clicks", "ratings"])
def test_a_smaller_candidate_sample_barely_changes_the_propensities(task):
    options = {"users": 2_000, "shops": 300, "ctr": 0.3}
    pairs = simulator.simulate(60_000, **options).drop_duplicates(["user_id", "shop_id"])
    exposure = np.where(pairs["blocked"], 0, 0.6 - 0.05 * pairs["distance_km"])
    shown = np.random.default_rng(0).random(len(pairs)) < exposure
    label = {"click": "clicked"} if task == "clicks" else {"conversion": "clicked"}
    settings = {
        "user": "user_id",
        "item": "shop_id",
        "categorical": ["segment", "tier"],
        "numeric": ["distance_km", "rating"],
    }
    for rate in (1, 0.1):
        candidates = pairs[~shown].sample(frac=rate, random_state=0).drop(columns="clicked")
        model = td.fit(
            pairs[shown],
            candidates=candidates,
            candidate_rate=rate,
            refit=False,
            verbose=False,
            method=QUICK["method"],
            **label,
            **settings,
        )
        assert_finds(model, pairs)
        scores = model.predict(pairs)
        assert np.abs(scores["propensity"] - exposure).mean() < 0.035
        assert scores.iloc[:, 0].mean() == pytest.approx(pairs["true_ctr"].mean(), rel=0.1)
