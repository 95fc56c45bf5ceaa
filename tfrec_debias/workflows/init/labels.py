"""Finds the click and the conversion. A column is a label only if its name, or the other label, speaks for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from tfrec_debias.config.data import as_list
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.tables.expressions import as_written
from tfrec_debias.errors import InputError
from tfrec_debias.workflows.init.draft import Draft, flow, question
from tfrec_debias.workflows.init.sample import Column

CLICK = {"click", "clicked", "clicks", "clk", "isclick", "tapped"}
CONVERSION = {
    "conversion", "conversions", "converted", "convert", "conv", "ordered", "order", "orders", "purchase",
    "purchases", "purchased", "buy", "bought", "booked", "booking", "bookings", "paid", "pay", "install",
    "installs", "installed", "like", "liked", "subscribed", "applied", "apply", "signup",
}  # fmt: skip
GENERIC = {"label", "target", "y"}
FILLER = {"is", "was", "has", "did", "id", "ms", "event", "flag"}
_OF_A_LABEL = (FILLER - {"id"}) | {"label", "bool", "count", "cnt", "num", "n"}
_OF_THE_PAST = {"before", "prev", "previous", "past", "last", "prior", "hist", "history", "ever", "non", "not", "no"}
_RATING, _IMPRESSIONS = {"rating", "ratings", "stars"}, {"impressions", "imps", "shows"}
_FLAG_PATTERN = r"(?i)^(-?1|0|true|false)$"


@dataclass(frozen=True, eq=False)
class Label:
    """`condition` makes a flag of a column that is none, for the reason in `doubt`."""

    column: Column
    positive: np.ndarray
    condition: str = ""
    doubt: str = ""
    is_binary: bool = True


def as_label(column: Column) -> Label | None:
    if len(column.filled) < 2 or column.is_list:
        return None
    name = as_written(column.name)
    if column.reads_as(Kind.FLAG):
        return Label(column, column.read(Kind.FLAG).fill_null(False).to_numpy(zero_copy_only=False))
    if column.share(r"(?i)^(yes|no|y|n|t|f)$") == 1:
        positive = pc.match_substring_regex(column.values, r"(?i)^(yes|y|t)$").to_numpy(zero_copy_only=False)
        return Label(column, positive, f"lower({name}::VARCHAR) IN ('yes', 'y', 't', 'true', '1')")
    if column.is_whole and np.nanmin(column.numbers) in (-1, 0):
        if np.nanmax(column.numbers) == 1:
            return Label(column, column.numbers > 0, f"{name} > 0", "-1 is taken for a negative")
        return Label(column, column.numbers > 0, f"{name} > 0", "any count above 0 is taken for a positive", False)
    return None


def _as_rating(column: Column) -> Label | None:
    if column.kind is not Kind.NUMBER or len(column.filled) < 2:
        return None
    top = np.nanmax(column.numbers)
    least = 4 if 4 <= top <= 5 else top if top < 4 else round(0.8 * top)
    doubt = f"ratings of {least:g} and more, out of {top:g}, are taken for positives"
    return Label(column, column.numbers >= least, f"{as_written(column.name)} >= {least:g}", doubt, False)


def is_named(column: Column, words: set[str]) -> bool:
    return bool(column.words & words) and column.words <= words | _OF_A_LABEL


def find_labels(columns: list[Column], ids: Sequence[Column], draft: Draft) -> dict[str, Label]:
    """Returns the labels by role, and writes them into the draft. `ids` are the user and the item, where known."""
    by_name = {column.name: column for column in columns}
    answers = {role: as_list(draft.data.get(role)) for role in ("click", "conversion")}
    given = {role: _answered(by_name[names[0]]) for role, names in answers.items() if names}
    free = [
        column for column in columns if column.name not in (*draft.answered, *answers["click"], *answers["conversion"])
    ]
    free = [column for column in free if not any(column is each or column.describes(each) for each in ids)]
    labels = given if len(given) == 2 else _guess(free, given, len(ids) == 2, draft)
    if "conversion" in given and "conversion" not in labels:
        del draft.data["conversion"]
    for role, label in labels.items():
        _refuse_strays(label)
        name = label.column.name
        if label.condition:
            name = next(each for each in (f"{name}_is_positive", f"{name}_{role}") if each not in by_name)
            draft.derive(name, label.condition, label.doubt)
        further = answers[role][1:]
        draft.data[role] = [name, *further] if further else name
    if "click" in labels and not labels["click"].is_binary:
        _refuse_sums(columns)
    return labels


def _answered(column: Column) -> Label:
    if label := (None if column.words & _RATING and len(column.filled) > 2 else as_label(column)) or _as_rating(column):
        return label
    return Label(column, column.read(Kind.FLAG).fill_null(False).to_numpy(zero_copy_only=False))


def _guess(columns: list[Column], given: dict[str, Label], has_pairs: bool, draft: Draft) -> dict[str, Label]:
    """Without a user and an item there are no pairs to form, so a lone label is one of the rows that were shown."""
    for column in columns:
        if (
            is_named(column, CLICK | CONVERSION | GENERIC)
            and column.share(_FLAG_PATTERN) > 0.8
            and not as_label(column)
        ):
            column.read(Kind.FLAG)  # names the stray cell, as in a row of units
    found = sorted(filter(None, map(as_label, columns)), key=lambda label: not label.is_binary)
    flags = [label for label in found if label.is_binary]
    likely = [label for label in found if not label.column.words & _OF_THE_PAST]

    def named(words: set[str]) -> list[Label]:
        return [label for label in likely if is_named(label.column, words)]

    if click := given.get("click") or next(iter(named(CLICK)), None):
        conversion = given.get("conversion") or _step_after(click, likely)
        return {"click": click} | ({"conversion": conversion} if conversion else {})
    ratings = [label for column in columns if is_named(column, _RATING) and (label := _as_rating(column))]
    generic = [label for label in named(GENERIC) if label.is_binary or label.positive.mean() < 0.5]
    if outcomes := [*given.values()] or [*generic, *named(CONVERSION)]:
        if click := _step_before(outcomes[0], flags):
            draft.set("click", None, f"every row with {outcomes[0].column.name!r} has it")
            return {"click": click, "conversion": outcomes[0]}
        if given or generic or not ratings:
            return {"conversion" if has_pairs and (given or not generic) else "click": outcomes[0]}
    elif clicks := [label for label in likely if label.column.words & CLICK and label.is_binary]:
        if len(clicks) == 1 and not ratings:
            draft.set("click", None, "only a part of its name speaks of a click")
            return {"click": clicks[0]}
    elif ratings:
        return {"conversion" if has_pairs else "click": ratings[0]}
    options = [label.column.name for label in [*ratings, *flags]]
    listed = f" It could be {', '.join(map(repr, options[:8]))}." if options else ""
    raise question(
        f"Which column of the log is the label? No name settles it.{listed}",
        f"data.click={flow(options[0]) if len(options) == 1 else 'COLUMN'}",
    )


def _step_after(click: Label, labels: list[Label]) -> Label | None:
    """Finds the conversion. A flag may be one by its name alone, and any other must also follow the click."""
    steps = [
        label
        for label in labels
        if label.column.words & (CONVERSION | GENERIC)
        and (follows(label, click) or (label.is_binary and is_named(label.column, CONVERSION)))
    ]
    return min(steps, key=lambda label: not is_named(label.column, CONVERSION | GENERIC), default=None)


def follows(later: Label, earlier: Label) -> bool:
    """Whether the later label is far rarer without the earlier one, which chance cannot explain."""
    expected = later.positive.sum() * (1 - earlier.positive.mean())
    return bool(expected >= 7 and (later.positive & ~earlier.positive).sum() <= 0.2 * expected)


def _step_before(conversion: Label, flags: list[Label]) -> Label | None:
    """Finds an unnamed click: the rarest flag that every conversion has, unless chance can explain that."""
    converted = conversion.positive
    steps = [
        flag
        for flag in flags
        if flag.positive[converted].all()
        and flag.positive.sum() > converted.sum()
        and flag.positive.mean() ** converted.sum() < 1e-3
    ]
    return min(steps, key=lambda flag: flag.positive.sum(), default=None)


def _refuse_strays(label: Label) -> None:
    """A flag with its total in the last row would pass for counts."""
    if not label.is_binary and (large := label.column.numbers > 1).sum() == 1 and label.column.numbers[large] > 3:
        column, row = label.column, int(large.argmax())
        raise InputError(
            f"{column.where(row)}, column {column.name!r}: {column.values[row].as_py()!r} is the only value above 1. "
            "If the row holds totals, delete it."
        )


def _refuse_sums(columns: list[Column]) -> None:
    for column in columns:
        if is_named(column, _IMPRESSIONS) and column.is_whole and np.nanmax(column.numbers) > 1:
            raise InputError(
                f"{column.name!r} counts impressions, so a row sums several up, and has no one label. Write a row for "
                "those with a click and a row for those without, and name their counts in data.weight."
            )
