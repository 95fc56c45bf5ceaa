import keras as keras_3
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit
from typer.testing import CliRunner

import tfrec_debias as td
from tfrec_debias._keras import keras
from tfrec_debias.cli import app
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.local.server import serving

LOG = td.datasets.simulate(2_000, users=40, shops=20, ctr=0.4, cvr=0.3).query("shown == 1")
FEATURES = {"categorical": ["shop_id", "segment"], "numeric": ["price"]}
COLUMNS = {name: tf.constant(LOG[name].to_numpy()) for name in ("shop_id", "segment", "price")}
ENCODER = td.features.fit_encoder(tf.data.Dataset.from_tensors(COLUMNS), **FEATURES)


class Heads(keras.Model):
    """It has what an export must carry along or switch off: a lookup table, Python control flow and dropout."""

    def __init__(self):
        super().__init__()
        self.lookup = keras.layers.IntegerLookup(vocabulary=[2, 3, 4])
        self.drop, self.dense = keras.layers.Dropout(0.5), keras.layers.Dense(2)

    def call(self, features):
        known = tf.cast(self.lookup(features["ids"]), tf.float32)
        if tf.size(known) > 0:
            known = known / 2
        rate, click = tf.split(self.dense(self.drop(tf.concat([known, features["dense"]], 1))), 2, 1)
        return {"rate": rate, "click": click[:, 0], "lower": rate - 1, "upper": rate - features["dense"][:, :1]}


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    heads = Heads()
    return heads, td.export(ENCODER, heads, tmp_path_factory.mktemp("empty"), click="clicked", conversion="ordered")


def test_its_outputs_are_the_rates_of_the_logits(exported):
    heads, model = exported
    scores, rates = model.predict(LOG), {name: expit(np.ravel(each)) for name, each in heads(ENCODER(COLUMNS)).items()}
    assert list(scores) == ["cvr", "ctr", "ctcvr", "propensity", "lower", "upper", "ctr_unblocked"]
    expected = [rates["rate"], rates["click"], rates["rate"] * rates["click"], rates["click"], rates["lower"]]
    expected += [np.maximum(rates["upper"], rates["rate"]), rates["click"]]
    np.testing.assert_allclose(scores, np.transpose(expected), atol=1e-5)
    graph = Graph(model.path)
    graph.warm_up()
    assert {"serving_default", "serving_examples", "manifest", "unseen"} <= set(graph.signatures)


def test_it_is_evaluated_and_answers_whatif(exported):
    _, model = exported
    result = model.evaluate(LOG)
    assert result["cvr"]["clicked"]["rows"] == LOG["clicked"].sum()
    assert result["debiased"]["estimates"]
    assert list(model.whatif(LOG)) == ["pairs", "cvr", "cvr_lower", "cvr_upper"]


def test_the_commands_and_the_client_take_it(exported, tmp_path):
    _, model = exported
    LOG.to_parquet(tmp_path / "log.parquet")
    with pytest.warns(td.DataWarning, match="skill is not checked"):
        assert cli("export", model.path, "--to", tmp_path / "m").strip() == str(tmp_path / "m/1")
    cli("predict", tmp_path / "m", tmp_path / "log.parquet", "--out", tmp_path / "scores.parquet")
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "scores.parquet"), model.predict(LOG))
    with (
        serving("m", tmp_path / "m", "127.0.0.1", 0, 0) as ports,
        td.Client(f"grpc://127.0.0.1:{ports[0]}/m") as client,
    ):
        np.testing.assert_allclose(client.predict(LOG), model.predict(LOG), atol=1e-6)


def test_a_keras_3_model_without_labels_scores_and_says_what_an_evaluation_lacks(exported, tmp_path):
    inputs = {
        name: keras_3.Input(each.shape[1:], dtype=each.dtype.name, name=name) for name, each in ENCODER(COLUMNS).items()
    }
    embedded = keras_3.layers.Flatten()(keras_3.layers.Embedding(ENCODER.layout.table_rows, 2)(inputs["ids"]))
    hidden = keras_3.layers.Dropout(0.5)(keras_3.layers.Concatenate()([embedded, inputs["dense"]]))
    network = keras_3.Model(inputs, keras_3.layers.Dense(1, name="logit")(hidden))
    model = td.export(ENCODER, network, tmp_path / "model")
    np.testing.assert_allclose(model.predict(LOG)[["cvr"]], expit(network(ENCODER(COLUMNS))), atol=1e-5)
    with pytest.raises(td.InputError, match="click=COLUMN, conversion=COLUMN"):
        model.evaluate(LOG)
    exported[1].export(tmp_path / "base", force=True)
    with pytest.raises(td.TrainingError, match="lacks the outputs ctcvr"):
        model.export(tmp_path / "base")


def test_an_encoded_table_brings_its_labels_and_derived_columns_and_none_of_its_paths(tmp_path):
    LOG.to_csv(tmp_path / "secret.csv")
    settings = {"click": "clicked", "derive": {"half": "price / 2"}, "numeric": ["half"], "categorical": ["shop_id"]}
    table = td.features.encode(tmp_path / "secret.csv", **settings)
    model = td.export(table, lambda features: features["dense"][:, 0], tmp_path / "model")
    assert model.evaluate(LOG)["ctr"]["shown"]["rows"] == len(LOG)
    assert model.predict(LOG)["ctr"].corr(LOG["price"], "spearman") > 0.999
    assert "secret" not in (model.path / "assets.extra/tfrec_debias.json").read_text()


def test_a_model_of_clicked_rows_alone_needs_no_user_or_item_and_may_flag_rows(tmp_path):
    def network(features):
        return dict.fromkeys(["rate", "lower", "upper", "extrapolated"], features["dense"][:, 0])

    model = td.export(ENCODER, network, tmp_path, conversion="ordered")
    assert model.evaluate(LOG.query("clicked == 1"))["cvr"]
    assert model.predict(LOG)["extrapolated"].mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda x: x["dense"], {}, r"one logit for each row.*shape \[3, 2\]"),
        (lambda x: [x["dense"][:, 0]], {}, "was a list"),
        (lambda x: {"rates": x["dense"][:, 0]}, {}, "Did you mean 'rate'"),
        (lambda x: dict.fromkeys(["rate", "lower"], x["dense"][:, 0]), {}, "together"),
        (lambda x: dict.fromkeys(["rate", "extrapolated"], x["dense"][:, 0]), {}, "comes with bounds"),
        (lambda x: tf.sigmoid(x["dense"])[:, 0], {}, "comes from a sigmoid"),
        (lambda x: x["price"], {}, "must take what this encoder returns"),
        (lambda x: dict.fromkeys(["rate", "click"], x["dense"][:, 0]), {"output": "ctr"}, "Leave out"),
        (lambda x: x["dense"][:, 0], {"output": "rate"}, "'cvr' or 'ctr'"),
        (lambda x: x["dense"][:, 0], {"clicks": "c"}, "Did you mean 'click'"),
    ],
)
def test_mistakes_are_named(model, options, message, tmp_path):
    with pytest.raises(td.InputError, match=message):
        td.export(ENCODER, model, tmp_path / "model", **options)


def test_it_replaces_nothing_and_leaves_nothing_if_it_fails(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(td.InputError, match="already exists"):
            td.export(ENCODER, lambda x: x["dense"][:, 0], path)
    with pytest.raises(td.TrainingError, match="not finite"):
        td.export(ENCODER, lambda x: tf.math.log(x["dense"][:, 0]), tmp_path / "model")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes.txt", "mine")]
