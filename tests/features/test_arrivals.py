import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tfrec_debias as td
from tfrec_debias.features.arrivals import Delays

DAY, START = 86_400, 1_700_006_400
ROLES = {"click": "c", "conversion": "y", "time": "t", "conversion_time": "at", "numeric": ["x"], "copies": "keep"}


def late_log(delays, rows=40_000, unit=1):
    """Two weeks of clicks, of which 60% convert in the end where x is above a half, and 10% elsewhere."""
    random = np.random.default_rng(0)
    log = pd.DataFrame({"t": START + random.uniform(0, 14 * DAY, rows), "x": random.random(rows), "c": 1})
    arrival = log["t"] + DAY * delays(random, log["x"])
    log["final"] = random.random(rows) < np.where(log["x"] > 0.5, 0.6, 0.1)
    log["y"] = log["final"] & (arrival < START + 14 * DAY)
    return log.assign(t=log["t"] // unit * unit, at=(arrival // unit * unit).where(log["y"]))


SHAPES = {
    "exponential": lambda random, x: random.exponential(3, len(x)),
    "by a feature": lambda random, x: random.exponential(1 + 4 * x),
    "mostly at once": lambda random, x: random.exponential(np.where(random.random(len(x)) < 0.5, 0.001, 4)),
    "lognormal": lambda random, x: random.lognormal(0.5, 0.8, len(x)),
    "peaked": lambda random, x: random.gamma(4, 0.75, len(x)),
}


@pytest.mark.parametrize(("shape", "unit"), [*((shape, 1) for shape in SHAPES), ("exponential", DAY)])
def test_the_rows_that_count_convert_at_the_final_rate(shape, unit):
    log = late_log(SHAPES[shape], unit=unit)
    counted = log[td.features.encode(log, **ROLES).log.outcomes.labelled]
    assert log["y"].mean() < 0.9 * log["final"].mean()
    for side in ("x > 0.5", "x <= 0.5"):
        assert counted.query(side)["y"].mean() == pytest.approx(log.query(side)["final"].mean(), rel=0.05)


def test_the_delay_is_recovered_although_only_the_early_ones_are_seen():
    random = np.random.default_rng(0)
    x, age = random.choice([-1.0, 1.0], 8_000), random.uniform(0, 8 * DAY, 8_000)
    delay = random.exponential(2 * DAY * np.exp(0.3 * x)).round()
    seen = delay < age
    model = Delays.fit(sparse.csr_array(x[seen, None]), np.ones(1), delay[seen], age[seen])
    arrived = model.arrived(sparse.csr_array([[-1.0], [1.0]]), 2 * DAY)
    assert arrived == pytest.approx(1 - np.exp(-np.exp([0.3, -0.3])), abs=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": True, "at": START - 5}, "is before the row's 't'"),
        ({"y": True, "at": np.nan}, "is empty, though 'y' is 1"),
        ({"y": False, "at": START + 15 * DAY}, "though 'y' is not 1"),
    ],
)
def test_a_conversion_time_that_cannot_be_is_named_with_its_row(read, change, message):
    log = late_log(SHAPES["exponential"], 500)
    log.loc[6, list(change)] = list(change.values())
    with pytest.raises(td.InputError, match=f"row 7, column 'at'.*{message}"):
        read(log, **ROLES)


def test_a_log_that_is_too_short_for_its_delays_is_refused():
    with pytest.raises(td.InputError, match="Give a longer log"):
        td.features.encode(late_log(lambda random, x: random.exponential(200, len(x))), **ROLES)
