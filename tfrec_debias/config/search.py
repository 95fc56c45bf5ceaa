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
    """The marked options by name. Those of a teacher are named as in `teacher.pretrain`."""
    space: dict[str, Between | Among] = {}
    for name, field in type(options).model_fields.items():
        if isinstance(inner := getattr(options, name), BaseModel):
            space |= {f"{name}.{key}": mark for key, mark in search_space(inner).items()}
        for mark in field.metadata:
            if isinstance(mark, Between | Among):
                space[name] = mark
    return space
