from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from tfrec_debias.data.cells.guesses import evident_kind
from tfrec_debias.data.cells.kinds import BadValueError, Kind, Notation, convert

NOON = 1_717_156_800  # 2024-05-31 12:00 UTC


@pytest.mark.parametrize(
    "value",
    [NOON, NOON * 1000, str(NOON), "2024-05-31 20:00:00", "2024-05-31T12:00:00Z", "2024-05-31 14:00+02:00",
     "2024-05-31 12:00:00 UTC", "20240531200000", 2024053120, 202405312000,
     datetime(2024, 5, 31, 20), datetime(2024, 5, 31, 12, tzinfo=UTC)],
)  # fmt: skip
def test_times_without_an_offset_are_in_the_stated_zone(value):
    assert convert(pa.array([value, None]), Kind.TIME, Notation("Asia/Shanghai")).to_pylist() == [NOON, None]


@pytest.mark.parametrize(
    ("value", "text"),
    [(datetime(2024, 5, 31), "2024-05-31"), (Decimal("7.50"), "7.5"), (UUID(int=1), str(UUID(int=1)))],
)
def test_a_typed_category_is_spelled_as_in_a_text_file(value, text):
    assert convert(pa.array([value]), Kind.CATEGORY).to_pylist() == [text]


@pytest.mark.parametrize(
    ("value", "kind"), [(b"\xff", Kind.CATEGORY), (timedelta(1), Kind.TIME), ({"a": 1}, Kind.NUMBER)]
)
def test_a_type_that_does_not_fit(value, kind):
    with pytest.raises(BadValueError, match="cannot be read as"):
        convert(pa.array([value]), kind)


def test_a_date_is_not_taken_for_epoch_seconds():
    assert convert(pa.array([20240531]), Kind.TIME).to_pylist() == [NOON - 12 * 3600]


@pytest.mark.parametrize("value", ["01/02/2024", "2024-13-01", "yesterday", "1e38"])
def test_an_ambiguous_time_is_refused(value):
    with pytest.raises(BadValueError, match="is not a time") as error:
        convert(pa.array(["2024-05-31", value]), Kind.TIME)
    assert error.value.row == 1


@pytest.mark.parametrize(
    "lists", [["1,2"], [[1, 2]], [["1", "2.0"]], ['["1", "2"]'], ["['1', '2']"], ["[1, 2]"], ["[1 2]"], ["['1' '2']"]]
)
def test_lists_in_every_form(lists):
    assert convert(pa.array([*lists, None]), Kind.LIST).to_pylist() == ["1,2", ""]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1", "2.5", ""], Kind.NUMBER),
        (["1", "007"], Kind.CATEGORY),
        ([2**60], Kind.CATEGORY),
        (["True", "false"], Kind.FLAG),
        (["2024-05-31"], Kind.TIME),
    ],
)
def test_the_inferred_kind_loses_nothing(values, kind):
    assert evident_kind(pa.array(values)) is kind


def test_a_zero_among_dates_is_named():
    with pytest.raises(BadValueError, match="'0' is not a time"):
        convert(pa.array([20240530, 20240531, 0]), Kind.TIME)


def test_whole_numbers_may_have_a_short_exponent_but_no_fraction_and_no_dropped_digits():
    cells = pa.array(["1e+05", "1.494E+09", "7.0", " 007", "-3", "NULL"])
    assert convert(cells, Kind.INTEGER).to_pylist() == [100_000, 1_494_000_000, 7, 7, -3, None]
    for cell in ("1.25e+01", "1.23457E+11", "0x1F"):
        with pytest.raises(BadValueError, match="is not a whole number"):
            convert(pa.array(["1", cell]), Kind.INTEGER)


def test_a_floats_nan_is_a_missing_category():
    assert convert(pa.array([1.0, float("nan"), None]), Kind.CATEGORY).to_pylist() == ["1", "", ""]


@pytest.mark.parametrize(
    ("value", "setting"), [(45443.5, "spreadsheet"), ("45443.5", "spreadsheet"), (24053112, "%y%m%d%H")]
)
def test_numbers_that_look_like_other_dates_are_not_taken_for_1970(value, setting):
    with pytest.raises(BadValueError, match=f'time_format to "{setting}"'):
        convert(pa.array([value, None]), Kind.TIME)
    in_shanghai = Notation("Asia/Shanghai", setting)
    assert convert(pa.array([value, None]), Kind.TIME, in_shanghai).to_pylist() == [NOON - 8 * 3600, None]
    assert convert(pa.array([NOON]), Kind.TIME, in_shanghai).to_pylist() == [NOON]
    assert convert(pa.array([value]), Kind.TIME, Notation(time_format="epoch")).to_pylist() == [float(value)]


def test_seconds_from_the_start_of_a_log_need_no_setting():
    assert convert(pa.array([0, 45_443, 90_000]), Kind.TIME).to_pylist() == [0, 45_443, 90_000]
