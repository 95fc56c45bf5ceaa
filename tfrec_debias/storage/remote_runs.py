"""Configs, runs and models in an object store. The work is done in a local copy."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

from tfrec_debias.config import Config
from tfrec_debias.config.paths import Place, StorePath, folder_of, location
from tfrec_debias.data.files import stores
from tfrec_debias.errors import InputError
from tfrec_debias.serving.remote_versions import download_newest
from tfrec_debias.storage.run_folder import METRICS, RUN, marker

_MARKER = marker(Path(), "run").name
_NOT_UPLOADED = r"(\.next/)?\.cache-\w{8}/.+"


def load_config(place: Place, overrides: Sequence[str] = ()) -> Config:
    with stores.local_file(place) as file:
        return Config.load(file, overrides, folder=folder_of(location(place)))


def local_model(place: Place) -> Path:
    """Returns a local run, SavedModel or base path. Of a base path in a store, only the newest version is copied."""
    if isinstance(address := location(place), Path):
        return address
    copy = stores.scratch_folder() / (address.name or address.host)
    if any(stores.info(address / name).is_file for name in (METRICS, "saved_model.pb")):
        before = _states(address)
        stores.download_folder(address, copy)
        if _states(address) != before:
            raise InputError(f"{address} changed while it was read. Try again once the job that writes it has ended.")
    elif not download_newest(address, copy):
        raise InputError(f"{address} is neither a finished run nor a SavedModel. `tfrec-debias train` makes one.")
    return copy


@contextmanager
def local_run(place: Place, *, has_workers: Callable[[], bool]) -> Iterator[Path]:
    """Yields the folder to train in. A store gets its changes even after an error, so that the run can be resumed."""
    if isinstance(address := location(place), Path):
        yield address
        return
    if has_workers():
        raise InputError(f"Several workers need a run folder that all have mounted, and {address} is in a store.")
    if stores.info(address).is_file or ((held := _states(address)) and _MARKER not in held):
        raise InputError(f"{address} exists and is not a run folder. Choose a new or an empty folder.")
    # This also proves, before hours of training, that the store can be written.
    (probe := stores.scratch_folder() / _MARKER).touch()
    stores.upload(probe, address / _MARKER)
    copy, held = Path(mkdtemp(prefix="tfrec-debias-run-")), _states(address)
    stores.download_folder(address, copy)
    before = _local_states(copy)
    try:
        with stores.named(copy, address):
            yield copy
    finally:
        try:
            if _states(address) != held:
                raise InputError(f"Another job has written {address} meanwhile.")
            _upload_changes(copy, before, address)
        except InputError as error:
            raise InputError(f"{error} The run is kept in {copy}.") from None
        shutil.rmtree(copy)


def _upload_changes(copy: Path, before: dict[str, tuple[int, int]], address: StorePath) -> None:
    """A run counts as finished while it has its metrics, so they go first and come last. No step mixes two runs."""
    now = _local_states(copy)
    changed = {name for name in {*before, *now} - {_MARKER} if before.get(name) != now.get(name)}
    for name in sorted((changed & {*before}) - {RUN}, key=lambda name: name != METRICS):
        stores.delete(address / name)
    # The record comes before the files that it lists, or they would count as the user's.
    for name in sorted(changed & {*now}, key=lambda name: (Path(name).name != RUN, name == METRICS, name)):
        stores.upload(copy / name, address / name)


def _states(address: StorePath) -> dict[str, tuple[int, int]]:
    return {name: (found.size, found.mtime_ns) for name, found in stores.files(address).items()}


def _local_states(folder: Path) -> dict[str, tuple[int, int]]:
    found = {file.relative_to(folder).as_posix(): file.stat() for file in folder.rglob("*") if file.is_file()}
    return {
        name: (each.st_size, each.st_mtime_ns) for name, each in found.items() if not re.fullmatch(_NOT_UPLOADED, name)
    }
