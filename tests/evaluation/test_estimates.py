"""The estimators, through `td.estimate`, against hand-computed values and identities."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import tfrec_debias as td
from tfrec_debias.evaluation.comparison import pair_rows
from tfrec_debias.evaluation.estimates.nuisance import impute

ROLES = {"label": "y", "observed": "o", "propensity": "p"}
SMALL = pd.DataFrame(
    {
        "o": [1, 1, 0, 0, 0],
        "y": [1, 0, 0, 0, 0],
        "p": [0.5, 0.25, 0.5, 0.25, 0],
        "f": [0.75, 0.5, 0.5, 0.25, 0.25],
        "g": [0.5, 0.25, 0.5, 0.5, 0.5],
        "lower": 0.125,
        "upper": 0.5,
    }
)


@pytest.fixture(scope="module")
def table():
    """Clicks favour the rows with a high x. `good` is right on the others, and `flattered` on those."""
    random = np.random.default_rng(0)
    x = random.normal(size=20_000)
    rate, p = expit(x - 1), expit(1.5 * x - 1).clip(0.05)
    o = random.random(len(x)) < p
    scores = {"good": expit(x - 1 + 0.7 * (x > 0.5)), "flattered": expit(x - 1 + 1.2 * (x < -0.3))}
    y = o & (random.random(len(x)) < rate)
    return pd.DataFrame({"o": o, "y": y, "p": p, "rate": rate, "user": random.integers(2_000, size=len(x)), **scores})


def values(estimates):
    return {name: cell["value"] for name, cell in estimates.items()}


def test_a_small_table_by_hand():
    result = td.estimate(SMALL, scores="f", imputed="g", lower="lower", upper="upper", **ROLES)
    # The two labelled rows have weights 2 and 4 and errors 1/16 and 1/4. The imputed errors are 5/16, 1/4, 1/4, 5/16.
    dr = (18 / 16 + 2 * (1 / 16 - 5 / 16) + 4 * 0) / 4
    brier = {"observed_only": 5 / 32, "ips": 9 / 8 / 4, "snips": 9 / 8 / 6, "dr": dr}
    assert values(result["estimates"]["brier"]) == pytest.approx(brier)
    rate = {"observed_only": 1 / 2, "ips": 2 / 4, "snips": 2 / 6, "dr": (1.75 + 2 * 0.5 - 4 * 0.25) / 4}
    assert values(result["estimates"]["mean_rate"]) == pytest.approx(rate)
    assert (result["rows"], result["region"]["share"], result["mean_prediction"]) == (4, 0.2, 0.5)
    assert result["region"]["brier"] == {"best": 1 / 8, "worst": 5 / 16}
    assert result["region"]["mean_rate"] == {"best": 0.5, "worst": 0.125}
    assert result["whole_space"]["brier"]["worst"] == pytest.approx(0.8 * dr + 0.2 * 5 / 16)
    json.dumps(result, allow_nan=False)


def test_ips_and_dr_are_unbiased_over_every_way_to_observe_the_rows():
    # One row is always observed and one, which weighs nothing, never: every draw then has rows of both kinds.
    rows = SMALL.assign(y=[1, 0, 1, 0, 0], p=[1, 0.25, 0.5, 0.25, 1e-12], w=[1, 1, 1, 1, 1e-12])
    expected = {"ips": 0, "dr": 0}
    for others in product([0, 1], repeat=3):
        drawn = rows.assign(o=[1, *others, 0])
        result = td.estimate(drawn, scores="f", imputed="g", weight="w", propensity_floor=0, **ROLES)
        chance = np.where(drawn["o"], rows["p"], 1 - rows["p"]).prod()
        for name in expected:
            expected[name] += chance * result["estimates"]["log_loss"][name]["value"]
    assert expected == pytest.approx(dict.fromkeys(expected, log_loss(rows["y"][:4], rows["f"][:4])))


def test_the_weighted_metrics_are_scikit_learns_with_ties_too(table):
    table = table.assign(f=table["good"].round(1).clip(0.1, 0.9))
    estimates, seen = td.estimate(table, scores="f", **ROLES)["estimates"], table[table["o"]]
    for metric, name, reference in [
        ("auc", "weighted", roc_auc_score),
        ("log_loss", "snips", log_loss),
        ("brier", "snips", brier_score_loss),
    ]:
        found = values(estimates[metric])
        assert found[name] == pytest.approx(reference(seen["y"], seen["f"], sample_weight=1 / seen["p"]))
        assert found["observed_only"] == pytest.approx(reference(seen["y"], seen["f"]))


def test_the_estimates_find_the_better_model_where_the_clicked_rows_pick_the_other(table):
    result = td.estimate(table, scores=["good", "flattered"], user="user", **ROLES)
    ours, theirs = result["estimates"]["brier"], result["others"]["flattered"]["brier"]
    assert ours["observed_only"]["value"] > theirs["observed_only"]["value"]
    (pair,) = (pair for pair in result["pairs"] if pair["metric"] == "brier")
    truth = ((table["good"] - table["rate"]) ** 2 - (table["flattered"] - table["rate"]) ** 2).mean()
    assert pair["low"] < truth < pair["high"] < 0
    assert pair["value"] == pytest.approx(ours["dr"]["value"] - theirs["dr"]["value"])
    assert pair_rows([pair, pair | {"metric": "auc"}, pair | {"high": 1}])[1:] == [
        ["good", "flattered", metric, "DR", f"{pair['value']:+.5f}", f"{pair['low']:+.5f}", f"{high:+.5f}", better]
        for metric, high, better in [
            ("Brier", pair["high"], "good"),
            ("AUC", pair["high"], "flattered"),
            ("Brier", 1, "unclear"),
        ]
    ]


def test_neither_the_order_of_the_models_nor_the_bounds_sway_a_pair(table):
    table = table.assign(p=table["p"].where(table["o"] | (table["user"] > 300), 0), least=0, most=1)
    forth = td.estimate(table, scores=["good", "flattered"], lower="least", upper="most", **ROLES)["pairs"]
    back = td.estimate(table, scores=["flattered", "good"], **ROLES)["pairs"]
    assert [(p["value"], p["low"]) for p in forth] == [pytest.approx((-p["value"], -p["high"])) for p in back]


def test_many_models_are_paired_with_the_first_alone():
    copies = {f"f{number}": SMALL["f"] for number in range(6)}
    pairs = td.estimate(SMALL.assign(**copies), scores=list(copies), **ROLES)["pairs"]
    assert {(pair["first"], pair["value"], pair["low"], pair["high"]) for pair in pairs} == {("f0", 0, 0, 0)}


def test_a_rows_own_label_does_not_reach_its_imputed_rate(table):
    label, group = table["y"].to_numpy(), table["user"].to_numpy()
    own = group == group[0]
    before, after = (impute([table["good"].to_numpy()], y, np.ones(len(y)), group) for y in (label, label ^ own))
    assert (before[own] == after[own]).all()
    assert (before != after).any()


def test_dr_survives_wrong_propensities_and_recalibration_mends_ips(table):
    table, truth = table.assign(p=table["p"] / 2), table["rate"].mean()
    wrong = td.estimate(table, scores="rate", **ROLES)
    mended = td.estimate(table, scores="rate", recalibrate=True, **ROLES)["estimates"]["mean_rate"]
    assert wrong["estimates"]["mean_rate"]["ips"]["low"] > truth
    assert "do not fit" in wrong["notes"][-1]
    for cell in (wrong["estimates"]["mean_rate"]["dr"], mended["ips"]):
        assert cell["low"] < truth < cell["high"]


@pytest.mark.parametrize(("metric", "name"), [("log_loss", "dr"), ("auc", "weighted")])
def test_copies_of_a_users_rows_narrow_the_interval_only_if_the_user_is_unknown(table, metric, name):
    def width(rows, **user):
        cell = td.estimate(rows, scores="good", imputed="rate", **user, **ROLES)["estimates"][metric][name]
        return cell["high"] - cell["low"]

    copies = pd.concat([table] * 4)
    assert width(copies, user="user") == pytest.approx(width(table, user="user"))
    assert width(copies) == pytest.approx(width(table) / 2, rel=0.2)


def test_the_aucs_interval_is_that_of_a_full_bootstrap(table):
    seen, random = table[table["o"]][:1_000], np.random.default_rng(1)
    cell = td.estimate(seen, scores="good", **ROLES)["estimates"]["auc"]["weighted"]
    weights = random.poisson(size=(300, len(seen))) / seen["p"].to_numpy()
    aucs = [roc_auc_score(seen["y"], seen["good"], sample_weight=weight) for weight in weights]
    assert cell["high"] - cell["low"] == pytest.approx(2 * 1.96 * np.std(aucs), rel=0.15)


def test_a_weight_counts_as_copies():
    options, weights = {"scores": "f", "imputed": "g", **ROLES}, [1, 2, 3, 0, 1]
    weighted = td.estimate(SMALL.assign(w=weights), weight="w", **options)
    copied = td.estimate(SMALL.loc[SMALL.index.repeat(weights)], **options)
    assert weighted["region_share"] == pytest.approx(copied["region_share"])
    for metric, estimates in copied["estimates"].items():
        assert values(weighted["estimates"][metric]) == pytest.approx(values(estimates))


def test_the_floor_is_a_share_of_the_mean_propensity():
    result = td.estimate(SMALL, scores="f", propensity_floor=0.8, **ROLES)  # 0.8 of 2 in 4 raises 0.25 to 0.4
    assert result["estimates"]["mean_rate"]["snips"]["value"] == pytest.approx(2 / 4.5)
    assert "50.0% of the labelled rows" in result["notes"][-1]


@pytest.mark.parametrize(
    ("rows", "changes", "estimators"),
    [
        (SMALL[:2], {}, {"observed_only", "snips"}),
        (SMALL, {"propensity": None}, {"observed_only"}),
        (SMALL.assign(y=[1, 0, None, None, None]), {"observed": None}, {"observed_only", "ips", "snips", "dr"}),
        (SMALL.assign(p=[0.5, 0.25, None, None, None]), {}, {"observed_only", "ips", "snips", "dr"}),
        (SMALL.assign(y=0, f=[0, 1, 0, 1, 0], u=1), {"user": "u"}, {"observed_only", "ips", "snips", "dr"}),
        (SMALL[:1], {}, {"observed_only", "snips"}),
    ],
)
def test_a_table_gets_the_estimators_that_it_allows(rows, changes, estimators):
    result = td.estimate(rows, scores=["f", "g"], **ROLES | changes)
    assert set(result["estimates"]["log_loss"]) == estimators
    json.dumps(result, allow_nan=False)


@pytest.mark.parametrize(
    ("rows", "changes", "message"),
    [
        (SMALL, {"scores": "ff"}, "no column 'ff'. Did you mean 'f'"),
        (SMALL, {"scores": []}, "at least one column"),
        (SMALL, {"scores": SMALL["f"]}, "name of a column, got a Series"),
        (SMALL, {"label": SMALL["y"]}, "name of a column, got a Series"),
        (SMALL.assign(f=[0.5, 2.5, 0, 0, 0]), {}, "row 2, column 'f'.*not a probability"),
        (SMALL.assign(p=[0.5, None, 0, 0, 0]), {}, "row 2, column 'p'.*not a probability"),
        (SMALL, {"lower": "upper", "upper": "lower"}, "is above its 'lower'"),
        (SMALL, {"lower": "lower"}, "both a `lower` and an `upper`"),
        (SMALL, {"imputed": "g", "propensity": None}, "need a `propensity`"),
        (SMALL, {"propensity_floor": 2}, "from 0 to 1"),
        (SMALL[2:], {}, "no row with an observed label"),
        (SMALL.assign(p=0), {}, "No labelled row lies outside"),
    ],
)
def test_a_mistake_is_named(rows, changes, message):
    with pytest.raises(td.InputError, match=message):
        td.estimate(rows, **{"scores": "f"} | ROLES | changes)
