"""Fills the templates. They escape every value, so that users' text stays text."""

from collections.abc import Iterable, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tfrec_debias.config import EvaluationConfig, Target
from tfrec_debias.evaluation.comparison import Cell, Comparison, winner
from tfrec_debias.evaluation.estimates.estimators import most_trusted
from tfrec_debias.evaluation.metrics import heading
from tfrec_debias.evaluation.report.chart import Axis, Chart, Scale
from tfrec_debias.evaluation.report.checks import attention, is_off, weighted_validation
from tfrec_debias.evaluation.report.figures import figures
from tfrec_debias.evaluation.report.verdicts import decisive_pairs, leaders

_SHOWN_FEATURES = 5
_NAMES = {"observed_only": "unweighted", "brier": "Brier score"}


def render_run(metrics: dict[str, Any]) -> str:
    """A run's report.html, from its metrics.json."""
    segments = sorted(metrics["charts"]["segments"], key=_interest, reverse=True)
    return _render(
        "run.html",
        run=metrics,
        target=Target.of_task(metrics["task"]),
        weighted=weighted_validation(metrics),
        constant=metrics.get("baseline", {}).get("log_loss"),
        attention=attention(metrics),
        figures=figures(metrics),
        segments=segments[:_SHOWN_FEATURES],
        convention=_convention(metrics),
    )


def render_comparison(stored: dict[str, Any], run: dict[str, Any] | None = None) -> str:
    """A comparison's report.html, from its comparison.json. The metrics of one `run` add the region and data notes."""
    tables = {
        title: {method: {metric: Cell(**cell) for metric, cell in cells.items()} for method, cells in table.items()}
        for title, table in stored["tables"].items()
    }
    pairs = stored.get("pairs", [])
    return _render(
        "comparison.html",
        comparison=Comparison(stored["seeds"], tables, stored["notes"]),
        methods=list(next(iter(tables.values()), [])),
        leaders=leaders(tables),
        pairs=pairs,
        decisive=decisive_pairs(pairs),
        run=run,
        convention=run and _convention(run),
        target=run and Target.of_task(run["task"]),
    )


def render_chart(chart: Chart) -> str:
    """One chart as an SVG file."""
    return _render("chart.svg", chart=chart)


def _convention(metrics: dict[str, Any]) -> str:
    return EvaluationConfig(**metrics["evaluation"]).describe()


def _interest(feature: dict[str, Any]) -> tuple[bool, float]:
    """Features with a wrong rate come first, and then those that say most about what is blocked."""
    groups = feature["groups"]
    return any(map(is_off, groups)), sum(group["share"] * group["blocked"] ** 2 for group in groups)


def _number(value: float | None, style: str = "") -> str:
    return "\N{EN DASH}" if value is None else format(value, style or (",d" if isinstance(value, int) else ".4f"))


def _strip(rows: Iterable[dict[str, Any]], keys: Sequence[str] = ("value", "low", "high")) -> Scale:
    """The scale that the intervals in one column of a table share."""
    return Scale(Axis(""), [row[key] for row in rows for key in keys if row.get(key) is not None] or [0], 6, 194)


_ENVIRONMENT = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.filters |= {"number": _number, "name": lambda key: _NAMES.get(key) or heading(key)}
_ENVIRONMENT.globals |= {"is_off": is_off, "most_trusted": most_trusted, "strip": _strip, "winner": winner}


def _render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values) + "\n"
