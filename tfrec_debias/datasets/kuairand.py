"""KuaiRand-Pure (Gao et al., CIKM 2022; Kuaishou; CC BY-SA 4.0), and a blocking protocol on it."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from tfrec_debias.data.sources import connect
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


def load_kuairand(folder: str | PathLike[str]) -> pd.DataFrame:
    """The standard logs in `folder`, joined with the user and video features, in their own order."""
    folder = Path(folder)
    logs = sorted(folder.glob("log_standard_*_pure.csv*"))
    users, videos = folder / "user_features_pure.csv", folder / "video_features_basic_pure.csv"
    if not (logs and users.is_file() and videos.is_file()):
        raise InputError(f"{folder} must hold log_standard_*_pure.csv, {users.name} and {videos.name}.")
    log = pd.concat(map(pd.read_csv, logs), ignore_index=True)
    log = log.merge(pd.read_csv(users), on="user_id", how="left", validate="many_to_one")
    return log.merge(pd.read_csv(videos, dtype={"tag": str}), on="video_id", how="left", validate="many_to_one")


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
