"""Where a run shows what it is doing: TensorBoard, and progress on standard error."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import tensorflow as tf
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from tensorboard.plugins.hparams.summary_v2 import hparams

Values = Mapping[str, float | np.ndarray | None]
_SUMMARY = "summary"


class Monitor:
    """Writes each stage as a TensorBoard run under `folder`, if there is one. `callbacks` are the user's own."""

    def __init__(self, folder: Path | None = None, *, verbose: bool = True, callbacks: Sequence[Any] = ()) -> None:
        self._folder, self.callbacks = folder, callbacks
        self._console = Console(
            stderr=True, quiet=not verbose, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._writers: dict[str, tf.summary.SummaryWriter] = {}

    def say(self, message: str) -> None:
        self._console.print(message)

    def record(self, run: str, values: Values, step: int = 0) -> None:
        """An array becomes a histogram."""
        if self._folder is None:
            return
        with self._writer(self._folder, run).as_default(step):
            for tag, value in values.items():
                if isinstance(value, np.ndarray):
                    tf.summary.histogram(tag, value[:: len(value) // 100_000 + 1])
                elif value is not None:
                    tf.summary.scalar(tag, value)

    def summarize(self, hyperparameters: Mapping[str, bool | int | float | str], figures: Values) -> None:
        """Gives the whole job one row in TensorBoard's table of hyperparameters."""
        if self._folder is not None:
            with self._writer(self._folder, _SUMMARY).as_default():
                hparams(hyperparameters, trial_id=str(uuid4()))  # or runs on other data would be averaged into one row
            self.record(_SUMMARY, figures)

    def _writer(self, folder: Path, run: str) -> tf.summary.SummaryWriter:
        if run not in self._writers:
            self._writers[run] = tf.summary.create_file_writer(str(folder / run), flush_millis=5000)
        return self._writers[run]

    @contextmanager
    def progress(self, label: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
        """Yields a function of (steps done, status). It moves a bar in a terminal."""
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[status]}"),
        )
        shown = self._console.is_terminal and not self._console.quiet
        with Progress(*columns, console=self._console, transient=True, disable=not shown) as bar:
            task = bar.add_task(f"  {label}", total=total, status="")
            yield lambda done, status: bar.update(task, completed=done, status=status)

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
