"""Taobao's Ali_Display_Ad_Click (Alibaba), from its four original files to the stacking paper's two tables."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tfrec_debias.config import Config
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.columns import require
from tfrec_debias.data.kinds import Kind
from tfrec_debias.data.reader import Rows
from tfrec_debias.data.writing import write_table
from tfrec_debias.datasets.files import find, scan, whole_numbers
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
_HISTORY_DAYS, _MOST_DAYS, _BATCH_ROWS = 22, 31, 1 << 20


def load_taobao(folder: str | PathLike[str], out: str | PathLike[str], *, drop_missing: bool = False) -> Config:
    """Writes `train.parquet`, and the last day as `test.parquet`, into `out`, and returns a config for them.

    `beh_*` count a user's actions before the impression's day, from 22 days before the log's first.
    `drop_missing` drops the rows without a brand or a whole profile, as the paper does.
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

    def batches(rows: np.ndarray) -> Iterator[pa.Table]:
        for part in np.array_split(rows, len(rows) // _BATCH_ROWS + 1):
            table = log.take(part)
            columns = dict(zip(table.column_names, table.columns, strict=True))
            for key, (index, side) in sides.items():
                place = index.get_indexer(table[key].to_numpy())
                columns |= {name: side[name].take(pa.array(place, mask=place < 0)) for name in side.column_names}
            own = counts[user[part], day[part] - first_day]
            table = pa.table(columns | dict(zip(BEHAVIOUR, [*own.T, own.sum(axis=1, dtype=np.int32)], strict=True)))
            for name in ["brand", *PROFILE] if drop_missing else []:
                table = table.filter(table[name].is_valid())
            yield table

    schema, is_test = next(batches(np.zeros(0, int))).schema, day == day.max()
    train, test = Path(out) / "train.parquet", Path(out) / "test.parquet"
    for path, rows in ((train, ~is_test), (test, is_test)):
        write_table(path, schema, batches(np.flatnonzero(rows)))
    return to_config(train, {**COLUMNS, "test": test, "method": "stack"})


def _day(seconds: np.ndarray) -> np.ndarray:
    """In UTC+8. Cut in UTC, the log would seem to have a ninth day."""
    return (seconds + 8 * 3600) // 86_400


def _read(path: Path, keys: list[str], text: list[str], optional: tuple[str, ...] = ()) -> pa.Table:
    def convert(rows: Rows, name: str) -> pa.Array:
        if name in text:
            return rows.get(name, Kind.CATEGORY).dictionary_encode()
        return rows.get(name, Kind.NUMBER) if name == "price" else whole_numbers(rows, name, required=name in keys)

    names = [*keys, *text, *optional]
    parts = [pa.table({name: convert(rows, name) for name in names}) for rows in scan(path, names)]
    return pa.concat_tables(parts).combine_chunks()


def _side(path: Path, key: str, names: list[str]) -> tuple[pd.Index, pa.Table]:
    table = _read(path, [key], [], tuple(names))
    if not (index := pd.Index(table[key].to_numpy())).is_unique:
        raise InputError(f"{path} holds the {key} {index[index.duplicated()][0]} twice.")
    return index, table.select(names)


def _count_actions(path: Path, users: pd.Index, first_day: int, days: int) -> np.ndarray:
    """[users, days, actions]: how many came before that day. The log's stray years fall outside the window."""
    counts = np.zeros((len(users), days, len(ACTIONS)), np.int32)
    for rows in scan(path, ["user", "time_stamp", "btag"]):
        user, seconds = (whole_numbers(rows, name).to_numpy() for name in ("user", "time_stamp"))
        action = pc.index_in(rows.get("btag", Kind.CATEGORY), pa.array(ACTIONS)).fill_null(-1).to_numpy()
        require(rows, "btag", action >= 0, f"is none of {', '.join(ACTIONS)}.")
        user, known_from = users.get_indexer(pd.Index(user)), _day(seconds) + 1 - first_day
        kept = (user >= 0) & (known_from > -_HISTORY_DAYS) & (known_from < days)
        cells = (user * days + known_from.clip(0)) * len(ACTIONS) + action
        np.add.at(counts.reshape(-1), cells[kept], np.int32(1))
    return counts.cumsum(axis=1, dtype=np.int32)
