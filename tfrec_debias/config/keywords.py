"""The keywords of the Python API, sorted into the sections of a config."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from tfrec_debias.config.loading import SECTION_OF, Config
from tfrec_debias.errors import InputError, suggest


def to_config(source: Any, settings: Mapping[str, Any]) -> Config:
    """`source` is a config, a YAML file or the training table. A setting is a section or a key of one."""
    sections: dict[str, Any] = {name: value for name, value in settings.items() if name in Config.model_fields}
    for name, value in settings.items():
        if name in SECTION_OF:
            sections[SECTION_OF[name]] = {**dict(sections.get(SECTION_OF[name], {})), name: value}
        elif name not in sections:
            raise InputError(f"Unknown setting {name!r}. {suggest(name, [*SECTION_OF, *Config.model_fields])}")
    if isinstance(source, str | PathLike) and Path(source).suffix in (".yaml", ".yml"):
        source = Config.load(source)
    if isinstance(source, Config):
        return source.replace(**sections)
    return Config(**{"features": {}, **sections, "data": {**dict(sections.get("data", {})), "train": source}})
