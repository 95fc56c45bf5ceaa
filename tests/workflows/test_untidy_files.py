"""Each form of a file gives the clean file's result, in training and in scoring; or an error that names its setting."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrec_debias as td

RANDOM = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "user_id": 2**53 + RANDOM.integers(8, size=200),
        "city": RANDOM.choice(["Zürich", "São Paulo", "007", "7", None], 200),
        "unit_price": np.where(RANDOM.random(200) < 0.1, np.nan, RANDOM.integers(1, 400, 200) / 4),
        "day": pd.Timestamp("2024-05-01") + pd.to_timedelta(RANDOM.integers(12, size=200), "D"),
        "clicked": RANDOM.integers(2, size=200),
    }
)
ROLES = {
    "click": "clicked",
    "time": "day",
    "categorical": ["user_id", "city"],
    "numeric": ["unit_price"],
    "calendar": "weekday",
}
SECONDS = CLEAN["day"].dt.as_unit("s").astype(int)


def csv(table=CLEAN, before="", after="", encoding="utf-8", **options):
    def write(folder):
        (folder / "log.csv").write_bytes(
            (before + table.to_csv(**{"index": False, **options}) + after).encode(encoding)
        )

    return write


def shards(folder):
    CLEAN[:80].to_parquet(folder / "0.parquet")
    CLEAN[80:140].astype({"user_id": str, "clicked": float}).assign(day=SECONDS).to_parquet(folder / "1.parquet")
    CLEAN[140:].astype({"clicked": bool}).to_json(folder / "2.jsonl", orient="records", lines=True, date_format="iso")


def tfrecords(folder):
    with tf.io.TFRecordWriter(str(folder / "log.tfrecord-00000-of-00001.gz"), "GZIP") as writer:
        for row in CLEAN.assign(day=SECONDS).to_dict("records"):
            example = tf.train.Example()
            for name, value in row.items():
                if pd.notna(value):
                    values = getattr(
                        example.features.feature[name],
                        {str: "bytes_list", float: "float_list", int: "int64_list"}[type(value)],
                    )
                    values.value.append(value.encode() if isinstance(value, str) else value)
            example.features.feature["tags"].int64_list.value.extend([1, 2])
            writer.write(example.SerializeToString())


FORMS = {
    "byte-order mark": csv(encoding="utf-8-sig"),
    "CRLF": csv(lineterminator="\r\n"),
    "semicolons": csv(sep=";"),
    "tabs": csv(sep="\t"),
    "title": csv(before="Clicks in May,,,,\n\n"),
    "blank rows": csv(lineterminator="\n\n", after=",,,,\n"),
    "index column": csv(index=True),
    "spaces and case": csv(CLEAN.rename(columns=lambda name: f" {name.replace('_', ' ').title()} ")),
    "column order": csv(CLEAN.iloc[:, ::-1]),
    **{spelling: csv(na_rep=spelling) for spelling in ("NULL", "NaN", "<NA>", r"\N")},
    "true and false": csv(CLEAN.astype({"clicked": bool})),
    "ISO with an offset": csv(date_format="%Y-%m-%dT08:00:00+08:00"),
    "YYYYMMDD": csv(date_format="%Y%m%d"),
    "epoch seconds": csv(CLEAN.assign(day=SECONDS)),
    "epoch milliseconds": csv(CLEAN.assign(day=SECONDS * 1000)),
    "shards": shards,
    "TFRecord": tfrecords,
}
AMBIGUOUS = [
    (csv(sep=";", decimal=","), "decimal", ","),
    (csv(date_format="%d/%m/%Y"), "time_format", "%d/%m/%Y"),
    (csv(date_format="%m/%d/%y %H:%M"), "time_format", "%m/%d/%y %H:%M"),
    (csv(CLEAN.assign(day=SECONDS // 86_400 + 25_569)), "time_format", "spreadsheet"),
    (csv(date_format="%y%m%d%H"), "time_format", "%y%m%d%H"),
    (csv(header=False, sep="\x01"), "columns", [*CLEAN]),
    (csv(encoding="cp1252"), "encoding", "cp1252"),
    (csv(encoding="utf-16", sep="\t"), "encoding", "utf-16"),
]


@pytest.fixture(scope="module")
def clean():
    return td.fit(CLEAN, verbose=False, refit=False, min_count=1, **ROLES)


@pytest.fixture
def assert_clean(clean, read, tmp_path):
    def contents(table, **setting):
        log = read(table, **ROLES, **setting)
        return pd.read_parquet(log.path).assign(label=log.outcomes.label, validation=log.validation)

    def check(table, **setting):
        pd.testing.assert_frame_equal(contents(table, **setting), contents(CLEAN))
        model = td.load(clean.path, **setting) if setting else clean
        assert model.evaluate(table)["ctr"]["shown"] == pytest.approx(clean.evaluate(CLEAN)["ctr"]["shown"])
        return model.predict(table)

    return check


@pytest.mark.parametrize("form", FORMS)
def test_a_form_that_has_one_meaning(assert_clean, clean, tmp_path, form):
    (folder := tmp_path / "table").mkdir()
    FORMS[form](folder)
    pd.testing.assert_frame_equal(assert_clean(folder), clean.predict(CLEAN))


@pytest.mark.filterwarnings("ignore::tfrec_debias.DataWarning")
@pytest.mark.parametrize("spelling", ["NA", "n/a", "None"])
def test_a_word_that_was_no_category_in_training_is_missing_in_scoring(clean, tmp_path, spelling):
    csv(na_rep=spelling)(tmp_path)
    pd.testing.assert_frame_equal(clean.predict(tmp_path / "log.csv"), clean.predict(CLEAN))


@pytest.mark.parametrize(("write", "setting", "value"), AMBIGUOUS)
def test_a_form_that_needs_a_setting(assert_clean, clean, read, tmp_path, write, setting, value):
    write(tmp_path)
    for attempt in (clean.predict, lambda table: read(table, **ROLES)):
        with pytest.raises(td.InputError, match=rf"log\.csv.*data\.{setting}"):
            attempt(tmp_path / "log.csv")
    pd.testing.assert_frame_equal(assert_clean(tmp_path / "log.csv", **{setting: value}), clean.predict(CLEAN))


@pytest.mark.parametrize("cut", [4, 200])
def test_a_tfrecord_gives_lists_and_a_cut_one_an_error(read, tmp_path, cut):
    tfrecords(tmp_path)
    (path,) = tmp_path.iterdir()
    assert set(read(path, click="clicked", multi_valued=["tags"]).column("tags").to_pylist()) == {"1,2"}
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(td.InputError, match="cannot be read"):
        read(path, **ROLES)


def test_a_row_without_features_is_still_scored(tmp_path):
    model = td.fit(CLEAN, click="clicked", numeric=["unit_price"], refit=False, verbose=False)
    (tmp_path / "log.csv").write_text("name,unit_price\na,1\n,\nb,\n,\n\n,\n")
    assert len(model.predict(tmp_path / "log.csv")) == 3


@pytest.mark.filterwarnings("ignore::tfrec_debias.DataWarning")
def test_ids_beyond_a_double_stay_apart(clean):
    assert clean.predict(CLEAN.assign(city="7", unit_price=1, day=CLEAN["day"][0]))["ctr"].round(6).nunique() == 8


def test_a_late_odd_value_is_not_retyped_in_scoring(clean, tmp_path):
    common, odd = "9007199254740992,7,2,2024-05-01\n", "9007199254740993,007,2.5,20240502\n"
    (tmp_path / "log.csv").write_text("user_id,city,unit_price,day\n" + common * 300_000 + odd)
    assert clean.inputs(tmp_path / "log.csv").iloc[-1].tolist() == ["9007199254740993", "007", 2.5, 1714608000]


def test_names_and_values_with_quotes_slashes_and_markup_stay_text(tmp_path):
    names = {"city": '<b>"a\'/b"</b>', "unit_price": "=1+1; DROP TABLE batch --", "clicked": "{c} [red]/../x"}
    table = CLEAN.assign(city=CLEAN["city"].replace("7", "'); <script>")).rename(columns=names)
    table.to_csv(tmp_path / "log.csv", index=False)
    quoted = '"' + names["city"].replace('"', '""') + '"'
    settings = {
        "categorical": [names["city"]],
        "numeric": [names["unit_price"], "length"],
        "derive": {"length": f"length({quoted})"},
    }
    model = td.fit(tmp_path / "log.csv", click=names["clicked"], out=tmp_path / "run", refit=False, **settings)
    assert set(model.inputs(table)["length"].dropna()) == {3, 6, 9, 12}
    assert model.predict_to_file(tmp_path / "log.csv", tmp_path / "scores.csv") == 200
    assert (tmp_path / "scores.csv").read_text().startswith('"ctr","ctr_unblocked"\n')
    assert {path.name for path in (tmp_path / "run/tensorboard").iterdir()} == {"training", "summary"}
