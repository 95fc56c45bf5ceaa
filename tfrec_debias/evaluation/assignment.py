"""Random assignments that any language can repeat: users to the arms of a test, and pairs to an exploration."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from tfrec_debias.data.cells.kinds import Kind, convert
from tfrec_debias.data.files.sources import to_arrow
from tfrec_debias.errors import InputError


def assign(users: Iterable[Any], *, canary_share: float, salt: str = "") -> np.ndarray:
    """Returns "stable" or "canary" for each user, the same on any machine.

    A user is in the canary if the first 8 bytes of SHA-256("SALT:ID"), as a big-endian fraction, are below the share.

    Args:
        users: The users' ids, as text or numbers.
        canary_share: The share of users in the canary, from 0 to 1. Raising it only adds users.
        salt: The experiment's name. Another one gives an independent split.

    Example:
        >>> td.assign([7, 8, 9], canary_share=0.5, salt="orders-v2").tolist()
        ['stable', 'stable', 'canary']
    """
    if not 0 <= canary_share <= 1:
        raise InputError(f"canary_share must be from 0 to 1, got {canary_share!r}.")
    return np.where(_draws("users", users, salt) < canary_share, "canary", "stable")


def assign_exploration(keys: Iterable[Any] | pd.DataFrame, probability: ArrayLike, *, salt: str = "") -> np.ndarray:
    """Returns whether to show each blocked pair, the same on any machine.

    A pair is shown if the first 8 bytes of SHA-256("SALT:KEY"), as a big-endian fraction, are below its probability.

    Args:
        keys: What tells one chance to show a pair from the others, such as the ids of a request and an item. The
            columns of a DataFrame are joined with colons.
        probability: Each pair's `explore_probability`, or one for all.
        salt: The exploration's name. Another one gives an independent draw.

    Example:
        >>> td.assign_exploration([7, 8, 9], [1, 0, 0.5], salt="orders-v2").tolist()
        [True, False, True]
    """
    draws, chances = _draws("keys", keys, salt), np.asarray(probability, np.float64)
    if chances.shape not in ((), draws.shape) or not ((chances >= 0) & (chances <= 1)).all():
        raise InputError(f"probability must be one number from 0 to 1, or {len(draws):,} of them: one for each key.")
    return draws < chances


def _draws(name: str, keys: Any, salt: str) -> np.ndarray:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise InputError(f"{name} must be a list of ids, as in [{keys!r}].")
    if isinstance(keys, pd.DataFrame):
        columns = [column for _, column in keys.items()]
    else:
        columns = [pd.Series(keys) if hasattr(keys, "dtype") else pd.Series(list(keys), dtype=object)]
    ids = pc.binary_join_element_wise(*(convert(to_arrow(each), Kind.CATEGORY) for each in columns), ":")
    ids = ids.dictionary_encode()
    digests = b"".join(hashlib.sha256(f"{salt}:{each}".encode()).digest()[:8] for each in ids.dictionary.to_pylist())
    return (np.frombuffer(digests, ">u8") / 2.0**64)[ids.indices.to_numpy()]
