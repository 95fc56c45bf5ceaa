"""The arguments that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from tfrec_debias.config import Config


def local(path: Path | None) -> Path | None:
    """The callback of a path argument that no object store can stand in for."""
    from tfrec_debias.config.paths import local_path

    return path and local_path(path)


def anywhere(place: str | None) -> str | None:
    """The callback of the others. They stay text, since a Path would merge the slashes of an address."""
    from tfrec_debias.config.paths import location

    return place and str(location(place))


ModelPath = Annotated[str, typer.Argument(callback=anywhere, help="A run folder or a SavedModel.")]
TablePath = Annotated[
    str,
    typer.Argument(
        callback=anywhere, help="A CSV, TSV, Parquet, ORC, JSON Lines or TFRecord file, a glob or a folder."
    ),
]
ConfigPath = Annotated[str, typer.Argument(callback=anywhere, help="A YAML config.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in method.name=ips.")
]
Modules = Annotated[
    list[str] | None,
    typer.Option(
        "--module", metavar="NAME|FILE.py", help="Import code that registers methods or backbones. Repeatable."
    ),
]
StudyFolder = Annotated[
    Path, typer.Option(callback=local, help="A folder for the results. If it holds some, the work continues.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what --out holds.")]
Reading = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="How the table is written, as in data.encoding=cp1252."),
]


def config_to_train(path: str, overrides: list[str] | None, modules: list[str] | None) -> Config:
    """Imports the modules first, since the config may name what they register."""
    from tfrec_debias.cli.modules import import_modules
    from tfrec_debias.storage.remote_runs import load_config
    from tfrec_debias.workflows.own_code import ready_to_train

    import_modules(modules or ())
    return ready_to_train(load_config(path, overrides or ()))


def reading_settings(overrides: list[str] | None) -> dict[str, Any]:
    from tfrec_debias.config.loading import parse_override

    return {key.removeprefix("data."): value for key, value in map(parse_override, overrides or ())}
