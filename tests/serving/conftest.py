import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest
import urllib3

import tfrec_debias as td
from tfrec_debias.datasets import simulator
from tfrec_debias.serving.local.server import serving

HAS_TF_SERVING = bool(shutil.which("tensorflow_model_server"))


@dataclass
class Server:
    port: int
    rest_port: int

    def __post_init__(self):
        self.grpc, self.origin = f"grpc://127.0.0.1:{self.port}/m", f"http://127.0.0.1:{self.rest_port}"
        self.rest = f"{self.origin}/v1/models/m"

    def wait_for(self, version, state="AVAILABLE"):
        for _ in range(600):
            try:
                reply = urllib3.request("GET", f"{self.rest}/versions/{version}", retries=False).json()
                if [each["state"] for each in reply.get("model_version_status", [])] == [state]:
                    return
            except urllib3.exceptions.HTTPError:
                pass
            time.sleep(0.1)
        raise TimeoutError(f"version {version} never became {state}")


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def serve_command(free_port):
    """Runs `tfrec-debias serve`, and so TF Serving itself if that is on the PATH."""

    @contextmanager
    def run(model):
        server = Server(free_port(), free_port())
        options = ["--name", "m", "--port", str(server.port), "--rest-port", str(server.rest_port)]
        with subprocess.Popen([sys.executable, "-m", "tfrec_debias.cli", "serve", model, *options]) as process:
            try:
                server.wait_for(1)
                yield server
            finally:
                process.terminate()
        assert process.returncode == 0

    return run


@pytest.fixture(scope="module")
def serve(serve_command):
    """Serves a base path until the module ends: with TF Serving if it is there, else in this process."""

    def start(base):
        if HAS_TF_SERVING:
            return stack.enter_context(serve_command(base))
        return Server(*stack.enter_context(serving("m", base, "127.0.0.1", 0, 0)))

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="session")
def joined(world):
    """Trains a method with a side table, derived columns, a list and a time zone; and gives raw rows to score."""
    log, new = (table.assign(tags=table["cuisine"] + ",x") for table in (world[0][:6_000], world[1][:300]))
    shops = world[0].groupby("shop_id", as_index=False)[["tier", "rating"]].first()[10:]
    settings = {
        **simulator.COLUMNS,
        "join": [{"table": shops, "key": "shop_id"}],
        "derive": {"price": "ln(price)", "Far away": "distance_km > 5"},
        "categorical": ["user_id", "shop_id", "tier", "Far away"],
        "multi_valued": ["tags"],
        "time_zone": "Asia/Tokyo",
        "propensity_only": [],
        "refit": False,
        "verbose": False,
    }
    new = new.drop(columns=["tier", "rating"]).assign(ts="2024-05-31 18:30:00")
    return lambda method: (td.fit(log.drop(columns=["tier", "rating"]), method=method, **settings), new)
