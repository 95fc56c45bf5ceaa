import gzip

import pandas as pd
import pytest

from tfrec_debias import InputError
from tfrec_debias.data.files.sources import Source

CLEAN = "id,price,c\n7,1.5,1\n007,,0\né,3,1\n8,4,0\n"
SETTINGS = {"click": "c", "categorical": ["id"], "numeric": ["price"]}
FRAME = pd.DataFrame({"id": ["7", "007", "é", "8"], "price": [1.5, None, 3, 4], "c": [1, 0, 1, 0]})


def assert_clean(log):
    assert log.column("id").to_pylist() == ["7", "007", "é", "8"]
    assert log.column("price").to_pandas().fillna(-1).tolist() == [1.5, -1, 3, 4]
    assert log.outcomes.label.tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "Export of May,,\n\n" + CLEAN + ",,\n\n  \n",
        CLEAN.replace("id,price,c", " ID , Price ,C"),
        CLEAN.replace("007,,", "007,NULL,").replace("\n7,", "\n7.0,").replace(",1\n", ",TRUE\n"),
        CLEAN.replace(",", ", "),
        FRAME[["c", "price", "id"]].to_csv(),
    ],
)
def test_text_as_people_save_it(read, tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text.encode())
    assert_clean(read(tmp_path / "log.csv", **SETTINGS))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("log.parquet", FRAME.to_parquet),
        ("log[1].jsonl", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("log.jsonl.gz", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("log.csv.gz", lambda path: path.write_bytes(gzip.compress(CLEAN.encode()))),
    ],
)
def test_every_format(read, tmp_path, name, write):
    write(tmp_path / name)
    assert_clean(read(tmp_path / name, **SETTINGS))


@pytest.mark.parametrize("ids", [[7, "007", "é", 8.0], pd.Categorical(FRAME["id"])])
def test_frames_of_any_type(read, ids):
    assert_clean(read(FRAME.assign(id=ids, c=FRAME["c"].astype(bool)), **SETTINGS))


@pytest.mark.parametrize("table", ["shards", "shards/part-*"])
def test_shards_keep_their_own_types(read, tmp_path, table):
    (folder := tmp_path / "shards").mkdir()
    (folder / "_SUCCESS").touch()
    pd.DataFrame({"id": [2**53 + 1] * 2, "price": [1, 2], "c": [1, 0]}).to_parquet(folder / "part-0.parquet")
    pd.DataFrame({"id": [9155697141.0] * 2, "price": [2.5, 3], "c": [1, 0]}).to_parquet(folder / "part-1.parquet")
    log = read(tmp_path / table, **SETTINGS)
    assert log.column("id").to_pylist() == ["9007199254740993"] * 2 + ["9155697141"] * 2
    assert log.column("price").to_pylist() == [1, 2, 2.5, 3]


def test_a_late_value_is_not_retyped(read, tmp_path):
    (tmp_path / "log.csv").write_text("id,price,c\n" + "7,2,1\n7,2,0\n" * 100_000 + "007,2.5,1\n")
    log = read(tmp_path / "log.csv", **SETTINGS)
    assert (log.column("id")[-1].as_py(), log.column("price")[-1].as_py()) == ("007", 2.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"id,price,c\n", "has no rows"),
        (b"id,prize,c\n1,1,1\n", "has no column 'price'. Did you mean 'prize'"),
        (b"id,price,price,c\n1,1,1,1\n", "two columns named 'price'"),
        (b"id,price,c\n1,1,1\n1,1,0.6\n", "row 2, column 'c': '0.6' is not 0, 1, true or false"),
        (b"id;price;c\n1;1,5;1\n", "row 1, column 'price': '1,5' is not a number"),
        (b"id,price,c\n1,1,0\n2,2,0\n", "column 'c' has no positive"),
        (b"id,price,c\n1,1,1\n1,1\n", "Expected 3 columns"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.encode("cp1252"), "UTF-8"),
    ],
)
def test_a_bad_file_gets_a_message_with_its_name(read, tmp_path, content, message):
    (tmp_path / "log.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read(tmp_path / "log.csv", **SETTINGS)


def test_a_missing_file(read, tmp_path):
    with pytest.raises(InputError, match="no such table"):
        read(tmp_path / "*.csv", **SETTINGS)


@pytest.mark.parametrize(
    ("header", "cell", "message"),
    [
        ("".join(f",{number}" for number in range(20_000)), "a", "limit of 20,000 columns"),
        ("", "a" * 100_001, "row 2, column 'tags'.*limit of 100,000 bytes"),
        ("", "a," * 10_000, "row 2, column 'tags'.*limit of 10,000 entries"),
    ],
    ids=["columns", "cell", "list"],
)
def test_the_limits(read, tmp_path, header, cell, message):
    (tmp_path / "log.csv").write_text(f'c,tags{header}\n,\n1,"{cell}"\n')
    with pytest.raises(InputError, match=message):
        read(tmp_path / "log.csv", click="c", multi_valued=["tags"])


@pytest.mark.parametrize("strays", [[(1, 2)], [(1, 2), (3, 2)], [(1, 1), (2, 1)]])
def test_a_stray_quote_swallows_no_row_even_in_a_column_that_is_not_read(read, tmp_path, strays):
    rows = [[str(number % 2), "1", "a"] for number in range(6)]
    for row, column in strays:
        rows[row][column] = '"Best pizza'
    (tmp_path / "log.tsv").write_text("".join("\t".join(row) + "\n" for row in [["c", "x", "y"], *rows]))
    with pytest.raises(InputError, match=r"row 2, column .*a quote opens"):
        read(tmp_path / "log.tsv", click="c", derive={"one": "1"}, numeric=["one"])


def test_text_of_several_lines_is_one_cell(read, tmp_path):
    FRAME.assign(review=["good,\ncheap", "x\na,b,c,d", "", "so\nso"]).to_csv(tmp_path / "log.csv", index=False)
    assert_clean(read(tmp_path / "log.csv", **SETTINGS))


def test_a_dict_is_no_table():
    with pytest.raises(InputError, match="DataFrame or a path, got a dict"):
        Source({"x": 1})


def test_a_folder_gives_compressed_files_and_linked_folders_and_skips_markers(read, tmp_path):
    for name in ("log/_temporary", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("a.csv", "b.csv.bz2", "_temporary/c.csv", ".d.csv", "../elsewhere/e.csv"):
        FRAME.to_csv(tmp_path / "log" / name)
    (tmp_path / "log/_SUCCESS").touch()
    (tmp_path / "log/linked").symlink_to(tmp_path / "elsewhere")
    assert len(read(tmp_path / "log", **SETTINGS)) == 12
    (tmp_path / "log/_temporary/c.csv").unlink()
    assert len(read(tmp_path / "log/*", **SETTINGS)) == 12


@pytest.mark.parametrize("name", ["log.csv.1", "000000_0", "day=2/log.orc"])
def test_a_folder_names_a_file_that_it_cannot_read(read, tmp_path, name):
    (tmp_path / "log/day=2").mkdir(parents=True)
    for each in ("log.csv", name):
        FRAME.to_csv(tmp_path / "log" / each)
    with pytest.raises(InputError, match=f"{name}: unknown file type"):
        read(tmp_path / "log", **SETTINGS)


def test_a_parquet_page_must_match_its_checksum(read, tmp_path):
    table, path = pd.DataFrame({"id": 1, "price": range(2_000), "c": [0, 1] * 1_000}), tmp_path / "log.parquet"
    table.to_parquet(path, compression=None, use_dictionary=["id", "c"], write_page_checksum=True)
    content = path.read_bytes()
    path.write_bytes(content[:4_000] + bytes(512) + content[4_512:])
    with pytest.raises(InputError, match=r"log\.parquet cannot be read.*checksum"):
        read(path, **SETTINGS)


@pytest.mark.parametrize("url", ["gs://bucket/log.csv", "s3://bucket/logs/*.parquet"])
def test_a_url_is_no_table(url):
    with pytest.raises(InputError, match="is a URL"):
        Source(url)
