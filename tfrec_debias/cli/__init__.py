"""The command line: parse, call, print. Each command imports what it needs, so that --help is instant."""

import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from tfrec_debias.cli import deploying, explaining, scoring, training
from tfrec_debias.cli.quiet import QuietImport
from tfrec_debias.errors import DataWarning, InputError, TrainingError

app = typer.Typer(
    help="Debiased click and conversion prediction.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (training, scoring, explaining, deploying):
    app.add_typer(commands.app)


@contextmanager
def plain_messages() -> Iterator[None]:
    """For a script: a mistake ends it with one message and no traceback."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.meta_path.insert(0, QuietImport)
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
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that temporary files are deleted
    with plain_messages():
        app(prog_name="tfrec-debias")
