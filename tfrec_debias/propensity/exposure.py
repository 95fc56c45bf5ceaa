"""Propensities of exposure from frequencies alone (Eqs. 2 to 5 of the stacking paper)."""

import numpy as np
import pandas as pd

from tfrec_debias.config.model import Exposure
from tfrec_debias.features.cache import Cache


def exposure_weights(cache: Cache, counted: np.ndarray, options: Exposure) -> tuple[np.ndarray, np.ndarray]:
    """Each row's clipped weight, with mean 1 over the `counted` rows; and whether it was clipped.

    p = max(P(placement | context), P(placement), epsilon), by the frequencies among the counted rows.
    """
    names = [cache.layout.fields[field].name for field in cache.layout.field_of_slot]

    def frequency(columns: list[str]) -> np.ndarray:
        group = np.zeros(len(cache), np.int64)
        for name in columns:
            group = pd.factorize(group << 32 | cache.ids[:, names.index(name)])[0]
        return np.bincount(group, counted)[group]

    overall = frequency([options.of]) / counted.sum()
    conditional = frequency([*options.given, options.of]) / np.maximum(frequency(options.given), 1)
    inverse = 1 / np.maximum(np.maximum(conditional, overall), options.epsilon)
    weight = inverse.clip(*options.clip)
    # A row that was not shown may have no placement at all, which must not make it count for more.
    return np.where(overall > 0, weight / weight[counted].mean(), 1).astype(np.float32), weight != inverse
