"""The base of every config section."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from tfrec_debias.errors import suggest

_HOW_TO_REGISTER = " If it is your own, first import the module that registers it (--module)."


class Section(BaseModel):
    """An immutable group of settings in which an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if values is None:  # a YAML heading with nothing under it
            return {}
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return values


def parse_named(section: Any, family: Mapping[str, type[Section]], what: str) -> Any:
    """For a section whose `name` decides its other keys. The name alone stands for its defaults."""
    if isinstance(section, str):
        section = {"name": section}
    if not isinstance(section, dict):
        return section
    name = str(section.get("name"))
    if name not in family:
        raise ValueError(f"unknown {what} {name!r}. {suggest(name, family)}{_HOW_TO_REGISTER}")
    return family[name].model_validate(section)
