"""Chooses the rows and the propensities of a scored test table, and computes its debiased estimates."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfrec_debias.config import Config
from tfrec_debias.data.files.writing import write_table
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.evaluation.estimates.summary import summarize_estimates
from tfrec_debias.evaluation.estimates.weighted_table import WeightedTable
from tfrec_debias.workflows.scoring.tables import Scores

THIS_MODEL = "this model"
CONFOUNDER = "confounder "
"""Before the name of a `propensity_only` column."""


def estimate_model(
    config: Config, outcomes: Outcomes, scores: Scores, groups: Scores, others: Scores, output: str = ""
) -> dict[str, Any]:
    """Judges a model's outputs, and `others` beside them, under that model's propensities and region."""
    target, selection = config.data.target, {}
    if "propensity" in scores:
        # This is the propensity as if nothing were blocked, which also holds where a rule or a trial lifts the block.
        clicks = "ctr_unblocked" if "ctr_unblocked" in scores else "ctr"  # in format 1, `ctr` has that meaning
        unblocked = scores[clicks if target.needs_click else "propensity"]
        selection = {"propensity": unblocked, "blocked": scores["propensity"] == 0}
    elif "extrapolated" in scores:
        selection = {"blocked": scores["extrapolated"] > 0.5}
    bounds = (scores["lower"], scores["upper"]) if "lower" in scores else None
    weighted = weigh(config, outcomes, selection | groups)
    return summarize_estimates(weighted, {THIS_MODEL: scores[output or target.output], **others}, bounds=bounds)


def weigh(config: Config, outcomes: Outcomes, columns: Mapping[str, np.ndarray]) -> WeightedTable:
    """Weights a table. `columns` may hold `user`, `blocked`, confounders and a `propensity`; a logged one wins."""
    target, logged, randomised = config.data.target, outcomes.logged_propensity, config.evaluation.randomised
    is_logged = bool((logged >= 0)[outcomes.observed].all())
    propensity = logged if is_logged else columns.get("propensity")
    blocked = columns.get("blocked", False)
    notes = []
    if not is_logged and (logged >= 0).any():
        notes.append(f"{config.data.propensity!r} is empty on some {target.observed_rows} rows, so it is not used.")
    if randomised is None and not target.needs_click and outcomes.observed.all() and not is_logged:
        randomised = True
        if propensity is not None:
            notes.append(
                f"Every row is {target.observed_rows}, so the table is taken as a random sample and is not weighted. "
                "If it is a part of the log, set evaluation.randomised to false."
            )
    if randomised:
        blocked = False
        if not target.needs_click:  # a click is the user's choice even then
            propensity = None
    elif propensity is None:
        notes.append("There are no propensities, so the labelled rows are not weighted.")
    confounders = {name: columns.get(CONFOUNDER + name) for name in config.features.propensity_only}
    unused = [name for name, column in confounders.items() if column is None or outcomes.observed.all()]
    if unused and propensity is not None and not is_logged:
        notes.append(
            f"The estimates keep any bias from {', '.join(unused)}. To remove it, the table needs "
            "each `propensity_only` column, and the rows without a label."
        )
    weighted = WeightedTable(
        outcomes,
        population=outcomes.shown if target.needs_click else True,
        blocked=blocked,
        propensity=propensity,
        user=columns.get("user"),
        floor=config.training.propensity_floor,
        recalibrate=not is_logged,
        confounders=[column for column in confounders.values() if column is not None],
    )
    weighted.notes += notes
    return weighted


def save_rows(path: Path, outcomes: Outcomes, columns: Scores) -> None:
    """Stores the inputs of `weigh`, so that a comparison can be summarised again without its networks."""
    table = pa.table({**vars(outcomes), **columns})
    write_table(path, table.schema, [table])


def load_rows(path: Path) -> tuple[Outcomes, Scores]:
    columns = read_columns(path)
    return Outcomes(**{name: columns.pop(name) for name in Outcomes.__annotations__}), columns


def read_columns(path: Path, names: Sequence[str] | None = None) -> Scores:
    table = pyarrow.parquet.read_table(path, columns=names, partitioning=None)
    return {name: table[name].to_numpy() for name in table.column_names}
