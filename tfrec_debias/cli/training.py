"""The commands that train."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from tfrec_debias.cli import printing
from tfrec_debias.cli.options import (
    AsJson,
    ConfigPath,
    Modules,
    Overrides,
    Overwrite,
    StudyFolder,
    TablePath,
    config_to_train,
    local,
)
from tfrec_debias.errors import InputError

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path, typer.Option(callback=local, help="The run folder; numbered if it exists.")] = Path(
        "runs/demo"
    ),
    to: Annotated[Path, typer.Option(callback=local, help="The base path to publish under.")] = Path(
        "saved_models/demo"
    ),
    rows: Annotated[int, typer.Option(min=2_000, help="The size of the simulated log.")] = 120_000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Compare four methods on a simulated platform, explore what it blocks, and publish ExtraDebias's model."""
    from tfrec_debias.serving.fitness import objections
    from tfrec_debias.serving.publish import publish
    from tfrec_debias.serving.versions import versions
    from tfrec_debias.storage import run_folder
    from tfrec_debias.workflows import demo

    results, steps, run = demo.demo(out, rows, seed)
    print("Conversion rates against the simulator's true ones, on new pairs:")
    printing.frame(results.rename_axis("method"))
    print(f"The blocked region after a planned exploration, if it breaks even at {demo.BREAK_EVEN:.0%}:")
    printing.frame(steps.rename_axis("impressions"))
    print(f"Run: {run}\nReport: {run / run_folder.REPORT}\nPicture: {run / demo.PICTURE}")
    reasons = objections(run / run_folder.SAVED_MODEL, to)
    for reason in reasons:
        print(f"Caution: {reason}")
    # A small log may not prove its skill. Its model is still there to try, as long as it displaces none.
    if reasons and versions(to):
        print(f"The model is not published, so {to} is as it was.")
    else:
        print(f"Model: {publish(run / run_folder.SAVED_MODEL, to, force=True)}")


@app.command()
def init(
    table: TablePath,
    out: Annotated[Path, typer.Option(callback=local, help="The config to write.")] = Path("config.yaml"),
    encoding: Annotated[str, typer.Option(help="That of a CSV or TSV file.")] = "utf-8",
    overwrite: Overwrite = False,
) -> None:
    """Guess the labels and features of a table, and write a config to check."""
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists. Choose another name, or pass --overwrite.")
    from tfrec_debias.data.files.sources import list_files
    from tfrec_debias.storage.destinations import require_config, require_no_input
    from tfrec_debias.workflows.init import guess_config

    require_no_input(out, list_files(table), "the table to read")
    require_config(out)
    text = guess_config(table, out, encoding)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, "utf-8")
    print(text, end="")


@app.command()
def train(
    config: ConfigPath,
    out: Annotated[Path, typer.Option(callback=local, help="The run folder to write.")],
    overrides: Overrides = None,
    modules: Modules = None,
    overwrite: Overwrite = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run, or start it.")] = False,
    warm_start: Annotated[
        Path | None, typer.Option(callback=local, help="A run whose weights learn on from the later rows.")
    ] = None,
) -> None:
    """Train a model, and write a run folder."""
    settings = config_to_train(config, overrides, modules)
    from tfrec_debias.storage import run_folder
    from tfrec_debias.workflows.training import train

    train.train(settings, out, overwrite=overwrite, resume=resume, warm_start=warm_start)
    printing.run(run_folder.read_metrics(out), settings.evaluation)
    print(f"Run: {out}\nReport: {out / run_folder.REPORT}")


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
    modules: Modules = None,
    as_json: AsJson = False,
) -> None:
    """Train methods with several seeds, and test each against the best baseline."""
    from tfrec_debias.config.contestants import parse_contestants

    settings = config_to_train(config, overrides, modules)
    contestants = parse_contestants(settings, methods)
    from tfrec_debias.storage.run_folder import REPORT
    from tfrec_debias.workflows.studies.compare import compare

    result = compare(settings, contestants, out, seeds=seeds, trials=trials)
    if as_json:
        print(json.dumps(asdict(result), indent=2))
    else:
        printing.comparison(result)
        print(f"Report: {out / REPORT}")


@app.command()
def tune(
    config: ConfigPath,
    out: StudyFolder,
    trials: Annotated[int, typer.Option(min=1, help="How many settings to have tried in all.")] = 30,
    seeds: Annotated[int, typer.Option(min=1, help="Score each trial by its mean over this many seeds.")] = 1,
    criterion: Annotated[Literal["log_loss", "auc"], typer.Option(help="The metric that chooses.")] = "log_loss",
    overrides: Overrides = None,
    modules: Modules = None,
) -> None:
    """Search the method's options on the validation rows, and write the best config."""
    settings = config_to_train(config, overrides, modules)
    from tfrec_debias.storage.study_folder import BEST
    from tfrec_debias.workflows.studies.tune import tune

    tuned = tune(settings, out, trials=trials, seeds=seeds, criterion=criterion)
    print(f"Validation {criterion}: {tuned.untuned_score:.5f} as given, {tuned.score:.5f} after {tuned.trials} trials")
    print(f"Method: {tuned.config.method.model_dump_json(exclude_none=True)}\nConfig: {out / BEST}")
