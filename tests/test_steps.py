"""The steps of ExtraDebias as functions, and the fit script that is made of them."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfrec_debias as td

KM = np.linspace(0, 12, 1_201, dtype=np.float32)
ROWS = {"label": KM < 0, "observed": KM <= 10, "region": KM > 10}


@pytest.fixture(scope="module")
def encoder():
    return td.features.fit_encoder(tf.data.Dataset.from_tensors({"km": KM}), numeric=["km"])


def scaled(features):
    return features["dense"][:, :1]


def test_the_bounds_of_a_line_are_the_cone_from_its_last_row(encoder):
    features = encoder({"km": KM})
    bounds = td.extradebias.search_bounds(encoder, scaled, features, **ROWS, embed=scaled, tau=2, center="midpoint")
    value, inside = scaled(features).numpy().ravel(), KM <= 10
    # The teacher is asked at the edge of the range, which lies a few rows inside the last.
    edge = bounds.lower[inside].max()
    assert bounds.lipschitz == pytest.approx(2, rel=0.01)
    np.testing.assert_array_equal(bounds.lower[inside], bounds.upper[inside])
    np.testing.assert_allclose(bounds.upper[~inside], edge + 2 * (value[~inside] - value[1_000]), atol=0.02)
    np.testing.assert_allclose(bounds.lower[~inside], edge - 2 * (value[~inside] - value[1_000]), atol=0.02)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": {"km": KM}}, "what this encoder returns"),
        ({"region": KM}, "`region` must hold a 0 or a 1"),
        ({"observed": [1, 0]}, "each of the 1,201 rows"),
        ({"embed": None}, "needs `embed`"),
    ],
)
def test_mistakes_are_named(encoder, changes, message):
    with pytest.raises(td.InputError, match=message):
        td.extradebias.search_bounds(
            encoder, scaled, **{"features": encoder({"km": KM}), **ROWS, "embed": scaled} | changes
        )


def test_the_fit_script_is_short_and_publishes_a_model_that_is_right_in_the_region(world, tmp_path):
    path = Path(__file__).parents[1] / "pipelines/extradebias_fit.py"
    script, blocked = runpy.run_path(str(path)), world[1].query("blocked")
    assert len(path.read_text().splitlines()) < 80
    assert script["train"](script["dataset"](world[0]), tmp_path / "orders") == tmp_path / "orders/1"
    scores = td.load(tmp_path / "orders").predict(blocked)
    assert scores["cvr"].mean() == pytest.approx(blocked["true_cvr"].mean(), rel=0.25)
    assert scores["cvr"].corr(blocked["true_cvr"]) > 0.7
