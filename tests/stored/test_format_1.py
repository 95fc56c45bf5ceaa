"""A run that was stored in format 1 opens, scores as it did, and can be continued. Never write the fixture again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import tfrec_debias as td
from tfrec_debias.serving import warmup
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.storage.identity import VERSION
from tfrec_debias.storage.run_folder import claim

SHOPS = pd.DataFrame({"shop": np.arange(10), "km": np.arange(10) * 1.5})
FORMAT = 1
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


def test_it_can_be_resumed_and_overwritten_without_loss(run):
    stored = json.loads((run / "run.json").read_text())["identity"]
    now = stored | {"features.max_list_length": None, VERSION: "9"}
    mine = [run / name for name in ("tables/log.csv", "saved_model/notes.txt", "weights/notes.txt")]
    for file in mine:
        file.write_text("mine")
    with claim(run, now, resume=True) as target:
        assert target is None
    td.fit(log(0, 300), out=run, overwrite=True, click="c", numeric=["shop"], max_epochs=1, verbose=False)
    assert [file.read_text() for file in mine] == ["mine"] * 3
    assert not [name for name in ("tables/0.parquet", "weights/student.1.npz") if (run / name).exists()]


def test_its_checkpoints_can_be_resumed(run):
    stored = json.loads((run / "run.json").read_text())["identity"]
    (run / "metrics.json").unlink()
    shutil.copytree(run / "weights", run / "checkpoints/first")
    with claim(run, stored | {VERSION: "9"}, resume=True) as target:
        assert (target / "checkpoints/first/student.1.npz").exists()


def test_its_export_holds_none_of_its_rows(run, tmp_path):
    version = td.load(run).export(tmp_path / "served")
    assert max(len(column) for _, request in warmup.read(version) for column in request.values()) == 8
    assert json.loads((version / "assets.extra/sample_request.json").read_text())["instances"][0]["user"] == "example"
