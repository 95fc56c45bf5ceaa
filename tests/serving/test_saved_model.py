import json
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.datasets import simulator
from tfrec_debias.features.table import encode_config
from tfrec_debias.serving import warmup
from tfrec_debias.serving.graph import Graph
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.workflows.training.train import export_model
from tfrec_debias.workflows.training.training_run import TrainingRun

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
    training = TrainingRun.start(table, Monitor(verbose=False))
    trained = training.train(table.config.method)
    export_model(training.table, trained, tmp_path / "model")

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
    requests = [request for name, request in warmup.read(model.path / "saved_model") if name == "serving_default"]
    assert [len(request["price"]) for request in requests] == [1, 8]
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


def test_serialised_examples_score_as_columns_do_and_an_absent_feature_is_missing(model, world):
    rows = model.inputs(world[1][:20]).assign(price=np.nan, tier="")
    examples = [tf.train.Example() for _ in range(len(rows))]
    for name, column in rows.drop(columns=["price", "tier"]).items():
        kind = {"f": "float_list", "i": "int64_list", "O": "bytes_list"}[column.dtype.kind]
        for example, value in zip(examples, column, strict=True):
            getattr(example.features.feature[name], kind).value.append(
                value.encode() if kind == "bytes_list" else value
            )
    serialised = np.array([example.SerializeToString() for example in examples], object)
    served = Graph(model.path / "saved_model")({"examples": serialised}, "serving_examples")
    pd.testing.assert_frame_equal(pd.DataFrame(served), model.predict(rows), check_like=True, atol=1e-6)


def test_the_graph_has_stock_ops_and_every_signature_can_be_batched(model):
    (meta,) = saved_model_pb2.SavedModel.FromString(
        (model.path / "saved_model/saved_model.pb").read_bytes()
    ).meta_graphs
    assert not [op.name for op in meta.meta_info_def.stripped_op_list.op if re.search("Py|Xla|>", op.name)]
    assert not any(function.attr["_XlaMustCompile"].b for function in meta.graph_def.library.function)
    served = {name: signature for name, signature in meta.signature_def.items() if not name.startswith("__")}
    assert set(served) == {
        *("serving_default", "serving_examples", "serving_with_errors"),
        *("regress", "classify", "rank", "manifest", "unseen"),
    }
    for name, outputs in {"regress": {"outputs"}, "classify": {"classes", "scores"}}.items():
        assert served[name].method_name == f"tensorflow/serving/{name}"
        assert (set(served[name].inputs), set(served[name].outputs)) == ({"inputs"}, outputs)
    for signature in served.values():
        for tensor in [*signature.inputs.values(), *signature.outputs.values()]:
            first, *others = (dim.size for dim in tensor.tensor_shape.dim)
            assert first == -1
            assert all(size > 0 for size in others) or tensor in served["rank"].outputs.values()


def test_the_manifest_names_the_method_features_metrics_and_versions(model):
    manifest = json.loads((model.path / "saved_model/assets.extra/tfrec_debias.json").read_bytes())
    assert (manifest["config"]["method"]["name"], manifest["libraries"]) == (
        "extradebias",
        {"tensorflow": tf.__version__},
    )
    assert "price" in manifest["config"]["features"]["numeric"]
    assert manifest["metrics"]["validation"] == model.metrics["validation"]


def test_old_versions_go_only_on_request(model, tmp_path):
    for name in ("1", "2", "notes"):
        shutil.copytree(model.path / "saved_model", tmp_path / name)
    model.export(tmp_path, keep=2)
    assert {child.name for child in tmp_path.iterdir()} == {"2", "3", "notes"}
