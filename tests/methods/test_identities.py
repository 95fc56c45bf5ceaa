"""What each method's loss must satisfy, on eight rows whose 256 patterns of observation give exact expectations."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy.optimize import brentq
from scipy.special import expit, logit

from tfrec_debias import losses
from tfrec_debias.config.methods import parse_method
from tfrec_debias.losses import kernels, penalties
from tfrec_debias.methods.balancing import balanced_losses
from tfrec_debias.methods.bottleneck import cvib_losses, dib_losses
from tfrec_debias.methods.calibrated import calibrate, calibrated_losses, calibration_error
from tfrec_debias.methods.doubly_robust import joint_losses, target
from tfrec_debias.methods.multitask import multitask_losses
from tfrec_debias.methods.stabilized import stable_losses
from tfrec_debias.methods.tri_training import agreement_losses

random = np.random.default_rng(0)
OUTPUTS, PROPENSITY = random.normal(size=(8, 8)), random.uniform(0.1, 0.9, 8)
LABEL = np.array([1.0, 0, 0, 1, 1, 0, 1, 0])
LOGITS, IMPUTED, ONES = OUTPUTS[:, 0], expit(OUTPUTS[:, 1]), np.ones(8)
OBSERVED = np.array([1.0, 1, 1, 0, 0, 0, 0, 0])
PATTERNS = np.array(list(itertools.product([0.0, 1.0], repeat=8)))
CHANCES = np.where(PATTERNS, PROPENSITY, 1 - PROPENSITY).prod(axis=1)


def error(target, logits=LOGITS):
    return -target * np.log(expit(logits)) - (1 - target) * np.log(expit(-logits))


NAIVE = error(LABEL)[:3].mean()


def floats(values):
    return tf.constant(values, tf.float32)


def batch(**columns):
    usual = {"label": LABEL, "observed": OBSERVED, "weight": ONES, "clickable": ONES, "propensity": PROPENSITY}
    return {name: floats(column) for name, column in {**usual, "epoch": 0.0, **columns}.items()}


def options(name, **values):
    return parse_method({"name": name, **values})


def total(terms):
    return float(tf.add_n(list(terms.values())))


def expectation(statistic):
    return sum(chance * float(statistic(observed)) for observed, chance in zip(PATTERNS, CHANCES, strict=True))


def named(*names, values=OUTPUTS):
    """The first column as the rate, and the next ones under `names`. A `head` takes all that are left."""
    columns = enumerate(["rate", *names])
    return {name: tf.Variable(floats(values[:, at:] if name == "head" else values[:, at])) for at, name in columns}


def trained_by(objective, *names):
    """For each term, the outputs that its gradient reaches."""
    outputs = named(*names)
    with tf.GradientTape(persistent=True) as tape:
        terms = objective(outputs)
    gradients = {term: tape.gradient(loss, outputs, unconnected_gradients="zero") for term, loss in terms.items()}
    return {term: [name for name in outputs if np.any(each[name])] for term, each in gradients.items()}


def test_ips_is_the_ideal_loss_if_all_is_observed_and_naive_under_a_constant_propensity():
    assert np.mean(losses.ips(LOGITS, LABEL, ONES, ONES)) == pytest.approx(error(LABEL).mean())
    assert np.mean(losses.ips(LOGITS, LABEL, OBSERVED, ONES * 3 / 8)) == pytest.approx(NAIVE)


def test_snips_ignores_the_scale_of_its_weights_and_lies_among_the_observed_errors():
    risk = float(losses.snips(LOGITS, LABEL, OBSERVED, PROPENSITY))
    assert risk == pytest.approx(np.average(error(LABEL)[:3], weights=1 / PROPENSITY[:3]))
    assert float(losses.snips(LOGITS, LABEL, OBSERVED, PROPENSITY / 7)) == pytest.approx(risk)
    assert error(LABEL)[:3].min() < risk < error(LABEL)[:3].max()


def test_cvib_is_naive_without_its_terms_and_with_them_reads_the_unobserved_rows():
    plain = options("cvib", contrast=0, confidence_penalty=0)
    assert total(cvib_losses(floats(LOGITS), batch(), plain)) == pytest.approx(NAIVE * 3 / 8)
    terms, rate = cvib_losses(floats(LOGITS), batch(), options("cvib", contrast=1, confidence_penalty=1)), expit(LOGITS)
    assert float(terms["contrast"]) == pytest.approx(3 / 8 * error(rate[:3].mean(), logit(rate.mean())), rel=1e-5)
    assert float(terms["confidence"]) == pytest.approx((rate * np.log(rate))[:3].sum() / 8, rel=1e-5)
    moved = cvib_losses(floats(LOGITS + 1 - OBSERVED), batch(), options("cvib", contrast=1))
    assert float(moved["contrast"]) != pytest.approx(float(terms["contrast"]))


def test_dib_by_hand_and_naive_without_its_terms():
    outputs, rows, biased = named("biased"), batch(base=0 * ONES), OUTPUTS[:, 1]
    expected = 0.8 * error(LABEL) - 0.1 * error(LABEL, biased) + 0.2 * error(LABEL, LOGITS + biased)
    weighted = options("dib", mixed_weight=0.2, biased_weight=0.1)
    assert total(dib_losses(outputs, rows, weighted)) == pytest.approx(expected.mean())
    plain = options("dib", mixed_weight=0, biased_weight=0)
    assert total(dib_losses(outputs, rows, plain)) == pytest.approx(error(LABEL).mean())


def test_asips_keeps_the_rows_on_which_the_teachers_agree():
    def student(first, second, agreement):
        outputs = named("teacher", values=np.column_stack([LOGITS, logit(second)]))
        return float(agreement_losses(outputs, batch(taught=first), agreement)["student"])

    kept = np.abs(IMPUTED - PROPENSITY) <= 0.25
    assert 0 < kept.sum() < 8
    assert student(IMPUTED, PROPENSITY, 1) == pytest.approx(error(IMPUTED).mean())
    assert student(IMPUTED, PROPENSITY, 0.25) == pytest.approx(error(IMPUTED)[kept].mean())
    assert student(PROPENSITY, IMPUTED, 0.25) == pytest.approx(error(PROPENSITY)[kept].mean())
    assert student(IMPUTED, PROPENSITY, 1e-9) == 0
    gradients = trained_by(lambda outputs: agreement_losses(outputs, batch(taught=IMPUTED), 1), "teacher")
    assert gradients == {"student": ["rate"], "teacher": ["teacher"]}


def test_esmm_ignores_unobserved_labels_and_blocked_rows_and_is_least_at_the_true_rate():
    outputs, esmm, clickable = named("observed"), options("esmm"), np.arange(8) < 7
    terms = multitask_losses(outputs, batch(clickable=1.0 * clickable), esmm, 0)
    assert float(terms["click"]) == pytest.approx(error(OBSERVED, OUTPUTS[:, 1])[clickable].sum() / 8)
    flipped = batch(label=np.where(OBSERVED, LABEL, 1 - LABEL), clickable=1.0 * clickable)
    assert total(multitask_losses(outputs, flipped, esmm, 0)) == total(terms)
    rates = np.linspace(0.01, 0.99, 99)
    expected = losses.joint_cross_entropy(logit(0.3 + 0 * rates), logit(rates), 0.3 * 0.2 + 0 * rates)
    assert rates[np.argmin(expected)] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("escm2", "v2", "towers"),
    [("escm2-ips", "ips-v2", ["observed"]), ("escm2-dr", "dr-v2", ["observed", "imputation"])],
)
def test_v2_reduces_to_escm2_and_that_to_esmm(escm2, v2, towers):
    def loss(name, **values):
        return total(multitask_losses(named(*towers), batch(), options(name, **values), 0.01))

    assert loss(v2, balance=0) == pytest.approx(loss(escm2))
    assert loss(escm2, risk_weight=0) == pytest.approx(loss("esmm"))
    assert len({loss(v2), loss(escm2), loss("esmm")}) == 3
    risk = {"dr": ["rate"], "imputation": ["imputation"]} if "imputation" in towers else {"ips": ["rate"]}
    gradients = trained_by(lambda outputs: multitask_losses(outputs, batch(), options(v2), 0.01), *towers)
    assert gradients == {"click": ["observed"], "joint": ["rate", "observed"], **risk, "balance": ["rate", "observed"]}


def test_the_balance_error_has_the_expectation_of_its_variance():
    rate = expit(LOGITS)
    expected = expectation(lambda observed: penalties.balance_error(rate, observed, PROPENSITY, ONES))
    assert expected == pytest.approx((rate**2 / (PROPENSITY * (1 - PROPENSITY))).sum() / 64)
    assert float(penalties.balance_error(ONES, OBSERVED, ONES * 3 / 8, ONES)) == pytest.approx(0)


def test_without_balance_uniform_weights_are_best_and_akbips_is_naive():
    outputs = named("weight", "head", values=OUTPUTS * [1, 0, 1, 1, 1, 1, 1, 1])
    with tf.GradientTape() as tape:
        terms = balanced_losses(outputs, batch(weight=ONES * 3 / 8), options("akbips", balance=0))
    assert float(terms["ips"]) == pytest.approx(NAIVE * 3 / 8)
    np.testing.assert_allclose(tape.gradient(terms["entropy"], outputs["weight"]), 0, atol=1e-7)
    uneven = balanced_losses(named("weight", "head"), batch(), options("akbips", balance=0))
    assert uneven["entropy"] > terms["entropy"]


@pytest.mark.parametrize("kernel", ["gaussian", "exponential"])
def test_weights_that_balance_the_functions_of_the_error_make_ips_exact(kernel):
    observed = floats(np.arange(8) < 6)
    features = kernels.kernel_features(floats(OUTPUTS), bandwidth=0.2, kernel=kernel)
    np.testing.assert_allclose(np.diag(features), 1, atol=1e-2)
    errors = 3 * features[:, 1] + 2 * features[:, 4]
    chosen = kernels.most_telling(features, errors, observed, 2)
    np.testing.assert_array_equal(chosen, tf.gather(features, [1, 4], axis=1))
    inverse = floats(np.linalg.lstsq((chosen * observed[:, None]).numpy().T, chosen.numpy().sum(axis=0))[0])
    np.testing.assert_allclose(kernels.imbalance(chosen, inverse, observed, floats(ONES)), 0, atol=1e-6)
    assert np.mean(observed * inverse * errors) == pytest.approx(np.mean(errors))


def test_each_term_of_akbdr_trains_its_own_network():
    gradients = trained_by(
        lambda outputs: balanced_losses(outputs, batch(), options("akbdr")), "imputation", "weight", "head"
    )
    assert gradients == {"dr": ["rate"], "imputation": ["imputation"], "entropy": ["weight"], "imbalance": ["weight"]}


def test_dr_jl_by_hand_and_ips_if_the_imputed_error_is_zero():
    terms = joint_losses(floats(LOGITS), floats(IMPUTED), floats(PROPENSITY), floats(1 / PROPENSITY), batch())
    residual = error(LABEL) - error(IMPUTED)
    assert float(terms["dr"]) == pytest.approx(np.mean(error(IMPUTED) + OBSERVED / PROPENSITY * residual))
    assert float(terms["imputation"]) == pytest.approx(np.mean(OBSERVED / PROPENSITY * residual**2), rel=1e-5)
    errorless = np.logaddexp(0, LOGITS) / LOGITS
    np.testing.assert_allclose(
        losses.doubly_robust(LOGITS, LABEL, OBSERVED, PROPENSITY, errorless),
        losses.ips(LOGITS, LABEL, OBSERVED, PROPENSITY),
        atol=1e-12,
    )


def test_the_imputation_loss_of_mrdr_estimates_the_variance_of_the_risk():
    weight = losses.imputation_weight(PROPENSITY, 0.0)
    loss = expectation(lambda observed: np.mean(weight * losses.imputation_error(LOGITS, LABEL, observed, IMPUTED)))
    variance = expectation(
        lambda o: (np.mean(losses.doubly_robust(LOGITS, LABEL, o, PROPENSITY, IMPUTED)) - error(LABEL).mean()) ** 2
    )
    assert loss / 8 == pytest.approx(variance)


def test_dr_mse_lies_between_mrdr_and_dr_bias():
    assert [losses.imputation_weight(0.5, share) for share in (None, 0, 0.3, 1)] == pytest.approx([2] * 4)
    weights = [losses.imputation_weight(0.05, share) for share in (None, 0, 0.25, 1)]
    assert weights == pytest.approx([20, 380, 0.75 * 380 + 0.25 * 7220, 7220])


def test_targeting_leaves_dr_nothing_to_correct_and_a_second_one_does_nothing():
    targeted = target(IMPUTED, LABEL, PROPENSITY, OBSERVED)
    assert (OBSERVED * (1 / PROPENSITY - 1)) @ (LABEL - targeted) == pytest.approx(0)
    np.testing.assert_allclose(target(targeted, LABEL, PROPENSITY, OBSERVED), targeted)
    np.testing.assert_array_equal(target(IMPUTED, LABEL, ONES, OBSERVED), IMPUTED)
    errors = target(error(IMPUTED), error(LABEL), PROPENSITY, OBSERVED)
    risk = np.mean(errors + OBSERVED / PROPENSITY * (error(LABEL) - errors))
    assert risk == pytest.approx(np.where(OBSERVED, error(LABEL), errors).mean())


def test_snips_is_exact_under_wrong_propensities_that_are_stable():
    observed = 1.0 * np.isin(np.arange(8), [error(LABEL).argmin(), error(LABEL).argmax()])

    def propensity(change):
        return np.where(np.arange(8) == error(LABEL).argmax(), np.exp(change), 0.5)

    root = brentq(lambda x: float(penalties.instability(error(LABEL), observed, propensity(x), ONES)), -9, 9)
    assert float(losses.snips(LOGITS, LABEL, observed, propensity(root))) == pytest.approx(error(LABEL).mean())


def test_the_imputation_of_stabledr_reaches_the_prediction_only_through_the_propensity():
    def objective(outputs, stabilization=1):
        stabledr = options("stabledr", stabilization=stabilization)
        return stable_losses(outputs, batch(untempered=PROPENSITY, target=OBSERVED), stabledr, 0.01)

    assert trained_by(objective, "imputation", "change") == {
        "snips": ["rate"],
        "imputation": ["imputation"],
        "propensity": ["change"],
        "stabilization": ["change"],
    }
    first, second = (
        objective(named("imputation", "change", values=OUTPUTS[:, columns]), stabilization=0)
        for columns in ([0, 1, 2], [0, 3, 2])
    )
    assert [name for name in first if first[name] != second[name]] == ["imputation"]


def test_dce_dr_with_identity_experts_is_dr_jl():
    outputs = named("imputation", "head", values=np.column_stack([OUTPUTS[:, :4], ONES, ONES, 0 * ONES, 0 * ONES]))
    terms = calibrated_losses(outputs, batch(held_out=0 * ONES))
    plain = joint_losses(floats(LOGITS), floats(IMPUTED), floats(PROPENSITY), floats(1 / PROPENSITY), batch())
    assert {name: float(terms[name]) for name in plain} == pytest.approx({name: float(plain[name]) for name in plain})
    gradients = trained_by(
        lambda outputs: calibrated_losses(outputs, batch(held_out=1 - OBSERVED)), "imputation", "head"
    )
    assert gradients == {"dr": ["rate"], "imputation": ["imputation"], "calibration": ["head"]}


def test_one_expert_is_platt_scaling_and_of_several_the_likeliest_serves():
    logits = floats(np.linspace(-3, 3, 50))
    expert = tf.Variable([[0.0, 1.0, 0.0]])

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            errors = calibration_error(logits, tf.tile(expert, [50, 1]), tf.sigmoid(2 * logits - 1), floats(0))
        expert.assign_sub(0.1 * tape.gradient(errors, expert))

    for _ in range(300):
        step()
    np.testing.assert_allclose(expert[0, 1:], [2, -1], atol=0.01)
    assert float(calibrate(floats([1]), floats([[0, 1, 5, 2, 7, -1]]))[0]) == pytest.approx(expit(1))


def test_the_papers_loss_is_distillation_between_equal_bounds():
    worst = losses.worst_case(LOGITS, IMPUTED, IMPUTED, base_loss=losses.cross_entropy)
    np.testing.assert_allclose(worst, error(IMPUTED))
