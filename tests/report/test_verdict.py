"""One verdict, wherever it is shown; and the gate that acts on it."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
from typer.testing import CliRunner

import tfrec_debias as td
from tfrec_debias.cli import app, printing
from tfrec_debias.evaluation.report.verdict import in_words
from tfrec_debias.serving.manifest import Manifest


def tensors(run, folder, tag):
    events = EventAccumulator(str(run.path / "tensorboard" / folder), {"tensors": 0}).Reload()
    return [(each.step, make_ndarray(each.tensor_proto).item()) for each in events.Tensors(tag)]


@pytest.mark.parametrize("decision", ["ship", "ship with limits", "do not ship"])
def test_it_is_the_same_everywhere(runs, decision, capsys):
    run = runs[decision]
    verdict = run.metrics["verdict"]
    printing.run(run.metrics, run.config.evaluation)
    printed = capsys.readouterr().out
    assert verdict["decision"] == Manifest.read(run.path / "saved_model").metrics["verdict"]["decision"] == decision
    for text in (printed, tensors(run, "summary", "verdict")[0][1].decode()):
        assert f"Verdict: {decision}." in text
        assert in_words(verdict["reasons"][0]) in text
    assert len(printed.splitlines()) < 25


def test_export_refuses_in_the_verdicts_words_and_a_limit_stops_nothing(runs, tmp_path):
    with pytest.raises(td.TrainingError) as refusal:
        runs["do not ship"].export(tmp_path / "base")
    assert f"Verdict: do not ship. {in_words(runs['do not ship'].metrics['verdict']['reasons'][0])}" in str(
        refusal.value
    )
    assert not (tmp_path / "base").exists()
    assert "too low on the test table" in runs["ship with limits"].metrics["verdict"]["reasons"][0]["summary"]
    assert runs["ship with limits"].export(tmp_path / "base").name == "1"


def test_a_test_table_keeps_a_worse_model_from_replacing_the_live_one(runs, world, tmp_path):
    base, halved = tmp_path / "base", runs["ship with limits"]
    with pytest.warns(td.DataWarning, match="no version yet"):
        halved.export(base, test=world[1])
    assert halved.export(base, test=world[1]).name == "2"
    settings = {"click": "clicked", "conversion": "ordered", "time": "ts", "method": "naive", "refit": False}
    features = halved.config.features.model_dump(include={"categorical", "numeric", "calendar"})
    assert td.fit(world[0], verbose=False, **settings, **features).export(base, test=world[1]).name == "3"
    world[1].to_parquet(table := tmp_path / "new.parquet")
    refused = CliRunner().invoke(app, f"export {halved.path} --to {base} --test {table}").exception
    assert isinstance(refused, td.TrainingError)
    assert "clearly worse" in str(refused)
    assert "the rate of 'ordered' fell" in str(refused)
    assert sorted(path.name for path in base.iterdir()) == ["1", "2", "3"]
    shuffled = world[1].assign(ordered=world[1].groupby("clicked")["ordered"].transform(np.roll, 1))
    with pytest.raises(td.TrainingError, match="no skill on the test table"):
        runs["ship"].export(tmp_path / "other", test=shuffled)
    assert halved.export(base, test=table, force=True).name == "4"


def test_against_a_model_equals_against_its_scores_for_every_output(runs, world, tmp_path, monkeypatch):
    model, other = runs["ship"], runs["ship with limits"]
    scores = other.predict(world[1]).add_prefix("old_")
    columns = [f"{output}=old_{output}" for output in ("cvr", "ctr", "ctcvr")]

    def pairs(table, against):
        found = model.evaluate(table, against=against)["debiased"]["pairs"]
        return {(pair["output"], pair["metric"], end): pair[end] for pair in found for end in ("low", "high")}

    expected = pairs(world[1].join(scores), columns)
    assert expected["cvr", "log_loss", "high"] < 0
    shutil.copytree(other.path / "saved_model", tmp_path / "old_cvr/1")
    monkeypatch.chdir(tmp_path)
    for against in (other, str(other.path / "saved_model"), "old_cvr"):
        assert pairs(world[1], against) == pytest.approx(expected)
    assert {output for output, *_ in pairs(world[1].join(scores), "old_cvr")} == {"cvr"}  # the column wins
    with pytest.raises(td.InputError, match="neither a finished run"):
        pairs(world[1], "runs/none")


def test_a_model_of_another_label_is_compared_only_on_what_is_alike(runs, world, tmp_path):
    other = shutil.copytree(runs["ship with limits"].path / "saved_model", tmp_path / "other")
    manifest = Manifest.read(other)
    manifest.config = manifest.config.replace(data={"conversion": "saved"})
    manifest.write(other)
    found = runs["ship"].evaluate(world[1], against=other)["debiased"]["pairs"]
    assert {pair["output"] for pair in found} == {"ctr"}


def test_every_conversion_is_compared_explained_and_tracked(world, capsys):
    log = world[0][:6_000].assign(saved=lambda log: log["clicked"] * (log["user_id"] % 3 == 0))
    roles = {"click": "clicked", "conversion": ["ordered", "saved"], "value": "price", "numeric": ["budget", "rating"]}
    run = td.fit(log, test=log, method="naive", refit=False, max_epochs=1, verbose=False, **roles)
    rates = {"cvr", "ctr", "ctcvr", "cvr_saved", "ctcvr_saved"}
    pairs = run.evaluate(log, against=run)["debiased"]["pairs"]
    assert {(pair["output"], pair["value"]) for pair in pairs} == {
        (rate, 0) for rate in [*rates, "value", "expected_value"]
    }
    assert {pair["estimator"] for pair in pairs if pair["output"] == "cvr_saved"} == {"dr", "weighted"}
    assert set(run.explain(log[:100])) - {"ctr_unblocked"} == rates | {"value", "expected_value"}
    assert tensors(run, "summary", "cvr_saved/test_auc") and tensors(run, "summary", "value/test_rmse")
    printing.run(run.metrics, run.config.evaluation, details=True)
    assert "RMSE if constant" in capsys.readouterr().out


def test_tensorboard_has_three_runs_with_the_kept_epoch_marked(model):
    assert {path.name for path in (model.path / "tensorboard").iterdir()} == {"training", "refit", "summary"}
    losses, kept = tensors(model, "training", "ips/validation/log_loss"), model.metrics["epochs"]["ips"]
    assert tensors(model, "training", "ips/kept/log_loss") == [pytest.approx(losses[kept - 1], rel=1e-5)]
    assert len(tensors(model, "training", "ips/loss/ips")) >= 8 * len(losses)
    assert tensors(model, "summary", "run/verdict") == [(19_857, 2)]  # 2024-05-14


def test_daily_runs_become_one_line(model, tmp_path):
    for day, auc in ((3, 0.5), (1, 0.75)):
        metrics = json.loads(json.dumps(model.metrics))
        metrics["setup"]["period"][1] = f"1970-01-0{day}"
        metrics["test"]["ctr"]["shown_outside_region"]["auc"] = auc
        (tmp_path / str(day)).mkdir()
        (tmp_path / f"{day}/metrics.json").write_text(json.dumps(metrics))
    for _ in range(2):
        printed = (
            CliRunner().invoke(app, f"trend {tmp_path}/3 {tmp_path}/1 {tmp_path}/none --out {tmp_path}/line").stdout
        )
    assert printed.index("1970-01-01") < printed.index("1970-01-03") < printed.index("none is no finished run")
    line = EventAccumulator(str(tmp_path / "line")).Reload().Scalars("ctr/test_auc")
    assert [(each.step, each.value) for each in line] == [(0, 0.75), (2, 0.5)]


def test_a_command_starts_tensorflow_in_silence(model, world, tmp_path):
    world[1][:100].to_parquet(table := tmp_path / "new.parquet")
    command = [sys.executable, "-m", "tfrec_debias.cli", "predict", model.path, table, "--out", tmp_path / "out.csv"]
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    assert subprocess.run(command, capture_output=True, check=True, env=environment).stderr == b""
