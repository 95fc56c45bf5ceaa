"""Categories, ids and list entries that differ stay apart."""

import numpy as np
import pandas as pd
import pytest
import yaml

from tfrec_debias import InputError

WORDS = ["NA", "None", "N/A", "none", "Nan"]
FRAME = pd.DataFrame(
    {
        "country": [*WORDS, None],
        "tags": [["NA", None, None, "a"], ["None"], *[["b"]] * 3, []],
        "x": ["NA", "none", "1", "2", "3", "4"],
        "c": [0, 1] * 3,
    }
)
ROLES = {"click": "c", "categorical": ["country"], "multi_valued": ["tags"], "numeric": ["x"]}


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("log.parquet", FRAME.to_parquet),
        ("log.jsonl", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        *(("log.csv", lambda path, mark=mark: FRAME.to_csv(path, na_rep=mark)) for mark in ("", "NULL", "NaN", r"\N")),
    ],
)
def test_words_are_categories_in_every_format_and_missing_among_numbers(read, tmp_path, name, write):
    write(tmp_path / name)
    for table in (FRAME, tmp_path / name):
        log = read(table, **ROLES)
        assert log.column("country").to_pylist() == [*WORDS, ""]
        assert log.column("tags").to_pylist()[:2] == ["NA,,,a", "None"]
        np.testing.assert_array_equal(log.column("x"), [np.nan, np.nan, 1, 2, 3, 4])


@pytest.mark.parametrize(("na_is_missing", "size", "code"), [(False, 7, "na"), (True, np.nan, "")])
def test_a_word_is_a_join_key_and_an_operand_unless_the_config_says_otherwise(read, na_is_missing, size, code):
    join = [{"table": pd.DataFrame({"country": ["NA", "US"], "size": [7, 8]}), "key": "country"}]
    settings = {"derive": {"code": "lower(country)"}, "categorical": ["code"], "numeric": ["size"], "join": join}
    log = read(FRAME.assign(country=["NA", "US", None] * 2), click="c", na_is_missing=na_is_missing, **settings)
    np.testing.assert_array_equal(log.column("size")[:3], [size, 8, np.nan])
    assert log.column("code").to_pylist()[:3] == [code, "us", ""]


@pytest.mark.parametrize("ids", [2.0**60 + np.arange(6), np.float32(2**25 + np.arange(6)), 2.0**53 + 2 * np.arange(6)])
def test_ids_that_a_float_has_rounded_are_refused_but_such_numbers_are_not(read, tmp_path, ids):
    table = FRAME.assign(id=ids, ids=[np.array([each]) for each in ids], key=range(6))
    join = [{"table": table[["key", "id"]].rename(columns={"id": "owner"}), "key": "key"}]
    for settings in (
        {"categorical": ["id"]},
        {"multi_valued": ["ids"]},
        {"user": "id", "numeric": ["x"]},
        {"categorical": ["owner"], "join": join},
        {"numeric": ["n"], "join": [{"table": pd.DataFrame({"id": [1], "n": 1}), "key": "id"}]},
    ):
        with pytest.raises(InputError, match="too large for a float"):
            read(table, click="c", **settings)
    assert len(read(table, click="c", numeric=["id"], time="id")) == 6
    table.astype({"id": float}).assign(id=lambda each: each["id"] * 2**28).to_csv(tmp_path / "log.csv")
    with pytest.raises(InputError, match="too large for a float"):
        read(tmp_path / "log.csv", click="c", categorical=["id"])


def lists(mark):
    tags = np.random.default_rng(0).integers(100, 112, (300, 3)).astype(str)
    return pd.DataFrame({"my tags": [mark.join(row[: 1 + at % 3]) for at, row in enumerate(tags)], "c": [0, 1] * 150})


@pytest.mark.parametrize("mark", ["|", ";", "^", " ", "\x02"])
@pytest.mark.parametrize("with_commas", [0, 100])
def test_another_separator_stops_with_a_derive_that_works(read, mark, with_commas):
    table = pd.concat([lists(",")[: with_commas * (mark != " ")], lists(mark)[with_commas * (mark != " ") :]])
    with pytest.raises(InputError, match=r"data\.derive") as error:
        read(table, click="c", multi_valued=["my tags"])
    derive = yaml.safe_load(str(error.value).partition("data.derive: ")[2].partition(". If")[0])
    log = read(table, click="c", multi_valued=["my tags"], derive=derive)
    assert log.column("my tags").to_pylist() == lists(",")["my tags"].tolist()


@pytest.mark.parametrize("cells", [["New York", "New Delhi", "Rome"], ["a^1,b^2", "a^2", "b^1,c^1"]])
def test_marks_within_entries_are_no_separator(read, cells):
    log = read(FRAME.assign(tags=cells * 2), click="c", multi_valued=["tags"])
    assert log.column("tags").to_pylist() == cells * 2
