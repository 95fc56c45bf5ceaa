"""Adds a SavedModel to a TF Serving base path as its next version."""

import errno
import re
import shutil
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tfrec_debias.config.paths import Location, Place, StorePath, location
from tfrec_debias.data.files import stores
from tfrec_debias.data.files.writing import export_folder, sync
from tfrec_debias.errors import DataWarning, InputError
from tfrec_debias.serving import remote_versions, signatures, warmup
from tfrec_debias.serving.fitness import objections, refusal
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.serving.single_file import MOST_BYTES, write_single_file
from tfrec_debias.serving.versions import MODEL_FILES, versions

Gate = Callable[[Path], None] | None
"""Given the base path on disk, raises if the model must not be added to it."""


def publish(
    saved_model: Path, base: Place, *, keep: int | None = None, force: bool = False, gate: Gate = None
) -> Location:
    """With `keep`, this package's versions are then deleted, except among that many of the newest."""
    if keep is not None and keep < 2:
        raise InputError("keep must be 2 or more, so that a running server has a version until it loads the new one.")
    if isinstance(base := location(base), Path):
        return _publish_on_disk(saved_model, base, keep, force, gate)
    return _publish_in_store(saved_model, base, keep, force, gate)


def _publish_in_store(saved_model: Path, base: StorePath, keep: int | None, force: bool, gate: Gate) -> StorePath:
    """Publishes beside a local copy of the live version first, so that the same checks apply."""
    if any(stores.exists(folder / remote_versions.GRAPH) for folder in (base, base.parent)):
        raise _no_base_path(base)
    copy = stores.scratch_folder()
    try:
        remote_versions.download_newest(base, copy)
        with stores.named(copy, base):
            checked, single_file = _publish_on_disk(saved_model, copy, None, force, gate), None
            if base.scheme != "hdfs" and sum(file.stat().st_size for file in checked.rglob("*")) < MOST_BYTES:
                write_single_file(checked, single_file := copy / remote_versions.GRAPH)
            published = remote_versions.add_version(checked, base, single_file)
    finally:
        shutil.rmtree(copy)
    for old in remote_versions.whole_versions(base)[:-keep] if keep else ():
        if _may_delete(old, list(stores.files(old))):
            remote_versions.remove_version(old)
    return published


def _publish_on_disk(saved_model: Path, base: Path, keep: int | None, force: bool, gate: Gate) -> Path:
    """The server loads any folder named by a number, so the copy gets that name only once it is whole and checked."""
    if (base / "saved_model.pb").exists() or base.resolve().is_relative_to(saved_model.resolve()):
        raise _no_base_path(base)
    if not force and (reasons := objections(saved_model, base)):
        raise refusal(reasons)
    if gate and not force:
        gate(base)
    if not force and not Manifest.read(saved_model).metrics:
        note = "The model has no validation metrics, since it was trained outside td.fit, so its skill is not checked."
        warnings.warn(note, DataWarning, stacklevel=4)
    base.mkdir(parents=True, exist_ok=True)
    with export_folder(base) as staging:
        copy = shutil.copytree(saved_model, staging / "model")
        try:
            graph = Graph(copy)
            warmup.write(copy, graph.signatures[signatures.DEFAULT].inputs)  # those of format 1 hold real rows
            graph.warm_up()
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(saved_model))) from None
        sync(copy)
        published = _take_next_number(copy, base)
        whole = [folder for folder in versions(base).values() if (folder / "saved_model.pb").exists()]
        for old in whole[:-keep] if keep else ():
            with suppress(FileNotFoundError):  # another export was first
                files = (
                    [] if old.is_symlink() else [each for each in old.rglob("*") if each.is_symlink() or each.is_file()]
                )
                if _may_delete(old, [file.relative_to(old).as_posix() for file in files]):
                    old.rename(staging / old.name)
    return published


def _no_base_path(base: Location) -> InputError:
    return InputError(
        f"{base} is part of a SavedModel. Give the folder that holds the versions, such as saved_models/orders."
    )


def _may_delete(version: Location, names: list[str]) -> bool:
    """Whether this package wrote all the files of these `names`. If not, it says so."""
    others = [f"its {name}" for name in names if not re.fullmatch(MODEL_FILES, name)]
    if not any(name.endswith("/tfrec_debias.json") for name in names):
        others = ["it"]
    if others:
        warnings.warn(f"{version} is kept, since tfrec-debias did not write {others[0]}.", DataWarning, stacklevel=5)
    return not others


def _take_next_number(copy: Path, base: Path) -> Path:
    while True:
        try:
            return copy.rename(base / str(max(versions(base), default=0) + 1))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # else another export took the number
                raise
