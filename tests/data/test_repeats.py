import numpy as np
import pandas as pd
import pytest

from tfrec_debias.data import repeats

ROLES = {"click": "click", "categorical": ["item", "city"]}


def impressions(rows, items):
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.integers([items, 8], size=(rows, 2)), columns=["item", "city"])
    return log.assign(price=random.normal(size=rows), click=random.random(rows) < 0.1 + log["city"] / 40)


def spooled(log):
    return pd.concat(batch.to_pandas() for batch in log.batches()).assign(click=log.outcomes.label)


@pytest.mark.parametrize("copied", [slice(None), slice(1_000)])
def test_a_log_with_copies_reads_as_the_clean_one(read, copied):
    clean = impressions(3_000, 50)
    twice = pd.concat([clean, clean[copied]])
    expected = read(clean, numeric=["price"], **ROLES)
    rows, validation = spooled(expected), expected.validation
    log = read(twice, numeric=["price"], **ROLES)
    pd.testing.assert_frame_equal(spooled(log), rows)
    assert (log.validation == validation).all()
    assert log.notes[0].startswith(f"{len(twice) - 3_000:,} of {len(twice):,} rows are copies")


@pytest.mark.parametrize("items", [2, 200, 2_000])
def test_true_repeat_impressions_all_stay(read, items):
    assert len(read(impressions(6_000, items), **ROLES)) == 6_000


def test_blocked_pairs_that_are_listed_again_and_a_validation_table_that_repeats_training_stay(read):
    log = impressions(3_000, 50)
    blocked = log[:1_000].assign(city=9, click=False)
    assert len(read(pd.concat([log, blocked, blocked]), numeric=["price"], **ROLES)) == 5_000
    assert len(read(log, validation=log, numeric=["price"], **ROLES)) == 6_000


def test_counts_unfold_into_their_rows_or_a_sample_of_them(read, monkeypatch):
    counted = impressions(20_000, 30).value_counts(["item", "city", "click"]).reset_index()
    log = read(counted, weight="count", **ROLES)
    found = spooled(log).astype({"item": int, "city": int}).value_counts().reset_index()
    pd.testing.assert_frame_equal(*(each.sort_values(list(found), ignore_index=True) for each in (found, counted)))
    assert set(log.outcomes.weight) == {1}
    assert log.validation.mean() == pytest.approx(0.1, abs=0.001)

    monkeypatch.setattr(repeats, "_MOST_UNFOLDED_ROWS", 50_000)
    sample = read(counted.assign(count=counted["count"] * 10**6), weight="count", **ROLES)
    assert len(sample) == pytest.approx(50_000, rel=0.02)
    assert sample.outcomes.label.mean() == pytest.approx(log.outcomes.label.mean(), abs=0.005)


def test_weights_of_sampled_rows_stay_weights(read):
    log = impressions(6_000, 200).assign(weight=lambda log: np.where(log["click"], 1, 10))
    assert read(log, weight="weight", **ROLES).outcomes.weight.tolist() == log["weight"].tolist()
