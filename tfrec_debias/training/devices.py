"""How TensorFlow uses a GPU, and how a run names its devices."""

import os
from collections import Counter
from pathlib import Path

import tensorflow as tf

from tfrec_debias._memory import share_gpu_memory

_DRIVER = Path("/dev/nvidiactl")


def prepare_gpus() -> None:
    """Makes a GPU compute what a CPU does, and leave room for other processes. It holds for the whole process."""
    share_gpu_memory()
    # Each replica adds up the gradients of a repeated id by itself. In different orders, their tables would drift.
    os.environ.setdefault("TF_USE_DETERMINISTIC_SEGMENT_REDUCTIONS", "1")
    # TF32 keeps 10 bits of each factor, which moves a rate by as much as the export's check allows.
    tf.config.experimental.enable_tensor_float_32_execution(False)


def describe_devices(count: int) -> str:
    """Names the first `count` devices of this machine, as in "2 x NVIDIA A100"."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU")[:count])
    names = Counter([each.get("device_name", "GPU") for each in details] or ["CPU"] * count)
    return " and ".join(name if number == 1 else f"{number} x {name}" for name, number in names.items())


def unused_gpu() -> str | None:
    """Returns a note if the machine has a GPU that TensorFlow cannot see. The commands hide TensorFlow's own."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or not _DRIVER.exists() or tf.config.list_physical_devices("GPU"):
        return None
    return (
        "This machine has an NVIDIA driver, but TensorFlow finds no GPU. Install the extra `gpu`, which brings the "
        "CUDA libraries. With TF_CPP_MIN_LOG_LEVEL=0, TensorFlow says what it lacks."
    )
