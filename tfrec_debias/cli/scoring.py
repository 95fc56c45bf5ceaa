"""The commands that score a table."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import tfrec_debias as td
from tfrec_debias.cli import printing
from tfrec_debias.cli.options import AsJson, ModelPath, Reading, TablePath, anywhere, local, reading_settings
from tfrec_debias.errors import InputError

app = typer.Typer()


@app.command()
def predict(
    model: Annotated[str, typer.Argument(help="A run folder, a SavedModel, or the URL of a served model.")],
    table: TablePath,
    out: Annotated[str, typer.Option(callback=anywhere, help="A .csv or .parquet file.")],
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to copy, such as an id. Repeatable."),
    ] = None,
    run: Annotated[
        Path | None, typer.Option(callback=local, help="With a URL: the run whose side tables to join.")
    ] = None,
    ca_file: Annotated[Path | None, typer.Option(callback=local, help="With a URL: the certificates to trust.")] = None,
    cert_file: Annotated[Path | None, typer.Option(callback=local, help="With a URL: a client certificate.")] = None,
    key_file: Annotated[Path | None, typer.Option(callback=local, help="With a URL: that certificate's key.")] = None,
    overrides: Reading = None,
) -> None:
    """Score a table: one row of outputs for each of its rows, in order."""
    from tfrec_debias.data.files.writing import check_destination
    from tfrec_debias.serving.remote.transport import is_url

    check_destination(out)
    files: dict[str, Any] = {"ca_file": ca_file, "cert_file": cert_file, "key_file": key_file}
    if is_url(model):
        with td.Client(model, run=run, **(files | reading_settings(overrides))) as client:
            rows = client.predict_to_file(table, out, keep=keep or ())
    elif run or any(files.values()):
        raise InputError("--run, --ca-file, --cert-file and --key-file go with the URL of a served model.")
    else:
        rows = td.load(model, **reading_settings(overrides)).predict_to_file(table, out, keep=keep or ())
    print(f"Scored {rows:,} rows: {out}")


@app.command()
def evaluate(
    model: ModelPath,
    table: TablePath,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="MODEL|[OUTPUT=]COLUMN", help="Another model, or its scores, as ctr=old. Repeatable."),
    ] = None,
    randomised: Annotated[
        bool | None, typer.Option("--randomised/--not-randomised", help="Whether the rows were shown at random.")
    ] = None,
    k: Annotated[int | None, typer.Option(min=1, help="The K of Recall@K and NDCG@K.")] = None,
    users_without_positives: Annotated[
        Literal["drop", "keep"] | None, typer.Option(help="Whether such users count, with recall 0 and NDCG 1.")
    ] = None,
    overrides: Reading = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on a table with labels, and estimate how it does on the rows without."""
    loaded = td.load(model, **reading_settings(overrides))
    options = {"k": k, "users_without_positives": users_without_positives, "randomised": randomised}
    given = {key: value for key, value in options.items() if value is not None}
    evaluation = loaded.config.evaluation.model_copy(update=given)
    result = loaded.evaluate(table, against=against or (), **dict(evaluation))
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        printing.report(result, evaluation)


@app.command()
def whatif(
    model: ModelPath,
    table: TablePath,
    by: Annotated[str | None, typer.Option(help="A column to group by.")] = None,
    by_rule: Annotated[bool, typer.Option("--by-rule", help="Add a row for each rule of the region.")] = False,
    impressions: Annotated[str | None, typer.Option(help="A column of expected impressions.")] = None,
    value: Annotated[str | None, typer.Option(help="The value of one conversion: a column or a number.")] = None,
    cost: Annotated[str | None, typer.Option(help="The cost of one impression: a column or a number.")] = None,
    break_even: Annotated[float | None, typer.Option(help="The rate above which a pair is worth showing.")] = None,
    overrides: Reading = None,
    as_json: AsJson = False,
) -> None:
    """Estimate, with 90% intervals, what showing a table of blocked pairs would bring, and decide on the block."""
    result = td.load(model, **reading_settings(overrides)).whatif(
        table,
        by=by,
        by_rule=by_rule,
        impressions=impressions,
        value=_amount(value),
        cost=_amount(cost),
        break_even=break_even,
    )
    if as_json:
        print(result.to_json(orient="index", indent=2))
    else:
        printing.frame(result)


@app.command()
def explore(
    model: ModelPath,
    table: TablePath,
    out: Annotated[str, typer.Option(callback=anywhere, help="A .csv or .parquet file.")],
    impressions: Annotated[float | None, typer.Option(help="The budget. Without it: what --margin needs.")] = None,
    margin: Annotated[float, typer.Option(help="The wanted half-width of an interval, over the rate.")] = 0.2,
    by: Annotated[str | None, typer.Option(help="A column whose groups matter, in place of rules and bands.")] = None,
    views: Annotated[str | None, typer.Option(help="A column that says how often a pair comes up.")] = None,
    cost: Annotated[str | None, typer.Option(help="A column with the cost of one impression.")] = None,
    key: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Draw the pairs to show, by these ids. Repeatable.")
    ] = None,
    salt: Annotated[str, typer.Option(help="The name of that draw.")] = "",
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A column to copy. Repeatable.")] = None,
    overrides: Reading = None,
) -> None:
    """Plan which blocked pairs to show at random, so that the fewest impressions settle their rates."""
    from tfrec_debias.data.files.writing import check_destination

    check_destination(out)
    plan = td.load(model, **reading_settings(overrides)).explore(
        table,
        impressions=impressions,
        margin=margin,
        by=by,
        views=views,
        cost=cost,
        keys=key or (),
        salt=salt,
        out=out,
        keep=keep or (),
    )
    printing.plan(plan)
    print(f"Plan: {out}")


def _amount(text: str | None) -> str | float | None:
    with suppress(ValueError):
        return text and float(text)
    return text
