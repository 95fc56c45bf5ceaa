"""The `data` section."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tfrec_debias.config.paths import Location, as_table
from tfrec_debias.config.section import Section
from tfrec_debias.config.targets import CLICK, CONVERSION, RATING, Target

ALL_PAIRS = "all_pairs"
_TABLES = ("train", "validation", "unbiased_validation", "test", "candidates")
MAX_CONVERSIONS = 16
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _locate(table: Any, info: ValidationInfo) -> Any:
    if isinstance(table, str) and table == ALL_PAIRS and info.field_name == "candidates":
        return table
    if table is None and info.field_name not in ("train", "table"):
        return None
    return as_table(table, (info.context or {}).get("folder", Path.cwd()))


def _describe(table: Any) -> str | None:
    if table is None:
        return None
    return str(table) if isinstance(table, str | Location) else "<DataFrame>"


Table = Annotated[Any, BeforeValidator(_locate), PlainSerializer(_describe, when_used="json")]


def as_list(names: Any) -> Any:
    return [names] if isinstance(names, str) else [] if names is None else names


Names = Annotated[list[str], BeforeValidator(as_list)]
_ESCAPES = {r"\t": "\t", r"\x01": "\x01", r"\001": "\x01"}  # as a shell or YAML's single quotes leave them
Delimiter = Annotated[str, Field(pattern=r'^[^\r\n"]+$'), AfterValidator(lambda mark: _ESCAPES.get(mark, mark))]


class Join(Section):
    table: Table
    """The side table."""
    key: Names = Field(min_length=1)
    """The column, or columns, that both tables hold."""
    as_of: str | None = None
    """Its column that says from when a row holds. A row of the log gets the latest that is not after `data.time`."""
    columns: list[str] | None = None
    """The names of its columns, if it is a text file without a header."""
    delimiter: Delimiter | None = None
    """What stands between its cells, as for `data.delimiter`."""


class DataConfig(Section):
    train: Table
    """The log: a CSV, TSV, Parquet, ORC, JSON Lines or TFRecord file, a glob or a folder; local or in a store."""
    validation: Table = None
    """Rows for early stopping. Without it: the latest rows by `time`, else a seeded sample."""
    validation_share: float = Field(0.1, gt=0, le=0.5)
    """The share of `train` that is held out when there is no `validation` table."""
    unbiased_validation: Table = None
    """Rows that were shown at random. `tune` then chooses on them, without weights; nothing trains on them."""
    test: Table = None
    """Rows that are only ever scored."""
    join: list[Join] = []
    """Left joins, each `{table: FILE, key: COLUMN}`, and `as_of: COLUMN` for dated snapshots."""
    derive: dict[str, str] = {}
    """New columns as SQL expressions over one row, computed in order after the joins."""
    user: str | None = None
    """The user column, for per-user AUC and for candidates."""
    item: str | None = None
    """The item column, for candidates."""
    time: str | None = None
    """The time column: ISO text, YYYYMMDD, or epoch seconds or milliseconds."""
    time_zone: str = "UTC"
    """The zone of `hour` and `weekday`, and of times that state no offset."""
    time_format: str | None = None
    """How times are written if not as above, as in `%d/%m/%Y %H:%M`; or `spreadsheet`, or `epoch`."""
    decimal: Literal[".", ","] = "."
    """The decimal mark of numbers that are stored as text."""
    encoding: str = "utf-8"
    """The encoding of CSV and TSV files, such as `cp1252` or `utf-16`."""
    columns: list[str] | None = None
    """The names of the columns of a text file without a header."""
    delimiter: Delimiter | None = None
    """What stands between the cells of a text file. Without it: a comma, tab, semicolon, bar, `\\x01` or `::`."""
    na_is_missing: bool = False
    """Whether a category `NA`, `N/A` or `None`, in any letter case, is an empty cell, as in the files that R writes."""
    shown: str | None = None
    """A 0/1 column. Without it, every row of `train` was shown."""
    click: str | None = None
    """The click label."""
    conversion: str | Annotated[list[str], Field(max_length=MAX_CONVERSIONS)] | None = None
    """The conversion label; or a list of up to 16, of which all but the first add outputs such as `cvr_saved`."""
    value: str | None = None
    """What the first conversion was worth, or a click if there is none. It adds `value` and `expected_value`."""
    conversion_time: str | None = None
    """When the first conversion arrived. A model of the delay then lets young clicks teach it too."""
    conversion_window: str | None = None
    """How long a conversion may take, as in `2d` or `36h`. Younger clicks train `ctr` only. `0d`: none is late."""
    weight: str | None = None
    """A column of row weights, which multiply the propensity weights. Their scale does not matter."""
    weight_is_count: bool | None = None
    """Whether `weight` counts impressions, which are then read singly. Without it: if the table proves it."""
    copies: Literal["keep", "drop"] | None = None
    """What to do with rows that equal another in features, time and labels. Without it: drop proven copies."""
    propensity: str | None = None
    """A column of logged P(label observed), used in place of the learned one."""
    explored: str | None = None
    """A 0/1 column that marks the rows which were shown at random, whatever the platform's rules said."""
    explore_probability: str | None = None
    """A column with each explored row's chance of being shown, if that was not the same for all."""
    candidates: Table = None
    """Pairs that were never shown; or `all_pairs`, to pair the log's users and items."""
    candidate_rate: float = Field(1.0, gt=0, le=1)
    """The share of all never-shown pairs that the `candidates` table holds."""
    max_candidates: PositiveInt | None = None
    """`all_pairs` samples at most this many. Without it: four for each row, and 100,000 at least."""
    pair_within: str | None = None
    """`all_pairs` pairs only users and items that agree on this column."""
    blocked: str | None = None
    """An SQL condition for the blocked region. Without it, the region is found from the data."""
    before_launch: Literal["keep", "drop"] | None = None
    """Rows of an item that got no click until far later than chance allows. Without it: drop, unless they are most."""
    hide: str | None = None
    """For an experiment: training rows that match this condition lose their labels, and test rows are scored apart."""

    @field_validator("conversion")
    @classmethod
    def _distinct(cls, labels: str | list[str] | None) -> str | list[str] | None:
        if isinstance(labels, list) and len(set(labels)) < len(labels):
            raise ValueError("list each conversion once")
        return next(iter(labels), None) if isinstance(labels, list) and len(labels) < 2 else labels

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            ZoneInfo(zone)
        except ZoneInfoNotFoundError, ValueError, OSError:
            raise ValueError(f"unknown time zone {zone!r}. Use a name such as Asia/Shanghai.") from None
        return zone

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError, ValueError:
            raise ValueError(f"unknown encoding {encoding!r}. Use a name such as cp1252 or utf-16.") from None
        return encoding

    @field_validator("time_format")
    @classmethod
    def _whole_date(cls, written: str | None) -> str | None:
        if written in (None, "spreadsheet", "epoch"):
            return written
        day = datetime(2024, 5, 31, tzinfo=UTC)
        with suppress(ValueError, re.error):
            if written and datetime.strptime(day.strftime(written), written).date() == day.date():
                return written
        raise ValueError(f"{written!r} does not give a year, a month and a day, as %d/%m/%Y does")

    @field_validator("conversion_window")
    @classmethod
    def _duration(cls, window: str | None) -> str | None:
        if window is not None and not re.fullmatch(r"\d{1,9}(\.\d+)? ?[smhdw]", window):
            raise ValueError(f"write a number and one of s, m, h, d and w, as in 2d; got {window!r}")
        return window

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.conversion_window and not (self.time and self.conversion):
            raise ValueError("`conversion_window` needs `time` and `conversion`")
        if self.conversion_time and not (self.time and self.conversion):
            raise ValueError("`conversion_time` needs `time` and `conversion`")
        if self.conversion_time and self.conversion_window:
            raise ValueError("`conversion_time` takes the place of `conversion_window`; set only one of them")
        if not (self.click or self.conversion):
            raise ValueError("name a label column in `click`, in `conversion` or in both")
        if self.click in self.conversions:
            raise ValueError(f"`click` and `conversion` both name {self.click!r}; set only one of them")
        if self.all_pairs and not (self.user and self.item):
            cause = "all_pairs" if self.click else "a conversion label with no click label"
            raise ValueError(f"{cause} needs `user` and `item`, to form the pairs that were not observed")
        if self.weight_is_count and not self.weight:
            raise ValueError("`weight_is_count` needs the column of counts in `weight`")
        if self.explore_probability and not self.explored:
            raise ValueError("`explore_probability` needs `explored`, the column that says which rows were drawn")
        if self.pair_within and not self.all_pairs:
            raise ValueError("`pair_within` applies only to `candidates: all_pairs`")
        if self.candidate_rate != 1 and (self.candidates is None or self.all_pairs):
            raise ValueError("`candidate_rate` describes a `candidates` table, and there is none")
        if self.blocked and self.hide:
            raise ValueError("`blocked` tells the model the region and `hide` keeps it secret; set only one of them")
        return self

    @property
    def tables(self) -> dict[str, Any]:
        """The paths and DataFrames that are given, by key, side tables aside."""
        return {name: table for name in _TABLES if not isinstance(table := getattr(self, name), str | None)}

    @property
    def window_seconds(self) -> float:
        window = self.conversion_window
        return float(window[:-1]) * _SECONDS[window[-1]] if window else 0

    def with_side_tables(self, tables: Iterable[Any]) -> list[Join]:
        """The first joins, each with another table."""
        return [join.model_copy(update={"table": table}) for join, table in zip(self.join, tables, strict=False)]

    @property
    def rule(self) -> str | None:
        """The condition that marks the region in evaluation."""
        return self.blocked or self.hide

    @property
    def conversions(self) -> list[str]:
        return as_list(self.conversion)

    @property
    def outcomes(self) -> list[tuple[str, str]]:
        """The key and the column of all that is known only once a row has been shown, and so cannot be a feature."""
        keys = ("shown", "click", "value", "conversion_time", "explored", "explore_probability")
        named = [(key, column) for key in keys if (column := getattr(self, key))]
        return named + [("conversion", column) for column in self.conversions]

    @property
    def targets(self) -> list[Target]:
        return [self.target, *map(self.target.beside, self.conversions[1:])]

    @property
    def target(self) -> Target:
        """What the model predicts first, which the label columns decide."""
        if self.conversion:
            return (CONVERSION if self.click else RATING).in_column(self.conversions[0])
        return CLICK.in_column(self.click or "")

    @property
    def all_observed(self) -> bool:
        """Whether this is a plain click log, in which every row has its label."""
        return self.target.is_click and self.candidates is None and not (self.shown or self.rule or self.explored)

    @property
    def all_pairs(self) -> bool:
        if self.candidates is None:
            return self.target.is_rating and not (self.shown or self.propensity)
        return isinstance(self.candidates, str)
