"""Continues a network past the range of the rows that it has learned from."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfrec_debias.extrapolation.ranges import Ranges
from tfrec_debias.extrapolation.trend import Trend
from tfrec_debias.serving.scorer import Network
from tfrec_debias.training.fitter import Fitter


def learn_trend(
    fitter: Fitter,
    name: str,
    model: Callable[[Any], Any],
    ranges: Ranges,
    rows: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray,
    monotone: Mapping[str, int] | None = None,
) -> Trend:
    """The trend of the labels of the mask `rows`. It never goes against a `monotone` feature's direction."""
    cache = fitter.data.features
    trend = Trend.flat(ranges.known, ranges.logged).learn(model, cache, rows, label, weight)
    directions = np.array([(monotone or {}).get(feature, 0) for feature in cache.layout.numeric], int)
    return replace(trend, evidence=fitter.pooled(name, trend.evidence), directions=directions)


def continued_network(network: Network, trend: Trend) -> Network:
    return lambda features: network(trend.known.clip(features)) + trend(features)
