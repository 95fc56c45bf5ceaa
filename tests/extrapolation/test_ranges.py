"""The range of the numeric features, and what the logit does past it."""

import numpy as np
import pytest
from scipy.special import expit

from tfrec_debias.extrapolation.ranges import Range
from tfrec_debias.extrapolation.trend import LARGEST_SHIFT, Trend
from tfrec_debias.features.cache import Cache
from tfrec_debias.features.layout import Layout

ROWS = 20_000
ALL = np.ones(ROWS, bool)


def cache_of(*columns):
    """Each column stands for its scaled value and for its rank."""
    values = np.column_stack(columns).astype(np.float32)
    layout = Layout((), tuple(map(str, range(values.shape[1]))))
    return Cache(layout, np.zeros((len(values), 0), np.int32), np.hstack([values, values]))


@pytest.mark.parametrize("strays", [[30], [10.5, 30, 1e6], [-999] * 5])
def test_stray_rows_move_no_edge(strays):
    km = np.random.default_rng(0).uniform(0, 10, ROWS)
    km[: len(strays)] = strays
    found = Range.of(cache_of(km), ALL)
    np.testing.assert_allclose(found.edges[:, 0], [0, 10], atol=0.01)
    np.testing.assert_allclose(found.limits[:, 0], [0, 10], atol=0.05)


def test_the_range_does_not_depend_on_the_order_of_the_rows():
    values = np.random.default_rng(0).normal(size=ROWS)
    shuffled, ordered = (Range.of(cache_of(each), ALL) for each in (values, np.sort(values)))
    np.testing.assert_array_equal(ordered.edges[:, 0], np.sort(values).astype(np.float32)[[9, -10]])
    np.testing.assert_allclose(shuffled.edges, ordered.edges, atol=0.1)


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, shape: random.normal(size=shape),
        lambda random, shape: random.exponential(size=shape),
        lambda random, shape: random.poisson(np.geomspace(0.01, 3, shape[1]), shape),
    ],
    ids=["normal", "long tail", "counts"],
)
def test_a_thousand_features_of_noise_flag_few_ordinary_rows(draw):
    random = np.random.default_rng(0)
    low, high = Range.of(cache_of(draw(random, (ROWS, 1_000))), ALL).limits
    new = draw(random, (4_000, 1_000))
    assert ((new < low) | (new > high)).any(axis=1).mean() <= 0.01


def test_clocks_are_told_from_other_features():
    random = np.random.default_rng(0)
    day = random.uniform(0, 14, ROWS)
    columns = {
        "days since the start": (np.floor(day), [False, True]),
        "days left": (30 - day, [True, False]),
        "the age of each shop": (day + random.integers(0, 2_000, 40)[random.integers(40, size=ROWS)], [False, True]),
        "the hour": (day * 24 % 24 // 1, [False, False]),
        "noise": (random.normal(size=ROWS), [False, False]),
    }
    cache = cache_of(*(values for values, _ in columns.values()))
    found = Range.of(cache, ALL, (day * 86_400).astype(int))
    assert dict(zip(columns, found.clocks.T.tolist(), strict=True)) == {name: c for name, (_, c) in columns.items()}
    stopped = found.with_clocks_at(cache, day < 12).edges
    assert stopped[1, 0] == 11
    np.testing.assert_array_equal(stopped[:, 3:5], found.edges[:, 3:5])


def shifts(logit, at, *, logged_until=6, rate=0.0):
    """The trend's shift `at` some values, for labels from -3 to 3 and logged rows up to `logged_until`."""
    random = np.random.default_rng(0)
    x = random.uniform(-3, logged_until, 2 * ROWS)
    cache, known, label = cache_of(x), x < 3, random.random(len(x)) < expit(rate + logit(x))
    trend = Trend.flat(Range.of(cache, known), Range.of(cache, x == x))
    trend = trend.learn(lambda batch: np.zeros(len(batch["ids"])), cache, known, label, np.ones(len(x)))
    return np.broadcast_to(trend({"dense": cache_of(at).dense}), len(at))


def test_a_slope_that_the_labels_show_goes_on_as_far_as_rows_were_logged():
    assert shifts(lambda x: -0.2 * x, [-999, 0, 4, 6, 999]) == pytest.approx([0, 0, -0.2, -0.6, -0.6], rel=0.12)
    assert shifts(lambda x: x, [999]) == pytest.approx(LARGEST_SHIFT)


@pytest.mark.parametrize(
    ("logit", "options"),
    [
        (lambda x: -0.2 * x, {"logged_until": 3}),
        (lambda x: 0 * x, {}),
        (lambda x: 0.02 * x, {"rate": -6}),
        (lambda x: np.minimum(x, -0.2 * x), {}),
    ],
    ids=["nothing logged past the edge", "no effect", "too few labels", "turns before the edge"],
)
def test_otherwise_the_logit_stays_flat(logit, options):
    assert shifts(logit, [5, 999], **options).tolist() == [0, 0]


def test_a_weekday_that_rises_through_a_short_warm_start_is_no_clock():
    def range_of(first, last):
        day = np.random.default_rng(0).integers(first, last, ROWS)
        return Range.of(cache_of(day % 7, day), ALL, day * 86_400)

    joined = range_of(28, 31).after(range_of(0, 28))
    assert joined.clocks.tolist() == [[False, False], [False, True]]
    assert joined.edges[1, :2].tolist() == [6, 30]
    assert range_of(7, 8).after(range_of(0, 4)).clocks.tolist() == [[False, False], [False, True]]
