"""Keeps batches cheap: their memory is reused, and they fit the CPU's cache."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for them


def reuse_freed_memory() -> None:
    """Otherwise every large tensor goes back to the kernel, and the page faults outweigh the arithmetic.

    On Python 3.11 the first tf.data iterator sets the mmap threshold to 128 kB, so this must come after it.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_MMAP_THRESHOLD, 32 << 20), (_TRIM_THRESHOLD, 256 << 20)):
            ctypes.CDLL(None).mallopt(option, size)


def scoring_rows(features: int) -> int:
    """How many rows of that many features to score at once."""
    return 1024 if features > 128 else 4096
