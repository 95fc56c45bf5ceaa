import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrec_debias as td
from tfrec_debias.data.cells.vectors import to_matrix
from tfrec_debias.data.files import formats
from tfrec_debias.features.encoder import Encoder

RANDOM = np.random.default_rng(0)
MATRIX = (RANDOM.integers(-400, 400, (200, 3)) / 8).astype(np.float32)
LOG = pd.DataFrame({"photo": [None, *MATRIX[1:]], "item": range(200), "c": RANDOM.random(200) < 0.4})
EXPECTED = np.vstack([np.full((1, 3), np.nan), MATRIX[1:]])
ROLES = {"click": "c", "vector": ["photo"]}


def written(as_text):
    return LOG.assign(photo=LOG["photo"].map(as_text, na_action="ignore"))


def photos(log):
    return to_matrix(log.column("photo").combine_chunks())


def fitted(matrix, **settings):
    return td.features.fit_encoder(tf.data.Dataset.from_tensor_slices({"photo": matrix}), vector=["photo"], **settings)


@pytest.mark.parametrize(
    ("as_text", "settings"),
    [
        (str, {}),
        (lambda row: json.dumps(row.tolist()), {}),
        (lambda row: "{" + ",".join(map(str, row)) + "}", {}),
        (lambda row: "|".join(map(str, row)), {}),
        (lambda row: "; ".join(map(str, row)).replace(".", ","), {"decimal": ","}),
    ],
)
def test_text_as_programs_write_it_gives_the_same_numbers(read, tmp_path, as_text, settings):
    written(as_text).to_csv(tmp_path / "log.csv", index=False)
    np.testing.assert_array_equal(photos(read(tmp_path / "log.csv", **ROLES, **settings)), EXPECTED)


def test_so_do_lists_in_any_table_and_in_a_side_table(read, tmp_path):
    LOG.to_parquet(tmp_path / "log.parquet")
    LOG.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    empty, gaps = (LOG.assign(photo=[first, *MATRIX[1:].tolist()]) for first in ([], [np.nan] * 3))
    for table in (LOG, empty, gaps, tmp_path / "log.parquet", tmp_path / "log.jsonl"):
        np.testing.assert_array_equal(photos(read(table, **ROLES)), EXPECTED)
    join = [{"table": LOG[["item", "photo"]][:0:-1], "key": "item"}]
    np.testing.assert_array_equal(photos(read(LOG[["item", "c"]], join=join, **ROLES)), EXPECTED)


def test_the_first_vector_may_come_in_a_later_batch(read, monkeypatch):
    monkeypatch.setattr(formats, "_BATCH_CELLS", 100)
    late = LOG.assign(photo=[None] * 120 + list(MATRIX[120:]))
    np.testing.assert_array_equal(photos(read(late, **ROLES))[119:], np.vstack([EXPECTED[:1], MATRIX[120:]]))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1.0, 2.0], "has the length 2, and this feature's vectors have 3"),
        ([1.0, None, 2.0], "has a gap or an infinite number"),
        ([1.0, 1e300, 2.0], "has a gap or an infinite number"),
        ("[0.1 ... 0.3]", "holds '...', which is not a number"),
        ([0.0] * 5_000, "more than the limit of 4,096"),
    ],
)
@pytest.mark.parametrize("row", [0, 150])
def test_a_bad_vector_is_refused_with_its_row(read, cell, message, row):
    cells = MATRIX.tolist()
    cells[row] = cell
    log = LOG.assign(photo=cells)
    with pytest.raises(td.InputError, match=f"row {row + 1}, column 'photo'.*{message}"):
        read(log, **ROLES)
    with pytest.raises(td.InputError, match=f"side DataFrame, row {200 - row}, column 'photo'.*{message}"):
        read(LOG[["item", "c"]], join=[{"table": log[["item", "photo"]][::-1], "key": "item"}], **ROLES)


def test_a_column_without_any_vector_is_refused():
    with pytest.raises(td.InputError, match="'photo' is empty in the training rows"):
        td.features.encode(LOG.assign(photo=None), categorical=["item"], **ROLES)


def test_the_components_are_uncorrelated_lose_nothing_and_ignore_the_unit():
    hidden = RANDOM.normal(size=(500, 3))
    matrix = hidden @ RANDOM.normal(size=(3, 10))
    encoder = fitted(matrix)
    components = encoder({"photo": matrix})["dense"].numpy()
    assert encoder.layout.vectors == (("photo", 3),)
    assert encoder.input_specs == {"photo": tf.TensorSpec([None, 10], tf.float32)}
    np.testing.assert_allclose(np.corrcoef(components.T), np.eye(3), atol=0.01)
    assert components.var(axis=0).sum() == pytest.approx(1, abs=0.01)
    assert np.linalg.lstsq(components, hidden - hidden.mean(axis=0))[1].max() < 0.1
    other = matrix * np.logspace(-6, 6, 10)
    np.testing.assert_allclose(np.abs(fitted(other)({"photo": other})["dense"]), np.abs(components), atol=1e-3)
    restored = Encoder.from_config(json.loads(json.dumps(encoder.get_config())))
    np.testing.assert_allclose(restored({"photo": matrix[0]})["dense"], components[0], atol=1e-6)


def test_a_missing_vector_is_flagged_and_a_wild_one_stays_finite():
    with pytest.warns(td.DataWarning, match="projected to 2 components"):
        encoder = fitted(EXPECTED, vector_components=2)
    dense = encoder({"photo": np.array([[np.nan] * 3, [np.inf, -3e38, 0]], np.float32)})["dense"].numpy()
    assert dense[0].tolist() == [0, 0, 1]
    assert np.abs(dense[1]).max() < 10
    with pytest.raises(td.InputError, match=r"shape \[batch, 3\], got float32 of shape \(2, 1\)"):
        encoder({"photo": np.zeros((2, 1), np.float32)})
