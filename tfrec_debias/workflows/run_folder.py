"""The folder that a run writes, which never loses results that were there before."""

import fcntl
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfrec_debias.data.writing import sync, write_text
from tfrec_debias.errors import InputError, TrainingError
from tfrec_debias.serving.manifest import FORMAT, Versioned
from tfrec_debias.workflows.identity import VERSION, Identity, changes

CONFIG, METRICS, REPORT, RUN = "config.yaml", "metrics.json", "report.html", "run.json"
SAVED_MODEL, TENSORBOARD, TABLES, WEIGHTS = "saved_model", "tensorboard", "tables", "weights"
CHECKPOINTS = "checkpoints"
_RESULTS = (CONFIG, SAVED_MODEL, TABLES, WEIGHTS, REPORT, METRICS)  # metrics.json last: it marks a finished run
_CONTENTS = (RUN, CHECKPOINTS, TENSORBOARD, *_RESULTS)
_FAILED = f"{CHECKPOINTS}/failed"  # lets a corrected config start anew without --overwrite
_NEXT, _READY = ".next", ".ready"  # a run that is to replace this one: in training, and while it moves in


class RunFile(Versioned):
    identity: Identity

    @classmethod
    def read(cls, run: Path) -> "RunFile":
        if not (run / RUN).is_file():
            raise InputError(f"{run} has no {RUN}, so it cannot be continued. Train it anew.")
        return cls.parse((run / RUN).read_bytes(), run / RUN)


def side_table(run: Path, index: int) -> Path:
    return run / TABLES / f"{index}.parquet"


def read_metrics(run: Path) -> dict[str, Any]:
    try:
        return json.loads((run / METRICS).read_bytes())
    except ValueError as error:
        raise InputError(f"{run / METRICS} is damaged: {error}") from None


def write_metrics(run: Path, metrics: dict[str, Any]) -> None:
    for name in _RESULTS:
        sync(run / name)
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
def claim(run: Path, identity: Identity, *, overwrite: bool = False, resume: bool = False) -> Iterator[Path | None]:
    """Yields where to write, or None to resume a finished run. Results are replaced only once new ones are whole."""
    created = not run.exists()
    with lock(run, "run"):
        _tidy(run)
        finished = (run / METRICS).exists()
        target = in_progress(run)
        interrupted = (target / CHECKPOINTS).exists()
        if resume and finished and not overwrite and not interrupted:
            _require_same(run, identity | {VERSION: RunFile.read(run).identity.get(VERSION)})
            yield None
            return
        if resume and interrupted:
            _require_same(target, identity)
        elif overwrite or not (finished or interrupted) or (not finished and (target / _FAILED).exists()):
            _remove(target, _CONTENTS)
            write_text(target / RUN, RunFile(format=FORMAT, identity=identity).model_dump_json(indent=2))
        else:
            held = "already holds results." if finished else "holds an unfinished run, which --resume continues."
            raise InputError(f"{run} {held} Choose another folder, or ask to overwrite it (--overwrite).")
        _remove(target, [*_RESULTS, _FAILED])
        try:
            yield target
        except BaseException as error:
            if isinstance(error, InputError | TrainingError) and (target / CHECKPOINTS).exists():
                (target / _FAILED).touch()
            # Curves may explain a failure, so they stay.
            if not (target / CHECKPOINTS).exists() and (finished or (created and not (run / TENSORBOARD).exists())):
                shutil.rmtree(target)
            raise
        _tidy(run)


def in_progress(run: Path) -> Path:
    """Where a job that holds the folder writes."""
    return run / _NEXT if (run / METRICS).exists() else run


def _require_same(run: Path, identity: Identity) -> None:
    if changed := changes(RunFile.read(run).identity, identity):
        raise InputError(
            f"{run} cannot be resumed after a change in {', '.join(changed)}. "
            "Undo that, or start anew: in another folder, or with --overwrite and without --resume."
        )


def _tidy(run: Path) -> None:
    """Moves a finished replacement in, and deletes what is no longer needed. Any step may be cut off and repeated."""
    if (run / _NEXT / METRICS).exists():
        _remove(run, _CONTENTS)
        (run / _NEXT).rename(run / _READY)
    for name in _CONTENTS:
        if (run / _READY / name).exists():
            (run / _READY / name).rename(run / name)
    leftovers = [path.relative_to(run) for folder in (run, run / _NEXT) for path in folder.glob(".cache-*")]
    _remove(run, [*leftovers, _READY])
    if (run / METRICS).exists():
        _remove(run, [CHECKPOINTS])


def _remove(folder: Path, names: Sequence[str | Path]) -> None:
    for path in (folder / name for name in reversed(names)):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
