"""What each stage has learned, on disk: for resuming this run, and for warm-starting the next."""

import json
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from tfrec_debias.data.files.writing import read_arrays, write_arrays, write_text

Record = dict[str, Any]
"""Lists of arrays, and under `facts` whatever fits JSON."""
_PHASES, _STAGES = ("first", "refit"), "stages.json"


@dataclass(frozen=True)
class Slot:
    """Where one stage is saved, and where the earlier run saved it."""

    path: Path | None = None
    earlier_path: Path | None = None
    writes: bool = True
    migrated: Record | None = None

    def write(self, facts: Mapping[str, Any], **groups: Sequence[Any]) -> None:
        if self.path and self.writes:
            write_arrays(self.path, {"facts": [np.frombuffer(json.dumps(facts).encode(), np.uint8)], **groups})

    def read(self) -> Record | None:
        return _read(self.path)

    def read_earlier(self) -> Record | None:
        return self.migrated or _read(self.earlier_path)


def _file_name(label: str, number: int) -> str:
    return f"{quote(label, safe='')}.{number}.npz"


def _read(path: Path | None) -> Record | None:
    if not (path and path.exists()):
        return None
    groups = read_arrays(path)
    return {**groups, "facts": json.loads(groups["facts"][0].tobytes())}


@dataclass
class Checkpoints:
    """A run is deterministic, so a resumed one asks for the same slots in the same order. Without a folder, it is off.

    Attributes:
        earlier: The folder of the stages to warm-start from.
        origins: For each row of this run's embedding table, the row that it had there.
        writes: False for a worker that is not the chief.
        migrated: By label, the records that an earlier format stored in another way.
    """

    folder: Path | None = None
    earlier: Path | None = None
    origins: np.ndarray | None = None
    writes: bool = True
    migrated: Mapping[str, Record] = field(default_factory=dict)
    _counts: Counter[tuple[str, bool]] = field(default_factory=Counter)

    def next_slot(self, label: str, *, refit: bool) -> Slot:
        self._counts[label, refit] += 1
        name = _file_name(label, self._counts[label, refit])
        path, earlier = self.folder and self.folder / _PHASES[refit] / name, self.earlier and self.earlier / name
        return Slot(path, earlier, self.writes, self.migrated.get(label))

    def carried(self, by_row: np.ndarray, rows: int, fresh: float | None = None) -> np.ndarray:
        """An earlier array over table rows, rearranged for the first `rows` of this run's table.

        A new id gets `fresh`, or else the value of its unknown row.
        """
        assert self.origins is not None
        values = by_row[self.origins[:rows]]
        if fresh is not None:
            values[np.setdiff1d(np.arange(rows), np.unique(self.origins, return_index=True)[1])] = fresh
        return values

    def keep_last(self, target: Path) -> None:
        """Copies each stage's last state into `target`."""
        assert self.folder
        last = {path.name: path for phase in _PHASES for path in (self.folder / phase).glob("*.npz")}
        write_text(target / _STAGES, json.dumps(sorted(last)))
        for name, path in last.items():
            shutil.copyfile(path, target / name)


def read_all(folder: Path, pattern: str) -> dict[str, Record]:
    """By label, the first record of each stored stage whose label matches a glob `pattern`."""
    paths = folder.glob(f"{pattern}.1.npz")
    return {unquote(path.name.removesuffix(".1.npz")): record for path in paths if (record := _read(path))}


def require_all_stages(folder: Path) -> None:
    """A stage that lacks its file would start from nothing, on the new rows alone."""
    for name in json.loads((folder / _STAGES).read_bytes()):
        (folder / name).stat()
