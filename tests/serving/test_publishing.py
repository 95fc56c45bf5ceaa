import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from typer.testing import CliRunner

import tfrec_debias as td
from tfrec_debias.cli import app
from tfrec_debias.data.files.writing import export_folder
from tfrec_debias.serving.fitness import objections


def test_a_model_of_shuffled_labels_is_published_only_by_force(model, tmp_path):
    random = np.random.default_rng(0)
    pd.DataFrame({"x": random.random(3_000), "c": random.random(3_000) < 0.2}).to_csv(tmp_path / "log.csv")
    (config := tmp_path / "config.yaml").write_text("data: {train: log.csv, click: c}\nfeatures: {numeric: [x]}")
    run, base = tmp_path / "run", tmp_path / "served"
    assert "Caution: The model shows no skill" in CliRunner().invoke(app, f"train {config} --out {run}").stdout
    assert "shows no skill" in (run / "report.html").read_text()
    for source in (run, run / "saved_model"):
        with pytest.raises(td.TrainingError, match=r"no skill.*--force"):
            td.load(source).export(base)
    assert not base.exists()
    model.export(base)
    refused = CliRunner().invoke(app, f"export {run} --to {base} --keep 2").exception
    assert isinstance(refused, td.TrainingError)
    assert "lacks the outputs" in str(refused)
    assert [path.name for path in base.iterdir()] == ["1"]
    assert CliRunner().invoke(app, f"export {run} --to {base} --force").stdout.strip() == str(base / "2")


@pytest.mark.parametrize(
    ("change", "objection"),
    [
        (lambda live: live.outputs.pop("lower"), None),
        (lambda live: live.outputs["score"].CopyFrom(live.outputs["cvr"]), "lacks the outputs score"),
        (lambda live: live.inputs.pop("price"), "needs the new inputs price"),
        (lambda live: live.inputs["age"].CopyFrom(live.inputs["price"]), "no longer takes the inputs age"),
        (lambda live: setattr(live.inputs["tier"], "dtype", tf.float32.as_datatype_enum), "from float32 to string"),
    ],
)
def test_the_live_versions_callers_must_keep_working(model, tmp_path, change, objection):
    saved = saved_model_pb2.SavedModel.FromString((model.path / "saved_model/saved_model.pb").read_bytes())
    change(saved.meta_graphs[0].signature_def["serving_default"])
    for name in ("1", "2"):
        (tmp_path / name).mkdir()
    (tmp_path / "1/saved_model.pb").write_bytes(saved.SerializeToString())
    found = objections(model.path / "saved_model", tmp_path)
    assert [objection in each for each in found] == [True] if objection else found == []


def test_keep_deletes_no_version_that_holds_anothers_file(model, tmp_path):
    for name in ("1", "2", "4", "5"):
        shutil.copytree(model.path / "saved_model", tmp_path / name)
    shutil.rmtree(tmp_path / "1/assets.extra")
    (tmp_path / "2/stable").touch()
    (tmp_path / "3").symlink_to(model.path / "saved_model")
    with pytest.warns(td.DataWarning, match="is kept"):
        model.export(tmp_path, keep=2)
    assert {path.name for path in tmp_path.iterdir()} == {"1", "2", "3", "5", "6"}


def test_an_export_clears_up_after_a_killed_one_and_leaves_a_living_one_alone(model, tmp_path):
    script = (
        "import os, pathlib, sys; from tfrec_debias.data.files.writing import export_folder\n"
        "with export_folder(pathlib.Path(sys.argv[1])) as folder: (folder / 'model').mkdir(); os.kill(os.getpid(), 9)"
    )
    (users := tmp_path / ".export-my_notes").mkdir()
    (users / "notes.txt").touch()
    with export_folder(tmp_path) as living:
        subprocess.run([sys.executable, "-c", script, tmp_path], check=False)
        assert len(list(tmp_path.iterdir())) == 3
        model.export(tmp_path)
        assert {*tmp_path.iterdir()} == {tmp_path / "1", living, users}
