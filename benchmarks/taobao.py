"""Loading and features on made-up files in Taobao's format: python benchmarks/taobao.py [--share 0.1 --pandas]"""

import argparse
import time
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from measure import alone

from tfrec_debias.datasets.taobao import ACTIONS, AD, BEHAVIOUR, PROFILE, load_taobao

IMPRESSIONS, BEHAVIOURS, USERS, ADS = 26_600_000, 723_000_000, 1_140_000, 850_000
MIDNIGHT, DAY, CHUNK = 1_494_000_000, 86_400, 5_000_000


def make_files(folder: Path, share: float) -> None:
    random, users, ads = np.random.default_rng(0), int(USERS * share), int(ADS * share)

    def skewed(size: int, count: int) -> np.ndarray:
        return (size * random.random(count) ** 3).astype(int) * 7919 % size + 1

    def gappy(size: int, count: int, missing: float) -> pa.Array:
        return pa.array(random.integers(size, size=count), mask=random.random(count) < missing)

    def write(name: str, columns: dict, copies: int = 1) -> None:
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(
            pa.table(columns), text, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        )
        with (folder / name).open("wb") as file:
            file.writelines([",".join(columns).encode() + b"\n", *[text.getvalue()] * copies])

    count = int(IMPRESSIONS * share)
    clicked = (random.random(count) < 0.05).astype(np.int8)
    log = {"user": skewed(users, count), "time_stamp": MIDNIGHT + random.integers(8 * DAY, size=count)}
    log["adgroup_id"] = skewed(ads, count)
    log["pid"] = pa.array(["430548_1007", "430539_1007"]).take(random.integers(2, size=count))
    write("raw_sample.csv", log | {"nonclk": 1 - clicked, "clk": clicked})

    sizes = zip(AD, (6_800, ads // 2, ads // 3, ads // 8), (0, 0, 0, 0.3), strict=True)
    described = {name: gappy(size, ads, missing) for name, size, missing in sizes}
    described["brand"] = described["brand"].cast(pa.string()).fill_null("NULL")
    prices = random.lognormal(5, 1.5, ads).round(2)
    write("ad_feature.csv", {"adgroup_id": np.arange(1, ads + 1), **described, "price": prices})

    known = np.flatnonzero(random.random(users) < 0.93) + 1
    sizes = zip(PROFILE, (97, 13, 2, 7, 3, 3, 2, 4), (0, 0, 0, 0, 0.45, 0, 0, 0.25), strict=True)
    write("user_profile.csv", {"userid": known, **{name: gappy(size, len(known), gaps) for name, size, gaps in sizes}})

    # One block of rows is repeated, which is quick to write and no quicker to read.
    copies = max(round(BEHAVIOURS * share / CHUNK), 1)
    count = int(BEHAVIOURS * share / copies)
    log = {"user": skewed(users, count), "time_stamp": MIDNIGHT + random.integers(-14 * DAY, 8 * DAY, size=count)}
    log["btag"] = pa.array(ACTIONS).take(random.choice(4, count, p=[0.95, 0.025, 0.0125, 0.0125]))
    write("behavior_log.csv", log | {"cate": skewed(12_000, count), "brand": skewed(460_000, count)}, copies)


def ours(folder: Path, drop_missing: bool):
    config = load_taobao(folder, folder, drop_missing=drop_missing)
    yield "loading"
    from tfrec_debias.features.table import encode_config

    yield "importing TensorFlow"
    encode_config(config, folder).close()
    yield "features"


def with_pandas(folder: Path, drop_missing: bool):
    """The stacking paper's section 3.1, with its chunks of 5 million rows, and without writing anything."""
    ads, profiles = pd.read_csv(folder / "ad_feature.csv"), pd.read_csv(folder / "user_profile.csv")
    actions = pd.read_csv(folder / "behavior_log.csv", usecols=["user", "btag"], chunksize=CHUNK)
    counts = pd.concat(chunk.groupby(["user", "btag"]).size() for chunk in actions).groupby(level=[0, 1]).sum()
    counts = counts.unstack(fill_value=0).assign(total=lambda table: table.sum(axis=1)).add_prefix("beh_")
    parts = []
    for chunk in pd.read_csv(folder / "raw_sample.csv", chunksize=CHUNK):
        chunk = chunk.merge(ads, "left", "adgroup_id").merge(profiles, "left", left_on="user", right_on="userid")
        chunk = chunk.join(counts, on="user").fillna(dict.fromkeys(BEHAVIOUR, 0))
        parts.append(chunk.dropna(subset=["brand", *PROFILE]) if drop_missing else chunk)
    log = pd.concat(parts, ignore_index=True)
    yield "loading"

    local = pd.to_datetime(log["time_stamp"] + 8 * 3600, unit="s").dt
    for name, period in (("hour", 24), ("weekday", 7)):
        log[name] = getattr(local, name)
        log[f"{name}_sin"], log[f"{name}_cos"] = (wave(2 * np.pi * log[name] / period) for wave in (np.sin, np.cos))
    categorical = ["user", "adgroup_id", "pid", *AD, *PROFILE, "hour", "weekday"]
    for name in categorical:
        log[name] = pd.factorize(log[name])[0]
    train = log[log["time_stamp"] < MIDNIGHT + 7 * DAY]

    def ctr_diff(pair: tuple[str, str]) -> float:
        groups = train.groupby(list(pair))["clk"].agg(["mean", "count"])
        return np.ptp(np.append(groups["mean"][groups["count"] >= 100], train["clk"].mean()))

    for pair in sorted(combinations(categorical, 2), key=ctr_diff)[-7:]:
        log["_".join(pair)] = log.groupby(list(pair)).ngroup()
    for name in ("user", "cate_id", "adgroup_id", "pid"):
        groups = train.groupby([name, "hour"])["clk"].agg(["sum", "count"])
        log = log.join(((groups["sum"] + 1) / (groups["count"] + 3)).rename(f"{name}_hour_ctr"), on=[name, "hour"])
    yield "features"


def timed(recipe, folder: Path, drop_missing: bool) -> str:
    started = time.perf_counter()
    return ", ".join(f"{step} done at {time.perf_counter() - started:.1f} s" for step in recipe(folder, drop_missing))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the full size, which needs 35 GB of disk")
    parser.add_argument("--pandas", action="store_true", help="also time the paper's recipe")
    parser.add_argument("--drop-missing", action="store_true", help="drop rows with gaps, as the paper does")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        alone(make_files, Path(folder), options.share)
        for recipe in [ours, with_pandas] if options.pandas else [ours]:
            marks, peak = alone(timed, recipe, Path(folder), options.drop_missing)
            print(f"{recipe.__name__}: {marks}, peak {peak:.1f} GB", flush=True)
