"""The folder that a run writes, which never loses results that were there before."""

import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from tfrec_debias.data.writing import write_text
from tfrec_debias.errors import InputError

CONFIG, METRICS, SAVED_MODEL, TENSORBOARD, TABLES = (
    "config.yaml",
    "metrics.json",
    "saved_model",
    "tensorboard",
    "tables",
)
_CONTENTS = (CONFIG, SAVED_MODEL, TENSORBOARD, TABLES, METRICS)  # metrics.json last: it marks a finished run


def side_table(run: Path, index: int) -> Path:
    return run / TABLES / f"{index}.parquet"


def write_metrics(run: Path, metrics: dict[str, Any]) -> None:
    write_text(run / METRICS, json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")


@contextmanager
def lock(folder: Path, kind: str) -> Iterator[None]:
    """Holds a folder that is new, empty or of this `kind`, for this job alone."""
    marker = folder / f".tfrec-debias-{kind}"
    if folder.exists() and not marker.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not a {kind} folder. Choose a new or an empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with marker.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another job is writing {folder}. Wait for it, or choose another folder.") from None
        yield


@contextmanager
def claim(run: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yields where to write. Earlier results are replaced only once the new ones are whole."""
    created = not run.exists()
    with lock(run, "run"):
        finished = (run / METRICS).exists()
        if finished and not overwrite:
            raise InputError(
                f"{run} already holds results. Choose another folder, or ask to overwrite it (--overwrite)."
            )
        for leftover in [*run.glob(".cache-*"), *run.glob(".next-*")]:
            shutil.rmtree(leftover)
        target = Path(mkdtemp(prefix=".next-", dir=run)) if finished else run
        _clear(target)
        try:
            yield target
        except BaseException:
            if finished:
                shutil.rmtree(target)
            elif created and not (run / TENSORBOARD).exists():  # curves may explain a failure, so they stay
                shutil.rmtree(run)
            raise
        if finished:
            _clear(run)
            for name in _CONTENTS:
                if (target / name).exists():
                    (target / name).rename(run / name)
            shutil.rmtree(target)


def _clear(run: Path) -> None:
    for path in (run / name for name in reversed(_CONTENTS)):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
