import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tfrec_debias import Config, InputError
from tfrec_debias.workflows.init import guess_config

MADE_UP = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/layouts.py"))
RANDOM, ROWS = np.random.default_rng(0), 2_000
LOG = pd.DataFrame(
    {
        "shop_id": RANDOM.integers(30, size=ROWS),
        "price": RANDOM.integers(100, 9_000, ROWS) / 100,
        "is_mobile": RANDOM.integers(2, size=ROWS),
        "clicked": (RANDOM.random(ROWS) < 0.3) * 1,
    }
)
TIMES = pd.Series(pd.Timestamp("2024-05-01") + pd.to_timedelta(RANDOM.integers(30 * 24, size=ROWS), "h"))


def guess_from(tables, tmp_path, *answers):
    (tmp_path / "config.yaml").write_text(guess_config(tables, tmp_path / "config.yaml", answers=answers))
    return Config.load(tmp_path / "config.yaml")


def guess(frame, tmp_path, *answers, **options):
    frame.to_csv(tmp_path / "log.csv", **options)
    return guess_from(tmp_path / "log.csv", tmp_path, *answers)


def test_roles_and_kinds(world, tmp_path):
    log = world[0].drop(columns=["user_x", "user_y", "shop_x", "shop_y"])
    log = log.assign(
        tags=log["cuisine"] + "," + log["tier"], request_id=log.index, basket=log["ordered"] * log["price"]
    )
    config = guess(log.rename(columns={"rating": "stars: #1"}), tmp_path)
    data, features = config.data, config.features
    assert data.train == tmp_path / "log.csv"
    roles = [data.user, data.item, data.time, data.shown, data.click, data.conversion]
    assert roles == ["user_id", "shop_id", "ts", "shown", "clicked", "ordered"]
    assert features.categorical == ["user_id", "shop_id", "segment", "cuisine", "tier"]
    assert features.numeric == ["budget", "price", "stars: #1", "distance_km"]
    assert (features.multi_valued, features.propensity_only, features.calendar) == (
        ["tags"],
        ["position"],
        ["hour"],
    )


def test_no_outcome_of_kuairand_becomes_a_feature(real_data, tmp_path):
    config = guess(pd.read_csv(next((real_data / "kuairand").glob("log_standard*"))), tmp_path)
    assert (config.data.click, config.data.conversion, config.data.time) == ("is_click", "is_like", "time_ms")
    assert set(config.features.columns) <= {"user_id", "video_id", "tab", "duration_ms", "hourmin"}


def test_bars_inside_cells_are_not_the_delimiter(tmp_path):
    config = guess(pd.DataFrame({"genres": ["a|b|c|d|e", "a|b|c|d|f"] * 20, "clicked": [0, 0, 1, 1] * 10}), tmp_path)
    assert (config.data.click, config.features.multi_valued) == ("clicked", ["genres"])


def test_a_table_with_no_label(tmp_path):
    with pytest.raises(InputError, match="Which column of the log is the label"):
        guess(pd.DataFrame({"x": range(5)}), tmp_path)


def test_a_log_of_job_ads(world, tmp_path):
    names = {"user_id": "Seeker ID", "shop_id": "Job ID", "clicked": "Viewed", "ordered": "Applied"}
    log = world[0][[*names, "cuisine"]].rename(columns={**names, "cuisine": "Device"})
    config = guess(log.assign(years_required=log.index % 12, prod_score=log.index % 97 / 100), tmp_path)
    assert [config.data.user, config.data.item, config.data.click, config.data.conversion] == list(names.values())
    assert config.features.categorical == ["Seeker ID", "Job ID", "Device"]
    assert config.features.numeric == ["years_required"]


def test_a_role_that_was_not_found_is_named(tmp_path):
    guess(pd.DataFrame({"device": ["ios", "web", "android"] * 20, "clicked": [0, 1] * 30}), tmp_path)
    text = (tmp_path / "config.yaml").read_text()
    assert "# conversion: COLUMN" in text
    assert "# user: COLUMN" in text


@pytest.mark.parametrize("name", MADE_UP["LAYOUTS"])
def test_a_public_layout_gets_the_config_of_its_truth(read, tmp_path, name):
    layout = MADE_UP["LAYOUTS"][name](tmp_path, MADE_UP["World"](8_000, seed=1))
    if layout.answers:
        with pytest.raises(InputError, match=r"no header.*data\.columns.*data\.click=c1"):
            guess_from(layout.tables, tmp_path)
    config = guess_from(layout.tables, tmp_path, *layout.answers)
    truth = Config(data={"train": layout.tables[0], **layout.data}, features=layout.features)
    assert config.features == truth.features
    assert config.data.model_dump(exclude={"derive"}) == truth.data.model_dump(exclude={"derive"})
    labels = (read(each).outcomes.label for each in (config, truth))
    np.testing.assert_array_equal(*labels)
    assert (config.method.name == "snips") == (name == "open_bandit")


def test_whole_numbers_are_judged_by_the_label_and_not_by_their_looks(tmp_path):
    a, b = RANDOM.integers(60, size=(2, 6_000))
    logit = (a - 30) / 20 + RANDOM.normal(size=60)[b]
    config = guess(pd.DataFrame({"a": a, "b": b, "click": logit > RANDOM.logistic(size=6_000)}), tmp_path)
    assert (config.features.numeric, config.features.categorical) == (["a"], ["b"])
    assert "# check 'b': categorical, since" in (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize(
    "label",
    [
        {"label": LOG["clicked"] * 2 - 1},
        {"clicks": LOG["clicked"] * RANDOM.integers(1, 4, ROWS)},
        {"rating": LOG["clicked"] * 3 + RANDOM.integers(1, 3, ROWS)},
        {"clicked": LOG["clicked"].map({0: "No", 1: "Yes"})},
    ],
    ids=lambda label: next(iter(label)),
)
def test_a_label_that_is_no_flag_is_derived(read, tmp_path, label):
    config = guess(LOG.drop(columns="clicked").assign(**label), tmp_path)
    assert read(config).outcomes.label.tolist() == LOG["clicked"].tolist()
    assert sorted(config.features.columns) == ["is_mobile", "price", "shop_id"]


@pytest.mark.parametrize("name", ["response", "clicked_before", "is_paid_user"])
def test_a_label_without_a_likely_name_is_asked_for(tmp_path, name):
    log = LOG.rename(columns={"clicked": name})
    with pytest.raises(InputError, match=f"could be 'is_mobile', '{name}'.*--set data.click="):
        guess(log, tmp_path)
    assert guess(log, tmp_path, f"data.click={name}").data.click == name


def test_an_answer_may_derive_the_label(tmp_path):
    config = guess(LOG.drop(columns="clicked"), tmp_path, "data.derive.dear=price > 50", "data.click=dear")
    assert config.features.columns == ["shop_id", "is_mobile"]


def test_summed_rows_are_not_taken_for_impressions(tmp_path):
    log = LOG.drop(columns="clicked").assign(clicks=RANDOM.integers(5, size=ROWS), impressions=LOG.index % 9 + 5)
    with pytest.raises(InputError, match="'impressions' counts impressions"):
        guess(log, tmp_path)


@pytest.mark.parametrize("mark", [";", ","])
def test_decimal_commas_beside_lists(read, tmp_path, mark):
    tags = [f"{a},{b}" for a, b in RANDOM.integers(1, 40, (ROWS, 2))]
    config = guess(LOG.assign(tags=tags), tmp_path, sep=mark, decimal=",")
    assert (config.features.numeric, config.features.multi_valued) == (["price"], ["tags"])
    np.testing.assert_allclose(read(config).column("price"), LOG["price"], rtol=1e-6)


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        (LOG["price"].astype(object).mask(LOG.index == 6, "#DIV/0!"), "row 7, column 'price': '#DIV/0!'"),
        (LOG["price"].astype(int).astype(object).mask(LOG.index == 0, "EUR"), "row 1, column 'price': 'EUR'"),
        (LOG["price"].astype(object).mask(LOG.index % 5 == 3, "unknown"), "row 4, column 'price': 'unknown'"),
        (LOG["price"].map("${}".format), "row 1, column 'price'"),
        ((LOG["price"] * 99).map("{:,.2f}".format), "column 'price'.*is not a number"),
        ((LOG["price"] * 99).map("{:,.0f}".format), "is the comma in .* a decimal mark"),
    ],
)
def test_a_cell_that_spoils_numbers_is_named(tmp_path, prices, message):
    with pytest.raises(InputError, match=message):
        guess(LOG.assign(price=prices), tmp_path)
    assert "price" in guess(LOG.assign(price=prices), tmp_path, "features.categorical=[price]").features.categorical


@pytest.mark.parametrize(
    ("row", "place"), [(["", "EUR", "", "0/1"], 0), (["Total", "", "", 600], ROWS), (["", "", "", 600], ROWS)]
)
def test_a_row_of_units_or_totals_is_named(tmp_path, row, place):
    log = pd.concat([LOG[:place], pd.DataFrame([row], columns=LOG.columns), LOG[place:]])
    with pytest.raises(InputError, match=rf"log\.csv, row {place + 1}\b"):
        guess(log, tmp_path, index=False)


@pytest.mark.parametrize(
    "written", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%y%m%d%H", "spreadsheet"]
)
def test_times_get_their_format(read, tmp_path, written):
    seconds = TIMES.dt.as_unit("s").astype(int)
    config = guess(
        LOG.assign(time=TIMES.dt.strftime(written) if "%" in written else seconds / 86_400 + 25_569), tmp_path
    )
    assert config.data.time_format == written
    assert read(config).time.tolist() == seconds.tolist()


def test_a_day_that_could_be_a_month_is_asked_for(tmp_path):
    with pytest.raises(InputError, match=r"which is the day.*%d/%m/%Y.*%m/%d/%Y"):
        guess(LOG.assign(date=TIMES.dt.strftime("%m/0%w/%Y").str.replace("/00/", "/07/")), tmp_path)


@pytest.mark.parametrize("mark", "^| ;")
def test_lists_with_any_separator(read, tmp_path, mark):
    tags = RANDOM.integers(100, 112, (ROWS, 2)).astype(str)
    config = guess(LOG.assign(x=[mark.join(row) for row in tags], town=np.resize(["New York", "Rome"], ROWS)), tmp_path)
    assert (config.features.multi_valued, config.features.categorical[-1]) == (["x"], "town")
    assert read(config).column("x").to_pylist() == [",".join(row) for row in tags]


def test_the_sample_is_from_every_partition(tmp_path, monkeypatch):
    monkeypatch.setattr("tfrec_debias.workflows.init.sample._MOST_ROWS", 1_500)
    ordered = LOG["clicked"] * (RANDOM.random(ROWS) < 0.4) * (LOG.index >= 200)
    log = LOG.assign(ordered=ordered, basket=ordered * LOG["price"], site=LOG.index // 200)
    log.to_parquet(tmp_path / "log", partition_cols=["site"])
    config = guess_from(tmp_path / "log", tmp_path)
    assert config.data.conversion == "ordered"
    assert config.features.columns == ["shop_id", "is_mobile", "site", "price"]
    assert "# value: basket" in (tmp_path / "config.yaml").read_text()


def test_a_fault_outside_the_sample_stops_init(tmp_path, monkeypatch):
    monkeypatch.setattr("tfrec_debias.workflows.init.sample._MOST_ROWS", 100)
    with pytest.raises(InputError, match="row 1000, column 'price'"):
        guess(LOG.assign(price=LOG["price"].astype(object).mask(LOG.index == 999, "?")), tmp_path)


def test_a_key_is_found_by_its_values_or_asked_for(tmp_path):
    shops = pd.DataFrame({"code": [f"s{n}" for n in range(30)], "town": ["a", "b", "c"] * 10})
    shops.to_csv(tmp_path / "shops.csv", index=False)
    LOG.assign(shop_id=LOG["shop_id"].map("s{}".format)).to_csv(tmp_path / "log.csv")
    config = guess_from(tables := [tmp_path / "log.csv", tmp_path / "shops.csv"], tmp_path)
    assert (config.data.join[0].key, config.features.categorical[-1]) == (["code"], "town")
    LOG.to_csv(tmp_path / "log.csv")
    with pytest.raises(InputError, match=r"On which column does .*shops\.csv join"):
        guess_from(tables, tmp_path)


def test_names_stay_text_in_the_config(tmp_path):
    names = {"shop_id": "no", "price": "a\nmethod: ips # 'x'", "is_mobile": "0205"}
    config = guess(LOG.rename(columns=names).assign(**{"b\ntraining: 1": 1}), tmp_path)
    assert (sorted(config.features.columns), config.method.name) == (sorted(names.values()), "naive")


@pytest.mark.parametrize(
    "answer", ["data.click=clicked", "data.conversion=ordered", "data.conversion=[ordered, saved]"]
)
def test_one_label_as_an_answer_leaves_the_other_to_be_found(tmp_path, answer):
    ordered, saved = (LOG["clicked"] * (RANDOM.random(ROWS) < 0.4) for _ in range(2))
    config = guess(LOG.assign(ordered=ordered, saved=saved), tmp_path, answer)
    assert (config.data.click, config.data.target.column) == ("clicked", "ordered")
    assert "conversion: [ordered, saved]" in (tmp_path / "config.yaml").read_text()
    assert config.features.columns == ["shop_id", "is_mobile", "price"]


@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
def test_lists_of_floats_are_a_vector(tmp_path, name):
    log = LOG.assign(photo=RANDOM.normal(size=(ROWS, 8)).round(4).tolist())
    (log.to_csv if name.endswith("csv") else log.to_parquet)(tmp_path / name)
    assert guess_from(tmp_path / name, tmp_path).features.vector == ["photo"]
