"""Writes files that appear only once they are whole."""

import fcntl
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tfrec_debias.config.paths import Place, location
from tfrec_debias.errors import InputError


def check_destination(place: Place) -> None:
    path = location(place)
    if path.suffix.lower() not in (".csv", ".parquet") or (isinstance(path, Path) and path.is_dir()):
        raise InputError(f"{path} must be a file whose name ends in .csv or .parquet.")


def write_table(path: Path, schema: pa.Schema, batches: Iterable[pa.Table]) -> int:
    """Writes a CSV or a Parquet file, and returns the number of rows."""
    check_destination(path)
    writer = pyarrow.csv.CSVWriter if path.suffix.lower() == ".csv" else pyarrow.parquet.ParquetWriter
    rows = 0
    with replacing(path) as partial, writer(partial, schema) as file:
        for batch in batches:
            file.write_table(batch)
            rows += len(batch)
    return rows


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8")


def write_arrays(path: Path, groups: Mapping[str, Sequence[Any]]) -> None:
    """Writes named lists of arrays to one .npz file."""
    arrays: dict[str, Any] = {f"{name}.{n}": array for name, group in groups.items() for n, array in enumerate(group)}
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def read_arrays(path: Path) -> dict[str, list[np.ndarray]]:
    """Reads what `write_arrays` wrote. A list that was empty is absent from the result."""
    groups: dict[str, list[np.ndarray]] = {}
    try:
        with path.open("rb") as file:
            for name, array in np.load(file, allow_pickle=False).items():
                groups.setdefault(name.rpartition(".")[0], []).append(array)
    except (ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return groups


def restrict(path: Path, sources: Iterable[Path]) -> None:
    """Removes from a file every permission that any of its `sources` lacks."""
    own = path.stat()
    mode = stat.S_IMODE(own.st_mode)
    for source in map(Path.stat, filter(Path.exists, sources)):
        mode &= source.st_mode
        if source.st_gid != own.st_gid:  # to the source, the members of this file's group are others
            mode &= ~stat.S_IRWXG | (source.st_mode & stat.S_IRWXO) << 3
    if mode != stat.S_IMODE(own.st_mode):
        path.chmod(mode)


def copy_folder(source: Path, target: Path) -> None:
    """Copies through a private folder, since a copied file gets its permissions only after its bytes."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".copy-", dir=target.parent) as private:
        copy = shutil.copytree(source, Path(private) / "copy")
        for file in filter(Path.is_file, copy.rglob("*")):
            restrict(file, [source / file.relative_to(copy)])
        copy.rename(target)


@contextmanager
def export_folder(parent: Path) -> Iterator[Path]:
    """Yields a hidden folder for an unfinished export, and deletes those whose exports were killed.

    A living export holds the lock on a file in its folder, which the system releases when the process ends.
    """
    for folder in parent.glob(".export-" + "?" * 8):
        with suppress(OSError):
            if all(re.fullmatch(r"lock|model|\d+", entry.name) for entry in folder.iterdir()):
                with (folder / "lock").open("w") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
    while True:
        with TemporaryDirectory(prefix=".export-", dir=parent) as name:
            try:
                lock = Path(name, "lock").open("w")  # noqa: SIM115
            except FileNotFoundError:
                continue
            with lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if Path(name, "lock").exists():  # else another export took it for dead before it was locked
                    yield Path(name)
                    return


def sync(path: Path) -> None:
    """Flushes a file, or a folder's files, to disk, so that a power cut after a rename cannot leave it empty."""
    for each in filter(Path.is_file, [path, *path.rglob("*")]):
        with each.open("rb") as file:
            os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` once the block has ended without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
