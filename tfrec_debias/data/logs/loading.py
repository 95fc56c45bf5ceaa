"""Reads the training tables into one log, which is checked and split for validation."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from tfrec_debias.config import DataConfig, FeaturesConfig, TrainingConfig
from tfrec_debias.data.cells.guesses import Guesses, WrongGuessError
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.files.sources import Source
from tfrec_debias.data.logs.candidates import Candidates
from tfrec_debias.data.logs.delays import check_for_late_conversions, describe_pending, end_of, mark_pending
from tfrec_debias.data.logs.frontier import Frontier, hash_rows
from tfrec_debias.data.logs.ingest import Ingest
from tfrec_debias.data.logs.log import Log
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.data.logs.repeats import as_impressions
from tfrec_debias.data.logs.separators import refuse_other_separators
from tfrec_debias.data.logs.split import require_both_labels, split
from tfrec_debias.data.sampling import spread
from tfrec_debias.data.tables.inputs import feature_kinds
from tfrec_debias.data.tables.reader import Reader
from tfrec_debias.errors import InputError

_SAMPLED_LISTS = 5_000


def read_log(
    data: DataConfig,
    features: FeaturesConfig,
    training: TrainingConfig,
    reader: Reader,
    folder: Path,
    *,
    after: Frontier | None = None,
    kinds: Mapping[str, Kind] | None = None,
) -> Log:
    """Reads, checks and splits the training tables, writing their features into `folder`.

    A run that continues another reads only the rows `after` its frontier, and knows the `kinds` of its columns.
    """
    tables = [reader.open(table) for table in (data.train, data.validation) if table is not None]
    candidates = reader.open(data.candidates) if "candidates" in data.tables and data.derive else None
    reader.require_derivable(tables[0], candidates, continues=kinds is not None)
    _refuse_label_copies(data, features, reader)
    column_kinds, read = feature_kinds(features, data.time) | dict(kinds or {}), None
    guesses = Guesses(column_kinds)
    guesses.revisable = reader.guesses.revisable = True
    since = after.time if after else None
    while read is None:
        ingest = Ingest(data, features, reader, folder / "features.parquet", since, column_kinds, guesses)
        with suppress(WrongGuessError), ingest:
            read = _fill(ingest, data, reader, tables, after, training.seed)
    if kinds is None:
        _check_lists(read)

    log = as_impressions(read, data, training.seed)
    logged_rows, validation_rows = int((~log.candidate).sum()), int(log.validation.sum())
    if data.conversion and log.time is not None and not data.conversion_time:
        log = replace(log, outcomes=mark_pending(log.outcomes, log.time[:logged_rows], data))
        if log.outcomes.pending.any():
            log.notes.append(describe_pending(log.outcomes, data))
    if not 0 < validation_rows < logged_rows:  # one table is all older than a warm start, so the other is split
        data = data.model_copy(update={"validation": None})
    time = None if data.conversion_time else log.time  # few conversions have arrived for the latest rows
    validation = split(data, log.outcomes, time, logged_rows - validation_rows, logged_rows, training.seed)
    require_both_labels(data, log.outcomes, validation, tables[0].name)
    log.notes.extend(check_for_late_conversions(log.outcomes, log.time, data))
    log = replace(log, validation=validation)
    return replace(log, frontier=_frontier(read, log, after, refit=training.refit))


def _fill(
    ingest: Ingest, data: DataConfig, reader: Reader, tables: list[Source], after: Frontier | None, seed: int
) -> Log:
    """Ingests the tables and the candidates, and leaves out the rows that an earlier run has learned."""
    counts = [ingest.add_labelled(table) for table in tables]
    reader.guesses.revisable = False
    logged_rows, new, newer_than = ingest.rows, np.ones(ingest.rows, bool), None
    if after and logged_rows:
        first = ingest.arrays()["time"] == after.time
        new[first] = ~after.learned(np.concatenate(ingest.first_hashes), has_earlier_rows=ingest.earlier_rows > 0)
        newer_than = after.time - int(new[first].any())
    if not new.any():
        raise InputError(f"{tables[0].name} has no row that is later than those of the run to start from.")
    if skipped := ingest.earlier_rows + int((~new).sum()):
        ingest.notes.append(f"{skipped:,} rows have been learned by the earlier run, or are older, and were skipped.")
    candidate_rate = 1.0
    if data.all_pairs or data.candidates is not None:
        lenders = tables if new[: counts[0]].any() else tables[::-1]  # candidates borrow their columns from the first
        candidates = Candidates(reader, data, lenders, ingest.unlabelled_columns, seed, newer_than)
        ingest.add_candidates(candidates)
        candidate_rate = candidates.rate

    place, arrays = np.arange(ingest.rows), ingest.arrays()
    log = Log(
        path=ingest.path,
        kinds=ingest.kinds,
        outcomes=Outcomes.concatenate(ingest.outcomes),
        validation=(place >= counts[0]) & (place < logged_rows),
        candidate=place >= logged_rows,
        candidate_rate=candidate_rate,
        time=arrays.get("time"),
        user=arrays.get("user"),
        blocked=arrays.get("blocked"),
        notes=ingest.notes,
        rows_read=int(new.sum()),
    )
    return log if new.all() else log.take(np.append(np.flatnonzero(new), place[logged_rows:]))


def _frontier(read: Log, log: Log, earlier: Frontier | None, *, refit: bool) -> Frontier | None:
    """Records how far this run learns. It hashes rows as they were `read`, since a later run compares them so."""
    if log.time is None or read.time is None:
        return None
    learned = ~log.candidate & ~log.outcomes.pending & (refit | ~log.validation)
    time = end_of(log.time[learned])
    rows = np.flatnonzero((read.time == time) & ~read.candidate)
    rows = rows[~np.isin(read.places(rows), log.places(np.flatnonzero((log.time == time) & ~learned)))]
    hashes, start = [earlier.rows if earlier and earlier.time == time else np.zeros(0, np.uint64)], 0
    for batch in read.batches(rows):
        hashes.append(hash_rows(batch, read.outcomes.take(rows[start : start + len(batch)])))
        start += len(batch)
    return Frontier(time, np.sort(np.concatenate(hashes)))


def _check_lists(log: Log) -> None:
    if names := [name for name, kind in log.kinds.items() if kind is Kind.LIST]:
        sample = list(log.batches(spread(len(log), _SAMPLED_LISTS), names))
        refuse_other_separators(
            {name: pa.concat_arrays([each[name].cast(pa.string()) for each in sample]) for name in names}
        )


def _refuse_label_copies(data: DataConfig, features: FeaturesConfig, reader: Reader) -> None:
    labels = {column for _, column in data.outcomes}
    tainted: dict[str, str] = {}
    for name, expression in reader.expressions.items():
        if sources := [column for column in expression.columns if column in labels or column in tainted]:
            tainted[name] = tainted.get(sources[0], sources[0])
    for name in features.columns + features.propensity_only:
        if name in tainted:
            raise InputError(f"The feature {name!r} is derived from the label {tainted[name]!r}. Remove it.")
