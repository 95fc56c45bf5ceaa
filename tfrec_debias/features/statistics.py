"""What the encoder knows about each column, fitted once on training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias._threads import in_threads
from tfrec_debias.config import Config
from tfrec_debias.data.cells.kinds import Kind, convert
from tfrec_debias.data.logs.log import Log
from tfrec_debias.data.sampling import spread
from tfrec_debias.data.tables.drift import Profile
from tfrec_debias.data.tables.reader import notation_of
from tfrec_debias.features.lists import ListSample, count_slots
from tfrec_debias.features.tokens import conceal, resolve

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
    missing: float = 0.0  # the share of rows that are empty
    unseen: float = 0.0  # the share of validation rows whose category training does not know
    padding: list[str] = field(default_factory=list)  # the entries of a list that stand for none
    ubiquitous: list[int] = field(default_factory=list)  # the places in `tokens` of those that nearly every list has

    @property
    def size(self) -> int:
        return self.buckets or len(self.tokens)

    @property
    def holds_addresses(self) -> bool:
        """Whether its commonest values are e-mail addresses, which no rule or report may show."""
        return any("@" in token for token in self.tokens[:8])


@dataclass(frozen=True)
class Scale:
    """The distribution of one numeric column."""

    quantiles: list[float]
    center: float
    spread: float
    missing: float  # the share of rows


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
    growing_crosses: tuple[int, ...] = ()  # those that a warm start keeps free of hashing, whatever `rows` is
    na_is_missing: bool = False

    def to_json(self) -> dict[str, Any]:
        groups = {group: {name: vars(each) for name, each in getattr(self, group).items()} for group in _GROUPS}
        rates = [[rates.columns, rates.keys.tolist(), rates.logits.tolist()] for rates in self.rates]
        return {**vars(self), **groups, "rates": rates}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        parts: dict[str, Any] = {
            group: {name: kind(**each) for name, each in stored[group].items()} for group, kind in _GROUPS.items()
        }
        parts["rates"] = [GroupRates(names, *map(np.array, table)) for names, *table in stored["rates"]]
        return cls(**{**stored, **parts})

    def without_tokens(self) -> Self:
        """For storing: every category gives way to a placeholder that holds its fingerprint."""
        categorical, multi_valued = (
            {name: replace(v, tokens=conceal(v.tokens), padding=conceal(v.padding)) for name, v in group.items()}
            for group in (self.categorical, self.multi_valued)
        )
        return replace(self, categorical=categorical, multi_valued=multi_valued)

    def profiles(self) -> dict[str, Profile]:
        """The categorical features first, in their order."""
        return {
            **{name: Profile(missing=v.missing, unseen=v.unseen) for name, v in self.categorical.items()},
            **{name: Profile(missing=v.missing) for name, v in self.multi_valued.items()},
            **{
                name: Profile(missing=s.missing, usual=(s.quantiles[1], s.quantiles[-2]))
                for name, s in self.numeric.items()
            },
        }

    def without_rates(self) -> Self:
        """Rates are grouped by encoded ids, so they are filled in once the rest can encode."""
        return replace(self, rates=[GroupRates(rates.columns, *_NO_RATES) for rates in self.rates])


_GROUPS = {"categorical": Vocabulary, "multi_valued": Vocabulary, "numeric": Scale}
_NO_RATES = np.zeros(0, int), np.zeros(1)


def fit_statistics(
    log: Log, config: Config, earlier: Statistics | None = None, *, confounders: bool = False
) -> Statistics:
    """Fits the served features, or with `confounders` those that only the propensity model sees.

    Given `earlier` ones, which trained weights depend on, it only adds new categories after the known ones.
    """
    features = config.features
    names = features.propensity_only if confounders else features.columns
    # A candidate is no evidence that a category is common, and a refit will learn validation's ids.
    train = ~log.validation & ~log.candidate
    shipped = ~log.candidate if config.training.refit else train
    sample = np.flatnonzero(~log.validation)
    sample = sample[spread(len(sample), QUANTILE_SAMPLE)]
    known = earlier.categorical | earlier.multi_valued if earlier else {}

    def vocabularies(kind: Kind) -> dict[str, Vocabulary]:
        chosen = [name for name in names if log.kinds[name] is kind]
        fitted = in_threads(lambda name: _fit_vocabulary(log, name, config, train, shipped, known.get(name)), chosen)
        return dict(zip(chosen, fitted, strict=True))

    categorical, multi_valued = vocabularies(Kind.CATEGORY), vocabularies(Kind.LIST)
    if earlier:
        return replace(earlier, categorical=categorical, multi_valued=multi_valued)
    return Statistics(
        categorical=categorical,
        multi_valued=multi_valued,
        numeric={
            name: _fit_scale(log.column(name).to_numpy()[sample]) for name in names if log.kinds[name] is Kind.NUMBER
        },
        calendar=[] if confounders else list(features.calendar),
        crosses=[] if confounders else features.crosses + _user_crosses(log, config, categorical),
        cyclic=features.cyclic and not confounders,
        rates=[] if confounders else [GroupRates(group, *_NO_RATES) for group in features.rates],
        time=config.data.time if features.calendar and not confounders else None,
        time_zone=config.data.time_zone,
        rows=int(train.sum()),
        na_is_missing=config.data.na_is_missing,
    )


def _user_crosses(log: Log, config: Config, categorical: dict[str, Vocabulary]) -> list[list[str]]:
    """One weight for each user's taste in each item attribute, which a few ratings teach better than a network."""
    wanted, user = config.features.user_crosses, config.data.user
    if not (config.data.target.is_rating if wanted is None else wanted) or user not in categorical:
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
    log: Log, name: str, config: Config, train: np.ndarray, shipped: np.ndarray, earlier: Vocabulary | None
) -> Vocabulary:
    features, column = config.features, log.column(name).combine_chunks()
    tokens, codes = column.dictionary, column.indices.to_numpy()
    counts = [np.bincount(codes[rows], minlength=len(tokens)) for rows in (train, shipped)]
    empty = pc.equal(tokens, "").to_numpy(zero_copy_only=False)
    slots, missing = 1, float(counts[1][empty].sum() / counts[1].sum())
    padding, ubiquitous = [], []
    if log.kinds[name] is Kind.LIST:
        lists = pc.split_pattern(tokens, ",")
        entries = convert(pc.list_flatten(lists), Kind.CATEGORY, notation_of(config.data)).dictionary_encode()
        tokens, entry = entries.dictionary, entries.indices.to_numpy()
        sample = ListSample(pa.ListArray.from_arrays(lists.offsets, entries.indices), codes[shipped], tokens)
        if earlier:
            padding = resolve(earlier.padding, tokens)[0]
        elif features.padding and name in features.padding:
            padding = convert(pa.array([features.padding[name]]), Kind.CATEGORY).to_pylist()
        elif padding := sample.padding():
            log.notes.append(f"{padding[0]!r} pads the lists in {name!r}, and is ignored. features.padding sets that.")
        ubiquitous, owner = sample.ubiquitous(), pc.list_parent_indices(lists).to_numpy()
        filled = ~pc.is_in(tokens, pa.array(["", *padding])).to_numpy(zero_copy_only=False)
        lengths = np.bincount(owner, filled[entry], len(lists))[codes[shipped]]
        slots = max(count_slots(lengths, features.max_list_length), earlier.slots if earlier else 1)
        if cut := int((lengths > slots).sum()):
            log.notes.append(
                f"{cut:,} lists in {name!r} are cut to {slots} entries. features.max_list_length sets that."
            )
        counts = [filled * np.bincount(entry, c[owner], len(tokens)) for c in counts]
    if name in features.hashed:
        return Vocabulary([], 0, features.hashed[name], slots, missing, padding=padding)

    old, is_old = resolve(earlier.tokens if earlier else [], tokens)
    table = pa.table({"token": tokens, "train": counts[0], "shipped": counts[1], "code": np.arange(len(tokens))})
    table = table.filter((counts[1] >= features.min_count) & ~is_old)
    table = table.sort_by([("train", "descending"), ("token", "ascending")])
    if earlier and len(table) and len(old) >= features.max_vocabulary:
        log.notes.append(f"{name!r} has reached features.max_vocabulary, so its new values count as unseen.")
    table = table.slice(0, features.max_vocabulary - len(old))
    trained = table["code"].to_numpy()[table["train"].to_numpy() >= features.min_count]
    unseen = 0.0
    if log.kinds[name] is Kind.CATEGORY:
        seen = is_old | empty
        seen[trained] = True
        unseen = float(1 - seen[codes[log.validation & ~log.candidate]].mean())
    known = old + table["token"].to_pylist()
    places = [known.index(token) for token in ubiquitous if token in known]
    return Vocabulary(known, len(old) + len(trained), 0, slots, missing, unseen, padding, sorted(places))


def _fit_scale(values: np.ndarray) -> Scale:
    finite = np.sort(values[np.isfinite(values)]).astype(np.float64).clip(-LARGEST, LARGEST)
    missing = float(np.isnan(values).mean())
    if not len(finite):
        finite = np.zeros(1)
    shares = np.r_[0.05, 0.5, 0.95, np.linspace(0, 1, QUANTILES + 1)]
    low, center, high, *quantiles = finite[np.maximum(np.ceil(shares * len(finite)).astype(int) - 1, 0)].tolist()
    # A column that is nearly always one value takes its spread from the other values.
    spread = high - low or (np.median(np.abs(finite[finite != center] - center)) if finite[0] < finite[-1] else 1.0)
    return Scale(quantiles, center, float(max(spread, 1e-30)), missing)
