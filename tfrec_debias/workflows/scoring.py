"""Scores tables a batch at a time, with a graph here or on a server."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias.config import Config
from tfrec_debias.data.columns import column_names
from tfrec_debias.data.copying import Copier
from tfrec_debias.data.drift import Drift, Profile
from tfrec_debias.data.inputs import feature_kinds, read_features
from tfrec_debias.data.kinds import Kind
from tfrec_debias.data.reader import Reader, Rows, describe_misses
from tfrec_debias.data.sources import Source, list_files
from tfrec_debias.data.writing import write_table
from tfrec_debias.errors import DataWarning, InputError

Scores = dict[str, np.ndarray]


class TableScorer(Protocol):
    """A `Graph` of this process, or a `Version` on a server."""

    @property
    def outputs(self) -> list[str]: ...

    def score(self, table: pa.Table) -> Scores: ...


@dataclass(frozen=True)
class Scoring:
    """Each call adds to its `notes` what it had to reinterpret, and what looks unlike the `profiles`."""

    reader: Reader
    kinds: dict[str, Kind]
    graph: TableScorer
    profiles: Mapping[str, Profile] = field(default_factory=dict)

    @classmethod
    def for_config(
        cls, config: Config, reader: Reader, graph: TableScorer, profiles: Mapping[str, Profile] | None = None
    ) -> Self:
        return cls(reader, feature_kinds(config), graph, profiles or {})

    def drift(self) -> Drift:
        """There are profiles only for a graph of this process."""
        return Drift(self.profiles, lambda tokens: self.graph.find_unseen(tokens))  # type: ignore[attr-defined]

    def predict(self, table: Any, notes: list[str], columns: Collection[str] = ()) -> Iterator[tuple[Rows, Scores]]:
        """Each batch with its scores. The batches can also give the other `columns`."""
        return self._score(self.reader.open(table, columns), notes, computed=columns)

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
        batches, empty = [scores for _, scores in self.predict(table, notes)], np.zeros(0, np.float32)
        columns = {name: np.concatenate([empty, *(batch[name] for batch in batches)]) for name in self.graph.outputs}
        return pd.DataFrame(columns, index=table.index if isinstance(table, pd.DataFrame) else None)

    def to_file(self, table: Any, path: Path, notes: list[str], keep: str | Sequence[str] = ()) -> int:
        if not isinstance(table, pd.DataFrame) and path.resolve() in map(Path.resolve, list_files(Path(table))):
            raise InputError(f"{path} is, or is part of, the table to score. Write the scores to another file.")
        keep, outputs = column_names("keep", keep), self.graph.outputs
        source = self.reader.open(table)
        copy = Copier(source, keep, outputs, to_csv=path.suffix.lower() == ".csv")
        batches = (
            pa.table(copy(rows) | {name: scores[name] for name in outputs})
            for rows, scores in self._score(source, notes, copy.stored.values())
        )
        empty = pa.schema(dict.fromkeys(keep, pa.string()) | dict.fromkeys(outputs, pa.float32())).empty_table()
        first = next(batches, empty)
        return write_table(path, first.schema, chain([first], batches))


@contextmanager
def warned() -> Iterator[list[str]]:
    """Yields a list of notes, which become warnings for the caller's caller."""
    notes: list[str] = []
    yield notes
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=4)
