import numpy as np
import pytest

import tfrec_debias as td
from tfrec_debias.workflows.training.leaks import check_for_leaks

ROLES = {"click": "clicked", "conversion": "ordered"}


def check(log, kind="numeric", **settings):
    return check_for_leaks(td.features.encode(log, **ROLES | {"numeric": ["rating"], kind: ["leak"]}, **settings))


@pytest.mark.parametrize(
    ("leak", "kind", "label"),
    [
        (lambda log: log["clicked"] * log["price"], "numeric", "clicked"),
        (lambda log: log["price"].where(log["clicked"] == 1), "numeric", "clicked"),
        (lambda log: log["clicked"] * log["price"] * (log["position"] < 4), "numeric", "clicked"),
        (lambda log: 100 * log["clicked"] + log["position"], "numeric", "clicked"),
        (lambda log: log["clicked"] * log["price"], "propensity_only", "clicked"),
        (lambda log: log["cuisine"].where(log["clicked"] == 1, "bounced"), "categorical", "clicked"),
        (lambda log: log["cuisine"].where(log["clicked"] == 1), "multi_valued", "clicked"),
        (lambda log: (log["ordered"] | ~log["clicked"] & 1) * log["price"], "numeric", "ordered"),
    ],
    ids=["zero", "missing", "some clicks", "never zero", "confounder", "category", "list", "order value"],
)
def test_a_feature_that_is_logged_afterwards_is_refused_unless_vouched_for(world, leak, kind, label):
    log = world[0].assign(leak=leak)
    with pytest.raises(td.InputError, match=rf"'leak' .*'{label}'.*features\.known_in_advance"):
        check(log, kind)
    assert check(log, kind, known_in_advance=["leak"])


@pytest.mark.parametrize("hidden", ["price > 30", "tier == 'casual'", "position < 3"])
def test_an_experiment_that_hides_some_labels_is_no_leak(world, hidden):
    log = world[0].eval(f"clicked = not ({hidden})").eval("position = position - 1").eval("cheap = price < 15")
    table = td.features.encode(log, **ROLES, numeric=["price", "position", "cheap"], categorical=["tier"])
    assert check_for_leaks(table).auc < 0.7


def test_a_count_that_includes_the_rows_own_order_gets_a_caution(model, world):
    log = world[0].assign(orders=lambda log: log.groupby(["user_id", "shop_id"])["ordered"].transform("sum"))
    leaky = td.fit(log, **ROLES, numeric=["orders", "price"], method="naive", refit=False, verbose=False)
    (caution,) = leaky.metrics["cautions"]
    assert "'orders' carries nearly all the skill" in caution
    assert "carries nearly all the skill" in (leaky.path / "report.html").read_text()
    assert model.metrics["cautions"] == []


def test_an_id_does_not_look_like_a_leak(world):
    assert check(world[0].assign(leak=np.arange(30_000) // 2), "categorical").auc < 0.7


def test_shuffled_labels_have_no_feature_that_predicts_them(world):
    log = world[0].assign(leak=world[0]["distance_km"])
    assert check(log).is_beyond_chance
    log["ordered"] = log.groupby("clicked")["ordered"].transform(np.random.default_rng(0).permutation)
    assert not check(log).is_beyond_chance


def test_a_block_of_nearly_all_pairs_is_no_leak(world):
    log = world[0].assign(leak=np.where(np.arange(30_000) % 40, 50, 0) + world[0]["distance_km"])
    log.loc[log["leak"] > 50, ["clicked", "ordered"]] = 0
    assert check(log).auc < 0.8
