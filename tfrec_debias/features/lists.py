"""Decides how many slots a list gets, and finds the entries that only pad lists or that nearly all lists have."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.data.sampling import spread

USUAL_PADS = ["0", "-1", "<pad>", "<PAD>", "[PAD]", "PAD", "pad"]
_MOST_LISTS, _MOST_ENTRIES = 20_000, 2_000_000
_NEARLY_ALWAYS, _UBIQUITOUS, _LEAST_LISTS = 0.99, 0.8, 10
_LONG_RUN, _MOST_SUSPECTS = 5, 4
_USUAL_SLOTS, _MOST_SLOTS = 32, 512


def count_slots(lengths: np.ndarray, most: int | None) -> int:
    """Every row pays for every slot, so a few very long lists do not decide their number."""
    limit = most or np.clip(np.quantile(lengths, 0.99, method="higher"), _USUAL_SLOTS, _MOST_SLOTS)
    return int(min(lengths.max(), limit))


class ListSample:
    """`lists` holds a column's distinct cells as places in `tokens`, and `cells` the one that each row has."""

    def __init__(self, lists: pa.ListArray, cells: np.ndarray, tokens: pa.Array) -> None:
        most = min(_MOST_LISTS, _MOST_ENTRIES * len(lists) // max(len(lists.values), 1))
        lists = lists.take(cells[spread(len(cells), most)])
        entry, owner = lists.flatten().to_numpy(), pc.list_parent_indices(lists).to_numpy()
        filled = pc.not_equal(tokens, "").to_numpy(zero_copy_only=False)[entry]
        self._entry, self._owner, self._tokens, self._count = entry[filled], owner[filled], tokens, len(lists)
        pairs = pd.unique(self._owner.astype(np.int64) * len(tokens) + self._entry)
        self._lists_with = np.bincount(pairs % len(tokens), minlength=len(tokens))

    def ubiquitous(self) -> list[str]:
        return self._tokens.filter(self._lists_with > _UBIQUITOUS * self._count).to_pylist()

    def padding(self) -> list[str]:
        """Finds the pad, if any. It tests the most repeated entry, the usual pads, and entries that all lists have."""
        repeats = np.bincount(self._entry, minlength=len(self._tokens)) - self._lists_with
        usual = pc.is_in(self._tokens, pa.array(USUAL_PADS)).to_numpy(zero_copy_only=False)
        in_all = self._lists_with == len(np.unique(self._owner))
        suspects = (usual | in_all | (repeats == max(repeats.max(initial=0), _LEAST_LISTS))) & (self._lists_with > 0)
        for token in sorted(np.flatnonzero(suspects).tolist(), key=lambda token: -repeats[token])[:_MOST_SUSPECTS]:
            if self._pads(token, repeats, has_usual_name=usual[token]):
                return [self._tokens[token].as_py()]
        return []

    def _pads(self, token: int, repeats: np.ndarray, *, has_usual_name: bool) -> bool:
        """A pad keeps to one end of the lists, and there it brings them to one length or repeats at length."""
        entry, owner = self._entry, self._owner
        first, last = _at_the_ends(entry, owner, token)
        if (first != last).sum() < _LEAST_LISTS:
            return False
        lengths = np.bincount(owner)
        one_length = np.bincount(lengths[lengths > 0]).max() >= _NEARLY_ALWAYS * (lengths > 0).sum()
        if repeats[token] >= _LONG_RUN * self._lists_with[token]:
            fits = (first | last).mean() >= _NEARLY_ALWAYS  # the files of a table may differ in end and in length
        else:
            explains = one_length or (has_usual_name and repeats[token] >= _LEAST_LISTS)
            fits = explains and max(first.mean(), last.mean()) >= _NEARLY_ALWAYS
        # In sorted lists a true entry keeps to one end too, but it repeats no more than others do.
        repeats_alone = repeats[token] > 20 * np.delete(repeats, token).max(initial=0)
        return bool(fits and (repeats_alone or not _are_sorted(entry[entry != token], owner[entry != token])))


def _are_sorted(entry: np.ndarray, owner: np.ndarray) -> bool:
    """Lists count as sorted if pairs of neighbouring entries recur, and never in the opposite order."""
    neighbours = (np.diff(owner) == 0) & (np.diff(entry) != 0)
    first, second = entry[:-1][neighbours].astype(np.int64), entry[1:][neighbours].astype(np.int64)
    pairs = np.unique(first << 32 | second)
    return len(first) - len(pairs) >= _LEAST_LISTS and not np.isin(second << 32 | first, pairs).any()


def _at_the_ends(entry: np.ndarray, owner: np.ndarray, token: int) -> tuple[np.ndarray, np.ndarray]:
    """Tells for each occurrence of `token` whether no other entry comes before it, and whether none follows it."""
    others, places = np.append(0, np.cumsum(entry != token)), np.flatnonzero(entry == token)
    start, end = np.searchsorted(owner, owner[places]), np.searchsorted(owner, owner[places], side="right")
    return others[places] == others[start], others[places] == others[end]
