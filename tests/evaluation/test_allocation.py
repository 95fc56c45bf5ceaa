import hashlib

import numpy as np
import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.evaluation.allocation import Allocation


def allocation(sizes, information=0.1, cost=1.0, errors=1.0):
    """Each stratum is a group, with an error of its own."""
    stratum = np.repeat(np.arange(len(sizes)), sizes)
    ones, errors = np.ones(len(stratum)), np.eye(len(sizes)) * errors
    return Allocation(stratum, ones, ones * information, ones * cost, errors, errors)


def test_a_small_group_gets_as_many_impressions_as_a_large_one():
    plan = allocation([1_000, 9_000])
    chances = plan.probabilities(400)
    assert chances.sum() == pytest.approx(400)
    assert np.bincount(plan.stratum, chances) == pytest.approx([200, 200], rel=0.01)
    assert plan.variances(chances) == pytest.approx([1 / (1 + 200 * 0.1)] * 2, rel=0.01)


def test_a_group_that_is_known_gets_only_the_floor():
    chances = allocation([5_000, 5_000], errors=np.array([1, 0.001])).probabilities(100)
    assert chances[-1] == pytest.approx(0.1 * 100 / 10_000, rel=0.01)


def test_chances_follow_the_root_of_information_over_cost():
    chances = allocation([4], information=np.array([1, 4, 1, 4]) / 100, cost=np.array([1, 1, 4, 4])).probabilities(1)
    assert chances - 0.1 / 4 == pytest.approx(0.9 * np.array([2, 4, 1, 2]) / 9)


def test_no_chance_exceeds_one_and_the_budget_is_still_spent():
    chances = allocation([10, 1_000]).probabilities(500)
    assert (chances.sum(), chances.max()) == pytest.approx((500, 1), rel=0.02)
    assert chances.max() <= 1


def test_the_assignment_is_the_documented_hash():
    keys, chances = pd.DataFrame({"user": range(200), "shop": "a"}), np.linspace(0, 1, 200)
    draws = [int.from_bytes(hashlib.sha256(f"may:{user}:a".encode()).digest()[:8]) / 2**64 for user in range(200)]
    assert td.assign_exploration(keys, chances, salt="may").tolist() == (draws < chances).tolist()
    with pytest.raises(td.InputError, match="one for each key"):
        td.assign_exploration(keys, [0.5, 0.5])
