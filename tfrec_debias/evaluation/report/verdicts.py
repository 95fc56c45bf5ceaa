"""Which estimate to believe, and which method it says is better."""

from collections.abc import Collection, Mapping, Sequence

from tfrec_debias.evaluation.comparison import Cell
from tfrec_debias.evaluation.estimates.summary import Pair

_MOST_TRUSTED_FIRST = ("dr", "snips", "ips", "weighted", "observed_only")


def most_trusted(estimators: Collection[str]) -> str | None:
    return next((estimator for estimator in _MOST_TRUSTED_FIRST if estimator in estimators), None)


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
