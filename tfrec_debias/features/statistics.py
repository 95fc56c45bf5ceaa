"""What the encoder knows about each column, fitted once on training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from tfrec_debias.data.tables.drift import Profile
from tfrec_debias.features.tokens import conceal

QUANTILES = 64
UNSEEN_GROUP = -1  # the key of any group with an out-of-vocabulary member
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
class Distribution:
    """The distribution of one numeric column."""

    quantiles: list[float]
    center: float
    spread: float
    missing: float  # the share of rows


@dataclass(frozen=True)
class Ordered:
    """One sequence. Its vocabulary is that of the categorical feature that it `shares`."""

    shares: str
    slots: int
    missing: float  # the share of rows
    padding: list[str]  # the entries that stand for none


@dataclass(frozen=True)
class Projection:
    """One vector's components are ((vector - center) / spread) @ axes."""

    center: list[float]
    spread: list[float]
    axes: list[list[float]]
    missing: float  # the share of rows


@dataclass(frozen=True)
class TargetEncoding:
    """The logit of the label rate for each group in `keys`. One more logit, the last, is for any other group."""

    columns: list[str]
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    logits: np.ndarray = field(default_factory=lambda: np.zeros(1))


@dataclass(frozen=True)
class Statistics:
    categorical: dict[str, Vocabulary]
    multi_valued: dict[str, Vocabulary]
    numeric: dict[str, Distribution]
    calendar: list[str]
    cyclic: bool
    crosses: list[list[str]]
    target_encodings: list[TargetEncoding]
    time: str | None
    time_zone: str
    rows: int
    growing_crosses: tuple[int, ...] = ()  # those that a warm start keeps free of hashing, whatever `rows` is
    na_is_missing: bool = False
    sequences: dict[str, Ordered] = field(default_factory=dict)
    vectors: dict[str, Projection] = field(default_factory=dict)

    @property
    def vector_lengths(self) -> dict[str, int]:
        return {name: len(projection.center) for name, projection in self.vectors.items()}

    def to_json(self) -> dict[str, Any]:
        groups = {group: {name: vars(each) for name, each in getattr(self, group).items()} for group in _GROUPS}
        rates = [[each.columns, each.keys.tolist(), each.logits.tolist()] for each in self.target_encodings]
        return (
            {key: value for key, value in vars(self).items() if key != "target_encodings"} | groups | {"rates": rates}
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        parts: dict[str, Any] = {
            group: {name: kind(**each) for name, each in stored.get(group, {}).items()}
            for group, kind in _GROUPS.items()
        }
        parts["target_encodings"] = [TargetEncoding(names, *map(np.array, table)) for names, *table in stored["rates"]]
        return cls(**{key: value for key, value in stored.items() if key != "rates"} | parts)

    def without_tokens(self) -> Self:
        """Returns a copy for storing, in which a placeholder with its fingerprint replaces every category."""
        categorical, multi_valued = (
            {name: replace(v, tokens=conceal(v.tokens), padding=conceal(v.padding)) for name, v in group.items()}
            for group in (self.categorical, self.multi_valued)
        )
        sequences = {name: replace(each, padding=conceal(each.padding)) for name, each in self.sequences.items()}
        return replace(self, categorical=categorical, multi_valued=multi_valued, sequences=sequences)

    def profiles(self) -> dict[str, Profile]:
        """Describes each feature for the drift check. The categorical features come first, in their order."""
        return {
            **{name: Profile(missing=v.missing, unseen=v.unseen) for name, v in self.categorical.items()},
            **{name: Profile(missing=v.missing) for name, v in self.multi_valued.items()},
            **{name: Profile(missing=each.missing) for name, each in self.sequences.items()},
            **{name: Profile(missing=each.missing) for name, each in self.vectors.items()},
            **{
                name: Profile(missing=s.missing, usual=(s.quantiles[1], s.quantiles[-2]))
                for name, s in self.numeric.items()
            },
        }

    def without_label_rates(self) -> Self:
        """Returns a copy with empty target encodings. A later run fills them again from the stored tallies."""
        return replace(self, target_encodings=[TargetEncoding(each.columns) for each in self.target_encodings])


_GROUPS = {
    "categorical": Vocabulary,
    "multi_valued": Vocabulary,
    "numeric": Distribution,
    "sequences": Ordered,
    "vectors": Projection,
}
