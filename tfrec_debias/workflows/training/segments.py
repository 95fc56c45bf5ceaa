"""Splits encoded rows into a few named groups by each feature."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tfrec_debias.config import DataConfig
from tfrec_debias.features.statistics import Vocabulary
from tfrec_debias.features.table import EncodedTable
from tfrec_debias.features.tokens import is_concealed

_MOST_FEATURES = 16  # of each kind
_NAMED_LEVELS, _MANY_LEVELS = 8, 50
_ID_NAME = re.compile(r"(?i:(^|[\W_])(u?u?ids?|e?mail|phone|user(_?name)?|userid|customer))$|[a-z]I[dD]$")


@dataclass(frozen=True)
class Segments:
    feature: str
    names: list[str]
    group: np.ndarray  # for each row, an index into `names`


def segments(table: EncodedTable, rows: np.ndarray) -> Iterator[Segments]:
    statistics, layout = table.encoder.statistics, table.encoder.layout
    for field, (name, vocabulary) in enumerate(list(statistics.categorical.items())[:_MOST_FEATURES]):
        if not vocabulary.buckets:
            token = table.cache.ids[rows, field] - layout.first_rows[field] - 1
            yield _by_category(name, vocabulary, token, table.config.data)
    for feature in range(min(len(layout.numeric), _MOST_FEATURES)):
        yield _by_quartile(table, feature, rows)


def _holds_ids(name: str, vocabulary: Vocabulary, data: DataConfig) -> bool:
    """A report is passed around, so it must name no one, however few the users are."""
    if vocabulary.trained > _MANY_LEVELS or name in (data.user, data.item) or _ID_NAME.search(name):
        return True
    return vocabulary.holds_addresses or any(map(is_concealed, vocabulary.tokens[:_NAMED_LEVELS]))


def _by_category(name: str, vocabulary: Vocabulary, token: np.ndarray, data: DataConfig) -> Segments:
    """The commonest values by name; or, for ids, by how common they are."""
    if _holds_ids(name, vocabulary, data):
        names, group = ["the commonest tenth", "the others"], (token >= max(vocabulary.trained // 10, 1)).astype(int)
    else:
        names = [each or "(empty)" for each in vocabulary.tokens[: min(vocabulary.trained, _NAMED_LEVELS)]]
        names, group = [*names, "(the others)"], np.minimum(token, len(names))
    known = (token >= 0) & (token < vocabulary.trained)
    return Segments(name, [*names, "(new or rare)"], np.where(known, group, len(names)))


def _by_quartile(table: EncodedTable, feature: int, rows: np.ndarray) -> Segments:
    layout, scaled = table.encoder.layout, table.cache.dense[rows, feature]
    name, missing = layout.numeric[feature], np.zeros(len(rows), bool)
    if name in layout.flagged:
        missing = table.cache.dense[rows, layout.flag_of(name)] > 0
    cuts = np.unique(np.quantile(scaled if missing.all() else scaled[~missing], [0.25, 0.5, 0.75], method="lower"))
    # Undoing the scale leaves rounding errors, which must not show.
    digits = 2 - int(np.floor(np.log10(table.encoder.statistics.numeric[name].spread)))
    edges = [f"{round(table.encoder.numeric.unscale(feature, cut), digits) + 0.0:,.10g}" for cut in cuts]
    names = [f"up to {edges[0]}", *(f"{low} to {high}" for low, high in pairwise(edges)), f"above {edges[-1]}"]
    return Segments(name, [*names, "(empty)"], np.where(missing, len(names), np.searchsorted(cuts, scaled)))
