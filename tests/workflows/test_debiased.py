"""Debiased estimates in `evaluate` and `compare`."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from typer.testing import CliRunner

import tfrec_debias as td
from tfrec_debias.cli import app
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.evaluation.metrics import log_loss
from tfrec_debias.workflows.evaluating.debiased import CONFOUNDER, estimate_model, weigh

CONVERSIONS, CLICKS = {"click": "c", "conversion": "y"}, {"click": "c"}
RATINGS = {"conversion": "y", "user": "u", "item": "i"}


def test_evaluate_covers_the_true_loss_and_agrees_with_the_table_of_its_scores(model, world):
    new = world[1].drop(columns="position")  # which a table of scores does not have either
    result, scores = model.evaluate(new)["debiased"], model.predict(new)
    assert "keep any bias from position" in result["notes"].pop()
    supported, cell = ~new["blocked"], result["estimates"]["log_loss"]["dr"]
    assert cell["low"] < log_loss(new["true_cvr"][supported], scores["cvr"][supported]) < cell["high"]
    assert result["region"]["share"] == pytest.approx(new["blocked"].mean(), abs=0.02)
    roles = {name: name for name in ("propensity", "lower", "upper")}
    roles |= {"scores": "cvr", "label": "ordered", "observed": "clicked", "user": "user_id"}
    assert result == td.estimate(new.join(scores), recalibrate=True, **roles)


def test_against_pairs_the_model_with_columns_even_if_they_share_an_outputs_name(model, world, tmp_path):
    world[1].assign(cvr=0.6, same=model.predict(world[1])["cvr"]).to_parquet(table := tmp_path / "new.parquet")
    arguments = ["evaluate", str(model.path), str(table), "--against", "cvr", "--against", "same"]
    lines = [" ".join(line.split()) for line in CliRunner().invoke(app, arguments).stdout.splitlines()]
    assert any(line.startswith("this model cvr log loss DR -0.") and line.endswith("this model") for line in lines)
    assert "this model same Brier DR +0.00000 +0.00000 +0.00000 unclear" in lines
    assert any(line.startswith("whole space") for line in lines)
    with pytest.raises(td.InputError, match=r"column 'price'.*not a probability"):
        model.evaluate(table, against="price")
    with pytest.raises(td.InputError, match="Did you mean 'same'"):
        model.evaluate(table, against="sane")


def test_clicked_rows_alone_get_snips_and_blocked_ones_alone_nothing(model, world):
    clicked = world[1].query("clicked == 1")
    assert model.evaluate(clicked)["debiased"]["estimator"] == "snips"
    with pytest.warns(td.DataWarning) as caught:
        assert "debiased" not in model.evaluate(clicked.assign(distance_km=12.0))
    assert "nothing is estimated" in str(caught[-1].message)
    assert model.evaluate(clicked.assign(distance_km=10.5), randomised=True)["debiased"]["rows"] == len(clicked)


def outcomes(observed, **changes):
    observed, count = np.array(observed, bool), len(observed)
    plain = replace(Outcomes.never_shown(count), shown=np.ones(count, bool), observed=observed)
    return replace(plain, **{name: np.array(column) for name, column in changes.items()})


@pytest.mark.parametrize(
    ("settings", "table", "estimator", "rows"),
    [
        (CONVERSIONS, outcomes([1, 1, 0, 0]), "dr", [0, 1, 2]),
        (CONVERSIONS, outcomes([1, 1, 1, 1]), "snips", [0, 1, 2]),
        (CONVERSIONS, outcomes([1, 0, 0, 0], shown=[True, True, False, False]), "dr", [0, 1]),
        (CONVERSIONS, outcomes([1, 1, 0, 0], pending=[False, True, False, False]), "dr", [0, 2]),
        (CONVERSIONS | {"randomised": True}, outcomes([1, 1, 0, 1]), "dr", [0, 1, 2, 3]),
        (RATINGS, outcomes([1, 1, 1, 1]), "observed_only", [0, 1, 2, 3]),
        (RATINGS | {"randomised": False}, outcomes([1, 1, 1, 1]), "snips", [0, 1, 2]),
        (RATINGS, outcomes([1, 1, 1, 1], logged_propensity=[0.1] * 4), "snips", [0, 1, 2]),
        (CLICKS, outcomes([1, 1, 1, 1]), "observed_only", [0, 1, 2, 3]),
        (CLICKS, outcomes([1, 0, 0, 0], shown=[True, False, False, False]), "dr", [0, 1, 2]),
    ],
)
def test_each_task_has_its_population_and_its_estimator(settings, table, estimator, rows):
    columns = {"propensity": np.full(4, 0.5), "blocked": np.arange(4) == 3}
    evidence = weigh(to_config("log.csv", {"numeric": ["x"], **settings}), table, columns)
    assert (evidence.estimator, evidence.rows.tolist()) == (estimator, rows)


def test_logged_propensities_stand_as_they_are_unless_a_label_lacks_one():
    config, learned = to_config("log.csv", {"numeric": ["x"], **CONVERSIONS}), {"propensity": np.full(4, 0.5)}
    whole, gapped = ([0.25, second, np.nan, 0] for second in (0.5, np.nan))
    assert weigh(config, outcomes([1, 1, 0, 0], logged_propensity=whole), learned).inverse.tolist() == [4, 2, 0]
    evidence = weigh(config, outcomes([1, 1, 0, 0], logged_propensity=gapped), learned)
    assert evidence.inverse == pytest.approx([2, 2, 0, 0])
    assert "is not used" in evidence.notes[-1]


def test_compare_pairs_its_methods_and_does_so_again_from_its_folder(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=4_000)
    clicked = random.random(len(x)) < expit(x)
    log = pd.DataFrame({"x": x, "c": clicked, "y": clicked & (random.random(len(x)) < expit(x - 1))})
    settings = {"test": log[2_000:], "numeric": ["x"], "max_epochs": 1, "refit": False, "verbose": False}
    settings |= {"methods": "naive,ips", "seeds": 2, "out": tmp_path, **CONVERSIONS}
    result = td.compare(log[:2_000], **settings)
    table, pair = result.tables["cvr on test rows: outside region, estimated by DR"], result.pairs[0]
    assert [(each["metric"], each["estimator"]) for each in result.pairs] == [
        ("log_loss", "dr"),
        ("brier", "dr"),
        ("auc", "weighted"),
    ]
    assert pair["value"] == pytest.approx(table["naive"]["log_loss"].mean - table["ips"]["log_loss"].mean)
    assert pair["low"] < pair["value"] < pair["high"]
    assert json.loads((tmp_path / "comparison.json").read_text())["pairs"] == result.pairs
    assert "| naive | ips | log loss | DR |" in (tmp_path / "comparison.md").read_text()
    assert "naive" in (tmp_path / "report.html").read_text()
    assert td.compare(log[:2_000], **settings) == result


@pytest.mark.parametrize("output", ["ctr", "ctcvr"])
def test_a_column_is_compared_with_the_output_that_it_is_for(model, world, output):
    new, scores = world[1], model.predict(world[1])
    table = new.assign(old=new["true_ctr"] * (new["true_cvr"] if output == "ctcvr" else 1), same=scores[output])
    with pytest.raises(td.InputError, match=f"--against {output}=old"):
        model.evaluate(table, against="old")
    result = model.evaluate(table, against=[f"{output}=old", f"{output}=same", "cvr=old", "true_cvr"])
    pairs = [pair for pair in result["debiased"]["pairs"] if (pair["first"], pair["metric"]) == ("this model", "auc")]
    gaps = {(pair["output"], pair["second"]): pair["value"] for pair in pairs}
    assert set(gaps) == {("cvr", "old"), ("cvr", "true_cvr"), (output, "old"), (output, "same")}
    assert -0.1 < gaps[output, "old"] < gaps[output, "same"] == 0
    with pytest.raises(td.InputError, match="no rate 'crt'"):
        model.evaluate(table, against="crt=old")


@pytest.mark.parametrize("form", ["flag", "category", "number"])
def test_a_propensity_only_column_of_the_table_corrects_the_estimate(form):
    random = np.random.default_rng(0)
    height = random.random(100_000)
    top = height > 0.5
    clicked = random.random(len(top)) < np.where(top, 0.8, 0.2)
    table = outcomes(clicked, label=clicked & (random.random(len(top)) < np.where(top, 0.6, 0.2)))
    column = {"flag": top.astype(np.float32), "category": top.astype(np.uint64) << 60, "number": height}[form]
    config = to_config("log.csv", {"numeric": ["x"], "propensity_only": ["top"], **CONVERSIONS})
    scores = dict.fromkeys(["cvr", "ctr", "propensity"], np.full(len(top), 0.5))
    rates = estimate_model(config, table, scores, {CONFOUNDER + "top": column}, {})["estimates"]["mean_rate"]
    assert [rates[name]["value"] for name in ("ips", "snips", "dr")] == pytest.approx([0.4] * 3, abs=0.01)
