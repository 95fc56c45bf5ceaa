"""The loop from a block to a decision, on a platform whose conversion rate falls off a cliff at 10 km."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from typer.testing import CliRunner

import tfrec_debias as td
from tfrec_debias.cli import app
from tfrec_debias.workflows.scoring.decisions import decide

METHOD = {"teacher": "naive", "trees": 0, "tau": 1}
ROLES = {"click": "c", "conversion": "y", "numeric": ["km"], "categorical": ["city"], "method": METHOD}
ROLES |= {"copies": "keep", "verbose": False}
TOLD = {**ROLES, "explored": "e", "explore_probability": "p"}


def platform(chance, rows=12_000, seed=0):
    """Near rows convert at 0.4 and far ones at 0.1. A far one is shown with that `chance`, and twice as often in a."""
    random = np.random.default_rng(seed)
    log = pd.DataFrame({"km": random.uniform(0, 14, rows).round(4), "city": random.choice(list("ab"), rows)})
    far, log["p"] = log["km"] > 10, np.minimum(chance * np.where(log["city"] == "a", 2, 1), 1)
    log["e"] = far & (random.random(rows) < log["p"])
    log["c"] = (~far | log["e"]) & (random.random(rows) < np.where(far, 0.3, 0.5))
    return log.assign(y=log["c"] & (random.random(rows) < np.where(far, 0.1, 0.4)))


BLOCKED = platform(0, seed=9).query("km > 10")[["km", "city"]]


@pytest.fixture(scope="module")
def before():
    return td.fit(platform(0), **TOLD)


@pytest.fixture(scope="module")
def after():
    return td.fit(platform(0.25), **TOLD)


def test_explored_rows_correct_the_region_and_nothing_else(before, after):
    old, new = (model.whatif(BLOCKED).iloc[-1] for model in (before, after))
    assert old["cvr_lower"] > 0.2
    assert new["cvr_lower"] < 0.1 < new["cvr_upper"] < 0.17
    scores = after.predict(BLOCKED).mean()
    assert (scores["extrapolated"], scores["ctr"]) == pytest.approx((1, 0.3), rel=0.1)
    assert after.predict(platform(0).query("km < 10")).mean()["cvr"] == pytest.approx(0.4, rel=0.06)
    (evidence,) = after.metrics["exploration"]
    assert evidence["labels"] == platform(0.25).eval("e and c").sum()
    assert evidence["verdict"] in (after.path / "report.html").read_text()


def test_a_warm_start_keeps_the_evidence_and_the_flag_fades_with_enough(after):
    later = td.fit(platform(0, 3_000, seed=1), warm_start=after, **TOLD)
    assert later.metrics["exploration"][0]["labels"] == after.metrics["exploration"][0]["labels"]
    assert later.predict(BLOCKED).mean()[["cvr", "ctr"]].tolist() == pytest.approx([0.1, 0.3], rel=0.3)
    scores = td.fit(platform(1, 24_000, seed=2), warm_start=later, **TOLD).predict(BLOCKED)
    assert scores["extrapolated"].mean() < 0.01
    assert scores["propensity"].mean() < 0.01
    widths = [(logit(each["upper"]) - logit(each["lower"])).mean() for each in (after.predict(BLOCKED), scores)]
    assert widths[1] < 0.7 * widths[0]


def test_a_thin_region_is_flagged_and_corrected_without_being_mentioned():
    model = td.fit(platform(0.04, 24_000), refit=False, **ROLES)
    scores = model.predict(BLOCKED).mean()
    assert scores["extrapolated"] > 0.98
    assert scores["cvr"] < 0.2


def test_evaluate_weights_the_explored_rows_that_the_model_has_not_learned(after):
    new = platform(0.25, seed=3)
    with pytest.warns(td.DataWarning, match="explored and learned from"):
        result = after.evaluate(pd.concat([platform(0.25), new]))["cvr"]["explored_inside_region"]
    clicks = new.query("e and c")
    assert result["rows"] == pytest.approx(len(clicks), rel=0.06)
    assert result["actual_rate"] == pytest.approx(np.average(clicks["y"], weights=1 / clicks["p"]), abs=0.01)
    assert result["actual_low"] < 0.1 < result["actual_high"]


def test_a_uniform_slice_corrects_ratings_that_select_on_themselves():
    random = np.random.default_rng(0)
    pairs = pd.MultiIndex.from_product([range(150), range(80)], names=["user", "item"]).to_frame(index=False)
    pairs["y"], pairs["e"] = random.random((2, len(pairs))) < [[0.2], [0.08]]
    log = pairs[pairs["e"] | (random.random(len(pairs)) < np.where(pairs["y"], 0.6, 0.1))]
    roles = {"user": "user", "item": "item", "conversion": "y", "categorical": ["user", "item"], "explored": "e"}
    assert log.query("not e")["y"].mean() > 0.55
    rate = td.fit(log, method=METHOD, refit=False, verbose=False, **roles).predict(pairs)["cvr"].mean()
    assert rate == pytest.approx(0.2, abs=0.035)


def test_the_plan_spends_the_budget_and_names_the_one_that_a_margin_needs(before, tmp_path):
    BLOCKED.assign(id=range(len(BLOCKED))).to_csv(table := tmp_path / "blocked.csv", index=False)
    command = f"explore {before.path} {table} --impressions 500 --key id --salt may --out {tmp_path}/plan.csv"
    assert "impressions to bring every group" in CliRunner().invoke(app, command).output
    written = pd.read_csv(tmp_path / "plan.csv")
    assert written["id"].tolist() == list(range(len(BLOCKED)))
    assert written["explore_probability"].sum() == pytest.approx(500, rel=1e-4)
    assert written["explore_probability"].min() >= 0.0999 * 500 / len(BLOCKED)
    assert (
        written["explored"].eq(td.assign_exploration(written["id"], written["explore_probability"], salt="may")).all()
    )

    plan = before.explore(BLOCKED, margin=0.12)
    assert plan.rows["explore_probability"].sum() == pytest.approx(plan.needed, rel=1e-4)
    assert plan.groups.eval("(then_upper - then_lower) / 2 / cvr").max() == pytest.approx(0.12, rel=0.02)
    assert before.explore(BLOCKED, impressions=9, margin=0.001).needed is None
    with pytest.raises(td.InputError, match="can be shown only"):
        before.explore(BLOCKED, impressions=10**6)


def test_decisions_follow_the_interval(before, after):
    def total(model, **question):
        return model.whatif(BLOCKED, **question).iloc[-1]

    assert total(before, break_even=0.37)["decision"].startswith("explore")
    assert total(after, break_even=0.37)["decision"] == total(after, value=10, cost=1)["decision"] == "keep blocked"
    opened = total(after, value=10, cost=0.05)
    assert (opened["decision"], opened["edge"]) == ("open", "km")
    assert opened["open_to"] == pytest.approx(BLOCKED["km"].max(), abs=0.01)
    with pytest.raises(td.InputError, match="between 0 and 1"):
        total(after, break_even=3)


def test_the_impressions_to_explore_are_those_that_would_settle_it():
    lower, rate, upper = 1 / (1 + np.exp([1.645 * 0.5, 0, -1.645 * 0.5]))
    sums = {"rate_lower": lower, "rate": rate, "rate_upper": upper, "impressions": 100, "information": 5}
    # A gap of 0.497 logits needs an error of 0.2, and so 1 / 0.04 - 1 / 0.25 = 21 more units of information.
    assert decide(pd.Series(sums | {"lasting_error": 0}), 1 / (1 + np.exp(0.497))) == "explore 420 more"


@pytest.mark.parametrize(
    ("change", "message"),
    [({"p": 0}, r"row \d+, column 'p': '0' is not a chance"), ({"e": True, "p": 1}, "leave out data.explored")],
)
def test_bad_exploration_columns_are_named(read, change, message):
    with pytest.raises(td.InputError, match=message):
        read(platform(0.25).assign(**change), **{key: TOLD[key] for key in TOLD if key != "verbose"})
