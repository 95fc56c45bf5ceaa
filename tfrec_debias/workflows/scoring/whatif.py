"""What lifting a block is worth: rates, conversions and revenue over a table of blocked pairs."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tfrec_debias.errors import InputError
from tfrec_debias.workflows.scoring.decisions import decide, movable_edge
from tfrec_debias.workflows.scoring.intervals import group_errors, interval
from tfrec_debias.workflows.scoring.pairs import TOTAL, Pairs, add_up, in_order, rule_name

_ENDS = ("", "_lower", "_upper")


def whatif(
    pairs: Pairs, table: Any, notes: list[str], *, by_rule: bool = False, break_even: float | None = None
) -> pd.DataFrame:
    """Returns a row for each group and for the total. `Model.whatif` describes the arguments."""
    decides = _check(pairs, break_even)
    if by_rule or decides:
        pairs.require_errors()
    cells = add_up(pd.concat(add_up(terms) for _, terms in pairs.scan(table, notes)))
    groups = [(str(name), part) for name, part in cells.groupby(level="group")] if pairs.by else []
    groups = [groups[at] for at in in_order([name for name, _ in groups])]
    if by_rule or (decides and not pairs.by):
        groups += [(rule_name(rule), part) for rule, part in cells.groupby(level="rule")]  # type: ignore[arg-type]
    names, parts = zip(*groups, (TOTAL, cells), strict=True)
    summarize = partial(_summarize, pairs, max(cells["events"].sum(), 1e-300))
    totals = pd.DataFrame(map(summarize, parts), names)
    result = _columns(pairs, totals)
    if decides:
        result["decision"] = [decide(total, break_even) for _, total in totals.iterrows()]
        result[["edge", "open_to"]] = [movable_edge(part, summarize, break_even) for part in parts]
    return result.infer_objects().rename_axis(pairs.by)


def _check(pairs: Pairs, break_even: float | None) -> bool:
    """Whether a decision is asked for."""
    has_value, has_cost = pairs.value is not None, pairs.cost is not None
    if has_cost and not pairs.has_value:
        raise InputError("A cost needs the value of a conversion beside it. Without one, give the break-even rate.")
    if has_value and not (pairs.impressions or has_cost):
        raise InputError("Revenue needs a column of expected impressions as well as one of value.")
    if has_cost and pairs.config.data.target.needs_click and "ctr" not in pairs.scoring.graph.outputs:
        raise InputError("This model has no click rate, so it cannot price an impression. Give the break-even rate.")
    if break_even is not None and has_cost:
        raise InputError("Give either a break-even rate or a cost, since each decides by itself.")
    if break_even is not None and not (isinstance(break_even, int | float) and 0 < break_even < 1):
        raise InputError(f"The break-even rate must be between 0 and 1, as 0.03 is for 3%; got {break_even!r}.")
    return has_cost or break_even is not None


def _summarize(pairs: Pairs, all_events: float, cells: pd.DataFrame) -> pd.Series:
    """A model without shared errors gets the sums of its rows' bounds, as if all rows erred alike."""
    total = cells.sum()
    with np.errstate(invalid="ignore"):
        figures = {**total, **{f"rate{end}": total[f"events{end}"] / total["trials"] for end in _ENDS}}
    if pairs.has_errors:
        errors = group_errors(cells.groupby(level="rule").sum(), total["events"] / all_events)
        factors = interval(total, errors, with_clicks=pairs.config.data.target.needs_click)
        for name, factor in {"rate": "rate", "events": "events", "revenue": "events"}.items():
            figures |= {name + end: figures[name] * factors[factor + end] for end in _ENDS[1:]}
        figures["lasting_error"] = errors.lasting
    return pd.Series(figures)


def _columns(pairs: Pairs, totals: pd.DataFrame) -> pd.DataFrame:
    target, result = pairs.config.data.target, totals[["pairs"]].astype(int)
    if "extrapolated" in pairs.scoring.graph.outputs:  # a user's own model may have bounds and no such flag
        result["extrapolated"] = totals["extrapolated"] / totals["pairs"]
    columns = {f"{target.output}{end}": f"rate{end}" for end in _ENDS}
    if pairs.impressions or pairs.cost is not None:
        columns |= {"impressions": "impressions"} | ({"clicks": "trials"} if target.needs_click else {})
        columns |= {f"{'clicks' if target.is_click else 'conversions'}{end}": f"events{end}" for end in _ENDS}
        columns |= {f"revenue{end}": f"revenue{end}" for end in _ENDS if pairs.has_value}
    columns |= {"cost": "cost"} if pairs.cost is not None else {}
    return result.assign(**{name: totals[source] for name, source in columns.items()})
