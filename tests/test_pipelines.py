import runpy
from pathlib import Path

import pytest

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.datasets import kuairand

PIPELINES = Path(__file__).parents[1] / "pipelines"


def test_the_keras_fit_script_is_short_and_removes_the_bias():
    script = PIPELINES / "keras_fit.py"
    result = runpy.run_path(str(script))
    assert len(script.read_text().splitlines()) < 60
    assert result["predicted"].mean() == pytest.approx(result["log"]["true_cvr"].mean(), rel=0.2)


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
