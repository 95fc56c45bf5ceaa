import numpy as np
import pandas as pd
import pytest

from tfrec_debias import InputError
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.tables.reader import Reader

LOG = pd.DataFrame({"u": [3, 1, 2, 1, 9], "x": ["1", "2", "3", "4", "5"], "c": [1, 0, 1, 0, 0]})
USERS = pd.DataFrame({"u": ["1.0", "2.0", "3.0"], "age": [10, 20, 30], "city": ["a", "b", "c"]})


def joined(read, users=USERS, key="u", **settings):
    return read(LOG, click="c", join=[{"table": users, "key": key}], **{"numeric": ["age"], **settings})


def test_a_join_keeps_the_order_and_counts_unmatched_keys(read):
    log = joined(read, categorical=["city"])
    np.testing.assert_array_equal(log.column("age"), [30, 10, 20, 10, np.nan])
    assert log.column("city").to_pylist() == ["c", "a", "b", "a", ""]
    assert "1 of 5 rows" in log.notes[0]


def test_composite_and_chained_keys(read):
    pairs = pd.DataFrame({"u": [1, 1], "x": [2, 4], "city": ["b", "a"]})
    cities = pd.DataFrame({"city": ["a", "b"], "size": [100, 200]})
    join = [{"table": pairs, "key": ["u", "x"]}, {"table": cities, "key": "city"}]
    log = read(LOG, click="c", join=join, numeric=["size"])
    np.testing.assert_array_equal(log.column("size"), [np.nan, 200, np.nan, 100, np.nan])


@pytest.mark.parametrize(
    ("users", "key", "message"),
    [
        (USERS, "uu", "has no key column 'uu'. Did you mean 'u'"),
        (USERS.assign(u=[1, 1, 2]), "u", "u = '1' is on more than one row"),
        (USERS.assign(u=["a", "b", "c"]), "u", "No u of the DataFrame is in"),
        (USERS.assign(age=["1", "old", "3"]), "u", "row 2, column 'age': 'old' is not a number"),
    ],
)
def test_a_wrong_side_table(read, users, key, message):
    with pytest.raises(InputError, match=message):
        joined(read, users, key)


def test_a_column_of_two_side_tables_is_ambiguous(read):
    with pytest.raises(InputError, match="have a column 'age'"):
        read(LOG, click="c", join=[{"table": USERS, "key": "u"}] * 2, numeric=["age"])


def test_derived_columns_see_joins_each_other_and_their_own_original(read):
    derive = {"x": "x * 2", 'the "sum"': "x + age", "big": '"the ""sum""" > 20 AND city <> \'b\''}
    log = joined(read, derive=derive, numeric=['the "sum"'], categorical=["big"])
    np.testing.assert_array_equal(log.column('the "sum"'), [32, 14, 26, 18, np.nan])
    assert log.column("big").to_pylist() == ["true", "false", "false", "false", ""]


def test_expressions_see_ids_as_integers_and_lists_as_lists(read):
    table = LOG.assign(tags=["a,b", "", "a", "b", "b"], p="$3")
    derive = {"key": "u || '_'", "n": "len(tags)", "p": "replace(p, '$', '')::DOUBLE", "dear": "p > 10"}
    log = read(table, click="c", derive=derive, categorical=["u", "key", "dear"], numeric=["n"], multi_valued=["tags"])
    assert [log.column(name).to_pylist()[:2] for name in ("key", "n", "dear")] == [["3_", "1_"], [2, 0], ["false"] * 2]


def test_a_derived_label_and_a_derived_time_part(read):
    table = LOG.assign(ts="2024-05-31 23:30:00Z")
    log = read(table, click="y", derive={"y": "x >= 3", "h": "hour(ts)"}, numeric=["h"], time_zone="Asia/Tokyo")
    assert log.outcomes.label.tolist() == [False, False, True, True, True]
    assert set(log.column("h").to_pylist()) == {8}


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("x +", "data.derive.d cannot be computed"),
        ("Unit price - x", 'name has spaces or signs as "Unit price"'),
        ("nope(x)", "data.derive.d cannot be computed"),
        ("z + 1", "no column 'z', which 'd' needs"),
        ("avg(x) OVER ()", "only its own row"),
        ("avg(x)", "one value for each row"),
        ("(SELECT count(*) FROM 'other.csv')", "only its own row"),
        ("c + 1", "derived from the label 'c'"),
    ],
)
def test_a_bad_expression(read, sql, message):
    with pytest.raises(InputError, match=message):
        read(LOG, click="c", derive={"d": sql}, numeric=["d"])


def test_an_as_of_join_takes_the_latest_snapshot_that_is_not_in_the_future(read):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"u": random.integers(9, size=500), "t": 1_700_000_000 + random.integers(50, size=500)})
    log["c"] = log.index % 2
    snapshots = log[["u", "t"]].query("u > 0").drop_duplicates().sample(40, random_state=0).assign(age=np.arange(40))
    expected = pd.merge_asof(log.reset_index().sort_values("t"), snapshots.sort_values("t"), on="t", by="u")
    join = [{"table": snapshots.rename(columns={"t": "taken"}), "key": "u", "as_of": "taken"}]
    result = read(log, click="c", time="t", join=join, numeric=["age"])
    np.testing.assert_array_equal(result.column("age"), expected.sort_values("index")["age"])
    assert f"{expected['age'].isna().sum()} of 500 rows" in result.notes[0]


@pytest.mark.parametrize(
    ("days", "message"),
    [
        ([20240101, 20240101], "more than one row of one day"),
        ([20240101, None], "row 2, column 'day': '' is empty"),
        ([20250101, 20250102], "no later than the row"),
    ],
)
def test_wrong_snapshots(read, days, message):
    join = [{"table": pd.DataFrame({"u": 1, "day": days, "age": [1, 2]}), "key": "u", "as_of": "day"}]
    with pytest.raises(InputError, match=message):
        read(LOG.assign(day="2024-06-01"), click="c", join=join, numeric=["age"])


def test_expressions_see_the_decimal_comma_and_the_time_format(read):
    table = LOG.assign(x="1,5", day="02/03/2024")
    derive = {"twice": "2 * x", "month": "month(day)"}
    log = read(table, click="c", derive=derive, numeric=list(derive), decimal=",", time_format="%d/%m/%Y")
    assert [log.column(name)[0].as_py() for name in derive] == [3, 3]
    with pytest.raises(InputError, match="thousands"):
        read(table.assign(x="1.500"), click="c", numeric=["x"], decimal=",")


@pytest.mark.parametrize("sql", ["read_text('{}')", "(SELECT content FROM read_text('{}'))", "getenv('HOME')"])
def test_an_expression_reaches_nothing_outside_its_row(read, tmp_path, sql):
    (tmp_path / "secret").write_text("1")
    with pytest.raises(InputError, match=r"data\.derive\.d"):
        read(LOG, click="c", derive={"d": sql.format(tmp_path / "secret")}, categorical=["d"])


@pytest.mark.parametrize(
    "derive", [{"x": "x / rtae"}, {"x": "uu + 1"}, {"half": "x / 2", "x": "hlaf"}, {"x": "x", "unused": "nope"}]
)
def test_a_typo_is_an_error_though_the_log_has_a_column_of_that_name(read, derive):
    with pytest.raises(InputError, match=r"has no column '\w+', which"):
        read(LOG, click="c", derive=derive, numeric=["x"])


def test_a_table_to_score_may_come_joined_and_derived():
    config = to_config(LOG, {"click": "c", "derive": {"x": "x / age"}, "numeric": ["x"]})
    reader = Reader.for_config(config.data, config.features)
    (rows,) = reader.scan(reader.open(LOG), ["x"])
    assert rows.get("x", Kind.NUMBER).to_pylist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("lists", [[[1, 3, 2]] * 5, "1,3,2"])
@pytest.mark.parametrize(
    "sql",
    [
        "list_filter(h, lambda v: v::int != u)",
        "[x for x in h if x::int != u]",
        "list_transform(list_filter(h, lambda U2: u2::int != u), lambda c: c)",
    ],
)
def test_a_lambda_sees_its_variable_and_the_columns(read, lists, sql):
    log = read(LOG.assign(h=lists), click="c", derive={"h": sql}, multi_valued=["h"])
    assert log.column("h").to_pylist()[:3] == ["1,2", "3,2", "1,3"]


def test_a_cell_that_makes_text_of_a_column_is_named(read):
    with pytest.raises(InputError, match="row 2, column 'x': '#DIV/0!' is not a number"):
        read(LOG.assign(x=["1", "#DIV/0!", "3", "4", "5"]), click="c", derive={"d": "x * 2"}, numeric=["d"])
