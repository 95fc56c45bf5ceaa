"""Makes the C allocator keep the memory of one batch for the next."""

import ctypes
import platform
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for them


@cache
def reuse_freed_memory() -> None:
    """By default glibc hands every large tensor back to the kernel, and the page faults outweigh the arithmetic."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_MMAP_THRESHOLD, 32 << 20), (_TRIM_THRESHOLD, 256 << 20)):
            ctypes.CDLL(None).mallopt(option, size)
