"""The versions under a base path in S3, Google Cloud Storage or HDFS.

TF Serving takes any folder that is named by a number for a version, and an object store cannot rename one. So the
first object is a saved_model.pb that holds the weights too. The usual files follow, then the usual saved_model.pb in
its place, and last the manifest, which marks the version as finished.
"""

import random
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfrec_debias.config.paths import StorePath
from tfrec_debias.data.files import stores
from tfrec_debias.serving.versions import MODEL_FILES

GRAPH, _MANIFEST = "saved_model.pb", "assets.extra/tfrec_debias.json"
_CLAIM = re.compile(r"\.export-(\d+)-[0-9a-f]{16}")
_ABANDONED_SECONDS = 6 * 3600  # a store has no lock that ends with its process


def whole_versions(base: StorePath) -> list[StorePath]:
    """Oldest first. One that an export still claims is whole only with its manifest."""
    numbers = _numbers(base)
    claimed = {number for name, number in numbers.items() if not name.isdecimal()}
    names = sorted(filter(str.isdecimal, numbers), key=int)
    return [base / n for n in names if stores.info(base / n / (_MANIFEST if int(n) in claimed else GRAPH)).is_file]


def download_newest(base: StorePath, copy: Path) -> bool:
    """Copies the newest whole version, if there is one, to a local base path."""
    newest = whole_versions(base)[-1:]
    for version in newest:
        stores.download_folder(version, copy / version.name)
    return bool(newest)


def add_version(saved_model: Path, base: StorePath, single_file: Path | None = None) -> StorePath:
    """Without the model as a `single_file`, the version cannot load until its saved_model.pb has arrived."""
    last = {saved_model / GRAPH: 1, saved_model / _MANIFEST: 2}
    files = [file for file in saved_model.rglob("*") if file.is_file()]
    with _claimed(base) as (claim, version):
        folder = base / f"{claim.name}.model" if base.scheme == "hdfs" else version
        if single_file:
            stores.upload(single_file, folder / GRAPH)
        for file in sorted(files, key=lambda file: (last.get(file, 0), -file.stat().st_size)):
            stores.upload(file, folder / file.relative_to(saved_model))
        if folder != version:
            with stores.opened(folder) as (store, source), stores.opened(version) as (_, target):
                store.move(source, target)
    for name, found in stores.entries(base).items():
        if _CLAIM.fullmatch(name) and time.time() - found.mtime_ns / 1e9 > _ABANDONED_SECONDS:
            _release(base / name)
    return version


def remove_version(version: StorePath) -> None:
    stores.delete(version / GRAPH)
    stores.delete(version)


@contextmanager
def _claimed(base: StorePath) -> Iterator[tuple[StorePath, StorePath]]:
    """Takes the next number. Each export writes its claim before it looks for others', so two cannot both miss."""
    (empty := stores.scratch_folder() / "claim").touch()
    while True:
        number = max(_numbers(base).values(), default=0) + 1
        claim = base / f".export-{number}-{secrets.token_hex(8)}"
        stores.upload(empty, claim)
        if [name for name, taken in _numbers(base).items() if taken == number] == [claim.name]:
            break
        stores.delete(claim)
        time.sleep(random.random())
    try:
        yield claim, base / str(number)
    finally:
        _release(claim)


def _numbers(base: StorePath) -> dict[str, int]:
    """The number of each version and of each claim."""
    claims = {name: _CLAIM.fullmatch(name) for name in stores.entries(base)}
    return {name: int(claim[1] if claim else name) for name, claim in claims.items() if claim or name.isdecimal()}


def _release(claim: StorePath) -> None:
    """Deletes a claim, and whatever its export has left unfinished."""
    version = claim.parent / claim.name.split("-")[1]
    names = stores.files(version)
    if _MANIFEST not in names and all(re.fullmatch(MODEL_FILES, name) for name in names):
        stores.delete(version)
    stores.delete(claim.parent / f"{claim.name}.model")
    stores.delete(claim)
