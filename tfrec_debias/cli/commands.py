"""The commands."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tfrec_debias.cli import printing
from tfrec_debias.errors import InputError

app = typer.Typer(
    help="Debiased click and conversion prediction.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ModelPath = Annotated[Path, typer.Argument(help="A run folder or a SavedModel.")]
TablePath = Annotated[Path, typer.Argument(help="A CSV, TSV, Parquet or JSON Lines file, a glob or a folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what --out holds.")]


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The run folder; numbered if it exists.")] = Path("runs/demo"),
    to: Annotated[Path, typer.Option(help="The base path to publish under.")] = Path("saved_models/demo"),
    rows: Annotated[int, typer.Option(min=2_000, help="The size of the simulated log.")] = 120_000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Compare four methods on a simulated delivery platform, and publish ExtraDebias's model."""
    from tfrec_debias.serving.publish import publish
    from tfrec_debias.workflows import demo, run_folder

    results, run = demo.demo(out, rows, seed)
    print("Conversion rates against the simulator's true ones, on new pairs:")
    printing.frame(results.rename_axis("method"))
    print(f"Run: {run}\nModel: {publish(run / run_folder.SAVED_MODEL, to)}")


@app.command()
def init(
    table: TablePath,
    out: Annotated[Path, typer.Option(help="The config to write.")] = Path("config.yaml"),
    overwrite: Overwrite = False,
) -> None:
    """Guess the labels and features of a table, and write a config to check."""
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists. Choose another name, or pass --overwrite.")
    from tfrec_debias.workflows.init import guess_config

    text = guess_config(table, out)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, "utf-8")
    print(text, end="")


@app.command()
def train(
    config: Annotated[Path, typer.Argument(help="A YAML config.")],
    out: Annotated[Path, typer.Option(help="The run folder to write.")],
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in method.name=ips."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a model, and write a run folder."""
    from tfrec_debias.config import Config

    settings = Config.load(config, overrides or ())
    from tfrec_debias.workflows import run_folder, train

    train.train(settings, out, overwrite=overwrite)
    printing.run(json.loads((out / run_folder.METRICS).read_bytes()))
    print(f"Run: {out}")


@app.command()
def predict(
    model: ModelPath, table: TablePath, out: Annotated[Path, typer.Option(help="A .csv or .parquet file.")]
) -> None:
    """Score a table: one row of outputs for each of its rows, in order."""
    from tfrec_debias.data.writing import check_destination

    check_destination(out)
    from tfrec_debias.api import load

    print(f"Scored {load(model).predict_to_file(table, out):,} rows: {out}")


@app.command()
def evaluate(model: ModelPath, table: TablePath, as_json: AsJson = False) -> None:
    """Measure a model on a table with labels."""
    from tfrec_debias.api import load

    result = load(model).evaluate(table)
    print(json.dumps(result, indent=2)) if as_json else printing.report(result)


@app.command()
def whatif(
    model: ModelPath,
    table: TablePath,
    by: Annotated[str | None, typer.Option(help="A column to group by.")] = None,
    impressions: Annotated[str | None, typer.Option(help="A column of expected impressions.")] = None,
    value: Annotated[str | None, typer.Option(help="A column with the value of one conversion.")] = None,
    as_json: AsJson = False,
) -> None:
    """Estimate, with bounds, what showing a table of blocked pairs would bring."""
    from tfrec_debias.api import load

    result = load(model).whatif(table, by=by, impressions=impressions, value=value)
    print(result.to_json(orient="index", indent=2)) if as_json else printing.frame(result)


@app.command()
def export(
    run: ModelPath, to: Annotated[Path, typer.Option(help="A TF Serving base path, as saved_models/NAME.")]
) -> None:
    """Publish a model as the next version under a base path."""
    from tfrec_debias.serving.publish import publish
    from tfrec_debias.workflows.scoring import find_saved_model

    print(publish(find_saved_model(run), to))
