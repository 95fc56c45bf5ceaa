import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.datasets import simulator
from tfrec_debias.features.table import encode_config
from tfrec_debias.serving import warmup
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.workflows.experiment import Experiment

SERVER = """
import pickle, sys, tensorflow as tf
request = pickle.load(sys.stdin.buffer)
with tf.compat.v1.Session(graph=tf.Graph()) as runtime:
    signature = tf.compat.v1.saved_model.load(runtime, ["serve"], sys.argv[1]).signature_def["serving_default"]
    assert set(signature.inputs) == set(request)
    assert all([size.size for size in tensor.tensor_shape.dim] == [-1] for tensor in signature.inputs.values())
    feeds = {signature.inputs[name].name: column for name, column in request.items()}
    fetches = {name: tensor.name for name, tensor in signature.outputs.items()}
    pickle.dump(runtime.run(fetches, feeds), sys.stdout.buffer)
assert "tfrec_debias" not in sys.modules
"""


def test_the_graph_loader_alone_matches_the_keras_model(world, tmp_path):
    names = {"price": "Price (€)", "tier": "class", "rating": "shop-id"}
    log, new = (table.rename(columns=names).assign(tags=table["cuisine"] + "," + table["tier"]) for table in world)
    features = {
        "categorical": ["user_id", "shop_id", "segment", "class"],
        "numeric": ["distance_km", "Price (€)", "shop-id"],
        "multi_valued": ["tags"],
        "crosses": [["segment", "hour"]],
        "hashed": {"user_id": 500},
    }
    settings = {**simulator.COLUMNS, **features, "refit": False, "method": {"teacher": "naive"}}
    table = encode_config(to_config(log, settings))
    experiment = Experiment(table, Monitor(verbose=False))
    trained = experiment.train(table.config.method)
    experiment.export(trained, tmp_path / "model")

    kinds = {tf.string: str, tf.float32: np.float32, tf.int64: np.int64}
    request = {name: new[name].astype(kinds[kind]).tolist() for name, kind in table.encoder.input_types.items()}
    assert "position" not in request
    for row, column in enumerate(request.values()):
        column[2 * row : 2 * row + 2] = {str: ["unseen", ""], float: [np.nan, 1e30], int: [0, 2**40]}[type(column[-1])]
    request["shop_id"][100] += ".0"
    command = [sys.executable, "-c", SERVER, tmp_path / "model"]
    served = pickle.loads(subprocess.run(command, input=pickle.dumps(request), capture_output=True, check=True).stdout)
    expected = trained.scorer(
        table.encoder({name: tf.constant(column, table.encoder.input_types[name]) for name, column in request.items()})
    )
    assert set(served) == set(expected)
    for name in served:
        assert ((served[name] >= 0) & (served[name] <= 1)).all()
        np.testing.assert_allclose(served[name], expected[name], rtol=0, atol=1e-5)
    np.testing.assert_allclose(served["cvr"][100:], td.load(tmp_path / "model").predict(new)["cvr"][100:], atol=1e-6)


def test_the_object_loader_sees_the_column_names_and_the_warm_up_replays(model):
    signature = tf.saved_model.load(str(model.path / "saved_model")).signatures["serving_default"]
    requests = list(warmup.read(model.path / "saved_model"))
    assert [len(request["price"]) for request in requests] == [1, 65]
    assert signature(**{name: tf.constant(column) for name, column in requests[0].items()})["cvr"].shape == [1]


def test_an_export_holds_no_optimizer_state_and_no_path(model):
    saved = model.path / "saved_model"
    assert not any(
        "optimizer" in name.lower() for name, _ in tf.train.list_variables(str(saved / "variables/variables"))
    )
    assert str(model.path.parent) not in (saved / "assets.extra/tfrec_debias.json").read_text()


def test_versions_count_up_even_when_published_at_once(model, world, tmp_path):
    (tmp_path / "9").mkdir()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(model.export, [tmp_path] * 3))
    assert {child.name for child in tmp_path.iterdir()} == {"9", "10", "11", "12"}
    pd.testing.assert_frame_equal(td.load(tmp_path).predict(world[1]), model.predict(world[1]))


def test_a_damaged_model_is_not_published(model, tmp_path):
    copy = td.load(model.save(tmp_path / "run"))
    next((copy.path / "saved_model/variables").glob("*.data-*")).write_bytes(b"oops")
    with pytest.raises(td.InputError, match="damaged"):
        copy.export(tmp_path / "served")
    assert not list((tmp_path / "served").iterdir())


def test_a_newer_format_is_refused(model, tmp_path):
    manifest = Path(shutil.copytree(model.path / "saved_model", tmp_path / "model")) / "assets.extra/tfrec_debias.json"
    manifest.write_text(json.dumps({"format": 99}))
    with pytest.raises(td.InputError, match="Upgrade"):
        td.load(tmp_path / "model")


def test_the_server_config_parses():
    text = (Path(__file__).parents[2] / "serving/models.config").read_text()
    config = text_format.Parse(text, model_server_config_pb2.ModelServerConfig())
    assert config.model_config_list.config[0].base_path == "/models/demo"
