"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

ModelPath = Annotated[Path, typer.Argument(help="A run folder or a SavedModel.")]
TablePath = Annotated[
    Path, typer.Argument(help="A CSV, TSV, Parquet, JSON Lines or TFRecord file, a glob or a folder.")
]
ConfigPath = Annotated[Path, typer.Argument(help="A YAML config.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in method.name=ips.")
]
StudyFolder = Annotated[Path, typer.Option(help="A folder for the results. If it holds some, the work continues.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what --out holds.")]
Reading = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="How the table is written, as in data.encoding=cp1252."),
]


def reading_settings(overrides: list[str] | None) -> dict[str, Any]:
    from tfrec_debias.config.loading import parse_override

    return {key.removeprefix("data."): value for key, value in map(parse_override, overrides or ())}
