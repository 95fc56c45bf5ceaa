"""The client against stand-ins that fail, dawdle, use labels or need TLS."""

import json
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.serving.remote.transport import Address
from tfrec_debias.serving.signatures import in_order

TABLE = pd.DataFrame({"id": [7.0, None, 9.0], "x": ["1", "2", "3"], "n": [1, 2, 3]}, index=[5, 6, 7])
INPUTS = {"id": {"dtype": "DT_STRING"}, "x": {"dtype": "DT_FLOAT"}, "n": {"dtype": "DT_INT64"}}


class Foreign(BaseHTTPRequestHandler):
    """A model from elsewhere, which doubles x. Its server first gives the answers in `failures`."""

    def do_GET(self):
        signatures = {"serving_default": {"inputs": INPUTS, "outputs": {"score": {}}}}
        version = "2" if "/labels/canary" in self.path else "1"
        self.reply(
            200, {"model_spec": {"version": version}, "metadata": {"signature_def": {"signature_def": signatures}}}
        )

    def do_POST(self):
        inputs = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["inputs"]
        self.server.calls.append((self.path, inputs, self.headers["X-Key"]))
        failure = self.server.failures.pop(0) if self.server.failures else None
        if failure == "slow":
            time.sleep(1)
        elif failure != "hang up":
            self.reply(failure or 200, {"error": "no"} if failure else {"outputs": [[2 * x] for x in inputs["x"]]})

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def foreign():
    with ThreadingHTTPServer(("127.0.0.1", 0), Foreign) as server:
        server.calls, server.failures, server.url = [], [], f"http://127.0.0.1:{server.server_port}/v1/models/m"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "certificate.pem"
    options = ["-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", *options, "-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run(command, check=True, capture_output=True)
    return path


def test_types_come_from_the_metadata_and_chunks_go_to_the_labelled_version(foreign):
    scores = td.Client(foreign.url, label="canary", chunk_rows=2, headers={"X-Key": "k"}).predict(TABLE)
    assert scores.to_dict() == {"score": {5: 2, 6: 4, 7: 6}}
    assert foreign.calls == [
        ("/v1/models/m/versions/2:predict", {"id": ["7", ""], "x": [1.0, 2.0], "n": [1, 2]}, "k"),
        ("/v1/models/m/versions/2:predict", {"id": ["9"], "x": [3.0], "n": [3]}, "k"),
    ]


@pytest.mark.parametrize(
    ("failures", "calls", "code"),
    [
        ([503, "hang up"], 3, None),
        ([429, 404], 3, None),
        ([503] * 9, 3, "UNAVAILABLE"),
        ([404] * 9, 3, "NOT_FOUND"),
        ([400], 1, "INVALID_ARGUMENT"),
        ([500], 1, "UNKNOWN"),
        (["slow"], 1, "DEADLINE_EXCEEDED"),
    ],
)
def test_only_passing_failures_are_retried_and_only_so_often(foreign, failures, calls, code):
    foreign.failures += failures
    client = td.Client(foreign.url, retries=2, timeout=0.5 if code == "DEADLINE_EXCEEDED" else 30)
    if code:
        with pytest.raises(td.ServerError) as caught:
            client.predict(TABLE)
        assert caught.value.code == code
    else:
        assert list(client.predict(TABLE)["score"]) == [2, 4, 6]
    assert len(foreign.calls) == calls


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_a_server_that_is_not_there(free_port, scheme):
    with pytest.raises(td.ServerError, match=r"127\.0\.0\.1") as caught:
        td.Client(f"{scheme}://127.0.0.1:{free_port()}/m", retries=1).predict(TABLE)
    assert caught.value.code == "UNAVAILABLE"


def test_https_trusts_only_the_given_certificate(foreign, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    foreign.get_request = lambda: (lambda plain, peer: (context.wrap_socket(plain, True), peer))(
        *foreign.socket.accept()
    )
    url = foreign.url.replace("http", "https")
    assert td.Client(url, ca_file=certificate).version == 1
    with pytest.raises(td.ServerError, match="certificate"):
        td.Client(url).predict(TABLE)


def test_grpcs_trusts_only_the_given_certificate_and_sends_the_label(certificate):
    from tensorflow_serving.apis import get_model_metadata_pb2, prediction_service_pb2_grpc

    class Labels(prediction_service_pb2_grpc.PredictionServiceServicer):
        def GetModelMetadata(self, request, context):
            reply, listed = get_model_metadata_pb2.GetModelMetadataResponse(), get_model_metadata_pb2.SignatureDefMap()
            listed.signature_def["serving_default"].inputs["x"].dtype = 1
            reply.metadata["signature_def"].Pack(listed)
            reply.model_spec.version.value = {"canary": 2}[request.model_spec.version_label]
            return reply

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Labels(), server)
    pair = certificate.with_suffix(".key").read_bytes(), certificate.read_bytes()
    url = f"grpcs://127.0.0.1:{server.add_secure_port('127.0.0.1:0', grpc.ssl_server_credentials([pair]))}/m"
    server.start()
    try:
        assert td.Client(f"{url}/labels/canary", ca_file=certificate).version == 2
        with pytest.raises(td.ServerError, match=r"(?i)handshake|certificate"):
            td.Client(url, retries=0).predict(TABLE)
    finally:
        server.stop(0)


def test_https_presents_the_clients_certificate(foreign, certificate):
    key, context = certificate.with_suffix(".key"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.load_verify_locations(certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    foreign.socket = context.wrap_socket(foreign.socket, True)
    url = foreign.url.replace("http", "https")
    assert td.Client(url, ca_file=certificate, cert_file=certificate, key_file=key).version == 1
    with pytest.raises(td.ServerError):
        td.Client(url, ca_file=certificate, retries=0).predict(TABLE)


def test_grpcs_presents_the_clients_certificate(certificate, tmp_path):
    key, server = certificate.with_suffix(".key"), grpc.server(ThreadPoolExecutor(1))
    credentials = grpc.ssl_server_credentials(
        [(key.read_bytes(), certificate.read_bytes())], certificate.read_bytes(), require_client_auth=True
    )
    url = f"grpcs://127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}/m"
    (both := tmp_path / "both.pem").write_bytes(key.read_bytes() + certificate.read_bytes())
    server.start()
    try:
        # It has no methods, and says so to whoever gets through.
        for files in ({"cert_file": certificate, "key_file": key}, {"cert_file": both}, {}):
            with pytest.raises(td.ServerError) as caught:
                td.Client(url, ca_file=certificate, retries=0, **files).predict(TABLE)
            assert caught.value.code == ("UNIMPLEMENTED" if files else "UNAVAILABLE")
    finally:
        server.stop(0)


def test_mistakes_in_the_clients_certificate_are_named(certificate):
    for scheme, files, message in [
        ("http", {"cert_file": certificate}, "cert_file is for a URL that starts with https"),
        ("https", {"key_file": certificate}, "needs cert_file"),
        ("grpcs", {"cert_file": certificate}, "a PEM certificate and its key"),
    ]:
        with pytest.raises(td.InputError, match=message):
            td.Client(f"{scheme}://127.0.0.1:1/m", **files)


def test_a_rest_url_with_a_grpc_port_is_told_so():
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with pytest.raises(td.ServerError, match="start the URL with grpc://"):
            td.Client(f"http://127.0.0.1:{port}/m").predict(TABLE)
    finally:
        server.stop(0)


def test_the_rest_client_needs_no_tensorflow(foreign):
    script = "import sys; sys.modules['tensorflow'] = None; import tfrec_debias as td; "
    script += f"print(td.Client({foreign.url!r}).version)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "1\n"


def test_the_usual_outputs_come_first_and_then_the_others_by_name():
    assert in_order({"value", "ctr", "cvr_saved", "cvr"}) == ["cvr", "ctr", "cvr_saved", "value"]


def test_urls():
    assert Address.parse("https://h/a/v1/models/my%20m/versions/3:predict") == Address(
        "http", True, "h", "/a", "my m", 3, None
    )
    assert Address.parse("grpc://[::1]:8500/m/", label="stable") == Address(
        "grpc", False, "[::1]:8500", "", "m", None, "stable"
    )
    for url, version in (("h:8500/m", None), ("http://h:8501", None), ("grpc://h/m/labels/canary", 2)):
        with pytest.raises(td.InputError):
            Address.parse(url, version)
