"""Checks a run's metrics.json for what a reader must know before shipping the model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrec_debias.config import Target
from tfrec_debias.evaluation import skill
from tfrec_debias.evaluation.metrics import Z_90
from tfrec_debias.evaluation.report import rate_checks
from tfrec_debias.evaluation.report.reasons import LIMIT, NOTE, PASS, STOP, Reason

_FEW_LABELS, _LEAST_EFFECTIVE_SHARE, _MOST_CLIPPED, _LARGE_REGION = 100, 0.25, 0.05, 0.01
_LOOSE_FACTOR = 2.0


def weighted_validation(metrics: dict[str, Any]) -> dict[str, Any]:
    return skill.weighted_validation(Target.of_task(metrics["task"]), metrics)


def run_checks(metrics: dict[str, Any]) -> list[Reason]:
    """Returns what each check found. Among findings of one effect, the earlier weighs more."""
    checks = (_leaks, _skill, _other_outputs, *rate_checks.CHECKS, _evidence, _region, _weights, _procedure)
    return [reason for check in checks for reason in check(Target.of_task(metrics["task"]), metrics)]


def _leaks(target: Target, metrics: dict[str, Any]) -> Iterator[Reason]:
    """One strong feature may be honest, so it stops a model only if the test table shows its skill to be gone."""
    held, tested = metrics["validation"][target.output][target.observed_rows], skill.on_test_table(target, metrics)
    for caution in metrics.get("cautions", []):
        if skill.collapses(held, tested):
            detail = f"{caution} On the test table the AUC falls to {tested['auc']:.3f}."
            yield Reason("leak", STOP, "A feature gives the answer away in training, and not on new rows.", detail)
        else:
            yield Reason("leak", LIMIT, "One feature may give the answer away.", caution)


def _skill(target: Target, metrics: dict[str, Any]) -> Iterator[Reason]:
    held, tested = metrics["validation"][target.output][target.observed_rows], skill.on_test_table(target, metrics)
    parts = {"the validation rows": held, "the test table": tested}
    aucs = " and ".join(f"{each['auc']:.3f} on {name}" for name, each in parts.items() if each.get("auc") is not None)
    detail = f"Its AUC is {aucs}, where a random order has 0.5."
    if evidence := skill.lack_of_skill(target, metrics):
        yield Reason("skill", STOP, skill.NO_SKILL, evidence)
    elif skill.fails_on_test(held, tested):
        advice = "Check the labels and the features, and that both tables are made alike."
        yield Reason("skill", STOP, "The model shows no skill on the test table.", f"{detail} {advice}")
    elif skill.collapses(held, tested):
        yield Reason("skill", LIMIT, "The model does far worse on the test table than in training.", detail)
    elif skill.has_skill(target, metrics):
        yield Reason("skill", PASS, "The model tells likely rows from unlikely ones better than chance.", detail)
    else:
        detail = detail if aucs else "The validation rows all have the same label."
        summary = "There are too few labels to tell whether the model beats chance."
        yield Reason("skill", LIMIT, summary, f"{detail} Give more rows.")


def _other_outputs(target: Target, metrics: dict[str, Any]) -> Iterator[Reason]:
    """Judges each further rate on the test table, or else on the validation rows. Its widest rows come first."""
    by_output = {"ctr": metrics["overlap"].get("propensity_validation", {})} if target.needs_click else {}
    for part in ("validation", "test"):
        by_output |= {
            name: next(iter(each.values())) for name, each in metrics.get(part, {}).items() if name != "debiased"
        }
    for output, figures in by_output.items():
        if output != target.output and skill.is_shown_useless(figures):
            detail = f"Its AUC is {figures['auc']:.3f} on {figures['rows']:,} rows, where a random order has 0.5."
            yield Reason("skill", LIMIT, f"Do not rank by {output}, which is no better than chance.", detail)


def _evidence(target: Target, metrics: dict[str, Any]) -> Iterator[Reason]:
    labels = skill.fewest(weighted_validation(metrics)) + skill.fewest(skill.on_test_table(target, metrics))
    if 0 < labels < _FEW_LABELS:
        rows = "validation and test rows" if "test" in metrics else "validation rows"
        detail = f"The {rows} hold only {labels:,} labels of the rarer kind."
        yield Reason("evidence", LIMIT, "Few labels stand behind these figures, so they are rough.", detail)


def _region(target: Target, metrics: dict[str, Any]) -> Iterator[Reason]:
    """A region is a limit only if the model cannot say, or says badly, what happens there."""
    share = metrics["overlap"]["region_share"]
    explored = sum(each["labels"] for each in metrics.get("exploration", []) if each["rule"])
    if share < _LARGE_REGION or explored >= _FEW_LABELS:
        return
    checked = f"Only {explored} labels check them." if explored else "No training label checks them."
    blocked = f"the {share:.1%} of the population that is blocked"
    if "lower" not in metrics["charts"]["sides"].get("inside", {}):
        detail = f"{checked} {metrics['method']} gives no bounds there; extradebias does."
        yield Reason("region", LIMIT, f"Do not rely on the rates of {blocked}.", detail)
        return
    for test in metrics.get("backtest", []):
        if np.exp(Z_90 * test["logit_error"]) > _LOOSE_FACTOR:
            summary = f"Do not rely on the rates where {test['rule']}."
            yield Reason("backtest", LIMIT, summary, test["verdict"])
    detail = f"{checked} The bounds assume that nothing jumps at the region's edge. Test that before you lift a block."
    yield Reason("region", NOTE, f"The rates of {blocked} are extrapolated.", detail)


def _weights(target: Target, metrics: dict[str, Any]) -> Iterator[Reason]:
    overlap, rows = metrics["overlap"], target.observed_rows
    if overlap["effective_sample_size"] < _LEAST_EFFECTIVE_SHARE * overlap["observed_rows"]:
        detail = (
            f"The weights are so uneven that {overlap['observed_rows']:,} {rows} rows are worth only "
            f"{overlap['effective_sample_size']:,.0f}. A higher training.propensity_floor trades that noise for bias."
        )
        yield Reason("weights", LIMIT, "The correction for bias rests on a small part of the rows.", detail)
    if overlap["clipped_share"] > _MOST_CLIPPED:
        detail = f"{overlap['clipped_share']:.1%} of the {rows} rows have a clipped propensity."
        yield Reason("weights", NOTE, "Weighting leaves some of the bias in.", detail)


def _procedure(target: Target, metrics: dict[str, Any]) -> Iterator[Reason]:
    most, curves = metrics["setup"]["max_epochs"], metrics["curves"]
    if unfinished := [stage for stage, kept in metrics["epochs"].items() if kept == most and stage in curves]:
        detail = f"training.max_epochs ended {' and '.join(unfinished)} while the last epoch was still the best."
        yield Reason("training", NOTE, "Longer training may help.", detail)
    if "test" not in metrics:
        detail = "They also stopped the training. Give data.test for fair figures."
        yield Reason("test table", NOTE, "The validation rows flatter the model a little.", detail)
