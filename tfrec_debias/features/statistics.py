"""What the encoder knows about each column, fitted once on training rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.config import Config, FeaturesConfig, Task
from tfrec_debias.data.kinds import Kind, convert
from tfrec_debias.data.log import Log

QUANTILES = 64
QUANTILE_SAMPLE = 200_000
UNSEEN_GROUP = -1  # the key of any group with an out-of-vocabulary member
_CROSSED_LEVELS, _MOST_USER_CROSSES = 32, 8
LARGEST = 1e37  # the difference of two such numbers still fits float32


@dataclass(frozen=True)
class Vocabulary:
    """The categories of one column, most frequent first; or, if it is hashed, a number of buckets."""

    tokens: list[str]
    trained: int  # the tokens after this many are common enough only with the validation rows
    buckets: int = 0
    slots: int = 1  # more than one for a list

    @property
    def size(self) -> int:
        return self.buckets or len(self.tokens)


@dataclass(frozen=True)
class Scale:
    """The distribution of one numeric column."""

    quantiles: list[float]
    center: float
    spread: float
    has_missing: bool


@dataclass(frozen=True)
class GroupRates:
    """The logit of the label rate for each combination of `columns`, and last for any other."""

    columns: list[str]
    keys: np.ndarray
    logits: np.ndarray


@dataclass(frozen=True)
class Statistics:
    categorical: dict[str, Vocabulary]
    multi_valued: dict[str, Vocabulary]
    numeric: dict[str, Scale]
    calendar: list[str]
    cyclic: bool
    crosses: list[list[str]]
    rates: list[GroupRates]
    time: str | None
    time_zone: str
    rows: int


def fit_statistics(log: Log, config: Config, *, confounders: bool = False) -> Statistics:
    """Fits the served features, or with `confounders` those that only the propensity model sees."""
    features = config.features
    names = features.propensity_only if confounders else features.columns
    # A candidate is no evidence that a category is common, and a refit will learn validation's ids.
    train = ~log.validation & ~log.candidate
    shipped = ~log.candidate if config.training.refit else train
    sample = np.flatnonzero(~log.validation)
    sample = sample[:: -(-len(sample) // QUANTILE_SAMPLE)]

    def vocabularies(kind: Kind) -> dict[str, Vocabulary]:
        chosen = (name for name in names if log.kinds[name] is kind)
        return {name: _fit_vocabulary(log, name, features, train, shipped) for name in chosen}

    categorical = vocabularies(Kind.CATEGORY)
    return Statistics(
        categorical=categorical,
        multi_valued=vocabularies(Kind.LIST),
        numeric={
            name: _fit_scale(log.column(name).to_numpy()[sample]) for name in names if log.kinds[name] is Kind.NUMBER
        },
        calendar=[] if confounders else list(features.calendar),
        crosses=[] if confounders else features.crosses + _user_crosses(log, config, categorical),
        cyclic=features.cyclic and not confounders,
        # Rates are grouped by encoded ids, so they are filled in later.
        rates=[] if confounders else [GroupRates(group, np.zeros(0, int), np.zeros(1)) for group in features.rates],
        time=config.data.time if features.calendar and not confounders else None,
        time_zone=config.data.time_zone,
        rows=int(train.sum()),
    )


def _user_crosses(log: Log, config: Config, categorical: dict[str, Vocabulary]) -> list[list[str]]:
    """One weight for each user's taste in each item attribute, which a few ratings teach better than a network."""
    wanted, user = config.features.user_crosses, config.data.user
    if not (config.data.task is Task.RATINGS if wanted is None else wanted) or user not in categorical:
        return []
    assert user and log.user is not None
    rows = np.flatnonzero(log.outcomes.observed)
    rows = rows[np.argsort(log.user[rows], kind="stable")]
    same_user, crosses = np.diff(log.user[rows]) == 0, []
    for name, vocabulary in categorical.items():
        listed = any({user, name} == set(cross) for cross in config.features.crosses)
        if name != config.data.item and not listed and 1 < vocabulary.size <= _CROSSED_LEVELS:
            changes = np.diff(log.column(name).combine_chunks().indices.to_numpy()[rows]) != 0
            crosses += [[user, name]] if (changes & same_user).any() else []
    return crosses[:_MOST_USER_CROSSES]


def _fit_vocabulary(
    log: Log, name: str, features: FeaturesConfig, train: np.ndarray, shipped: np.ndarray
) -> Vocabulary:
    column = log.column(name).combine_chunks()
    tokens, codes = column.dictionary, column.indices.to_numpy()
    counts = [np.bincount(codes[rows], minlength=len(tokens)) for rows in (train, shipped)]
    slots = 1
    if log.kinds[name] is Kind.LIST:
        lists = pc.split_pattern(tokens, ",")
        longest = pc.list_value_length(lists).to_numpy()[counts[1] > 0].max()
        slots = int(min(longest, features.max_list_length))
        entries = convert(pc.list_flatten(lists), Kind.CATEGORY).dictionary_encode()
        owner = pc.list_parent_indices(lists).to_numpy()
        tokens = entries.dictionary
        filled = pc.not_equal(tokens, "").to_numpy(zero_copy_only=False)
        counts = [filled * np.bincount(entries.indices.to_numpy(), c[owner], len(tokens)) for c in counts]
    if name in features.hashed:
        return Vocabulary([], 0, features.hashed[name], slots)

    table = pa.table({"token": tokens, "train": counts[0], "shipped": counts[1]})
    table = table.filter(pc.field("shipped") >= features.min_count)
    table = table.sort_by([("train", "descending"), ("token", "ascending")]).slice(0, features.max_vocabulary)
    trained = int((table["train"].to_numpy() >= features.min_count).sum())
    return Vocabulary(table["token"].to_pylist(), trained, slots=slots)


def _fit_scale(values: np.ndarray) -> Scale:
    finite = values[np.isfinite(values)].astype(np.float64).clip(-LARGEST, LARGEST)
    has_missing = bool(np.isnan(values).any())
    if not len(finite):
        finite = np.zeros(1)
    low, center, high = np.quantile(finite, [0.05, 0.5, 0.95], method="inverted_cdf")
    # A column that is nearly always one value takes its spread from the other values.
    unusual = np.abs(finite[finite != center] - center)
    spread = high - low or (np.median(unusual) if len(unusual) else 1.0)
    quantiles = np.quantile(finite, np.linspace(0, 1, QUANTILES + 1), method="inverted_cdf")
    return Scale(quantiles.tolist(), float(center), float(max(spread, 1e-30)), has_missing)
