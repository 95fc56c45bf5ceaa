"""How memory is used: freed blocks are kept, a GPU is shared, and a batch fits the CPU's cache."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for them


def reuse_freed_memory() -> None:
    """Makes glibc keep freed memory for the whole process, which spares each large tensor its page faults.

    The first tf.data iterator may set the mmap threshold to 128 kB, so this must come after it.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_MMAP_THRESHOLD, 32 << 20), (_TRIM_THRESHOLD, 256 << 20)):
            ctypes.CDLL(None).mallopt(option, size)


def share_gpu_memory() -> None:
    """Makes TensorFlow take a GPU's memory as it needs it, and not all at once. This must precede its first op."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def scoring_rows(features: int) -> int:
    """Returns how many rows to score at once, for a model with that many features."""
    return 1024 if features > 128 else 4096
