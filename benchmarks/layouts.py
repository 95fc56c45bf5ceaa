"""Made-up logs in the layouts of public data sets, each with the config that knowing its truth would give."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

START = pd.Timestamp("2014-10-21")


@dataclass(frozen=True)
class Layout:
    """`answers` are those to the questions that `init` has to ask."""

    tables: list[Path]
    data: dict[str, Any]
    features: dict[str, Any]
    answers: list[str] = field(default_factory=list)


class World:
    """Draws columns, and adds up their effects on the logit."""

    def __init__(self, rows: int, seed: int) -> None:
        self.rows, self.random, self.logit = rows, np.random.default_rng(seed), np.zeros(rows)

    def codes(self, levels: int, effect: float, *, spread: int = 1) -> np.ndarray:
        """Whole numbers from 1 that stand for categories, some far more frequent than others."""
        chance = self.random.permutation(1 / np.arange(3, levels + 3))
        level = self.random.choice(levels, self.rows, p=chance / chance.sum())
        self.logit += self.random.normal(0, effect, levels)[level]
        return np.sort(self.random.choice(levels * spread, levels, replace=False))[level] + 1

    def hexes(self, levels: int, effect: float) -> list[str]:
        return [f"{code * 2_654_435_761 % 2**32:08x}" for code in self.codes(levels, effect).tolist()]

    def counts(self, effect: float) -> pd.Series:
        log = self.random.normal(2, 1.5, self.rows)
        self.logit += effect * (log - 2) / 1.5
        return pd.Series(np.exp(log).astype(int), dtype="Int64").mask(self.random.random(self.rows) < 0.1)

    def label(self, offset: float) -> np.ndarray:
        return (self.random.random(self.rows) < expit(self.logit - self.logit.mean() + offset)).astype(int)

    def times(self) -> pd.DatetimeIndex:
        return START + pd.to_timedelta(np.sort(self.random.integers(8 * 86_400, size=self.rows)), "s")


def criteo(folder: Path, world: World) -> Layout:
    counts = {f"c{2 + n}": world.counts(0.4 * (n % 2)) for n in range(13)}
    hexes = {f"c{15 + n}": world.hexes([5, 60, 900][n % 3], 0.25) for n in range(26)}
    log = pd.DataFrame({"c1": world.label(-1.2), **counts, **hexes})
    log.to_csv(path := folder / "train.txt", sep="\t", header=False, index=False)
    features = {"numeric": [*counts], "categorical": [*hexes]}
    return Layout([path], {"columns": [*log], "click": "c1"}, features, ["data.click=c1"])


def avazu(folder: Path, world: World) -> Layout:
    columns = {"C1": world.codes(7, 0.2) + 1000, "banner_pos": world.codes(5, 0.2) - 1}
    columns |= {name: world.hexes(200, 0.3) for name in ("site_id", "site_domain", "app_id", "device_id", "device_ip")}
    levels = {"device_type": 4, "C14": 600, "C15": 8, "C17": 150, "C19": 45, "C20": 120, "C21": 35}
    columns |= {name: world.codes(count, 0.5, spread=9) for name, count in levels.items()}
    ids, hours = world.random.integers(2**64, size=world.rows, dtype=np.uint64), world.times().strftime("%y%m%d%H")
    log = pd.DataFrame({"id": ids, "click": world.label(-1.8), "hour": hours, **columns})
    log.to_csv(path := folder / "train.gz", index=False)
    data = {"click": "click", "user": "device_id", "time": "hour", "time_format": "%y%m%d%H"}
    return Layout([path], data, {"categorical": [*columns], "calendar": ["hour"]})


def ali_ccp(folder: Path, world: World) -> Layout:
    levels = {"101": 2000, "121": 90, "122": 13, "124": 2, "205": 1500, "206": 300, "207": 800, "216": 400, "301": 3}
    codes = {name: world.codes(count, 0.5) for name, count in levels.items()}
    weights = {name: world.random.random(world.rows).round(5) for name in ("D109_14", "D508")}
    click = world.label(-1.5)
    log = pd.DataFrame({"click": click, "purchase": click * world.label(-2.5), **codes, **weights})
    log.to_csv(path := folder / "ali_ccp_train.csv", index=False)
    features = {"categorical": [*codes], "numeric": [*weights]}
    return Layout([path], {"click": "click", "conversion": "purchase"}, features)


def taobao(folder: Path, world: World) -> Layout:
    of_ads, of_users = World(3_000, world.random.integers(99)), World(4_000, world.random.integers(99, 999))
    levels = {"cate_id": 80, "campaign_id": 900, "customer": 400, "brand": 150}
    ads = pd.DataFrame(
        {"adgroup_id": range(1, 3_001)} | {name: of_ads.codes(n, 0.5, spread=50) for name, n in levels.items()}
    )
    ads = ads.assign(brand=ads["brand"].astype("Int64").mask(ads.index % 4 == 0), price=of_ads.counts(-0.3) + 0.9)
    levels = {"cms_segid": 90, "final_gender_code": 2, "age_level": 7, "occupation": 2, "new_user_class_level ": 4}
    users = pd.DataFrame({"userid": range(1, 4_001)} | {name: of_users.codes(n, 0.3) for name, n in levels.items()})
    ad, user = world.random.integers(3_000, size=world.rows), world.random.integers(4_000, size=world.rows)
    world.logit += of_ads.logit[ad] + of_users.logit[user]
    place, click = np.where(world.codes(2, 0.3) == 1, "430548_1007", "430539_1007"), world.label(-2)
    seconds = world.times().as_unit("s").astype(int)
    log = {
        "user": user + 1,
        "time_stamp": seconds,
        "adgroup_id": ad + 1,
        "pid": place,
        "nonclk": 1 - click,
        "clk": click,
    }
    paths = [folder / f"{name}.csv" for name in ("raw_sample", "ad_feature", "user_profile")]
    for path, table in zip(paths, (pd.DataFrame(log), ads, users[users.index % 14 > 0]), strict=True):
        table.to_csv(path, index=False, na_rep="NULL")
    joins = [{"table": paths[1], "key": "adgroup_id"}, {"table": paths[2], "key": "userid"}]
    data = {"join": joins, "derive": {"userid": '"user"'}, "user": "user", "item": "adgroup_id", "time": "time_stamp"}
    categorical = ["user", "adgroup_id", "pid", *ads.columns[1:-1], *users.columns[1:].str.strip()]
    return Layout(
        paths, data | {"click": "clk"}, {"categorical": categorical, "numeric": ["price"], "calendar": ["hour"]}
    )


def open_bandit(folder: Path, world: World) -> Layout:
    item, position = world.codes(80, 0.7) - 1, world.codes(3, 0.3)
    users = {f"user_feature_{n}": world.hexes(6, 0.4) for n in range(4)}
    affinities = {f"user-item_affinity_{n}": (world.random.random(world.rows) < 0.02) * 1.0 for n in range(10)}
    log = {"timestamp": world.times().tz_localize("UTC"), "item_id": item, "position": position}
    log |= {"click": world.label(-2.5), "propensity_score": np.bincount(item)[item] / world.rows}
    pd.DataFrame(log | users | affinities).to_csv(path := folder / "all.csv")
    data = {"item": "item_id", "time": "timestamp", "click": "click", "propensity": "propensity_score"}
    features = {"categorical": ["item_id", *users, *affinities], "propensity_only": ["position"], "calendar": ["hour"]}
    return Layout([path], data, features)


def movielens(folder: Path, world: World) -> Layout:
    names = np.array(["Action", "Comedy", "Drama", "Horror", "Romance", "Sci-Fi", "Children's", "War"])
    has = (world.random.random((600, 8)) < 0.15) | (np.arange(8) == np.arange(600)[:, None] % 8)
    user, movie = world.codes(500, 0.6), world.codes(600, 0.6)
    world.logit += (has @ world.random.normal(0, 0.5, 8))[movie - 1]
    stars = np.clip(np.round(2 * (3.5 + world.logit + world.random.normal(size=world.rows))) / 2, 0.5, 5)
    log = {"userId": user, "movieId": movie, "rating": stars, "timestamp": world.times().as_unit("s").astype(int)}
    movies = {"movieId": range(1, 601), "title": [f"Film{n}, The ({1950 + n % 60})" for n in range(600)]}
    paths = [folder / "ratings.csv", folder / "movies.csv"]
    pd.DataFrame(log).drop_duplicates(["userId", "movieId"]).to_csv(paths[0], index=False)
    pd.DataFrame(movies | {"genres": ["|".join(names[row]) for row in has]}).to_csv(paths[1], index=False)
    derive = {"genres": "replace(genres, '|', ',')", "rating_is_positive": "rating >= 4"}
    data = {"join": [{"table": paths[1], "key": "movieId"}], "derive": derive, "user": "userId", "item": "movieId"}
    data |= {"time": "timestamp", "conversion": "rating_is_positive"}
    return Layout(paths, data, {"categorical": ["userId", "movieId"], "multi_valued": ["genres"], "calendar": ["hour"]})


LAYOUTS: dict[str, Callable[[Path, World], Layout]] = {
    each.__name__: each for each in (criteo, avazu, ali_ccp, taobao, open_bandit, movielens)
}
