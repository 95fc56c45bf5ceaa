"""Which existing file the `--out` of a command may replace: an earlier output of its kind, and never an input."""

import csv
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from tfrec_debias.errors import InputError
from tfrec_debias.serving.signatures import OUTPUTS

_HEAD_BYTES = 1 << 20


def require_no_input(path: Path, inputs: Iterable[Path], what: str) -> None:
    """Links of either kind lead to the same file, and so are refused too."""
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{path} is, or is part of, {what}. Write to another file.")


def require_scores(path: Path, outputs: Collection[str], keep: Collection[str]) -> None:
    """A file of scores ends in outputs. If it has columns that would be lost, it must also be written in our way."""
    if not path.exists() or not path.stat().st_size:
        return
    names, our_way = _header(path)
    scores = list(takewhile({*OUTPUTS, *outputs}.__contains__, reversed(names)))
    if not scores or not (our_way or {*names} <= {*scores, *keep}):
        raise InputError(f"{path} exists, and is no file of scores from `predict`. Write to another file, or move it.")


def require_config(path: Path) -> None:
    if path.exists() and path.suffix.lower() not in (".yaml", ".yml"):
        with path.open("rb") as file:
            if (head := file.read(_HEAD_BYTES)) and not re.search(rb"^data:$", head, re.MULTILINE):
                raise InputError(f"{path} exists, and is no config. Write to another file, such as config.yaml.")


def _header(path: Path) -> tuple[list[str], bool]:
    """The columns, and whether they are stored as `write_table` stores scores."""
    with suppress(pa.ArrowException, OSError, csv.Error, UnicodeError):
        if path.suffix.lower() == ".parquet":
            schema = pyarrow.parquet.read_schema(path)
            return schema.names, not schema.metadata and schema.types[-1:] == [pa.float32()]
        with path.open("rb") as file:
            line = file.readline(_HEAD_BYTES).decode().rstrip("\r\n")
        names = next(csv.reader([line]), [])
        return names, line == ",".join('"{}"'.format(name.replace('"', '""')) for name in names)
    return [], False
