import itertools
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit

from tfrec_debias import losses

random = np.random.default_rng(0)
LOGITS, LABEL, IMPUTED = random.normal(size=8), random.integers(2, size=8).astype(float), random.random(8)
POSITIVE = random.uniform(0.1, 0.9, 8)
WITH_ZEROS = POSITIVE * (np.arange(8) >= 3)


def error(target):
    return -target * np.log(expit(LOGITS)) - (1 - target) * np.log(expit(-LOGITS))


def bias(risk, propensity):
    """The exact expectation over all 256 patterns of observation, less the ideal loss."""
    patterns = np.array(list(itertools.product([0.0, 1.0], repeat=8)))
    chances = np.where(patterns, propensity, 1 - propensity).prod(axis=1)
    possible = zip(patterns[chances > 0], chances[chances > 0], strict=True)
    return sum(chance * np.mean(risk(observed)) for observed, chance in possible) - error(LABEL).mean()


@pytest.mark.parametrize("propensity", [POSITIVE, WITH_ZEROS], ids=["positivity", "zeros"])
def test_ips_and_dr_are_biased_by_exactly_the_amounts_of_theorem_3_1(propensity):
    never = propensity == 0
    ips = bias(lambda observed: losses.ips(LOGITS, LABEL, observed, propensity), propensity)
    dr = bias(lambda observed: losses.doubly_robust(LOGITS, LABEL, observed, propensity, IMPUTED), propensity)
    assert ips == pytest.approx(-error(LABEL)[never].sum() / 8, abs=1e-12)
    assert dr == pytest.approx((error(IMPUTED) - error(LABEL))[never].sum() / 8, abs=1e-12)
    assert (min(abs(ips), abs(dr)) > 1e-3) == never.any()


@pytest.mark.parametrize("imputed", [IMPUTED, LABEL], ids=["wrong", "right"])
def test_under_wrong_propensities_dr_is_biased_by_the_product_of_both_errors(imputed):
    wrong = POSITIVE[::-1].copy()
    dr = bias(lambda observed: losses.doubly_robust(LOGITS, LABEL, observed, wrong, imputed), POSITIVE)
    assert dr == pytest.approx(np.mean((POSITIVE / wrong - 1) * (error(LABEL) - error(imputed))), abs=1e-12)


def test_the_layers_by_hand():
    logits, label = tf.constant([0.0, np.log(3), 0.0]), tf.constant([1.0, 0.0, 1.0])
    observed, propensity = tf.constant([1.0, 1.0, 0.0]), tf.constant([0.5, 0.01, 0.0])
    two, four = np.log(2), np.log(4)
    imputed_error = np.log(4 / 3)
    results = [
        (losses.IPSLoss(floor=0.1)(logits, label, observed, propensity), (2 * two + 10 * four) / 3),
        (losses.IPSLoss()(logits, label, observed, propensity, tf.constant([3.0, 0.0, 1.0])), 2 * two),
        (
            losses.DRLoss(floor=0.1)(logits, label, observed, propensity, tf.ones(3)),
            (two + imputed_error + 10 * (four - imputed_error) + two) / 3,
        ),
        (losses.ExtraDebiasLoss()(tf.zeros(2), tf.constant([-2.0, 1.0]), tf.ones(2)), (4 + 1) / 2),
    ]
    np.testing.assert_allclose(*zip(*results, strict=True), rtol=1e-6)


@pytest.mark.parametrize("observed", [[0.0, 0.0], [1.0, 0.0]])
def test_finite_at_propensity_zero_with_no_click_and_with_no_label(observed):
    logits, label, propensity = (
        tf.Variable([50.0, -50.0]),
        tf.constant([0.0, np.nan]),
        tf.Variable([0.0, 0.0]),
    )
    with tf.GradientTape() as tape:
        total = losses.ips(logits, label, observed, propensity)
        total += losses.doubly_robust(logits, label, observed, propensity, tf.fill([2], 0.5))
    to_logits, to_propensity = tape.gradient(total, [logits, propensity])
    assert np.isfinite([total, to_logits]).all()
    assert to_propensity is None


@pytest.mark.parametrize("base_loss", [losses.squared_logit_error, losses.cross_entropy])
def test_the_worst_case_is_at_least_the_loss_at_every_target_inside(base_loss):
    draws = np.random.default_rng(1)
    logits, (lower, upper) = draws.normal(0, 3, 500), np.sort(draws.random((2, 500)), axis=0)
    inside = np.array([base_loss(logits, lower + share * (upper - lower)) for share in np.linspace(0, 1, 21)])
    np.testing.assert_allclose(losses.worst_case(logits, lower, upper, base_loss=base_loss), inside.max(axis=0))


def test_the_best_prediction_is_the_midpoint_on_logits_and_the_upper_bound_in_the_paper():
    grid = np.linspace(-6, 0, 6001)
    on_logits = losses.worst_case(grid, np.full_like(grid, -5), np.full_like(grid, -1))
    literal = losses.worst_case(grid, expit(0 * grid - 5), expit(0 * grid - 1), base_loss=losses.cross_entropy)
    assert (grid[np.argmin(on_logits)], grid[np.argmin(literal)]) == pytest.approx((-3, -1))


def test_the_joint_loss_is_the_cross_entropy_of_the_product():
    product = expit(LOGITS) * expit(IMPUTED)
    expected = -LABEL * np.log(product) - (1 - LABEL) * np.log(1 - product)
    np.testing.assert_allclose(losses.joint_cross_entropy(LOGITS, IMPUTED, LABEL), expected)


def test_a_column_is_not_broadcast_against_a_vector():
    with pytest.raises(ValueError, match="one shape"):
        losses.ips(tf.zeros([4, 1]), tf.zeros(4), tf.ones(4), tf.ones(4))


def test_the_functions_leave_keras_3_alone_and_the_layers_then_name_the_fix():
    script = """
import os; os.environ.pop("TF_USE_LEGACY_KERAS", None)
import tensorflow as tf, tfrec_debias as td
td.losses.ips([0.0], [1.0], [1.0], [0.5])
print(tf.keras.version())
td.losses.IPSLoss
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.startswith("3.")
    assert 'os.environ["TF_USE_LEGACY_KERAS"] = "1"' in result.stderr.splitlines()[-1]
