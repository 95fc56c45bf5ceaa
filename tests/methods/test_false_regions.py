"""What looks like a block and is none: dead inventory, a late launch; and a block that is easy to miss."""

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import expit

import tfrec_debias as td
from tfrec_debias.propensity.rule_search import propose_rules
from tfrec_debias.propensity.rules import describe, matches

DAY = 86_400
ROLES = {"click": "c", "conversion": "y", "verbose": False}
QUICK = {**ROLES, "method": "naive", "categorical": ["cuisine"], "numeric": ["km"], "refit": False}


def platform(rows, shops=40, seed=0):
    random = np.random.default_rng(seed)
    log = pd.DataFrame({"shop": random.integers(shops, size=rows), "city": random.integers(6, size=rows)})
    log["cuisine"] = np.array(["sushi", "pizza", "o'clock", "curry"])[log["shop"] % 4]
    log["km"], log["t"] = random.uniform(0, 12, rows).round(1), 1_700_000_000 + random.integers(14 * DAY, size=rows)
    log["c"] = random.random(rows) < expit(-1.4 + random.normal(0, 0.2, shops)[log["shop"]])
    return log.assign(y=log["c"] & (random.random(rows) < 0.2))


def without_clicks(log, rows):
    return log.assign(c=log["c"] & ~rows, y=log["y"] & ~rows)


@pytest.fixture(scope="module")
def dead():
    """One cuisine is shown and never clicked, and nothing beyond 10 km is shown."""
    log = platform(20_000).eval("far = km > 10").eval('dead = cuisine == "o\'clock"')
    return without_clicks(log, log["far"] | log["dead"])


def rates(model, log, output):
    """Near and open, near and dead, and far."""
    part = np.where(log["dead"], 1, 2 * log["far"])
    return model.predict(log)[output].groupby(part).mean().tolist()


def test_ctr_follows_the_log_until_the_printed_line_confirms_the_region(dead):
    model = td.fit(dead, **QUICK)
    assert rates(model, dead, "ctr") == pytest.approx([0.2, 0, 0], rel=0.1, abs=1e-3)
    assert rates(model, dead, "ctr_unblocked") == pytest.approx([0.2] * 3, rel=0.25)

    line = yaml.safe_load(model.metrics["overlap"]["advice"].splitlines()[-1])
    assert line == {"blocked": "cuisine = 'o''clock' OR km > 10.0"}
    confirmed = td.fit(dead, **QUICK, **line)
    assert rates(confirmed, dead, "ctr") == pytest.approx([0.2] * 3, rel=0.25)
    assert "advice" not in confirmed.metrics["overlap"]


@pytest.mark.parametrize("evidence", ["shown", "candidates"])
def test_only_what_was_never_shown_is_confirmed(dead, evidence):
    if evidence == "shown":
        model = td.fit(dead.eval("shown = not far"), shown="shown", **QUICK)
    else:
        model = td.fit(dead.query("not far"), candidates=dead.query("far")[["cuisine", "km"]], **QUICK)
    assert rates(model, dead.query("not (far and dead)"), "ctr") == pytest.approx([0.2, 0, 0.2], rel=0.25, abs=0.02)


@pytest.mark.parametrize("labels", [{"conversion": "y"}, {"conversion": None}], ids=["conversions", "clicks"])
def test_a_shop_that_opens_on_the_last_day_has_the_click_rate_of_that_day(labels):
    log = platform(20_000, shops=20)
    closed = (log["shop"] == 3) & (log["t"] < log["t"].max() - DAY)
    model = td.fit(without_clicks(log, closed), time="t", categorical=["shop"], method="naive", **ROLES | labels)
    assert model.predict(log.query("shop == 3"))["ctr"].mean() == pytest.approx(0.2, rel=0.4)


def test_a_launch_drops_only_the_rows_before_it_in_any_order_and_can_be_kept():
    log, settings = platform(20_000), {"click": "c", "time": "t", "categorical": ["shop", "city"]}
    assert len(td.features.encode(log, **settings).log) == len(log)
    launched = without_clicks(log, (log["city"] == 2) & (log["t"] < log["t"].median()))
    first_click = launched.query("city == 2 and c")["t"].min()
    for table in (launched, launched.sort_values("c")):
        assert len(td.features.encode(table, **settings).log) == len(log.query(f"city != 2 or t >= {first_click}"))
    assert len(td.features.encode(launched, before_launch="keep", **settings).log) == len(log)
    with pytest.raises(td.InputError, match=r"Set data\.before_launch"):
        td.features.encode(without_clicks(log, log["t"] < log["t"].quantile(0.7)), **settings)


def test_a_rise_of_all_click_rates_is_no_launch():
    log = platform(100_000, shops=100)
    log["c"] &= (log["t"] > log["t"].median()) | (np.arange(len(log)) % 50 == 0)
    assert len(td.features.encode(log, click="c", time="t", categorical=["shop"]).log) == len(log)


def test_dead_inventory_stays_unconfirmed_after_a_warm_start_without_it(dead):
    earlier = td.fit(dead, time="t", **QUICK)
    later = dead[:5_000].query("not dead and not far").assign(t=lambda log: log["t"] + 14 * DAY)
    assert rates(td.fit(later, time="t", warm_start=earlier, **QUICK), dead, "ctr")[1] < 0.01


def lists_in(log):
    table = td.features.encode(log, click="c", categorical=["city", "shop"], numeric=["km"])
    rules = propose_rules(table.cache, log["c"].to_numpy(), range(2))
    found = matches(rules, table.cache.take(np.arange(len(log))), table.cache.layout)
    return [describe(rule, table.encoder) for rule in rules], found


@pytest.mark.parametrize(("rows", "shops"), [(60_000, 40), (60_000, 120), (100_000, 10)])
def test_shops_that_are_banned_in_one_city_are_found_together(rows, shops):
    log = platform(rows, shops=300)
    banned = ((log["city"] == 4) & (log["shop"] < shops)).to_numpy()
    rules, found = lists_in(without_clicks(log, banned))
    assert all(rule.startswith("city = '4' AND shop") for rule in rules)
    assert found[banned].mean() > 0.85
    assert banned[found].mean() > 0.9


def test_tastes_that_differ_widely_between_cities_are_no_ban():
    log, random = platform(60_000, shops=300), np.random.default_rng(1)
    log["c"] = random.random(len(log)) < expit(-2 + random.normal(0, 0.8, (6, 300))[log["city"], log["shop"]])
    assert lists_in(log)[0] == []
