"""Renders the HTML templates. They escape every value, so a column's name can never become markup."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from tfrec_debias.config import EvaluationConfig, Target
from tfrec_debias.evaluation.comparison import Cell, Comparison, winner
from tfrec_debias.evaluation.estimates.estimators import most_trusted
from tfrec_debias.evaluation.metrics import heading
from tfrec_debias.evaluation.report.checks import weighted_validation
from tfrec_debias.evaluation.report.rate_checks import is_off
from tfrec_debias.evaluation.report.tables import FEWEST_FOR_AN_ORDER, constant_estimates, populations
from tfrec_debias.evaluation.report.verdict import deciding, verdict_of

_SHOWN_FEATURES = 5
_NAMES = {"observed_only": "unweighted", "brier": "Brier score"}


class Evaluation(dict[str, dict[str, Any]]):
    """The result of `Model.evaluate`: a plain dict of metrics and estimates, which a notebook shows as tables."""

    def _repr_html_(self) -> str:
        return _render("evaluation.html", result=self)


def render_run(metrics: dict[str, Any]) -> str:
    """Returns the text of a run's report.html.

    Args:
        metrics: The run's metrics.json, parsed. `Model.metrics` holds it too.

    Example:
        >>> from tfrec_debias.evaluation.report import render_run
        >>> render_run(model.metrics).startswith("<!doctype html>")
        True
    """
    from tfrec_debias.evaluation.report.figures import feature_figures, figures  # Matplotlib is slow to import

    segments = sorted(metrics["charts"]["segments"], key=_interest, reverse=True)
    return _render(
        "run.html",
        run=metrics,
        target=Target.of_task(metrics["task"]),
        weighted=weighted_validation(metrics),
        constant=metrics.get("baseline", {}).get("log_loss"),
        verdict=verdict_of(metrics),
        figures=figures(metrics),
        feature_figures=feature_figures(metrics),
        segments=segments[:_SHOWN_FEATURES],
        convention=_convention(metrics),
    )


def render_comparison(stored: dict[str, Any], run: dict[str, Any] | None = None) -> str:
    """Returns the text of a comparison's report.html.

    Args:
        stored: The comparison's comparison.json, parsed.
        run: The metrics of one of its runs, from which the page takes the region, the cautions and the data notes.
    """
    tables = {
        title: {method: {metric: Cell(**cell) for metric, cell in cells.items()} for method, cells in table.items()}
        for title, table in stored["tables"].items()
    }
    losses = {
        title: [(method, cells["log_loss"]) for method, cells in table.items() if "log_loss" in cells]
        for title, table in tables.items()
    }
    pairs = stored.get("pairs", [])
    estimator = most_trusted({pair["estimator"] for pair in pairs if pair["metric"] == "log_loss"})
    return _render(
        "comparison.html",
        comparison=Comparison(stored["seeds"], tables, stored["notes"]),
        methods=list(next(iter(tables.values()), [])),
        leaders={title: min(cells, key=lambda each: each[1].mean) for title, cells in losses.items() if cells},
        pairs=pairs,
        decisive=[pair for pair in pairs if (pair["metric"], pair["estimator"]) == ("log_loss", estimator)],
        run=run,
        convention=run and _convention(run),
        target=run and Target.of_task(run["task"]),
    )


def _convention(metrics: dict[str, Any]) -> str:
    return EvaluationConfig(**metrics["evaluation"]).describe()


def _interest(feature: dict[str, Any]) -> tuple[bool, float]:
    """Features with a wrong rate come first, and then those that say most about what is blocked."""
    groups = feature["groups"]
    return any(map(is_off, groups)), sum(group["share"] * group["blocked"] ** 2 for group in groups)


def _number(value: float | None, style: str = "") -> str:
    return "\N{EN DASH}" if value is None else format(value, style or (",d" if isinstance(value, int) else ".4f"))


class _Strip:
    """Maps values to pixels, for all the intervals in one column of a table."""

    def __init__(self, rows: Iterable[dict[str, Any]], keys: Sequence[str] = ("value", "low", "high")) -> None:
        values = [row[key] for row in rows for key in keys if row.get(key) is not None] or [0]
        self._ends = min(values), max(values)

    def __call__(self, value: float) -> float:
        return round(float(np.interp(value, self._ends, [20, 220])), 1)

    @property
    def ticks(self) -> list[float]:
        from matplotlib.ticker import MaxNLocator

        low, high = self._ends
        return [tick for tick in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high) if low <= tick <= high]


_ENVIRONMENT = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.filters |= {"number": _number, "name": lambda key: _NAMES.get(key) or heading(key)}
_ENVIRONMENT.globals |= {
    each.__name__: each for each in (constant_estimates, deciding, is_off, most_trusted, populations, winner)
} | {"strip": _Strip, "fewest_for_an_order": FEWEST_FOR_AN_ORDER}


def _render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values) + "\n"
