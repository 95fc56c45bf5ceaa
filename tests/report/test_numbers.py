import numpy as np
import pytest
from scipy.special import expit

from tfrec_debias.evaluation.report import numbers


def test_histograms_share_their_bins_and_leave_out_an_empty_sample():
    samples = {"a": (np.array([1, 3, 2**24]), np.array([1, 1, 2])), "b": (np.array([5]), np.ones(1))}
    result = numbers.histograms(samples | {"c": (np.zeros(0), np.zeros(0))}, log=True)
    assert list(result) == ["edges", "a", "b"]
    assert result["edges"][:4] == [1, 2, 4, 8]
    assert result["a"] == [0.25, 0.25, *[0] * 21, 0.5]
    assert result["b"][2] == 1
    assert numbers.histograms({"a": (np.ones(5), np.ones(5))}) is None


def test_rates_by_group():
    group, label = np.repeat([0, 2], [10, 2]), np.array([1, 1, *[0] * 8, 1, 0], bool)
    result = numbers.rates_by_group(group, 3, label, np.full(12, 0.5), np.array([*[7] * 10, 3, 1]))
    assert result["rows"] == [10, 0, 2]
    assert result["actual"] == [0.2, None, 0.75]
    assert (result["low"][0], result["high"][0]) == pytest.approx((0.0567, 0.5098), abs=1e-4)  # Wilson, 2 of 10
    assert result["z"] == pytest.approx([3 / np.sqrt(2.5), None, -1 / np.sqrt(2.5)], abs=1e-4)


def test_calibration_groups_hold_equal_weight_and_keep_ties_together():
    rate, label = np.arange(1, 12) / 20, np.arange(11) % 2 == 0
    assert numbers.calibration(label, rate, np.array([1, 1, *[2] * 9]))["rows"] == [2, *[1] * 9]
    assert numbers.calibration(label, np.full(11, 0.3), np.ones(11))["predicted"] == [0.3]


def test_the_scores_before_calibration_are_recovered():
    logits, label, weight = np.repeat([-1.0, 1.0], 500), np.arange(1000) % 2 == 0, np.ones(1000)
    result = numbers.score_distributions(label, expit(0.5 * logits + 0.1), weight, (0.5, 0.1))
    assert (result["edges"][0], result["edges"][-1]) == pytest.approx(expit([-1, 1]), abs=1e-5)
    assert (result["before"][0], result["before"][-1], result["after"][0]) == (0.5, 0.5, 0)


def test_lift_follows_the_weights():
    label, rate = np.array([True, False]), np.array([0.9, 0.1])
    result = numbers.lift_curves(label, rate, {"plain": np.ones(2), "weighted": np.array([1.0, 4.0])})
    assert (result["plain"][0], result["weighted"][0], result["weighted"][-1]) == (2, 5, 1)
    assert numbers.lift_curves(np.zeros(2, bool), rate, {"plain": np.ones(2)}) is None


def test_width_is_grouped_by_the_distance_to_the_nearest_anchor():
    points, anchors = np.array([[0, 1.0], [10, 1], [13, 4]]), np.array([[0, 0.0], [10, 0]])
    result = numbers.width_by_distance(points, np.array([1.0, 2, 7]), anchors)
    assert result == {"distance": [1, 5], "median": [1.5, 7], "low": [1.1, 7], "high": [1.9, 7]}
