"""Taobao's Ali_Display_Ad_Click (Alibaba), from its four original files to the stacking paper's two tables."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias._threads import in_threads
from tfrec_debias.config import Config
from tfrec_debias.config.keywords import to_config
from tfrec_debias.config.paths import local_path
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.files.writing import write_table
from tfrec_debias.data.tables.columns import require, whole_numbers
from tfrec_debias.data.tables.reader import Rows
from tfrec_debias.datasets.files import find, scan
from tfrec_debias.datasets.histories import build_histories
from tfrec_debias.errors import InputError

AD = ["cate_id", "campaign_id", "customer", "brand"]
PROFILE = [
    *("cms_segid", "cms_group_id", "final_gender_code", "age_level"),
    *("pvalue_level", "shopping_level", "occupation", "new_user_class_level"),
]
ACTIONS = ["pv", "cart", "fav", "buy"]
BEHAVIOUR = [f"beh_{action}" for action in (*ACTIONS, "total")]
COLUMNS: dict[str, Any] = {
    "user": "user",
    "item": "adgroup_id",
    "time": "time_stamp",
    "time_zone": "Asia/Shanghai",
    "click": "clk",
    "categorical": ["user", "adgroup_id", "pid", *AD, *PROFILE],
    "numeric": ["price", *BEHAVIOUR],
    "calendar": ["hour", "weekday"],
    "cyclic": True,
    "rates": [[name, "hour"] for name in ("user", "cate_id", "adgroup_id", "pid")],
    "screened_crosses": 7,
    "exposure": {"of": "pid", "given": ["hour", "cate_id"]},
}
"""The paper's features and weights, as keywords of `fit`."""

_FILES = ["raw_sample.csv", "ad_feature.csv", "user_profile.csv", "behavior_log.csv"]
_HISTORY_DAYS, _MOST_DAYS, _MOST_LISTED_ID, _BATCH_ROWS = 22, 31, 10_000_000, 1 << 18

Locate = Callable[[np.ndarray], np.ndarray]
"""Gives each id's place, or -1."""


def load_taobao(
    folder: str | PathLike[str], out: str | PathLike[str], *, drop_missing: bool = False, history: int = 0
) -> Config:
    """Writes `train.parquet`, and the last day as `test.parquet`, into `out`, and returns a config for them.

    `beh_*` count a user's actions before the impression's day, from 22 days before the log's first.
    `drop_missing` drops the rows without a brand or a whole profile, as the paper does.
    `history` adds the sequence `clicked_cates`: the categories of that many ads that the user clicked last, over an
    hour before the impression, since the log does not say how long after an impression its click came.
    """
    impressions, ads, profiles, actions = find(folder, _FILES)
    log = _read(impressions, ["user", "adgroup_id", "time_stamp", "clk"], text=["pid"])
    sides = {"adgroup_id": _side(ads, "adgroup_id", [*AD, "price"]), "user": _side(profiles, "userid", PROFILE)}
    day = _day(log["time_stamp"].to_numpy())
    first_day, days = int(day.min()), int(np.ptp(day)) + 1
    if not 2 <= days <= _MOST_DAYS:
        raise InputError(f"{impressions} must span 2 to {_MOST_DAYS} days, in epoch seconds, and spans {days:,}.")
    user, users = pd.factorize(log["user"].to_numpy())
    counts = _count_actions(actions, pd.Index(users), first_day, days)

    if history:
        log = log.append_column("clicked_cates", _clicked_categories(log, *sides["adgroup_id"], history))

    def joined(rows: np.ndarray) -> pa.Table:
        table = log.take(rows)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        for key, (locate, side) in sides.items():
            place = locate(table[key].to_numpy())
            columns |= zip(side.column_names, side.take(pa.array(place, mask=place < 0)).columns, strict=True)
        own = counts[user[rows], day[rows] - first_day]
        return pa.table(columns | dict(zip(BEHAVIOUR, [*own.T, own.sum(axis=1, dtype=np.int32)], strict=True)))

    kept = np.ones(len(log), bool)
    for key, names in {"adgroup_id": ["brand"], "user": PROFILE}.items() if drop_missing else ():
        locate, side = sides[key]
        whole = side.select(names).to_pandas().notna().all(axis=1)
        kept &= np.append(whole, False)[locate(log[key].to_numpy())]
    train, test = (local_path(out) / name for name in ("train.parquet", "test.parquet"))
    for path, chosen in ((train, day < day.max()), (test, day == day.max())):
        rows = np.flatnonzero(chosen & kept)
        parts = np.array_split(rows, len(rows) // _BATCH_ROWS + 1)
        write_table(path, joined(rows[:0]).schema, in_threads(joined, parts))
    sequence = {"clicked_cates": "cate_id"} if history else {}
    return to_config(train, {**COLUMNS, "sequence": sequence, "test": test, "method": "stack"})


def _clicked_categories(log: pa.Table, locate: Locate, ads: pa.Table, length: int) -> pa.Array:
    rows = log.select(["user", "time_stamp", "clk"]).to_pandas()
    place = locate(log["adgroup_id"].to_numpy())
    rows["cate_id"] = ads["cate_id"].take(pa.array(place, mask=place < 0)).to_pandas()
    names = {"user": "user", "item": "cate_id", "time": "time_stamp"}
    return pa.array(build_histories(rows, **names, events=rows.query("clk == 1"), length=length, delay=3600))


def _day(seconds: np.ndarray) -> np.ndarray:
    """In UTC+8. Cut in UTC, the log would seem to have a ninth day."""
    return (seconds + 8 * 3600) // 86_400


def _read(path: Path, keys: list[str], text: list[str], optional: tuple[str, ...] = ()) -> pa.Table:
    def convert(rows: Rows, name: str) -> pa.Array:
        if name in text:
            return rows.get(name, Kind.CATEGORY).dictionary_encode()
        if name in keys:
            return pa.array(whole_numbers(rows, name))
        return rows.get(name, Kind.NUMBER if name == "price" else Kind.INTEGER)

    names = [*keys, *text, *optional]
    parts = [pa.table({name: convert(rows, name) for name in names}) for rows in scan(path, names)]
    return pa.concat_tables(parts).combine_chunks()


def _side(path: Path, key: str, names: list[str]) -> tuple[Locate, pa.Table]:
    table = _read(path, [key], [], tuple(names))
    if not (index := pd.Index(table[key].to_numpy())).is_unique:
        raise InputError(f"{path} holds the {key} {index[index.duplicated()][0]} twice.")
    return _locator(index), table.select(names)


def _locator(ids: pd.Index) -> Locate:
    """Taobao numbers its ids from 1, and an array finds those several times faster than a hash table."""
    if ids.min() < 1 or ids.max() > _MOST_LISTED_ID:
        return lambda wanted: ids.get_indexer(pd.Index(wanted))
    places = np.full(ids.max() + 2, -1, np.int32)
    places[ids] = np.arange(len(ids))
    return lambda wanted: places.take(wanted, mode="clip")


def _count_actions(path: Path, users: pd.Index, first_day: int, days: int) -> np.ndarray:
    """[users, days, actions]: how many came before that day. The log's stray years fall outside the window."""
    counts, locate = np.zeros((len(users), days, len(ACTIONS)), np.int32), _locator(users)
    for rows in scan(path, ["user", "time_stamp", "btag"]):
        action = pc.index_in(rows.get("btag", Kind.CATEGORY), pa.array(ACTIONS)).fill_null(-1).to_numpy()
        require(rows, "btag", action >= 0, f"is none of {', '.join(ACTIONS)}.")
        user, known_from = locate(whole_numbers(rows, "user")), _day(whole_numbers(rows, "time_stamp")) + 1 - first_day
        kept = (user >= 0) & (known_from > -_HISTORY_DAYS) & (known_from < days)
        cells = (user * np.int64(days) + known_from.clip(0)) * len(ACTIONS) + action
        np.add.at(counts.reshape(-1), cells[kept], np.int32(1))
    return counts.cumsum(axis=1, dtype=np.int32)
