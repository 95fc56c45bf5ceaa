"""Compares a model with other models, or with columns of their scores, for `evaluate --against`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import logit

from tfrec_debias.config import Config, DataConfig, Target
from tfrec_debias.data.files.sources import Source
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.data.tables.columns import probabilities
from tfrec_debias.data.tables.inputs import read_features
from tfrec_debias.data.tables.reader import Rows
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.estimates.bootstrap import Bootstrap, interval
from tfrec_debias.evaluation.estimates.estimators import estimate_all
from tfrec_debias.evaluation.estimates.summary import Pair, pair_up
from tfrec_debias.evaluation.estimates.weighted_table import WeightedTable
from tfrec_debias.evaluation.populations import LabelledRows, labelled_rows, valued_rows
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.manifest import TABLE, UNNAMED
from tfrec_debias.storage.stored import Stored, open_reader
from tfrec_debias.workflows.evaluating.debiased import THIS_MODEL, estimate_model
from tfrec_debias.workflows.scoring.tables import Scores, Scoring

_FITS, _MISSES = 0.7, 0.25  # limits on the gap, in logits, between a column's mean and a label's mean
_AMOUNTS = ("value", "expected_value")

Against = str | PathLike[str]
"""A column, `OUTPUT=COLUMN`, or the folder of a model."""


@dataclass(frozen=True)
class Rival:
    """One output of another model. `name` is its column, or the model's folder."""

    output: str
    name: str
    is_named: bool

    @property
    def key(self) -> str:
        """Keeps its scores apart from the model's own, whose name a column may share."""
        return f"against {self.output} {self.name}"


@dataclass(frozen=True)
class Rivals:
    """All that a model is compared with. Another model reads the same rows through its own joins and `derive`."""

    entries: list[Rival] = field(default_factory=list)
    models: dict[str, Scoring] = field(default_factory=dict)

    @classmethod
    def parse(cls, config: Config, scoring: Scoring, table: Any, against: Sequence[Against]) -> Self:
        """A name that is both a column and a folder means the column; `./NAME` means the folder."""
        rivals, outputs = cls(), scoring.graph.outputs
        for each in against:
            if _is_model(each, lambda: scoring.reader.open(table).columns):
                other, rivals.models[str(each)] = _open_model(each, config)
                shared = _shared_rates(config, outputs, other, rivals.models[str(each)].graph.outputs)
                if not shared:
                    raise InputError(f"{each} predicts no rate that this model does, from a label of the same name.")
                rivals.entries.extend(Rival(output, str(each), True) for output in shared)
            else:
                rivals.entries.append(_parse_column(config.data.target, outputs, str(each)))
        return rivals

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(rival.name for rival in self.entries if rival.name not in self.models))

    def inputs(self, source: Source) -> list[str]:
        """Returns the table's own columns that the other models need."""
        origins = {f"{source.name}, as {name} reads it,": model for name, model in self.models.items()}
        return [name for at, model in origins.items() for name in model.reader.inputs(model.kinds, source.columns, at)]

    def read(self, rows: Rows) -> Scores:
        scored = {
            name: model.graph.score(read_features(Rows(model.reader, rows.batch), model.kinds))
            for name, model in self.models.items()
        }
        return {
            rival.key: scored[rival.name][rival.output] if rival.name in scored else probabilities(rows, rival.name)
            for rival in self.entries
        }

    def by_output(self, scores: Scores, judged: Mapping[str, LabelledRows], weight: np.ndarray) -> dict[str, Scores]:
        """Sorts their scores by output. A model's output is left out if the table has no label for it."""
        result: dict[str, Scores] = {}
        for rival in self.entries:
            if rival.name not in self.models:
                _check_column(rival, scores[rival.key], judged, weight)
            if rival.output in judged:
                result.setdefault(rival.output, {})[rival.name] = scores[rival.key]
        if unjudged := [name for name in self.models if not any(name in each for each in result.values())]:
            raise InputError(f"Comparing with {unjudged[0]} needs the shown rows without a click too.")
        return result


def _is_model(name: Against, columns: Callable[[], Collection[str]]) -> bool:
    if not isinstance(name, str):
        return True
    looks_like_a_path = "/" in name and "=" not in name.partition("/")[0]
    return (looks_like_a_path or Path(name).is_dir()) and name not in columns()


def _open_model(path: Against, config: Config) -> tuple[Config, Scoring]:
    """A SavedModel holds no side tables, so it borrows this model's if it joins by the same keys."""
    stored = Stored(path)
    own, other = (data.with_side_tables(repeat(TABLE)) for data in (config.data, stored.manifest.config.data))
    joins = config.data.join if not stored.is_run and own == other else stored.joins
    reading = {name: getattr(config.data, name) for name in ("decimal", "time_format")}
    rival, reader = open_reader(stored.manifest, joins, reading)
    return rival, Scoring.for_config(rival, reader, Graph(stored.saved_model))


def _rates(outputs: Collection[str]) -> list[str]:
    return [name for name in outputs if name.partition("_")[0] in ("cvr", "ctr", "ctcvr") and name != "ctr_unblocked"]


def _shared_rates(config: Config, outputs: Collection[str], other: Config, others: Collection[str]) -> list[str]:
    """`cvr` and `ctcvr` belong to the first conversion, and so mean the same only if its column is the same."""
    labels = {each.data.target.column for each in (config, other)} - {*UNNAMED.values()}
    amounts = _AMOUNTS if len(labels) < 2 and config.data.value and config.data.value == other.data.value else ()
    rates = [name for name in _rates(outputs) if name in others and (len(labels) < 2 or name not in ("cvr", "ctcvr"))]
    return [*rates, *amounts]


def _parse_column(target: Target, outputs: Collection[str], text: str) -> Rival:
    """A bare column is compared with the predicted rate."""
    output, named, column = text.partition("=")
    if named and output not in (rates := _rates(outputs)):
        choices = " or ".join(f"{rate}={column}" for rate in rates)
        raise InputError(f"The model has no rate {output!r} to compare with {column!r}. Write {choices}.")
    return Rival(output, column, True) if named else Rival(target.output, text, False)


def _check_column(rival: Rival, scores: np.ndarray, by_output: Mapping[str, LabelledRows], weight: np.ndarray) -> None:
    """Raises if a column seems to predict another output, since a click model would lose on conversions unfairly."""
    means = {
        output: [np.average(each[rows], weights=weight[rows]) for each in (scores, label)]
        for output, (_, rows, label) in by_output.items()
        if weight[rows].any() and output not in _AMOUNTS
    }
    if rival.output not in means:
        raise InputError(f"Comparing {rival.output} needs the shown rows without a click too, and the table has none.")
    gaps = {output: np.ptp(logit(np.clip(pair, 1e-6, 1 - 1e-6))) for output, pair in means.items()}
    nearest, own = min(gaps, key=gaps.__getitem__), gaps[rival.output]
    if not rival.is_named and own > _MISSES and gaps[nearest] < min(_FITS, own / 2):
        raise InputError(
            f"{rival.name!r} has a mean of {means[nearest][0]:.3g}, which fits {nearest} ({means[nearest][1]:.3g}) "
            f"and not {rival.output} ({means[rival.output][1]:.3g}). Name its output: "
            f"--against {nearest}={rival.name}, or {rival.output}={rival.name} if it is that after all."
        )


def judged_rows(
    data: DataConfig, outputs: Collection[str], outcomes: Outcomes, blocked: np.ndarray | None
) -> dict[str, LabelledRows]:
    """Returns the rows and the label of each output, those of further conversions included."""
    result = valued_rows(data.target, outputs, outcomes, blocked)
    for index, target in enumerate(data.targets):
        result |= labelled_rows(target, outcomes.of_conversion(index, data), blocked)
    return result


def pairs_by_output(
    config: Config,
    outcomes: Outcomes,
    judged: Mapping[str, LabelledRows],
    scores: Scores,
    groups: Scores,
    others: Mapping[str, Scores],
) -> dict[str, list[Pair]]:
    """A further conversion's rate is debiased as the first one's is, and the other rates need no weights."""
    conversions, result = {target.output: index for index, target in enumerate(config.data.targets)}, {}
    for output, rivals in others.items():
        if output in conversions:
            own = outcomes.of_conversion(conversions[output], config.data)
            result[output] = estimate_model(config, own, scores, groups, rivals, output)["pairs"]
        elif output in _AMOUNTS:
            result[output] = _amount_pairs(judged[output], outcomes.weight, scores[output], rivals, groups)
        else:
            result[output] = _plain_pairs(judged[output], outcomes, scores[output], rivals, groups)
    return result


def _amount_pairs(
    judged: LabelledRows, weight: np.ndarray, own: np.ndarray, others: Scores, groups: Scores
) -> list[Pair]:
    rows, bootstrap = np.flatnonzero(judged.rows), Bootstrap(len(own), groups.get("user"))

    def rmse(predicted: np.ndarray) -> np.ndarray:
        errors = predicted[rows].astype(np.float64) - judged.label[rows]
        return np.sqrt(bootstrap.mean(np.square(errors), weight[rows], rows))

    names = {"first": THIS_MODEL, "metric": "rmse", "estimator": "observed_only"}
    return [{**names, "second": name, **interval(rmse(own) - rmse(each))} for name, each in others.items()]


def _plain_pairs(
    judged: LabelledRows, outcomes: Outcomes, own: np.ndarray, others: Scores, groups: Scores
) -> list[Pair]:
    """Compares models on an output whose label is known on all its rows, so that nothing needs weighting."""
    labelled = replace(outcomes, observed=judged.rows, label=judged.label, pending=np.zeros_like(judged.rows))
    weighted = WeightedTable(labelled, population=judged.rows, user=groups.get("user"))
    return pair_up([estimate_all(weighted, {THIS_MODEL: own, **others})], weighted.estimator)
