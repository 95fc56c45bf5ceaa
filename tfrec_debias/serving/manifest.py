"""What a SavedModel says about itself: enough to score and evaluate a table with no other file."""

from collections.abc import Mapping
from importlib.metadata import version
from itertools import repeat
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError, model_validator

from tfrec_debias.config import Config
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.tables.drift import Profile
from tfrec_debias.data.tables.expressions import Expression
from tfrec_debias.errors import InputError

FORMAT = 2
"""Of manifests and of run folders."""
TABLE = Path("/<table>")
"""Stands for each table in a manifest's config."""
UNNAMED = {"click": "<click>", "conversion": "<conversion>"}
"""Stands for each label column that the export of a user's own model did not name."""
_FILE = "assets.extra/tfrec_debias.json"


class Versioned(BaseModel):
    format: int

    @classmethod
    def parse(cls, text: bytes | str, origin: object) -> Self:
        try:
            if (found := Versioned.model_validate_json(text).format) > FORMAT:
                raise InputError(
                    f"{origin} has format {found}, and this version reads up to {FORMAT}. Upgrade tfrec-debias."
                )
            return cls.model_validate_json(text, context={"stored": True})
        except ValidationError as error:
            raise InputError(f"{origin} is damaged: {error.errors()[0]['msg']}") from None


class Manifest(Versioned):
    version: str
    config: Config
    """With a placeholder for each table: a model is shared more widely than the paths of its data."""
    expression_kinds: dict[str, Kind]
    vector_lengths: dict[str, int] = {}
    libraries: dict[str, str] = {}
    profiles: dict[str, Profile] = {}
    metrics: dict[str, Any] = {}

    @classmethod
    def describing(
        cls,
        config: Config,
        expression_kinds: Mapping[str, Kind],
        profiles: Mapping[str, Profile],
        libraries: Mapping[str, str],
        metrics: Mapping[str, Any] | None = None,
    ) -> Self:
        """Returns the manifest of a model that this process exports. It leaves out the paths of the tables."""
        tables = dict.fromkeys(config.data.tables, TABLE) | {"join": config.data.with_side_tables(repeat(TABLE))}
        return cls(
            format=FORMAT,
            version=version("tfrec-debias"),
            config=config.replace(data=tables),
            expression_kinds=dict(expression_kinds),
            libraries=dict(libraries),
            profiles=dict(profiles),
            metrics=dict(metrics or {}),
        )

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        """Format 1 read `NA` as missing, and passed over a `derive` entry that had a lambda."""
        if self.format == 1:
            data = self.config.data
            derive = {
                name: sql
                for name, sql in data.derive.items()
                if Expression(sql, f"data.derive.{name}", data.time_zone).variables <= self.expression_kinds.keys()
            }
            self.config = self.config.replace(data={"na_is_missing": True, "derive": derive})
        return self

    def write(self, saved_model: Path) -> None:
        (saved_model / _FILE).write_text(self.model_dump_json(indent=2), "utf-8")

    @classmethod
    def read(cls, saved_model: Path) -> Self:
        try:
            return cls.parse((saved_model / _FILE).read_bytes(), saved_model / _FILE)
        except FileNotFoundError:
            raise InputError(f"{saved_model} was not exported by tfrec-debias: it has no {_FILE}.") from None

    def for_clients(self) -> str:
        """Without the figures, which are no business of whoever can reach the server."""
        return self.model_dump_json(exclude={"profiles", "metrics"})
