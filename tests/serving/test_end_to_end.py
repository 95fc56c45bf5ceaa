"""A server and all its clients. With tensorflow_model_server on the PATH, these tests run against that."""

import json
import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import urllib3
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)
from typer.testing import CliRunner

import tfrec_debias as td
from tfrec_debias.cli import app

STACK = {"name": "stack", "bases": ["snips", {"name": "catboost", "depth": 3, "max_trees": 20}]}
only_built_in = pytest.mark.skipif(
    bool(shutil.which("tensorflow_model_server")), reason="a limit of the built-in server"
)


def assert_same(scores, expected):
    scores = pd.DataFrame(scores).astype(np.float32).reset_index(drop=True)
    pd.testing.assert_frame_equal(scores, expected.reset_index(drop=True), check_like=True, rtol=0, atol=1e-5)


def curl(url, body):
    command = ["curl", "--silent", "--fail", "--noproxy", "*", "--data-binary", "@-", url]
    return json.loads(subprocess.run(command, input=body, capture_output=True, check=True).stdout)


def grpc_request(rows, **spec):
    tensors = {name: tf.make_tensor_proto(column.to_numpy()) for name, column in rows.items()}
    return predict_pb2.PredictRequest(model_spec={"name": "m", **spec}, inputs=tensors)


@pytest.fixture(scope="module")
def server(model, serve, tmp_path_factory):
    return serve(model.export(tmp_path_factory.mktemp("served")).parent)


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel:
        yield channel


@pytest.fixture(scope="module")
def rows(model, world):
    return model.inputs(world[1][:2])


@pytest.mark.filterwarnings("ignore:.*have no match")
@pytest.mark.parametrize("method", [{"teacher": "naive", "tau": 1}, STACK], ids=["extradebias", "stack"])
def test_the_stubs_curl_and_the_client_all_score_as_predict_does(joined, serve, tmp_path, method):
    model, new = joined(method)
    server, expected, inputs = serve(model.export(tmp_path / "served").parent), model.predict(new), model.inputs(new)
    assert inputs["rating"].isna().any()

    with grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel:
        reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(grpc_request(inputs))
    assert_same({name: list(tensor.float_val) for name, tensor in reply.outputs.items()}, expected)
    for key, orient, answer in (("instances", "records", "predictions"), ("inputs", "list", "outputs")):
        assert_same(
            curl(f"{server.rest}:predict", json.dumps({key: inputs.to_dict(orient)}).encode())[answer], expected
        )
    sample = (tmp_path / "served/1/assets.extra/sample_request.json").read_bytes()
    assert curl(f"{server.rest}:predict", sample)["predictions"][0].keys() == set(expected)

    for url in (server.grpc, server.rest):
        with td.Client(url, run=model.path, chunk_rows=128) as client:
            assert_same(client.predict(new), expected)
        with td.Client(url) as client:
            assert_same(client.predict(new.assign(tier=inputs["tier"], rating=inputs["rating"])), expected)
            with pytest.raises(td.InputError, match=r"no column 'tier'.*give the run folder"):
                client.predict(new)
    shops = pd.read_parquet(model.path / "tables/0.parquet")
    assert_same(td.load(tmp_path / "served", side_tables=[shops]).predict(new), expected)
    new.to_csv(tmp_path / "new.csv")
    arguments = ["predict", server.rest, tmp_path / "new.csv", "--out", tmp_path / "scores.csv", "--run", model.path]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    assert_same(pd.read_csv(tmp_path / "scores.csv"), expected)


def test_one_users_candidates_are_ranked(server, model, world):
    user = {"user_id": 7, "segment": "office", "budget": 20.0, "ts": "2024-05-31 12:00:00"}
    candidates = world[1][100:120].drop(columns=list(user))
    expected = model.predict(candidates.assign(**user))
    with td.Client(server.grpc) as client:
        best = client.rank(user, candidates, top=3)
        assert list(best.index) == list(expected["ctcvr"].nlargest(3).index)
        assert best["shop_id"].equals(candidates["shop_id"][best.index])
        assert client.rank(user, candidates, by="lower").index[0] == expected["lower"].idxmax()
        assert client.rank(user, candidates[:0]).empty


def test_status_metadata_and_readiness(server, channel):
    (status,) = urllib3.request("GET", server.rest).json()["model_version_status"]
    assert status == {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    metadata = urllib3.request("GET", f"{server.rest}/metadata").json()
    assert metadata["model_spec"] == {"name": "m", "signature_name": "", "version": "1"}
    price = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]["price"]
    assert (price["dtype"], price["tensor_shape"]["dim"]) == ("DT_FLOAT", [{"size": "-1", "name": ""}])
    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "m"})
    (status,) = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(request).model_version_status
    assert (status.version, status.state) == (1, status.AVAILABLE)
    for name, code in (("m", 0), ("other", 1)):
        variables = {**os.environ, "MODEL_NAME": name, "REST_PORT": str(server.rest_port)}
        assert (
            subprocess.run(["bash", Path(__file__).parents[2] / "serving/ready.sh"], env=variables).returncode == code
        )


def by_rows(**changes):
    return lambda row: {"instances": [{name: value for name, value in (row | changes).items() if value is not ...}]}


def by_columns(**changes):
    return lambda row: {
        "inputs": {k: v for k, v in ({k: [v] for k, v in row.items()} | changes).items() if v is not ...}
    }


@pytest.mark.parametrize(
    ("route", "body", "status", "message"),
    [
        ("/x:predict", by_rows(), 404, "Servable not found for request: Latest(x)"),
        ("/x/metadata", None, 404, "Servable not found for request: Latest(x)"),
        ("/m/versions/9:predict", by_rows(), 404, "Specific(m, 9)"),
        ("/m/versions/9/metadata", None, 404, "Specific(m, 9)"),
        ("/x", None, 404, "Could not find any versions of model"),
        ("/m/versions/9", None, 404, "Could not find version"),
        ("/m/labels/x:predict", by_rows(), 400, "Unrecognized servable version label"),
        ("/m/labels/x/metadata", None, 400, "Unrecognized servable version label"),
        ("/m:predict", lambda row: by_rows()(row) | {"signature_name": "x"}, 400, "not found in signature def"),
        ("/m:predict", None, 400, "Malformed request"),
        ("", None, 400, "Malformed request"),
        ("/m/versions/99999999999999999999:predict", by_rows(), 400, "Failed to convert version"),
        ("/m:predict", b"", 400, "JSON Parse error"),
        ("/x:predict", b'{"instances": [', 400, "JSON Parse error"),
        ("/m:predict", b"{}", 400, "Missing 'inputs' or 'instances' key"),
        ("/m:predict", by_rows(price="3"), 400, "is not of expected type"),
        ("/m:predict", by_rows(price=None), 400, "is not of expected type"),
        ("/m:predict", by_rows(user_id=7), 400, "is not of expected type"),
        ("/m:predict", by_columns(ts=[1.0]), 400, "is not of expected type"),
        ("/m:predict", by_columns(price=[True]), 400, "is not of expected type"),
        ("/m:predict", by_rows(other=1), 400, "does not have named input"),
        ("/m:predict", by_rows(price=...), 400, "keys must be equal to"),
        ("/m:predict", by_columns(price=...), 400, "Missing named input"),
        ("/m:predict", b'{"instances": []}', 400, ""),
        ("/m:predict", by_columns(price=[1, 2]), 400, ""),
        ("/m:predict", by_columns(price=[[1], [2, 3]]), 400, ""),
        ("/m:predict", by_rows(tier={"b64": "?"}), 400, ""),
        ("/m:predict", b'{"signature_name": "serving_examples", "instances": ["no proto"]}', 400, ""),
        pytest.param("/m:predict", b"[" * 100_000, 400, "", id="deep", marks=only_built_in),
        pytest.param("/m:predict", b"\xff\xfe\xfd", 400, "", id="no text"),
        ("/m:predict", by_columns(other=[1], tier=[{"b64": "Y2FzdWFs"}], price=[float("nan")]), 200, ""),
    ],
)
def test_the_rest_errors_of_the_contract(server, rows, route, body, status, message):
    body = json.dumps(body(rows.to_dict("records")[0])).encode() if callable(body) else body
    reply = urllib3.request("GET" if body is None else "POST", f"{server.origin}/v1/models{route}", body=body)
    assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json")
    assert message in reply.json()["error"] if status != 200 else len(reply.json()["outputs"]["cvr"]) == 1


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda request: setattr(request.model_spec, "name", "x"), "NOT_FOUND"),
        (lambda request: setattr(request.model_spec.version, "value", 9), "NOT_FOUND"),
        (lambda request: setattr(request.model_spec, "version_label", "x"), "INVALID_ARGUMENT"),
        (lambda request: setattr(request.model_spec, "signature_name", "x"), "FAILED_PRECONDITION"),
        (lambda request: request.inputs.pop("price"), "INVALID_ARGUMENT"),
        (lambda request: request.inputs["other"].CopyFrom(request.inputs["price"]), "INVALID_ARGUMENT"),
        (lambda request: request.inputs["price"].CopyFrom(request.inputs["tier"]), "INVALID_ARGUMENT"),
        (lambda request: setattr(request.inputs["price"], "tensor_content", b"123"), "INVALID_ARGUMENT"),
        (lambda request: request.output_filter.extend(["x"]), "INVALID_ARGUMENT"),
        (lambda request: request.output_filter.extend(["cvr", "cvr"]), "INVALID_ARGUMENT"),
        pytest.param(
            lambda request: setattr(request.inputs["price"].tensor_shape.dim[0], "size", 10**11),
            "INVALID_ARGUMENT",
            marks=only_built_in,
        ),
        pytest.param(
            lambda request: request.inputs["tier"].string_val.append(bytes(33 << 20)),
            "RESOURCE_EXHAUSTED",
            marks=only_built_in,
        ),
    ],
)
def test_the_grpc_errors_of_the_contract(channel, rows, change, code):
    stub, request = prediction_service_pb2_grpc.PredictionServiceStub(channel), grpc_request(rows)
    change(request)
    with pytest.raises(grpc.RpcError) as caught:
        stub.Predict(request)
    assert caught.value.code().name == code
    (request := grpc_request(rows)).output_filter.append("cvr")
    reply = stub.Predict(request)
    assert (list(reply.outputs), reply.model_spec.version.value) == (["cvr"], 1)


def test_metadata_needs_its_field(channel):
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "m"})
    with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
        prediction_service_pb2_grpc.PredictionServiceStub(channel).GetModelMetadata(request)


@only_built_in
@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_request_is_refused_and_the_server_carries_on(server, chunked):
    command = ["curl", "--silent", "--noproxy", "*", "--output", os.devnull, "--write-out", "%{http_code}"]
    command += ["-H", "Transfer-Encoding: chunked"] * chunked + ["--data-binary", "@-", f"{server.rest}:predict"]
    assert subprocess.run(command, input=b" " * (33 << 20), capture_output=True).stdout == b"413"
    assert urllib3.request("GET", server.rest).status == 200


@only_built_in
def test_stalled_uploads_keep_no_other_request_waiting(server):
    with ExitStack() as stack:
        uploads = [stack.enter_context(socket.create_connection(("127.0.0.1", server.rest_port))) for _ in range(24)]
        for upload in uploads:
            upload.sendall(b"POST /v1/models/m:predict HTTP/1.1\r\nHost: m\r\nContent-Length: 100\r\n\r\n{")
        assert urllib3.request("GET", server.rest, retries=False).status == 200
        for upload in uploads:  # the answer has not had to wait until one of them was given up
            with pytest.raises(BlockingIOError):
                upload.recv(1, socket.MSG_DONTWAIT)


@only_built_in
def test_a_port_in_use_is_refused(server, model, tmp_path):
    from tfrec_debias.serving.local.server import serving

    base = model.export(tmp_path).parent
    for ports in ((server.port, 0), (0, server.rest_port)):
        with pytest.raises(td.InputError, match="in use"), serving("m", base, "127.0.0.1", *ports):
            pass


@pytest.mark.parametrize("seconds", [0, pytest.param(30, marks=pytest.mark.long)])
def test_no_request_is_lost_to_a_new_version_a_corrupt_one_or_a_rollback(
    model, world, rows, serve_command, tmp_path, seconds
):
    base, new = model.export(tmp_path).parent, world[1][:2]
    expected, body, ends = model.predict(new), json.dumps({"inputs": rows.to_dict("list")}), [np.inf]

    def load(ask):
        count = 0
        while time.monotonic() < ends[0]:
            assert_same(ask(), expected)
            count += 1
            time.sleep(0 if seconds else 0.1)
        return count

    with serve_command(base) as server, td.Client(server.grpc) as first, td.Client(server.rest) as second:
        channel = grpc.insecure_channel(f"127.0.0.1:{server.port}")
        stub, started = prediction_service_pb2_grpc.PredictionServiceStub(channel), time.monotonic()
        asks = [
            lambda: first.predict(new),
            lambda: second.predict(new),
            lambda: urllib3.request("POST", f"{server.rest}:predict", body=body, retries=False).json()["outputs"],
            lambda: {name: list(tensor.float_val) for name, tensor in stub.Predict(grpc_request(rows)).outputs.items()},
        ]
        with channel, ThreadPoolExecutor(len(asks)) as pool:
            counts = pool.map(load, asks)
            try:
                server.wait_for(int(model.export(base).name))
                shutil.copytree(base / "2", base / "broken")
                next((base / "broken/variables").glob("*.data-*")).write_bytes(b"oops")
                (base / "broken").rename(base / "3")
                server.wait_for(3, "LOADING" if shutil.which("tensorflow_model_server") else "END")
                assert td.Client(server.rest).version == 2
                for version in "32":
                    (base / version).rename(base / f"withdrawn-{version}")
                server.wait_for(1)
            finally:
                ends[0] = max(started + seconds, time.monotonic() + 1)
        counts = list(counts)
    print(f"{sum(counts):,} requests, none lost")
    assert min(counts) > 5
