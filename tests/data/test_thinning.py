import numpy as np
import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.logs import thinning
from tfrec_debias.datasets import simulator

ROW = np.arange(20_000)
FRAME = pd.DataFrame({"row": ROW, "c": ROW % 20 == 0, "y": ROW % 60 == 0})
ROLES = {"click": "c", "conversion": "y", "numeric": ["row"]}


def thin(log, config):
    return thinning.thin(log, config.data.target, config.training)


@pytest.fixture(autouse=True)
def small_logs_are_thinned_too(monkeypatch):
    monkeypatch.setattr(thinning, "LEAST_KEPT", 100)


def test_every_click_stays_and_the_others_stand_for_those_left_out(read):
    log = thin(read(FRAME, **ROLES), to_config(FRAME, ROLES))
    rows = log.column("row").to_numpy()
    assert log.unobserved_rate == 4 / 19
    assert log.outcomes.observed.sum() == 1_000
    assert (1 / log.sampling_rate).sum() == pytest.approx(len(FRAME), rel=0.05)
    np.testing.assert_array_equal(log.outcomes.observed, rows % 20 == 0)
    np.testing.assert_array_equal(np.concatenate([batch["row"] for batch in log.batches()]), rows)


def test_rows_that_were_never_shown_do_not_crowd_out_those_that_teach_the_click_rate(read):
    frame, roles = FRAME.assign(s=ROW % 2 == 0), ROLES | {"shown": "s"}
    outcomes = thin(read(frame, **roles), to_config(frame, roles)).outcomes
    assert (outcomes.shown & ~outcomes.observed).sum() == pytest.approx(4 * 1_000, rel=0.05)


@pytest.mark.parametrize("change", [{"unclicked_per_click": None}, {"unclicked_per_click": 19}, {"conversion": None}])
def test_nothing_is_left_out_on_request_or_where_clicks_are_the_target(read, change):
    log = read(FRAME, **ROLES | change)
    assert thin(log, to_config(FRAME, ROLES | change)) is log


def test_the_rates_and_the_region_are_those_of_the_whole_log_also_after_a_warm_start(world):
    log, new = world
    settings = {**simulator.COLUMNS, "method": "ips", "refit": False, "verbose": False}
    first = td.fit(log[:24_000], **settings, unclicked_per_click=1)
    for model in (first, td.fit(log, **settings, warm_start=first.path)):
        assert any("rows without a click" in note for note in model.metrics["notes"])
        assert model.metrics["overlap"]["region_share"] == pytest.approx(log["blocked"].mean(), abs=0.03)
        assert model.predict(new)["ctr_unblocked"].mean() == pytest.approx(new["true_ctr"].mean(), rel=0.1)
