"""The errors that reach users as one message."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in a config, a table or an argument. The message names the cause and the fix."""


class UnsuitableMethodError(InputError):
    """The table is fine, but not for this method."""


class TrainingError(RuntimeError):
    """Training or export produced a model that must not be used."""


class ServerError(OSError):
    """A model server refused a request, or could not be reached. `code` is gRPC's name for it, such as NOT_FOUND."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class DataWarning(UserWarning):
    """Rows that were reinterpreted, or that look unlike those of training."""


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `name`, or else lists the choices."""
    choices = list(choices)
    if nearest := get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    more = ", ..." if len(choices) > 20 else ""
    return f"Choose from: {', '.join(choices[:20])}{more}."
