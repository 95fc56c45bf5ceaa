import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.config.methods import parse_method
from tfrec_debias.datasets import kuairand, taobao

PIPELINES = Path(__file__).parents[1] / "pipelines"


def test_the_keras_fit_script_is_short_and_removes_the_bias():
    script = PIPELINES / "keras_fit.py"
    result = runpy.run_path(str(script))
    assert len(script.read_text().splitlines()) < 60
    assert result["predicted"].mean() == pytest.approx(result["log"]["true_cvr"].mean(), rel=0.2)


def run(monkeypatch, script, *arguments):
    monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
    return runpy.run_path(str(PIPELINES / script), run_name="__main__")


def test_the_papers_tables_and_figures_on_made_up_yahoo_files(monkeypatch, tmp_path):
    random = np.random.default_rng(0)
    for part in ("train", "test"):
        pairs = random.choice(900, 300, replace=False)
        rows = np.column_stack([pairs // 30 + 1, pairs % 30 + 1, random.integers(1, 6, 300)])
        np.savetxt(tmp_path / f"ydata-ymusic-rating-study-v1_0-{part}.txt", rows, "%d", "\t")
    settings = {name: {"name": name} for name in ("dce-dr", "extradebias-paper")}
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(settings))
    options = ["--settings", tmp_path / "settings.yaml", "--seeds", 1, "--parts", "table1", "table2", "figure2"]
    script = run(monkeypatch, "ratings.py", "yahoo", tmp_path, "--out", tmp_path / "out", *options)
    assert "| extrapolation alone | 0." in (tmp_path / "out/table2.md").read_text()
    assert (tmp_path / "out/figure2.png").read_bytes().startswith(b"\x89PNG")
    assert script["contestants"]("figure3", settings)["0.05"] == {"name": "extradebias-paper", "tau": 0.05}
    saved = yaml.safe_load((PIPELINES / "settings/coat.yaml").read_text())
    assert [parse_method(method).name for method in saved.values()] == script["TABLE_1"]


def test_table_3_on_a_log_with_a_rule(monkeypatch, tmp_path, capsys):
    for name, sample in (("train", 0), ("test", 1)):
        td.datasets.simulate(5_000, sample=sample, blocked_share=0).to_parquet(tmp_path / f"{name}.parquet")
    data = "{train: train.parquet, test: test.parquet, click: clicked, conversion: ordered}"
    (tmp_path / "config.yaml").write_text(f"data: {data}\nfeatures: {{numeric: [distance_km]}}")
    options = ["--methods", "naive", "--seeds", 1, "--out", tmp_path / "out"]
    run(monkeypatch, "table3.py", tmp_path / "config.yaml", "distance_km > 6", *options)
    assert "## cvr on test rows: clicked inside region" in capsys.readouterr().out
    (result,) = (tmp_path / "out/seed-0").glob("*.json")
    assert json.loads(result.read_text())["overlap"]["rules"][0]["rule"].startswith("distance_km > ")
    with pytest.raises(SystemExit, match="2"):
        run(monkeypatch, "table3.py", tmp_path / "config.yaml", "distanse > 6", "--out", tmp_path / "other")


def test_table_5_and_its_figures_on_made_up_taobao_files(monkeypatch, tmp_path, capsys):
    random = np.random.default_rng(0)

    def write(name, rows, **columns):
        drawn = {
            key: random.choice(values, rows) if isinstance(values, list) else values for key, values in columns.items()
        }
        pd.DataFrame(drawn).to_csv(tmp_path / f"{name}.csv", index=False)

    users, ads, times = list(range(30)), list(range(20)), list(range(1494000000, 1494691200, 977))
    write("raw_sample", 1_500, user=users, time_stamp=times, adgroup_id=ads, pid=["1_2", "3_4"], clk=[0, 0, 1])
    write("ad_feature", 20, adgroup_id=np.array(ads), price=[1.5, 9], **{name: [1, 2] for name in taobao.AD})
    write("user_profile", 30, userid=np.array(users), **{name: [1, 2] for name in taobao.PROFILE})
    write("behavior_log", 200, user=users, time_stamp=times, btag=taobao.ACTIONS)
    monkeypatch.syspath_prepend(PIPELINES)
    run(monkeypatch, "taobao.py", tmp_path, "--out", tmp_path / "out", "--seeds", 1)
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("| Gini | Lift@10% | Lift@20% |", "| IPS-NCF | 0.", "| Stacking | 0."))
    assert len(list((tmp_path / "out/table5").glob("figure?.png"))) == 5


def test_the_untuned_default_beats_the_published_figures_on_coat(real_data):
    metrics = td.fit(td.datasets.load_coat(real_data / "coat").config(), verbose=False).metrics["test"]["cvr"]["rated"]
    assert np.greater([metrics["auc"], metrics["recall_at_5"], metrics["ndcg_at_5"]], [0.746, 0.465, 0.658]).all()


def test_the_kuairand_config_has_the_loaders_features():
    assert td.Config.load(PIPELINES / "kuairand.yaml").features == to_config("log.csv", kuairand.COLUMNS).features


def test_the_kuairand_config_reads_the_publishers_files(real_data, tmp_path):
    (tmp_path / "KuaiRand-Pure").mkdir()
    (tmp_path / "KuaiRand-Pure/data").symlink_to((real_data / "kuairand").resolve())
    (tmp_path / "config.yaml").write_text((PIPELINES / "kuairand.yaml").read_text())
    log = td.features.encode(tmp_path / "config.yaml").log
    assert len(log) == 228_329
    assert log.notes[0].startswith("703 rows")


def test_extradebias_on_the_blocked_kuairand_protocol(real_data):
    train, test = kuairand.blocked_protocol(
        td.datasets.load_kuairand(real_data / "kuairand"), kuairand.BLOCKING_RULES[1]
    )
    model = td.fit(train, verbose=False, **kuairand.COLUMNS)
    metrics = model.evaluate(test)["cvr"]
    assert metrics["clicked"]["auc"] >= 0.8
    assert 0.7 <= metrics["clicked_inside_region"]["predicted_over_actual"] <= 1.4
    assert (model.predict(test)["extrapolated"] == test["blocked"]).mean() > 0.99
