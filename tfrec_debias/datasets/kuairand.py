"""KuaiRand-Pure (Gao et al., CIKM 2022; Kuaishou; CC BY-SA 4.0), and a blocking protocol on it."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from tfrec_debias.config.paths import local_path
from tfrec_debias.data.files.sources import connect
from tfrec_debias.datasets.histories import build_histories
from tfrec_debias.errors import InputError

FIRST_TEST_DATE = 20220505
BLOCKING_RULES = {
    1: "duration_ms > 120000 AND onehot_feat0 = 1",
    2: "duration_ms < 60000 AND onehot_feat0 = 0",
    3: "upload_type = 'ShortImport' AND register_days > 730",
    4: "user_active_degree <> 'full_active' AND duration_ms > 60000",
}
COLUMNS: dict[str, Any] = {
    "user": "user_id",
    "item": "video_id",
    "time": "time_ms",
    "time_zone": "Asia/Shanghai",
    "click": "is_click",
    "conversion": "is_like",
    "categorical": [
        *("user_id", "video_id", "author_id", "tab", "video_type", "upload_type", "music_type"),
        *("user_active_degree", "is_live_streamer", "is_video_author"),
        *(f"onehot_feat{number}" for number in range(12)),
    ],
    "numeric": ["duration_ms", "follow_user_num", "fans_user_num", "friend_user_num", "register_days"],
    "multi_valued": ["tag"],
    "calendar": ["hour"],
}
"""The roles of the columns, as keywords of `fit`. Play time and the other feedback are outcomes."""
BEHAVIOUR = [
    *("user_views", "user_daily_views", "user_recent_views", "video_daily_views"),
    *("user_play", "video_play", "shown_play"),
]
"""The numeric columns of `with_behaviour`."""
SEQUENCES = {"clicked_videos": "video_id", "skipped_videos": "video_id"}
"""The columns of `with_histories`, as `features.sequence`."""

_DELAY_SECONDS = 60  # a click is a play of some seconds, and so is not known when the video starts
_HOUR, _DAY = 3_600_000, 86_400_000


def load_kuairand(folder: str | PathLike[str]) -> pd.DataFrame:
    """The standard logs in `folder`, joined with the user and video features, in their own order."""
    folder = local_path(folder)
    logs = sorted(folder.glob("log_standard_*_pure.csv*"))
    users, videos = folder / "user_features_pure.csv", folder / "video_features_basic_pure.csv"
    if not (logs and users.is_file() and videos.is_file()):
        raise InputError(f"{folder} must hold log_standard_*_pure.csv, {users.name} and {videos.name}.")
    log = pd.concat(map(pd.read_csv, logs), ignore_index=True)
    log = log.merge(pd.read_csv(users), on="user_id", how="left", validate="many_to_one")
    return log.merge(pd.read_csv(videos, dtype={"tag": str}), on="video_id", how="left", validate="many_to_one")


def with_behaviour(log: pd.DataFrame, *, first_test_date: int = FIRST_TEST_DATE) -> pd.DataFrame:
    """Adds each user's and video's history, as the stacking paper adds Taobao's behaviour log.

    Views are counted up to the start of the row's hour. `play` is the log play time less its tab's mean on that day.
    Since a click is a long play, it comes only from the days before the row's own, and never from the test days.
    """
    order = np.argsort(log["time_ms"].to_numpy(), kind="stable")
    rows = log.take(order).reset_index(drop=True)
    time, known = rows["time_ms"], rows["date"] < first_test_date
    hour, day = time - time % _HOUR, time - (time + 8 * _HOUR) % _DAY
    days = (hour - hour.min()) / _DAY + 1

    def total(key: str, values: pd.Series | int, before: pd.Series) -> pd.Series:
        running = rows[[key]].assign(time=time, total=pd.Series(values, rows.index).groupby(rows[key]).cumsum())
        asked = rows[[key]].assign(time=before)
        return pd.merge_asof(asked, running, on="time", by=key, allow_exact_matches=False)["total"].fillna(0)

    play = rows["play_time_ms"].clip(500, 60_000).transform("log")
    play = (play - play.where(known).groupby([rows["tab"], day]).transform("mean")).where(known, 0)

    def mean_play(key: str, prior_rows: int) -> pd.Series:
        return total(key, play, day) / (total(key, known, day) + prior_rows)

    views, video_play = total("user_id", 1, hour), mean_play("video_id", 12)
    behaviour = {
        "user_views": views,
        "user_daily_views": views / days,
        "user_recent_views": views - total("user_id", 1, hour - _DAY),
        "video_daily_views": total("video_id", 1, hour) / days,
        "user_play": mean_play("user_id", 4),
        "video_play": video_play,
        "shown_play": total("user_id", video_play, hour) / (views + 2),
    }
    places = np.argsort(order)
    return log.assign(**{name: column.to_numpy()[places] for name, column in behaviour.items()})


def with_histories(log: pd.DataFrame, *, length: int = 50) -> pd.DataFrame:
    """Adds the latest videos that the user clicked, and that the user skipped, over a minute before each row."""
    events = log.drop_duplicates(["user_id", "video_id", "time_ms"])
    events = events.assign(clicked_videos=events["is_click"], skipped_videos=1 - events["is_click"])
    options: dict[str, Any] = {"user": "user_id", "time": "time_ms", "length": length, "delay": _DELAY_SECONDS}
    return log.assign(
        **{
            name: build_histories(log, item=item, where=name, events=events, **options)
            for name, item in SEQUENCES.items()
        }
    )


def blocked_protocol(
    log: pd.DataFrame, rule: str, *, first_test_date: int = FIRST_TEST_DATE
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Splits by date, and erases both labels of the training rows that match the SQL `rule`.

    Returns the training rows and the clicked test rows, each with a column `blocked`.
    """
    log = log.drop_duplicates(ignore_index=True)
    with connect() as database:
        matches = database.from_df(log).project(f"coalesce({rule}, false) AS blocked").df()
    log = log.assign(blocked=matches["blocked"])
    train, test = log[log["date"] < first_test_date].copy(), log[log["date"] >= first_test_date]
    train.loc[train["blocked"], ["is_click", "is_like"]] = 0
    return train, test[test["is_click"] == 1]
