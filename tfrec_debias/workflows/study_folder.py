"""The folder of a comparison or a search, which continues only on the config and the data that it began with."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from tfrec_debias.config import Config
from tfrec_debias.data.sources import list_files
from tfrec_debias.data.writing import write_text
from tfrec_debias.errors import InputError
from tfrec_debias.workflows import run_folder

_IDENTITY = "study.json"


@contextmanager
def claim(folder: Path, config: Config, kind: str, **other_settings: Any) -> Iterator[None]:
    identity = {"version of tfrec-debias": version("tfrec-debias"), **_describe(config), **other_settings}
    with run_folder.lock(folder, kind):
        if (folder / _IDENTITY).exists():
            earlier = json.loads((folder / _IDENTITY).read_bytes())
            changed = [key for key in identity | earlier if identity.get(key) != earlier.get(key)]
            # A study that failed before its first result has nothing to protect.
            if changed and any(path.is_file() and path.name != _IDENTITY for path in folder.rglob("[!.]*")):
                raise InputError(f"{folder} holds results for another {', '.join(changed)}. Choose a new folder.")
        write_text(folder / _IDENTITY, json.dumps(identity, indent=2) + "\n")
        yield


def _describe(config: Config) -> dict[str, Any]:
    """Every setting but the method and the seed, with a digest in place of each table."""
    sections, data = config.model_dump(mode="json", exclude={"method": True, "training": {"seed"}}), config.data
    sections["data"] |= {name: _digest(table) for name, table in data.tables.items()}
    sections["data"]["join"] = [{"table": _digest(join.table), "key": join.key} for join in data.join]
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}


def _digest(table: pd.DataFrame | Path) -> str:
    digest = hashlib.sha256()
    if isinstance(table, pd.DataFrame):
        for name, column in table.items():
            hashable = column.astype(str) if column.dtype.kind == "O" else column  # it may hold lists
            digest.update(repr(name).encode() + pd.util.hash_pandas_object(hashable, index=False).to_numpy().tobytes())
    else:
        for path in list_files(table):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
