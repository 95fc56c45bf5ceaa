"""Gives each remaining column its kind of feature, or a reason to leave it out."""

import numpy as np
import pandas as pd

from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.logs.separators import with_commas
from tfrec_debias.workflows.init.codes import judge
from tfrec_debias.workflows.init.draft import Draft
from tfrec_debias.workflows.init.labels import CLICK, CONVERSION, GENERIC, Label, as_label, is_named
from tfrec_debias.workflows.init.notation import list_separator, refuse_spoiled_numbers, time_formats, vector_lengths
from tfrec_debias.workflows.init.roles import TIME
from tfrec_debias.workflows.init.sample import Column

_POSITION = {"position", "pos", "slot", "rank"}
_OF_A_POSITION = {"ad", "item", "list", "result", "display", "feed", "search", "in", "index", "id"}
_CODE = {"id", "code", "type", "category", "zip"}
_QUANTITY = {
    "years", "days", "nights", "hours", "minutes", "seconds", "ms", "age", "count", "cnt", "num", "km", "miles",
    "distance", "price", "stars", "duration", "amount",
}  # fmt: skip
_SCORE = {"score", "pred", "prediction", "ctr", "cvr"}
_OF_A_MODEL = {"old", "prod", "production", "model", "baseline", "predicted"}
_AFTER_THE_CLICK = {"revenue", "gmv", "dwell", "hate", "dislike", "stay", "play", "watch", "nonclk"}
_NOT_FEATURES = {"true", "blocked", "propensity", "pscore", "pctr", "pcvr"}
_MOST_LEVELS = 24


def add_feature(column: Column, ids: list[Column], labels: dict[str, Label], draft: Draft) -> None:
    if column in ids:
        draft.add_feature(column.name, "categorical")
    elif reason := _reason_to_leave_out(column, labels):
        draft.leave_out(column.name, reason)
    elif column.key is None and column.words & _POSITION and column.words <= _POSITION | _OF_A_POSITION:
        draft.add_feature(column.name, "propensity_only", "taken for the place in the list, which serving cannot know")
    elif column.kind is Kind.NUMBER:
        draft.add_feature(column.name, *_kind_of_numbers(column, ids, labels))
    else:
        refuse_spoiled_numbers(column)
        _add_text(column, draft)


def _add_text(column: Column, draft: Draft) -> None:
    if mark := list_separator(column):
        if len(lengths := vector_lengths(column, mark)) > 1:
            draft.leave_out(column.name, "lists of floats that differ in length")
            return
        if mark != ",":
            draft.derive(column.name, with_commas(column.name, mark))
        doubt = "taken for lists of words" * (mark == " " and not lengths)
        draft.add_feature(column.name, "vector" if lengths else "multi_valued", doubt)
    elif column.distinct > max(0.95 * (column.key.distinct if column.key else len(column.values)), 20):
        draft.leave_out(column.name, f"different for every {repr(column.key.name) if column.key else 'row'}")
    else:
        draft.add_feature(column.name, "categorical")


def _kind_of_numbers(column: Column, ids: list[Column], labels: dict[str, Label]) -> tuple[str, str]:
    if not column.is_whole:
        return "numeric", ""
    name = column.name.lower()
    if column.words & _CODE or (name.endswith("id") and not name.endswith(("bid", "paid"))):
        return "categorical", ""
    # As a category, a quantity has no trend to follow into the blocked region.
    if column.words & _QUANTITY and not column.words & {"level", "group", "band", "bucket"}:
        return "numeric", ""
    if len(column.filled) <= _MOST_LEVELS:
        return "categorical", ""
    first, *later = labels.values()
    tasks = [(np.ones_like(first.positive), first.positive), *((first.positive, label.positive) for label in later)]
    are_codes, why = judge(column.numbers, tasks, has_an_id=any(map(column.describes, ids)))
    return "categorical" if are_codes else "numeric", why


def _reason_to_leave_out(column: Column, labels: dict[str, Label]) -> str | None:
    if column.distinct == 1 or not len(column.filled):
        return "only one value"
    is_named_time = column.words & (TIME - {"day", "hour", "time", "at"}) or column.name.lower().endswith(
        ("_at", "time")
    )
    if column.kind is Kind.TIME or ((is_named_time or column.kind is Kind.CATEGORY) and time_formats(column)):
        return "a time"
    if column.words & _SCORE and column.words & _OF_A_MODEL:
        return "looks like another model's score, for `evaluate --against`"
    is_a_label = is_named(column, CLICK | CONVERSION | GENERIC) and (label := as_label(column)) and label.is_binary
    is_named_outcome = column.key is None and (column.words & _AFTER_THE_CLICK or is_a_label)
    if is_named_outcome or column.words & _NOT_FEATURES or any(_gives_away(column, each) for each in labels.values()):
        return "looks like an outcome"
    if column.is_whole and column.words & {"id", "index", "unnamed"} and column.distinct > 20:
        return "different for every row" if column.distinct > 0.95 * len(column.values) else None
    return None


def _gives_away(column: Column, label: Label) -> bool:
    """A little stricter than training's check for leaks, so that it passes."""
    positive = label.positive
    if positive.all() or not positive.any():
        return False
    is_usual = column.codes == np.bincount(column.codes[~positive]).argmax()
    unusual_if_not, unusual_if_so = 1 - is_usual[~positive].mean(), 1 - is_usual[positive].mean()
    if unusual_if_not < 0.01 and unusual_if_so > 4 * unusual_if_not + 3 / positive.sum():
        return True
    if column.kind is Kind.NUMBER and not column.is_whole:
        return _separates(column.numbers, positive)
    # Each value's rate comes from the other half of the rows, so that an id cannot memorise.
    hits, counts = (np.bincount(column.codes[::2], weights, column.distinct) for weights in (positive[::2], None))
    rates = ((hits + positive.mean()) / (counts + 1))[column.codes[1::2]]
    return _separates(rates, positive[1::2]) or (column.is_whole and _separates(column.numbers, positive))


def _separates(score: np.ndarray, positive: np.ndarray) -> bool:
    """A wide block gives a high AUC too, but the rows on its open side are not nearly all positive."""
    if min(positive.sum(), (~positive).sum()) < 20:
        return False
    rank = pd.Series(score).rank(na_option="top").to_numpy()
    auc = (rank[positive].mean() - (positive.sum() + 1) / 2) / (~positive).sum()
    rank = rank if auc > 0.5 else -rank
    return bool(max(auc, 1 - auc) > 0.97 and positive[rank >= np.median(rank[positive])].mean() > 0.75)
