import numpy as np
import pandas as pd
import pytest

from tfrec_debias import InputError
from tfrec_debias.data.logs import weights

ROLES = {"click": "click", "categorical": ["item", "city"]}


def impressions(rows, items):
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.integers([items, 8], size=(rows, 2)), columns=["item", "city"])
    return log.assign(price=random.normal(size=rows), click=random.random(rows) < 0.1 + log["city"] / 40)


def ingested(log):
    return pd.concat(batch.to_pandas() for batch in log.batches()).assign(click=log.outcomes.label)


@pytest.mark.parametrize("copied", [slice(None), slice(1_000)])
def test_a_log_with_copies_reads_as_the_clean_one(read, copied):
    clean = impressions(3_000, 50)
    twice = pd.concat([clean, clean[copied]])
    expected = read(clean, numeric=["price"], **ROLES)
    rows, validation = ingested(expected), expected.validation
    log = read(twice, numeric=["price"], **ROLES)
    pd.testing.assert_frame_equal(ingested(log), rows)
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
    found = ingested(log).astype({"item": int, "city": int}).value_counts().reset_index()
    pd.testing.assert_frame_equal(*(each.sort_values(list(found), ignore_index=True) for each in (found, counted)))
    assert set(log.outcomes.weight) == {1}
    assert log.validation.mean() == pytest.approx(0.1, abs=0.001)

    monkeypatch.setattr(weights, "_MOST_UNFOLDED_ROWS", 50_000)
    sample = read(counted.assign(count=counted["count"] * 10**4 + counted.index % 2), weight="count", **ROLES)
    assert len(sample) == pytest.approx(50_000, rel=0.02)
    assert sample.outcomes.label.mean() == pytest.approx(log.outcomes.label.mean(), abs=0.005)


@pytest.mark.parametrize("rescale", [lambda n: n / 0.3, lambda n: n / n.sum(), lambda n: (n / 7).round(4) * 1e45])
@pytest.mark.parametrize("items", [3, 30])  # with few, the smallest count is far above 1
def test_counts_unfold_alike_on_any_scale(read, rescale, items):
    counted = impressions(20_000, items).value_counts(["item", "city", "click"]).reset_index()
    expected = ingested(read(counted, weight="count", **ROLES))
    assert len(expected) == 20_000
    log = read(counted.assign(count=rescale(counted["count"])), weight="count", **ROLES)
    pd.testing.assert_frame_equal(ingested(log), expected)


def test_summed_weights_that_are_no_counts_need_the_setting(read):
    counted = impressions(20_000, 30).value_counts(["item", "city", "click"]).reset_index()
    counted["count"] *= np.random.default_rng(1).uniform(0.5, 1.5, len(counted))
    with pytest.raises(InputError, match=r"data\.weight_is_count"):
        read(counted, weight="count", **ROLES)
    assert len(read(counted, weight="count", weight_is_count=False, **ROLES)) == len(counted)
    unfolded = read(counted, weight="count", weight_is_count=True, **ROLES)
    assert len(unfolded) == pytest.approx(counted["count"].sum(), rel=0.01)


def test_weights_of_sampled_rows_stay_weights(read):
    log = impressions(6_000, 200).assign(weight=lambda log: np.where(log["click"], 1, 10))
    np.testing.assert_allclose(
        read(log, weight="weight", **ROLES).outcomes.weight, log["weight"] / log["weight"].mean(), rtol=1e-6
    )


def queries():
    """Half of the rows are 20 queries with rates from 0.02 to 0.30, and the others are a long tail."""
    random = np.random.default_rng(0)
    query = np.append(random.integers(20, size=25_000), random.integers(20, 10**6, 25_000))
    return pd.DataFrame(
        {"query": query, "click": random.random(50_000) < np.where(query < 20, 0.02 + query / 68, 0.05)}
    )


@pytest.mark.parametrize("order", ["click", "query", ["query", "click"]])
def test_popular_queries_are_no_copies_in_any_order(read, order):
    assert len(read(queries().sort_values(order, ascending=False), click="click", categorical=["query"])) == 50_000


def test_a_log_that_was_loaded_three_times_keeps_its_true_repeats(read):
    clean = queries()
    log = read(pd.concat([clean] * 3).sort_values("click"), click="click", categorical=["query"])
    assert ingested(log).astype({"query": int}).value_counts().to_dict() == clean.value_counts().to_dict()


def test_rows_that_may_be_copies_stop_unless_the_time_or_the_config_decides(read):
    clean = impressions(3_000, 50).assign(time=1_700_000_000 + 7 * np.arange(3_000))
    fanned = clean.loc[clean.index.repeat(1 + clean["item"] % 3)]
    with pytest.raises(InputError, match=r"data\.copies"):
        read(fanned, numeric=["price"], **ROLES)
    assert len(read(fanned, numeric=["price"], time="time", **ROLES)) == 3_000
    assert len(read(fanned, numeric=["price"], copies="drop", **ROLES)) == 3_000
    assert len(read(fanned, numeric=["price"], time="time", copies="keep", **ROLES)) == len(fanned)


@pytest.mark.parametrize("items", [2, 20])
def test_few_distinct_values_never_stop_even_if_they_decide_the_label(read, items):
    log = impressions(6_000, items).assign(click=lambda log: log["city"] < 3)
    assert len(read(log.sort_values("click"), **ROLES)) == 6_000


def test_true_repeats_of_blocked_rows_are_no_copies(read):
    random = np.random.default_rng(0)
    blocked = np.arange(20_000) < 5_000
    log = pd.DataFrame(
        {"x": np.where(blocked, -random.integers(1, 1_500, 20_000), random.integers(10**6, size=20_000))}
    )
    log.loc[19_000:, "x"] = random.integers(20, size=1_000)
    log = log.assign(c=~blocked, y=~blocked & (random.random(20_000) < 0.1))
    assert len(read(log, click="c", conversion="y", numeric=["x"])) == 20_000


def test_dropping_copies_does_not_make_weights_pass_for_counts(read):
    log = pd.DataFrame({"x": np.arange(2_000) % 40, "c": np.arange(2_000) % 3 == 0}).eval("w = 10 - 9 * c")
    with pytest.raises(InputError, match="weight_is_count"):
        read(log, click="c", numeric=["x"], weight="w", copies="drop")
