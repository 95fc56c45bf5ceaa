"""Scores tables with an exported graph, a batch at a time."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tfrec_debias.config import Config
from tfrec_debias.data.kinds import Kind
from tfrec_debias.data.log import describe_counts, feature_kinds, matches_rule, read_features
from tfrec_debias.data.outcomes import Outcomes, fingerprints
from tfrec_debias.data.reader import BLOCKED, Reader, Rows, describe_misses
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.populations import Report, report
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.serving.publish import versions
from tfrec_debias.workflows import run_folder

Scores = dict[str, np.ndarray]


def find_saved_model(model: Path) -> Path:
    """`model` is a run folder, a SavedModel, or a base path, whose newest version is taken."""
    finished = [model / run_folder.SAVED_MODEL] if (model / run_folder.METRICS).exists() else []
    for folder in (*finished, model, *versions(model)[-1:]):
        if (folder / "saved_model.pb").is_file():
            return folder
    raise InputError(f"{model} is neither a finished run nor a SavedModel. `tfrec-debias train` makes one.")


@dataclass
class Scoring:
    """`notes` says what the last call had to reinterpret."""

    config: Config
    reader: Reader
    graph: Graph
    notes: list[str] = field(default_factory=list)

    @classmethod
    def open(cls, model: Path, graph: Graph | None = None) -> Self:
        """Only a run folder holds the side tables. For a bare SavedModel, tables must come joined."""
        saved_model = find_saved_model(model)
        manifest = Manifest.read(saved_model)
        is_run = saved_model == model / run_folder.SAVED_MODEL
        joins = [
            {"table": run_folder.side_table(model, index), "key": join.key}
            for index, join in enumerate(manifest.config.data.join if is_run else [])
        ]
        config = manifest.config.replace(data={"join": joins})
        return cls(config, Reader.for_config(config, manifest.expression_kinds), graph or Graph(saved_model))

    def predict(self, table: Any, columns: Collection[str] = ()) -> Iterator[tuple[Rows, Scores]]:
        """Each batch with its scores. The batches can also give the other `columns`."""
        kinds, source, rows, count = feature_kinds(self.config), self.reader.open(table, columns), None, 0
        for rows in self.reader.scan(source, [*kinds, *columns]):
            yield rows, self.graph.score(read_features(rows, kinds))
            count += len(rows)
        self.notes = [] if rows is None else describe_misses(rows.unmatched, count, source.name)

    def evaluate(self, table: Any) -> Report:
        self.notes = []
        outcomes, arrays = [], []
        for features, labels, groups in labelled_batches(self.config, self.reader, table, self.notes):
            outcomes.append(labels)
            arrays.append(self.graph.score(features) | groups)
        scores = {name: np.concatenate([batch[name] for batch in arrays]) for name in arrays[0]}
        user, blocked = scores.pop("user", None), scores.pop("blocked", None)
        task = self.config.data.task
        result = report(task, scores, Outcomes.concatenate(outcomes), user=user, blocked=blocked)
        if task.output not in result:
            raise InputError(f"The table has no {task.observed_rows} row, so there is no label to score against.")
        return result


def labelled_batches(
    config: Config, reader: Reader, table: Any, notes: list[str]
) -> Iterator[tuple[pa.Table, Outcomes, Scores]]:
    """The features and labels of a table to evaluate on, and its `user` and `blocked` where it has them."""
    source, kinds = reader.open(table), feature_kinds(config)

    def available(name: str | None) -> str | None:
        return name if name and reader.can_compute(name, source.columns) else None

    # A test table, often from an experiment that showed everything, need not carry training's bookkeeping.
    optional = {role: available(getattr(config.data, role)) for role in ("shown", "weight", "user")}
    data = config.data.model_copy(update={**optional, "propensity": None})
    blocked = data.blocked and available(BLOCKED)
    if config.data.weight and not data.weight:
        notes.append(f"{source.name} has no weight column {config.data.weight!r}, so its rows count equally.")
    counts: Counter[str] = Counter()
    rows, count = None, 0
    for batch in reader.scan(source, [*kinds, *Outcomes.columns(data), *filter(None, [data.user, blocked])]):
        if len(rows := batch.without_blanks()):
            groups = {"user": fingerprints(rows.get(data.user, Kind.CATEGORY))} if data.user else {}
            yield (
                read_features(rows, kinds),
                Outcomes.read(rows, data, counts),
                groups | ({"blocked": matches_rule(rows)} if blocked else {}),
            )
            count += len(rows)
    if rows is None or not count:
        raise InputError(f"{source.name} has no rows. It needs at least one below the header.")
    notes += describe_counts(counts, source.name) + describe_misses(rows.unmatched, count, source.name)
