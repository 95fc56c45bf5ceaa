"""TensorFlow's errors as sentences that name the cause and the fix."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from tfrec_debias.errors import first_line

_NO_ROOM = "|".join(os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
_NO_ROOM += r"|\d+ requested and \d+ written"  # NumPy's way to say it


def cause(error: BaseException) -> str:
    """Returns the line that says what went wrong. TensorFlow puts a heading and a stack trace before it."""
    if not isinstance(error, tf.errors.OpError):
        return first_line(error)
    lines = (re.sub(r"\{\{.*?\}\}|\[Op:.*|^\s*\(\d+\) [A-Z_]+:", "", line) for line in error.message.splitlines())
    framing = r"\s*$|Graph execution error|Detected at node|Node: |\d+ root error|\s+File \"|\s{4}|\s*\[\[|<stack"
    return next((line.strip() for line in lines if not re.match(framing, line)), type(error).__name__)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raises an OSError for a full disk or a full memory, which TensorFlow reports alike."""
    try:
        yield
    except (tf.errors.OpError, OSError, MemoryError) as error:
        if isinstance(error, _Explained):
            raise
        if re.search(_NO_ROOM, str(error)):
            fix = "Free some space, or choose a folder on another disk."
            raise _Explained(f"The disk has no room left: {cause(error).rstrip('.')}. {fix}") from None
        if isinstance(error, tf.errors.ResourceExhaustedError | MemoryError):
            fix = "Use more memory, smaller batches, or fewer ids through features.hashed or backbone.embedding_dim."
            raise _Explained(f"Out of memory: {cause(error).rstrip('.') or 'an allocation failed'}. {fix}") from None
        raise


class _Explained(OSError):
    pass
