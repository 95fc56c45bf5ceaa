import numpy as np
import pytest

from tfrec_debias._keras import keras
from tfrec_debias.backbones import NCF
from tfrec_debias.features import Field, Layout

LAYOUT = Layout((Field("city", 1), Field("user", 1), Field("item", 1)))
FEATURES = {"ids": np.array([[1, 2, 3]], np.int32), "dense": np.zeros((1, 0), np.float32)}


def test_the_product_of_the_pair_by_hand():
    network = NCF(LAYOUT, pair=["user", "item"], embedding_dim=2, hidden_units=[3])
    network.embedding.table.assign([[9, 9], [0.5, 7], [1, 2], [3, 4]])
    network.towers[0].trainable_weights[-1].assign([[10], [100], [0], [0], [0]])
    assert float(network(FEATURES)[0]) == (0.5 + 1 + 3) + 10 * 1 * 3 + 100 * 2 * 4
    with pytest.raises(ValueError, match="pair must name two"):
        NCF(LAYOUT, pair=["user", "shop"])


def test_dropout_acts_only_in_training_follows_the_seed_and_survives_saving(tmp_path):
    networks = [NCF(LAYOUT, seed=1) for _ in range(2)]
    for network in networks:
        network.compile(keras.optimizers.Adam(0.05), keras.losses.BinaryCrossentropy(from_logits=True))
        network.fit(FEATURES, np.ones(1), epochs=3, verbose=0)
    assert networks[0](FEATURES) == networks[1](FEATURES) == network(FEATURES)
    assert network(FEATURES, training=True) != network(FEATURES, training=True)
    network.save(tmp_path / "network.keras")
    assert keras.models.load_model(tmp_path / "network.keras")(FEATURES) == network(FEATURES)
