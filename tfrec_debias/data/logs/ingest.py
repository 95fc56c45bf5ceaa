"""Takes in the training tables a batch at a time: features go to disk, and labels stay in memory."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfrec_debias.config import DataConfig, FeaturesConfig
from tfrec_debias.data.cells.guesses import Guesses, evident_kind
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.files.sources import Source
from tfrec_debias.data.logs.candidates import Candidates
from tfrec_debias.data.logs.frontier import hash_rows
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.data.tables.columns import fingerprints, matches_rule, seconds
from tfrec_debias.data.tables.expressions import ExpressionError
from tfrec_debias.data.tables.inputs import feature_kinds, read_features
from tfrec_debias.data.tables.joins import SideTable
from tfrec_debias.data.tables.reader import BLOCKED, Reader, Rows, describe_counts, describe_misses
from tfrec_debias.errors import InputError


class Ingest:
    """Writes the features to the Parquet file `path`. It skips the labelled rows that are earlier than `since`.

    `guesses` decides the `kinds` of confounders. It keeps what it has learned if a wrong guess forces a new ingest.
    """

    def __init__(
        self,
        data: DataConfig,
        features: FeaturesConfig,
        reader: Reader,
        path: Path,
        since: int | None,
        kinds: dict[str, Kind],
        guesses: Guesses,
    ) -> None:
        self.path, self.kinds = path, kinds
        self.rows = self.earlier_rows = 0
        self.outcomes: list[Outcomes] = []
        self.notes: list[str] = []
        self.first_hashes = [np.zeros(0, np.uint64)]  # of the labelled rows whose time is `since`
        self._data, self._reader, self._since, self._guesses = data, reader, since, guesses
        self._confounders = features.propensity_only
        self._arrays: dict[str, list[np.ndarray]] = {}
        self._writer: pyarrow.parquet.ParquetWriter | None = None
        roles = [self._data.time, self._data.user, self._data.rule and BLOCKED]
        self.unlabelled_columns = [*feature_kinds(features, data.time), *self._confounders, *filter(None, roles)]

    def __enter__(self) -> Ingest:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate(parts) for name, parts in self._arrays.items()}

    def add_labelled(self, source: Source) -> int:
        before, skipped_before, rows = self.rows, self.earlier_rows, None
        counts: Counter[str] = Counter()
        batches = self._reader.scan(source, [*Outcomes.columns(self._data), *self.unlabelled_columns])
        try:
            for rows in batches:
                if len(filled := rows.without_blanks()):
                    self._add_labelled(filled, counts)
                counts["are blank and were skipped"] += len(rows) - len(filled)
        except ExpressionError:
            for rows in batches:  # a later one may show that the expression was given the wrong kind
                rows.revise_guesses()
            raise
        added = self.rows - before
        if rows is None or not added + self.earlier_rows - skipped_before:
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

    def _add_labelled(self, rows: Rows, counts: Counter[str]) -> None:
        time = None
        if self._since is not None and self._data.time:
            time = seconds(rows, self._data.time)
            self.earlier_rows += int((time < self._since).sum())
            rows, time = rows.filter(time >= self._since), time[time >= self._since]
        if not len(rows):
            return
        for name in filter(self._guesses.is_open, self._confounders):
            if self._guesses.has_few_levels(name):
                levels = rows.get(name, Kind.CATEGORY, as_ids=False).unique()
                self._guesses.revise_confounder(name, evident_kind(levels, self._reader.notation), levels)
            else:
                self._guesses.revise_confounder(name, rows.evident_kind(name), None)
        outcomes = self._outcomes(rows, counts)
        features = self._add(rows, outcomes)
        if time is not None and (first := time == self._since).any():
            self.first_hashes.append(hash_rows(features.filter(first), outcomes.take(first)))

    def _outcomes(self, rows: Rows, counts: Counter[str]) -> Outcomes:
        outcomes = Outcomes.read(rows, self._data, counts)
        if self._data.hide:
            kept = ~matches_rule(rows) | outcomes.explored
            counts["match data.hide, and lose their labels"] += int((~kept).sum())
            # Where the log does not say what was shown, a blocked row looks like any row without a click.
            unmarked = self._data.target.needs_click and not self._data.shown
            return replace(
                outcomes,
                shown=outcomes.shown & (kept | unmarked),
                observed=outcomes.observed & kept,
                label=outcomes.label & kept,
                empty_label=outcomes.empty_label & kept,
                logged_propensity=np.where(kept, outcomes.logged_propensity, np.float32(np.nan)),
            )
        if not self._data.target.is_click or self._data.shown or not self._data.blocked:
            return outcomes
        # Otherwise the blocked rows would teach that such a pair gets no clicks.
        shown = outcomes.label | outcomes.explored | ~matches_rule(rows)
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

    def _add(self, rows: Rows, outcomes: Outcomes) -> pa.Table:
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
        return features
