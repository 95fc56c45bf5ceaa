"""Summarises methods over several seeds, with means, deviations and paired t-tests against the best baseline."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.stats import ttest_rel

from tfrec_debias.evaluation.estimates.summary import Pair
from tfrec_debias.evaluation.metrics import CONSTANT, Metrics, heading

_LEVEL = 0.05
_COUNTS, _UNRANKED, _LOWER_IS_BETTER = ("rows", "positives"), ("predicted_over_actual",), ("log_loss", "brier", "rmse")
PAIRS_TITLE = "First minus second, with a 95% interval"
_MARKDOWN = {ord(character): "\\" + character for character in "\\`*_[]<>|&"} | {ord("\n"): " "}


@dataclass(frozen=True)
class Cell:
    """One metric of one method. `p_value` is two-sided, against the best baseline on the same seeds."""

    values: list[float]
    mean: float
    deviation: float | None
    p_value: float | None = None
    is_best_baseline: bool = False
    beats_best_baseline: bool = False

    def text(self, digits: int) -> str:
        spread = "" if self.deviation is None else f" ± {self.deviation:.{digits}f}"
        return f"{self.mean:.{digits}f}{spread}" + " b" * self.is_best_baseline + " *" * self.beats_best_baseline


def summarize_seeds(runs: Mapping[str, Sequence[Metrics]], baselines: Collection[str]) -> dict[str, dict[str, Cell]]:
    """Returns cells by method and then by metric, for the metrics that every run defines."""
    every = [metrics for seeds in runs.values() for metrics in seeds]
    table: dict[str, dict[str, Cell]] = {method: {} for method in runs}
    for metric in every[0]:
        if metric in _COUNTS or metric.startswith(CONSTANT) or any(metrics[metric] is None for metrics in every):
            continue
        values: dict[str, Any] = {method: [metrics[metric] for metrics in seeds] for method, seeds in runs.items()}
        merit = {method: np.mean(v) * (-1 if metric in _LOWER_IS_BETTER else 1) for method, v in values.items()}
        rivals = [] if metric in _UNRANKED or len(runs) < 2 else [method for method in runs if method in baselines]
        best = max(rivals, key=merit.__getitem__, default=None)
        for method, own in values.items():
            deviation = float(np.std(own, ddof=1)) if len(own) > 1 else None
            testable = best is not None and len(own) > 1 and own != values[best]
            with warnings.catch_warnings(action="ignore"):  # SciPy warns if every seed has the same difference
                p_value = float(ttest_rel(own, values[best or method]).pvalue) if testable else None
            beats = best is not None and p_value is not None and p_value < _LEVEL and merit[method] > merit[best]
            table[method][metric] = Cell(own, float(np.mean(own)), deviation, p_value, method == best, bool(beats))
    return table


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. `tables` holds cells by population, method and metric, and `notes` explain them.

    `pairs` holds debiased differences between methods on the test table, each a mean over the seeds.
    """

    seeds: list[int]
    tables: dict[str, dict[str, dict[str, Cell]]]
    notes: list[str]
    pairs: list[Pair] = field(default_factory=list)

    def rows(self, population: str, digits: int = 4) -> list[list[str]]:
        """Returns one population's table as rows of text, with the header first and `digits` decimals."""
        table = self.tables[population]
        header = ["method", *map(heading, next(iter(table.values())))]
        return [header, *([method, *(cell.text(digits) for cell in cells.values())] for method, cells in table.items())]

    @property
    def legend(self) -> list[str]:
        """The sentences that explain the tables' marks, followed by the notes."""
        marks = f"b marks the best baseline, and * a method that beats it in a paired t-test at {_LEVEL}."
        return [f"Mean ± standard deviation over the seeds {', '.join(map(str, self.seeds))}.", marks, *self.notes]

    def to_markdown(self) -> str:
        """Returns all the tables and their legend as Markdown."""
        parts = [f"## {population}\n\n{markdown_table(self.rows(population))}" for population in self.tables]
        parts += [f"## {PAIRS_TITLE}\n\n{markdown_table(pair_rows(self.pairs))}"] if self.pairs else []
        return "\n\n".join([*parts, "\n".join(self.legend).translate(_MARKDOWN)]) + "\n"


def winner(pair: Pair) -> str | None:
    """Returns the better method, or None if the metric ranks no methods or the interval includes zero."""
    if pair["metric"] not in (*_LOWER_IS_BETTER, "auc") or pair["low"] is None or pair["low"] <= 0 <= pair["high"]:
        return None
    return pair["first" if (pair["high"] < 0) == (pair["metric"] in _LOWER_IS_BETTER) else "second"]


def pair_rows(pairs: Sequence[Pair]) -> list[list[str]]:
    """Returns the pairs as rows of text, with the header first."""
    rows = [["first", "second", "metric", "estimator", "difference", "low", "high", "better"]]
    for pair in pairs:
        names = [pair["first"], pair["second"], heading(pair["metric"]), heading(pair["estimator"])]
        figures = [f"{pair[key]:+.5f}" for key in ("value", "low", "high")]
        rows.append([*names, *figures, winner(pair) or "unclear"])
    return rows


def markdown_table(rows: Sequence[Sequence[Any]]) -> str:
    header, *body = ([str(cell).translate(_MARKDOWN) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *body])
