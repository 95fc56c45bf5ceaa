"""The checked training table: features spooled to disk, and a few bytes for each row in memory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfrec_debias.config import Config, DataConfig, Task
from tfrec_debias.data.candidates import Candidates
from tfrec_debias.data.joins import SideTable
from tfrec_debias.data.kinds import Kind
from tfrec_debias.data.outcomes import Outcomes, fingerprints, numbers, require, seconds
from tfrec_debias.data.reader import BLOCKED, Reader, Rows, describe_misses
from tfrec_debias.data.sources import BATCH_CELLS, Source
from tfrec_debias.errors import InputError

MAX_CONFOUNDER_LEVELS = 64
"""A `propensity_only` column with more distinct numbers than this is taken as numeric."""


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

    def __len__(self) -> int:
        return len(self.validation)

    def column(self, name: str) -> pa.ChunkedArray:
        with self._open() as file:
            return file.read([name])[name]

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            yield from file.iter_batches(min(1 << 18, BATCH_CELLS // len(self.kinds)))

    def _open(self) -> pyarrow.parquet.ParquetFile:
        text = [name for name, kind in self.kinds.items() if kind in (Kind.CATEGORY, Kind.LIST)]
        return pyarrow.parquet.ParquetFile(self.path, read_dictionary=text, pre_buffer=False)


def feature_kinds(config: Config) -> dict[str, Kind]:
    """The inputs of the served model."""
    features = config.features
    return {
        **dict.fromkeys(features.categorical, Kind.CATEGORY),
        **dict.fromkeys(features.numeric, Kind.NUMBER),
        **dict.fromkeys(features.multi_valued, Kind.LIST),
        **({config.data.time: Kind.TIME} if features.calendar and config.data.time else {}),
    }


def read_features(rows: Rows, kinds: dict[str, Kind]) -> pa.Table:
    """The columns in the types of the serving signature."""
    readers = {Kind.NUMBER: numbers, Kind.TIME: _calendar_seconds}
    return pa.table({name: readers[k](rows, name) if k in readers else rows.get(name, k) for name, k in kinds.items()})


def _calendar_seconds(rows: Rows, name: str) -> np.ndarray:
    """A day number or a spreadsheet's serial date can order rows, but would give a wrong hour."""
    times = seconds(rows, name)
    require(rows, name, times > 1e8, "is too small for epoch seconds. Write the time as 2024-05-31 18:30:00.")
    return times


def read_log(config: Config, reader: Reader, folder: Path) -> Log:
    """Reads, checks and splits the training tables of `config`, spooling their features into `folder`."""
    data, seed = config.data, config.training.seed
    train = reader.open(data.train)
    _refuse_label_copies(config, reader)
    with _Spool(config, reader, folder / "features.parquet") as spool:
        train_rows = spool.add_labelled(train)
        validation_tables = [] if data.validation is None else [reader.open(data.validation)]
        for table in validation_tables:
            spool.add_labelled(table)
        logged_rows, candidate_rate = spool.rows, 1.0
        if data.all_pairs or data.candidates is not None:
            candidates = Candidates(reader, data, [train, *validation_tables], spool.unlabelled_columns, seed)
            spool.add_candidates(candidates)
            candidate_rate = candidates.rate

    outcomes, arrays = Outcomes.concatenate(spool.outcomes), spool.arrays()
    validation = _split(data, outcomes, arrays.get("time"), train_rows, logged_rows, seed)
    _require_both_labels(data, outcomes, validation, train.name)
    candidate = np.arange(spool.rows) >= logged_rows
    roles = {role: arrays.get(role) for role in ("time", "user", "blocked")}
    return Log(spool.path, spool.kinds, outcomes, validation, candidate, candidate_rate, **roles, notes=spool.notes)


class _Spool:
    def __init__(self, config: Config, reader: Reader, path: Path) -> None:
        self.path, self.kinds, self.rows = path, feature_kinds(config), 0
        self.outcomes: list[Outcomes] = []
        self.notes: list[str] = []
        self._data, self._reader, self._confounders = config.data, reader, config.features.propensity_only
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
            if len(filled := rows.without_blanks()):
                self._add(filled, self._outcomes(filled, counts))
            counts["are blank and were skipped"] += len(rows) - len(filled)
        added = self.rows - before
        if rows is None or not added:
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
            return Outcomes(shown, outcomes.observed & kept, outcomes.label & kept, outcomes.weight, logged)
        if self._data.task is not Task.CLICKS or self._data.shown or not self._data.blocked:
            return outcomes
        shown = outcomes.label | ~matches_rule(rows)  # or they would teach that a blocked pair gets no clicks
        return replace(outcomes, shown=shown, observed=shown)

    def _check_joins(self, unmatched: Counter[SideTable], rows: int, origin: str) -> None:
        for side, misses in unmatched.items():
            if misses == rows:
                raise InputError(
                    f"No {', '.join(side.key)} of {origin} is in {side.name}. "
                    "Check the join's `key`, and that both tables write it alike."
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


def _split(
    data: DataConfig,
    outcomes: Outcomes,
    time: np.ndarray | None,
    train_rows: int,
    logged_rows: int,
    seed: int,
) -> np.ndarray:
    """Which rows validate. Candidates are split like the log, so that both parts hold the same mix."""
    count = len(outcomes.shown)
    # Not [seed, 0]: that is the stream of default_rng(seed), from which a simulated table may itself be drawn.
    draws = np.random.default_rng([seed, 7]).random(count)
    if data.validation is not None:
        position = np.arange(count)
        return np.where(position < logged_rows, position >= train_rows, draws < 1 - train_rows / logged_rows)
    if time is not None:
        # A cut between two distinct times, so that one moment is never on both sides.
        moments, counts = np.unique(time[outcomes.observed], return_counts=True)
        later = 1 - np.cumsum(counts)[:-1] / counts.sum()
        if len(later) and later.min() <= 0.5:
            nearest = np.abs(later - data.validation_share).argmin()
            validation = time > moments[nearest]
            # Candidates that were listed on a day of their own would all fall on one side.
            if count > logged_rows and not later[nearest] / 3 < validation[logged_rows:].mean() < 0.6:
                validation[logged_rows:] = draws[logged_rows:] < later[nearest]
            return validation
    # Ranking the draws within each outcome gives rare positives their exact share.
    validation = np.zeros(count, bool)
    for stratum in (outcomes.label, outcomes.observed & ~outcomes.label, ~outcomes.observed):
        members = np.flatnonzero(stratum)
        held_out = min(int(np.ceil(len(members) * data.validation_share)), max(len(members) - 1, 0))
        validation[members[np.argsort(draws[members])[:held_out]]] = True
    return validation


def _require_both_labels(data: DataConfig, outcomes: Outcomes, validation: np.ndarray, origin: str) -> None:
    column, observed = data.conversion or data.click, outcomes.observed & (outcomes.weight > 0)
    if data.task is Task.CONVERSIONS and not outcomes.observed.any():
        raise InputError(f"{origin}: column {data.click!r} has no positive row. Check that it is the click label.")
    parts = [(np.ones_like(validation), "", "Check that it is the label, with 1 for a positive and 0 otherwise.")]
    parts += [(~validation, " left for training", "Give more rows, or a smaller data.validation_share.")]
    for part, which, fix in parts:
        labels = outcomes.label[observed & part]
        if labels.all() or not labels.any():
            lacking = "negative" if labels.any() else "positive"
            raise InputError(
                f"{origin}: column {column!r} has no {lacking} among the {data.task.observed_rows} rows{which}. {fix}"
            )
    if not (observed & validation).any():
        raise InputError(f"The validation rows hold no {data.task.observed_rows} row. Give more of them.")
