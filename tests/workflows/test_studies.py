"""`compare` and `tune`, on a small rating table whose test pairs are a fair sample."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import expit
from typer.testing import CliRunner

import tfrec_debias as td
from tfrec_debias.cli import app
from tfrec_debias.config import METHODS, Between
from tfrec_debias.config.methods import parse_method
from tfrec_debias.config.search import search_space
from tfrec_debias.workflows.training import training_run
from tfrec_debias.workflows.training.training_run import TrainingRun


@pytest.fixture
def config(tmp_path):
    random = np.random.default_rng(0)
    pairs = pd.DataFrame({"u": np.arange(2400) // 40, "i": np.arange(2400) % 40})
    merit = random.normal(size=40)[pairs["i"]]
    pairs["y"] = random.random(2400) < expit(2 * merit)
    pairs[random.random(2400) < expit(merit - 1)].to_csv(tmp_path / "train.csv", index=False)
    pairs.sample(600, random_state=0).to_csv(tmp_path / "test.csv", index=False)
    settings = {
        "data": {"train": "train.csv", "test": "test.csv", "user": "u", "item": "i", "conversion": "y"},
        "features": {"categorical": ["u", "i"]},
        "method": "ips",
        "backbone": "mf",
        "training": {"max_epochs": 2, "propensity_model": "logistic"},
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "config.yaml"


@pytest.fixture
def spy(monkeypatch):
    """Lists the methods that are trained and the propensities that are fitted, and can interrupt the work."""

    class Spy:
        calls, limit = [], None

    train, observe = TrainingRun.train, training_run.estimate_propensities

    def counted(self, method):
        if Spy.limit and len(Spy.calls) >= Spy.limit:
            raise KeyboardInterrupt
        Spy.calls.append(method.name)
        return train(self, method)

    monkeypatch.setattr(TrainingRun, "train", counted)
    monkeypatch.setattr(
        training_run, "estimate_propensities", lambda *args: Spy.calls.append("propensity") or observe(*args)
    )
    return Spy


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_compare_shares_propensities_continues_and_agrees_with_a_run(config, spy, tmp_path):
    out, spy.limit = tmp_path / "out", 3
    with pytest.raises(KeyboardInterrupt):
        td.compare(config, methods="naive, ips", seeds=2, out=out, verbose=False)
    spy.limit = None
    printed = invoke("compare", config, "--methods", "naive,ips", "--seeds", 2, "--out", out)
    assert spy.calls == ["propensity", "naive", "ips", "propensity", "propensity", "naive", "ips"]  # cut off midway
    assert "users without a positive are left out" in printed
    assert "| method | AUC | user AUC | Recall@5 | NDCG@5 | Gini |" in (out / "comparison.md").read_text()

    saved = json.loads(
        invoke("compare", config, "--methods", out / "methods.yaml", "--seeds", 2, "--out", out, "--json")
    )
    assert len(spy.calls) == 7
    assert saved == json.loads((out / "comparison.json").read_text())
    cell = saved["tables"]["cvr on test rows: rated"]["ips"]["auc"]
    assert f"{cell['mean']:.4f} ± {cell['deviation']:.4f}" in printed
    assert cell["mean"] > 0.75
    model = td.fit(config, seed=1, verbose=False)
    assert cell["values"][1] == pytest.approx(model.metrics["test"]["cvr"]["rated"]["auc"], abs=1e-4)
    printed = invoke("evaluate", model.path, tmp_path / "test.csv", "--k", 3, "--users-without-positives", "keep")
    assert "Recall@3 and NDCG@3: users without a positive count with recall 0 and NDCG 1" in printed

    with pytest.raises(td.InputError, match=r"before a change in training\.patience \(from 2 to 5\)\."):
        td.compare(config, patience=5, out=out)
    with (tmp_path / "train.csv").open("a") as file:
        file.write("0,0,True\n")
    with pytest.raises(td.InputError, match=r"before a change in the contents of data\.train\."):
        td.compare(config, out=out)
    with pytest.raises(td.InputError, match="is not a tuning folder"):
        td.tune(config, out=out)


def test_hidden_rows_lose_their_labels_and_are_scored_apart(config, tmp_path):
    result = td.compare(config, methods=["naive"], hide="i < 10", seeds=1, out=tmp_path / "out", verbose=False)
    inside, everywhere = (result.tables[f"cvr on test rows: rated{end}"]["naive"] for end in (" inside region", ""))
    assert abs(inside["auc"].mean - 0.5) < 0.15 < everywhere["auc"].mean - 0.5


def test_compare_gives_every_method_the_same_trials_and_says_what_judged(config, spy, tmp_path):
    result = td.compare(
        config, test=None, methods="naive,snips", trials=2, seeds=1, out=tmp_path / "out", verbose=False
    )
    assert spy.calls.count("naive") == spy.calls.count("snips") == 3
    assert next(iter(result.tables)) == "cvr on validation rows: rated propensity weighted"
    assert "hopeful" in result.notes[-1]


def test_tune_continues_as_if_unbroken_never_reads_the_test_table_and_writes_the_best(config, spy, tmp_path):
    (tmp_path / "test.csv").unlink()
    slow = {"name": "ips", "embedding_learning_rate": 0.01}
    whole = td.tune(config, method=slow, trials=4, out=tmp_path / "whole", verbose=False)
    assert whole.score < whole.untuned_score - 0.01
    spy.calls, spy.limit = [], 3
    with pytest.raises(KeyboardInterrupt):
        td.tune(config, method=slow, trials=4, out=tmp_path / "out", verbose=False)
    spy.limit = None
    printed = invoke(
        "tune", config, "--set", "method.embedding_learning_rate=0.01", "--trials", 4, "--out", tmp_path / "out"
    )
    assert spy.calls.count("ips") == 4
    assert f"{whole.score:.5f} after 4 trials" in printed
    assert td.Config.load(tmp_path / "out/best.yaml") == whole.config
    validation = td.fit(tmp_path / "out/best.yaml", test=None, refit=False, verbose=False).metrics["validation"]
    assert validation["cvr"]["rated_propensity_weighted"]["log_loss"] == pytest.approx(whole.score)


def test_tune_chooses_on_a_random_sample_without_weights_and_a_mistake_does_not_spoil_its_folder(config, tmp_path):
    with pytest.raises(td.InputError, match="no column 'item'"):
        td.tune(config, categorical=["u", "item"], out=tmp_path / "out")
    tuned = td.tune(config, unbiased_validation=tmp_path / "test.csv", trials=1, out=tmp_path / "out", verbose=False)
    plain = td.compare(config, methods="ips", refit=False, seeds=1, out=tmp_path / "plain", verbose=False)
    assert tuned.score == pytest.approx(plain.tables["cvr on test rows: rated"]["ips"]["log_loss"].mean)


def test_a_method_that_the_table_does_not_suit_is_left_out_with_the_reason(config, tmp_path):
    result = td.compare(config, conversion=None, click="y", methods="dr,naive", seeds=1, out=tmp_path / "out")
    assert list(result.tables["ctr on test rows: shown"]) == ["naive"]
    assert result.notes[-1].startswith("dr is left out: dr learns from rows whose label could have been observed")


def test_a_plain_click_log_spends_no_trial_on_pretraining_or_weights(config, tmp_path):
    tuned = td.tune(config, conversion=None, click="y", method="snips", trials=2, out=tmp_path / "out", verbose=False)
    assert tuned.trials == 2
    journal = (tmp_path / "out/trials.log").read_text().replace(" ", "")
    assert journal.count('"pretrain":false') == journal.count('"weight_power":1.0') == 2


def test_a_config_with_another_backbone_is_no_contestant(config, tmp_path):
    with pytest.raises(td.InputError, match="has another `backbone`"):
        td.compare(config, backbone="dcn", methods=config, out=tmp_path / "out")


def test_the_options_of_a_stacks_bases_are_searched():
    assert {"bases.0.pretrain", "bases.1.depth"} < set(search_space(parse_method("stack")))


@pytest.mark.parametrize("name", [name for name in METHODS if name not in ("catboost", "stack")])
def test_every_search_space_covers_the_papers_grid_and_holds_only_valid_options(name):
    method = parse_method(name)
    method = getattr(method, "teacher", method)
    space = search_space(method)
    for rate in ("learning_rate", "embedding_learning_rate"):
        assert space[rate].low <= 0.01 < 0.05 <= space[rate].high
    assert space["weight_decay"] == Between(1e-6, 0.1)
    for option, mark in space.items():
        for value in (mark.low, mark.high) if isinstance(mark, Between) else mark.choices:
            assert getattr(parse_method({**dict(method), option: value}), option) == value


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"methods": "naive,ipss"}, "Did you mean 'ips'"),
        ({"methods": []}, "at least one method"),
        ({"methods": {"mine": {"name": "dib", "biased_weight": 0.5}}}, "mine.*no minimum"),
        ({"methods": "absent.yaml"}, "absent.yaml: No such file"),
        ({"seeds": 0}, "seeds must be"),
    ],
)
def test_a_mistake_is_refused_before_any_work(config, tmp_path, settings, message):
    with pytest.raises(td.InputError, match=message):
        td.compare(config, out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()
