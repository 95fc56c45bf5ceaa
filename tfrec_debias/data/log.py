"""The checked training table: features spooled to disk, and a few bytes for each row in memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfrec_debias.config import Config
from tfrec_debias.data.candidates import Candidates
from tfrec_debias.data.delays import check_for_late_conversions, describe_pending, mark_pending
from tfrec_debias.data.kinds import Kind
from tfrec_debias.data.outcomes import Outcomes
from tfrec_debias.data.reader import Reader
from tfrec_debias.data.sources import batch_rows
from tfrec_debias.data.split import require_both_labels, split
from tfrec_debias.data.spool import Spool
from tfrec_debias.errors import InputError


@dataclass(frozen=True)
class Log:
    """The rows of `train`, then of `validation`, then the candidates."""

    path: Path
    kinds: dict[str, Kind]  # of the spooled columns
    outcomes: Outcomes
    validation: np.ndarray
    candidate: np.ndarray
    candidate_rate: float
    time: np.ndarray | None
    user: np.ndarray | None
    blocked: np.ndarray | None  # by the `blocked` rule
    notes: list[str]
    kept: np.ndarray | None = None  # which of the spooled rows are left after thinning
    unobserved_rate: float = 1.0  # the share of the logged rows without a label that are left

    def __len__(self) -> int:
        return len(self.validation)

    def column(self, name: str) -> pa.ChunkedArray:
        with self._open() as file:
            column = file.read([name])[name]
        return column if self.kept is None else column.filter(self.kept)

    def batches(self, rows: np.ndarray | None = None) -> Iterator[pa.RecordBatch]:
        """Of all rows, or of those in a mask."""
        with self._open() as file:
            yield from _filtered(_filtered(file.iter_batches(batch_rows(self.kinds)), self.kept), rows)

    @property
    def sampling_rate(self) -> np.ndarray:
        """For each row, the chance that a row of its kind is here."""
        logged = np.where(self.outcomes.observed, np.float32(1), np.float32(self.unobserved_rate))
        return np.where(self.candidate, np.float32(self.candidate_rate), logged)

    def _open(self) -> pyarrow.parquet.ParquetFile:
        text = [name for name, kind in self.kinds.items() if kind in (Kind.CATEGORY, Kind.LIST)]
        return pyarrow.parquet.ParquetFile(self.path, metadata=self._footer, read_dictionary=text, pre_buffer=False)

    @cached_property
    def _footer(self) -> pyarrow.parquet.FileMetaData:
        return pyarrow.parquet.read_metadata(self.path)


def _filtered(batches: Iterator[pa.RecordBatch], mask: np.ndarray | None) -> Iterator[pa.RecordBatch]:
    start = 0
    for batch in batches:
        left = batch if mask is None else batch.filter(mask[start : start + len(batch)])
        start += len(batch)
        if len(left):
            yield left


def read_log(
    config: Config, reader: Reader, folder: Path, *, after: int | None = None, kinds: Mapping[str, Kind] | None = None
) -> Log:
    """Reads, checks and splits the training tables of `config`, spooling their features into `folder`.

    A run that continues another reads only the rows `after` a time, and knows the `kinds` of its columns.
    """
    data, seed = config.data, config.training.seed
    train = reader.open(data.train)
    _refuse_label_copies(config, reader)
    with Spool(config, reader, folder / "features.parquet", after) as spool:
        spool.kinds |= kinds or {}
        tables = [train, *([] if data.validation is None else [reader.open(data.validation)])]
        counts = [spool.add_labelled(table) for table in tables]
        logged_rows, candidate_rate = spool.rows, 1.0
        if not logged_rows:
            raise InputError(f"{train.name} has no row that is later than those of the run to start from.")
        if not all(counts):  # one table is all older than a warm start, so the other is split
            data = data.model_copy(update={"validation": None})
            if not counts[0]:
                tables.reverse()  # candidates borrow their columns from the first
        if data.all_pairs or data.candidates is not None:
            candidates = Candidates(reader, data, tables, spool.unlabelled_columns, seed, after)
            spool.add_candidates(candidates)
            candidate_rate = candidates.rate

    outcomes, arrays = Outcomes.concatenate(spool.outcomes), spool.arrays()
    if data.conversion_window:
        outcomes = mark_pending(outcomes, arrays["time"][:logged_rows], data)
        spool.notes.append(describe_pending(outcomes, data))
    validation = split(data, outcomes, arrays.get("time"), counts[0], logged_rows, seed)
    require_both_labels(data, outcomes, validation, train.name)
    if data.time and not data.conversion_window:
        spool.notes += check_for_late_conversions(outcomes, arrays["time"], data)
    return Log(
        path=spool.path,
        kinds=spool.kinds,
        outcomes=outcomes,
        validation=validation,
        candidate=np.arange(spool.rows) >= logged_rows,
        candidate_rate=candidate_rate,
        time=arrays.get("time"),
        user=arrays.get("user"),
        blocked=arrays.get("blocked"),
        notes=spool.notes,
    )


def _refuse_label_copies(config: Config, reader: Reader) -> None:
    labels = {config.data.click, config.data.conversion, config.data.shown}
    tainted: dict[str, str] = {}
    for name, expression in reader.expressions.items():
        if sources := [column for column in expression.columns if column in labels or column in tainted]:
            tainted[name] = tainted.get(sources[0], sources[0])
    for name in config.features.columns + config.features.propensity_only:
        if name in tainted:
            raise InputError(f"The feature {name!r} is derived from the label {tainted[name]!r}. Remove it.")
