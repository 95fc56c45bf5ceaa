"""The teacher's trees, the backtest, the intervals of whatif and monotone features, on a rate that has steps."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import tfrec_debias as td
from tfrec_debias.evaluation.truth import excess_log_loss
from tfrec_debias.workflows.scoring.intervals import group_errors, interval

ROLES = {"click": "c", "conversion": "y", "categorical": ["kind"], "numeric": ["km", "price"], "verbose": False}
QUICK = ROLES | {"method": {"teacher": {"members": 1}}, "refit": False}


def log_of(rows, seed=0):
    """Every other band of prices converts better and is clicked more. Trees learn that from fewer labels."""
    random = np.random.default_rng(seed)
    log = pd.DataFrame({"km": random.uniform(0, 12, rows).round(2), "price": random.integers(100, size=rows)})
    log["kind"], odd = random.choice(list("abcde"), rows), log["price"] % 30 >= 15
    log["blocked"] = (log["km"] > 10) | (log["kind"] == "e")
    log["true_ctr"], log["true"] = expit(1.5 * odd - 0.5), expit(1.5 * odd - 0.15 * log["km"] - 0.5)
    log["c"] = ~log["blocked"] & (random.random(rows) < log["true_ctr"])
    return log.assign(
        y=log["c"] & (random.random(rows) < log["true"]), t=1_700_000_000 + np.arange(rows) + seed * 10**6
    )


LOG, NEW = log_of(24_000), log_of(6_000, seed=1)


@pytest.fixture(scope="module")
def model():
    return td.fit(LOG, **QUICK, time="t")


def excess(model, output="cvr", truth="true"):
    return excess_log_loss(model.predict(NEW)[output].to_numpy(), NEW[truth].to_numpy())


def test_trees_teach_the_student_what_its_networks_miss_and_a_warm_start_keeps_that(model):
    without_trees = QUICK | {"method": {"teacher": {"members": 1}, "trees": 0}}
    plain = td.fit(LOG, **without_trees, time="t")
    assert plain.metrics["tree_share"] == 0 < model.metrics["tree_share"]
    assert excess(model) < 0.9 * excess(plain)
    assert excess(model, "ctr_unblocked", "true_ctr") < 0.9 * excess(plain, "ctr_unblocked", "true_ctr")
    warm = td.fit(log_of(600, seed=2), **QUICK, time="t", warm_start=model)
    assert excess(warm) < 0.9 * excess(td.fit(log_of(600, seed=2), **without_trees, time="t", warm_start=plain))
    assert [each["bands"] for each in warm.metrics["backtest"]] == [each["bands"] for each in model.metrics["backtest"]]


def test_each_rule_gets_a_verdict_in_the_metrics_and_the_report(model):
    by_rule = {each["rule"]: each for each in model.metrics["backtest"]}
    far, kind = by_rule["km > 10.0"], by_rule["kind = 'e'"]
    assert "trend" in far["continuation"]
    assert far["bands"][0]["low"] == pytest.approx(7.5, abs=0.2)
    for band in far["bands"]:
        hidden = LOG[LOG["c"] & LOG["km"].between(band["low"] - 1e-3, band["high"] + 1e-3)]
        assert band["rows"] == len(hidden)
        assert band["actual"] == pytest.approx(hidden["y"].mean(), abs=0.03)
    assert (kind["bands"], "No backtest" in kind["verdict"]) == ([], True)
    assert far["verdict"] in (model.path / "report.html").read_text()


def test_with_too_few_labels_it_says_so_and_the_interval_is_wider(model):
    small = td.fit(LOG[:600], **QUICK, blocked="blocked")
    assert "Too few labels" in " ".join(each["verdict"] for each in small.metrics["backtest"])
    wide, narrow = (np.ptp(logit(each.whatif(NEW[NEW["km"] > 10]).iloc[0, -2:])) for each in (small, model))
    assert wide > 1.5 * narrow


def test_a_groups_interval_holds_the_truth_and_is_narrower_than_its_rows_bounds(model):
    pairs = NEW[NEW["blocked"]].assign(views=10, far=lambda rows: rows["km"] // 1)
    result, scores = model.whatif(pairs, by="far", by_rule=True, impressions="views"), model.predict(pairs)
    assert set(result.index[-3:]) == {"(km > 10.0)", "(kind = 'e')", "(all)"}
    assert result["pairs"].iloc[-3:-1].sum() == result["pairs"].iloc[:-3].sum() == len(pairs)
    total = result.loc["(all)"]
    assert total["cvr_lower"] < np.average(pairs["true"], weights=pairs["true_ctr"]) < total["cvr_upper"]
    assert total["cvr_upper"] - total["cvr_lower"] < 0.7 * (scores["upper"] - scores["lower"]).mean()
    assert total["conversions_lower"] < total["clicks"] * total["cvr_lower"]  # the click rate's error counts too
    width = logit(result["cvr_upper"]) - logit(result["cvr_lower"])
    assert width["11"] > width["10"]
    one = model.whatif(pairs[:1]).iloc[0]
    assert np.ptp(logit(one.iloc[-2:])) == pytest.approx(np.ptp(logit(scores[["lower", "upper"]].iloc[0])), rel=0.01)


def test_errors_add_up_within_a_rule_and_in_quadrature_across_rules():
    cells = pd.DataFrame({"events": [50, 50], "trials": 100, "impressions": 200, "rule_error": [50 * 0.6, 50 * 0.8]})
    cells = cells.assign(level_error=0, label_error=0, own_error=0, own_variance=0, click_error=0)

    def factors(cells):
        return interval(cells.sum(), group_errors(cells, 1), with_clicks=True)

    assert factors(cells)["rate_upper"] == pytest.approx(expit(1.645 * 0.5) / 0.5)
    assert factors(cells.sum().to_frame().T)["rate_upper"] == pytest.approx(expit(1.645 * 0.7) / 0.5)
    clicks = factors(cells.assign(rule_error=0, click_error=[50 * 0.6, 50 * 0.8]))
    assert (clicks["rate_upper"], clicks["events_upper"]) == pytest.approx((1, np.exp(1.645 * 0.5 * 0.5)))


@pytest.mark.parametrize(
    "method", [{"teacher": {"members": 2}}, "escm2-dr", {"name": "catboost", "max_trees": 200}], ids=str
)
@pytest.mark.filterwarnings("ignore::tfrec_debias.DataWarning")
def test_monotone_features_hold_for_every_row_inside_the_data_and_past_it(method):
    model = td.fit(LOG[:10_000], **QUICK | {"method": method}, max_epochs=2, monotone={"km": -1, "price": 1})
    grids = {"km": np.r_[-1e6, np.linspace(-2, 20, 111), 1e6], "price": np.r_[-1e6, np.arange(-5, 130), 1e6]}
    for (name, grid), sign in zip(grids.items(), (-1, 1), strict=True):
        rows = NEW[:40].drop(columns=name).merge(pd.DataFrame({name: grid}), how="cross")
        rates = model.predict(rows)["cvr"].to_numpy().reshape(40, -1)
        assert (sign * np.diff(rates) > -1e-6).all()
    near, far = (model.predict(NEW.assign(km=km))["cvr"].mean() for km in (1, 9))
    assert logit(near) - logit(far) == pytest.approx(1.1, abs=0.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotone": {"kind": 1}}, "list it under `numeric`"),
        ({"monotone": {"km": 2}}, "-1 or 1"),
        ({"monotone": {"km": 1}, "crosses": [["km", "kind"]]}, "could turn its effect"),
        ({"monotone": {"km": 1}, "method": "stack"}, "stack cannot honour"),
    ],
)
def test_what_cannot_be_monotone_is_refused(settings, message):
    with pytest.raises(td.InputError, match=message):
        td.fit(LOG[:2_000], **ROLES | settings)
