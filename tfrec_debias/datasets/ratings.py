"""Rating sets whose test pairs were assigned at random: Coat, Yahoo! R3 and KuaiRec, in their publishers' formats."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from sklearn.ensemble import IsolationForest
from sklearn.utils.extmath import randomized_svd

from tfrec_debias.config import Config
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.tables.columns import require, whole_numbers
from tfrec_debias.datasets.files import find, scan
from tfrec_debias.errors import InputError

_COLUMNS = ["user_id", "item_id", "rating"]
_OUTLIER_DIMENSIONS = 8


@dataclass(frozen=True)
class Ratings:
    """`train` and `test` hold `user_id`, `item_id`, `rating` and the label `liked`. Side tables hold categories."""

    train: pd.DataFrame
    test: pd.DataFrame
    k: int  # of Recall@K and NDCG@K, in the papers on this set
    users: pd.DataFrame | None = None
    items: pd.DataFrame | None = None

    def config(self, *, side_features: bool = True, **settings: Any) -> Config:
        """For `fit`, `compare` and `tune`, with the papers' metric convention. Takes the keywords of `fit`."""
        sides = {"user_id": self.users, "item_id": self.items}
        tables = {key: table for key, table in sides.items() if table is not None and side_features}
        columns = {
            "test": self.test,
            "join": [{"table": table, "key": key} for key, table in tables.items()],
            "user": "user_id",
            "item": "item_id",
            "conversion": "liked",
            "categorical": [*sides, *(name for key, table in tables.items() for name in table.columns.drop(key))],
            "k": self.k,
            "users_without_positives": "keep",
        }
        return to_config(to_config(self.train, columns), settings)

    def without_outliers(self, share: float) -> Self:
        """The ExtraDebias paper's step that empties part of the training space. It leaves `test` alone.

        The paper gives neither the forest's input nor the share. Here a pair is its user's and its item's
        singular vectors of the matrix of who rated what, so no rating's value decides.
        """
        if not 0 <= share <= 0.5:
            raise InputError(f"The share of outliers must be between 0 and 0.5, got {share}.")
        if not share:
            return self
        user, item = (pd.factorize(self.train[key], sort=True)[0] for key in _COLUMNS[:2])
        rated = coo_array((np.ones(len(user)), (user, item))).tocsr()
        left, _, right = randomized_svd(rated, min(_OUTLIER_DIMENSIONS, *rated.shape), random_state=0)
        forest = IsolationForest(contamination=share, random_state=0)
        usual = forest.fit_predict(np.hstack([left[user], right.T[item]], dtype=np.float32)) > 0
        return replace(self, train=self.train[usual].reset_index(drop=True))


def load_coat(folder: str | PathLike[str], *, threshold: float = 3, outliers: float = 0.0) -> Ratings:
    """Coat (Schnabel et al., ICML 2016; Cornell). A rating of `threshold` or more is liked."""
    sides = [f"user_item_features/{side}_features{end}" for side in ("user", "item") for end in (".ascii", "_map.txt")]
    train, test, *features = find(folder, ["train.ascii", "test.ascii", *sides])

    def pairs(path: Path) -> pd.DataFrame:
        matrix = _read(path, r"\s+").to_numpy()
        return _labelled(np.column_stack([*matrix.nonzero(), matrix[matrix != 0]]), threshold)

    def side(name: str, matrix: Path, legend: Path) -> pd.DataFrame:
        flags, entries = _read(matrix, r"\s+"), legend.read_text("utf-8-sig").strip().splitlines()
        try:
            table = pd.from_dummies(flags.set_axis([f"{name}_{entry.strip()}" for entry in entries], axis=1), sep=":")
        except (ValueError, TypeError) as error:
            raise InputError(f"{matrix} does not hold the one-hot fields of {legend.name}: {error}") from None
        return table.rename_axis(f"{name}_id").reset_index()

    users, items = side("user", *features[:2]), side("item", *features[2:])
    return Ratings(pairs(train), pairs(test), 5, users, items).without_outliers(outliers)


def load_yahoo_r3(folder: str | PathLike[str], *, threshold: float = 3, outliers: float = 0.0) -> Ratings:
    """Yahoo! R3, for those who have signed its agreement."""
    names = [f"ydata-ymusic-rating-study-v1_0-{part}.txt" for part in ("train", "test")]
    train, test = (_labelled(_read(path, r"\s+", 3).to_numpy(), threshold) for path in find(folder, names))
    return Ratings(train, test, 5).without_outliers(outliers)


def load_kuairec(folder: str | PathLike[str], *, threshold: float = 2, outliers: float = 0.0) -> Ratings:
    """KuaiRec (Gao et al., CIKM 2022; CC BY-SA 4.0), as released or as the debiasing papers' extract.

    The rating is the watch ratio.
    """
    if (Path(folder) / "user.txt").is_file():
        tables = [_read(path, ",", 3).to_numpy() for path in find(folder, ["user.txt", "random.txt"])]
    else:
        tables = [_watch_ratios(path) for path in find(folder, ["big_matrix.csv", "small_matrix.csv"])]
    return Ratings(_labelled(tables[0], threshold), _labelled(tables[1], threshold), 50).without_outliers(outliers)


def _read(path: Path, separator: str, width: int | None = None) -> pd.DataFrame:
    """A headerless table of numbers, with none missing."""
    try:
        table = pd.read_csv(path, sep=separator, header=None, dtype=np.float64, na_filter=False)
    except ValueError as error:
        between = "commas" if separator == "," else "spaces or tabs"
        raise InputError(f"{path} must hold only numbers between {between}, with no header: {error}".strip()) from None
    if width and table.shape[1] != width:
        raise InputError(f"{path} must have {width} columns, and has {table.shape[1]}.")
    if not np.isfinite(table.to_numpy()).all() or (table.iloc[:, :2] % 1).any(axis=None):
        raise InputError(f"{path} must hold finite numbers, with whole numbers as ids.")
    return table


def _watch_ratios(path: Path) -> np.ndarray:
    ids, parts = ["user_id", "video_id"], []
    for rows in scan(path, [*ids, "watch_ratio"]):
        ratio = rows.get("watch_ratio", Kind.NUMBER).to_numpy(zero_copy_only=False)
        require(rows, "watch_ratio", np.isfinite(ratio), "is not a watch ratio.")
        parts.append(np.column_stack([*(whole_numbers(rows, name) for name in ids), ratio]))
    return np.concatenate(parts)


def _labelled(triples: np.ndarray, threshold: float) -> pd.DataFrame:
    table = pd.DataFrame(triples, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[:2], np.int64))
    return table.assign(liked=table["rating"] >= threshold)
