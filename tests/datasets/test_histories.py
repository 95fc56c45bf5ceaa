import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import tfrec_debias as td
from tfrec_debias.datasets import build_histories, kuairand

NAMES = {"user": "user", "item": "item", "time": "time"}
RANDOM = np.random.default_rng(0)
LOG = pd.DataFrame(RANDOM.integers([8, 30, 40, 2], size=(400, 4)), RANDOM.permutation(400), [*NAMES, "click"])


@pytest.mark.parametrize(("length", "delay"), [(3, 0), (50, 2.5)])
def test_it_equals_a_search_of_the_log_for_each_row(length, delay):
    clicks = sorted((row.time, str(row.item), row.user) for row in LOG.query("click == 1").itertuples())
    expected = [
        ",".join([item for time, item, user in clicks if user == row.user and time < row.time - delay][-length:])
        for row in LOG.itertuples()
    ]
    histories = build_histories(LOG, **NAMES, where="click", length=length, delay=delay)
    assert histories.tolist() == expected
    assert histories.index.equals(LOG.index)


def test_events_of_another_table_match_however_ids_and_times_are_written():
    events = pd.DataFrame({"user": ["7", "7", "7", None], "item": [1.0, None, 2.0, 3.0], "time": [1714521600_100] * 4})
    events.loc[2, "time"] += 500
    log = pd.DataFrame({"user": [7, 7, 8, None], "time": ["2024-05-01 02:00:00.3", *["2024-05-02"] * 3]})
    assert build_histories(log, **NAMES, events=events, time_zone="Europe/Oslo").tolist() == ["1", "1,2", "", ""]
    assert build_histories(log, **NAMES, events=events[:0]).tolist() == [""] * 4
    assert build_histories(log[:0], **NAMES, events=events).tolist() == []


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"item": ["a", "b,c"]}, {}, "row 2, column 'item'.*has a comma"),
        ({"time": [1, None]}, {}, "row 2, column 'time'.*is empty"),
        ({"click": [1, 5]}, {"where": "click"}, "row 2, column 'click'.*is not 0, 1"),
        ({}, {"where": "clik"}, "no column 'clik'"),
        ({}, {"delay": -1}, "delay at least 0"),
    ],
)
def test_bad_input_is_named(changes, options, message):
    with pytest.raises(td.InputError, match=message):
        build_histories(LOG[:2].assign(**changes), **NAMES, **options)


def test_kuairand_lists_clicks_and_skips_once_they_are_a_minute_old():
    times = 1_650_000_000_000 + 1000 * np.array([0, 0, 10, 61, 100])
    log = pd.DataFrame({"user_id": 1, "video_id": [5, 5, 6, 7, 8], "time_ms": times, "is_click": [1, 1, 0, 1, 1]})
    histories = kuairand.with_histories(log)[list(kuairand.SEQUENCES)]
    assert histories.to_numpy().tolist()[2:] == [["", ""], ["5", ""], ["5", "6"]]


def test_the_simulated_labels_follow_the_truth_and_the_truth_follows_the_order():
    plain, log = td.datasets.simulate(20_000), td.datasets.simulate_browsing(20_000, mood=0, appeal=0)
    cuisines = log.groupby("shop_id")["cuisine"].first()
    is_craved = log["history"].str.rsplit(",", n=1).str[1].astype(int).map(cuisines) == log["cuisine"]
    shift = logit(log["true_cvr"]) - logit(plain["true_cvr"])
    np.testing.assert_allclose(shift[is_craved], 1.5 * (1 - (2 - 0.5**7) / 8))
    assert shift.mean() == pytest.approx(0, abs=0.02)
    shown = log[is_craved & (log["shown"] == 1)]
    assert shown["clicked"].mean() == pytest.approx(shown["true_ctr"].mean(), rel=0.1)
