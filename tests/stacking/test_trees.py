import json

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit

from tfrec_debias.config.stacking import TreesConfig
from tfrec_debias.stacking.boosting import Sample, boost, to_trees

LEVELS = np.array([2, 3, 12, 40])


def sample(random, rows, unseen=0, numbers=3, categories=4):
    """The label depends on combinations of numbers and categories. Each column has ids of its own."""
    values = np.where(random.random((rows, 3)) < [0, 0.2, 0.05], np.nan, random.normal(size=(rows, 3)))
    values[:, 0] = np.where(random.random(rows) < 0.1 * unseen, np.nan, values[:, 0])
    ids = random.integers(LEVELS + unseen, size=(rows, 4))
    logits = (
        2 * ((ids[:, 2] + (values[:, 0] > 0)) % 2) + 2 * ((ids[:, 2] // 2 + ids[:, 0]) % 2) + np.isnan(values[:, 1])
    )
    label = random.random(rows) < expit(logits + (ids[:, 3] + ids[:, 1]) % 3 - 3)
    ids = (ids + 50 * np.arange(4)).astype(np.int32)
    return Sample(values[:, :numbers].astype(np.float32), ids[:, :categories], label, random.uniform(0.5, 2, rows))


@pytest.mark.parametrize(
    ("seed", "shape", "settings"),
    [
        (0, {}, {"max_ctr_complexity": 1}),
        (1, {}, {"max_ctr_complexity": 4}),
        (2, {}, {"max_ctr_complexity": 3, "one_hot_max_size": 3, "nan_mode": "Max"}),
        (3, {}, {"one_hot_max_size": 50}),
        (4, {"numbers": 0}, {}),
        (5, {"categories": 0}, {}),
        (6, {"numbers": 0, "categories": 1}, {}),
    ],
    ids=str,
)
def test_the_ops_equal_catboost_with_unseen_categories_and_missing_numbers(seed, shape, settings):
    random = np.random.default_rng(seed)
    train, new = sample(random, 2_000, **shape), sample(random, 1_000, unseen=2, **shape)
    model = boost(train, None, TreesConfig(depth=5, learning_rate=0.2), seed=seed, trees=40, **settings)
    trees = tf.function(to_trees(model, train.ids, 200).__call__, autograph=False)
    for rows in (train, new):
        expected = model.predict(rows.pool(), "RawFormulaVal")
        np.testing.assert_allclose(trees(rows.numbers, rows.ids), expected, rtol=0, atol=1e-5)


def test_those_cases_reach_every_kind_of_element(tmp_path):
    train = sample(np.random.default_rng(2), 2_000)
    settings = {"max_ctr_complexity": 3, "one_hot_max_size": 3, "nan_mode": "Max"}
    model = boost(train, None, TreesConfig(depth=5, learning_rate=0.2), seed=2, trees=40, **settings)
    model.save_model(str(tmp_path / "model.json"), format="json", pool=train.pool())
    counters = json.loads((tmp_path / "model.json").read_text())["features_info"]["ctrs"]
    kinds = {element["combination_element"] for counter in counters for element in counter["elements"]}
    assert kinds == {"cat_feature_value", "float_feature", "cat_feature_exact_value"}
