"""Which method is better, by the estimate that can best be believed."""

from collections.abc import Mapping, Sequence

from tfrec_debias.evaluation.comparison import Cell
from tfrec_debias.evaluation.estimates.estimators import most_trusted
from tfrec_debias.evaluation.estimates.summary import Pair


def decisive_pairs(pairs: Sequence[Pair]) -> list[Pair]:
    """The differences in log loss, by the most trusted estimator that there is."""
    losses = [pair for pair in pairs if pair["metric"] == "log_loss"]
    estimator = most_trusted({pair["estimator"] for pair in losses})
    return [pair for pair in losses if pair["estimator"] == estimator]


def leaders(tables: Mapping[str, Mapping[str, Mapping[str, Cell]]]) -> dict[str, tuple[str, Cell]]:
    """The method with the lowest mean log loss in each table that has one."""
    losses = {
        title: [(method, cells["log_loss"]) for method, cells in table.items() if "log_loss" in cells]
        for title, table in tables.items()
    }
    return {title: min(cells, key=lambda pair: pair[1].mean) for title, cells in losses.items() if cells}
