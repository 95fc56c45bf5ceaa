"""The folder of a comparison or a search, which continues only on the config and the data that it began with."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfrec_debias.config import Config
from tfrec_debias.data.writing import write_text
from tfrec_debias.errors import InputError
from tfrec_debias.training.cluster import has_workers
from tfrec_debias.workflows import identity, run_folder

_IDENTITY = "study.json"


@contextmanager
def claim(folder: Path, config: Config, kind: str, **other_settings: Any) -> Iterator[None]:
    if config.training.distribute == "auto" and has_workers():
        raise InputError(f"A {kind} runs on one machine. Unset TF_CONFIG, or set training.distribute to single.")
    now = identity.describe(config, without=("method.", "training.seed")) | other_settings
    with run_folder.lock(folder, kind):
        if (folder / _IDENTITY).exists():
            changed = identity.changes(json.loads((folder / _IDENTITY).read_bytes()), now)
            # A study that failed before its first result has nothing to protect.
            if changed and any(path.is_file() and path.name != _IDENTITY for path in folder.rglob("[!.]*")):
                raise InputError(
                    f"{folder} holds results from before a change in {', '.join(changed)}. Choose a new folder."
                )
        write_text(folder / _IDENTITY, json.dumps(now, indent=2) + "\n")
        yield
