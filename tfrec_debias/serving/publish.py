"""Adds a SavedModel to a TF Serving base path as its next version."""

import errno
import re
import shutil
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tfrec_debias.data.files.writing import sync
from tfrec_debias.errors import DataWarning, InputError, TrainingError
from tfrec_debias.serving import signatures, warmup
from tfrec_debias.serving.fitness import objections
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.serving.versions import MODEL_FILES, versions


def publish(saved_model: Path, base: Path, *, keep: int | None = None, force: bool = False) -> Path:
    """The server loads any folder named by a number, so the copy gets that name only once it is whole and checked.

    With `keep`, this package's versions are then deleted, except among that many of the newest.
    """
    if (base / "saved_model.pb").exists() or base.resolve().is_relative_to(saved_model.resolve()):
        raise InputError(
            f"{base} is part of a SavedModel. Give the folder that holds the versions, such as saved_models/orders."
        )
    if keep is not None and keep < 2:
        raise InputError("keep must be 2 or more, so that a running server has a version until it loads the new one.")
    if not force and (reasons := objections(saved_model, base)):
        raise TrainingError(f"Nothing was published. {' '.join(reasons)} To publish it anyway, pass --force.")
    if not force and not Manifest.read(saved_model).metrics:
        note = "The model has no validation metrics, since it was trained outside td.fit, so its skill is not checked."
        warnings.warn(note, DataWarning, stacklevel=3)
    base.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=base) as staging:
        copy = shutil.copytree(saved_model, Path(staging) / "model")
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
                if reason := _why_not_ours(old):
                    warnings.warn(f"{old} is kept, since {reason}.", DataWarning, stacklevel=3)
                else:
                    old.rename(Path(staging) / old.name)
    return published


def _why_not_ours(version: Path) -> str | None:
    names = [path.relative_to(version).as_posix() for path in version.rglob("*") if path.is_symlink() or path.is_file()]
    if version.is_symlink() or not any(name.endswith("/tfrec_debias.json") for name in names):
        return "tfrec-debias did not write it"
    others = [name for name in names if not re.fullmatch(MODEL_FILES, name)]
    return f"tfrec-debias did not write its {others[0]}" if others else None


def _take_next_number(copy: Path, base: Path) -> Path:
    while True:
        try:
            return copy.rename(base / str(max(versions(base), default=0) + 1))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # else another export took the number
                raise
