"""A model that was trained on TFRecords, and the ways in which a server scores those records."""

import json
from base64 import b64encode

import grpc
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import urllib3
from tensorflow_serving.apis import classification_pb2, prediction_service_pb2_grpc, regression_pb2

import tfrec_debias as td
from tfrec_debias.serving import warmup
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.records import to_ranking


def made_up_rows():
    random = np.random.default_rng(0)
    for _ in range(600):
        item, age, tags = int(random.integers(8)), int(random.integers(18, 70)), random.integers(0, 6, 3).tolist()
        row = {"item": [item], "age": [age], "tags": tags[: random.integers(4)], "size": [item % 3 / 10]}
        row |= {"ts": [int(1_700_000_000 + random.integers(10**6))], "words": [f"w{tag}" for tag in tags]}
        row = {name: each for name, each in row.items() if name == "ts" or random.random() > 0.1}
        click = int(random.random() < 0.2 + item / 12)
        yield row | {"click": [click], "order": [click * int(random.random() < age / 90)]}


def to_example(row):
    example = tf.train.Example()
    for name, values in row.items():
        kind = {"size": "float_list", "words": "bytes_list"}.get(name, "int64_list")
        getattr(example.features.feature[name], kind).value.extend(
            [each.encode() for each in values] if name == "words" else values
        )
    return example


ROWS = list(made_up_rows())
EXAMPLES = [to_example(row) for row in ROWS]
RECORDS = np.array([example.SerializeToString() for example in EXAMPLES], object)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("records") / "log.tfrecord"
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in RECORDS:
            writer.write(record)
    features = {"categorical": ["item", "size"], "numeric": ["age"], "multi_valued": ["tags", "words"]}
    settings = {"time": "ts", "calendar": ["hour"], "method": "naive", "refit": False, "max_epochs": 2}
    model = td.fit(path, click="click", conversion="order", **features, **settings, verbose=False)
    return model, model.predict(path), model.inputs(path)


@pytest.fixture(scope="module")
def server(trained, serve, tmp_path_factory):
    return serve(trained[0].export(tmp_path_factory.mktemp("served"), force=True).parent)


def post(server, verb, **body):
    return urllib3.request("POST", f"{server.rest}:{verb}", body=json.dumps(body, allow_nan=False))


def assert_same(scores, expected):
    pd.testing.assert_frame_equal(pd.DataFrame(scores, dtype="float32"), expected, check_like=True, rtol=0, atol=1e-6)


def test_serving_examples_scores_them_as_predict_does(trained, server):
    instances = [{"b64": b64encode(record).decode()} for record in RECORDS]
    reply = post(server, "predict", signature_name="serving_examples", instances=instances)
    assert_same(reply.json()["predictions"], trained[1])
    assert trained[1]["cvr"].nunique() > 500


def test_regress_and_classify_score_them_over_grpc(trained, server):
    given = {"example_list": {"examples": EXAMPLES}}
    with grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel:
        stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        spec = {"name": "m", "signature_name": "regress"}
        reply = stub.Regress(regression_pb2.RegressionRequest(model_spec=spec, input=given))
        assert_same({"cvr": [each.value for each in reply.result.regressions]}, trained[1][["cvr"]])
        spec = {"name": "m", "signature_name": "classify"}
        reply = stub.Classify(classification_pb2.ClassificationRequest(model_spec=spec, input=given))
    rows = [{each.label: each.score for each in row.classes} for row in reply.result.classifications]
    assert_same(rows, trained[1])
    assert (list(rows[0]), reply.model_spec.version.value) == (list(trained[1]), 1)


def test_strict_json_has_gaps_and_a_context_and_may_write_a_number_either_way(trained, server):
    rows = [{name: each for name, each in row.items() if each} for row in ROWS]
    rows = [row | {"age": float(*row["age"])} if "age" in row and index % 2 else row for index, row in enumerate(rows)]
    assert any("age" not in row for row in rows)
    reply = post(server, "classify", signature_name="classify", examples=rows)
    assert_same([dict(pairs) for pairs in reply.json()["results"]], trained[1])
    context = {name: each for name, each in rows[0].items() if name != "ts"}
    reply = post(server, "regress", signature_name="regress", context=context, examples=[{"ts": rows[0]["ts"]}])
    assert reply.json()["results"] == pytest.approx([trained[1]["cvr"][0]], abs=1e-6)


@pytest.mark.parametrize(
    ("verb", "body"),
    [
        ("regress", {"examples": [{"age": 1}]}),
        ("regress", {"signature_name": "classify", "examples": [{"age": 1}]}),
        ("regress", {"signature_name": "regress", "examples": []}),
        ("regress", {"signature_name": "regress", "examples": [{"age": None}]}),
        ("classify", {"signature_name": "classify", "examples": [{"age": [1, 2.5]}]}),
        ("classify", {"signature_name": "classify", "examples": [7]}),
        ("predict", {"signature_name": "serving_examples", "instances": [{"b64": "//79/A=="}]}),
        ("predict", {"signature_name": "rank", "instances": [{"b64": b64encode(RECORDS[0][:-3]).decode()}]}),
    ],
)
def test_a_wrong_request_or_a_corrupt_record_is_a_400_with_a_message(server, verb, body):
    reply = post(server, verb, **body)
    assert reply.status == 400
    assert len(reply.json()["error"]) > 10


def test_a_record_that_cannot_be_read_fails_no_other(trained):
    records = np.array([RECORDS[0], to_example(ROWS[0] | {"age": [1, 2]}).SerializeToString()], object)
    scores = Graph(trained[0].path / "saved_model")({"examples": records}, "serving_examples")
    assert_same({name: each[:1] for name, each in scores.items()}, trained[1][:1])
    assert np.isnan([each[1] for each in scores.values()]).all()


def test_rank_scores_batched_requests_as_predict_scores_their_rows(trained):
    model, expected, inputs = trained
    columns = {name: column.to_numpy() for name, column in inputs.items()}
    columns |= {name: np.array([*map(str.encode, each)], object) for name, each in columns.items() if each.dtype == "O"}
    parts = [slice(0, 3), slice(3, 8), slice(8, 9)]
    requests = [to_ranking({name: each[part] for name, each in columns.items()}) for part in parts]
    scores = Graph(model.path / "saved_model")({"requests": np.array(requests, object)}, "rank")
    for name, column in expected.items():
        rows = [np.pad(column[part], (0, 5 - len(column[part]))) for part in parts]
        np.testing.assert_allclose(scores[name], rows, rtol=0, atol=1e-6)


@pytest.mark.parametrize("protocol", ["grpc", "rest"])
def test_the_client_ranks_in_chunks_and_sends_the_user_once(trained, server, protocol):
    user = {"age": 30, "words": ["w1", "w2"], "ts": "2024-05-31 12:00:00"}
    candidates = trained[2].drop(columns=list(user)).iloc[[*range(6), 0, 0, 0]].reset_index(drop=True)
    expected = trained[0].predict(candidates.assign(**user | {"words": "w1,w2"}))
    with td.Client(getattr(server, protocol), chunk_rows=6) as client:
        transport, sent = client._endpoint.transport, []
        predict = transport.predict
        transport.predict = lambda *call, **options: sent.append(call) or predict(*call, **options)
        assert_same(client.rank(user, candidates)[list(expected)].sort_index(), expected)
    first, _ = (tf.train.Example.FromString(*inputs["requests"]) for _, name, inputs in sent if name == "rank")
    assert list(first.features.feature["age"].float_list.value) == [30]
    assert len(first.features.feature["item"].bytes_list.value) == 6


def test_every_warm_up_request_fits_the_smallest_usual_batch_and_the_sample_is_strict_json(trained):
    saved_model = trained[0].path / "saved_model"
    requests = list(warmup.read(saved_model))
    assert {name for name, _ in requests} == {"serving_default", "serving_examples", "rank"}
    assert max(len(column) for _, request in requests for column in request.values()) <= 8
    json.loads((saved_model / "assets.extra/sample_request.json").read_text(), parse_constant=pytest.fail)
