import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

from tfrec_debias.extrapolation.backtest import MovedEdge, backtest
from tfrec_debias.extrapolation.forest import Trees, fit_forest
from tfrec_debias.features.cache import Cache
from tfrec_debias.features.layout import Field, Layout
from tfrec_debias.methods.extradebias.teacher import best_share

ROWS = 8_000
ALL, ONES = np.ones(ROWS, bool), np.ones(ROWS)
X = np.random.default_rng(0).uniform(0, 1, ROWS).astype(np.float32)
NO_IDS = Cache(Layout((), ("x",)), np.zeros((ROWS, 0), np.int32), np.column_stack([X, X]))


def labels(logits):
    return np.random.default_rng(1).random(ROWS) < expit(logits)


def test_the_arrays_give_what_scikit_learn_predicts():
    matrix = np.random.default_rng(0).normal(size=(ROWS, 4)).round(1).astype(np.float32)
    model = HistGradientBoostingClassifier(max_iter=20).fit(matrix, labels(matrix[:, 0] * matrix[:, 1]))
    new = np.vstack([matrix, matrix * 1.37, matrix + 0.05])
    np.testing.assert_allclose(Trees.of(model, 1)(new), model.decision_function(new), atol=1e-5)


def test_a_large_field_of_noise_is_not_memorised_and_a_list_is_the_mean_of_its_ids():
    random, layout = np.random.default_rng(0), Layout((Field("noise", 4_000), Field("tags", 3, 2, is_list=True)))
    tags = random.integers(2, size=(ROWS, 2))
    ids = np.column_stack([1 + random.integers(4_000, size=ROWS), 4_002 + tags]).astype(np.int32)
    cache, true = Cache(layout, ids, np.zeros((ROWS, 0), np.float32)), 1.5 * tags.sum(axis=1) - 1.5
    forest = fit_forest(cache, np.arange(ROWS), labels(true), ONES, seed=0, monotone={}, early_stopping=True)
    assert np.abs(forest.logits(cache.take(np.arange(ROWS)), layout) - true).mean() < 0.2


def test_a_later_run_keeps_the_trees_with_more_labels_and_adds_up_the_encodings():
    cache = Cache(Layout((Field("id", 2),), ("x",)), np.full((ROWS, 1), 2, np.int32), NO_IDS.dense)
    earlier, later = (
        fit_forest(cache, np.arange(rows), labels(3 * X - 2), ONES, seed=0, monotone={}, max_iter=5)
        for rows in (ROWS, 50)
    )
    assert (len(earlier.trees), len(later.trees)) == (5, 0)
    assert later.after(earlier).trees is earlier.trees
    assert later.after(earlier).rows.tolist() == [0, 0, ROWS + 50]


def test_the_share_follows_the_labels_and_without_them_the_prior():
    true, noise = 4 * X - 2, np.random.default_rng(2).normal(size=ROWS)
    assert best_share(true + noise, true - noise, labels(true), ONES, 200) == 0.5
    assert best_share(true, true + 2 * noise, labels(true), ONES, 100_000) == 0
    nothing = [np.zeros(0)] * 4
    assert [best_share(*nothing, count) for count in (200, 100_000)] == [0, 0.5]


def test_an_edge_moves_by_a_quarter_of_the_labels_beside_it():
    edge = MovedEdge.of(NO_IDS, 0, 0, X > 0.2, ALL)
    assert X[edge.past].max() == pytest.approx(0.4, abs=0.02)
    assert [X[edge.band == band].mean() for band in range(3)] == pytest.approx([0.367, 0.3, 0.233], abs=0.02)
    assert edge.visible[X <= 0.2].all()


@pytest.mark.parametrize(("drop", "error"), [(0, 0), (1, 1)])
def test_a_backtest_measures_the_error_at_the_hidden_labels(drop, error):
    label = labels(-drop * (X > 0.75))
    result = backtest(NO_IDS, MovedEdge.of(NO_IDS, 1, 0, ALL, ALL), label, ONES, seed=0, is_alone=True)
    assert result.error == pytest.approx(error, abs=0.35)
    assert [band["actual"] for band in result.bands] == pytest.approx([expit(-drop)] * 3, abs=0.06)  # 3 standard errors
    assert sum(band["rows"] for band in result.bands) == ROWS / 4


def test_too_few_labels_give_no_backtest():
    assert (
        backtest(NO_IDS, MovedEdge.of(NO_IDS, 1, 0, ALL, ALL), labels(0 * X - 5), ONES, seed=0, is_alone=True) is None
    )
