import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.tables.inputs import to_arrays
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.features.history import History
from tfrec_debias.features.table import encode_config

ROLES = {"categorical": ["item"], "sequence": {"seen": "item"}}


def fitted(items, histories, **settings):
    rows = tf.data.Dataset.from_tensor_slices({"item": items, "seen": histories}).batch(100)
    return td.features.fit_encoder(rows, **ROLES | settings)


def entries(encoder, histories):
    """The tokens that the slots stand for, with ? for an unknown one."""
    ids = encoder({"item": ["a"] * len(histories), "seen": histories})["ids"].numpy()[:, 1:]
    tokens = ["?", *encoder.vocabulary("item").tokens]
    return ["".join(tokens[each - encoder.layout.first_rows[1]] for each in row if each) for row in ids]


def test_the_latest_entries_stay_in_their_order_with_their_repeats():
    with pytest.warns(td.DataWarning, match="keeps its latest 3"):
        encoder = fitted(list("aabbcc"), ["a,b,c,a"] * 6, max_list_length=3)
    histories = ["a,b,c,c,b", "b,a", "", " a ,,z,NaN", "a,b,0,0,0", "<pad>,<pad>,c", "b,a"]
    expected = ["bcc", "ab", "", "?a", "ba", "c", "ab"]
    assert entries(encoder, histories) == entries(Encoder.from_config(encoder.get_config()), histories) == expected
    ragged = encoder({"item": ["a", "a"], "seen": tf.ragged.constant([["b", "a"], []])})
    np.testing.assert_array_equal(ragged["ids"], encoder({"item": ["a", "a"], "seen": ["b,a", ""]})["ids"])


def test_a_named_pad_is_no_entry_even_if_an_item_has_its_name():
    encoder = fitted(list("aabbcc"), ["a,b,c,c"] * 6, padding={"seen": "c"})
    assert entries(encoder, ["a,b,c,c"]) == ["ba"]


def test_the_summaries_by_hand_and_two_unknown_values_are_no_match():
    encoder = fitted(list("aabb"), ["a,b,a,b"] * 4)
    dense = encoder({"item": ["a", "z", "b"], "seen": ["a,b,a,b", "y", ""]})["dense"]
    assert encoder.layout.computed == ("length(seen)", "repeats(seen)", "recency(seen)")
    np.testing.assert_allclose(dense, [[np.log(5) / 4, np.log(3) / 2, 1 / 2], [np.log(2) / 4, 0, 0], [0, 0, 0]], 1e-6)


def test_histories_add_retired_items_but_never_make_a_rare_candidate_known():
    assert fitted(["a", "a", "a", "rare"], ["rare,old", "rare,old", "rare", "once"]).vocabulary("item").tokens == [
        "a",
        "old",
    ]


def test_a_history_of_other_things_gets_a_note():
    with pytest.warns(td.DataWarning, match="No value of 'item' is in the sequences"):
        fitted(list("aa"), ["pizza", "pizza"])


def test_a_hashed_vocabulary_is_shared_too():
    encoder = fitted(list("ab"), ["a", "b"], hashed={"item": 1000})
    candidate, entry = encoder({"item": ["new"], "seen": ["new"]})["ids"][0] - encoder.layout.first_rows[:2]
    assert candidate == entry > 0


def days(day, items, length):
    random = np.random.default_rng(day)
    seen = random.integers(1, items, (400, length)).tolist()
    columns = {"item": random.integers(1, items, 400), "slot": random.integers(3, size=400), "seen": seen}
    return pd.DataFrame(columns | {"c": random.random(400) < 0.3, "t": 1_700_000_000 + 86_400 * day + np.arange(400)})


def test_the_cache_holds_what_is_served_and_a_warm_start_keeps_every_entrys_row(tmp_path):
    settings = ROLES | {"click": "c", "time": "t", "propensity_only": ["slot"], "rates": [["item"]]}
    old = encode_config(to_config(days(0, 10, 3), settings))
    old.history.write(tmp_path)
    new = encode_config(to_config(days(1, 20, 5), settings), earlier=History.read(tmp_path))
    columns = to_arrays(old.log._open().read())
    before, after = old.encoder(columns), new.encoder(columns)
    np.testing.assert_array_equal(old.cache.ids[:, :4], before["ids"])
    np.testing.assert_allclose(old.cache.dense[:, :3], before["dense"][:, :3], 1e-6)
    np.testing.assert_array_equal(new.origins[after["ids"]], np.pad(before["ids"], [(0, 0), (0, 2)]))


def test_a_history_that_holds_the_rows_own_click_is_refused():
    log = pd.concat([days(day, 200, 3) for day in range(5)], ignore_index=True)
    log["seen"] = [
        seen + [item] * clicked for seen, item, clicked in zip(log["seen"], log["item"], log["c"], strict=True)
    ]
    with pytest.raises(td.InputError, match="'seen' does not end in the row's own item whenever 'c' is 0"):
        td.fit(log, click="c", verbose=False, **ROLES)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"sequence": {"seen": "shop"}}, "holds values of 'shop'; list that under `categorical`"),
        ({"multi_valued": ["seen"]}, "listed 2 times"),
        ({"hashed": {"seen": 10}}, "hash that instead"),
    ],
)
def test_a_wrong_config_is_named(features, message):
    with pytest.raises(td.InputError, match=message):
        to_config("log.csv", {"click": "c", **ROLES, **features})
