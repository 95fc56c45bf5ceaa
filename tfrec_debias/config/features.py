"""The `features` section."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from tfrec_debias.config.data import Names, as_list
from tfrec_debias.config.section import Section

MAX_FEATURES = 5_000


class FeaturesConfig(Section):
    categorical: Names = []
    """Ids and categories."""
    numeric: Names = []
    """Numbers, in any unit and with any skew."""
    multi_valued: Names = []
    """Lists of categories, as list columns or comma-separated text."""
    sequence: dict[str, str] = {}
    """Ordered lists, oldest first, each with the categorical feature of its entries, as `{history: item_id}`."""
    vector: Names = []
    """Lists of numbers of one length, such as a pretrained embedding."""
    crosses: list[Annotated[list[str], Field(min_length=2)]] = []
    """Groups of categorical, calendar or numeric features whose combination gets its own embedding."""
    screened_crosses: NonNegativeInt = 0
    """Add this many crosses: the pairs of features whose groups differ most in their label rate."""
    screening_min_rows: PositiveInt = 100
    """A group of fewer rows does not count in that screening."""
    rates: list[Annotated[Names, Field(min_length=1)]] = []
    """Groups of categorical or calendar features whose past label rate becomes a feature, as `[[user_id, hour]]`."""
    rate_smoothing: tuple[PositiveFloat, PositiveFloat] = (1.0, 3.0)
    """Alpha and beta, in a group's rate (positives + alpha) / (rows + beta)."""
    user_crosses: bool | None = None
    """Cross the user with each small category that varies within users, such as a colour. Without it: for ratings."""
    calendar: Annotated[list[Literal["hour", "weekday"]], BeforeValidator(as_list)] = []
    """`hour`, `weekday` or both, from `data.time`."""
    cyclic: bool = False
    """Add the sine and the cosine of each `calendar` feature."""
    propensity_only: Names = []
    """Columns that confound clicks but are unknown at serving, such as the position."""
    monotone: dict[str, Literal[-1, 1]] = {}
    """Numeric features with which the predicted rate never rises (-1) or never falls (1), as `{distance_km: -1}`."""
    known_in_advance: Names = []
    """Features that are known before a row is shown, although they predict a label so well as to look like a leak."""
    hashed: dict[str, PositiveInt] = {}
    """Categorical or multi-valued features to hash, each with its number of buckets."""
    min_count: PositiveInt = 2
    """A category seen less often than this shares the out-of-vocabulary row."""
    max_vocabulary: PositiveInt = 2_000_000
    """A feature keeps at most this many of its most frequent categories."""
    max_list_length: PositiveInt | None = None
    """A list keeps at most this many entries. Without it: as many as 99% of the lists need, from 32 to 512.
    A sequence keeps its latest 50."""
    vector_components: PositiveInt = 128
    """A vector is projected to at most this many principal components."""
    padding: dict[str, str] | None = None
    """The entry that pads a list, as `{history: 0}`, or `""` for none. Without it, it is found from the data."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.columns or self.calendar):
            raise ValueError("name at least one feature, under `categorical` or `numeric` for instance")
        if len(self.columns) > MAX_FEATURES:
            raise ValueError(f"{len(self.columns):,} features are more than the limit of {MAX_FEATURES:,}")
        for name, count in Counter(self.columns + self.propensity_only + list(self.calendar)).items():
            if count > 1:
                raise ValueError(f"{name!r} is listed {count} times; list each feature once")
        for name in (name for cross in self.crosses for name in cross):
            if name not in (*self.categorical, *self.calendar, *self.numeric):
                raise ValueError(f"the cross uses {name!r}; list it under `categorical` too")
        for name in (name for group in self.rates for name in group):
            if name not in (*self.categorical, *self.calendar):
                raise ValueError(f"a rate is grouped by {name!r}; list it under `categorical` or `calendar` too")
        if self.rate_smoothing[0] >= self.rate_smoothing[1]:
            raise ValueError("in `rate_smoothing`, alpha must be less than beta")
        if self.cyclic and not self.calendar:
            raise ValueError("`cyclic` applies to the `calendar` features, and there is none")
        for name in self.hashed:
            if name in self.sequence:
                raise ValueError(f"{name!r} shares the vocabulary of {self.sequence[name]!r}; hash that instead")
            if name not in self.categorical + self.multi_valued:
                raise ValueError(f"{name!r} is hashed; list it under `categorical` or `multi_valued` too")
        for name in self.monotone:
            if name not in self.numeric:
                raise ValueError(f"{name!r} is `monotone`; list it under `numeric` too")
            if any(name in cross for cross in self.crosses):
                raise ValueError(f"{name!r} is `monotone`, and a cross of it could turn its effect; drop one of them")
        if self.monotone and self.screened_crosses:
            raise ValueError("a screened cross could turn the effect of a `monotone` feature; name the crosses instead")
        for name in self.padding or ():
            if name not in self.listed:
                raise ValueError(f"{name!r} has a `padding`; list it under `multi_valued` or `sequence` too")
        for name, shared in self.sequence.items():
            if shared not in self.categorical:
                raise ValueError(f"the sequence {name!r} holds values of {shared!r}; list that under `categorical` too")
        return self

    @property
    def listed(self) -> list[str]:
        """The columns that hold lists of categories."""
        return [*self.multi_valued, *self.sequence]

    @property
    def embedded(self) -> list[str]:
        return [*self.categorical, *self.calendar, *self.listed]

    @property
    def columns(self) -> list[str]:
        """The columns that the served model reads, time aside."""
        return self.categorical + self.numeric + self.listed + self.vector
