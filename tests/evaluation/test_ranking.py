import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from tfrec_debias.datasets import load_coat
from tfrec_debias.evaluation.ranking import recall_and_ndcg


@pytest.mark.parametrize(("policy", "users", "empty"), [("drop", 2, 0), ("keep", 3, 1)])
def test_by_hand(policy, users, empty):
    user, label = np.array([1, 1, 1, 1, 2, 2, 3]), np.array([0, 1, 1, 1, 0, 0, 1])
    result = recall_and_ndcg(label, -np.arange(7.0), user, k=2, users_without_positives=policy)
    second = 1 / np.log2(3)
    assert result == pytest.approx(((1 / 3 + 1) / users, (second / (1 + second) + 1 + empty) / users))


def test_ties_are_averaged_as_scikit_learn_does_whatever_the_order_of_rows():
    random = np.random.default_rng(0)
    label, score = random.random((30, 12)) < 0.4, random.integers(4, size=(30, 12))
    order = random.permutation(360)
    rows = (column.ravel()[order] for column in (label, score, np.arange(360) // 12))
    ranked = label.any(axis=1)
    _, ndcg = recall_and_ndcg(*rows, k=5, users_without_positives="drop")
    assert ndcg == pytest.approx(ndcg_score(label[ranked], score[ranked], k=5))


def test_undefined_without_any_positive():
    assert recall_and_ndcg(np.zeros(2), np.ones(2), np.ones(2), k=1, users_without_positives="drop") == (None, None)


@pytest.mark.parametrize(("threshold", "best", "by_chance"), [(3, 0.751, (0.303, 0.460)), (4, 0.759, (0.255, 0.423))])
def test_the_known_figures_of_coat(real_data, threshold, best, by_chance):
    test = load_coat(real_data / "coat", threshold=threshold).test
    label, user = test["liked"].to_numpy(), test["user_id"].to_numpy()
    convention = {"k": 5, "users_without_positives": "keep"}
    perfect, tied = (recall_and_ndcg(label, score, user, **convention) for score in (1.0 * label, 0 * user))
    assert perfect == pytest.approx((best, 1), abs=6e-4)
    assert tied == pytest.approx(by_chance, abs=6e-4)
