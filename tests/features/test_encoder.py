import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

from tfrec_debias.config.keywords import to_config
from tfrec_debias.features import Encoder, encode
from tfrec_debias.features.calendar import local_calendar
from tfrec_debias.features.numeric import NumericEncoding
from tfrec_debias.features.statistics import Distribution
from tfrec_debias.features.table import encode_config
from tfrec_debias.serving.graph import to_arrays

ROWS = 400
SETTINGS = {
    "click": "c",
    "time": "t",
    "time_zone": "Europe/Berlin",
    "categorical": ["id", "city", "sku"],
    "numeric": ["x", "gap"],
    "multi_valued": ["tags"],
    "calendar": ["hour"],
    "crosses": [["id", "city"], ["city", "hour"]],
    "hashed": {"sku": 1000},
}


@pytest.fixture(scope="module")
def log():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": random.choice(["7", "007", "8", ""], ROWS),
            "city": random.choice(["a", "b"], ROWS),
            "sku": random.integers(50, size=ROWS),
            "x": random.lognormal(0, 3, ROWS),
            "gap": random.choice([1.0, 2.0, np.nan], ROWS),
            "tags": random.choice(["a", "a,b", "a,b,c", ""], ROWS),
            "t": 1_717_000_000 + 1000 * np.arange(ROWS),
            "c": random.integers(2, size=ROWS),
        }
    )
    frame.loc[0, "id"] = "once"
    frame.loc[ROWS - 5 :, ["id", "x"]] = ["late", 1e30]
    return frame


@pytest.fixture(scope="module")
def table(log):
    return encode(log, **SETTINGS)


def run(encoder, **columns):
    rows = len(next(iter(columns.values())))
    blank = {tf.string: "", tf.float32: 1.0, tf.int64: 0}
    inputs = {
        name: tf.constant(columns.get(name, [blank[kind]] * rows), kind) for name, kind in encoder.input_types.items()
    }
    return {name: value.numpy() for name, value in encoder(inputs).items()}


def test_the_cache_equals_the_graph_and_a_rebuilt_encoder(table):
    columns = {
        name: tf.constant(column) for name, column in to_arrays(pa.Table.from_batches(table.log.batches())).items()
    }
    for encoder in (table.encoder, Encoder.from_config(table.encoder.get_config())):
        features = tf.function(encoder)(columns)
        np.testing.assert_array_equal(features["ids"], table.cache.ids)
        np.testing.assert_allclose(features["dense"], table.cache.dense, atol=1e-5)


def test_one_category_however_it_is_spelled(table):
    spellings = ["7", "7.0", " 7 ", "007", "", "NULL"]
    ids = run(table.encoder, id=spellings, sku=spellings)["ids"]
    for slot in (0, 2):
        assert pd.factorize(ids[:, slot])[0].tolist() == [0, 0, 0, 1, 2, 2]


def test_rare_unseen_and_validation_only_ids_share_the_unknown_row(table):
    ids = run(table.encoder, id=["once", "never", "late", "8"])["ids"][:, 0]
    assert (ids == table.encoder.layout.unknown_ids[0]).tolist() == [True, True, True, False]
    assert max(table.encoder.statistics.numeric["x"].quantiles) < 1e30


def test_a_refit_knows_the_latest_ids_but_validation_does_not(log):
    table = encode_config(to_config(log, SETTINGS))
    last, unknown = np.array([ROWS - 1]), table.encoder.layout.unknown_ids[0]
    assert table.cache.take(last)["ids"][0, 0] != unknown
    assert table.cache.before_refit(table.encoder).take(last)["ids"][0, 0] == unknown


def test_training_reaches_every_unknown_row(table):
    seen = np.concatenate([batch["ids"] for batch in table.dataset("train").repeat(5)])
    assert set(table.encoder.layout.unknown_ids) <= set(seen.ravel())


def test_a_list_ignores_order_and_spaces_and_keeps_its_most_frequent_entries(table):
    ids = run(table.encoder, tags=["a,b", "b, a,", "new,c,new,b,a", "", "new"])["ids"][:, -3:]
    unknown = table.encoder.layout.unknown_ids[-1]
    a, b, c = unknown + np.arange(1, 4)
    assert ids.tolist() == [[a, b, 0], [a, b, 0], [a, b, c], [0, 0, 0], [unknown, 0, 0]]


def test_each_combination_has_its_own_cross_id(table):
    layout = table.encoder.layout
    ids = run(table.encoder, id=["7", "7", "8", "8"], city=["a", "b", "a", "b"])["ids"]
    assert len(set(ids[:, 4])) == 4
    assert ((ids[:, 4] > layout.first_rows[4]) & (ids[:, 4] < layout.first_rows[5])).all()


def test_numbers_stay_finite_ordered_and_unsaturated(table):
    dense = run(table.encoder, x=[-np.inf, 0.5, 1, 1e6, 1e9, np.inf, np.nan], gap=[1] * 6 + [np.nan])["dense"]
    assert np.isfinite(dense).all()
    assert (np.diff(dense[:6, 0]) > 0).all()
    assert dense[[0, 2, 5], 2] == pytest.approx([0, 0.5, 1], abs=0.06)
    assert (dense[6, 0], dense[:, 4].tolist()) == (0, [0] * 6 + [1])


def test_a_dataset_holds_each_row_once_in_a_new_order_each_epoch(table):
    dataset = table.dataset("train", batch_size=64, row=np.arange(ROWS))
    first, second = (np.concatenate([batch["row"] for batch in dataset]) for _ in range(2))
    assert sorted(first) == sorted(second) == np.flatnonzero(~table.log.validation).tolist()
    assert (first != second).any()


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"])
def test_the_calendar_follows_the_zone_through_summer_time(zone):
    seconds = np.arange(1_704_067_200, 1_735_689_600, 1800)
    local = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone)
    parts = local_calendar(tf.constant(seconds), zone)
    np.testing.assert_array_equal(parts["hour"], local.hour)
    np.testing.assert_array_equal(parts["weekday"], local.day_of_week)


@pytest.mark.parametrize(
    ("settings", "crosses"),
    [
        ({"conversion": "y"}, [["u", "colour"]]),
        ({"conversion": "y", "crosses": [["colour", "u"]]}, [["colour", "u"]]),
        ({"conversion": "y", "user_crosses": False}, []),
        ({"click": "y"}, []),
        ({"click": "y", "user_crosses": True}, [["u", "colour"]]),
    ],
)
def test_ratings_cross_the_user_with_what_describes_items(settings, crosses):
    user, item = np.divmod(np.arange(200), 20)
    table = pd.DataFrame({"u": user, "i": item, "age": user % 3, "colour": item % 4, "y": item % 2})
    encoded = encode(table, user="u", item="i", categorical=["u", "i", "age", "colour"], **settings)
    assert encoded.encoder.statistics.crosses == crosses


@pytest.mark.parametrize("features", [1, 65])
def test_the_rank_by_hand_with_few_and_with_many_features(features):
    """Half of the training values are 0, and the others spread evenly up to 32."""
    scale = Distribution([max(knot - 32.0, 0) for knot in range(65)], center=0.0, spread=1.0, missing=0.0)
    values = np.array([-1e38, 0, 0.5, 12, 32, np.inf], np.float32)
    encoded = NumericEncoding([scale] * features)(tf.constant(np.tile(values, (features, 1))))
    np.testing.assert_allclose(encoded[:, -1], [0, 0, 32.5 / 64, 44 / 64, 1, 1], atol=1e-6)
    np.testing.assert_allclose(encoded[:, 0], 3 * np.arcsinh(values.clip(-1e15, 1e15)), rtol=1e-6)


@pytest.mark.parametrize("unit", [10**3, 10**6, 10**9])
def test_the_graph_reads_a_time_in_any_epoch_unit(table, log, unit):
    fine = run(table.encoder, t=(log["t"] * unit + unit - 1).tolist())
    np.testing.assert_array_equal(fine["ids"], run(table.encoder, t=log["t"].tolist())["ids"])


def test_the_graph_tells_a_word_from_an_empty_cell(log):
    words = np.resize(["NA", "None", ""], ROWS)
    encoder = encode(log.assign(id=words, sku=words, tags=words), **SETTINGS).encoder
    cells = ["NA", " NA ", "None", "", r"\N"]
    ids = run(encoder, id=cells, sku=cells, tags=cells)["ids"]
    for slot in (0, 2, -1):
        assert pd.factorize(ids[:, slot])[0].tolist() == [0, 0, 1, 2, 2]


def test_a_dataset_leaves_out_pending_conversions_and_weighs_candidates_by_their_rate(log):
    roles = {"click": "c", "conversion": "y", "time": "t", "conversion_window": "1d", "numeric": ["x"]}
    table = encode(log.assign(y=log.index % 2), candidates=log[["x", "t"]][:50], candidate_rate=0.1, **roles)
    pending, rows = table.log.outcomes.pending, np.arange(ROWS + 50)
    given = [batch["row"] for split in ("train", "validation") for batch in table.dataset(split, row=rows)]
    assert sorted(np.concatenate(given)) == rows[~pending].tolist()
    (batch,) = table.dataset("all")
    assert pending.sum() == 87
    assert not batch["observed"].numpy()[pending].any()
    np.testing.assert_allclose(batch["weight"], np.where(rows >= ROWS, 10, ~pending))
