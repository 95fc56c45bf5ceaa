"""Which files make up a table, and what their folders say about their rows."""

import glob
import re
from collections.abc import Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from tfrec_debias.config.paths import Location, StorePath, location
from tfrec_debias.data.files import stores
from tfrec_debias.data.files.formats import has_known_suffix
from tfrec_debias.errors import InputError

_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


@dataclass(frozen=True)
class Part:
    """One file of a table. `path` is local, and `name` is what the user knows it by."""

    path: Path
    name: str

    @property
    def partitions(self) -> dict[str, str]:
        """The columns that Hive and Spark keep in the names of folders, as in `dt=2024-05-31`."""
        pairs = (folder.partition("=") for folder in self.path.absolute().parent.parts)
        return {
            unquote(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
            for key, equals, value in pairs
            if key and equals
        }


def list_parts(table: Location) -> list[Part]:
    """Lists every file of a table whatever its name, so that one of an unknown type is refused and not skipped."""
    parts = _in_store(table) if isinstance(table, StorePath) else [Part(file, str(file)) for file in _on_disk(table)]
    if not parts:
        raise InputError(
            f"{table}: no such table. Give a CSV, TSV, Parquet, ORC, JSON Lines or TFRecord file, a glob or a folder."
        )
    return parts


def list_files(table: Any) -> list[Path]:
    """The local files of a table. One that is held in memory has none."""
    if not isinstance(table, str | PathLike | StorePath):
        return []
    return [part.path for part in list_parts(location(table))]


def _on_disk(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    return sorted({file for match in matches for file in _files_in(match)})


def _files_in(path: Path) -> list[Path]:
    if path.is_dir():
        names = [entry.name for entry in path.iterdir()]
        _refuse_table_logs(path, names)
        return [file for name in names if not _is_marker(name) for file in _files_in(path / name)]
    return [] if path.name[0] == "_" and not has_known_suffix(path) else [path]


def _in_store(address: StorePath) -> list[Part]:
    if (found := stores.info(address)).is_file:
        return [Part(stores.fetch(address, found), str(address))]
    folder = re.sub(r"[^/]*[*?[].*", "", address.key)
    root, pattern = StorePath(address.scheme, address.host, "") / folder, address.key.removeprefix(folder)
    parts = []
    for name, found in stores.files(root).items():
        path = PurePosixPath(name)
        if not pattern or any(each.full_match(pattern) for each in (path, *path.parents[:-1])):
            _refuse_table_logs(address, path.parts)
            if not any(map(_is_marker, path.parts)):
                parts.append(Part(stores.fetch(root / name, found), str(root / name)))
    return sorted(parts, key=lambda part: part.path)


def _is_marker(name: str) -> bool:
    """The markers, checksums and unfinished parts of Spark and Hive begin with a point or an underscore."""
    return name[0] in "._"


def _refuse_table_logs(table: Location, names: Collection[str]) -> None:
    for name in _TABLE_LOGS.keys() & names:
        raise InputError(
            f"{table} is a {_TABLE_LOGS[name]} table, whose files also hold rows that were deleted or replaced. "
            "Export it to Parquet, or give it as an Arrow table in Python."
        )
