"""The checked training table: features spooled to disk, and a few bytes for each row in memory."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfrec_debias.config import Config, Task
from tfrec_debias.data.candidates import Candidates
from tfrec_debias.data.delays import check_for_late_conversions, describe_pending, mark_pending
from tfrec_debias.data.inputs import feature_kinds, read_features
from tfrec_debias.data.joins import SideTable
from tfrec_debias.data.kinds import Kind
from tfrec_debias.data.outcomes import Outcomes, fingerprints, seconds
from tfrec_debias.data.reader import BLOCKED, Reader, Rows, describe_misses
from tfrec_debias.data.sources import BATCH_CELLS, Source
from tfrec_debias.data.split import require_both_labels, split
from tfrec_debias.errors import InputError

MAX_CONFOUNDER_LEVELS = 64
"""A `propensity_only` column with more distinct numbers than this is taken as numeric."""
_LEARNED = "are no later than what the earlier run has learned, and were skipped"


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

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            start = 0
            for batch in file.iter_batches(min(1 << 18, BATCH_CELLS // len(self.kinds))):
                left = batch if self.kept is None else batch.filter(self.kept[start : start + len(batch)])
                start += len(batch)
                if len(left):
                    yield left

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


def read_log(
    config: Config, reader: Reader, folder: Path, *, after: int | None = None, kinds: Mapping[str, Kind] | None = None
) -> Log:
    """Reads, checks and splits the training tables of `config`, spooling their features into `folder`.

    A run that continues another reads only the rows `after` a time, and knows the `kinds` of its columns.
    """
    data, seed = config.data, config.training.seed
    train = reader.open(data.train)
    _refuse_label_copies(config, reader)
    with _Spool(config, reader, folder / "features.parquet", after) as spool:
        spool.kinds |= kinds or {}
        tables = [train, *([] if data.validation is None else [reader.open(data.validation)])]
        counts = [spool.add_labelled(table) for table in tables]
        logged_rows, candidate_rate = spool.rows, 1.0
        if not logged_rows:
            raise InputError(f"{train.name} has no row that is later than those of the run to start from.")
        if not all(counts):  # one table is all older than a warm start, so the other is split
            data, tables = data.model_copy(update={"validation": None}), tables[:: 1 if counts[0] else -1]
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
    candidate = np.arange(spool.rows) >= logged_rows
    time, user, blocked = map(arrays.get, ("time", "user", "blocked"))
    return Log(
        spool.path, spool.kinds, outcomes, validation, candidate, candidate_rate, time, user, blocked, spool.notes
    )


class _Spool:
    def __init__(self, config: Config, reader: Reader, path: Path, after: int | None) -> None:
        self.path, self.kinds, self.rows = path, feature_kinds(config), 0
        self.outcomes: list[Outcomes] = []
        self.notes: list[str] = []
        self._data, self._reader, self._confounders = config.data, reader, config.features.propensity_only
        self._after = after
        self._arrays: dict[str, list[np.ndarray]] = {}
        self._writer: pyarrow.parquet.ParquetWriter | None = None
        roles = [self._data.time, self._data.user, self._data.rule and BLOCKED]
        self.unlabelled_columns = [*self.kinds, *self._confounders, *filter(None, roles)]

    def __enter__(self) -> "_Spool":
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate(parts) for name, parts in self._arrays.items()}

    def add_labelled(self, source: Source) -> int:
        before, rows = self.rows, None
        counts: Counter[str] = Counter()
        for rows in self._reader.scan(source, [*Outcomes.columns(self._data), *self.unlabelled_columns]):
            new = filled = rows.without_blanks()
            if self._after is not None and self._data.time and len(filled):
                new = filled.filter(seconds(filled, self._data.time) > self._after)
            if len(new):
                self._add(new, self._outcomes(new, counts))
            counts["are blank and were skipped"] += len(rows) - len(filled)
            counts[_LEARNED] += len(filled) - len(new)
        added = self.rows - before
        if rows is None or not added + counts[_LEARNED]:
            raise InputError(f"{source.name} has no rows. It needs at least one below the header.")
        self.notes += describe_counts(counts, source.name)
        self._check_joins(rows.unmatched, added, source.name)
        return added

    def add_candidates(self, candidates: Candidates) -> None:
        before = self.rows
        for rows in candidates:
            self._add(rows, Outcomes.never_shown(len(rows)))
        self.notes += (
            candidates.notes if self.rows > before else [f"{candidates.name} gave no pair that the log lacks."]
        )
        self._check_joins(candidates.unmatched, self.rows - before, candidates.name)

    def _outcomes(self, rows: Rows, counts: Counter[str]) -> Outcomes:
        outcomes = Outcomes.read(rows, self._data, counts)
        if self._data.hide:
            kept = ~matches_rule(rows)
            counts["match data.hide, and lose their labels"] += int((~kept).sum())
            # Where the log does not say what was shown, a blocked row looks like any row without a click.
            unmarked = self._data.task is Task.CONVERSIONS and not self._data.shown
            shown, logged = outcomes.shown & (kept | unmarked), np.where(kept, outcomes.logged_propensity, np.nan)
            observed, label = outcomes.observed & kept, outcomes.label & kept
            return replace(outcomes, shown=shown, observed=observed, label=label, logged_propensity=logged)
        if self._data.task is not Task.CLICKS or self._data.shown or not self._data.blocked:
            return outcomes
        shown = outcomes.label | ~matches_rule(rows)  # or they would teach that a blocked pair gets no clicks
        return replace(outcomes, shown=shown, observed=shown)

    def _check_joins(self, unmatched: Counter[SideTable], rows: int, origin: str) -> None:
        for side, misses in unmatched.items():
            if misses == rows > 0:
                raise InputError(
                    f"No {', '.join(side.key)} of {origin} is in {side.name}. "
                    "Check the join's `key`, and that both tables write it alike."
                    + (" A snapshot must also be no later than the row." if side.time else "")
                )
        self.notes += describe_misses(unmatched, rows, origin)

    def _add(self, rows: Rows, outcomes: Outcomes) -> None:
        for name in self._confounders:
            if name not in self.kinds:
                many = len(rows.get(name, Kind.CATEGORY).unique()) > MAX_CONFOUNDER_LEVELS
                self.kinds[name] = Kind.NUMBER if many and rows.infer_kind(name) is Kind.NUMBER else Kind.CATEGORY
        features = read_features(rows, self.kinds)
        if self._writer is None:
            text = [field.name for field in features.schema if field.type == pa.string()]
            self._writer = pyarrow.parquet.ParquetWriter(
                self.path, features.schema, compression="none", use_dictionary=text, write_statistics=False
            )
        self._writer.write_table(features)
        self.outcomes.append(outcomes)
        self.rows += len(rows)
        if self._data.time:
            self._arrays.setdefault("time", []).append(seconds(rows, self._data.time))
        if self._data.user:
            self._arrays.setdefault("user", []).append(fingerprints(rows.get(self._data.user, Kind.CATEGORY)))
        if self._data.blocked:
            self._arrays.setdefault("blocked", []).append(matches_rule(rows))


def matches_rule(rows: Rows) -> np.ndarray:
    """Which rows the `blocked` or `hide` rule matches."""
    return rows.get(BLOCKED, Kind.FLAG).fill_null(False).to_numpy(zero_copy_only=False)


def describe_counts(counts: Counter[str], origin: str) -> list[str]:
    return [f"{count:,} rows of {origin} {what}." for what, count in counts.items() if count]


def _refuse_label_copies(config: Config, reader: Reader) -> None:
    labels = {config.data.click, config.data.conversion, config.data.shown}
    tainted: dict[str, str] = {}
    for name, expression in reader.expressions.items():
        if sources := [column for column in expression.columns if column in labels or column in tainted]:
            tainted[name] = tainted.get(sources[0], sources[0])
    for name in config.features.columns + config.features.propensity_only:
        if name in tainted:
            raise InputError(f"The feature {name!r} is derived from the label {tainted[name]!r}. Remove it.")
