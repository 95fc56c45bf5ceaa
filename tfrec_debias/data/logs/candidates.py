"""Pairs that were never shown, completed with what the log knows about their user and their item."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias.config import DataConfig
from tfrec_debias.data.cells.kinds import Kind, convert
from tfrec_debias.data.files.sources import Batch, Source, concatenate
from tfrec_debias.data.tables.columns import fingerprints, seconds
from tfrec_debias.data.tables.joins import SideTable
from tfrec_debias.data.tables.reader import Reader, Rows
from tfrec_debias.errors import InputError

BATCH_ROWS = 1 << 18
_LEAST_REPEATS = 100
_MIX = np.uint64(0x9E3779B97F4A7C15)  # makes the sum of two fingerprints depend on their order


class _Groups:
    """The rows of the log, grouped by a fingerprint."""

    def __init__(self, keys: np.ndarray) -> None:
        self.of_row = keys
        self._order = np.argsort(keys, kind="stable")
        self.keys, self._starts, self._sizes = np.unique(keys[self._order], return_index=True, return_counts=True)

    def draw(self, keys: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Returns a random row of each key's group, or of the whole log for a key that it lacks."""
        group = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        known = self.knows(keys)
        starts = np.where(known, self._starts[group], 0)
        sizes = np.where(known, self._sizes[group], len(self._order))
        return self._order[starts + random.integers(sizes)]

    def knows(self, keys: np.ndarray) -> np.ndarray:
        return self.keys[np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)] == keys

    def variation(self, column: pa.ChunkedArray, random: np.random.Generator) -> float:
        """Estimates how often two rows of one group hold different values."""
        rows = random.integers(len(self.of_row), size=20_000)
        others = self.draw(self.of_row[rows], random)
        first, second = (fingerprints(convert(column.take(r), Kind.LIST)) for r in (rows, others))
        return float((first != second).sum() / max((rows != others).sum(), 1))


class Candidates:
    """The rows of `data.candidates`, completed so that the columns `names` can be computed for them.

    A column that they lack is borrowed from the log: from a row of the same item if it describes
    items, and otherwise, as for the hour, from one impression of the same user. Left empty, it
    would be all that tells candidates from the log.
    """

    def __init__(
        self,
        reader: Reader,
        data: DataConfig,
        logs: list[Source],
        names: Collection[str],
        seed: int,
        after: int | None = None,
    ) -> None:
        log = logs[0]  # the others only rule out pairs
        self._reader, self._data = reader, data
        self._after = after if data.time else None
        self._random = np.random.default_rng([seed, 1])
        self._table = None if data.all_pairs else reader.open(data.candidates)
        self.name = self._table.name if self._table else "all_pairs"
        self.rate = data.candidate_rate
        self.unmatched: Counter[SideTable] = Counter()
        self._counts: Counter[str] = Counter()

        held = self._table.columns if self._table else []
        self._keys = [
            key for key in (data.user, data.item) if key and (data.all_pairs or reader.can_compute(key, held))
        ]
        lacking = [name for name in [*names, *self._keys] if not reader.can_compute(name, held)]
        borrowed = [name for name in reader.inputs(lacking, log.columns, log.name) if name not in held]
        if self._table and not any(reader.can_compute(name, held) for name in [*names, *self._keys]):
            raise InputError(f"{self.name} holds no feature column, and neither the user nor the item.")
        wanted = [*lacking, *self._keys, *filter(None, [data.pair_within])]
        if wanted and data.time and after is not None:
            wanted.append(data.time)
        parts = [self._recent(rows).batch.table for rows in reader.scan(log, wanted)] if wanted else []
        self._log = Rows(reader, Batch(concatenate(parts) if parts else pa.table({}), log.name))

        self._ids = {key: fingerprints(self._log.get(key, Kind.CATEGORY)) for key in self._keys}
        self._within = {key: self._pairing_group(key) for key in self._keys}
        self._groups = {key: _Groups(self._ids[key] * _MIX + self._within[key]) for key in self._keys}
        self._from_item = [name for name in borrowed if self._describes_items(name)]
        self._from_user = [name for name in borrowed if name not in self._from_item]
        self._shown_pairs = None
        if len(self._keys) == 2:
            self._refuse_borrowed_pair_features()
            # In a warm start `_log` holds only the recent rows, and the older ones rule out their pairs too.
            unread = logs[1:] if after is None else logs
            others = (rows for other in unread for rows in reader.scan(other, self._keys))
            self._shown_pairs = pd.Index(np.concatenate([self._pairs(rows) for rows in (self._log, *others)])).unique()

    @property
    def notes(self) -> list[str]:
        notes = [f"{count:,} pairs of {self.name} {what}." for what, count in self._counts.items() if count]
        for whose, names in (("user", self._from_user), ("item", self._from_item)):
            if borrowed := [name for name in names if name not in self._keys]:
                notes.append(
                    f"Candidates take {', '.join(borrowed)} from a row of the same {whose} in the log. "
                    "If a column describes the pair, derive it instead."
                )
        return notes

    def __iter__(self) -> Iterator[Rows]:
        for batch, donors in self._listed(self._table) if self._table else self._paired():
            columns = dict(zip(batch.table.column_names, batch.table.columns, strict=True))
            for names, key in ((self._from_user, self._data.user), (self._from_item, self._data.item)):
                if names:
                    donor = donors.get(key or "", self._random.integers(len(self._log), size=len(batch.table)))
                    columns |= {name: self._log.batch.table[name].take(donor) for name in names}
            rows = Rows(self._reader, replace(batch, table=pa.table(columns)))
            rows = self._recent(rows)
            if self._shown_pairs is not None:
                unseen = self._shown_pairs.get_indexer(pd.Index(self._pairs(rows))) < 0
                if self._table:
                    self._counts["are in the log, and are not candidates"] += int((~unseen).sum())
                rows = rows.filter(unseen)
            if len(rows):
                yield Rows(self._reader, rows.batch, self.unmatched)

    def _recent(self, rows: Rows) -> Rows:
        """Drops rows from the days that a warm start skips, since candidates alone would make them look blocked."""
        if self._after is None or not len(rows := rows.without_blanks()):
            return rows
        return rows.filter(seconds(rows, self._data.time or "") > self._after)

    def _listed(self, table: Source) -> Iterator[tuple[Batch, dict[str, np.ndarray]]]:
        for batch in table.batches([name for name in table.columns if name in self._reader.expected]):
            rows = Rows(self._reader, batch)
            ids = {key: fingerprints(rows.get(key, Kind.CATEGORY)) for key in self._keys}
            donors = {key: self._groups[key].draw(ids[key] * _MIX, self._random) for key in self._keys}
            if self._from_item and (item := self._data.item) in ids:
                unknown = ~self._groups[item].knows(ids[item] * _MIX)
                what = f"have an item that the log lacks, and so no {', '.join(self._from_item)}"
                self._counts[what] += unknown.sum()
                donors[item] = pa.array(donors[item], mask=unknown)
            yield batch, donors

    def _paired(self) -> Iterator[tuple[Batch, dict[str, np.ndarray]]]:
        """Numbers the pairs of each group in turn, and samples those numbers without replacement."""
        user, item = self._keys
        groups = np.intersect1d(self._within[user], self._within[item])
        members, starts, sizes = {}, {}, {}
        for key in self._keys:
            within = self._within[key][self._groups[key].draw(self._groups[key].keys, self._random)]
            order = np.argsort(within, kind="stable")
            members[key], within = self._groups[key].keys[order], within[order]
            starts[key] = np.searchsorted(within, groups)
            sizes[key] = np.searchsorted(within, groups, side="right") - starts[key]
        edges = np.concatenate([[0], np.cumsum(sizes[user] * sizes[item])])
        total = int(edges[-1])
        count = min(total, self._data.max_candidates or max(100_000, 4 * len(self._log)))
        self.rate = count / total if total else 1.0
        sample = self._random.choice(total, count, replace=False) if count else np.zeros(0, int)
        for start in range(0, count, BATCH_ROWS):
            numbers = sample[start : start + BATCH_ROWS]
            group = np.searchsorted(edges, numbers, side="right") - 1
            places = zip(self._keys, np.divmod(numbers - edges[group], sizes[item][group]), strict=True)
            donors = {
                key: self._groups[key].draw(members[key][starts[key][group] + place], self._random)
                for key, place in places
            }
            yield Batch(pa.table({"": numbers}), self.name, start), donors

    def _pairs(self, rows: Rows) -> np.ndarray:
        user, item = (fingerprints(rows.get(key, Kind.CATEGORY)) for key in self._keys)
        return user * _MIX + item

    def _pairing_group(self, key: str) -> np.ndarray:
        """Returns, for each row of the log, the `pair_within` value of its user or of its item."""
        if not (name := self._data.pair_within):
            return np.zeros(len(self._log), np.uint64)
        for side in self._reader.side_tables:
            if side.key == [key] and name in side.columns:
                return fingerprints(side.column(name, Kind.CATEGORY).take(self._log.locate(side)).fill_null(""))
        return fingerprints(self._log.get(name, Kind.CATEGORY))

    def _refuse_borrowed_pair_features(self) -> None:
        """Raises if a borrowed column describes the pair, as a distance does. Repeated pairs in the log show this."""
        user, item = self._keys
        names = [name for name in self._from_user if name not in self._keys]
        if not names or len(self._log) - len((pairs := _Groups(self._pairs(self._log))).keys) < _LEAST_REPEATS:
            return
        table = self._log.batch.table
        changes = {name: pairs.variation(table[name], self._random) for name in names}
        # If nothing changes between a pair's rows, they may be copies, and prove nothing.
        for name in names if max(changes.values()) > 0.5 else ():
            if not changes[name] and self._groups[user].variation(table[name], self._random) > 0.2:
                raise InputError(
                    f"{name!r} has one value for each pair of {user} and {item}, so {self.name} cannot take it from "
                    "other rows of the log. Compute it in data.derive from side tables, or give a data.candidates "
                    "table that holds it."
                )

    def _describes_items(self, name: str) -> bool:
        item, user = (self._groups.get(key or "") for key in (self._data.item, self._data.user))
        if item is None or name in (self._data.user, self._data.item):
            return name == self._data.item
        column = self._log.batch.table[name]
        return item.variation(column, self._random) < 0.8 * (user.variation(column, self._random) if user else 0.5)
