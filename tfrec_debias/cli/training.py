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
    anywhere,
    config_to_train,
    local,
)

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
    tables: Annotated[list[str], typer.Argument(help="The log, as a file, a glob or a folder; then any side tables.")],
    out: Annotated[str, typer.Option(callback=anywhere, help="The config to write.")] = "config.yaml",
    answers: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting not to guess, as in data.click=y.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="That of a CSV or TSV file.")] = "utf-8",
    overwrite: Overwrite = False,
) -> None:
    """Guess the labels and features of a table, and write a config to check."""
    from tfrec_debias.workflows.init import write_config

    print(write_config(tables, out, encoding, answers or (), overwrite=overwrite), end="")


@app.command()
def train(
    config: ConfigPath,
    out: Annotated[str, typer.Option(callback=anywhere, help="The run folder to write.")],
    overrides: Overrides = None,
    modules: Modules = None,
    overwrite: Overwrite = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run, or start it.")] = False,
    warm_start: Annotated[
        str | None, typer.Option(callback=anywhere, help="A run whose weights learn on from the later rows.")
    ] = None,
    details: Annotated[bool, typer.Option("--details", help="Print every network and every table.")] = False,
) -> None:
    """Train a model, and write a run folder."""
    settings = config_to_train(config, overrides, modules)
    from tfrec_debias.storage import run_folder
    from tfrec_debias.storage.remote_runs import local_model, local_run
    from tfrec_debias.training.cluster import has_workers
    from tfrec_debias.workflows.training import train

    earlier = local_model(warm_start) if warm_start else None
    with local_run(out, has_workers=has_workers) as run:
        train.train(settings, run, overwrite=overwrite, resume=resume, warm_start=earlier, details=details)
        printing.run(run_folder.read_metrics(run), settings.evaluation, details=details)
    print(f"Run: {out}\nReport: {out}/{run_folder.REPORT}")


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
