"""Time and peak memory, each measurement in a process of its own."""

import multiprocessing
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def _with_peak(function, *arguments):
    return function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def alone(function, *arguments):
    """The function's result, and the peak GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_with_peak, function, *arguments).result()


def command(*arguments, exit_code: int = 0) -> tuple[float, float]:
    """The seconds and peak GB of a command. Mapped pages of files are left out: the system takes them back at will."""
    started, peak = time.perf_counter(), 0
    call = [sys.executable, "-m", "tfrec_debias.cli", *map(str, arguments)]
    with subprocess.Popen(call, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
            time.sleep(0.02)
    if process.returncode != exit_code:
        raise subprocess.CalledProcessError(process.returncode, call)
    return time.perf_counter() - started, peak / 1e6
