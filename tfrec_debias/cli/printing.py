"""Results as plain tables on standard output."""

import shutil
import sys
from itertools import groupby
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from tfrec_debias.config import EvaluationConfig
    from tfrec_debias.evaluation.comparison import Comparison
    from tfrec_debias.workflows.evaluating.abtest import Readout
    from tfrec_debias.workflows.scoring.explore import Plan


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4f}"


def _span(cases: dict[str, float]) -> str:
    low, high = sorted([cases["best"], cases["worst"]])
    return f"{low:.4f} to {high:.4f}"


def frame(table: pd.DataFrame) -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None  # a job's log keeps each row whole
    print(table.to_string(float_format=_number, na_rep="-", line_width=width))


def report(result: dict[str, dict[str, Any]], evaluation: EvaluationConfig) -> None:
    import pandas as pd

    from tfrec_debias.evaluation.metrics import heading
    from tfrec_debias.evaluation.populations import DEBIASED

    rows = {
        f"{output} on {name}": metrics
        for output, populations in result.items()
        if output != DEBIASED
        for name, metrics in populations.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index").dropna(axis=1, how="all").apply(pd.to_numeric)
    frame(table.rename(columns=heading))
    if f"recall_at_{evaluation.k}" in table:
        print(evaluation.describe())
        if (table[f"recall_at_{evaluation.k}"] == 1).any():
            print(f"A recall of 1 need not be skill: any model gets it for a user with at most {evaluation.k} rows.")
    if DEBIASED in result:
        _estimates(result[DEBIASED])


def _estimates(result: dict[str, Any]) -> None:
    import pandas as pd

    from tfrec_debias.evaluation.metrics import heading

    def show(cells: dict[str, dict[str, str]]) -> None:
        frame(pd.DataFrame(cells).rename(index=heading, columns=heading))

    print(
        f"\nEstimates for {result['rows']:,} rows from {result['labelled_rows']:,} labels, "
        f"worth {result['effective_sample_size']:,.0f} after weighting, with 95% intervals"
    )
    with_interval = "{value:.4f} ({low:.4f} to {high:.4f})".format_map
    show(
        {
            # The weighted AUC normalises itself, so it shares a line with SNIPS.
            metric: {name.replace("weighted", "snips"): with_interval(each) for name, each in estimators.items()}
            for metric, estimators in result["estimates"].items()
        }
    )
    print(f"The model predicts a mean rate of {result['mean_prediction']:.4f}.")
    if "region" in result:
        print("\nThe range of each, if the true rates in the region lie within this model's bounds")
        parts = [part for part in ("region", "whole_space") if part in result]
        metrics = [metric for metric in result["region"] if metric != "share"]
        show({metric: {part: _span(result[part][metric]) for part in parts} for metric in metrics})
    for output, pairs in groupby(result.get("pairs", []), lambda pair: pair["output"]):
        print(f"\n{output}: ", end="")
        _pairs(list(pairs))
    for note in result["notes"]:
        print(note)


def _pairs(pairs: list[dict[str, Any]]) -> None:
    import pandas as pd

    from tfrec_debias.evaluation.comparison import PAIRS_TITLE, pair_rows

    header, *rows = pair_rows(pairs)
    print(PAIRS_TITLE, pd.DataFrame(rows, columns=header).to_string(index=False), "", sep="\n")


def comparison(result: Comparison) -> None:
    import pandas as pd

    for population in result.tables:
        header, *rows = result.rows(population)
        table = pd.DataFrame(rows, columns=header).set_index("method").rename_axis(None)
        print(population)
        frame(table.apply(lambda cells: cells.str.ljust(cells.str.len().max())))
        print()
    if result.pairs:
        _pairs(result.pairs)
    print(*result.legend, sep="\n")


def readout(result: Readout) -> None:
    print(f"Relative lift over {result.control}, with a 95% interval by user")
    formats = dict.fromkeys(["lift", "low", "high"], "{:+.2%}".format)
    print(result.lifts.to_string(formatters=formats, float_format=_number, na_rep="-"))
    users = ", ".join(f"{count:,} in {arm}" for arm, count in result.users.items())
    print(f"Users: {users}; sample-ratio p = {result.sample_ratio_p:.3g}", *result.notes, sep="\n")


def plan(result: Plan) -> None:
    print("Each group's 90% interval now, and as expected after the exploration:")
    frame(result.groups)
    goal = f"every group within {result.margin:.0%} of its rate"
    if result.needed is None:
        print(f"Even showing all these pairs would not bring {goal}.")
    else:
        print(f"It takes {result.needed:,} impressions to bring {goal}.")


def run(metrics: dict[str, Any], evaluation: EvaluationConfig) -> None:
    from tfrec_debias.evaluation.report.checks import gravest

    overlap = metrics["overlap"]
    print(f"Zero-propensity region: {overlap['region_share']:.1%} of the population")
    findings = [*metrics.get("backtest", []), *metrics.get("exploration", [])]
    for rule in overlap["rules"]:
        print(f"  {rule['rule']}  ({rule['coverage']:.0%} of the region)")
        for each in findings:
            if each["rule"] == rule["rule"]:
                print(f"    {each['verdict']}")
    for each in metrics.get("exploration", []):
        if not each["rule"]:
            print(each["verdict"])
    if advice := overlap.get("advice"):
        print(advice)
    print(
        f"Observed rows: {overlap['observed_rows']:,}, worth {overlap['effective_sample_size']:,.0f} after weighting; "
        f"{overlap['clipped_share']:.1%} have a clipped propensity"
    )
    print("Validation" + (", before the refit on all rows:" if metrics["validation_is_before_refit"] else ":"))
    report(metrics["validation"], evaluation)
    if "test" in metrics:
        print("Test:")
        report(metrics["test"], evaluation)
    for point in gravest(metrics):
        print(f"Caution: {point}")
