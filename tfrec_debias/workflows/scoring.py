"""Scores tables with an exported graph, a batch at a time."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tfrec_debias.config import Config
from tfrec_debias.data.log import feature_kinds, read_features
from tfrec_debias.data.outcomes import Outcomes
from tfrec_debias.data.reader import Reader, Rows, describe_misses
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.populations import Report, report
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.serving.publish import versions
from tfrec_debias.workflows import run_folder
from tfrec_debias.workflows.labelled import Scores, labelled_batches, stack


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

    def evaluate(self, table: Any, **evaluation: Any) -> Report:
        config, self.notes = self.config.replace(evaluation=evaluation), []
        outcomes, arrays = [], []
        for features, labels, groups in labelled_batches(self.config, self.reader, table, self.notes):
            outcomes.append(labels)
            arrays.append(self.graph.score(features) | groups)
        scores = stack(arrays)
        user, blocked = scores.pop("user", None), scores.pop("blocked", None)
        task = self.config.data.task
        result = report(config, scores, Outcomes.concatenate(outcomes), user=user, blocked=blocked)
        if task.output not in result:
            raise InputError(f"The table has no {task.observed_rows} row, so there is no label to score against.")
        return result
