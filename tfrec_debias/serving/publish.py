"""Adds a SavedModel to a TF Serving base path as its next version."""

import errno
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tfrec_debias.data.writing import sync
from tfrec_debias.errors import InputError
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.versions import versions


def publish(saved_model: Path, base: Path, *, keep: int | None = None) -> Path:
    """The server loads any folder named by a number, so the copy gets that name only once it is whole and checked.

    With `keep`, all but that many of the newest versions are then deleted.
    """
    if (base / "saved_model.pb").exists() or base.resolve().is_relative_to(saved_model.resolve()):
        raise InputError(
            f"{base} is part of a SavedModel. Give the folder that holds the versions, such as saved_models/orders."
        )
    if keep is not None and keep < 2:
        raise InputError("keep must be 2 or more, so that a running server has a version until it loads the new one.")
    base.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=base) as staging:
        copy = shutil.copytree(saved_model, Path(staging) / "model")
        try:
            Graph(copy).warm_up()
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(saved_model))) from None
        sync(copy)
        published = _take_next_number(copy, base)
        whole = [folder for folder in versions(base).values() if (folder / "saved_model.pb").exists()]
        for old in whole[:-keep] if keep else ():
            with suppress(FileNotFoundError):  # another export was first
                old.rename(Path(staging) / old.name)
    return published


def _take_next_number(copy: Path, base: Path) -> Path:
    while True:
        try:
            return copy.rename(base / str(max(versions(base), default=0) + 1))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # else another export took the number
                raise
