"""The commands that put a model online, and read the experiment."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tfrec_debias.cli import printing
from tfrec_debias.cli.options import AsJson, ModelPath, Reading, TablePath, anywhere, local, reading_settings
from tfrec_debias.errors import InputError

app = typer.Typer()


@app.command()
def export(
    run: ModelPath,
    to: Annotated[str, typer.Option(callback=anywhere, help="A TF Serving base path, as saved_models/NAME.")],
    keep: Annotated[
        int | None, typer.Option(min=2, help="Then delete the package's versions before this many newest ones.")
    ] = None,
    test: Annotated[
        str | None,
        typer.Option(callback=anywhere, help="A table with labels, to compare with the live version on."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Publish it whatever the checks say.")] = False,
) -> None:
    """Publish a model as the next version, unless it must not ship, or is no fit successor to the live one."""
    from tfrec_debias.storage.stored import Stored

    saved_model = Stored(run).saved_model
    from tfrec_debias.api import load
    from tfrec_debias.serving.publish import publish

    print(
        load(run).export(to, test=test, keep=keep, force=force)
        if test
        else publish(saved_model, to, keep=keep, force=force)
    )


@app.command()
def serve(
    model: Annotated[
        Path, typer.Argument(callback=local, help="A base path, whose newest version is served; or a run.")
    ],
    port: Annotated[int, typer.Option(min=0, max=65535, help="For gRPC.")] = 8500,
    rest_port: Annotated[int, typer.Option(min=0, max=65535)] = 8501,
    host: Annotated[str | None, typer.Option(help="Where the built-in server listens. Without it: 127.0.0.1.")] = None,
    name: Annotated[str | None, typer.Option(help="The model's name in URLs. Without it: the folder's.")] = None,
    built_in: Annotated[bool, typer.Option("--built-in", help="Even if TF Serving is installed.")] = False,
) -> None:
    """Serve a model: with tensorflow_model_server if it is on the PATH, else with a server for development."""
    from tfrec_debias.workflows.serve import serve

    serve(model, name=name, host=host, port=port, rest_port=rest_port, built_in=built_in)


@app.command()
def abtest(
    table: TablePath,
    conversion: Annotated[str, typer.Option(help="The column of conversions.")],
    arm: Annotated[str, typer.Option(help="The column of the arm.")] = "arm",
    user: Annotated[str, typer.Option(help="The column by which arms were assigned.")] = "user_id",
    click: Annotated[str | None, typer.Option(help="The column of clicks. Without it, every row is one.")] = None,
    revenue: Annotated[str | None, typer.Option(help="A column. ROI is revenue over cost.")] = None,
    cost: Annotated[str | None, typer.Option(help="A column.")] = None,
    time: Annotated[str | None, typer.Option(help="A column that adds the lift of each day.")] = None,
    time_zone: Annotated[str, typer.Option(help="The zone that cuts the days.")] = "UTC",
    control: Annotated[str | None, typer.Option(help="The arm to compare with, unless its name says so.")] = None,
    share: Annotated[
        list[str] | None, typer.Option(metavar="ARM=SHARE", help="Each arm's planned share of users, if they differ.")
    ] = None,
    overrides: Reading = None,
    as_json: AsJson = False,
) -> None:
    """Read an online experiment: each arm's lift in CVR and ROI, with intervals, and a sample-ratio check."""
    try:
        shares = {name: float(value) for name, value in (each.rsplit("=", 1) for each in share or ())}
    except ValueError:
        raise InputError("--share must have the form ARM=SHARE, as in canary=0.1.") from None
    from tfrec_debias.data.tables.reader import parse_notation
    from tfrec_debias.workflows.evaluating.abtest import abtest

    notation = parse_notation({"time_zone": time_zone, **reading_settings(overrides)})
    result = abtest(
        table,
        arm=arm,
        user=user,
        conversion=conversion,
        click=click,
        revenue=revenue,
        cost=cost,
        time=time,
        control=control,
        shares=shares,
        **vars(notation),
    )
    lifts = json.loads(result.lifts.reset_index().to_json(orient="records"))
    if as_json:
        print(json.dumps({**vars(result), "lifts": lifts}, indent=2))
    else:
        printing.readout(result)
