import numpy as np
import pandas as pd
import pytest

import tfrec_debias as td

ROLES = {"click": "c", "conversion": "y", "time": "t", "numeric": ["x"]}
DAY, START = 86_400, 1_700_000_000


def delayed_log(rows=20_000, longest_delay=3 * DAY):
    """Ten days in which 40% of clicks convert, each up to three days later."""
    random = np.random.default_rng(0)
    time, clicked = np.linspace(0, 10 * DAY, rows).astype(int), random.random(rows) < 0.5
    arrived = time + random.random(rows) * longest_delay <= 10 * DAY
    converted = clicked & (random.random(rows) < 0.4) & arrived
    return pd.DataFrame({"t": START + time, "x": random.normal(size=rows), "c": clicked, "y": converted})


def test_a_falling_rate_is_noted_unless_there_is_a_window_or_no_delay(read):
    (note,) = read(delayed_log(), **ROLES).notes
    assert "set data.conversion_window" in note
    assert read(delayed_log(longest_delay=0), **ROLES).notes == []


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
