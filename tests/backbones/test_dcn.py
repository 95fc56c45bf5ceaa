import numpy as np
import pytest
import tensorflow as tf

from tfrec_debias import losses
from tfrec_debias._keras import keras, tfrs
from tfrec_debias.backbones import DCN, FeatureEmbedding
from tfrec_debias.features import Field, Layout

LAYOUT = Layout((Field("a", 3), Field("tags", 3, slots=2, is_list=True)), numeric=("x",))
FEATURES = {
    "ids": np.array([[1, 5, 6], [2, 0, 0]], np.int32),
    "dense": np.array([[0.5, 0.1], [-1, 0.9]], np.float32),
}


def test_the_embedding_by_hand():
    layer = FeatureEmbedding(LAYOUT, 1)
    layer.table.assign(np.arange(1, 8, dtype=np.float32)[:, None])
    np.testing.assert_allclose(layer(FEATURES), [[2, 6.5, 0.5, 0.1], [3, 0, -1, 0.9]])


def test_the_gradient_of_the_table_holds_only_the_rows_of_the_batch():
    network = DCN(LAYOUT, seed=0)
    with tf.GradientTape() as tape:
        logits = network(FEATURES)
    assert set(tape.gradient(logits, network.embedding.table).indices.numpy()) == {0, 1, 2, 5, 6}


@pytest.mark.parametrize("structure", ["stacked", "parallel"])
@pytest.mark.parametrize("rank", [None, 2])
def test_plain_keras_can_fit_save_and_load_it(structure, rank, tmp_path):
    network = DCN(LAYOUT, structure=structure, rank=rank, seed=0)
    assert sum(isinstance(layer, tfrs.layers.dcn.Cross) for layer in network.submodules) == 2
    network.compile(keras.optimizers.Adam(0.05), keras.losses.BinaryCrossentropy(from_logits=True))
    network.fit(FEATURES, np.array([1.0, 0.0]), epochs=20, verbose=0)
    assert network(FEATURES)[0] > 1 > -1 > network(FEATURES)[1]
    network.save(tmp_path / "network.keras")
    np.testing.assert_array_equal(keras.models.load_model(tmp_path / "network.keras")(FEATURES), network(FEATURES))


@pytest.mark.parametrize(
    "layer",
    [losses.IPSLoss(floor=0.1), losses.DRLoss(floor=0.2), losses.ExtraDebiasLoss(base_loss="cross_entropy")],
)
def test_loss_layers_survive_their_config(layer):
    assert keras.layers.deserialize(keras.layers.serialize(layer)).get_config() == layer.get_config()


@pytest.mark.parametrize(
    ("embedding_dim", "cross_layers", "towers"), [(4, 2, 2), (256, 1, 1), (256, 2, 2), (256, 3, 1)]
)
def test_its_logits_and_gradients_are_those_of_the_stacked_tfrs_layers(embedding_dim, cross_layers, towers):
    network = DCN(LAYOUT, embedding_dim=embedding_dim, cross_layers=cross_layers, rank=3, towers=towers, seed=0)
    random = np.random.default_rng(0)
    for weight in network.weights:
        weight.assign(random.normal(0, 0.1, weight.shape))
    ramps = (np.clip(8 * FEATURES["dense"][:, 1:] - np.arange(8), 0, 1) - 0.5) / 4
    with tf.GradientTape(persistent=True) as tape:
        inputs = tf.concat([network.embedding(FEATURES)[:, :-1], ramps.astype(np.float32)], 1)
        plain = tf.concat([tower(inputs) for tower in network.towers], 1) + inputs @ network.linear + network.bias
        logits = network(FEATURES, training=True)
    np.testing.assert_allclose(np.reshape(logits, plain.shape), plain, atol=1e-5)
    np.testing.assert_allclose(network.logits(network.embedding(FEATURES)), logits, atol=1e-6)
    for ours, theirs in zip(*(tape.gradient(each, network.weights) for each in (logits, plain)), strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(ours), tf.convert_to_tensor(theirs), atol=1e-5)


def test_a_wide_one_of_numbers_alone_has_every_gradient_and_can_be_frozen():
    network = DCN(Layout((), tuple(map(str, range(300)))), seed=0)
    features = {"ids": np.zeros((2, 0), np.int32), "dense": np.ones((2, 600), np.float32)}
    with tf.GradientTape() as tape:
        logits = network(features, training=True)
    assert all(gradient is not None for gradient in tape.gradient(logits, network.weights))
    network.trainable = False
    np.testing.assert_allclose(network(features, training=True), network(features), atol=1e-6)


def test_it_learns_a_sharp_cut():
    x = np.random.default_rng(0).random(20_000, np.float32)
    features = {"ids": np.zeros((len(x), 0), np.int32), "dense": np.stack([x, x], axis=1)}
    network = DCN(Layout((), ("x",)), seed=0)
    network.compile(keras.optimizers.Adam(0.02), keras.losses.BinaryCrossentropy(from_logits=True))
    network.fit(features, x > 0.83, batch_size=128, epochs=2, shuffle=False, verbose=0)
    assert np.mean((network(features).numpy() > 0) == (x > 0.83)) > 0.99
