"""From the training tables of a config to one checked and split log."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfrec_debias.config import Config
from tfrec_debias.data.candidates import Candidates
from tfrec_debias.data.delays import check_for_late_conversions, describe_pending, mark_pending
from tfrec_debias.data.kinds import Kind
from tfrec_debias.data.log import Log
from tfrec_debias.data.outcomes import Outcomes
from tfrec_debias.data.reader import Reader
from tfrec_debias.data.repeats import as_impressions
from tfrec_debias.data.split import require_both_labels, split
from tfrec_debias.data.spool import Spool
from tfrec_debias.errors import InputError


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
    place = np.arange(spool.rows)
    log = Log(
        path=spool.path,
        kinds=spool.kinds,
        outcomes=outcomes,
        validation=(place >= counts[0]) & (place < logged_rows),
        candidate=place >= logged_rows,
        candidate_rate=candidate_rate,
        time=arrays.get("time"),
        user=arrays.get("user"),
        blocked=arrays.get("blocked"),
        notes=spool.notes,
        rows_read=logged_rows,
    )
    log = as_impressions(log, seed)
    logged_rows = int((~log.candidate).sum())
    validation = split(data, log.outcomes, log.time, logged_rows - int(log.validation.sum()), logged_rows, seed)
    require_both_labels(data, log.outcomes, validation, train.name)
    if log.time is not None and not data.conversion_window:
        log.notes.extend(check_for_late_conversions(log.outcomes, log.time, data))
    return replace(log, validation=validation)


def _refuse_label_copies(config: Config, reader: Reader) -> None:
    labels = {config.data.click, config.data.conversion, config.data.shown}
    tainted: dict[str, str] = {}
    for name, expression in reader.expressions.items():
        if sources := [column for column in expression.columns if column in labels or column in tainted]:
            tainted[name] = tainted.get(sources[0], sources[0])
    for name in config.features.columns + config.features.propensity_only:
        if name in tainted:
            raise InputError(f"The feature {name!r} is derived from the label {tainted[name]!r}. Remove it.")
