import numpy as np
import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.datasets import simulator

ROLES = {"click": "c", "conversion": "y", "time": "t", "numeric": ["x"]}
DAY, START = 86_400, 1_700_000_000


def delayed_log(rows=20_000, longest_delay=3 * DAY):
    """Ten days in which 40% of clicks convert, each up to three days later."""
    random = np.random.default_rng(0)
    time, clicked = np.linspace(0, 10 * DAY, rows).astype(int), random.random(rows) < 0.5
    arrived = time + random.random(rows) * longest_delay <= 10 * DAY
    converted = clicked & (random.random(rows) < 0.4) & arrived
    return pd.DataFrame({"t": START + time, "x": random.normal(size=rows), "c": clicked, "y": converted})


def test_a_falling_rate_asks_for_the_window_unless_the_labels_are_final(read):
    with pytest.raises(td.InputError, match=r"set data\.conversion_window.*0d"):
        read(delayed_log(), **ROLES)
    final = read(delayed_log(), conversion_window="0d", **ROLES)
    assert (final.notes, final.outcomes.pending.any()) == ([], False)
    assert read(delayed_log(longest_delay=0), **ROLES).notes == []
    assert "lengthen data.conversion_window" in read(delayed_log(), conversion_window="2h", **ROLES).notes[1]


@pytest.mark.parametrize(("mean_days", "dated"), [(3, False), (1, False), (3, True)])
def test_late_orders_in_the_simulator_stop(read, mean_days, dated):
    log = simulator.simulate(30_000, users=300, shops=60)
    assert not read(log, **simulator.COLUMNS).outcomes.pending.any()
    log["ordered"] *= log["ts"] + np.random.default_rng(0).exponential(mean_days * DAY, len(log)) < log["ts"].max()
    log["ts"] -= log["ts"] % DAY * dated
    with pytest.raises(td.InputError, match=r"data\.conversion_window"):
        read(log.sample(frac=1, random_state=0), **simulator.COLUMNS)


@pytest.mark.parametrize(
    "rate",
    [
        lambda day: np.where(day > 25, 0.4, 0.2),
        lambda day: np.where(day < 8, 0.6, 0.2),
        lambda day: np.where(day % 7 >= 5, 0.15, 0.3),
        lambda day: np.where(day % 1 > 0.6, 0.1, 0.3),
    ],
    ids=["better at the end", "an early promotion", "weekends", "nights"],
)
def test_a_rise_or_a_usual_dip_is_no_delay(read, rate):
    random, day = np.random.default_rng(0), np.linspace(0, 28, 40_000, endpoint=False)
    table = pd.DataFrame(
        {"t": START + (day * DAY).astype(int), "x": day, "c": 1, "y": random.random(40_000) < rate(day)}
    )
    assert read(table, **ROLES).notes == []


@pytest.mark.parametrize("window", [None, "1d", "0d"])
@pytest.mark.parametrize("conversions_are_filled_in", [False, True])
def test_the_latest_empty_labels_are_pending(read, window, conversions_are_filled_in):
    table = delayed_log(longest_delay=0).astype({"y": float})
    young = table["t"] > START + 4 * DAY
    table.loc[young & ~(conversions_are_filled_in & (table["y"] == 1)), "y"] = np.nan
    table.loc[:5_000:200, "y"] = np.nan
    outcomes = read(table, conversion_window=window, **ROLES).outcomes
    assert (outcomes.pending != young).sum() < 10
    assert outcomes.label[outcomes.labelled].mean() == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize("zeros", [0, 0.02, 0.7])
def test_empty_labels_from_a_left_join_are_not_pending(read, zeros):
    table = delayed_log(longest_delay=0)
    table["y"] = table["y"].astype(float).where(table["y"] | (np.random.default_rng(1).random(len(table)) < zeros))
    outcomes = read(table, **ROLES).outcomes
    assert not outcomes.pending.any()
    assert outcomes.label[outcomes.labelled].mean() == pytest.approx(0.4, abs=0.02)


def test_without_a_time_many_empty_labels_beside_zeros_stop(read):
    table, roles = delayed_log(longest_delay=0).astype({"y": float}), ROLES | {"time": None}
    assert read(table.replace({"y": {0: np.nan}}), **roles).outcomes.label.sum() == table["y"].sum()
    table.loc[12_000:, "y"] = np.nan
    with pytest.raises(td.InputError, match=r"data\.time"):
        read(table, **roles)


def test_young_rows_wait_whether_or_not_they_converted_and_a_stray_date_changes_nothing(read):
    table = delayed_log()
    table.loc[0, "t"] += 5_000 * DAY
    log, young = read(table, conversion_window="3d", **ROLES), table["t"] > START + 7 * DAY
    assert (log.outcomes.pending == young).all()
    assert (log.outcomes.observed == table["c"]).all()
    assert not log.outcomes.label[young].any()
    assert log.notes[0].startswith(f"{(young & table['c']).sum():,} clicked rows")
    assert log.validation[log.outcomes.labelled].mean() == pytest.approx(0.1, abs=0.001)
    with pytest.raises(td.InputError, match=r"shorter data\.conversion_window"):
        read(table, conversion_window="2w", **ROLES)


def test_with_the_window_the_rate_is_right_and_young_clicks_still_train_ctr():
    table = delayed_log()
    young = table["t"] > START + 7 * DAY
    table["x"] = np.where(young & (table.index % 2 == 0), 1, table["x"] > 2)
    table.loc[young & (table["x"] == 1), "c"] = True
    model = td.fit(table, conversion_window="72h", method="ips", verbose=False, **ROLES)
    scores = model.predict(pd.DataFrame({"x": [0, 1]}))
    assert scores["cvr"][0] == pytest.approx(0.4, abs=0.02)
    assert scores["ctr"][1] > 0.9
    with pytest.warns(td.DataWarning, match="not counted yet"):
        assert model.evaluate(table)["cvr"]["clicked"]["rows"] == table["c"][~young].sum()
