"""What lifting a block is worth: rates, conversions and revenue over a table of blocked pairs."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tfrec_debias.config import Config
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.tables.columns import numbers, require
from tfrec_debias.data.tables.reader import Rows
from tfrec_debias.errors import InputError
from tfrec_debias.serving import signatures
from tfrec_debias.workflows.scoring.intervals import error_sums, interval
from tfrec_debias.workflows.scoring.tables import Scoring

TOTAL = "(all)"


def whatif(
    config: Config,
    scoring: Scoring,
    table: Any,
    notes: list[str],
    *,
    by: str | None,
    by_rule: bool,
    impressions: str | None,
    value: str | None,
) -> pd.DataFrame:
    """Returns a row for each group and for the total. `Model.whatif` describes the arguments."""
    target, has_errors = config.data.target, signatures.WITH_ERRORS in getattr(scoring.graph, "signatures", ())
    if "lower" not in scoring.graph.outputs:
        raise InputError(f"whatif needs bounds, and {config.method.name} gives none. Train with extradebias.")
    if value and not impressions:
        raise InputError("Revenue needs a column of expected impressions as well as one of value.")
    if impressions and target.needs_click and "ctr" not in scoring.graph.outputs:
        raise InputError("This model was trained on clicked rows alone, so it cannot turn impressions into clicks.")

    if by_rule and not has_errors:
        raise InputError("This model does not know its rules. Train it anew, with extradebias.")
    scoring = replace(scoring, graph=scoring.graph.with_errors()) if has_errors else scoring  # type: ignore[attr-defined]

    parts, ends = [], {"": target.output, "_lower": "lower", "_upper": "upper"}
    for rows, scores in scoring.predict(table, notes, list(filter(None, [by, impressions, value]))):
        # A conversion rate is per click, so a pair counts for as many clicks as it is expected to get.
        shown = _amounts(rows, impressions)
        ctr = scores.get("ctr_unblocked", scores.get("ctr", 1))  # in format 1, ctr is as if nothing were blocked
        trials = shown * ctr if target.needs_click else shown
        sums = {
            "pairs": 1,
            "extrapolated": scores.get("extrapolated", np.zeros(len(rows))).astype(np.float64),
            "impressions": shown,
            "trials": trials,
        }
        sums |= {f"events{end}": trials * scores[output] for end, output in ends.items()}
        sums |= {f"revenue{end}": sums[f"events{end}"] * _amounts(rows, value) for end in ends}
        sums |= error_sums(scores, trials * scores[target.output]) if has_errors else {}
        group = rows.get(by, Kind.CATEGORY).to_numpy(zero_copy_only=False) if by else np.zeros(len(rows))
        parts.append(pd.DataFrame(sums).groupby([group, scores.get("rule", np.full(len(rows), b""))]).sum())
    if not parts:
        raise InputError("The table has no rows. It needs one for each blocked pair.")
    cells = pd.concat(parts).groupby(level=[0, 1]).sum()
    rules = cells.groupby(level=1).sum()
    groups = [(str(name), part) for name, part in cells.groupby(level=0)] if by else []
    groups = [
        groups[at]
        for at in np.argsort(
            pd.to_numeric(pd.Series([name for name, _ in groups]), errors="coerce").to_numpy(), kind="stable"
        )
    ]
    groups += [(f"({rule.decode() or 'no rule'})", rules.loc[[rule]]) for rule in rules.index if by_rule]
    names, tables = zip(*groups, (TOTAL, rules), strict=True)
    totals = pd.DataFrame([part.sum() for part in tables], names)
    for end in ends:
        totals[f"rate{end}"] = totals[f"events{end}"] / totals["trials"]
    # A model without shared errors gets the sums of its rows' bounds, as if all rows erred alike.
    if has_errors:
        shares = totals["events"] / max(totals["events"].iloc[-1], 1e-300)
        factors = pd.DataFrame(
            [interval(*each, with_clicks=target.needs_click) for each in zip(tables, shares, strict=True)]
        )
        for end in ("_lower", "_upper"):
            for name, factor in {"rate": "rate", "events": "events", "revenue": "events"}.items():
                totals[name + end] = totals[name] * factors[factor + end].to_numpy()

    result = pd.DataFrame(
        {"pairs": totals["pairs"].astype(int), "extrapolated": totals["extrapolated"] / totals["pairs"]}
    )
    if "extrapolated" not in scoring.graph.outputs:  # a user's own model may have bounds and no such flag
        del result["extrapolated"]
    for end in ends:
        result[f"{target.output}{end}"] = totals[f"rate{end}"]
    if impressions:
        result["impressions"] = totals["impressions"]
        if target.needs_click:
            result["clicks"] = totals["trials"]
        for end in ends:
            result[f"{'clicks' if target.is_click else 'conversions'}{end}"] = totals[f"events{end}"]
    for end in ends if value else ():
        result[f"revenue{end}"] = totals[f"revenue{end}"]
    return result.rename_axis(by)


def _amounts(rows: Rows, name: str | None) -> np.ndarray:
    if name is None:
        return np.ones(len(rows))
    amounts = numbers(rows, name).astype(np.float64)
    require(rows, name, np.isfinite(amounts) & (amounts >= 0), "is not an amount of 0 or more.")
    return amounts
