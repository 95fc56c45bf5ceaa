import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tfrec_debias.features import encode
from tfrec_debias.propensity.rule_search import propose_rules
from tfrec_debias.propensity.rules import describe, matches
from tfrec_debias.propensity.zero_propensity import confirm, empty_tail

ROWS = 40_000


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "km": random.gamma(4, 1.5, ROWS).round(2),
            "age": random.integers(13, 70, ROWS),
            "list price": np.where(random.random(ROWS) < 0.05, np.nan, random.lognormal(3, 1, ROWS).round()),
            "city": random.choice(list("abcdef"), ROWS),
            "kind": random.choice(["wine", "food", "o'clock"], ROWS),
            "tags": random.choice(["x", "x,y", "y,z", "z"], ROWS),
        }
    )
    frame["c"] = random.random(ROWS) < expit(-0.5 - 0.1 * frame["km"] + (frame["city"] == "a"))
    settings = {
        "numeric": ["km", "age", "list price"],
        "categorical": ["city", "kind"],
        "multi_valued": ["tags"],
    }
    return frame, encode(frame, click="c", **settings)


@pytest.mark.parametrize(
    ("blocked", "expected"),
    [
        ("km < 0", []),
        ("km > 10", ["km > 10.0"]),
        ("age < 18 and kind == 'wine'", ["age < 18.0 AND kind = 'wine'"]),
        ("city in ('b', 'c') and kind == \"o'clock\"", ["city IN ('b', 'c') AND kind = 'o''clock'"]),
        ("km > 7 and age > 50", ["age > 50.0 AND km > 7.0"]),
        ("km > 5 and city == 'a' and kind != 'food'", ["city = 'a' AND kind <> 'food' AND km > 5.0"]),
        ("`list price`.isna()", ['"list price" IS NULL']),
        ("tags.str.contains('y') and age > 40", ["age > 40.0 AND tags HAS 'y'"]),
        ("km > 10 or city == 'f'", ["city = 'f'", "km > 10.0"]),
    ],
)
def test_the_search_finds_the_rule(rows, blocked, expected):
    frame, table = rows
    truth = frame.eval(blocked, engine="python").to_numpy()
    rules = propose_rules(table.cache, frame["c"].to_numpy() & ~truth, range(3))
    assert sorted(describe(rule, table.encoder) for rule in rules) == expected
    found = matches(rules, table.cache.take(np.arange(ROWS)), table.cache.layout)
    assert (found != truth).sum() <= 0.01 * truth.sum()


def test_a_few_stray_clicks_do_not_hide_a_rule(rows):
    frame, table = rows
    event = frame["c"].to_numpy() & (frame["km"] <= 8).to_numpy()
    event[np.flatnonzero(frame["km"] > 9)[:3]] = True
    assert [describe(rule, table.encoder) for rule in propose_rules(table.cache, event, range(3))] == ["km > 8.0"]


@pytest.mark.parametrize("leak", [0.01, 0.05])
@pytest.mark.parametrize("blocked", ["km > 7", "city == 'f'", "age < 35 and kind == 'wine'", "km > 8 or city == 'f'"])
def test_a_thin_region_is_found(rows, blocked, leak):
    frame, table = rows
    truth = frame.eval(blocked).to_numpy()
    event = frame["c"].to_numpy() & (~truth | (np.random.default_rng(1).random(ROWS) < leak))
    rules = propose_rules(table.cache, event, range(3), thin=True)
    found = matches(rules, table.cache.take(np.arange(ROWS)), table.cache.layout)
    assert len(rules) == 1 + blocked.count(" or ")
    assert (found != truth).sum() <= 0.02 * truth.sum()


def test_rates_that_fade_or_spread_widely_make_no_thin_region(rows):
    frame, table = rows
    draws = np.random.default_rng(2).random(ROWS)
    by_city = frame["city"].map(dict(zip("abcdef", [0.9, 0.5, 0.15, 0.08, 0.06, 0.02], strict=True)))
    for rate in (expit(2 - 0.7 * frame["km"]), by_city):
        event = draws < rate.to_numpy()
        assert propose_rules(table.cache, event, range(3), thin=True) == propose_rules(table.cache, event, range(3))


def test_a_box_is_confirmed_only_if_clicks_were_expected_from_many_users():
    inside, event, users = np.arange(2_000) < 500, np.arange(2_000) > 1_900, np.arange(2_000)
    assert confirm(inside, event, np.full(2_000, 0.1), users)
    assert not confirm(inside, event, np.full(2_000, 0.002), users)
    assert not confirm(inside, event, np.full(2_000, 0.1), np.maximum(users, 500))


def test_the_tail_takes_blocked_rows_and_leaves_rare_ones():
    random = np.random.default_rng(0)
    blocked, draws = np.arange(200_000) < 30_000, random.random(200_000)
    usual = expit(random.normal(-2, 0.7, 200_000))
    found = empty_tail(np.where(blocked, usual / 100, usual), (draws < usual) & ~blocked)
    assert found[blocked].mean() > 0.99
    assert blocked[found].mean() > 0.9
    for rate in (expit(random.normal(-4, 2.5, 200_000)), np.where(blocked, usual / 50, usual)):
        assert not empty_tail(rate, draws < rate).any()


def test_the_tail_is_no_region_if_it_is_mostly_a_few_users_who_never_click():
    random = np.random.default_rng(0)
    silent, usual = np.arange(50_000) < 6_000, expit(random.normal(-2, 0.7, 50_000))
    rate, event = np.where(silent, usual / 100, usual), (random.random(50_000) < usual) & ~silent
    people = random.integers(2, 500, 50_000)
    assert empty_tail(rate, event, people)[silent].mean() > 0.99
    assert not empty_tail(rate, event, np.where(silent, people % 2, people)).any()
