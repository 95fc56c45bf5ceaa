"""What one check of a run has found."""

from typing import NamedTuple

EFFECTS = STOP, LIMIT, PASS, NOTE = "stop", "limit", "pass", "note"
"""The weightiest first. Only evidence of a fault stops a model; a lack of evidence is a limit."""


class Reason(NamedTuple):
    """`summary` is one sentence that needs no statistics, and `detail` gives the figures and the remedy."""

    check: str
    effect: str
    summary: str
    detail: str
