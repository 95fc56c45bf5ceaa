"""Builds each row's history from a log, without the row's own outcome or its future."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.data.cells.kinds import MAX_LIST_ENTRIES, Kind
from tfrec_debias.data.files.sources import Batch, to_arrow
from tfrec_debias.data.tables.columns import require
from tfrec_debias.data.tables.reader import Reader, Rows, parse_notation
from tfrec_debias.errors import InputError

_ENTRIES_AT_ONCE = 1 << 22


def build_histories(
    log: pd.DataFrame,
    *,
    user: str,
    item: str,
    time: str,
    where: str | None = None,
    events: pd.DataFrame | None = None,
    length: int = 50,
    delay: float = 0,
    **reading: str,
) -> pd.Series:
    """Returns for each row the items of its user's earlier events, oldest first, for `features.sequence`.

    An event counts only if it is strictly earlier than the row. So rows of one request, or of one date if the times
    are dates, never see each other's outcomes. Events of the same time are ordered by their items' text, because the
    order of a log's rows may follow their outcomes.

    Args:
        log: The rows that get a history, in any order.
        user: The column of the user. A row without one has no history.
        item: The column to list, such as the item's id or its category.
        time: The column of the time.
        where: A 0/1 column that marks the events to list, such as the click. Without it, all are listed.
        events: The table of events, with those four columns. Without it, `log` itself.
        length: How many of the latest events to keep.
        delay: The seconds that an event takes to reach the history at serving. Set it at least to the time that
            `where` takes to become known, such as the longest delay of a conversion.
        **reading: `time_zone` or `time_format`, as in a config.

    Example:
        >>> views = pd.DataFrame({"who": 7, "what": list("abcd"), "when": [1, 2, 3, 3], "click": [1, 1, 1, 0]})
        >>> td.datasets.build_histories(views, user="who", item="what", time="when", where="click").tolist()
        ['', 'a', 'a,b', 'a,b']
    """
    if not (isinstance(length, int) and 1 <= length <= MAX_LIST_ENTRIES and delay >= 0):
        raise InputError(f"length must be from 1 to {MAX_LIST_ENTRIES:,} and delay at least 0, got {length}, {delay}.")
    reader = Reader([], notation=parse_notation(reading))
    asked = _rows(reader, log, "The log", [user, time])
    known = _rows(
        reader, log if events is None else events, "The log" if events is None else "events", [user, time, item, where]
    )
    items, owners = known.get(item, Kind.CATEGORY), known.get(user, Kind.CATEGORY)
    require(known, item, ~np.asarray(pc.match_substring(items, ",")), "has a comma, which would split it in a list.")
    listed = np.asarray(pc.and_(pc.not_equal(items, ""), pc.not_equal(owners, "")))
    listed = listed & np.asarray(known.get(where, Kind.FLAG).fill_null(False)) if where else listed
    past = pa.table({"user": owners, "time": _times(known, time), "item": items}).filter(listed)
    past = past.sort_by([(name, "ascending") for name in past.column_names])

    # One number orders the events by user and then by time, so that one search finds each row's place among them.
    users, moments = past["user"].combine_chunks().dictionary_encode(), np.unique(past["time"])
    step = np.int64(len(moments) + 1)
    keys = users.indices.to_numpy() * step + np.searchsorted(moments, past["time"])
    own = pc.index_in(asked.get(user, Kind.CATEGORY), users.dictionary).fill_null(-1).to_numpy() * step
    ends = np.searchsorted(keys, own + np.searchsorted(moments, _times(asked, time) - delay))
    counts = np.minimum(ends - np.searchsorted(keys, own), length)
    entries, parts = past["item"].combine_chunks().cast(pa.large_string()), len(log) * length // _ENTRIES_AT_ONCE + 1
    pieces = [_joined(entries, *each) for each in zip(*(np.array_split(x, parts) for x in (ends, counts)), strict=True)]
    return pa.chunked_array(pieces).to_pandas().set_axis(log.index)


def _rows(reader: Reader, frame: pd.DataFrame, origin: str, names: list[str | None]) -> Rows:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{origin} must be a DataFrame, got {type(frame).__name__}.")
    needed = reader.inputs([name for name in names if name], list(frame.columns), origin)
    return Rows(reader, Batch(pa.table({name: to_arrow(frame[name]) for name in needed}), origin))


def _times(rows: Rows, name: str) -> np.ndarray:
    """Keeps the fractions of a second."""
    times = rows.get(name, Kind.TIME).to_numpy(zero_copy_only=False)
    require(rows, name, ~np.isnan(times), "is empty. Give every row a time.")
    return times


def _joined(entries: pa.Array, ends: np.ndarray, counts: np.ndarray) -> pa.Array:
    """Returns as text, for each of `ends`, the `counts` entries before it."""
    offsets = np.append(0, counts.cumsum())
    places = np.arange(offsets[-1]) + np.repeat(ends - offsets[1:], counts)
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, entries.take(places)), pa.scalar(",", entries.type))
