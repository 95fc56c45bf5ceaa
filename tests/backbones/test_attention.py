import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from tfrec_debias._keras import keras
from tfrec_debias.backbones import DCN, MF, PLE, FeatureEmbedding
from tfrec_debias.features import Field, Layout

LAYOUT = Layout((Field("item", 3), Field("seen", 3, slots=3, is_list=True, shares="item"), Field("position", 1)))
ROWS = {"ids": np.array([[2, 6, 5, 0, 7], [3, 0, 0, 0, 7]], np.int32), "dense": np.zeros((2, 0), np.float32)}


def stirred(layer):
    random = np.random.default_rng(0)
    for weight in layer.weights:
        weight.assign(random.normal(0, 0.3, weight.shape))
    return layer


def test_a_history_reads_the_candidates_rows_and_is_pooled_by_the_formula():
    layer = stirred(FeatureEmbedding(LAYOUT, 4))
    table, (recency, kernel, biases, readout) = layer.table.numpy(), layer.attentions[0].get_weights()
    entries, candidate = table[[3, 2]], table[[2, 2]]
    hidden = np.maximum(np.hstack([entries, entries * candidate, candidate]) @ kernel + biases[:2], 0)
    pooled = (softmax(recency[:2] + 0.3 * hidden @ readout, 0) * entries).sum(0)
    pooled[0] += 2 * pooled[1:] @ table[2, 1:]
    expected = [[*table[2], *pooled, *table[7]], [*table[3], 0, 0, 0, 0, *table[7]]]
    np.testing.assert_allclose(layer(ROWS), expected, atol=1e-6)


def test_only_the_tables_gradient_is_sparse_and_empty_histories_leave_all_finite():
    network = stirred(DCN(LAYOUT))
    for rows, read in ((slice(2), {2, 3, 7}), (slice(1, 2), {3, 7})):
        with tf.GradientTape() as tape:
            logits = network({name: each[rows] for name, each in ROWS.items()})
        gradients = tape.gradient(logits, network.weights)
        (sparse,) = (each for each in gradients if isinstance(each, tf.IndexedSlices))
        assert set(sparse.indices.numpy()) == read
        assert all(np.isfinite(tf.convert_to_tensor(each)).all() for each in gradients)


@pytest.mark.parametrize("kind", [DCN, MF, PLE])
def test_a_copy_and_a_saved_network_keep_the_attention(kind, tmp_path):
    source, copy = stirred(kind(LAYOUT)), kind(LAYOUT, towers=2)
    copy.copy_from(source)
    np.testing.assert_allclose(copy(ROWS), np.tile(source(ROWS)[:, None], 2), atol=1e-4)
    source.save(tmp_path / "network.keras")
    np.testing.assert_array_equal(keras.models.load_model(tmp_path / "network.keras")(ROWS), source(ROWS))
