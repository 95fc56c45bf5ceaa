import copy
import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from tensorboard.util.tensor_util import make_ndarray

import tfrec_debias as td
from tfrec_debias.evaluation.comparison import winner
from tfrec_debias.evaluation.report import render_comparison, render_run
from tfrec_debias.evaluation.report.numbers import rates_by_group
from tfrec_debias.evaluation.report.tables import populations
from tfrec_debias.evaluation.report.verdict import deciding, in_words, judge


def text(page):
    return " ".join(html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.DOTALL)).split())


def changed(metrics, changes):
    """A copy with the values at some dotted paths replaced."""
    result = copy.deepcopy(metrics)
    for path, value in changes.items():
        *parents, last = path.split(".")
        node = result
        for name in parents:
            node = node[name]
        node[last] = value
    return result


def test_the_page_has_every_chart_and_comes_from_metrics_json_alone(model):
    page = (model.path / "report.html").read_text("utf-8")
    assert page == render_run(model.metrics)
    assert page.count("<figure>") == 8 + 4
    assert all(rule["rule"] in text(page) for rule in model.metrics["overlap"]["rules"])


def test_the_charts_agree_with_the_metrics_and_with_the_truth(model, world):
    charts, weighted = model.metrics["charts"], model.metrics["validation"]["cvr"]["clicked_propensity_weighted"]
    assert sum(charts["calibration"]["rows"]) == weighted["rows"]
    ratio = charts["overall"]["predicted"][0] / charts["overall"]["actual"][0]
    assert ratio == pytest.approx(weighted["predicted_over_actual"], rel=1e-3)
    inside = charts["sides"]["inside"]
    assert inside["lower"] < world[0].query("blocked")["true_cvr"].mean() < inside["upper"]
    assert inside["width"]["median"][-1] > inside["width"]["median"][0]


def test_segments_are_named_in_the_tables_own_terms(hostile_run, hostile):
    by_category, by_number = (each["groups"] for each in hostile_run.metrics["charts"]["segments"])
    assert {group["name"]: group["blocked"] for group in by_category} == {"a": 0, "b": 0, hostile["value"]: 1}
    assert re.fullmatch(r"up to 2\d", by_number[0]["name"])
    assert (by_number[0]["actual"], by_number[-1]["actual"]) == (0, 1)


def test_tensorboard_has_the_hyperparameters_and_the_key_figures(model):
    events = EventAccumulator(str(model.path / "tensorboard/summary")).Reload()
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert settings["method.teacher.name"].string_value == "ips"
    assert settings["training.propensity_floor"].number_value == model.config.training.propensity_floor
    auc = make_ndarray(events.Tensors("cvr/test_auc")[0].tensor_proto)
    assert auc == pytest.approx(model.metrics["test"]["cvr"]["clicked"]["auc"])


def test_trees_on_a_nearly_empty_feature_and_one_validation_label_still_get_a_page():
    log = pd.DataFrame({"y": np.arange(200) % 4 == 0, "x": np.arange(200) % 2, "gaps": np.nan})
    log.loc[:9, "gaps"] = 1.0
    validation, method = log[~log["y"]][20:].assign(x=1), {"name": "catboost", "max_trees": 3, "depth": 2}
    run = td.fit(
        log, click="y", numeric=["x", "gaps"], validation=validation, method=method, refit=False, verbose=False
    )
    page = text((run.path / "report.html").read_text("utf-8"))
    assert "all have the same label" in page
    assert "nothing to weight" in page
    assert not re.search(r"\b(nan|inf|None%)\b", page)


WEIGHTED = "validation.cvr.clicked_propensity_weighted"
CALM = {
    "overlap.region_share": 0,
    "overlap.clipped_share": 0,
    "charts.segments": [],
    "charts.overall.z": [0],
    "charts.calibration": {},
    "test.debiased": {},
    f"{WEIGHTED}.positives": 100,
    f"{WEIGHTED}.log_loss": 0.01,
}
GROUP = {"name": "Oslo", "rows": 1000, "predicted": 0.2, "actual": 0.1, "low": 0.08, "high": 0.12, "z": 7.9}
LOOSE = {"rule": "x > 1", "logit_error": 0.5, "verdict": "Loose."}
RATE = {"mean_rate": {"dr": {"value": 0.1, "low": 0.09, "high": 0.11}}}


def segment(**changes):
    return {"charts.segments": [{"feature": "city", "groups": [GROUP | changes]}]}


def curve(predicted, actual):
    """Nine groups of 1,000 rows that are right, and one with these rates."""
    group, row = np.repeat(np.arange(10), 1_000), np.tile(np.arange(1_000), 10)
    rate, share = (np.where(group == 9, each, 0.1) for each in (predicted, actual))
    return rates_by_group(group, 10, row < 1_000 * share, rate, np.ones(len(row)))


HELD, TESTED = "validation.cvr.clicked", "test.cvr.clicked"
LEAK = {"cautions": ["One feature carries it all."], f"{HELD}.auc": 0.95}
FEW = {f"{part}.positives": 6 for part in (HELD, WEIGHTED, TESTED)} | {"baseline.auc_error": 0.12}
CHANCE = {f"{part}.auc": 0.5 for part in (HELD, WEIGHTED, TESTED)}
LIMITED, STOPPED = "ship with limits", "do not ship"


@pytest.mark.parametrize(
    ("changes", "decision", "reason"),
    [
        ({}, "ship", "better than chance"),
        ({f"{WEIGHTED}.log_loss": 0.7}, STOPPED, "no better than one constant rate"),
        (CHANCE, STOPPED, "Its validation AUC is 0.500"),
        (CHANCE | {f"{TESTED}.auc": 0.7}, "ship", "0.700 on the test table"),
        (CHANCE | FEW | {"baseline.weighted_auc_error": 1}, LIMITED, "too few labels to tell"),
        ({f"{HELD}.auc": 0.75, f"{TESTED}.auc": 0.5}, STOPPED, "no skill on the test table"),
        ({f"{HELD}.auc": 0.57, f"{TESTED}.auc": 0.5}, STOPPED, "no skill on the test table"),
        ({f"{HELD}.auc": 0.57, f"{TESTED}.auc": 0.54}, "ship", ""),
        (LEAK | {f"{TESTED}.auc": 0.94}, LIMITED, "One feature carries it all."),
        (LEAK | {f"{TESTED}.auc": 0.6}, STOPPED, "the AUC falls to 0.600"),
        ({"test.ctr.shown_outside_region.auc": 0.5}, LIMITED, "Do not rank by ctr"),
        ({"charts.calibration": curve(0.52, 0.35)}, LIMITED, "predicts 52.00%, the validation rows have 35.00%"),
        ({"charts.calibration": curve(0.02, 0.06)}, LIMITED, "predicts 2.00%, the validation rows have 6.00%"),
        ({"charts.calibration": curve(0.36, 0.35)}, "ship", ""),
        ({f"{WEIGHTED}.positives": 40, f"{TESTED}.positives": 50}, LIMITED, "only 90 labels"),
        ({"charts.overall.z": [3], "charts.overall.predicted": [0.5]}, LIMITED, "too high on the validation rows"),
        ({"test.debiased": {"estimates": RATE, "mean_prediction": 0.12}}, LIMITED, "put it at 9.00% to 11.00%"),
        ({"test.debiased": {"estimates": RATE, "mean_prediction": 0.105}}, "ship", ""),
        ({"overlap.region_share": 0.3, "backtest": []}, "ship", ""),
        ({"overlap.region_share": 0.3, "backtest": [LOOSE]}, LIMITED, "the rates where x > 1. Loose."),
        ({"overlap.region_share": 0.3, "charts.sides": {}}, LIMITED, "gives no bounds"),
        ({"overlap.effective_sample_size": 50}, LIMITED, "worth only 50."),
        (segment(), LIMITED, "city: Oslo (20.00% predicted, 10.00% actual)"),
        (segment(z=2.5), "ship", ""),
        (segment(rows=20), "ship", ""),
        (segment(high=0.21), "ship", ""),
    ],
)
def test_the_verdict_and_its_weightiest_reason(model, changes, decision, reason):
    verdict = judge(changed(model.metrics, CALM | changes))
    assert verdict["decision"] == decision
    assert deciding(verdict)[0] == verdict["reasons"][0]
    assert reason in in_words(verdict["reasons"][0])


def test_notes_come_last_and_decide_nothing(model):
    verdict = judge(changed(model.metrics, CALM | {"overlap.clipped_share": 0.2, "epochs.ips": 30}))
    found = [(reason["effect"], reason["check"]) for reason in verdict["reasons"]]
    assert (verdict["decision"], found) == ("ship", [("pass", "skill"), ("note", "weights"), ("note", "training")])


def test_a_table_repeats_no_rows_and_gives_a_few_labels_no_auc():
    many = {"rows": 100, "positives": 50, "auc": 0.7, "lift_at_10%": 1.4, "log_loss": 0.6, "constant_log_loss": 0.69}
    few = many | {"rows": 3, "positives": 1}
    whole, inside = populations({"cvr": {"clicked": many, "outside": dict(many), "inside": few}})
    assert whole.same == ["outside"]
    assert [whole.baselines[name] for name in ("auc", "lift_at_10%", "log_loss")] == [0.5, 1, 0.69]
    assert list(inside.values) == ["rows", "positives", "log_loss"]


def test_a_rule_has_the_rate_and_the_interval_that_whatif_gives(model, world):
    assert model.metrics["overlap"]["rules"][0]["rule"].startswith("distance_km >")
    expected = model.whatif(world[0].query("distance_km > 10")).iloc[-1][["cvr", "cvr_lower", "cvr_upper"]]
    assert list(model.metrics["rule_rates"][0].values()) == pytest.approx(expected.tolist(), rel=0.1)


def test_the_summary_leads_with_the_most_trusted_estimate(model):
    losses = {name: {"value": x, "low": x - 0.01, "high": x + 0.01} for name, x in {"ips": 0.5, "dr": 0.4}.items()}
    region = {"share": 0.16, "mean_rate": {"best": 0.08, "worst": 0.02}}
    debiased = {"rows": 5000, "estimates": {"log_loss": losses}, "region": region, "notes": ["A <note>."]}
    page = text(render_run(changed(model.metrics, {"test.debiased": debiased})))
    assert "log loss, DR 0.4000 0.3900 to 0.4100" in page.partition("Which features matter")[0]
    assert "the mean rate is 0.0200 to 0.0800." in page
    assert "A <note>." in page


def test_an_evaluation_is_a_dict_that_a_notebook_shows_as_tables(model, world, hostile):
    rival = hostile["value"]
    result = model.evaluate(world[1].assign(**{rival: 0.15}), against=[rival, f"ctr={rival}"])
    assert json.loads(json.dumps(result)) == result
    page = result._repr_html_()
    assert "<script" not in page
    shown, loss = text(page), result["debiased"]["estimates"]["log_loss"]["dr"]
    assert f"AUC {result['cvr']['clicked']['auc']:.4f}" in shown
    assert f"DR {loss['value']:.4f} {loss['low']:.4f} to {loss['high']:.4f}" in shown
    assert re.findall(r"Differences in (\w+)", shown) == ["ctr", "cvr"]
    assert f"this model {rival} DR" in shown
    del result["debiased"]
    assert "estimates" not in result._repr_html_()


def test_a_comparison_says_which_is_better(comparison, hostile):
    assert f"{hostile['value']} is better than naive, by 0.01 to 0.03." in text(render_comparison(comparison))
    without_pairs = text(render_comparison(comparison | {"pairs": []}))
    assert f"{hostile['value']} has 0.2605 for cvr on test rows: clicked. It beats the best baseline" in without_pairs


@pytest.mark.parametrize(
    ("metric", "low", "high", "better"),
    [
        ("log_loss", -2, -1, "a"),
        ("brier", 1, 2, "b"),
        ("auc", 1, 2, "a"),
        ("auc", 0, 1, None),
        ("mean_rate", 1, 2, None),
    ],
)
def test_a_winner_needs_an_interval_that_leaves_out_zero(metric, low, high, better):
    assert winner({"first": "a", "second": "b", "metric": metric, "low": low, "high": high}) == better
