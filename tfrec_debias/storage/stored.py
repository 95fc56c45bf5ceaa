"""A model on disk: a run folder, a SavedModel, or a base path, whose newest version is taken."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrec_debias.config import Config, Join
from tfrec_debias.config.paths import Place
from tfrec_debias.data.tables.reader import Reader
from tfrec_debias.errors import InputError, suggest
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.serving.versions import versions
from tfrec_debias.storage import run_folder
from tfrec_debias.storage.remote_runs import local_model

_READING = ("encoding", "columns", "delimiter", "decimal", "time_format", "conversion_window", "side_tables")


class Stored:
    """Only a run folder holds the side tables. For a bare SavedModel, tables must come joined."""

    def __init__(self, place: Place) -> None:
        self.path = path = local_model(place)
        self.saved_model = find_saved_model(path)
        self.is_run = self.saved_model == path / run_folder.SAVED_MODEL
        self.joins: list[Join] = []
        self.manifest = Manifest.read(self.saved_model)
        if self.is_run:
            if (path / run_folder.RUN).exists():
                run_folder.RunFile.read(path)  # refuses a newer format
            data = self.manifest.config.data
            self.joins = data.with_side_tables(run_folder.side_table(path, index) for index in range(len(data.join)))


def find_saved_model(model: Path) -> Path:
    finished = [model / run_folder.SAVED_MODEL] if (model / run_folder.METRICS).exists() else []
    for folder in (*finished, model, *list(versions(model).values())[-1:]):
        if (folder / "saved_model.pb").is_file():
            return folder
    raise InputError(f"{model} is neither a finished run nor a SavedModel. `tfrec-debias train` makes one.")


def open_reader(manifest: Manifest, joins: list[Join], reading: Mapping[str, Any]) -> tuple[Config, Reader]:
    """`reading` holds the settings of `data` in which the tables to score differ from training's."""
    for name in reading:
        if name not in _READING:
            raise InputError(f"{name!r} cannot be changed after training. {suggest(name, _READING)}")
    trained, changes = manifest.config.data, {"join": joins, **reading}
    if (tables := changes.pop("side_tables", None)) is not None:
        if not isinstance(tables, list) or len(tables) != len(trained.join):
            raise InputError(
                f"side_tables must be a list of {len(trained.join)}: a table for each of the model's joins."
            )
        changes["join"] = [dict(join) for join in trained.with_side_tables(tables)]
    config = manifest.config.replace(data=changes)
    reader = Reader.for_config(config.data, config.features, manifest.expression_kinds, trained)
    reader.vector_lengths.known |= manifest.vector_lengths
    return config, reader
