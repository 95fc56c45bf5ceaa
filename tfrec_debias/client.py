"""The client of a model server."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple, Self

import pandas as pd

from tfrec_debias.config.paths import local_path
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.tables.reader import Reader, parse_notation
from tfrec_debias.errors import InputError, ServerError, suggest
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.serving.remote.endpoint import Endpoint, Version
from tfrec_debias.serving.remote.transport import Address, Certificates
from tfrec_debias.storage.stored import Stored, open_reader
from tfrec_debias.workflows.scoring.tables import Scoring, warned

_KINDS = {"DT_STRING": Kind.CATEGORY, "DT_FLOAT": Kind.NUMBER, "DT_INT64": Kind.INTEGER}
_FRESH_SECONDS = 1.0


class _Served(NamedTuple):
    version: Version
    manifest: Manifest | None
    scoring: Scoring


class Client:
    """Scores tables on TF Serving, or on `tfrec-debias serve`. Threads may share one client.

    The client learns the inputs' types, the derived columns and the time zone from the served model.

    Args:
        url: `http://HOST:8501/v1/models/NAME` or `grpc://HOST:8500/NAME`; `https` or `grpcs` for TLS.
        version: A version number. Without it or a label, the newest, which is looked up every second.
        label: A version label, such as `canary`.
        run: The model's run folder, whose side tables are then joined. Without it, tables must come joined.
        timeout: Seconds for each request, its retries included.
        retries: How often to repeat a request to a server that is unreachable or overloaded.
        chunk_rows: The most rows in one request.
        ca_file: The certificates to trust, in place of the system's.
        cert_file: The client's own certificate, for a server that asks for one.
        key_file: Its private key, unless `cert_file` holds that too.
        headers: Sent with every request, such as an authorization.
        **reading: `encoding`, `decimal`, `time_format` or `side_tables`, as for `load`.

    Example:
        >>> with td.Client(url) as client:  # such as "http://localhost:8501/v1/models/orders"
        ...     scores = client.predict(table)
        >>> len(scores) == len(table)
        True
    """

    def __init__(
        self,
        url: str,
        *,
        version: int | None = None,
        label: str | None = None,
        run: str | PathLike[str] | None = None,
        timeout: float = 30,
        retries: int = 4,
        chunk_rows: int = 512,
        ca_file: str | PathLike[str] | None = None,
        cert_file: str | PathLike[str] | None = None,
        key_file: str | PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        **reading: Any,
    ) -> None:
        self._run = None if run is None else local_path(run).absolute()
        self._joins = [] if self._run is None else Stored(self._run).joins
        self._reading = reading
        self._notation = parse_notation({name: value for name, value in reading.items() if name != "side_tables"})
        self._endpoint = Endpoint(
            Address.parse(url, version, label),
            timeout=timeout,
            retries=retries,
            chunk_rows=chunk_rows,
            certificates=Certificates(*(local_path(each) if each else None for each in (ca_file, cert_file, key_file))),
            headers=headers or {},
        )
        self._known: _Served | None = None
        self._fresh_until = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection. Leaving a `with` block does that too."""
        self._endpoint.transport.close()

    @property
    def version(self) -> int:
        """The version that answers at present."""
        return self._current().version.number

    def predict(self, table: pd.DataFrame | str | PathLike[str]) -> pd.DataFrame:
        """Returns a row of outputs for each row of `table`, a DataFrame or a path. One version scores them all."""
        with warned() as notes:
            return self._on_one_version(lambda served: served.scoring.to_frame(table, notes))

    def predict_to_file(
        self, table: pd.DataFrame | str | PathLike[str], path: str | PathLike[str], *, keep: str | Sequence[str] = ()
    ) -> int:
        """Writes the `keep` columns and outputs of `table` to `path`, a CSV or Parquet file. Returns the row count."""
        with warned() as notes:
            return self._on_one_version(lambda served: served.scoring.to_file(table, path, notes, keep, self._run))

    def rank(
        self, user: Mapping[str, Any], candidates: pd.DataFrame, *, by: str | None = None, top: int | None = None
    ) -> pd.DataFrame:
        """Returns one user's candidates with their outputs, best first. What they share is sent once.

        Args:
            user: The columns that all candidates share, such as the user's id and the time.
            candidates: A row for each candidate, with the other columns.
            by: The output to sort by. Without it: the first of `ctcvr`, `cvr` and `ctr` that the model has.
            top: How many candidates to return. Without it, all of them.
        """
        shared = pd.DataFrame([dict(user)]).iloc[[0] * len(candidates)].set_axis(candidates.index)
        if both := [name for name in shared if name in candidates]:
            raise InputError(f"{both[0]!r} is a column of both the user and the candidates. Keep one.")
        table = pd.concat([candidates, shared], axis=1)
        with warned() as notes:
            scores = self._on_one_version(
                lambda served: replace(served.scoring, graph=served.version.ranking()).to_frame(table, notes)
            )
        by = by or next((name for name in ("ctcvr", "cvr", "ctr") if name in scores), scores.columns[0])
        if by not in scores:
            raise InputError(f"The model has no output {by!r}. {suggest(by, scores.columns)}")
        ranked = pd.concat([candidates.drop(columns=scores.columns, errors="ignore"), scores], axis=1)
        return ranked.sort_values(by, ascending=False, kind="stable").iloc[:top]

    def _on_one_version[Result](self, work: Callable[[_Served], Result]) -> Result:
        """Runs `work` on the current version, and starts again if that version is replaced meanwhile."""
        for attempt in range(max(self._endpoint.retries, 1)):
            try:
                return work(self._current())
            except ServerError as error:
                if error.code != "NOT_FOUND":
                    raise
                self._fresh_until = 0
                time.sleep(0.2 * attempt)  # replicas load a version up to a second apart
        return work(self._current())

    def _current(self) -> _Served:
        """Looks up the served version. After a rollback its number may be reused, so the manifest is compared too."""
        if self._known is None or time.monotonic() >= self._fresh_until:
            version = self._endpoint.current()
            manifest = version.manifest()
            if self._known is None or (self._known.version, self._known.manifest) != (version, manifest):
                self._known = _Served(version, manifest, self._scoring(version, manifest))
            self._fresh_until = time.monotonic() + _FRESH_SECONDS
        return self._known

    def _scoring(self, version: Version, manifest: Manifest | None) -> Scoring:
        if manifest:
            served, own = (
                [(join.key, join.as_of) for join in joins] for joins in (manifest.config.data.join, self._joins)
            )
            if own and own != served:
                raise InputError(
                    f"Version {version.number} was trained with other joins than that run. Give its own run."
                )
            return Scoring.for_config(*open_reader(manifest, self._joins, self._reading), version)
        if other := [name for name, dtype in version.inputs.items() if dtype not in _KINDS]:
            raise InputError(f"The input {other[0]!r} is {version.inputs[other[0]]}, which the client cannot send.")
        kinds = {name: _KINDS[dtype] for name, dtype in version.inputs.items()}
        return Scoring(Reader(kinds, joins=self._joins, notation=self._notation), kinds, version)
