"""The folder that a run writes, which never loses results that were there before."""

import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from tfrec_debias.errors import InputError

CONFIG, METRICS, SAVED_MODEL, TENSORBOARD, TABLES = (
    "config.yaml",
    "metrics.json",
    "saved_model",
    "tensorboard",
    "tables",
)
_MARKER = ".tfrec-debias-run"
_CONTENTS = (CONFIG, SAVED_MODEL, TENSORBOARD, TABLES, METRICS)  # metrics.json last: it marks a finished run


def side_table(run: Path, index: int) -> Path:
    return run / TABLES / f"{index}.parquet"


def write_metrics(run: Path, metrics: dict[str, Any]) -> None:
    (partial := run / ".metrics.json").write_text(json.dumps(metrics, indent=2, ensure_ascii=False) + "\n", "utf-8")
    partial.replace(run / METRICS)


@contextmanager
def claim(run: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yields where to write. Earlier results are replaced only once the new ones are whole."""
    if run.exists() and not (run / _MARKER).exists() and (run.is_file() or any(run.iterdir())):
        raise InputError(f"{run} exists and is not a run folder. Choose a new or an empty folder.")
    created = not run.exists()
    run.mkdir(parents=True, exist_ok=True)
    with (run / _MARKER).open("w") as marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another job is writing {run}. Wait for it, or choose another folder.") from None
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
