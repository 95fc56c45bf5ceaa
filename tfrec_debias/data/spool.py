"""Takes in the training tables a batch at a time: features go to disk, and labels stay in memory."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfrec_debias.config import Config, Task
from tfrec_debias.data.candidates import Candidates
from tfrec_debias.data.columns import fingerprints, matches_rule, seconds
from tfrec_debias.data.inputs import feature_kinds, read_features
from tfrec_debias.data.joins import SideTable
from tfrec_debias.data.kinds import Kind
from tfrec_debias.data.outcomes import Outcomes
from tfrec_debias.data.reader import BLOCKED, Reader, Rows, describe_counts, describe_misses
from tfrec_debias.data.sources import Source
from tfrec_debias.errors import InputError

MAX_CONFOUNDER_LEVELS = 64
"""A `propensity_only` column with more distinct numbers than this is taken as numeric."""
_LEARNED = "are no later than what the earlier run has learned, and were skipped"


class Spool:
    """Writes the features to the Parquet file `path`. Given `after`, it skips the labelled rows up to that time."""

    def __init__(self, config: Config, reader: Reader, path: Path, after: int | None) -> None:
        self.path = path
        self.kinds = feature_kinds(config)
        self.rows = 0
        self.outcomes: list[Outcomes] = []
        self.notes: list[str] = []
        self._data, self._reader, self._after = config.data, reader, after
        self._confounders = config.features.propensity_only
        self._arrays: dict[str, list[np.ndarray]] = {}
        self._writer: pyarrow.parquet.ParquetWriter | None = None
        roles = [self._data.time, self._data.user, self._data.rule and BLOCKED]
        self.unlabelled_columns = [*self.kinds, *self._confounders, *filter(None, roles)]

    def __enter__(self) -> "Spool":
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
            raise source.no_rows_error()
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
            return replace(
                outcomes,
                shown=outcomes.shown & (kept | unmarked),
                observed=outcomes.observed & kept,
                label=outcomes.label & kept,
                logged_propensity=np.where(kept, outcomes.logged_propensity, np.nan),
            )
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
