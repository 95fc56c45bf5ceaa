import json
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, logit
from typer.testing import CliRunner

import tfrec_debias as td
from tfrec_debias.cli import app
from tfrec_debias.workflows.explaining.shapley import attribute, importance


def invoke(*arguments):
    return CliRunner().invoke(app, ["explain", *map(str, arguments)], catch_exceptions=False).stdout


def test_shapley_values_by_hand():
    """A sum gives each column its own term, a product is split evenly, and any type of cell will do."""
    a, b, c = (each.ravel() for each in np.meshgrid([-1.0, 1], [-1.0, 1], [0.0, 3]))
    photo = pa.FixedSizeListArray.from_arrays(np.repeat(c, 2), 2)
    rows = pa.table({"a": a, "b": b, "photo": photo, "noise": list("stuvwxyz")})

    def score(table):
        a, b, photo = (np.array(table[name].to_pylist()) for name in ("a", "b", "photo"))
        return {"cvr_saved": expit(2 * a + a * b + photo[:, 0]), "value": np.exp(a), "lower": a}

    found = attribute(SimpleNamespace(score=score), rows, 8, 16)
    expected = np.column_stack([c * 0 + 1.5, 2 * a + a * b / 2, a * b / 2, c - 1.5, c * 0])
    np.testing.assert_allclose(found["cvr_saved"], expected, atol=1e-9)
    assert importance(found, 8) == {
        "cvr_saved": {"a": 2, "photo": 1.5, "b": 0.5, "noise": 0},
        "value": {"a": 1, "b": 0, "photo": 0, "noise": 0},
    }


@pytest.fixture(scope="module")
def new(world):
    return world[1][:300]


def test_contributions_add_up_to_the_logit_of_what_predict_gives(model, new):
    result, scores = model.explain(new), model.predict(new)
    assert list(result) == ["cvr", "ctr", "ctcvr", "ctr_unblocked"]
    for output, contributions in result.contributions.items():
        np.testing.assert_allclose(expit(contributions.sum(axis=1)), scores[output], atol=1e-6)
    assert result.contributions["cvr"]["(base)"].iloc[0] == pytest.approx(logit(scores["cvr"]).mean(), abs=1e-4)
    assert (result.flags != "").tolist() == (scores["extrapolated"] == 1).tolist()
    assert result["cvr"] == pytest.approx(model.metrics["importance"]["cvr"], abs=0.06)  # from other rows


def test_a_curve_crosses_the_edge_and_its_bounds_open(model, new):
    curve = model.explain(new[:100]).curves["distance_km"]
    inside = curve["flagged"] > 0.5
    assert curve.index[~inside].max() < 10.05 and curve.index[inside].min() == pytest.approx(10, abs=0.2)
    assert curve["cvr"].between(curve["lower"], curve["upper"]).all()
    width = logit(curve["upper"]) - logit(curve["lower"])
    assert width.iloc[-1] > width[~inside].median()


def test_a_flag_names_its_rule_or_its_range(model, new):
    table = new[~new["blocked"]][:60].reset_index(drop=True)
    table.loc[0, "distance_km"], table.loc[1, "price"] = 11.0, 1e6
    flags = model.explain(table, rows=[1, 0, 2]).flags
    assert flags[0].startswith("It is blocked by the rule distance_km >")
    assert flags[1].startswith("price is 1e+06, above the known range")
    assert flags[2] == ""
    limit = float(flags[1].split()[-1].rstrip("."))
    assert model.predict(table[2:4].assign(price=[limit * 0.99, limit * 1.01]))["extrapolated"].tolist() == [0, 1]


def test_clicked_rows_are_weighted_back_to_the_shown_ones(model, world):
    clicked = world[1].query("clicked == 1")
    with pytest.warns(td.DataWarning, match="inverse click rate"):
        base = model.explain(clicked, rows=0).contributions["cvr"]["(base)"][0]
    logits = logit(model.predict(clicked)["cvr"])
    assert base == pytest.approx(np.average(logits, weights=1 / clicked["true_ctr"]), abs=0.05)
    assert base < logits.mean() - 0.15


def test_the_command(model, new, tmp_path):
    new[:50].drop(columns=["clicked", "ordered"]).to_csv(table := tmp_path / "new.csv", index=False)
    printed = json.loads(invoke(model.path, table, "--json"))
    assert printed == model.explain(table)
    assert set(printed["ctr"]) == set(model.inputs(table))
    (row,) = json.loads(invoke(model.path, table, "--row", 7, "--json"))
    assert expit(sum(row["contributions"]["cvr"].values())) == pytest.approx(row["scores"]["cvr"])
    assert "Row 7." in invoke(model.path, table, "--row", 7)


@pytest.mark.parametrize(
    ("length", "rows", "message"),
    [(0, (), "a table of many"), (1, (), "a table of many"), (40, 40, "no row 40"), (40, -1, "counted from 0")],
)
def test_mistakes(model, new, length, rows, message):
    with pytest.raises(td.InputError, match=message):
        model.explain(new[:length], rows=rows)
