"""The roles other than the labels: the user, the item, the time, and how rows came to be shown."""

import numpy as np

from tfrec_debias.config.data import as_list
from tfrec_debias.data.cells.kinds import Kind, Notation, convert
from tfrec_debias.workflows.init.draft import Draft, flow, question
from tfrec_debias.workflows.init.labels import CONVERSION, FILLER, Label, as_label, follows, is_named
from tfrec_debias.workflows.init.notation import time_formats
from tfrec_debias.workflows.init.sample import Column

_IDS = {
    "user": "user userid uid customer member visitor buyer shopper guest seeker viewer device",
    "item": "item itemid product shop restaurant video ad adgroup movie movieid sku listing article song hotel job "
    "offer property",
}
TIME = {"ts", "timestamp", "time", "datetime", "date", "dt", "ds", "day", "at", "hour"}
_SHOWN = {"shown", "exposed", "displayed", "impressed", "impression"}
_EXPLORED = {"explored", "explore", "exploration", "rand", "random", "randomised", "randomized"}
_CHANCE = {"probability", "prob", "p", "chance"}
_AMOUNT = {"revenue", "gmv", "amount", "basket", "value", "spend", "total"}
_IF_NOT_FOUND = {
    "click": "without it, every row counts as rated",
    "conversion": "without it, the model predicts clicks only",
    "user": "without it, there are no metrics or intervals by user",
}


def find_ids(columns: list[Column], draft: Draft) -> list[Column]:
    for role, listed in _IDS.items():
        words = set(listed.split())
        named = [
            column
            for column in columns
            if column.words & words
            and column.words <= words | FILLER
            and column.distinct > 2
            and column.words != {"device"}  # a kind of device, and no person
        ]
        if named:
            draft.set(role, min(named, key=lambda column: ("device" in column.words, len(column.words - FILLER))).name)
    return [column for role in _IDS for column in columns if column.name == draft.data.get(role)]


def find_time(columns: list[Column], ids: list[Column], draft: Draft) -> None:
    """Takes the finest time that every row has and that is the row's own, unlike the day on which a user joined."""
    if "time" in draft.data:
        times = [column for column in columns if column.name == draft.data["time"]]
    else:
        times = [
            column
            for column in columns
            if (column.words & TIME or column.kind is not Kind.NUMBER)
            and len(column.filled) == column.distinct
            and not any(map(column.describes, ids))
            and time_formats(column)
        ]
    if not times:
        return
    time = max(times, key=lambda column: (bool(column.words & TIME), column.distinct))
    draft.set("time", time.name, "" if time.words & TIME else "it holds times, though its name does not say so")
    if "time_format" not in draft.data:
        formats = time_formats(time)
        if len(formats) > 1:
            raise question(
                f"{time.where(0)}, column {time.name!r}: which is the day in {time.values[0].as_py()!r}?",
                *(f"data.time_format={each}" for each in formats),
            )
        if formats and formats[0]:
            draft.set("time_format", formats[0], "the numbers look like such dates" * (time.kind is Kind.NUMBER))
    notation = Notation(time_format=draft.data.get("time_format"), decimal=time.notation.decimal)
    if time.reads_as(Kind.TIME, time_format=notation.time_format):
        seconds = convert(time.filled, Kind.TIME, notation).to_numpy(zero_copy_only=False)
        hours = np.unique(seconds // 3600)
        has_own = any(column.name in ("hour", "weekday") for column in columns if column is not time)
        if len(hours) > 24 and len(np.unique(hours % 24)) > 2 and seconds.min() > 1e8 and not has_own:
            draft.features.setdefault("calendar", ["hour"])


def find_selection(columns: list[Column], labels: dict[str, Label], draft: Draft) -> None:
    """Finds the columns that say which rows were shown, which at random, and with what chance."""
    for column in columns:
        is_flag = column.reads_as(Kind.FLAG) and len(column.filled) == column.distinct
        if is_flag and is_named(column, _SHOWN):
            draft.set("shown", column.name)
        elif is_flag and column.distinct == 2 and is_named(column, _EXPLORED):
            draft.set("explored", column.name, "its name says that these rows were shown at random")
    for column in columns:
        if column.kind is not Kind.NUMBER or not 0 <= np.nanmin(column.numbers) <= np.nanmax(column.numbers) <= 1:
            continue
        if column.words & _EXPLORED and column.words & _CHANCE and draft.data.get("explored"):
            draft.set("explore_probability", column.name)
        elif column.words & {"propensity", "pscore"} and column.words <= {"propensity", "pscore", "score", "logged"}:
            if len(labels) == 1 and np.all(column.numbers > 0):
                draft.set("propensity", column.name, "taken for the chance that the row was shown")
            else:  # with two labels, the weights need the chance of a click
                draft.suggestions.append(f"propensity: {flow(column.name)}   # if it is the chance of having a label")


def suggest(columns: list[Column], labels: dict[str, Label], draft: Draft) -> None:
    """Adds the settings that change what the model is for, and so are left to the user, as comments."""
    lines = [f"{role}: COLUMN   # not found; {loss}" for role, loss in _IF_NOT_FOUND.items() if role not in draft.data]
    if len(labels) == 2:
        converted, taken = labels["conversion"].positive, [label.column for label in labels.values()]
        answered = [
            name for role in ("conversion", "value", "conversion_time") for name in as_list(draft.data.get(role))
        ]
        others = [column for column in columns if column not in taken and column.name not in answered]
        further = [
            column.name
            for column in others
            if column.words & (CONVERSION | {"saved", "save", "cart", "follow", "fav", "favorite"})
            and (label := as_label(column))
            and not label.condition
            and follows(label, labels["click"])
        ]
        if further:
            lines.append(f"conversion: {flow([*as_list(draft.data['conversion']), *further])}   # to predict these too")
        for column in others:
            is_set = ~np.isin(column.values.to_numpy(zero_copy_only=False), ["", "0"])
            if converted.any() and len(column.filled) > 2 and (is_set != converted).sum() <= 0.05 * converted.sum():
                if column.kind is Kind.TIME or (column.words & TIME and time_formats(column)):
                    lines.append(f"conversion_time: {flow(column.name)}   # if it says when a conversion arrived")
                elif column.kind is Kind.NUMBER and (column.words & _AMOUNT or not column.is_whole):
                    lines.append(f"value: {flow(column.name)}   # if it is what a conversion is worth")
    if "blocked" not in draft.data:
        lines.append("blocked: distance_km > 10   # if you know the rule; otherwise it is found from the data")
    draft.suggestions += lines
