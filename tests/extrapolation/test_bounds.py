import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tfrec_debias.extrapolation import bounds
from tfrec_debias.extrapolation.tau import choose_tau, uncrossed
from tfrec_debias.extrapolation.uncertainty import weigh_evidence
from tfrec_debias.features.cache import Cache
from tfrec_debias.features.layout import Field, Layout


def problem(seed, most_anchors=5_000):
    random = np.random.default_rng(seed)
    dimensions, offset = random.integers(1, 65), 100 * random.normal()
    queries, anchors = (
        (offset + random.normal(size=(random.integers(1, most), dimensions))).astype(np.float32)
        for most in (600, most_anchors)
    )
    return queries, anchors, random.normal(size=len(anchors)).astype(np.float32), random.uniform(0.1, 3)


def test_by_hand():
    lower, upper = bounds.search(np.array([[3.0, 4.0]]), np.array([[0.0, 0.0], [3.0, 0.0]]), np.array([1.0, 2.0]), 0.5)
    np.testing.assert_allclose([lower, upper], [[0.0], [3.5]], atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_the_exact_search_equals_theorem_3_2(seed):
    queries, anchors, values, lipschitz = problem(seed)
    reach = lipschitz * cdist(queries, anchors)
    lower, upper = bounds.exact(queries, anchors, values, lipschitz)
    np.testing.assert_allclose(lower, (values - reach).max(axis=1), atol=2e-3)
    np.testing.assert_allclose(upper, (values + reach).min(axis=1), atol=2e-3)


@pytest.mark.parametrize("seed", range(12))
def test_the_clustered_search_is_never_narrower(seed):
    arguments = problem(seed, most_anchors=30_000)
    (lower, upper), (wide_lower, wide_upper) = bounds.exact(*arguments), bounds.clustered(*arguments)
    assert np.isfinite([wide_lower, wide_upper]).all()
    assert (wide_lower <= lower + 1e-4).all()
    assert (wide_upper >= upper - 1e-4).all()


def test_identical_anchors_and_no_queries():
    anchors, values = np.ones((3_000, 4), np.float32), np.zeros(3_000, np.float32)
    np.testing.assert_allclose(bounds.clustered(np.zeros((1, 4)), anchors, values, 1.0), [[-2], [2]])
    assert bounds.search(np.zeros((0, 4)), anchors, values, 1.0)[0].shape == (0,)


def test_a_lipschitz_function_lies_within_its_bounds():
    queries, anchors, _, _ = problem(0)
    lower, upper = bounds.search(queries, anchors, 2 * np.sin(anchors[:, 0]), 2.0)
    assert ((lower <= 2 * np.sin(queries[:, 0])) & (2 * np.sin(queries[:, 0]) <= upper)).all()


def test_tau_recovers_the_slope_and_crossed_bounds_raise_it():
    anchors, queries = np.linspace(0, 1, 200)[:, None], np.linspace(1.1, 2, 50)[:, None]
    bands, truth = np.repeat([0, 1], 25), 3 * queries.reshape(2, 25).mean(axis=1)
    assert choose_tau(queries, bands, truth, anchors, 3 * anchors[:, 0], 1.0) == pytest.approx(3, rel=0.25)
    (lower, upper), factor = uncrossed(anchors + 0.001, anchors, 3 * anchors[:, 0], 1.0)
    assert 3 <= factor < 3.75
    assert (lower <= upper).all()


def test_the_variance_of_an_id_stays_positive_where_the_teacher_is_nearly_certain():
    user = np.repeat(np.arange(60), 20)
    cache = Cache(Layout((Field("user", 61),), ("x",)), user[:, None] + 2, np.repeat(user[:, None] < 6, 2, axis=1))
    label, rows = user % 10 > 0, np.arange(len(user))
    evidence = weigh_evidence(lambda batch: np.where(batch["dense"][:, 0], 9.0, -1.0), cache, rows >= 0, label)
    variance = evidence.variance(cache, rows)
    assert (variance > 0).all()
