"""The folder that a run writes, which loses neither earlier results nor a user's files."""

import fcntl
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from tfrec_debias.config.paths import StorePath, location
from tfrec_debias.data.files.sources import list_files
from tfrec_debias.data.files.stores import mirror
from tfrec_debias.data.files.writing import sync, write_text
from tfrec_debias.errors import InputError, TrainingError
from tfrec_debias.serving.manifest import FORMAT, Versioned
from tfrec_debias.serving.versions import MODEL_FILES
from tfrec_debias.storage.destinations import require_no_input
from tfrec_debias.storage.identity import VERSION, Identity, changes
from tfrec_debias.storage.ownership import Record, any_of, remove_empty_folders

CONFIG, METRICS, REPORT, RUN = "config.yaml", "metrics.json", "report.html", "run.json"
SAVED_MODEL, TENSORBOARD, TABLES, WEIGHTS = "saved_model", "tensorboard", "tables", "weights"
CHECKPOINTS = "checkpoints"
_RESULTS = "|".join(
    [
        any_of(CONFIG, REPORT, METRICS),  # metrics.json is written last: it marks a finished run
        f"{SAVED_MODEL}/({MODEL_FILES})",
        rf"{TABLES}/\d\d?\.parquet",
        rf"{WEIGHTS}/[^/]+\.(npz|json)",
    ]
)
_STAGES = rf"{CHECKPOINTS}/(failed|(first|refit)/[^/]+\.npz(\.\d+)?)"
_CACHE, _CURVES = r"\.cache-\w{8}/.+", rf"{TENSORBOARD}/.+/events\.out\.tfevents\.[^/]+"
_WORK = f"{_STAGES}|{_CACHE}|{_CURVES}"
# A file or a link with the name of one of the run's folders is in the way too.
_NEEDED = f"{_RESULTS}|{_STAGES}|{any_of(SAVED_MODEL, TENSORBOARD, TABLES, WEIGHTS, CHECKPOINTS)}"
_FAILED = f"{CHECKPOINTS}/failed"  # lets a corrected config start anew without --overwrite
_NEXT, _READY = ".next", ".ready"  # a run that is to replace this one: in training, and while it moves in


class RunFile(Versioned):
    identity: Identity

    @classmethod
    def read(cls, run: Path) -> RunFile:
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


def input_files(run: Path) -> list[Path]:
    """The files of the tables that a run was trained on, as far as they are still there."""
    files: list[Path] = []
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError):
        data = yaml.safe_load((run / CONFIG).read_bytes())["data"]
        for value in [*data.values(), *(join["table"] for join in data["join"])]:
            with suppress(InputError, OSError):
                place = location(value) if isinstance(value, str) else Path()
                # Of a table in a store, only the file that is about to be replaced matters, and it has a copy.
                path = mirror(place) if isinstance(place, StorePath) else place
                files += list_files(path) if path.is_absolute() else []
    return files


@contextmanager
def saving(run: Path) -> Iterator[None]:
    """The results of a claimed run are written within this, and `write_metrics` ends them."""
    record = Record(run / RUN)
    record.require_free(_RESULTS)  # a file may have arrived during the training
    with record.writing(_RESULTS):
        yield


def write_metrics(run: Path, metrics: dict[str, Any]) -> None:
    for name in Record(run / RUN).present(_RESULTS):
        sync(run / name)
    write_text(run / METRICS, json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")


@contextmanager
def lock(folder: Path, kind: str) -> Iterator[None]:
    """Holds a folder that is new, empty or of this `kind`, for this job alone."""
    held = marker(folder, kind)
    if folder.exists() and not held.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not a {kind} folder. Choose a new or an empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with held.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another job is writing {folder}. Wait for it, or choose another folder.") from None
        yield


def marker(folder: Path, kind: str) -> Path:
    return folder / f".tfrec-debias-{kind}"


@contextmanager
def claim(
    run: Path, identity: Identity, *, overwrite: bool = False, resume: bool = False, inputs: Sequence[Path] = ()
) -> Iterator[Path | None]:
    """Yields where to write, or None to resume a finished run. Results are replaced only once new ones are whole."""
    created = not run.exists()
    with lock(run, "run"):
        _tidy(run)
        finished, target = (run / METRICS).exists(), in_progress(run)
        held, record = Record(run / RUN), Record(target / RUN)
        interrupted = bool(record.own(_STAGES))
        if resume and finished and not overwrite and not interrupted:
            _require_same(run, identity | {VERSION: RunFile.read(run).identity.get(VERSION)})
            yield None
            return
        failed = not finished and bool(record.own(_FAILED))
        if resume and interrupted:
            _require_same(target, identity)
        elif (finished or interrupted) and not (overwrite or failed):
            state = "already holds results." if finished else "holds an unfinished run, which --resume continues."
            raise InputError(f"{run} {state} Choose another folder, or ask to overwrite it (--overwrite).")
        held.require_free(_NEEDED)
        for name in held.own(_RESULTS):
            require_no_input(run / name, inputs, "a table of this run")
        record.remove(f"{_RESULTS}|{_FAILED}" if resume and interrupted else f"{_RESULTS}|{_WORK}")
        record.set_contents(RunFile(format=FORMAT, identity=identity).model_dump())
        try:
            with record.writing(_WORK):
                try:
                    yield target
                except InputError, TrainingError:
                    if record.present(_STAGES):
                        (target / _FAILED).touch()
                    raise
        except BaseException:
            # Curves may explain a failure, so they stay.
            if not record.present(_STAGES) and (finished or (created and not record.present(_CURVES))):
                _abandon(record)
            raise
        _tidy(run)


def in_progress(run: Path) -> Path:
    """Where a job that holds the folder writes."""
    return run / _NEXT if (run / METRICS).exists() else run


def _require_same(run: Path, identity: Identity) -> None:
    stored = RunFile.read(run)
    if stored.format == 1:  # its checkpoints still fit, though the release and a default have changed
        stored.identity |= {key: identity.get(key) for key in (VERSION, "features.max_list_length")}
    if changed := changes(stored.identity, identity):
        raise InputError(
            f"{run} cannot be resumed after a change in {', '.join(changed)}. "
            "Undo that, or start anew: in another folder, or with --overwrite and without --resume."
        )


def _tidy(run: Path) -> None:
    """Moves a finished replacement in, and deletes what is no longer needed. Any step may be cut off and repeated."""
    held, replacement, ready = (Record(folder / RUN) for folder in (run, run / _NEXT, run / _READY))
    for record in (held, replacement):
        if record.is_missing:
            record.adopt(_written_by_format_1(record))
        record.settle()
        record.remove(_CACHE)
    if (run / _NEXT / METRICS).exists():
        held.require_free(_NEEDED)
        replacement.remove(_STAGES)
        for pattern in (any_of(METRICS), f"{_RESULTS}|{_WORK}"):
            held.remove(pattern)
        replacement.folder.rename(ready.folder)
    if ready.folder.exists():
        for name in sorted(ready.present(".*"), key=lambda name: (name != RUN, name == METRICS)):
            (run / name).parent.mkdir(parents=True, exist_ok=True)
            (ready.folder / name).rename(run / name)
        remove_empty_folders(ready.folder)
    if held.own(any_of(METRICS)):
        held.remove(_STAGES)


def _abandon(record: Record) -> None:
    record.remove()
    for file in (record.file, marker(record.folder, "run")):
        file.unlink(missing_ok=True)
    remove_empty_folders(record.folder)


def _written_by_format_1(record: Record) -> list[str]:
    """It kept no record, so its files are told by their names, and by how far the run had come."""
    run, names = record.folder, record.present(_WORK)
    listing = f"{WEIGHTS}/stages.json"
    if not record.present(f"{any_of(METRICS, listing)}|{SAVED_MODEL}/({MODEL_FILES})"):
        return names
    names += record.present(f"{SAVED_MODEL}/({MODEL_FILES})")
    joins = record.contents.get("identity", {}).get("data.join", [])
    names += [METRICS, REPORT, listing, *(f"{TABLES}/{index}.parquet" for index in range(len(joins)))]
    with suppress(OSError, ValueError):
        stages = json.loads((run / listing).read_bytes())
        names += [f"{WEIGHTS}/{name}" for name in ("features.json", "rates.npz", *stages)]
    with suppress(OSError, ValueError, yaml.YAMLError):
        text = (run / CONFIG).read_text("utf-8")
        if text == yaml.safe_dump(yaml.safe_load(text), sort_keys=False, allow_unicode=True):  # else it was edited
            names.append(CONFIG)
    return names
