from functools import partial

import numpy as np
import pytest
from scipy.special import softmax

import tfrec_debias as td
from tfrec_debias._keras import keras
from tfrec_debias.backbones import DCN, MF, NCF, NETWORKS, PLE, FromLayer, MMoE
from tfrec_debias.features import Field, Layout

LAYOUT = Layout((Field("user", 2), Field("item", 2)))
ROWS = {"ids": np.array([[1, 3], [1, 4], [2, 3], [2, 4]], np.int32), "dense": np.zeros((4, 0), np.float32)}


def stirred(network):
    random = np.random.default_rng(0)
    for weight in network.trainable_weights:
        weight.assign(random.normal(0, 0.3, weight.shape))
    return network


def test_mmoe_by_its_formula():
    network = stirred(MMoE(LAYOUT, experts=3, expert_units=5, hidden_units=(), towers=2))
    x, (level,) = network.embedding(ROWS).numpy(), network.levels
    kernel, bias = level.shared.get_weights()
    experts = np.maximum(x @ kernel + bias, 0).reshape(4, 3, 5)
    for at, (part, tower) in enumerate(zip(level.own, network.towers, strict=True)):
        mixed = np.einsum("be,beu->bu", softmax(part.gate(x), 1), experts)
        expected = mixed @ tower.get_weights()[0][:, 0] + x @ network.linear.numpy()[:, at] + network.bias[at]
        np.testing.assert_allclose(network(ROWS)[:, at], expected, atol=1e-5)


@pytest.mark.parametrize(("levels", "reaches"), [(1, False), (2, True)])
def test_in_ple_a_towers_own_experts_reach_another_only_through_the_next_level(levels, reaches):
    network = stirred(PLE(LAYOUT, levels=levels, towers=2))
    before = network(ROWS).numpy()
    network.levels[0].own[0].experts.bias.assign_add(np.ones(64, np.float32))
    assert (network(ROWS).numpy() != before).any(0).tolist() == [True, reaches]


@pytest.mark.parametrize("kind", [MMoE, PLE, DCN, MF, NCF, partial(FromLayer, layer=lambda: keras.layers.Dense(3))])
@pytest.mark.parametrize("towers", [1, 3])
def test_a_copy_takes_the_only_tower_or_each_of_as_many(kind, towers):
    source, copy = stirred(kind(LAYOUT, towers=towers)), kind(LAYOUT, towers=3)
    copy.copy_from(source)
    np.testing.assert_allclose(copy(ROWS), np.broadcast_to(np.reshape(source(ROWS), (4, -1)), (4, 3)), atol=1e-4)


@pytest.mark.parametrize("name", ["mmoe", "ple"])
def test_plain_keras_fits_two_opposed_targets_and_saves_them(name, tmp_path):
    config = td.Config(data={"train": "log.csv", "click": "c"}, features={"numeric": ["x"]}, backbone=name)
    network = NETWORKS[name](LAYOUT, towers=2, seed=0, **config.backbone.model_dump(exclude={"name"}))
    labels = np.array([[1.0, 0], [0, 1], [0, 1], [1, 0]])
    network.compile(keras.optimizers.legacy.Adam(0.02), keras.losses.BinaryCrossentropy(from_logits=True))
    network.fit(ROWS, labels, epochs=60, verbose=0)
    np.testing.assert_array_equal(network(ROWS) > 0, labels)
    network.save(tmp_path / "network.keras")
    np.testing.assert_array_equal(keras.models.load_model(tmp_path / "network.keras")(ROWS), network(ROWS))
