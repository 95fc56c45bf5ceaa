"""Deciding which rows have zero propensity, as opposed to a small one."""

import numpy as np

from tfrec_debias.propensity.rule_search import SURPRISE
from tfrec_debias.propensity.thin import LEAK, allowed_leak

_LEAST_USERS = 5  # a few people who never click, such as crawlers, are no policy
_BLUR = 0.03
"""A network blurs an edge, so its region may hold this share of the events of the rows next to it."""


def confirm(inside: np.ndarray, event: np.ndarray, probability: np.ndarray, user: np.ndarray | None) -> bool:
    """Whether the rows `inside` lack far too many events for chance.

    `probability` must come from a model that has not seen those rows.
    """
    if user is not None and len(np.unique(user[inside])) < min(_LEAST_USERS, len(np.unique(user[:10_000])) / 2):
        return False
    expected = -np.log1p(-np.minimum(probability[inside], 0.9)).sum()
    return bool(expected - (events := event[inside].sum()) / allowed_leak(events) >= SURPRISE)


def empty_tail(probability: np.ndarray, event: np.ndarray, user: np.ndarray | None = None) -> np.ndarray:
    """The largest set of lowest `probability` that events avoid, though the rows just above have them.

    A merely rare tail fades gradually, or has events throughout, and so gives no rows.
    `probability` must be out of sample.
    """
    order = np.argsort(probability, kind="stable")
    events = np.r_[0, np.cumsum(event[order])]
    size = np.unique(np.geomspace(1, max(len(order) * 0.95, 1), 2000).astype(int))
    above = np.minimum(size + size // 2 + 1, len(order))
    expected = size * (events[above] - events[size]) / np.maximum(above - size, 1)
    avoided = (events[size] + 2 <= _BLUR * expected) & (events[size // 2] <= LEAK / 2 * expected / 2)
    inside = np.zeros(len(order), bool)
    inside[order[: size[avoided].max(initial=0)]] = True
    if user is not None and inside.any():
        _, rows = np.unique(user[inside & ~np.isin(user, user[event])], return_counts=True)
        inside &= np.sort(rows)[1 - _LEAST_USERS :].sum() <= inside.sum() / 2
    return inside
