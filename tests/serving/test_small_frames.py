"""A small DataFrame is read many columns at a time. That must change no score, note or error."""

import warnings

import numpy as np
import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.data.tables.stacked import read_stacked
from tfrec_debias.workflows.scoring import tables

IDS, NUMBERS = ["user_id", "shop_id"], ["price", "rating", "distance_km"]


def with_cell(name, value, dtype=object):
    return lambda frame: frame.assign(**{name: frame[name].astype(dtype).mask(frame.index == frame.index[3], value)})


CHANGES = {
    "as it is": lambda frame: frame,
    "one row": lambda frame: frame[7:8],
    "ids as text": lambda frame: frame.astype(dict.fromkeys(IDS + NUMBERS, str)),
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: with_cell("price", None, "Float64")(frame.convert_dtypes()),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda frame: frame.astype(dict.fromkeys([*IDS, "tier"], "category")),
    "float ids with a gap": with_cell("shop_id", np.nan, float),
    "flags and halves": lambda frame: frame.assign(tier=frame["price"] > 20, rating=frame["rating"].astype("float16")),
    "mixed objects": with_cell("shop_id", " 7.0"),
    "nothing": lambda frame: frame.assign(price=None, tier=None),
    "another unit": lambda frame: frame.assign(price=frame["price"] * 1000, tier="x"),
    "an id in the index": lambda frame: frame.set_index("shop_id"),
    "another case": lambda frame: frame.rename(columns={"price": " Price"}),
    "error: a word": with_cell("rating", "good", str),
    "error: a rounded id": with_cell("shop_id", 2.0**60, float),
    "error: a list": lambda frame: frame.assign(tier=[[1, 2]] * len(frame)),
    "error: a long cell": with_cell("tier", "x" * 200_000, str),
    "error: no column": lambda frame: frame.drop(columns="price"),
    "error: a column twice": lambda frame: pd.concat([frame, frame["price"]], axis=1),
    "error: two mistakes": lambda frame: with_cell("ts", "soon", str)(with_cell("price", "?", str)(frame)),
}


@pytest.fixture(scope="module")
def scored(joined):
    return joined("naive")


def outcome(model, frame):
    with warnings.catch_warnings(record=True, action="always", category=td.DataWarning) as notes:
        try:
            return model.predict(frame).to_dict("split"), [str(note.message) for note in notes]
        except td.InputError as error:
            return str(error)


@pytest.mark.parametrize("change", CHANGES)
def test_it_gives_what_reading_each_column_gives(model, world, change, monkeypatch):
    frame = CHANGES[change](world[1][100:160])
    fast = outcome(model, frame)
    assert isinstance(fast, str) == change.startswith("error")
    if not isinstance(fast, str):
        assert {"user_id", "rating"} <= read_stacked(frame, model._scoring.reader, model._scoring.kinds).keys()
    monkeypatch.setattr(tables, "read_stacked", lambda *_: {})
    assert fast == outcome(model, frame)


def test_so_it_does_beside_joins_derived_columns_and_lists(scored, monkeypatch):
    fast = outcome(*scored)
    assert any("no match" in note for note in fast[1])
    monkeypatch.setattr(tables, "read_stacked", lambda *_: {})
    assert fast == outcome(*scored)
