"""The folder of a comparison or a search, which continues only on the config and the data that it began with."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfrec_debias.config import Config
from tfrec_debias.data.files.writing import write_text
from tfrec_debias.errors import InputError
from tfrec_debias.storage import identity, run_folder
from tfrec_debias.storage.ownership import Record, any_of
from tfrec_debias.training.cluster import has_workers

BEST, METHODS_FILE, JSON, MARKDOWN = "best.yaml", "methods.yaml", "comparison.json", "comparison.md"
_IDENTITY = "study.json"
_SUMMARIES = {"tuning": any_of(BEST), "comparison": any_of(METHODS_FILE, JSON, MARKDOWN, run_folder.REPORT)}
_METHOD = r"[\w-]+-[0-9a-f]{10}"
_RESULTS = rf"seed-\d+/({_METHOD}\.(json|parquet)|test-rows\.parquet)|trials(/{_METHOD})?\.log"


@contextmanager
def claim(folder: Path, config: Config, kind: str, **other_settings: Any) -> Iterator[None]:
    if config.training.distribute != "single" and has_workers():
        raise InputError(f"A {kind} runs on one machine. Unset TF_CONFIG, or set training.distribute to single.")
    now = identity.describe(config, without=("method.", "training.seed")) | other_settings
    with run_folder.lock(folder, kind):
        record = Record(folder / _IDENTITY)
        if record.is_missing:  # format 1 kept none, and wrote a summary only after a result
            results = record.present(_RESULTS)
            record.adopt([*results, *record.present(_SUMMARIES[kind])] if results else [])
        record.settle()
        # A study that failed before its first result has nothing to protect.
        if record.own() and (changed := identity.changes(record.contents, now)):
            raise InputError(
                f"{folder} holds results from before a change in {', '.join(changed)}. Choose a new folder."
            )
        record.require_free(f"{_RESULTS}|{_SUMMARIES[kind]}")
        record.set_contents(now)
        with record.writing(_RESULTS):
            yield


def write_summary(folder: Path, name: str, text: str) -> None:
    record = Record(folder / _IDENTITY)
    record.require_free(any_of(name))
    with record.writing(any_of(name)):
        write_text(folder / name, text)
