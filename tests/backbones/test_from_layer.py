import random

import keras as keras_3
import numpy as np
import pytest
import tensorflow as tf

import tfrec_debias as td
from tfrec_debias._keras import keras
from tfrec_debias.backbones import DCN, MF, NCF, NETWORKS, FromLayer
from tfrec_debias.backbones.factories import DescribedFactory
from tfrec_debias.config import BACKBONES
from tfrec_debias.features import Field, Layout

LAYOUT = Layout((Field("user", 3), Field("item", 3)), ("price",))
RANDOM = np.random.default_rng(0)
ROWS = {"ids": RANDOM.integers([1, 4], [4, 7], (64, 2), np.int32), "dense": RANDOM.random((64, 2), np.float32)}
LABEL = (ROWS["ids"][:, 0] == 2).astype(np.float32)
Dense = keras.layers.Dense


def noisy():
    layers = keras.layers
    return keras.Sequential([Dense(8), layers.BatchNormalization(), layers.GaussianNoise(0.1), layers.Dropout(0.5)])


def stirred(network):
    """Its last layer starts at zero, which would hide the user's."""
    for tower in network.towers:
        tower.trainable_weights[-1].assign(tf.ones_like(tower.trainable_weights[-1]))
    return network


@pytest.fixture
def register():
    known = set(BACKBONES)
    yield td.backbones.register
    for name in set(BACKBONES) - known:
        del BACKBONES[name], NETWORKS[name]


@pytest.mark.parametrize(
    ("kind", "options", "shape"),
    [(DCN, {}, [-1]), (DCN, {}, [-1, 1]), (MF, {}, [-1, 1]), (NCF, {}, [-1, 1]), (FromLayer, {"layer": noisy}, [-1])],
)
def test_stock_losses_and_metrics_take_standard_batches(kind, options, shape):
    network, weight = kind(LAYOUT, seed=0, **options), np.linspace(0, 2, 64, dtype=np.float32)
    batches = tf.data.Dataset.from_tensor_slices((ROWS, LABEL.reshape(shape), weight.reshape(shape))).batch(16)
    network.compile(
        keras.optimizers.legacy.Adam(0.01),
        keras.losses.BinaryCrossentropy(from_logits=True),
        weighted_metrics=[keras.metrics.AUC(from_logits=True), keras.metrics.BinaryAccuracy(threshold=0)],
    )
    network.fit(batches, epochs=5, verbose=0)
    (loss, auc, accuracy), logits = network.evaluate(batches, verbose=0), network(ROWS).numpy()
    assert loss == pytest.approx(np.mean(weight * (np.logaddexp(0, logits) - LABEL * logits)), rel=1e-4)
    assert accuracy == pytest.approx(np.average((logits > 0) == LABEL, weights=weight), rel=1e-4)
    assert auc > 0.9


def test_a_seed_decides_weights_and_masks_and_the_global_state_stays():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist()

    before = states()
    first, second, other = (stirred(FromLayer(LAYOUT, layer=noisy, seed=seed)) for seed in (1, 1, 2))
    masked = first(ROWS, training=True)
    assert states() == before
    np.testing.assert_allclose(tf.function(lambda: second(ROWS, training=True))(), masked, atol=1e-5)
    assert not np.allclose(other(ROWS, training=True), masked)
    assert not np.allclose(first(ROWS, training=True), masked)
    np.testing.assert_array_equal(first(ROWS), first(ROWS))


def test_the_weights_hold_all_state_so_that_a_copy_continues_alike():
    first, second = (stirred(FromLayer(LAYOUT, layer=noisy, seed=seed)) for seed in (1, 2))
    first(ROWS, training=True)
    second.set_weights(first.get_weights())
    np.testing.assert_array_equal(second(ROWS, training=True), first(ROWS, training=True))


def test_every_tower_copies_the_moving_statistics_and_keeps_its_own_masks():
    source, copy = stirred(FromLayer(LAYOUT, layer=noisy, seed=1)), FromLayer(LAYOUT, layer=noisy, towers=2, seed=2)
    source(ROWS, training=True)
    copy.copy_from(source)
    np.testing.assert_allclose(copy(ROWS), np.tile(source(ROWS)[:, None], 2), atol=1e-6)
    assert not np.allclose(*tf.unstack(copy(ROWS, training=True), axis=1))


def test_batch_normalization_has_settled_after_a_short_epoch():
    network = stirred(FromLayer(LAYOUT, layer=lambda: keras.layers.BatchNormalization(epsilon=0.1), seed=0))
    step = tf.function(lambda: network(ROWS, training=True))
    trained = [step() for _ in range(64)][-1]
    np.testing.assert_allclose(network(ROWS), trained, atol=0.05)


class HoldsKeras3(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.parts = [keras_3.layers.Dense(4)]


SHARED = Dense(4)


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        (lambda: keras_3.layers.Dense(4), "import tf_keras as keras"),
        (HoldsKeras3, "import tf_keras as keras"),
        (Dense(4), "a function that returns a new layer, and not the Dense"),
        (keras_3.layers.Dense(4), "a function that returns a new layer"),
        (lambda: SHARED, "twice"),
        (lambda: keras.Sequential([SHARED]), "twice"),
        (lambda: [Dense(4)], "one Keras layer, got list"),
        (lambda width: Dense(width), "without arguments"),
    ],
)
def test_a_layer_that_could_not_be_trained_is_refused_before_any_table_is_read(backbone, message):
    with pytest.raises(td.InputError, match=message):
        td.fit("absent.csv", click="c", numeric=["x"], backbone=backbone)


@pytest.mark.parametrize(
    ("function", "got"),
    [(lambda x: x[:, 0], r"shape \[3\]"), (lambda x: x[:1], r"shape \[1, "), (lambda x: [x, x], "a list")],
)
def test_a_wrong_output_is_named(function, got):
    with pytest.raises(td.InputError, match=rf"\[batch, units\].*{got}"):
        FromLayer(LAYOUT, layer=lambda: keras.layers.Lambda(function))


def test_a_description_follows_the_layers_and_not_the_function():
    def describe(units):
        return str(DescribedFactory(lambda: keras.Sequential([Dense(units), keras.layers.Lambda(lambda x: x)])))

    assert describe(4) == describe(4) != describe(5)


def test_a_registered_network_gets_its_fields_apart_its_layout_and_its_options(register):
    class Options(td.backbones.BackboneConfig):
        factor: float = 1

    @register("product", Options)
    class Product(keras.layers.Layer):
        def __init__(self, layout, factor):
            super().__init__()
            self.item, self.factor = [field.name for field in layout.fields].index("item"), factor

        def call(self, inputs):
            fields, _ = inputs
            return self.factor * fields[:, 0] * fields[:, self.item]

    sections = {"data": {"train": "log.csv", "click": "c"}, "features": {"numeric": ["x"]}}
    options = td.Config(**sections, backbone={"name": "product", "factor": 10, "embedding_dim": 2}).backbone
    network = stirred(NETWORKS["product"](LAYOUT, towers=1, seed=0, **options.model_dump(exclude={"name"})))
    network.embedding.table.assign(np.arange(14, dtype=np.float32).reshape(7, 2))
    row = {"ids": np.array([[1, 4]], np.int32), "dense": np.zeros((1, 2), np.float32)}
    assert float(network(row)[0]) == (2 + 8) + 10 * (2 * 8 + 3 * 9)


def test_a_flat_layer_and_a_whole_backbone_can_be_registered_too(register):
    register("flat", fields_apart=False)(noisy)
    assert NETWORKS["flat"](LAYOUT, towers=2, seed=0)(ROWS).shape == (64, 2)
    assert register("whole")(DCN) is NETWORKS["whole"]
    for arguments, message in [(["dcn"], "another name"), ([noisy], "a name first"), (["x", noisy], "goes after")]:
        with pytest.raises(td.InputError, match=message):
            register(*arguments)
