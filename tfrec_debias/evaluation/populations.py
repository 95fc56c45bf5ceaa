"""Metrics by named population, because "the conversion AUC" means nothing until its rows are stated."""

from collections.abc import Collection, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tfrec_debias.config import DataConfig, EvaluationConfig, Target
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.evaluation.metrics import summarize, summarize_amounts
from tfrec_debias.evaluation.report.numbers import rates_by_group

Report = dict[str, dict[str, Any]]
"""Metrics by output, then by population. That of a test table also holds estimates, under `DEBIASED`."""
DEBIASED = "debiased"


class LabelledRows(NamedTuple):
    """The rows on which an output is judged, and its label."""

    population: str
    rows: np.ndarray
    label: np.ndarray


def region_of(scores: Mapping[str, np.ndarray], blocked: np.ndarray | None) -> np.ndarray | None:
    """Marks the region by the config's rule if there is one, and otherwise by the model's own outputs."""
    marks = [scores[name] == value for name, value in (("extrapolated", 1), ("propensity", 0)) if name in scores]
    return np.logical_or.reduce(marks) if blocked is None and marks else blocked


def labelled_rows(target: Target, outcomes: Outcomes, blocked: np.ndarray | None) -> dict[str, LabelledRows]:
    by_output = {target.output: LabelledRows(target.observed_rows, outcomes.labelled, outcomes.label)}
    if target.needs_click:
        # A blocked row without a click was probably never shown, whatever the table says.
        open_rows = outcomes.shown if blocked is None else outcomes.shown & ~blocked
        name = "shown" if blocked is None else "shown_outside_region"
        if (open_rows & ~outcomes.observed).any():
            by_output |= {
                "ctr": LabelledRows(name, open_rows, outcomes.observed),
                f"ctcvr{target.suffix}": LabelledRows(name, open_rows & ~outcomes.pending, outcomes.label),
            }
    return by_output


def report(
    data: DataConfig,
    evaluation: EvaluationConfig,
    scores: Mapping[str, np.ndarray],
    outcomes: Outcomes,
    *,
    user: np.ndarray | None = None,
    blocked: np.ndarray | None = None,
) -> Report:
    """Scores each output on the rows that have its label, and on both sides of the region's edge."""
    blocked, result = region_of(scores, blocked), Report()
    for index, target in enumerate(data.targets):
        own = _of_target(target, evaluation, scores, outcomes.of_conversion(index, data), user, blocked)
        result |= {output: populations for output, populations in own.items() if output not in result}
    for output, (name, rows, actual) in valued_rows(data.target, scores, outcomes, blocked).items():
        result[output] = {name: summarize_amounts(actual[rows], scores[output][rows], outcomes.weight[rows])}
    return result


def valued_rows(
    target: Target, outputs: Collection[str], outcomes: Outcomes, blocked: np.ndarray | None
) -> dict[str, LabelledRows]:
    """The rows of the outputs that are amounts. `expected_value` has those of the rate that it is a multiple of."""
    is_known, rates = ~(outcomes.label & np.isnan(outcomes.value)), labelled_rows(target, outcomes, blocked)
    judged = {"value": ("clicked" if target.is_click else "converted", outcomes.label)}
    if (rate := "ctcvr" if "ctcvr" in outputs else target.output) in rates:
        judged["expected_value"] = rates[rate][:2]
    actual, counted = np.where(outcomes.label, outcomes.value, 0), is_known & (outcomes.weight > 0)
    return {
        output: LabelledRows(name, rows & counted, actual)
        for output, (name, rows) in judged.items()
        if output in outputs and (rows & counted).any()
    }


def _of_target(
    target: Target,
    evaluation: EvaluationConfig,
    scores: Mapping[str, np.ndarray],
    outcomes: Outcomes,
    user: np.ndarray | None,
    blocked: np.ndarray | None,
) -> Report:
    result: Report = {}
    for output, (name, rows, label) in labelled_rows(target, outcomes, blocked).items():
        populations = {name: rows & (outcomes.weight > 0)}
        if output == target.output and blocked is not None:
            populations[f"{name}_outside_region"] = populations[name] & ~blocked
            populations[f"{name}_inside_region"] = populations[name] & blocked
        for population, members in populations.items():
            if output in scores and members.any():
                result.setdefault(output, {})[population] = summarize(
                    label[members],
                    scores[output][members],
                    sample_weight=outcomes.weight[members],
                    user=None if user is None else user[members],
                    ranking=evaluation,
                )
    for output, populations in _on_explored_rows(target, scores, outcomes, blocked).items():
        result.setdefault(output, {}).update(populations)
    return result


def _on_explored_rows(
    target: Target, scores: Mapping[str, np.ndarray], outcomes: Outcomes, blocked: np.ndarray | None
) -> Report:
    """Weighted by the inverse of their chance, these rows stand for all that could have been explored."""
    result: Report = {}
    labels = {target.output: (outcomes.labelled, outcomes.label)}
    labels |= {"ctr_unblocked": (outcomes.shown, outcomes.observed)} if target.needs_click else {}
    sides = {"": True} if blocked is None else {"_inside_region": blocked, "_outside_region": ~blocked}
    for (output, (rows, label)), (side, on_side) in product(labels.items(), sides.items()):
        if output in scores and (members := rows & outcomes.explored & on_side & (outcomes.weight > 0)).any():
            weight = outcomes.weight[members] / outcomes.explore_probability[members]
            columns = label[members], scores[output][members]
            mean = rates_by_group(np.zeros(len(weight), int), 1, *columns, weight)
            rates = {"actual_rate": mean["actual"][0], "actual_low": mean["low"][0], "actual_high": mean["high"][0]}
            result.setdefault(output, {})[f"explored{side}"] = summarize(*columns, sample_weight=weight) | rates
    return result
