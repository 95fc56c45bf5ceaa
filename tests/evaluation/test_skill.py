import numpy as np
import pytest
from scipy.special import expit

from tfrec_debias.config.targets import CONVERSION
from tfrec_debias.evaluation.metrics import summarize
from tfrec_debias.evaluation.skill import lack_of_skill, measure_baseline


def verdict(label, rate, weight=None, *, stored=True, predictable=False):
    ones = np.ones(len(label))
    weight = ones if weight is None else weight
    figures = summarize(label, rate, sample_weight=weight)
    metrics = {"validation": {"cvr": {"clicked": figures, "clicked_propensity_weighted": figures}}}
    baseline = (
        {"baseline": measure_baseline(label, rate, weight, ones, label.mean()) | {"predictable": predictable}}
        if stored
        else {}
    )
    return lack_of_skill(CONVERSION, metrics | baseline)


def draw(seed, rows):
    random = np.random.default_rng(seed)
    logits = random.normal(-2.3, 0.8, rows)
    return random, random.random(rows) < expit(logits), logits


@pytest.mark.parametrize("stored", [True, False], ids=["with a baseline", "format 1"])
def test_chance_rarely_passes_and_skill_rarely_fails_on_500_rows(stored):
    draws = [draw(seed, 500) for seed in range(100)]
    assert sum(not verdict(y, expit(logits), stored=stored) for _, y, logits in draws) >= 97
    flat = [verdict(random.permutation(y), expit(logits / 20 - 2), stored=stored) for random, y, logits in draws]
    assert sum(not each for each in flat) <= 3


def test_a_few_heavy_rows_do_not_pass_for_many():
    draws = [draw(seed, 3_000) for seed in range(50)]
    found = [verdict(r.permutation(y), expit(x / 20 - 2), r.lognormal(0, 2, len(y))) for r, y, x in draws]
    assert sum(not each for each in found) <= 2


@pytest.mark.parametrize("stored", [True, False])
def test_a_right_order_with_rates_worse_than_a_constant_fails_on_any_number_of_rows(stored):
    _, label, logits = draw(0, 120_000)
    assert "Its validation log loss is" in verdict(label, expit(logits + 1.5), stored=stored)


def test_few_labels_stop_a_model_only_if_no_feature_predicts_the_label():
    for rows, predictable, ships in [(300, False, False), (300, True, True), (80, False, True), (20_000, True, False)]:
        label = np.arange(rows) % 10 == 0
        assert (verdict(label, np.full(rows, 0.1), predictable=predictable) is None) == ships
