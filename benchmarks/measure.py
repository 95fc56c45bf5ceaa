"""Time and peak memory, each measurement in a process of its own.

Memory leaves out the mapped pages of files, since the system takes those back at will.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def _peak_gb(process_id: int, is_done) -> float:
    peak = 0
    while not is_done():
        lines = Path(f"/proc/{process_id}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
        time.sleep(0.02)
    return peak / 1e6


def alone(function, *arguments):
    """The function's result, and the peak GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process_id, result = process.submit(os.getpid).result(), process.submit(function, *arguments)
        peak = _peak_gb(process_id, result.done)
        return result.result(), peak


def command(*arguments, exit_code: int = 0) -> tuple[float, float]:
    """The seconds and the peak GB of a command of this package."""
    started, call = time.perf_counter(), [sys.executable, "-m", "tfrec_debias.cli", *map(str, arguments)]
    with subprocess.Popen(call, stdout=subprocess.DEVNULL) as process:
        peak = _peak_gb(process.pid, lambda: process.poll() is not None)
    if process.returncode != exit_code:
        raise subprocess.CalledProcessError(process.returncode, call)
    return time.perf_counter() - started, peak
