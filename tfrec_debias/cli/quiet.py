"""Keeps TensorFlow's start-up notices off standard error. It prints them before it reads any of its settings."""

import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from tempfile import TemporaryFile
from types import ModuleType
from typing import Any

_NOTICE = re.compile(rb"^(WARNING: All log messages before absl|I\d{4} ).*\n", re.MULTILINE)


class QuietImport:
    """An entry for `sys.meta_path`, so that a command still imports TensorFlow only once it needs it."""

    @staticmethod
    def find_spec(name: str, *_: Any) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "tensorflow" else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        """The notices come from C++, past `sys.stderr`. All other output is passed on."""
        with TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as console:
            sys.stderr.flush()
            os.dup2(held.fileno(), 2)
            try:
                super().exec_module(module)
            finally:
                sys.stderr.flush()
                os.dup2(console.fileno(), 2)
                held.seek(0)
                console.write(_NOTICE.sub(b"", held.read()))
