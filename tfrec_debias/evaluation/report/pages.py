"""Renders the HTML templates. They escape every value, so a column's name can never become markup."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from tfrec_debias.config import EvaluationConfig, Target
from tfrec_debias.evaluation.comparison import Cell, Comparison, winner
from tfrec_debias.evaluation.estimates.estimators import most_trusted
from tfrec_debias.evaluation.metrics import heading
from tfrec_debias.evaluation.report.checks import is_off, run_checks, weighted_validation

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
    from tfrec_debias.evaluation.report.figures import figures  # only here, since Matplotlib is slow to import

    segments = sorted(metrics["charts"]["segments"], key=_interest, reverse=True)
    return _render(
        "run.html",
        run=metrics,
        target=Target.of_task(metrics["task"]),
        weighted=weighted_validation(metrics),
        constant=metrics.get("baseline", {}).get("log_loss"),
        checks=run_checks(metrics),
        figures=figures(metrics),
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


def _strip(rows: Iterable[dict[str, Any]], keys: Sequence[str] = ("value", "low", "high")) -> Callable[[float], float]:
    """Returns the map from values to pixels that all the intervals in one column of a table share."""
    values = [row[key] for row in rows for key in keys if row.get(key) is not None] or [0]
    return lambda value: round(float(np.interp(value, [min(values), max(values)], [6, 194])), 1)


_ENVIRONMENT = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.filters |= {"number": _number, "name": lambda key: _NAMES.get(key) or heading(key)}
_ENVIRONMENT.globals |= {"is_off": is_off, "most_trusted": most_trusted, "strip": _strip, "winner": winner}


def _render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values) + "\n"
