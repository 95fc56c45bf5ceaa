import numpy as np
import pytest

from tfrec_debias._keras import keras
from tfrec_debias.backbones import DCN, MF
from tfrec_debias.features import Field, Layout

PAIR = (Field("user", 1), Field("item", 1))
FEATURES = {"ids": np.array([[1, 2, 3]], np.int32), "dense": np.zeros((1, 0), np.float32)}


@pytest.mark.parametrize(
    ("third", "options", "expected"),
    [
        (Field("cross", 1, is_cross=True), {}, 0.5 + 3 + 3 * 1 + 4 * 0),
        (Field("cross", 1, is_cross=True), {"biases": False}, 2 + 3),
        (Field("cross", 1, is_cross=True), {"biases": False, "unit_norm": True}, 2 + 0.6),
        (Field("colour", 1), {}, 3.5 + (3 + 8 + 0) / np.sqrt(3)),
    ],
)
def test_by_hand(third, options, expected):
    network = MF(Layout((*PAIR, third)), embedding_dim=2, **options)
    network.embedding.table.assign([[9, 9, 9], [0.5, 3, 4], [1, 1, 0], [2, 0, 2]])
    assert float(network(FEATURES)[0]) == pytest.approx(expected)


def test_without_vectors_it_is_a_logistic_regression():
    network = MF(Layout(PAIR, numeric=("x",)), embedding_dim=0)
    network.embedding.table.assign([[9], [1], [2]])
    network.linear.assign([[10], [100]])
    assert float(network({"ids": FEATURES["ids"][:, :2], "dense": np.array([[0.5, 0.25]], np.float32)})[0]) == 33


@pytest.mark.parametrize("kind", [DCN, MF])
def test_every_tower_can_copy_another_network(kind):
    layout, random = Layout((*PAIR, Field("colour", 1))), np.random.default_rng(0)
    source, copy = kind(layout, towers=2), kind(layout, towers=3)
    source.set_weights([random.normal(0, 0.2, weight.shape) for weight in source.weights])
    copy.copy_from(source)
    np.testing.assert_allclose(copy(FEATURES), np.full((1, 3), source(FEATURES)[0, 0]), rtol=1e-5)


def test_plain_keras_fits_an_interaction_and_saves_it(tmp_path):
    features = {"ids": np.array([[1, 3], [1, 4], [2, 3], [2, 4]], np.int32), "dense": np.zeros((4, 0), np.float32)}
    network, label = MF(Layout((Field("user", 2), Field("item", 2))), biases=False, seed=0), np.array([1.0, 0, 0, 1])
    network.compile(keras.optimizers.Adam(0.1), keras.losses.BinaryCrossentropy(from_logits=True))
    network.fit(features, label, epochs=20, verbose=0)
    np.testing.assert_array_equal(network(features) > 0, label)
    network.save(tmp_path / "network.keras")
    np.testing.assert_array_equal(keras.models.load_model(tmp_path / "network.keras")(features), network(features))
