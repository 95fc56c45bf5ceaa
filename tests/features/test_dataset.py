import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrec_debias as td
from tfrec_debias.features import encode, fit_encoder

ROWS, RANDOM = 300, np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "user": RANDOM.integers(80, size=ROWS),
        "city": RANDOM.choice(["a", " b", "Zürich", "7.0", ""], ROWS),
        "price": np.where(RANDOM.random(ROWS) < 0.1, np.nan, RANDOM.lognormal(0, 2, ROWS)),
        "count": RANDOM.integers(9, size=ROWS),
        "tags": RANDOM.choice(["a", "b,a", "a,b,c", ""], ROWS),
        "ts": 1_717_000_000 + 1000 * np.arange(ROWS),
        "clicked": RANDOM.integers(2, size=ROWS),
    }
)
SETTINGS = {
    "categorical": ["user", "city"],
    "numeric": ["price", "count"],
    "multi_valued": ["tags"],
    "crosses": [["city", "hour"]],
    "calendar": ["hour"],
    "time": "ts",
    "time_zone": "Europe/Berlin",
}
COLUMNS = {name: tf.constant(column.to_numpy()) for name, column in FRAME.items()}
RAW = tf.data.Dataset.from_tensor_slices(COLUMNS)
TAGS = tf.ragged.constant([cell.split(",") if cell else [] for cell in FRAME["tags"]])
FORMS = {
    "rows": RAW,
    "batches": RAW.batch(64),
    "with labels": RAW.batch(64).map(lambda x: (x, x["clicked"])),
    "with weights": RAW.batch(64).map(lambda x: (x, x["clicked"], x["count"])),
    "columns": RAW.batch(64).map(lambda x: {name: column[:, None] for name, column in x.items()}),
    "ragged": tf.data.Dataset.from_tensors(COLUMNS | {"tags": TAGS}),
    "ragged rows": tf.data.Dataset.from_tensor_slices(COLUMNS | {"tags": TAGS}),
    "sparse": tf.data.Dataset.from_tensors(COLUMNS | {"tags": TAGS.to_sparse()}),
    "padded": tf.data.Dataset.from_tensors(COLUMNS | {"tags": TAGS.to_tensor("")}),
}


@pytest.fixture(scope="module")
def table():
    return encode(FRAME, validation=FRAME[:50].assign(ts=FRAME["ts"].max() + 1), click="clicked", **SETTINGS)


@pytest.mark.parametrize("form", FORMS)
def test_a_dataset_is_encoded_as_the_same_rows_of_a_table_are(form, table):
    encoder = fit_encoder(FORMS[form], **SETTINGS)
    assert encoder.layout == table.encoder.layout
    batches = list(FORMS[form].map(lambda x, *_: encoder(x)).as_numpy_iterator())
    assert batches[0]["ids"].ndim == (1 if form.endswith("rows") else 2)
    for name, expected in table.cache.take(np.arange(ROWS)).items():
        np.testing.assert_allclose(np.vstack([batch[name] for batch in batches]), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("dataset", "settings", "message"),
    [
        (RAW.repeat(), {}, "never ends"),
        (RAW.take(0), {}, "no rows"),
        (FRAME, {}, "encode takes a table"),
        (tf.data.Dataset.range(3), {}, "a dict from column names"),
        (RAW, {"numeric": ["prize"]}, "no column 'prize'. Did you mean 'price'"),
        (RAW, {"numeric": ["city"]}, "'city' must hold numbers, got string"),
        (RAW, {"categorical": ["price"]}, "'price' must hold strings or integers"),
        (RAW.batch(4).batch(4), {}, r"shape \[batch\] or \[batch, 1\]"),
        (RAW, {"rates": [["user"]]}, "needs the labels"),
        (RAW, {"derive": {}}, "not a setting of the encoder"),
        (tf.data.Dataset.from_tensors({"user": [b"\xff"]}), {}, "column 'user'.*UTF-8"),
    ],
)
def test_mistakes_are_named(dataset, settings, message):
    with pytest.raises(td.InputError, match=message):
        fit_encoder(dataset, **{"categorical": ["user"], **settings})
