import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfrec_debias.features import encode

RANDOM = np.random.default_rng(0)
HISTORIES = [RANDOM.integers(1, 41, RANDOM.integers(1, 4)).tolist() for _ in range(600)]


def encoded(lists, **settings):
    table = pd.DataFrame({"h": [",".join(map(str, each)) for each in lists], "x": np.arange(600), "c": [0, 1] * 300})
    return encode(table, click="c", multi_valued=["h"], numeric=["x"], **settings)


def served(table, *cells):
    return table.encoder({"h": tf.constant(cells), "x": tf.zeros(len(cells))})["ids"].numpy()


@pytest.mark.parametrize(
    "pad",
    [
        lambda each: each + [0] * (50 - len(each)),
        lambda each: [-1] * (300 - len(each)) + each,
        lambda each: each + ["<none>"] * (3 - len(each)),
        lambda each: sorted(each) + [99_999] * (7 - len(each)),
        lambda each: each + ["x"] * (sum(each) % 50),
        lambda each: each + [""] * 5,
    ],
    ids=["right", "left", "short", "sorted", "uneven", "empty"],
)
@pytest.mark.parametrize("settings", [{}, {"hashed": {"h": 100}}], ids=["vocabulary", "hashed"])
def test_padding_changes_no_id(pad, settings):
    plain, padded = encoded(HISTORIES, **settings), encoded(map(pad, HISTORIES), **settings)
    np.testing.assert_array_equal(padded.cache.ids, plain.cache.ids)
    np.testing.assert_array_equal(served(padded, ",".join(map(str, pad([3, 5])))), served(plain, "3,5"))


def test_a_usual_pad_is_ignored_in_serving_though_training_had_none():
    first, second = served(encoded(HISTORIES), "3,5", "3,5,0,0,0")
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize("replace", [True, False])
def test_a_true_0_that_leads_sorted_lists_is_no_pad_unless_the_config_says_so(replace):
    lists = [np.sort(RANDOM.choice(8, 3, replace=replace)) for _ in range(600)]
    assert "0" in encoded(lists).encoder.vocabulary("h").tokens
    assert "0" not in encoded(lists, padding={"h": 0}).encoder.vocabulary("h").tokens


@pytest.mark.parametrize("crowd", [["hit"] * 40, [f"common{n}" for n in range(40)]], ids=["repeated", "ubiquitous"])
def test_frequent_entries_crowd_out_no_other(crowd):
    table = encoded([each[:1] + crowd + each[1:] + ["end"] for each in HISTORIES])
    tokens = np.array(["", "", *table.encoder.vocabulary("h").tokens])
    assert all(set(map(str, each)) <= set(tokens[ids]) for each, ids in zip(HISTORIES, table.cache.ids, strict=True))


def test_without_a_limit_nearly_all_lists_stay_whole_and_one_long_list_adds_no_slots():
    lists = [RANDOM.choice(200, 80, replace=False) for _ in range(599)] + [range(5_000)]
    assert encoded(lists, max_list_length=None).encoder.vocabulary("h").slots == 80
    assert "540 lists in 'h' are cut to 32" in encoded(lists, max_list_length=32).log.notes[0]


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.integers(8, size=2),
        lambda random: random.choice(["view", "cart", "buy"], 2, p=[0.9, 0.05, 0.05]),
        lambda random: [random.integers(8)] * random.integers(1, 20),
        lambda random: ["view"] * random.integers(1, 5) + ["cart", "buy"][: random.integers(3)],
        lambda random: random.choice(30, random.integers(1, 5), replace=False),
    ],
    ids=["pairs", "one common entry", "runs", "a funnel", "a true 0"],
)
def test_true_entries_are_no_padding(draw):
    random = np.random.default_rng(0)
    assert encoded([draw(random) for _ in range(600)]).encoder.vocabulary("h").padding == []


def test_lists_that_are_all_empty_have_no_padding():
    assert encoded([[]] * 600).encoder.vocabulary("h").padding == []
