"""Recall@K and NDCG@K, over each user's own rows."""

from typing import Literal

import numpy as np


def rank_within_users(y_true: np.ndarray, key: np.ndarray, user: np.ndarray) -> tuple[np.ndarray, ...]:
    """Sorts by user and `key`, and returns each row's label, user number, rank from 0, and group of tied rows."""
    order = np.lexsort((key, user))
    key, user = key[order], user[order]
    new_user = np.r_[True, user[1:] != user[:-1]]
    group, tie = np.cumsum(new_user) - 1, np.cumsum(new_user | np.r_[True, key[1:] != key[:-1]]) - 1
    return y_true[order].astype(np.float64), group, np.arange(len(user)) - np.flatnonzero(new_user)[group], tie


def recall_and_ndcg(
    y_true: np.ndarray,
    y_score: np.ndarray,
    user: np.ndarray,
    *,
    k: int,
    users_without_positives: Literal["drop", "keep"],
) -> tuple[float | None, float | None]:
    """Returns the means over users of hits / positives and of DCG / ideal DCG.

    Tied rows get the expectation over their orders, so the order of the table changes nothing.
    A kept user without a positive counts with recall 0 and NDCG 1.
    """
    y_true, group, place, tie = rank_within_users(y_true, -y_score, user)
    gain, discount = (np.bincount(tie, y_true) / np.bincount(tie))[tie], (place < k) / np.log2(place + 2)
    positives = np.bincount(group, y_true)
    some = positives > 0
    recall = np.bincount(group, gain * (place < k))[some] / positives[some]
    ndcg = np.bincount(group, gain * discount)[some] / np.bincount(group, discount * (place < positives[group]))[some]
    others = int((~some).sum()) if users_without_positives == "keep" else 0
    if not (users := len(recall) + others):
        return None, None
    return float(recall.sum() / users), float((ndcg.sum() + others) / users)
