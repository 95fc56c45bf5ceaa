"""Runs the gRPC server, the REST server and the polling for new versions."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
from cheroot import wsgi

from tfrec_debias.errors import InputError
from tfrec_debias.serving.local.grpc_service import GrpcService
from tfrec_debias.serving.local.model_manager import MAX_REQUEST_BYTES, ModelManager
from tfrec_debias.serving.local.rest_service import RestService

_THREADS = 128  # far more than the cores, since each upload holds a thread while it waits for its bytes
_POLL_SECONDS, _GRACE_SECONDS = 1.0, 10


@contextmanager
def serving(name: str, base: Path, host: str, port: int, rest_port: int) -> Iterator[tuple[int, int]]:
    """Yields the gRPC and the REST port; 0 picks a free one. On leaving, requests under way are finished."""
    manager, stopping = ModelManager(name, base), threading.Event()
    manager.poll()
    if not manager.is_ready:
        raise InputError(f"No version under {base} can be loaded.")

    def keep_polling() -> None:
        while not stopping.wait(_POLL_SECONDS):
            manager.poll()

    with ExitStack() as stack:
        # By default gRPC would share a port with another server, and each would get some of the requests.
        options = [("grpc.max_receive_message_length", MAX_REQUEST_BYTES), ("grpc.so_reuseport", 0)]
        remote_calls = grpc.server(stack.enter_context(ThreadPoolExecutor(_THREADS)), options=options)
        GrpcService(manager, remote_calls)
        rest = wsgi.Server(
            (host, rest_port), RestService(manager), _THREADS, request_queue_size=128, shutdown_timeout=_GRACE_SECONDS
        )
        rest.max_request_body_size, rest.max_request_header_size = MAX_REQUEST_BYTES, 1 << 16
        try:
            port = remote_calls.add_insecure_port(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
            remote_calls.start()
            stack.callback(lambda: remote_calls.stop(_GRACE_SECONDS).wait())
            rest.prepare()
        except RuntimeError, OSError:
            raise InputError(f"Cannot listen on {host}, at the ports {port} and {rest_port}. Is one in use?") from None
        for work, stop in ((rest.serve, rest.stop), (keep_polling, stopping.set)):
            (thread := threading.Thread(target=work)).start()
            stack.callback(thread.join)
            stack.callback(stop)
        yield port, rest.bind_addr[1]
