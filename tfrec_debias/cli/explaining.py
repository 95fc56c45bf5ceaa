"""The commands that say why a model scores as it does, and how its runs have gone."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tfrec_debias as td
from tfrec_debias.cli import printing
from tfrec_debias.cli.options import AsJson, ModelPath, Reading, TablePath, local, reading_settings

if TYPE_CHECKING:
    from tfrec_debias.workflows.explaining.explanation import Explanation
    from tfrec_debias.workflows.trend import Day

app = typer.Typer()


@app.command()
def explain(
    model: ModelPath,
    table: TablePath,
    row: Annotated[
        list[int] | None, typer.Option(min=0, help="Explain this row of the table, counted from 0. Repeatable.")
    ] = None,
    curves: Annotated[bool, typer.Option("--curves", help="Show the rate against the main numeric features.")] = False,
    overrides: Reading = None,
    as_json: AsJson = False,
) -> None:
    """Say which features matter for each output, or why single rows score as they do."""
    if row and curves:
        raise td.InputError("Ask for either --row or --curves.")
    result = td.load(model, **reading_settings(overrides)).explain(table, rows=row or ())
    if as_json:
        print(json.dumps(_rows(result) if row else _curves(result) if curves else result, indent=2))
    else:
        (_print_contributions if row else _print_curves if curves else _print_importance)(result)


def _rows(result: Explanation) -> list[dict[str, Any]]:
    return [
        {
            "row": row,
            "scores": result.scores.loc[row].astype(float).to_dict(),
            "flag": flag,
            "contributions": {output: each.loc[row].to_dict() for output, each in result.contributions.items()},
        }
        for row, flag in zip(result.flags.index.tolist(), result.flags, strict=True)
    ]


def _curves(result: Explanation) -> dict[str, Any]:
    return {name: {"values": each.index.tolist(), **each.to_dict("list")} for name, each in result.curves.items()}


@app.command()
def trend(
    runs: Annotated[list[Path], typer.Argument(help="Run folders, as runs/*. Unfinished ones are left out.")],
    out: Annotated[
        Path | None, typer.Option(callback=local, help="A folder for one TensorBoard run with all their figures.")
    ] = None,
) -> None:
    """List the verdicts and key figures of many runs by date, and draw them as one line in TensorBoard."""
    from tfrec_debias.workflows.trend import gather, write_events

    days = gather(runs, notes := list[str]())
    _print_trend(days)
    for note in notes:
        print(note)
    if out:
        print(f"TensorBoard: {write_events(days, out).parent}")


def _print_importance(result: Explanation) -> None:
    import pandas as pd

    print("How far each feature moves a row's logit, on average. 0.7 is a factor of 2 in the odds.")
    printing.frame(pd.DataFrame(result).reindex(list(next(iter(result.values())))))


def _print_contributions(result: Explanation) -> None:
    import pandas as pd

    print("Each column adds up to the row's logit, or for an amount its logarithm. (base) is the table's mean.")
    for row, flag in zip(result.flags.index.tolist(), result.flags, strict=True):
        table = pd.DataFrame({output: each.loc[row] for output, each in result.contributions.items()})
        order = table.iloc[1:, 0].abs().sort_values(ascending=False, kind="stable").index
        print(f"\nRow {row}. {flag}".rstrip())
        printing.frame(
            pd.concat([table[:1], table.loc[order], result.scores.loc[[row], table.columns].set_axis(["(score)"])])
        )


def _print_curves(result: Explanation) -> None:
    print("The mean outputs as one feature moves and the others stay." if result.curves else "No number varies.")
    for curve in result.curves.values():
        print()
        printing.frame(
            curve.drop(columns=["propensity", "extrapolated"], errors="ignore").rename(index="{:.6g}".format)
        )


def _print_trend(days: list[Day]) -> None:
    import pandas as pd

    table = pd.DataFrame([{"run": each.run, "verdict": each.decision, **each.figures} for each in days])
    shown = table.filter(regex=r"^run$|^verdict$|/(validation|test)_auc$|/validation_log_loss$")
    printing.frame(shown.set_axis([str(each.day) for each in days]))
