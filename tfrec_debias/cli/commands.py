"""The commands."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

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
ConfigPath = Annotated[Path, typer.Argument(help="A YAML config.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in method.name=ips.")
]
StudyFolder = Annotated[Path, typer.Option(help="A folder for the results. If it holds some, the work continues.")]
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
    config: ConfigPath,
    out: Annotated[Path, typer.Option(help="The run folder to write.")],
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a model, and write a run folder."""
    from tfrec_debias.config import Config

    settings = Config.load(config, overrides or ())
    from tfrec_debias.workflows import run_folder, train

    train.train(settings, out, overwrite=overwrite)
    printing.run(json.loads((out / run_folder.METRICS).read_bytes()), settings.evaluation)
    print(f"Run: {out}")


@app.command()
def compare(
    config: ConfigPath,
    out: StudyFolder,
    methods: Annotated[
        str | None, typer.Option(help="Names, `all` or YAML files, between commas. Without it: the usual five.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds, counted up from training.seed.")] = 3,
    trials: Annotated[int, typer.Option(min=0, help="First tune every method for this many trials.")] = 0,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Train methods with several seeds, and test each against the best baseline."""
    from tfrec_debias.config import Config
    from tfrec_debias.config.contestants import parse_contestants

    settings = Config.load(config, overrides or ())
    contestants = parse_contestants(settings, methods)
    from tfrec_debias.workflows.compare import compare

    result = compare(settings, contestants, out, seeds=seeds, trials=trials)
    print(json.dumps(asdict(result), indent=2)) if as_json else printing.comparison(result)


@app.command()
def tune(
    config: ConfigPath,
    out: StudyFolder,
    trials: Annotated[int, typer.Option(min=1, help="How many settings to have tried in all.")] = 30,
    seeds: Annotated[int, typer.Option(min=1, help="Score each trial by its mean over this many seeds.")] = 1,
    criterion: Annotated[Literal["log_loss", "auc"], typer.Option(help="The metric that chooses.")] = "log_loss",
    overrides: Overrides = None,
) -> None:
    """Search the method's options on the validation rows, and write the best config."""
    from tfrec_debias.config import Config

    settings = Config.load(config, overrides or ())
    from tfrec_debias.workflows.tune import BEST, tune

    tuned = tune(settings, out, trials=trials, seeds=seeds, criterion=criterion)
    print(f"Validation {criterion}: {tuned.untuned_score:.5f} as given, {tuned.score:.5f} after {tuned.trials} trials")
    print(f"Method: {tuned.config.method.model_dump_json(exclude_none=True)}\nConfig: {out / BEST}")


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
def evaluate(
    model: ModelPath,
    table: TablePath,
    k: Annotated[int | None, typer.Option(min=1, help="The K of Recall@K and NDCG@K.")] = None,
    users_without_positives: Annotated[
        Literal["drop", "keep"] | None, typer.Option(help="Whether such users count, with recall 0 and NDCG 1.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on a table with labels."""
    from tfrec_debias.api import load

    loaded, options = load(model), {"k": k, "users_without_positives": users_without_positives}
    evaluation = loaded.config.evaluation.model_copy(update={key: value for key, value in options.items() if value})
    result = loaded.evaluate(table, **dict(evaluation))
    print(json.dumps(result, indent=2)) if as_json else printing.report(result, evaluation)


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
