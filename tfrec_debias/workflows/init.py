"""Guesses a config from the first rows of a table."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from tfrec_debias.data.cells.guesses import evident_kind
from tfrec_debias.data.cells.kinds import BadValueError, Kind, Notation, convert
from tfrec_debias.data.files.sources import Source
from tfrec_debias.errors import InputError

_ROLE_WORDS = {
    "click": "click clicked clicks clk",
    "conversion": "conversion conversions converted convert ordered order purchase purchased buy bought booked booking "
    "paid pay install installed like liked subscribed applied apply signup label target y",
    "shown": "shown exposed displayed impressed impression",
    "time": "ts timestamp time datetime date dt day at",
    "user": "user userid uid customer member visitor buyer shopper guest seeker viewer device",
    "item": "item itemid product shop restaurant video ad adgroup movie sku listing article song hotel "
    "job offer property",
}
_FILLER = {"is", "was", "has", "did", "id", "ms", "event", "flag"}
_POSITION = {"position", "pos", "slot", "rank"}
_QUANTITY = {"years", "days", "nights", "age", "count", "num", "km", "miles", "distance", "price", "stars"}
_SCORE = {"score", "pred", "prediction", "ctr", "cvr"}
_OF_A_MODEL = {"old", "prod", "production", "model", "baseline", "predicted"}
_IF_NOT_FOUND = {
    "click": "without it, every row counts as rated",
    "conversion": "without it, the model predicts clicks only",
    "user": "without it, there are no metrics or intervals by user",
}
_AFTER_THE_CLICK = {"revenue", "gmv", "dwell", "hate", "dislike", "stay", "play", "watch", "nonclk"}
_NOT_FEATURES = {"true", "blocked", "propensity", "pctr", "pcvr"}


@dataclass(frozen=True, eq=False)
class _Column:
    name: str
    values: pa.Array  # as categories
    kind: Kind
    distinct: int

    @property
    def words(self) -> set[str]:
        return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).lower()))

    @property
    def is_set(self) -> pa.Array:
        return convert(self.values, Kind.FLAG).fill_null(False)

    def reads_as(self, kind: Kind) -> bool:
        try:
            convert(self.values, kind)
        except BadValueError:
            return False
        return True


def guess_config(table: Path, out: Path, encoding: str = "utf-8") -> str:
    """Returns the guessed config as YAML text, with paths relative to `out`."""
    source = Source(table, encoding=encoding)
    batch = next(source.batches([name for name in source.columns if name]), None)
    if batch is None:
        raise source.no_rows_error()
    columns = [column for name in batch.table.column_names if (column := _describe(name, batch.table[name]))]
    roles = _roles(columns)
    if not ({"click", "conversion"} & set(roles)):
        flags = [column.name for column in columns if column.distinct == 2 and column.reads_as(Kind.FLAG)]
        if not flags:
            raise InputError(
                f"{source.name} has no column of 0 and 1 to take as a label. Write a config with data.derive."
            )
        roles["click"] = next(column for column in columns if column.name == flags[-1])
    if "click" not in roles and not {"user", "item"} <= set(roles):
        roles["click"] = roles.pop("conversion")  # with no pairs to form, it is a plain label of shown rows

    features: dict[str, list[str]] = {"categorical": [], "numeric": [], "multi_valued": [], "propensity_only": []}
    left_out = {}
    for column in columns:
        if not any(column is roles.get(role) for role in ("click", "conversion", "shown", "time")):
            if reason := _reason_to_leave_out(column, roles):
                left_out[column.name] = reason
            else:
                features[_feature_kind(column, roles)].append(column.name)
    if "time" in roles and _count_hours(roles["time"]) > 24 and not {"hour", "weekday"} & set(source.columns):
        features["calendar"] = ["hour"]

    lines = [
        f"# Guessed from the first {len(batch.table):,} rows. Check the labels, and remove any feature",
        "# that is known only after the click.",
        "data:",
    ]
    lines += [_entry("train", os.path.relpath(table, out.absolute().parent))]
    if encoding != "utf-8":
        lines.append(_entry("encoding", encoding))
    lines += [_entry(role, column.name) for role, column in roles.items()]
    lines += [f"  # {role}: COLUMN   # not found; {loss}" for role, loss in _IF_NOT_FOUND.items() if role not in roles]
    lines += [
        "  # blocked: distance_km > 10   # if you know the rule; otherwise it is found from the data",
        "features:",
    ]
    lines += [_entry(kind, names) for kind, names in features.items() if names]
    lines += [f"  # left out: {name!r} {reason}" for name, reason in left_out.items()]
    return "\n".join([*lines, ""])


def _describe(name: str, column: pa.ChunkedArray) -> _Column | None:
    try:
        kind = evident_kind(column) or Kind.NUMBER
        notation = Notation(na_is_missing=kind not in (Kind.CATEGORY, Kind.LIST))
        values = convert(column, Kind.LIST if kind is Kind.LIST else Kind.CATEGORY, notation)
    except BadValueError:
        return None
    return _Column(name, values.fill_null(""), kind, len(values.unique()))


def _count_hours(time: _Column) -> int:
    return len(pc.unique(pc.cast(pc.divide(convert(time.values, Kind.TIME), 3600), "int64", safe=False)))


def _roles(columns: list[_Column]) -> dict[str, _Column]:
    def fits(role: str, column: _Column) -> bool:
        if role == "time":
            large = column.kind is Kind.NUMBER and (pc.min(convert(column.values, Kind.NUMBER)).as_py() or 0) > 1e7
            return (
                (column.kind is Kind.TIME or large)
                and column.reads_as(Kind.TIME)
                and "" not in column.values.unique().tolist()
            )
        if role in ("user", "item"):
            if "device" in column.words and "id" not in column.words:  # a kind of device, and no person
                return False
            return column.distinct > 2 and not (column.words - _FILLER - set(_ROLE_WORDS[role].split()))
        # A label must vary, but every row may have been shown.
        return (column.distinct > 1 or role == "shown") and column.reads_as(Kind.FLAG)

    roles: dict[str, _Column] = {}
    for role, words in _ROLE_WORDS.items():
        named = [c for c in columns if c.words & set(words.split()) and c not in roles.values() and fits(role, c)]
        if named:
            roles[role] = min(named, key=lambda c: -c.distinct if role == "time" else len(c.words - _FILLER))
    if "conversion" in roles and "click" not in roles:
        flags = [c for c in columns if c not in roles.values() and fits("click", c)]
        if click := _step_before(roles["conversion"], flags):
            roles["click"] = click
    return roles


def _step_before(conversion: _Column, flags: list[_Column]) -> _Column | None:
    """Finds an unnamed click: the rarest flag that every conversion has, unless chance can explain that."""
    converted = conversion.is_set
    steps = [
        flag
        for flag in flags
        if not flag.is_set.filter(converted).false_count
        and flag.is_set.true_count > converted.true_count
        and (flag.is_set.true_count / len(converted)) ** converted.true_count < 1e-3
    ]
    return min(steps, key=lambda flag: flag.is_set.true_count, default=None)


def _reason_to_leave_out(column: _Column, roles: dict[str, _Column]) -> str | None:
    rows = len(column.values)
    if column is roles.get("user") or column is roles.get("item"):
        return None
    if column.distinct == 1:
        return "has one value"
    if column.kind is Kind.TIME or (column.words & {"ts", "timestamp", "date"} and column.reads_as(Kind.TIME)):
        return "is a time"
    if column.words & (_AFTER_THE_CLICK | _NOT_FEATURES) or _follows_a_label(column, roles):
        return "looks like an outcome"
    if column.words & _SCORE and column.words & _OF_A_MODEL:
        return "looks like another model's score, for `evaluate --against`"
    is_counter = column.words & {"id", "index", "unnamed"} or column.kind is not Kind.NUMBER
    return "is different on every row" if is_counter and column.distinct > max(0.95 * rows, 20) else None


def _follows_a_label(column: _Column, roles: dict[str, _Column]) -> bool:
    """Whether it keeps one value nearly whenever a label is 0, and often has another when it is 1."""
    for role in ("click", "conversion"):
        if role in roles:
            positive = roles[role].is_set
            counts = column.values.filter(pc.invert(positive)).value_counts()
            if len(counts) and positive.true_count:
                usual = counts[pc.index(counts.field("counts"), pc.max(counts.field("counts"))).as_py()]
                unusual_if_not = 1 - usual["counts"].as_py() / positive.false_count
                unusual_if_so = (
                    pc.not_equal(column.values.filter(positive), usual["values"]).true_count / positive.true_count
                )
                if unusual_if_not < 0.01 and unusual_if_so > 4 * unusual_if_not + 3 / positive.true_count:
                    return True
    return False


def _feature_kind(column: _Column, roles: dict[str, _Column]) -> str:
    if column.words & _POSITION and "conversion" in roles and len(column.words) <= 2:
        return "propensity_only"
    if column.kind is Kind.LIST:
        return "multi_valued"
    if column.kind is not Kind.NUMBER:
        entries = pc.list_flatten(pc.split_pattern(column.values.unique(), ","))
        return "multi_valued" if len(entries.unique()) < column.distinct else "categorical"
    whole = not pc.any(pc.match_substring(column.values.unique(), ".")).as_py()
    is_id = (
        column.words & {"id", "code", "type", "category", "zip"}
        or column.name.lower().endswith("id")
        or column in roles.values()
    )
    # As a category, a quantity has no trend to follow into the blocked region.
    is_level = column.distinct <= 24 and not column.words & _QUANTITY
    return "categorical" if whole and (is_id or is_level) else "numeric"


def _entry(key: str, value: str | list[str]) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=10**9).strip()
    return f"  {key}: {text[1:-1]}"
