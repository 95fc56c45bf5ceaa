"""Serves a model with TF Serving if it is installed, and otherwise with the built-in server."""

import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from tfrec_debias.errors import InputError, ServerError
from tfrec_debias.serving.versions import versions
from tfrec_debias.storage.stored import find_saved_model

BINARY, LOOPBACK = "tensorflow_model_server", "127.0.0.1"


def serve(model: Path, *, name: str | None, host: str | None, port: int, rest_port: int, built_in: bool) -> None:
    """Serves a base path, a run or a SavedModel until SIGINT or SIGTERM arrives."""
    name, binary = name or model.resolve().name, None if built_in else shutil.which(BINARY)
    if set(name) & set("/:"):
        raise InputError(f"A URL cannot hold the name {name!r}. Choose another with --name.")
    if binary and host not in (None, "0.0.0.0"):
        raise InputError(f"{BINARY} listens on all interfaces. To choose one, add --built-in.")
    with _base_path(model) as base:
        if binary:
            print(f"Running {binary}, which listens on all interfaces.", file=sys.stderr)
            port, rest_port = _free_where_zero(port, rest_port)
            _print_urls(LOOPBACK, port, rest_port, name)
            options = {"model_name": name, "model_base_path": base.resolve(), "port": port, "rest_api_port": rest_port}
            _run([binary, *(f"--{key}={value}" for key, value in options.items())])
            return
        from tfrec_debias.serving.local.server import serving

        host = host or LOOPBACK
        with serving(name, base, host, port, rest_port) as ports, _until_signalled() as stopping:
            _print_urls(host, *ports, name)
            while not stopping.wait(0.2):  # a signal may reach another thread, and be handled only once this wakes
                pass


def _print_urls(host: str, port: int, rest_port: int, name: str) -> None:
    host, name = f"[{host}]" if ":" in host else host, quote(name)
    print(f"grpc://{host}:{port}/{name}\nhttp://{host}:{rest_port}/v1/models/{name}", flush=True)


def _free_where_zero(*ports: int) -> list[int]:
    """To TF Serving, the port 0 means that the interface is off, and without gRPC it does not start."""
    with ExitStack() as held:
        return [port or held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for port in ports]


@contextmanager
def _base_path(model: Path) -> Iterator[Path]:
    """Yields a base path. For a run or a SavedModel it is a temporary one, which holds that as version 1."""
    if versions(model):
        yield model
        return
    with TemporaryDirectory(prefix="tfrec-debias-") as base:
        Path(base, "1").symlink_to(find_saved_model(model).resolve())
        yield Path(base)


@contextmanager
def _until_signalled() -> Iterator[threading.Event]:
    stopping = threading.Event()
    handlers = {number: signal.signal(number, lambda *_: stopping.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stopping
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _run(command: list[str]) -> None:
    with _until_signalled() as stopping, subprocess.Popen(command) as process:
        while process.poll() is None:
            if stopping.wait(0.2):
                process.terminate()
                return
    if process.returncode and not stopping.is_set():
        raise ServerError("UNAVAILABLE", f"{BINARY} ended with the status {process.returncode}.")
