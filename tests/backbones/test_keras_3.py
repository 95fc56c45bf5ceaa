import keras
import numpy as np
import pytest

import tfrec_debias as td
from tfrec_debias.features.layout import Field, Layout

LAYOUT = Layout((Field("user", 3), Field("item", 3)), ("price",))
ROWS = {"ids": np.ones((4, 2), np.int32), "dense": np.zeros((4, LAYOUT.dense_width), np.float32)}


class Wrapper(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.head = inner, keras.layers.Dense(1)

    def call(self, features):
        return self.head(keras.ops.reshape(self.inner(features), (4, -1)))


@pytest.mark.filterwarnings("ignore:.*unbuilt state")
@pytest.mark.parametrize("name", ["DCN", "MF", "NCF"])
def test_a_keras_3_model_is_told_that_it_would_not_train_a_backbone(name):
    model = Wrapper(getattr(td.backbones, name)(LAYOUT))
    model.compile("sgd", "mse")
    with pytest.raises(TypeError, match="import tf_keras as keras"):
        model.fit(ROWS, np.ones(4), verbose=0)


def test_so_is_a_functional_one():
    inputs = {name: keras.Input(rows.shape[1:], dtype=rows.dtype.name) for name, rows in ROWS.items()}
    with pytest.raises(TypeError, match="import tf_keras as keras"):
        td.backbones.DCN(LAYOUT)(inputs)


def test_a_frozen_backbone_may_feed_one():
    backbone = td.backbones.MF(LAYOUT)
    backbone.trainable = False
    assert Wrapper(backbone)(ROWS).shape == (4, 1)
