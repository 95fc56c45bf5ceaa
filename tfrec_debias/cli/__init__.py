"""The command line: parse, call, print. Each command imports what it needs, so that --help is instant."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tfrec_debias.cli.commands import app
from tfrec_debias.errors import DataWarning, InputError, TrainingError


@contextmanager
def plain_messages() -> Iterator[None]:
    """For a script: a mistake ends it with one message and no traceback."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.formatwarning = lambda message, category, *_, **__: (
        f"{'Note' if category is DataWarning else category.__name__}: {message}\n"
    )
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for ASCII locales
    try:
        yield
    except (InputError, TrainingError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, TrainingError) else 2)


def main() -> None:
    with plain_messages():
        app(prog_name="tfrec-debias")
