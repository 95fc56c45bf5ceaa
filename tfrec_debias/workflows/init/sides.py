"""Finds the key on which a side table joins the log."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.files.headers import fold
from tfrec_debias.data.tables.expressions import as_written
from tfrec_debias.data.tables.joins import combine_keys
from tfrec_debias.workflows.init.draft import Draft, question
from tfrec_debias.workflows.init.sample import Column, Sample

Key = list[tuple[Column, Column]]
"""Each part of a key, as the log's column and the side table's."""
_LEAST_MATCHED = 0.5


def join(log: list[Column], side: Sample, index: int, draft: Draft) -> list[Column]:
    """Writes the key into the draft, and returns the side table's other columns for the rows of the log's sample."""
    entry = draft.data["join"][index]
    key = _given(log, side, entry["key"], index) if "key" in entry else _guess(log, side, index, draft)
    for own, theirs in key:
        if fold(own.name) != fold(theirs.name):
            draft.derive(theirs.name, as_written(own.name))
    names = [own.name if fold(own.name) == fold(theirs.name) else theirs.name for own, theirs in key]
    entry["key"] = names[0] if len(names) == 1 else names
    places, used = _places(key), [theirs for _, theirs in key]

    def where(row: int) -> str:
        return side.columns[0].where(places[row].as_py())

    return [
        replace(column, values=column.values.take(places).fill_null(""), where=where, key=key[0][0])
        for column in side.columns
        if column not in used and column.name != entry.get("as_of")
    ]


def _given(log: list[Column], side: Sample, names: str | list[str], index: int) -> Key:
    key = []
    for name in map(str, names if isinstance(names, list) else [names]):
        own, theirs = ([c for c in columns if fold(c.name) == fold(name)] for columns in (log, side.columns))
        if not (own and theirs):
            raise question(
                f"The key {name!r} of join {index} must be a column of both the log and {side.name}.",
                f"data.derive.{name}=COLUMN_OF_THE_LOG",
            )
        key.append((own[0], theirs[0]))
    return key


def _guess(log: list[Column], side: Sample, index: int, draft: Draft) -> Key:
    """Names count first, since any two columns of ids that count up from 1 share their values."""
    namesakes = [(own, theirs) for own in log for theirs in side.columns if _stem(own) == _stem(theirs)]
    if single := [[pair] for pair in namesakes if _is_unique([pair]) and _matched([pair]) > 0]:
        key = max(single, key=lambda key: (key[0][1].kind is not Kind.NUMBER or key[0][1].is_whole, _matched(key)))
    elif len(namesakes) > 1 and _is_unique(namesakes) and _matched(namesakes) > 0:
        key = namesakes
    else:
        taken = {fold(column.name) for column in log}
        unique = [
            theirs for theirs in side.columns if fold(theirs.name) not in taken and _is_unique([(log[0], theirs)])
        ]
        pairs = [[(own, theirs)] for own in log for theirs in unique if _could_be_one(own, theirs)]
        if len(pairs) != 1:
            raise question(
                f"On which column does {side.name} join the log? No one column of it is sure to be a key that the log "
                "has too. The first table is the log, and several files of one log are given as a folder or a glob.",
                f"data.join.{index}.key=COLUMN",
            )
        key = pairs[0]
        draft.doubt_join(index, f"its values are those of {key[0][0].name!r}")
    if (matched := _matched(key)) < 0.9:
        draft.doubt_join(index, f"only {matched:.0%} of the log's rows have a match")
    return key


def _stem(column: Column) -> str:
    name = fold(column.name).replace("_", "")
    return name.removesuffix("id") or name


def _could_be_one(own: Column, theirs: Column) -> bool:
    """A small number is in nearly any column of ids, so the log must also use a good part of them."""
    used = pc.is_in(theirs.filled, own.filled).true_count
    return _matched([(own, theirs)]) >= _LEAST_MATCHED and used >= 0.3 * min(len(theirs.filled), len(own.values))


def _is_unique(key: Key) -> bool:
    keys = combine_keys([theirs.values for _, theirs in key]).drop_null()
    return 0 < len(keys) == len(keys.unique())


def _places(key: Key) -> pa.Array:
    own, theirs = (combine_keys([pair[place].values for pair in key]) for place in (0, 1))
    return pc.index_in(own, theirs, skip_nulls=True)


def _matched(key: Key) -> float:
    return float(np.mean(_places(key).is_valid()))
