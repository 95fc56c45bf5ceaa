import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from tfrec_debias.cli import app

ROOT = Path(__file__).parents[2]


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_commands_of_the_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = {}
    for line in re.findall(r"^tfrec-debias (.*)$", (ROOT / "README.md").read_text(), re.MULTILINE):
        command, *arguments = shlex.split(line, comments=True)
        printed[command] = invoke(command, *arguments, *["--rows", 10_000] * (command == "demo"))
    assert {"naive", "ips", "dr", "extradebias"} <= {line.split(" ")[0] for line in printed["demo"].splitlines()}
    assert "no skill" not in printed["demo"]
    assert "cvr on clicked" in printed["train"]
    assert (tmp_path / "saved_models/demo/1/saved_model.pb").exists()
    assert len(pd.read_csv("scores.csv")) == len(pd.read_csv("runs/demo/new.csv"))


def test_scoring_commands(model, world, tmp_path):
    world[1].to_parquet(table := tmp_path / "new.parquet")
    invoke("predict", model.path, table, "--out", tmp_path / "scores.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "scores.parquet"), model.predict(world[1]))
    invoke("predict", model.path, table, "--out", tmp_path / "keyed.csv", "--keep", "ts", "--keep", "user_id")
    assert list(pd.read_csv(tmp_path / "keyed.csv"))[:3] == ["ts", "user_id", "cvr"]
    assert json.loads(invoke("evaluate", model.path, table, "--json")) == model.metrics["test"]
    assert "cvr on clicked_outside_region" in invoke("evaluate", model.path, table)
    assert json.loads(invoke("whatif", model.path, table, "--by", "tier", "--json"))["(all)"]["pairs"] == 5_000
    assert invoke("export", model.path, "--to", tmp_path / "served").strip() == str(tmp_path / "served/1")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--help"], 0, ""),
        (["train", "none.yaml", "--out", "run"], 2, "Error: none.yaml: No such file"),
        (["init", "none.csv"], 2, "Error: none.csv: no such table"),
    ],
)
def test_help_and_mistakes_take_one_line_and_no_tensorflow(arguments, code, message, tmp_path):
    script = "import sys; sys.modules['tensorflow'] = None; from tfrec_debias.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == code
    assert result.stderr.startswith(message)
    assert len(result.stderr.splitlines()) == bool(code)


def test_printed_metrics_do_not_mislead(model, world, tmp_path):
    world[1].groupby("user_id").head(5).to_parquet(table := tmp_path / "new.parquet")
    printed = invoke("evaluate", model.path, table)
    ranges = re.findall(r"([\d.]+) to ([\d.]+)", re.search(r"^region .*", printed, re.MULTILINE)[0])
    assert [float(low) < float(high) for low, high in ranges] == [True] * 3
    assert "A recall of 1 need not be skill" in printed
    assert printed.count("cvr on clicked ") == 1
