"""Shapley values of a graph's inputs, from walks that turn a background row into the explained one a column at a time.

A cell is only ever copied, so ids, lists and vectors need no case of their own.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import logit

from tfrec_debias.data.sampling import spread
from tfrec_debias.workflows.scoring.tables import Scores, TableScorer

BASE = "(base)"
_RATES, _AMOUNTS = ("cvr", "ctr", "ctcvr"), ("value", "expected_value")
_LEAST, _BATCH_CELLS = 1e-7, 1_000_000


def additive(scores: Scores) -> Scores:
    """Returns the predictions on the scale on which contributions add up: logits of rates, logarithms of amounts."""
    result = {}
    for name, column in scores.items():
        if name in _AMOUNTS:
            result[name] = np.log(column.astype(np.float64).clip(_LEAST))
        elif name.partition("_")[0] in _RATES:
            result[name] = logit(column.astype(np.float64).clip(_LEAST**2, 1 - _LEAST))
    return result


def draw(weight: np.ndarray, most: int) -> np.ndarray:
    """Returns the numbers of rows that are a fair sample, in random order. Only uneven weights repeat a row."""
    random, count = np.random.default_rng(0), most if np.ptp(weight) else min(most, len(weight))
    order = random.permutation(len(weight))
    reach = weight[order].cumsum(dtype=np.float64)
    return random.permutation(order[np.searchsorted(reach, (np.arange(count) + 0.5) / count * reach[-1])])


def attribute(graph: TableScorer, rows: pa.Table, population: int, walks: int) -> dict[str, pd.DataFrame]:
    """Returns for each output the contributions to each row, after a column `BASE`. With it, they add up exactly.

    The first `population` rows are a fair sample of the population. `walks` is even.
    """
    ends, width, random = additive(graph.score(rows)), rows.num_columns, np.random.default_rng(0)
    if np.array_equal(ends.get("ctr", 0), ends.get("ctr_unblocked", 1)):
        del ends["ctr_unblocked"]
    totals = {output: np.zeros((len(rows), width)) for output in ends}
    # Rows from each stretch of the scores stand for the population better than a few random ones would.
    by_score = np.argsort(next(iter(ends.values()))[:population], kind="stable")
    for start in by_score[spread(population, walks // 2)]:
        forwards = random.permutation(width)
        for order in (forwards, forwards[::-1]):  # the pair is exact for any interaction of two columns
            for output, between in _walk(graph, rows, start, order, list(ends)).items():
                first = np.full(len(rows), ends[output][start])
                totals[output][:, order] += np.diff(np.column_stack([first, between, ends[output]]), axis=1)
    result = {}
    for output, total in totals.items():
        # Over the population a true Shapley value averages 0, so what is left is the error of the few starts.
        values = total / (2 * min(population, walks // 2))
        result[output] = pd.DataFrame(values - values[:population].mean(axis=0), columns=rows.column_names)
        result[output].insert(0, BASE, ends[output][:population].mean())
    return result


def _walk(graph: TableScorer, rows: pa.Table, start: int, order: np.ndarray, outputs: list[str]) -> Scores:
    """Returns [rows, columns - 1]: each row's scores after every step but the last, which is the row itself."""
    width, turn = rows.num_columns, np.argsort(order)
    row, step = (each.ravel() for each in np.indices((len(rows), width - 1)))
    size, parts = max(_BATCH_CELLS // width, 1024), []
    for at in range(0, len(row), size):
        sources = np.where(turn[:, None] <= step[at : at + size], row[at : at + size], start)
        columns = [column.take(source) for column, source in zip(rows.columns, sources, strict=True)]
        parts.append(additive(graph.score(pa.table(columns, rows.column_names))))
    shape = len(rows), width - 1
    return {name: np.concatenate([[], *(part[name] for part in parts)]).reshape(shape) for name in outputs}


def importance(contributions: dict[str, pd.DataFrame], population: int) -> dict[str, dict[str, float]]:
    """Returns for each output the mean size of each input's contribution, the largest first."""
    sizes = {output: each.iloc[:population, 1:].abs().mean() for output, each in contributions.items()}
    return {
        output: {str(name): round(size, 6) for name, size in each.sort_values(ascending=False, kind="stable").items()}
        for output, each in sizes.items()
    }
