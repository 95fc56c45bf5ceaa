"""Results as plain tables on standard output."""

import shutil
import sys
from collections.abc import Sequence
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from tfrec_debias.config import EvaluationConfig
    from tfrec_debias.evaluation.comparison import Comparison
    from tfrec_debias.evaluation.report.tables import Population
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


def report(result: dict[str, dict[str, Any]], evaluation: EvaluationConfig, constant: float | None = None) -> None:
    from tfrec_debias.evaluation.populations import DEBIASED
    from tfrec_debias.evaluation.report.tables import populations

    found, recall = populations(result, constant), f"recall_at_{evaluation.k}"
    _metrics({each.title: each for each in found})
    for each in found:
        for rows in each.same:
            print(f"{each.output} on {rows} is the same as {each.title}.")
    if recalls := [each.values[recall] for each in found if recall in each.values]:
        print(evaluation.describe())
        if 1 in recalls:
            print(f"A recall of 1 need not be skill: any model gets it for a user with at most {evaluation.k} rows.")
    if DEBIASED in result:
        _estimates(result[DEBIASED], is_too_small=found[0].is_too_small)


def _metrics(found: dict[str, Population], only: Sequence[str] = ()) -> None:
    import pandas as pd

    from tfrec_debias.evaluation.metrics import heading
    from tfrec_debias.evaluation.report.tables import FEWEST_FOR_AN_ORDER

    constants = {"log_loss": "if_constant", "rmse": "rmse_if_constant"}
    rows = {
        title: each.values | {column: each.baselines.get(name) for name, column in constants.items()}
        for title, each in found.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(list(rows)).apply(pd.to_numeric)
    shown = [name for name in only or table if name in table and name not in constants.values()]
    names = [column for name in shown for column in (name, constants.get(name)) if column]
    frame(table[names].dropna(axis=1, how="all").rename(columns=heading))
    if any(each.is_too_small for each in found.values()):
        print(
            f"Rows with fewer than {FEWEST_FOR_AN_ORDER} of either label get no AUC, and no other metric of the order."
        )


def _estimates(result: dict[str, Any], *, is_too_small: bool) -> None:
    import pandas as pd

    from tfrec_debias.evaluation.metrics import heading
    from tfrec_debias.evaluation.report.tables import constant_estimates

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
            if not (metric == "auc" and is_too_small)
        }
    )
    constant = "A constant rate has a log loss of {log_loss:.4f} and a Brier score of {brier:.4f}."
    print(
        f"The model predicts a mean rate of {result['mean_prediction']:.4f}.",
        constant.format_map(constant_estimates(result)),
    )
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


def run(metrics: dict[str, Any], evaluation: EvaluationConfig, *, details: bool = False) -> None:
    from tfrec_debias.evaluation.report.tables import populations

    _region(metrics, details=details)
    print()
    if details:
        overlap = metrics["overlap"]
        print(
            f"Labelled rows: {overlap['observed_rows']:,}, worth {overlap['effective_sample_size']:,.0f} after "
            f"weighting; {overlap['clipped_share']:.1%} have a clipped propensity"
        )
        print("Validation" + (", before the refit on all rows:" if metrics["validation_is_before_refit"] else ":"))
        report(metrics["validation"], evaluation, metrics.get("baseline", {}).get("log_loss"))
        if "test" in metrics:
            print("Test:")
            report(metrics["test"], evaluation)
    else:
        widest: dict[str, Population] = {}
        for each in populations(metrics.get("test", metrics["validation"])):
            widest.setdefault(each.output, each)
        print(f"On the {'test' if 'test' in metrics else 'validation'} rows (--details prints every table):")
        _metrics(
            {each.title: each for each in widest.values()}, ["rows", "auc", "log_loss", "rmse", "predicted_over_actual"]
        )
        print("A random order has an AUC of 0.5. The log loss should be below that of a constant rate.")
    _verdict(metrics, details=details)


def _region(metrics: dict[str, Any], *, details: bool) -> None:
    overlap, findings = metrics["overlap"], [*metrics.get("backtest", []) * details, *metrics.get("exploration", [])]
    if overlap["region_share"]:
        print(f"\nBlocked, and so without labels: {overlap['region_share']:.1%} of the population")
    for rule, rates in zip_longest(overlap["rules"], metrics.get("rule_rates", [])):
        rate = f"; predicted rate {rates['rate']:.2%}" if rates else ""
        rate += ", 90% interval {lower:.2%} to {upper:.2%}".format_map(rates) if "lower" in (rates or ()) else ""
        print(f"  {rule['rule']}  ({rule['coverage']:.0%} of the region{rate})")
        for each in findings:
            if each["rule"] == rule["rule"]:
                print(f"    {each['verdict']}")
    for each in metrics.get("exploration", []):
        if not each["rule"]:
            print(each["verdict"])
    if advice := overlap.get("advice"):
        print(advice)


def _verdict(metrics: dict[str, Any], *, details: bool) -> None:
    from tfrec_debias.evaluation.report.reasons import LIMIT, NOTE, STOP
    from tfrec_debias.evaluation.report.verdict import headline, in_words, verdict_of

    verdict = verdict_of(metrics)
    print(f"\n{headline(verdict)}")
    for reason in verdict["reasons"]:
        mark = {STOP: "Caution: ", LIMIT: "Limit: ", NOTE: "Note: "}.get(reason["effect"], "")
        print(f"  {mark}{reason['summary'] if reason['effect'] == NOTE and not details else in_words(reason)}")
