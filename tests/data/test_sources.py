import gzip

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

from tfrec_debias import InputError
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.files.sources import Source
from tfrec_debias.storage.identity import describe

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
        CLEAN.replace(",", "\x01"),
        CLEAN.replace(",", "::").rstrip(),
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
        ("log.parquet.gzip", lambda path: FRAME.to_parquet(path, compression="gzip")),
        ("log.orc", FRAME.to_orc),
        ("log.feather", FRAME.to_feather),
        *((f"log.csv{ending}", FRAME.to_csv) for ending in (".zip", ".xz", ".bz2", ".1")),
        ("log.csv.zst", lambda path: path.write_bytes(pa.compress(CLEAN.encode(), "zstd", asbytes=True))),
        ("log.jsonl.bz2", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("000000_0", FRAME.to_parquet),
        ("000000_0", FRAME.to_orc),
        ("000000_0", FRAME.to_csv),
        ("part-0", lambda path: FRAME.to_json(path, orient="records", lines=True)),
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


@pytest.mark.parametrize("name", ["log.xlsx", "notes.md", "day=2/log.avro"])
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


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/log.csv", "ftp://127.0.0.1/logs/*.parquet"])
def test_a_url_of_no_store_is_no_table(url):
    with pytest.raises(InputError, match="is a URL"):
        Source(url)


def as_polars(table):
    """The types that Polars hands over."""
    views = table["id"].cast(pa.string_view()).combine_chunks()
    return table.set_column(0, "id", pa.DictionaryArray.from_arrays(pa.array(range(4), pa.uint32()), views))


@pytest.mark.parametrize("kind", [pa.table, pa.Table.to_reader, duckdb.from_arrow, as_polars])
def test_any_arrow_table(read, kind):
    assert_clean(read(kind(pa.table(FRAME)), **SETTINGS))


def test_an_arrow_table_is_told_from_another_by_its_cells():
    def identity(tags):
        table = pa.table({"c": [0, 1], "tags": pa.array(tags, pa.large_list(pa.string_view()))})
        return describe(to_config(table, {"click": "c", "multi_valued": ["tags"]}))

    assert identity([["a"], []]) == identity([["a"], []]) != identity([["b"], []])


@pytest.mark.parametrize("table", ["log", "log/*", "log/id=*/*/part-0*"])
def test_a_hive_folder_is_one_table_with_its_partitions(read, tmp_path, table):
    for row, folder in enumerate(["id=7/n=0", "id=007/n=1", "id=%C3%A9/n=2", "id=__HIVE_DEFAULT_PARTITION__/n=3"]):
        (part := tmp_path / "log" / folder).mkdir(parents=True)
        FRAME.drop(columns="id")[row : row + 1].to_parquet(part / "part-0.snappy.parquet")
        FRAME.drop(columns="id")[:0].to_parquet(part / "part-01.parquet")
        for empty in ("_SUCCESS", ".part-0.crc", "part-02.parquet", "000000_0"):
            (part / empty).touch()
    log = read(tmp_path / table, click="c", categorical=["id"], numeric=["n"])
    rows = zip(log.column("n").to_pylist(), log.column("id").to_pylist(), log.outcomes.label, strict=True)
    assert sorted(rows) == [(0, "7", True), (1, "007", False), (2, "é", True), (3, "", False)]


def test_a_delta_table_is_not_read_as_its_files(read, tmp_path):
    (tmp_path / "log/_delta_log").mkdir(parents=True)
    FRAME.to_parquet(tmp_path / "log/part-0.parquet")
    with pytest.raises(InputError, match="is a Delta Lake table"):
        read(tmp_path / "log", **SETTINGS)


@pytest.mark.parametrize("mark", [",", "\t", "\x01", "::"])
def test_a_file_without_a_header_needs_its_columns(read, tmp_path, mark):
    (path := tmp_path / "log.dat").write_text(CLEAN.partition("\n")[2].replace(",", mark).replace("é", "9"))
    with pytest.raises(InputError, match=r"log\.dat has no header.*3 columns in data\.columns"):
        read(path, **SETTINGS)
    with pytest.raises(InputError, match=r"3 cells in a row where data\.columns names 4"):
        read(path, columns=[*FRAME, "more"], **SETTINGS)
    path.write_text(CLEAN.partition("\n")[2].replace(",", mark))
    assert_clean(read(path, columns=[*FRAME], **SETTINGS))


def test_a_header_is_not_read_as_a_row_under_data_columns(read, tmp_path):
    FRAME[["c", "price", "id"]].to_csv(tmp_path / "log.csv")
    assert_clean(read(tmp_path / "log.csv", columns=[*FRAME], delimiter="\x01", **SETTINGS))


@pytest.mark.parametrize("mark", [" ", "~|~", "§"])
def test_another_delimiter_needs_its_setting(read, tmp_path, mark):
    (tmp_path / "log.txt").write_text(CLEAN.replace(",", mark))
    with pytest.raises(InputError, match=r"data\.delimiter" if "|" not in mark else "has no column"):
        read(tmp_path / "log.txt", **SETTINGS)
    assert_clean(read(tmp_path / "log.txt", delimiter=mark, **SETTINGS))


def test_a_long_delimiter_may_lie_across_two_blocks(tmp_path):
    (tmp_path / "log.dat").write_text("a::b\n" + '1234567::"2\n' * 1_500_000)
    table = pa.concat_tables(batch.table for batch in Source(tmp_path / "log.dat").batches(["a", "b"]))
    assert (len(table), table["a"].unique().tolist(), table["b"].unique().tolist()) == (1_500_000, ["1234567"], ['"2'])


def test_a_side_table_has_columns_of_its_own(read, tmp_path):
    (tmp_path / "side.dat").write_text("7::1.5\né::3\n8::4\n")
    join = {"table": tmp_path / "side.dat", "key": "id", "columns": ["id", "price"]}
    assert_clean(read(FRAME.drop(columns="price"), join=[join], **SETTINGS))


def test_a_row_of_totals_is_named_but_a_brand_called_total_is_read(read, tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN + "Total,8.5,\n")
    with pytest.raises(InputError, match="row 5 holds the totals"):
        read(tmp_path / "log.csv", **SETTINGS)
    (tmp_path / "log.csv").write_text(CLEAN + "Total,5,1\n")
    assert len(read(tmp_path / "log.csv", **SETTINGS)) == 5


def test_microseconds_can_be_subtracted(read, tmp_path):
    start = 1_717_156_800_000_001
    FRAME.assign(a=start, b=[start + gap for gap in (1, 2, 3, 5)]).to_csv(tmp_path / "log.csv")
    log = read(tmp_path / "log.csv", click="c", derive={"gap": "b - a"}, numeric=["gap"])
    assert log.column("gap").to_pylist() == [1, 2, 3, 5]
