from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from tfrec_debias.config import EvaluationConfig
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.evaluation.calibration import fit_intercept, fit_platt
from tfrec_debias.evaluation.metrics import effective_sample_size, interval_score, summarize, user_auc
from tfrec_debias.evaluation.populations import report


def test_by_hand():
    metrics = summarize(np.array([0, 0, 1, 1]), np.array([0.1, 0.4, 0.4, 0.8]))
    expected_loss = -np.log(0.9 * 0.6 * 0.4 * 0.8) / 4
    assert metrics == pytest.approx(
        {"rows": 4, "positives": 2, "auc": 0.875, "user_auc": None, "ks": 0.5, "log_loss": expected_loss,
         "predicted_over_actual": 0.85}
    )  # fmt: skip
    assert effective_sample_size(np.array([1, 1, 2])) == pytest.approx(16 / 6)
    assert interval_score(np.array([0.5, 2.0]), np.zeros(2), np.ones(2)) == pytest.approx(1 + 20 / 2)


def test_auc_is_exact_for_tiny_rates_and_undefined_for_one_label():
    assert summarize(np.array([0, 1]), np.array([1e-6, 2e-6]))["auc"] == 1
    assert summarize(np.zeros(2), np.array([0.1, 0.2]))["auc"] is None


def test_a_weight_equals_repeating_the_row():
    random = np.random.default_rng(0)
    label, score, weight = random.integers(2, size=50), random.random(50), random.integers(1, 4, size=50)
    weighted, repeated = (
        summarize(label, score, sample_weight=weight),
        summarize(label.repeat(weight), score.repeat(weight)),
    )
    for name in ("auc", "ks", "log_loss", "predicted_over_actual"):
        assert weighted[name] == pytest.approx(repeated[name])


def test_user_auc_is_the_mean_over_users_with_both_labels():
    random = np.random.default_rng(0)
    label, score, user = random.random(300) < 0.2, random.integers(5, size=300), random.integers(40, size=300)
    groups = [user == u for u in np.unique(user) if len(set(label[user == u])) == 2]
    expected = np.average([roc_auc_score(label[g], score[g]) for g in groups], weights=[g.sum() for g in groups])
    assert user_auc(label, score, user) == pytest.approx(expected)


def test_calibration_recovers_a_known_distortion():
    logits = np.random.default_rng(0).normal(size=20_000)
    assert fit_platt(expit(2 * logits - 1), logits) == pytest.approx((2, -1), abs=0.01)
    assert fit_intercept(expit(logits - 3), logits) == pytest.approx(-3)


def test_every_metric_names_its_population():
    clicked, label = np.array([1, 1, 1, 0, 0], bool), np.array([1, 0, 1, 0, 0], bool)
    outcomes = replace(Outcomes.never_shown(5), shown=np.ones(5, bool), observed=clicked, label=label)
    scores = {"cvr": np.full(5, 0.5), "ctr": np.full(5, 0.5), "extrapolated": np.array([0, 0, 1, 0, 1])}
    config = to_config("log.csv", {"click": "c", "conversion": "y", "numeric": ["x"]})
    rows = {
        (output, population): metrics["rows"]
        for output, populations in report(config.data, config.evaluation, scores, outcomes).items()
        for population, metrics in populations.items()
    }
    assert rows == {
        ("cvr", "clicked"): 3,
        ("cvr", "clicked_outside_region"): 2,
        ("cvr", "clicked_inside_region"): 1,
        ("ctr", "shown_outside_region"): 3,
    }


def test_gini_and_lift_by_hand_with_a_tie_at_the_cut():
    label, score = np.array([1, 0, 1, 0, 0, 0, 0, 0, 1, 0]), np.array([9, 8, 8, 6, 5, 4, 3, 2, 1, 0]) / 10
    metrics = summarize(label, score, ranking=EvaluationConfig(lift_percents=[10, 20, 100]))
    assert [metrics[f"lift_at_{k}%"] for k in (10, 20, 100)] == pytest.approx([1 / 0.3, 0.75 / 0.3, 1])
    assert metrics["gini"] == pytest.approx(2 * (7 + 6.5 + 1) / 21 - 1)
