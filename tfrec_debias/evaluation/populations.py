"""Metrics by named population, because "the conversion AUC" means nothing until its rows are stated."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrec_debias.config import Config, Task
from tfrec_debias.data.outcomes import Outcomes
from tfrec_debias.evaluation.metrics import summarize

Report = dict[str, dict[str, Any]]
"""Metrics by output, then by population. That of a test table also holds estimates, under `DEBIASED`."""
DEBIASED = "debiased"


def report(
    config: Config,
    scores: Mapping[str, np.ndarray],
    outcomes: Outcomes,
    *,
    user: np.ndarray | None = None,
    blocked: np.ndarray | None = None,
) -> Report:
    """Scores each output on the rows that have its label, and on both sides of the region's edge.

    The region is where `blocked` is true, or else where the model says that it extrapolates.
    """
    task = config.data.task
    if blocked is None and "extrapolated" in scores:
        blocked = scores["extrapolated"] > 0.5
    elif blocked is None and "propensity" in scores:
        blocked = scores["propensity"] == 0
    targets = {task.output: (task.observed_rows, outcomes.labelled, outcomes.label)}
    if task is Task.CONVERSIONS:
        # A blocked row without a click was probably never shown, whatever the table says.
        open_rows = outcomes.shown if blocked is None else outcomes.shown & ~blocked
        name = "shown" if blocked is None else "shown_outside_region"
        if (open_rows & ~outcomes.observed).any():
            targets |= {
                "ctr": (name, open_rows, outcomes.observed),
                "ctcvr": (name, open_rows & ~outcomes.pending, outcomes.label),
            }

    result: Report = {}
    for output, (name, rows, label) in targets.items():
        populations = {name: rows & (outcomes.weight > 0)}
        if output == task.output and blocked is not None:
            populations[f"{name}_outside_region"] = populations[name] & ~blocked
            populations[f"{name}_inside_region"] = populations[name] & blocked
        for population, members in populations.items():
            if output in scores and members.any():
                result.setdefault(output, {})[population] = summarize(
                    label[members],
                    scores[output][members],
                    sample_weight=outcomes.weight[members],
                    user=None if user is None else user[members],
                    ranking=config.evaluation,
                )
    return result
