"""Explains a model on a table: over its population, and for single rows."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias.config import Config
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.tables.columns import numbers, require
from tfrec_debias.data.tables.inputs import read_features
from tfrec_debias.data.tables.reader import Rows
from tfrec_debias.errors import InputError
from tfrec_debias.serving.graph import Graph
from tfrec_debias.workflows.explaining import flags
from tfrec_debias.workflows.explaining.curves import main_curves
from tfrec_debias.workflows.explaining.shapley import attribute, draw, importance
from tfrec_debias.workflows.scoring.tables import Scoring

_ROWS, _FEWEST_ROWS, _POOL, _POOL_CELLS = 1_000, 30, 20_000, 5_000_000
_MOST_WALKS, _ROW_COST = 64, 30  # scoring a row costs about as much as this many inputs do
_BUDGET = 12_000_000  # in inputs scored


class Explanation(dict[str, dict[str, float]]):
    """The result of `Model.explain`: for each output, each feature's importance, the largest first.

    Attributes:
        contributions: For each output, a frame with a row for each explained row, by its position in the table. Its
            columns, `(base)` and the features, add up to the logit of a rate, or to the logarithm of an amount.
        scores: The outputs of those rows.
        flags: For each of those rows, the rule or the range that flagged it, or "".
        curves: For the main numeric features, the mean outputs and the `flagged` share at each of some values.
    """

    contributions: dict[str, pd.DataFrame]
    scores: pd.DataFrame
    flags: pd.Series
    curves: dict[str, pd.DataFrame]

    def _repr_html_(self) -> str:
        return pd.DataFrame(self).to_html(float_format="{:.3f}".format)


def explain(config: Config, scoring: Scoring, table: Any, positions: Sequence[int], notes: list[str]) -> Explanation:
    """Explains the rows at `positions`, or else the sample that stands for the table's population."""
    if not all(isinstance(each, Integral) and each >= 0 for each in positions):
        raise InputError(f"rows must be positions in the table, counted from 0, got {positions!r}.")
    graph, width = scoring.graph, len(scoring.kinds)
    assert isinstance(graph, Graph)
    cost = width * (width + _ROW_COST)  # of one walk for one row
    pool, where, weight, chosen = _read(config, scoring, table, positions, notes)
    drawn = draw(weight, int(np.clip(_BUDGET // (2 * cost), _FEWEST_ROWS, _ROWS)))
    size, where = len(drawn), where[drawn]
    rows = pa.concat_tables([pool.take(drawn), *chosen.values()]).combine_chunks()
    contributions = attribute(graph, rows, size, 2 * int(np.clip(_BUDGET // (2 * cost * size), 1, _MOST_WALKS // 2)))

    result = Explanation(importance(contributions, size))
    index = pd.Index([*where, *chosen], name="row")
    kept = size + np.arange(len(chosen)) if chosen else np.unique(where, return_index=True)[1]
    result.contributions = {output: each.set_axis(index).iloc[kept] for output, each in contributions.items()}
    result.scores = pd.DataFrame(graph.score(rows), index).iloc[kept]
    result.flags = pd.Series(flags.reasons(graph, rows), index, name="flag").iloc[kept]
    result.curves = main_curves(graph, rows.slice(0, size), result[config.data.target.output])
    return result


def _read(
    config: Config, scoring: Scoring, table: Any, positions: Sequence[int], notes: list[str]
) -> tuple[pa.Table, np.ndarray, np.ndarray, dict[int, pa.Table]]:
    """Returns a sample of the table with its positions and its weights, and the rows asked for."""
    random, most = np.random.default_rng(0), min(_POOL, _POOL_CELLS // len(scoring.kinds))
    parts, chosen, facts, count, all_clicked = list[pa.Table](), dict[int, pa.Table](), np.zeros((0, 3)), 0, True
    drift = scoring.drift()
    for inputs, weight, clicked in _batches(config, scoring, table):
        drift.add(inputs)
        chosen |= {int(at): inputs.take([at - count]) for at in positions if count <= at < count + len(inputs)}
        # The rows with the least of these keys are a uniform sample of all so far.
        keys = np.where(weight > 0, random.random(len(inputs)), np.inf)
        facts = np.vstack([facts, np.column_stack([keys, count + np.arange(len(inputs)), weight])])
        kept = np.argsort(facts[:, 0])[: min(most, np.isfinite(facts[:, 0]).sum())]
        parts, facts = [pa.concat_tables([*parts, inputs]).take(kept)], facts[kept]
        count, all_clicked = count + len(inputs), all_clicked and clicked
    if missing := [at for at in positions if at not in chosen]:
        raise InputError(f"The table has {count:,} rows, counted from 0, and so no row {missing[0]}.")
    if len(facts) < 2:
        raise InputError("A row is explained against the others in its table, so give a table of many, such as a log.")
    if len(facts) < _FEWEST_ROWS:
        notes.append(f"The table has only {len(facts)} rows, and each is explained against those. Give more.")
    notes += drift.notes("the table")
    pool, where, weight = parts[0], facts[:, 1].astype(int), facts[:, 2]
    if all_clicked and "ctr_unblocked" in scoring.graph.outputs:
        notes.append("Every row is clicked, so the rows are weighted by their inverse click rate.")
        rate = scoring.graph.score(pool)["ctr_unblocked"].astype(np.float64).clip(1e-9)
        weight = weight / np.maximum(rate, config.training.propensity_floor / np.average(1 / rate, weights=weight))
    return pool, where, weight, chosen


def _batches(config: Config, scoring: Scoring, table: Any) -> Iterator[tuple[pa.Table, np.ndarray, bool]]:
    """Yields each batch's inputs, its weights, and whether all its rows are clicked. The table needs no labels."""
    reader, data = scoring.reader, config.data
    source = reader.open(table)
    weight, click = (
        name if name and reader.can_compute(name, source.columns) else None
        for name in (data.weight, data.click if data.target.needs_click else None)
    )
    for rows in reader.scan(source, [*scoring.kinds, *filter(None, [weight, click])]):
        clicked = bool(click and rows.get(click, Kind.FLAG).fill_null(False).to_numpy(zero_copy_only=False).all())
        yield read_features(rows, scoring.kinds), _weights(rows, weight), clicked


def _weights(rows: Rows, name: str | None) -> np.ndarray:
    if not name:
        return np.ones(len(rows))
    weight = numbers(rows, name).astype(np.float64)
    require(rows, name, np.isfinite(weight) & (weight >= 0), "is not a weight of 0 or more.")
    return weight
