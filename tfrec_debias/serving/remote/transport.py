"""The address of a served model, and the interface that the gRPC and REST transports share."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self
from urllib.parse import unquote

import numpy as np

from tfrec_debias.errors import InputError

_URL = re.compile(
    r"(?P<scheme>grpc|http)(?P<tls>s?)://(?P<server>[^/@\s]+)(?:(?P<prefix>(?:/[^/]+)*?)/v1/models)?/(?P<name>[^/:?#]+)"
    r"(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:?#]+))?(?::predict|/)?"
)


def is_url(model: str) -> bool:
    return re.match(r"(grpc|http)s?://", model) is not None


@dataclass(frozen=True)
class Address:
    protocol: str
    tls: bool
    server: str
    prefix: str  # of the REST routes, behind a gateway
    name: str
    version: int | None
    label: str | None

    @classmethod
    def parse(cls, url: str, version: int | None = None, label: str | None = None) -> Self:
        if not (parts := _URL.fullmatch(url)):
            raise InputError("A model's URL looks like http://HOST:8501/v1/models/NAME or grpc://HOST:8500/NAME.")
        versions = [int(each) for each in (version, parts["version"]) if each is not None]
        labels = [each for each in (label, parts["label"] and unquote(parts["label"])) if each]
        if len(versions + labels) > 1:
            raise InputError("Choose one version or one label, not more.")
        chosen = (next(iter(versions), None), next(iter(labels), None))
        return cls(
            parts["scheme"], bool(parts["tls"]), parts["server"], parts["prefix"] or "", unquote(parts["name"]), *chosen
        )


@dataclass(frozen=True)
class Certificates:
    """PEM files: the authorities to trust, and for mutual TLS the client's own certificate and key."""

    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def check(self, address: Address) -> None:
        if (given := [name for name, path in vars(self).items() if path]) and not address.tls:
            raise InputError(f"{given[0]} is for a URL that starts with https:// or grpcs://.")
        if self.key_file and not self.cert_file:
            raise InputError("key_file needs cert_file, the certificate of that key.")
        if self.cert_file:
            try:
                # Without a password, OpenSSL would ask for one at the terminal.
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(self.cert_file, self.key_file, password="")
            except OSError as error:
                raise InputError(
                    f"cert_file and key_file must be a PEM certificate and its key, without a password: {error}"
                ) from None


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, str]  # each with a type such as DT_FLOAT
    outputs: list[str]


class Transport(Protocol):
    """A connection to a model server. A failed request raises a ServerError."""

    def metadata(self, *, timeout: float) -> tuple[int, dict[str, Signature]]:
        """Returns the version that the address stands for at present, and its signatures."""
        ...

    def predict(
        self, version: int, signature: str, inputs: Mapping[str, np.ndarray], *, timeout: float
    ) -> dict[str, np.ndarray] | np.ndarray:
        """Returns the outputs by name. A single output may come as a bare array."""
        ...

    def close(self) -> None: ...
