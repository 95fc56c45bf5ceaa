import numpy as np
import pandas as pd
import pytest

from tfrec_debias import InputError

LABELS = {"click": "c", "conversion": "y", "numeric": ["x"]}


def table(rows=200):
    index = np.arange(rows)
    return pd.DataFrame({"x": index, "c": index % 2, "y": (index % 10 == 1).astype(int), "t": 20240501 + index // 20})


def test_the_latest_rows_validate_whatever_their_order(read):
    shuffled = table().sample(frac=1, random_state=0)
    np.testing.assert_array_equal(read(shuffled, time="t", **LABELS).validation, shuffled["t"] == 20240510)


def test_candidates_listed_on_a_later_day_train_too(read):
    log = read(table(), time="t", candidates=table(1_000)[["x"]].assign(t=20240601), **LABELS)
    assert log.validation[log.candidate].mean() == pytest.approx(0.1, abs=0.03)


def test_without_a_time_the_sample_is_seeded_and_stratified(read):
    first, again, other = (read(table(), seed=seed, **LABELS) for seed in (0, 0, 1))
    assert (first.validation.sum(), (first.validation & first.outcomes.label).sum()) == (20, 2)
    assert (first.validation == again.validation).all()
    assert (first.validation != other.validation).any()


def test_a_validation_table_takes_nothing_from_train(read):
    assert read(table(), validation=table(40), **LABELS).validation.tolist() == [False] * 200 + [True] * 40


def test_with_clicks_alone_a_blocked_row_was_not_shown_unless_clicked(read):
    shown = read(table(), click="c", numeric=["x"], blocked="x >= 196").outcomes.shown
    assert np.flatnonzero(~shown).tolist() == [196, 198]


def test_reinterpreted_rows_are_counted(read):
    log = table().astype(float).assign(s=1)
    log.loc[[0, 2], "y"] = 1
    log.loc[3, "y"], log.loc[4, "c"], log.loc[5, "s"] = None, None, 0
    result = read(log, shown="s", **LABELS)
    assert sorted(note.replace(" rows of the DataFrame", "") for note in result.notes) == [
        "1 have an empty click label and count as not clicked.",
        "1 were clicked though not marked as shown, and count as shown.",
        "1 were clicked, have an empty conversion label and count as not converted.",
        "2 converted without a click, and count as not clicked.",
    ]
    assert (result.outcomes.label.sum(), result.outcomes.observed.sum()) == (20, 100)


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"c": 0}, {}, "column 'c' has no positive"),
        ({"y": 0}, {}, "column 'y' has no positive among the clicked rows"),
        ({"y": 1}, {}, "column 'y' has no negative"),
        ({"w": -1}, {"weight": "w"}, "column 'w': '-1' is not a weight"),
        ({"p": 0}, {"propensity": "p"}, "row 2, column 'p': '0' is not a propensity"),
        ({"t": 413}, {"time": "t", "calendar": "hour"}, "too small for epoch seconds"),
        ({"t": None}, {"time": "t"}, "Give every row a time"),
    ],
)
def test_unusable_labels(read, columns, settings, message):
    with pytest.raises(InputError, match=message):
        read(table().assign(**columns), **LABELS, **settings)
