"""Chooses crosses from the data: of the user with item attributes, and of pairs that differ in their label rate."""

from collections.abc import Mapping
from itertools import combinations
from typing import TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias._threads import in_threads
from tfrec_debias.config import DataConfig, FeaturesConfig
from tfrec_debias.data.logs.log import Log
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.features.statistics import Statistics

_TIE = 0.01
_SAMPLE, _MOST_COLUMNS = 500_000, 32
_CROSSED_LEVELS, _MOST_USER_CROSSES = 32, 8


class Screened(TypedDict):
    cross: list[str]
    ctr_diff: float
    high_freq_count: int


def user_crosses(log: Log, data: DataConfig, features: FeaturesConfig, statistics: Statistics) -> list[list[str]]:
    """Crosses the user with each small item attribute. A few ratings teach such weights better than a network."""
    wanted, user = features.user_crosses, data.user
    if not (data.target.is_rating if wanted is None else wanted) or user not in statistics.categorical:
        return []
    assert user and log.user is not None
    rows = np.flatnonzero(log.outcomes.observed)
    rows = rows[np.argsort(log.user[rows], kind="stable")]
    same_user, crosses = np.diff(log.user[rows]) == 0, []
    for name, vocabulary in statistics.categorical.items():
        listed = any({user, name} == set(cross) for cross in features.crosses)
        if name != data.item and not listed and 1 < vocabulary.size <= _CROSSED_LEVELS:
            changes = np.diff(log.column(name).combine_chunks().indices.to_numpy()[rows]) != 0
            crosses += [[user, name]] if (changes & same_user).any() else []
    return crosses[:_MOST_USER_CROSSES]


def screen_crosses(log: Log, encoder: Encoder, least_rows: int) -> list[Screened]:
    """Ranks pairs by the stacking paper's CTR_diff and high_freq_count (its section 3.1.2), on a sample of rows."""
    chosen = spread_evenly(log.outcomes.labelled & ~log.validation, _SAMPLE)

    def encode(batch: pa.RecordBatch) -> dict[str, np.ndarray]:
        features = {name: np.asarray(matrix) for name, matrix in encoder.encode_batch(batch).items()}
        return {name: np.asarray(encoder.level(name, features)) for name in encoder.crossable}

    parts = list(in_threads(encode, log.batches(chosen)))
    levels = {name: np.concatenate([part[name] for part in parts]) for name in encoder.crossable}
    return rank_crosses(levels, log.outcomes.label[chosen], least_rows)


def rank_crosses(levels: Mapping[str, np.ndarray], label: np.ndarray, least_rows: int) -> list[Screened]:
    """Only groups of `least_rows` count, since tiny ones have rates of 0 and 1 by chance."""

    # A group is no larger than any of its levels, so the rare levels can share the number 0, and be left out.
    numbered = {name: _number_frequent(level, least_rows) for name, level in levels.items()}
    positives = np.flatnonzero(label)
    constant = np.ones(len(label), np.int64), 2  # a column alone is measured as its cross with this

    def measure(names: tuple[str, ...]) -> Screened:
        first, height = numbered[names[0]]
        second, width = numbered[names[1]] if len(names) > 1 else constant
        group = first * width + second
        if height * width > len(label):
            group, cells = pd.factorize(group)
        else:
            cells = np.arange(height * width)
        rows, hits = (np.bincount(each, minlength=len(cells)) for each in (group, group[positives]))
        counted = (rows >= least_rows) & (cells >= width) & (cells % width > 0)
        rates = hits[counted] / rows[counted]
        return Screened(
            cross=list(names), ctr_diff=float(np.ptp(rates)) if len(rates) else 0, high_freq_count=len(rates)
        )

    # The pairs grow as the square, so only the columns that say most alone are paired.
    varying = [name for name, level in levels.items() if level.min() < level.max()]
    strongest = sorted(varying, key=lambda name: -measure((name,))["ctr_diff"])[:_MOST_COLUMNS]
    pairs = in_threads(measure, combinations([name for name in levels if name in strongest], 2))
    remaining = sorted((pair for pair in pairs if pair["high_freq_count"] > 1), key=lambda pair: -pair["ctr_diff"])
    ranking = []
    while remaining:
        tied = [pair for pair in remaining if remaining[0]["ctr_diff"] - pair["ctr_diff"] <= _TIE]
        ranking.append(max(tied, key=lambda pair: pair["high_freq_count"]))
        remaining.remove(ranking[-1])
    return ranking


def _number_frequent(level: np.ndarray, least_rows: int) -> tuple[np.ndarray, int]:
    """Returns each row's level as a number from 1, or 0 if it is rare, and how many numbers there are."""
    frequent = np.bincount(level) >= least_rows
    return (frequent.cumsum() * frequent)[level], int(frequent.sum()) + 1
