import numpy as np
import pytest
from scipy.special import expit, logit

from tfrec_debias.extrapolation.correction import KNOTS, TERMS, Correction


def corrected(labels, rate, error=0.15):
    """Rows at the middle depth, for which the model says 0.3, with exactly that share of positives."""
    columns = np.zeros((labels, TERMS))
    columns[:, len(KNOTS) // 2] = 1
    label = np.arange(labels) < round(rate * labels)
    return Correction.expecting(error).after(columns, np.full(labels, logit(0.3)), label, np.ones(labels), 0.0).evidence


def test_before_any_label_the_error_grows_from_a_half_to_one_and_a_half():
    errors = np.linalg.norm(Correction.expecting(0.2).spread, axis=1)
    assert errors[[0, len(KNOTS) // 2, len(KNOTS) - 1]] == pytest.approx([0.1, 0.2, 0.3])


def test_labels_count_in_proportion_to_their_number():
    moved = [(corrected(labels, 0.35).corrected - 0.3) / 0.05 for labels in (20, 200, 2_000)]
    assert moved[0] < 0.2
    assert moved[1] == pytest.approx(200 * 0.21 / (200 * 0.21 + 1 / 0.15**2), abs=0.05)  # the Gaussian posterior's
    assert moved[2] > 0.9


def test_agreement_narrows_the_interval_and_contradiction_widens_it():
    assert corrected(20, 0.3).error <= 0.1501
    assert corrected(2_000, 0.3).error == pytest.approx((2_000 * 0.21 + 1 / 0.15**2) ** -0.5, rel=0.05)
    against = corrected(100, expit(logit(0.3) - 1.5))
    assert against.contradiction > 0.9
    assert against.error > 0.25
    assert against.corrected == pytest.approx(against.actual, rel=0.25)
