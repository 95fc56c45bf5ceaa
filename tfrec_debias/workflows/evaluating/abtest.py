"""The readout of an online experiment, from its log."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.tables.columns import fingerprints, require, seconds
from tfrec_debias.data.tables.reader import Reader, Rows, describe_counts, parse_notation
from tfrec_debias.errors import InputError, suggest
from tfrec_debias.evaluation.abtest import relative_lift, sample_ratio_p

OVERALL = "(all)"
_LARGEST_DAY = 100_000
_RATIOS = {"cvr": ["conversions", "clicks"], "roi": ["revenue", "cost"]}
_USUAL_CONTROLS, _MOST_ARMS, _MISMATCH = ("control", "stable", "baseline", "a", "0"), 20, 0.001


@dataclass(frozen=True)
class Readout:
    """The result of `abtest`, with the control arm, the number of users in each arm, and any warnings.

    `lifts` has a row for each arm, metric and day, and one over all days. `low` and `high` are its 95% interval.
    """

    control: str
    lifts: pd.DataFrame
    users: dict[str, int]
    sample_ratio_p: float
    notes: list[str]


def abtest(
    table: Any,
    *,
    arm: str = "arm",
    user: str = "user_id",
    conversion: str,
    click: str | None = None,
    revenue: str | None = None,
    cost: str | None = None,
    time: str | None = None,
    control: str | None = None,
    shares: Mapping[str, float] | None = None,
    **reading: Any,
) -> Readout:
    """Reads out an online experiment: each arm's relative lift over the control, in CVR and in ROI.

    Args:
        table: A row for each impression or click, or counts for each user and day.
        arm: The column of the arm.
        user: The column by which the arms were assigned.
        conversion: The column of conversions.
        click: The column of clicks. Without it, every row is one.
        revenue: The column of revenue. With `cost`, it adds the lift in ROI, which is revenue over cost.
        cost: The column of cost.
        time: A column of times or of day numbers, which adds the lift of each day.
        control: The arm to compare with. Without it, the one called control, stable, baseline, A or 0.
        shares: The planned share of users in each arm. Without it, they are equal.
        **reading: `time_zone`, which cuts the days, `time_format`, `decimal` or `encoding`.

    Example:
        >>> log = pd.DataFrame({"arm": list("aabb"), "user_id": range(4), "clicks": 10, "orders": [1, 3, 2, 4]})
        >>> td.abtest(log, click="clicks", conversion="orders").lifts["lift"].round(2).tolist()
        [0.5]
    """
    if bool(revenue) != bool(cost):
        raise InputError("ROI needs both a column of revenue and one of cost.")
    notation, shares = parse_notation(reading), {str(name): share for name, share in (shares or {}).items()}
    amounts = {"conversions": conversion, "clicks": click, "revenue": revenue, "cost": cost}
    names = list(filter(None, [arm, user, time, *amounts.values()]))
    reader, parts, counts = Reader(names, notation=notation), [], Counter[str]()
    source = reader.open(table)
    for batch in reader.scan(source, names):
        if len(rows := batch.without_blanks()):
            sums, day = _sums(rows, amounts, counts), _days(rows, time, notation.time_zone)
            keys = [_filled(rows, arm).to_pandas(), day, fingerprints(_filled(rows, user))]
            parts.append(sums.groupby(keys).sum())
    if not parts:
        raise source.no_rows_error()
    daily = pd.concat(parts).groupby(level=[0, 1, 2]).sum().rename_axis(["arm", "day", "user"])
    overall = daily.groupby(["arm", "user"]).sum()
    users = {str(name): len(members) for name, members in overall.groupby("arm")}
    control, notes = _choose_control(list(users), control, arm), describe_counts(counts, source.name)

    periods = (
        {str(day).removesuffix(" 00:00:00"): part.droplevel("day") for day, part in daily.groupby("day")}
        if time
        else {}
    )
    lifts = [
        {
            "arm": name,
            "metric": metric,
            "day": day,
            **relative_lift(*(_of_arm(part, each)[ratio] for each in (control, name))),
        }
        for name in users
        for metric, ratio in _RATIOS.items()
        if name != control and amounts[ratio[0]]
        for day, part in (periods | {OVERALL: overall}).items()
    ]
    if shares and (set(shares) != set(users) or not all(0 < share < np.inf for share in shares.values())):
        raise InputError(f"Give a share above 0 for each of the arms {', '.join(users)}, and for no other.")
    if (p := sample_ratio_p(users, shares or dict.fromkeys(users, 1))) < _MISMATCH:
        planned = "the planned shares" if shares else "an even split; if another was planned, give the shares"
        notes.append(f"Sample ratio mismatch: the users do not fit {planned}. Until it is explained, trust no lift.")
    if crossed := int(overall.index.get_level_values("user").duplicated().sum()):
        notes.append(f"{crossed:,} users are in more than one arm, which dilutes the lift. Check the assignment.")
    return Readout(control, pd.DataFrame(lifts).set_index(["arm", "metric", "day"]), users, p, notes)


def _of_arm(sums: pd.DataFrame, arm: str) -> pd.DataFrame:
    return sums[sums.index.get_level_values("arm") == arm].droplevel("arm")


def _filled(rows: Rows, name: str) -> Any:
    column = rows.get(name, Kind.CATEGORY)
    require(rows, name, np.asarray(pc.not_equal(column, "")), "is empty. Every row needs its arm and its user.")
    return column


def _days(rows: Rows, time: str | None, time_zone: str) -> Any:
    """Returns each row's local day. Numbers that are too small for epoch seconds are taken as day numbers."""
    times = seconds(rows, time) if time else np.zeros(len(rows), int)
    if (np.abs(times) < _LARGEST_DAY).all():
        return times
    return pd.to_datetime(times, unit="s", utc=True).tz_convert(time_zone).tz_localize(None).normalize()


def _sums(rows: Rows, columns: Mapping[str, str | None], counts: Counter[str]) -> pd.DataFrame:
    sums = pd.DataFrame(1.0, range(len(rows)), list(columns))
    for what, name in columns.items():
        if name:
            column = rows.get(name, Kind.NUMBER)
            counts[f"have an empty {name!r}, which counts as 0"] += column.null_count
            sums[what] = amounts = column.fill_null(0).to_numpy().astype(np.float64)
            valid = np.isfinite(amounts) & ((amounts >= 0) | (what == "revenue"))  # a refund is negative
            require(rows, name, valid, "is not an amount of 0 or more.")
    counts["converted without a click, which CVR leaves out"] += len(sums.query("conversions > 0 and clicks == 0"))
    return sums.assign(conversions=sums["conversions"] * (sums["clicks"] > 0))


def _choose_control(arms: list[str], control: str | None, column: str) -> str:
    if not 2 <= len(arms) <= _MOST_ARMS:
        raise InputError(f"{column!r} must name 2 to {_MOST_ARMS} arms, and names {len(arms):,}.")
    usual = [name for name in arms if name.casefold() in _USUAL_CONTROLS]
    if control is None and len(usual) != 1:
        raise InputError(f"Say which arm is the control (--control): {', '.join(arms)}.")
    if (control := usual[0] if control is None else str(control)) not in arms:
        raise InputError(f"{column!r} has no arm {control!r}. {suggest(control, arms)}")
    return control
