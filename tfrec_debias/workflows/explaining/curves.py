"""The mean outputs as one numeric feature moves and all others stay, which is its partial dependence."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias.evaluation.populations import region_of
from tfrec_debias.workflows.scoring.tables import Scores, TableScorer

_CURVES, _ROWS, _POINTS, _EDGE_POINTS = 4, 64, 16, 16


def flagged(scores: Scores) -> np.ndarray:
    """Marks the rows that are blocked or lie outside the observed data."""
    marks = region_of(scores, None)
    return np.zeros(len(next(iter(scores.values()))), bool) if marks is None else marks


def numeric_inputs(rows: pa.Table) -> list[str]:
    return [field.name for field in rows.schema if pa.types.is_floating(field.type)]


def with_values(rows: pa.Table, name: str, values: np.ndarray) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, pa.array(values.astype(np.float32)))


def main_curves(graph: TableScorer, population: pa.Table, ranked: Iterable[str]) -> dict[str, pd.DataFrame]:
    """Returns a curve for each of the first numeric features in `ranked`. `flagged` is the share of such rows."""
    ordinary = np.flatnonzero(~flagged(graph.score(population)))
    # The rows start outside the region, so that a curve crosses only the edge of its own feature.
    rows = population.take(ordinary[:_ROWS]) if len(ordinary) else population.slice(0, _ROWS)
    curves, numeric = {}, numeric_inputs(population)
    for name in dict.fromkeys(name for name in ranked if name in numeric):
        values = np.asarray(population[name], np.float64)
        if len(values := values[np.isfinite(values)]) and np.ptp(values):
            grid = np.quantile(values, np.linspace(0.005, 0.995, _POINTS), method="inverted_cdf")
            curves[name] = _with_edges(graph, rows, name, _curve(graph, rows, name, np.unique(grid)))
        if len(curves) == _CURVES:
            break
    return curves


def _with_edges(graph: TableScorer, rows: pa.Table, name: str, curve: pd.DataFrame) -> pd.DataFrame:
    """Adds a point close to either side of each edge."""
    parts, grid = [curve], curve.index.to_numpy()
    for at in _crossings(curve):
        finer = _curve(graph, rows, name, np.linspace(grid[at], grid[at + 1], _EDGE_POINTS))
        parts += [finer.iloc[[place, place + 1]] for place in _crossings(finer)]
    return pd.concat(parts).groupby(level=0).first()


def _crossings(curve: pd.DataFrame) -> np.ndarray:
    return np.flatnonzero(np.diff(curve["flagged"].to_numpy() > 0.5))


def _curve(graph: TableScorer, rows: pa.Table, name: str, grid: np.ndarray) -> pd.DataFrame:
    point, row = (each.ravel() for each in np.indices((len(grid), len(rows))))
    scores = graph.score(with_values(rows.take(row), name, grid[point]))
    means = pd.DataFrame(scores | {"flagged": flagged(scores)}, dtype=float).groupby(point).mean()
    return means.set_axis(pd.Index(grid, name=name))
