"""A run that was stored in format 2 opens, scores as it did, and can be continued. Never write the fixture again."""

from pathlib import Path

import numpy as np
import pandas as pd

import tfrec_debias as td

FORMAT = 2
SETTINGS = {
    "click": "c",
    "conversion": "y",
    "time": "t",
    "categorical": ["user", "country"],
    "numeric": ["km", "day"],
    "multi_valued": ["history"],
    "method": {"teacher": "naive", "tau": 1},
    "backbone": {"embedding_dim": 2, "hidden_units": [4], "cross_layers": 1, "rank": 2},
    "verbose": False,
}


def log(first, last):
    """It has a region with a trend, a clock, a category `NA`, padded lists, and dates for times."""
    row = np.arange(first, last)
    table = pd.DataFrame({"user": [f"{n % 13}@example.com" for n in row], "country": np.where(row % 3, "NA", "DE")})
    table = table.assign(km=row % 10 * 1.5, day=row // 200, t=1_700_006_400 + row // 200 * 86_400)
    table["history"] = [f"{1 + n % 17},{1 + n % 5},0,0,0,0,0,0" for n in row]
    clicked = (row % 7 < 3) & (row % 10 < 8)
    return table.assign(c=clicked, y=clicked & (row % 11 < 8 - row % 10))


def test_its_scores_stand_and_it_holds_no_id(run):
    expected = pd.read_csv(Path(__file__).with_name("format_2.csv"), dtype=np.float32)
    assert set(expected["extrapolated"]) == {0, 1}
    pd.testing.assert_frame_equal(td.load(run).predict(log(5_000, 5_010)), expected, rtol=0, atol=1e-5)
    assert not [path for path in run.rglob("*") if path.is_file() and b"@example.com" in path.read_bytes()]


def test_its_weights_can_be_continued(run):
    new, warm = log(5_000, 5_040), td.fit(log(2_000, 2_500), warm_start=run, refit=False, **SETTINGS)
    before, after = td.load(run).predict(new), warm.predict(new)
    assert warm.metrics["setup"]["rows"] == 400
    assert after["cvr"].corr(before["cvr"]) > 0.95
    assert after["extrapolated"].equals(before["extrapolated"])
