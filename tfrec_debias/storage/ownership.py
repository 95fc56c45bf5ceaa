"""The record of the files that the package wrote into a folder, which are the only ones that it may replace."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tfrec_debias.data.files.writing import write_text
from tfrec_debias.errors import InputError

_KEY, _DIGESTED_BYTES = "written", 1 << 20
ANY = ".*"


class Record:
    """Kept in a JSON `file` of the folder, beside that file's other keys. Only the job with the lock may use it.

    A pattern is a regular expression for whole names, which are relative to the folder. A recorded file that has
    changed since counts as the user's.
    """

    def __init__(self, file: Path) -> None:
        self.file, self.folder = file, file.parent

    @property
    def is_missing(self) -> bool:
        """Whether the file is there without a record, as format 1 left it."""
        return self.file.is_file() and _KEY not in self._read()

    @property
    def contents(self) -> dict[str, Any]:
        """The file's other keys."""
        return {key: value for key, value in self._read().items() if key != _KEY}

    def set_contents(self, contents: dict[str, Any]) -> None:
        self._write(contents, self._state())

    def own(self, pattern: str = ANY) -> list[str]:
        files = self._state()["files"]
        return [name for name in self.present(pattern) if name in files and files[name] == self._digest(name)]

    def others(self, pattern: str) -> list[str]:
        return sorted({*self.present(pattern)} - {*self.own(pattern)})

    def present(self, pattern: str) -> list[str]:
        """A link counts as a file, and is not followed."""
        names = []
        for parent, folders, files in os.walk(self.folder):
            links = [name for name in folders if Path(parent, name).is_symlink()]
            names += [Path(parent, name).relative_to(self.folder).as_posix() for name in files + links]
        return sorted(name for name in names if re.fullmatch(pattern, name))

    def require_free(self, pattern: str) -> None:
        if others := self.others(pattern):
            raise InputError(
                f"{self.folder / others[0]} is in the way, and tfrec-debias did not write it as it is now. "
                "Move it elsewhere, or choose another folder."
            )

    @contextmanager
    def writing(self, pattern: str) -> Iterator[None]:
        """Records the files of this pattern that appear meanwhile. If the job is killed, the next `settle` does."""
        state = self._state()
        state["begun"][pattern] = self.others(pattern)
        self._write(self.contents, state)
        try:
            yield
        finally:
            with suppress(OSError):  # a full disk leaves it to the next job too
                self.settle(pattern)

    def settle(self, *patterns: str) -> None:
        """Ends the writing of these patterns, or of all that have begun."""
        begun = self._state()["begun"]
        for pattern in patterns or begun:
            self.adopt({*self.present(pattern)} - {*begun[pattern]}, ended=pattern)

    def adopt(self, names: Iterable[str], *, ended: str | None = None) -> None:
        state = self._state()
        files = {name: digest for name, digest in state["files"].items() if (self.folder / name).exists()}
        state["files"] = files | {name: digest for name in sorted(names) if (digest := self._digest(name))}
        state["begun"].pop(ended, None)
        self._write(self.contents, state)

    def remove(self, pattern: str = ANY) -> None:
        """Deletes the package's own files, and the folders that are then empty."""
        if names := self.own(pattern):
            for name in names:
                (self.folder / name).unlink()
            for top in {name.partition("/")[0] for name in names}:
                remove_empty_folders(self.folder / top)
            self.adopt([])

    def _digest(self, name: str) -> str | None:
        """The size and the start are enough to tell an edit or another file, and cost little for large weights."""
        if (path := self.folder / name).is_symlink() or not path.is_file():
            return None
        with path.open("rb") as file:
            return f"{path.stat().st_size} {hashlib.sha256(file.read(_DIGESTED_BYTES)).hexdigest()[:16]}"

    def _state(self) -> dict[str, Any]:
        return self._read().get(_KEY, {"files": {}, "begun": {}})

    def _read(self) -> dict[str, Any]:
        try:
            stored = json.loads(self.file.read_bytes())
        except FileNotFoundError, ValueError:
            return {}
        return stored if isinstance(stored, dict) else {}

    def _write(self, contents: dict[str, Any], state: dict[str, Any]) -> None:
        write_text(self.file, json.dumps({**contents, _KEY: state}, indent=2) + "\n")


def remove_empty_folders(top: Path) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        with suppress(OSError):
            Path(folder).rmdir()


def any_of(*names: str) -> str:
    """The pattern of exactly these names."""
    return "|".join(map(re.escape, names))
