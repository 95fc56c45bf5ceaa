import numpy as np
import pandas as pd
import pytest

from tfrec_debias import InputError
from tfrec_debias.datasets import Ratings, load_coat, load_kuairec, load_yahoo_r3

YAHOO = "ydata-ymusic-rating-study-v1_0-{}.txt"
KUAIREC = "user_id,video_id,play_duration,video_duration,time,date,timestamp,watch_ratio\n"
COAT = {
    "train.ascii": "0 3 0\r\n2 0 5\n",
    "test.ascii": "4 0 0 \n0 0 1 \n",
    "user_item_features/user_features.ascii": "1 0\n0 1\n",
    "user_item_features/user_features_map.txt": "age:under 20\r\nage:over 60",
    "user_item_features/item_features.ascii": "1 0 0 1\n0 1 0 1\n0 1 1 0\n",
    "user_item_features/item_features_map.txt": "color:red\ncolor:navy\nnew:yes\nnew:no\n",
}


@pytest.fixture
def folder(tmp_path):
    def folder(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return tmp_path

    return folder


def test_coat(folder):
    coat = load_coat(folder(COAT))
    assert coat.train.to_numpy().tolist() == [[0, 1, 3, True], [1, 0, 2, False], [1, 2, 5, True]]
    assert load_coat(folder(COAT), threshold=4).train["liked"].tolist() == [False, False, True]
    assert coat.users.to_dict("list") == {"user_id": [0, 1], "user_age": ["under 20", "over 60"]}
    assert coat.config().features.categorical == ["user_id", "item_id", "user_age", "item_color", "item_new"]
    assert coat.config(side_features=False).features.categorical == ["user_id", "item_id"]


def test_yahoo(folder):
    yahoo = load_yahoo_r3(folder({YAHOO.format("train"): "1\t14\t5\n2\t3\t2\n", YAHOO.format("test"): "1\t3\t3\n"}))
    assert yahoo.train.to_numpy().tolist() == [[1, 14, 5, True], [2, 3, 2, False]]
    assert (yahoo.test["liked"].tolist(), yahoo.config().evaluation.k) == ([True], 5)


@pytest.mark.parametrize(
    "files",
    [
        {"user.txt": "0,7,2.0\n4,9,1.99\n", "random.txt": "4,7,0.1\n"},
        {
            "big_matrix.csv": KUAIREC + "0,7,8,4,2020-07-05 00:08:23.438,20200705.0,1593878903,2.0\n4,9,1,1,,,,1.99\n",
            "small_matrix.csv": KUAIREC + "4,7,1,10,,,,0.1\n",
        },
    ],
    ids=["extract", "release"],
)
def test_kuairec(folder, files):
    kuairec = load_kuairec(folder(files))
    assert kuairec.train.to_numpy().tolist() == [[0, 7, 2, True], [4, 9, 1.99, False]]
    assert (len(kuairec.test), kuairec.config().evaluation.k) == (1, 50)


@pytest.mark.parametrize(
    ("load", "files", "message"),
    [
        (load_coat, {}, "must hold train.ascii"),
        (load_coat, COAT | {"train.ascii": "0 3 0\n2 0\n"}, "train.ascii must hold only numbers"),
        (load_coat, COAT | {"user_item_features/user_features.ascii": "1 1\n0 1\n"}, "one-hot"),
        (load_kuairec, {"user.txt": "user,item,ratio\n0,7,2\n", "random.txt": ""}, "with no header"),
        (load_kuairec, {"user.txt": "0,7\n", "random.txt": ""}, "3 columns"),
        (load_kuairec, {"user.txt": "0.5,7,1\n", "random.txt": "0,7,1\n"}, "whole numbers"),
        (load_kuairec, {"big_matrix.csv": KUAIREC + "0,7,8,4,,,,\n", "small_matrix.csv": ""}, "is not a watch ratio"),
    ],
)
def test_a_wrong_file_is_named(folder, load, files, message):
    with pytest.raises(InputError, match=message):
        load(folder(files))


def test_the_isolation_forest_removes_its_share_by_the_pairs_alone_and_leaves_the_test_set():
    random = np.random.default_rng(0)
    train = pd.DataFrame({"user_id": random.zipf(1.3, 1000) % 80, "item_id": random.integers(60, size=1000)})
    ratings = Ratings(train.drop_duplicates().assign(liked=True), train[:5], 5)
    compact, flipped = ratings.without_outliers(0.1), Ratings(ratings.train.assign(liked=False), train, 5)
    assert len(compact.train) == pytest.approx(0.9 * len(ratings.train), abs=2)
    assert compact.test is ratings.test
    assert flipped.without_outliers(0.1).train["item_id"].equals(compact.train["item_id"])


def test_the_real_coat(real_data):
    coat = load_coat(real_data / "coat")
    assert (len(coat.train), len(coat.test), coat.users.shape, coat.items.shape) == (6960, 4640, (290, 5), (300, 5))
    assert len(coat.train.merge(coat.test, on=["user_id", "item_id"])) == 366
