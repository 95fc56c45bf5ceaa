"""What a run knows about its features, kept so that a later run can continue from its weights."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.files.writing import read_arrays, write_arrays, write_text
from tfrec_debias.data.logs.frontier import Frontier
from tfrec_debias.data.logs.log import Log
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.features.layout import PADDING
from tfrec_debias.features.statistics import UNSEEN_GROUP, Statistics
from tfrec_debias.features.target_encoding import Tally

_FEATURES, _TALLIES, _LAST_ROWS = "features.json", "rates.npz", "last_rows.npz"
_PLAIN = ("waiting_until", "unobserved_rate")


@dataclass(frozen=True)
class History:
    served: Statistics
    confounders: Statistics | None
    tallies: list[Tally]  # one for each target encoding
    kinds: dict[str, Kind]
    expression_kinds: dict[str, Kind]
    frontier: Frontier | None
    waiting_until: int | None  # the time of the run's latest row, if some were too young
    unobserved_rate: float
    conversions: list[np.ndarray]  # the rows that the model of their delay rests on
    tallies_have_scale: bool = False  # format 1 added up the weights as the table had them

    def check_sequel(self, log: Log) -> list[str]:
        """Returns notes for the user on the log of a run that continues this one."""
        if log.time is None:
            return ["Without data.time, every row counts as new. Give none that the earlier run has learned from."]
        if self.waiting_until is not None and log.time[~log.candidate].min() > self.waiting_until:
            return ["The rows that were too young for the earlier run are not in this table, and so never train cvr."]
        return []

    def carry_over(
        self, encoder: Encoder, confounders: Encoder | None, table_rows: int, weight_unit: float
    ) -> tuple[np.ndarray, list[Tally]]:
        """Returns the earlier row of each of a later run's `table_rows`, and the tallies under that run's keys."""
        old = Encoder(self.served)
        origins = row_origins(old, encoder)
        if confounders and self.confounders:
            # Their rows follow the served ones and share the padding row. The bins of their numbers come last.
            old_confounders = Encoder(self.confounders)
            categories = row_origins(old_confounders, confounders)[1:]
            bins = old_confounders.layout.table_rows + np.arange(table_rows - len(origins) - len(categories))
            origins = np.append(origins, np.append(categories, bins) + old.layout.table_rows - 1)
        tallies = [(keys, counts / (weight_unit if self.tallies_have_scale else 1)) for keys, counts in self.tallies]
        groups = zip(tallies, encoder.statistics.target_encodings, strict=True)
        return origins, [renumbered(tally, encoding.columns, old, encoder) for tally, encoding in groups]

    def write(self, folder: Path) -> None:
        statistics = {
            "served": self.served.without_label_rates().without_tokens().to_json(),
            "confounders": self.confounders and self.confounders.without_tokens().to_json(),
            "until": self.frontier and self.frontier.time,
        }
        others = {name: getattr(self, name) for name in ("kinds", "expression_kinds", *_PLAIN)}
        write_text(folder / _FEATURES, json.dumps(statistics | others))
        write_arrays(
            folder / _LAST_ROWS,
            {"hashes": [self.frontier.rows] if self.frontier else [], "conversions": self.conversions},
        )
        write_arrays(
            folder / _TALLIES, {"keys": [keys for keys, _ in self.tallies], "counts": [c for _, c in self.tallies]}
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored, tallies = json.loads((folder / _FEATURES).read_bytes()), read_arrays(folder / _TALLIES)
        if is_format_1 := "na_is_missing" not in stored["served"]:
            for statistics in filter(None, (stored["served"], stored["confounders"])):
                statistics["na_is_missing"] = True
        frontier = None
        if stored["until"] is not None:
            rows = np.zeros(0, np.uint64) if is_format_1 else read_arrays(folder / _LAST_ROWS)["hashes"][0]
            frontier = Frontier(stored["until"], rows)
        return cls(
            frontier=frontier,
            conversions=[] if is_format_1 else read_arrays(folder / _LAST_ROWS).get("conversions", []),
            tallies_have_scale=is_format_1,
            served=Statistics.from_json(stored["served"]),
            confounders=stored["confounders"] and Statistics.from_json(stored["confounders"]),
            tallies=list(zip(tallies.get("keys", []), tallies.get("counts", []), strict=True)),
            kinds={name: Kind(kind) for name, kind in stored["kinds"].items()},
            expression_kinds={name: Kind(kind) for name, kind in stored["expression_kinds"].items()},
            **{name: stored[name] for name in _PLAIN},
        )


def row_origins(old: Encoder, new: Encoder) -> np.ndarray:
    """Maps each row of the new embedding table to its token's old row. A new token gets the unknown row."""
    origins = [np.array([PADDING])]
    for index, (before, after) in enumerate(zip(old.layout.fields, new.layout.fields, strict=True)):
        origin = np.zeros(after.rows, np.int64)
        levels = moved = np.arange(1, before.rows)
        if counts := old.exact_shape(index):
            moved = new.cross_level(index, np.unravel_index(levels - 1, counts))
        origin[moved] = levels
        origins.append(origin + old.layout.first_rows[index])
    return np.concatenate(origins)


def renumbered(tally: Tally, columns: list[str], old: Encoder, new: Encoder) -> Tally:
    """Gives a tally the keys of the new encoder, since a group's key depends on the sizes of its vocabularies."""
    old_keys, counts = tally
    rest, keys, scale = old_keys, np.zeros_like(old_keys), 1
    for name in reversed(columns):
        rest, level = np.divmod(rest, old.crossable[name])
        keys, scale = keys + level * scale, scale * new.crossable[name]
    return np.where(old_keys == UNSEEN_GROUP, UNSEEN_GROUP, keys), counts
