"""Samples that do not depend on how a table is ordered."""

import numpy as np


def spread(count: int, most: int) -> np.ndarray:
    """Returns at most `most` rising numbers below `count`, one drawn from each of that many equal stretches.

    A fixed stride would see only one phase of a table that repeats, such as only the first position of each page.
    """
    if count <= most:
        return np.arange(count)
    edges = np.arange(most + 1) * count // max(most, 1)
    return np.random.default_rng(11).integers(edges[:-1], edges[1:])
