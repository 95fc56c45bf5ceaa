"""Adds a SavedModel to a TF Serving base path as its next version."""

import errno
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tensorflow as tf

from tfrec_debias.errors import InputError
from tfrec_debias.serving import warmup
from tfrec_debias.serving.graph import Graph


def versions(base: Path) -> list[Path]:
    """The version folders, oldest first."""
    return sorted((child for child in base.glob("*") if child.name.isdecimal()), key=lambda child: int(child.name))


def publish(saved_model: Path, base: Path) -> Path:
    """The server loads any folder named by a number, so the copy gets that name only once it is whole and checked."""
    if (base / "saved_model.pb").exists() or base.resolve().is_relative_to(saved_model.resolve()):
        raise InputError(
            f"{base} is part of a SavedModel. Give the folder that holds the versions, such as saved_models/orders."
        )
    base.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=base) as staging:
        copy = shutil.copytree(saved_model, Path(staging) / "model")
        graph = Graph(copy)
        try:
            finite = all(
                np.isfinite(output).all() for request in warmup.read(copy) for output in graph(request).values()
            )
        except tf.errors.OpError:
            finite = False
        if not finite:
            raise InputError(f"{saved_model} is damaged: it fails its own warm-up requests.")
        while True:
            target = base / str(max((int(version.name) for version in versions(base)), default=0) + 1)
            try:
                return copy.rename(target)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # else another export took the number
                    raise
