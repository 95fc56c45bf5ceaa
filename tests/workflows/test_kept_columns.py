import pandas as pd
import pytest

import tfrec_debias as td


def test_kept_columns_come_first_and_keep_their_type(model, world, tmp_path):
    table = world[1].head(50).assign(request=range(2**60, 2**60 + 50), note="=1+1")
    assert model.predict_to_file(table, tmp_path / "scores.parquet", keep=["request", "note", "price"]) == 50
    expected = table[["request", "note", "price"]].join(model.predict(table))
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "scores.parquet"), expected)


def test_the_cells_of_a_csv_file_are_copied_as_written(model, world, tmp_path):
    cells = ["007", "1.0", "NA", "", "-12", 'a,"b"']
    world[1].head(6).assign(**{"Request ID": cells}).to_csv(tmp_path / "new.csv", index=False)
    model.predict_to_file(tmp_path / "new.csv", tmp_path / "scores.csv", keep="request_id")
    assert pd.read_csv(tmp_path / "scores.csv", dtype=str, keep_default_na=False)["request_id"].tolist() == cells


def test_a_feature_can_be_kept_under_the_files_spelling_and_ids_with_a_gap_stay_whole(model, world, tmp_path):
    table = world[1].head(2).rename(columns={"user_id": "User_ID"}).assign(order=[123_456_789_012, None])
    model.predict_to_file(table, tmp_path / "scores.csv", keep=["User_ID", "order"])
    scores = pd.read_csv(tmp_path / "scores.csv", dtype=str, keep_default_na=False)
    assert scores["User_ID"].tolist() == table["User_ID"].astype(str).tolist()
    assert scores["order"].tolist() == ["123456789012", ""]


def test_shards_may_store_a_column_differently(model, world, tmp_path):
    shards = [[None], pd.Categorical(["a"]), pd.Categorical([*map(str, range(200))])]
    for number, cells in enumerate(shards):
        world[1].head(len(cells)).assign(request=cells).to_parquet(tmp_path / f"part-{number}.parquet")
    model.predict_to_file(tmp_path / "part-*", tmp_path / "scores.parquet", keep="request")
    assert pd.read_parquet(tmp_path / "scores.parquet")["request"][1:].tolist() == ["a", *map(str, range(200))]


def test_a_table_without_rows_gives_the_header(model, world, tmp_path):
    assert model.predict_to_file(world[1].head(0), tmp_path / "scores.csv", keep="user_id") == 0
    assert list(pd.read_csv(tmp_path / "scores.csv"))[:2] == ["user_id", "cvr"]


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        ("usr_id", "no column 'usr_id' to keep. Did you mean 'user_id'"),
        ("cvr", "the model has an output of that name"),
        ("note", "row 2, column 'note': '=1\\+1' would be a formula"),
        ("lists", "column 'lists' cannot be kept"),
    ],
)
def test_what_cannot_be_kept_is_refused_and_leaves_no_file(model, world, tmp_path, keep, message):
    table = world[1].head(2).assign(cvr=0, note=["a", "=1+1"], lists=[[1], [2]])
    with pytest.raises(td.InputError, match=message):
        model.predict_to_file(table, tmp_path / "scores.csv", keep=keep)
    assert not list(tmp_path.iterdir())
