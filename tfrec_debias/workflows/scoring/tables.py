"""Scores tables a batch at a time, with a graph here or on a server."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias.config import Config
from tfrec_debias.config.paths import Place
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.files.sources import Source, list_files
from tfrec_debias.data.files.stores import local_file
from tfrec_debias.data.files.writing import check_destination, write_table
from tfrec_debias.data.tables.columns import column_names
from tfrec_debias.data.tables.copying import Copier
from tfrec_debias.data.tables.drift import Drift, Profile
from tfrec_debias.data.tables.inputs import feature_kinds, read_features, to_arrays
from tfrec_debias.data.tables.reader import Reader, Rows, describe_misses
from tfrec_debias.data.tables.stacked import FRAME, read_stacked
from tfrec_debias.errors import DataWarning, InputError, suggest
from tfrec_debias.storage import run_folder
from tfrec_debias.storage.destinations import require_no_input, require_scores

Scores = dict[str, np.ndarray]


class TableScorer(Protocol):
    """A `Graph` of this process, or a `Version` on a server."""

    @property
    def outputs(self) -> list[str]: ...

    def score(self, table: pa.Table) -> Scores: ...


@dataclass(frozen=True)
class Scoring:
    """Reads and scores tables. Each call adds to `notes` what it reinterpreted, and any drift from `profiles`."""

    reader: Reader
    kinds: dict[str, Kind]
    graph: TableScorer
    profiles: Mapping[str, Profile] = field(default_factory=dict)

    @classmethod
    def for_config(
        cls, config: Config, reader: Reader, graph: TableScorer, profiles: Mapping[str, Profile] | None = None
    ) -> Self:
        return cls(reader, feature_kinds(config.features, config.data.time), graph, profiles or {})

    def drift(self) -> Drift:
        """Starts a check for drift. Only a local graph has profiles, so only it is asked for unseen values."""
        return Drift(self.profiles, lambda tokens: self.graph.find_unseen(tokens))  # type: ignore[attr-defined]

    def predict(self, table: Any, notes: list[str], columns: Collection[str] = ()) -> Iterator[tuple[Rows, Scores]]:
        """Yields each batch with its scores. The batches can also give the other `columns`."""
        source = self.reader.open(table, columns)
        for name in columns if self.reader.side_tables else ():
            known = [*source.columns, *(column for side in self.reader.side_tables for column in side.columns)]
            if name not in (*known, *self.reader.expressions):
                raise InputError(
                    f"{source.name} has no column {name!r}. {suggest(name, known)} A run keeps only the side tables' "
                    "columns that it uses. For another, give the whole tables, one for each join: "
                    '--set "side_tables=[FILE]", or td.load(run, side_tables=[FILE]).'
                )
        return self._score(source, notes, computed=columns)

    def _score(
        self, source: Source, notes: list[str], stored: Collection[str] = (), computed: Collection[str] = ()
    ) -> Iterator[tuple[Rows, Scores]]:
        rows, count, drift = None, 0, self.drift()
        for rows in self.reader.scan(source, [*self.kinds, *computed], stored):
            drift.add(features := read_features(rows, self.kinds))
            yield rows, self.graph.score(features)
            count += len(rows)
        if rows is not None:
            notes += describe_misses(rows.unmatched, count, source.name) + drift.notes(source.name)

    def to_frame(self, table: Any, notes: list[str]) -> pd.DataFrame:
        if columns := self._read_small(table, notes):
            scores = self.graph.score_columns(columns)  # type: ignore[attr-defined]
        else:
            batches, empty = [scores for _, scores in self.predict(table, notes)], np.zeros(0, np.float32)
            scores = {name: np.concatenate([empty, *(each[name] for each in batches)]) for name in self.graph.outputs}
        return pd.DataFrame(scores, index=table.index if isinstance(table, pd.DataFrame) else None)

    def _read_small(self, table: Any, notes: list[str]) -> dict[str, np.ndarray] | None:
        """Returns the inputs of a small DataFrame. For any other table, and for one with a mistake, it gives None."""
        with suppress(InputError, pa.ArrowException):
            if columns := read_stacked(table, self.reader, self.kinds):
                if others := {name: kind for name, kind in self.kinds.items() if name not in columns}:
                    (rows,) = self.reader.scan(self.reader.open(table), others)
                    columns |= to_arrays(read_features(rows, others))
                    notes += describe_misses(rows.unmatched, len(table), FRAME)
                (drift := self.drift()).add_columns(columns)
                notes += drift.notes(FRAME)
                return columns
        return None

    def to_file(
        self, table: Any, place: Place, notes: list[str], keep: str | Sequence[str] = (), run: Path | None = None
    ) -> int:
        """Writes the scores to a file. It replaces only earlier scores, and never an input of this call or `run`."""
        check_destination(place)
        with local_file(place, writing=True) as path:
            return self._write(table, path, notes, column_names("keep", keep), run)

    def _write(self, table: Any, path: Path, notes: list[str], keep: list[str], run: Path | None) -> int:
        outputs = self.graph.outputs
        require_no_input(path, list_files(table), "the table to score")
        require_no_input(path, (file for side in self.reader.side_tables for file in side.files), "a side table")
        if run and path.exists():
            require_no_input(path, run_folder.input_files(run), "a table of the run")
        source = self.reader.open(table)
        copy = Copier(source, keep, outputs, to_csv=path.suffix.lower() == ".csv")
        batches = (
            pa.table(copy(rows) | {name: scores[name] for name in outputs})
            for rows, scores in self._score(source, notes, copy.stored.values())
        )
        empty = pa.schema(dict.fromkeys(keep, pa.string()) | dict.fromkeys(outputs, pa.float32())).empty_table()
        first = next(batches, empty)
        require_scores(path, outputs, keep)
        return write_table(path, first.schema, chain([first], batches))


@contextmanager
def warned() -> Iterator[list[str]]:
    """Yields a list of notes, and afterwards issues each as a warning at the line that called the public API."""
    notes: list[str] = []
    yield notes
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=4)
