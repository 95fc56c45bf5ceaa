"""A table to evaluate on: its features, its labels, and how its rows group."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfrec_debias.config import Config, DataConfig
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.logs.arrivals import Arrivals, ages, without_young_negatives
from tfrec_debias.data.logs.delays import describe_pending, mark_pending
from tfrec_debias.data.logs.frontier import hash_features
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.data.tables.columns import fingerprints, matches_rule, numbers, probabilities, seconds
from tfrec_debias.data.tables.inputs import feature_kinds, read_features, to_arrays
from tfrec_debias.data.tables.reader import BLOCKED, Reader, describe_counts, describe_misses
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.estimates.weighted_table import NoLabelsError
from tfrec_debias.evaluation.populations import DEBIASED, Report, region_of, report
from tfrec_debias.evaluation.report import Evaluation
from tfrec_debias.serving.scorer import Network, Scorer
from tfrec_debias.workflows.evaluating.against import Against, Rivals, judged_rows, pairs_by_output
from tfrec_debias.workflows.evaluating.debiased import CONFOUNDER, estimate_model
from tfrec_debias.workflows.scoring.tables import Scores, Scoring

if TYPE_CHECKING:  # importing it selects Keras 2, which scoring alone must not
    from tfrec_debias.features.table import EncodedTable

_BATCH_ROWS = 4096


@dataclass(frozen=True)
class Labelled:
    """A table that is encoded once and kept in memory, to score methods that are compared and never exported."""

    config: Config
    batches: list[dict[str, tf.Tensor]]
    outcomes: Outcomes
    groups: Scores
    notes: list[str]

    @classmethod
    def encode(cls, training: EncodedTable, table: Any) -> Self:
        notes: list[str] = []
        features, outcomes, groups = zip(*labelled_batches(training.config, training.reader, table, notes), strict=True)
        batches = [batch for part in features for batch in encoded_batches(training, part)]
        return cls(
            training.config, batches, *_gather(training.config.data, outcomes, groups, notes, training.arrivals), notes
        )

    def score(self, scorer: Scorer, in_region: Network) -> tuple[Scores, Report]:
        """Returns the scores and their metrics. `in_region` marks the region, unless the config has a rule for it."""
        scores = stack([scorer(batch) for batch in self.batches])
        groups = self._with_region(in_region)
        data, evaluation, user = self.config.data, self.config.evaluation, groups.get("user")
        return scores, report(data, evaluation, scores, self.outcomes, user=user, blocked=groups["blocked"])

    def selection(self, in_region: Network, observed: Network | None) -> Scores:
        """Returns each row's groups, and its propensity if there is a network for the logit of being `observed`."""
        learned = stack([{"propensity": tf.sigmoid(observed(batch))} for batch in self.batches]) if observed else {}
        return self._with_region(in_region) | learned

    def _with_region(self, in_region: Network) -> Scores:
        if "blocked" in self.groups:
            return self.groups
        return self.groups | stack([{"blocked": in_region(batch)} for batch in self.batches])


def evaluate(
    config: Config,
    scoring: Scoring,
    table: Any,
    notes: list[str],
    against: Sequence[Against] = (),
    arrivals: Arrivals | None = None,
) -> Report:
    """Scores a table and returns its metrics. `against` names other models, or columns of their scores."""
    target = config.data.target
    rivals = Rivals.parse(config, scoring, table, against)
    outcomes, arrays, drift, counts = [], [], scoring.drift(), Counter[str]()
    for features, labels, groups in labelled_batches(config, scoring.reader, table, notes, rivals):
        drift.add(features)
        outcomes.append(_without_learned_rows(labels, features, scoring.graph, counts))
        arrays.append(scoring.graph.score(features) | groups)
    notes += drift.notes("the table") + describe_counts(counts, "the table")
    labels, scores = _gather(config.data, outcomes, arrays, notes, arrivals)
    groups = {name: scores[name] for name in scores if name in ("user", "blocked") or name.startswith(CONFOUNDER)}
    user, blocked = groups.get("user"), groups.get("blocked")
    by_output = judged_rows(config.data, scoring.graph.outputs, labels, region_of(scores, blocked))
    others = rivals.by_output(scores, by_output, labels.weight)
    result = Evaluation(report(config.data, config.evaluation, scores, labels, user=user, blocked=blocked))
    try:
        estimates = result[DEBIASED] = estimate_model(config, labels, scores, groups, others.pop(target.output, {}))
    except NoLabelsError as error:
        notes.append(str(error))
        return result
    if against:
        pairs = {target.output: estimates.get("pairs", [])}
        pairs |= pairs_by_output(config, labels, by_output, scores, groups, others)
        estimates["pairs"] = [{"output": output, **pair} for output, each in pairs.items() for pair in each]
    return result


def _without_learned_rows(outcomes: Outcomes, features: pa.Table, graph: Any, counts: Counter[str]) -> Outcomes:
    """Explored rows that corrected the model would flatter it, so here they count as ordinary ones."""
    if not outcomes.explored.any():
        return outcomes
    learned = outcomes.explored.copy()
    learned[learned] = np.isin(hash_features(features.filter(learned)), graph.explored_rows)
    counts["were explored and learned from, and are left out of the estimates from explored rows"] += int(learned.sum())
    return replace(outcomes, explore_probability=outcomes.explore_probability * ~learned)


def _gather(
    data: DataConfig,
    outcomes: Sequence[Outcomes],
    arrays: Sequence[Scores],
    notes: list[str],
    arrivals: Arrivals | None,
) -> tuple[Outcomes, Scores]:
    """Joins the batches of a table. Only the whole of it shows which rows are too young to count."""
    labels, columns = Outcomes.concatenate(outcomes), stack(arrays)
    time = columns.pop("time", None)
    if arrivals and time is not None and not np.isnan(labels.delay).all():
        arrived = arrivals(ages(labels, time))
        rate = columns.get("cvr", labels.label.sum() / max(arrived[labels.observed].sum(), 1e-9))
        labels = without_young_negatives(labels, arrived, np.minimum(rate, 0.99), 0)
    elif arrivals:
        notes.append(f"The table has no times in {data.conversion_time!r}, so its conversions are taken as final.")
    elif time is not None and (marked := mark_pending(labels, time, data)).labelled.any():
        labels = marked
        if labels.pending.any():
            notes.append(describe_pending(labels, data))
    elif data.window_seconds:
        notes.append("The table has no times that span data.conversion_window, so its conversions are taken as final.")
    if not (labels.labelled & (labels.weight > 0)).any():
        raise InputError(f"The table has no {data.target.observed_rows} row, so there is no label to score against.")
    return labels, columns


def encoded_batches(training: EncodedTable, features: pa.Table) -> Iterator[dict[str, tf.Tensor]]:
    for start in range(0, len(features), _BATCH_ROWS):
        yield training.encoder(tf.nest.map_structure(tf.constant, to_arrays(features.slice(start, _BATCH_ROWS))))


def stack(batches: Any) -> Scores:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def labelled_batches(
    config: Config, reader: Reader, table: Any, notes: list[str], rivals: Rivals | None = None
) -> Iterator[tuple[pa.Table, Outcomes, Scores]]:
    """Yields each batch's features, its labels, and any columns for `user`, `blocked`, `time` and confounders."""
    rivals = rivals or Rivals()
    against = rivals.columns
    source, kinds = reader.open(table, against), feature_kinds(config.features, config.data.time)

    def available(name: str | None) -> str | None:
        return name if name and reader.can_compute(name, source.columns) else None

    # A test table, often from an experiment that showed everything, need not carry training's bookkeeping.
    optional = {
        role: available(getattr(config.data, role)) for role in ("shown", "weight", "user", "explored", "value")
    }
    optional["conversion_time"] = available(config.data.time) and available(config.data.conversion_time)
    optional["explore_probability"] = optional["explored"] and config.data.explore_probability
    data = config.data.model_copy(update={**optional, "propensity": None})
    blocked, time = data.rule and available(BLOCKED), available(data.time) if data.conversion else None
    logged = available(config.data.propensity)  # unlike training's, it may have gaps
    if config.data.weight and not data.weight:
        notes.append(f"{source.name} has no weight column {config.data.weight!r}, so its rows count equally.")
    confounders: dict[str, bool | None] = dict.fromkeys(filter(available, config.features.propensity_only))
    counts: Counter[str] = Counter()
    rows, count = None, 0
    names = [*kinds, *Outcomes.columns(data), *filter(None, [data.user, blocked, time, logged]), *against, *confounders]
    for batch in reader.scan(source, names, rivals.inputs(source)):
        if len(rows := batch.without_blanks()):
            groups = {"user": fingerprints(rows.get(data.user, Kind.CATEGORY))} if data.user else {}
            groups |= {"time": seconds(rows, time)} if time else {}
            groups |= {"blocked": matches_rule(rows)} if blocked else {}
            groups |= rivals.read(rows)
            for name, is_number in confounders.items():
                if is_number is None:  # the first batch decides
                    is_number = confounders[name] = rows.evident_kind(name) is Kind.NUMBER
                groups[CONFOUNDER + name] = (
                    numbers(rows, name) if is_number else fingerprints(rows.get(name, Kind.CATEGORY))
                )
            outcomes = Outcomes.read(rows, data, counts)
            if logged:
                outcomes = replace(outcomes, logged_propensity=probabilities(rows, logged, may_be_empty=True))
            yield read_features(rows, kinds), outcomes, groups
            count += len(rows)
    if rows is None or not count:
        raise source.no_rows_error()
    notes += describe_counts(counts, source.name) + describe_misses(rows.unmatched, count, source.name)
