"""A run that was stored in format 1 opens, scores as it did, and can be continued. Never write the fixture again."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.serving.manifest import Manifest

SHOPS = pd.DataFrame({"shop": np.arange(10), "km": np.arange(10) * 1.5})
SETTINGS = {
    "click": "c",
    "conversion": "y",
    "time": "t",
    "join": [{"table": SHOPS, "key": "shop"}],
    "derive": {"miles": "km / 1.609"},
    "categorical": ["user", "shop"],
    "numeric": ["miles"],
    "multi_valued": ["tags"],
    "calendar": ["hour"],
    "rates": [["shop"]],
    "method": {"teacher": "naive", "tau": 1},
    "backbone": {"embedding_dim": 2, "hidden_units": [4], "cross_layers": 1, "rank": 2},
    "verbose": False,
}


def log(first, last):
    row = np.arange(first, last)
    table = pd.DataFrame(
        {"user": row % 13, "shop": row % 10, "tags": np.where(row % 3, "a,b", "b"), "t": 1_700_000_000 + 600 * row}
    )
    return table.assign(c=(row % 7 < 3) & (row % 10 < 8), y=(row % 7 < 3) & (row % 10 < 8) & (row % 3 == 0))


@pytest.fixture
def run(tmp_path):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "run"


def test_its_scores_stand(run):
    expected = pd.read_csv(Path(__file__).with_name("format_1.csv"), dtype=np.float32)
    assert set(expected["extrapolated"]) == {0, 1}
    pd.testing.assert_frame_equal(td.load(run).predict(log(5_000, 5_010)), expected, rtol=0, atol=1e-5)


def test_its_weights_can_be_continued(run):
    new, warm = log(5_000, 5_100), td.fit(log(1_500, 1_800), warm_start=run, refit=False, **SETTINGS)
    assert warm.predict(new)["cvr"].corr(td.load(run).predict(new)["cvr"]) > 0.95
    assert warm.inputs(new.assign(user="NA"))["user"].iloc[0] == ""


def test_it_reads_na_as_missing(run):
    assert td.load(run).inputs(log(0, 3).assign(user=["NA", "none", "7"]))["user"].tolist() == ["", "", "7"]


def test_a_lambda_that_it_passed_over_stays_unused(run):
    stored = json.loads((run / "saved_model/assets.extra/tfrec_debias.json").read_bytes())
    stored["config"]["data"]["derive"]["tags"] = "list_filter(tags, lambda tag: tag <> 'a')"
    assert Manifest.parse(json.dumps(stored), "the test").config.data.derive == SETTINGS["derive"]
