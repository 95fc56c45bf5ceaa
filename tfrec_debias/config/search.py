"""Marks on a method's options, from which `tune` builds its search space."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True)
class Between:
    """A range, searched on a log scale unless it starts at 0."""

    low: float
    high: float


@dataclass(frozen=True)
class Among:
    choices: tuple[Any, ...]


def search_space(options: BaseModel) -> dict[str, Between | Among]:
    """The marked options by name. Inner ones are named as in `teacher.pretrain` or `bases.0.pretrain`."""
    space: dict[str, Between | Among] = {}
    for name, field in type(options).model_fields.items():
        value = getattr(options, name)
        inner = (
            {f"{name}.{place}": part for place, part in enumerate(value)} if isinstance(value, list) else {name: value}
        )
        for prefix, part in inner.items():
            if isinstance(part, BaseModel):
                space |= {f"{prefix}.{key}": mark for key, mark in search_space(part).items()}
        for mark in field.metadata:
            if isinstance(mark, Between | Among):
                space[name] = mark
    return space
