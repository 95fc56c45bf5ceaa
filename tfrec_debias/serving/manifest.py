"""What a SavedModel says about itself: enough to score and evaluate a table with no other file."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from tfrec_debias.config import Config
from tfrec_debias.data.kinds import Kind
from tfrec_debias.errors import InputError

FORMAT = 1
_FILE = "assets.extra/tfrec_debias.json"


class _Versioned(BaseModel):
    format: int


class Manifest(_Versioned):
    version: str
    config: Config
    """With a placeholder for each table: a model is shared more widely than the paths of its data."""
    expression_kinds: dict[str, Kind]

    def write(self, saved_model: Path) -> None:
        (saved_model / _FILE).write_text(self.model_dump_json(indent=2), "utf-8")

    @classmethod
    def read(cls, saved_model: Path) -> Self:
        try:
            text = (saved_model / _FILE).read_bytes()
            if (found := _Versioned.model_validate_json(text).format) > FORMAT:
                raise InputError(
                    f"{saved_model} has format {found}, and this version reads up to {FORMAT}. Upgrade tfrec-debias."
                )
            return cls.model_validate_json(text, context={"stored": True})
        except FileNotFoundError:
            raise InputError(f"{saved_model} was not exported by tfrec-debias: it has no {_FILE}.") from None
        except ValidationError as error:
            raise InputError(f"{saved_model / _FILE} is damaged: {error.errors()[0]['msg']}") from None
