"""What a folder's results depend on, so that work continues only on the config and the data that it began with."""

import hashlib
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from tfrec_debias.config import BACKBONES, Config, Join
from tfrec_debias.config.methods import method_options
from tfrec_debias.data.files.formats import without_views
from tfrec_debias.data.files.sources import list_files

Identity = dict[str, Any]
VERSION = "version of tfrec-debias"
_CONTENTS = "the contents of "


def describe(config: Config, *, without: tuple[str, ...] = ()) -> Identity:
    """Every setting by its dotted name, with a digest in place of each table."""
    sections, data = config.model_dump(mode="json", exclude={"training": {"checkpoint_seconds"}}), config.data
    tables = _tables(config)
    sections["data"]["join"] = [join.model_dump(exclude={"table"}) for join in data.join]
    settings = {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}
    return {
        VERSION: version("tfrec-debias"),
        **{name: value for name, value in settings.items() if name not in tables and not name.startswith(without)},
        **{_CONTENTS + name: _digest(table) for name, table in tables.items()},
    }


def input_files(config: Config) -> list[Path]:
    return [file for table in _tables(config).values() for file in list_files(table)]


def _tables(config: Config) -> dict[str, Any]:
    tables = {f"data.{name}": table for name, table in config.data.tables.items()}
    return tables | {f"data.join.{index}": join.table for index, join in enumerate(config.data.join)}


def of_file(name: str, path: Path) -> Identity:
    return {_CONTENTS + name: _digest(path)}


def changes(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A setting that an earlier release did not have counts as its default."""
    earlier, now = _with_defaults(earlier), _with_defaults(now)
    return [
        key if key.startswith(_CONTENTS) else f"{key} (from {earlier.get(key)!r} to {now.get(key)!r})"
        for key in {**now, **earlier}
        if earlier.get(key) != now.get(key)
    ]


def _with_defaults(identity: Mapping[str, Any]) -> Identity:
    sections: dict[str, Any] = {name: field.annotation for name, field in Config.model_fields.items()}
    sections["method"] = method_options().get(identity.get("method.name", ""))
    sections["backbone"] = BACKBONES.get(identity.get("backbone.name", ""))
    defaults = {f"{name}.{key}": value for name, kind in sections.items() for key, value in _defaults(kind).items()}
    return {key: _completed(value) for key, value in {**defaults, **identity}.items()} | {
        "data.join": [_defaults(Join) | join for join in identity.get("data.join", [])]
    }


def _completed(value: Any) -> Any:
    """A method may hold others, such as its teacher."""
    if isinstance(value, dict):
        return {
            key: _completed(each)
            for key, each in (_defaults(method_options().get(str(value.get("name")))) | value).items()
        }
    return [_completed(each) for each in value] if isinstance(value, list | tuple) else value


def _defaults(section: type[BaseModel] | None) -> Identity:
    fields = section.model_fields if section else {}
    return {
        name: to_jsonable_python(field.get_default(call_default_factory=True))
        for name, field in fields.items()
        if not field.is_required()
    }


def _digest(table: Any) -> str:
    digest = hashlib.sha256()
    if isinstance(table, pa.Table):
        for name, cells in zip(table.column_names, without_views(table).columns, strict=True):
            digest.update(_digest(pd.DataFrame({name: cells.to_pandas(integer_object_nulls=True)})).encode())
    elif isinstance(table, pd.DataFrame):
        in_index = {
            name: table.index.get_level_values(at).to_series() for at, name in enumerate(table.index.names) if name
        }
        for name, column in [*in_index.items(), *table.items()]:
            hashable = column.astype(str) if column.dtype.kind == "O" else column  # it may hold lists
            digest.update(repr(name).encode() + pd.util.hash_pandas_object(hashable, index=False).to_numpy().tobytes())
    else:
        for path in list_files(table):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
