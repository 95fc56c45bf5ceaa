"""Where a run shows what it is doing: TensorBoard, and progress on standard error."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from textwrap import indent
from typing import Any
from uuid import uuid4

import numpy as np
import tensorflow as tf
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from tensorboard.plugins.hparams.summary_v2 import hparams

from tfrec_debias.evaluation.report.verdict import headline, in_words
from tfrec_debias.evaluation.trend import date_of, key_figures, step_of

Values = Mapping[str, float | np.ndarray | None]
_SUMMARY, _TRAINING = "summary", "training"
_RATE = "Learning the rate from the labelled rows"
_PURPOSES = {
    "propensity": "Learning each row's chance of having a label",
    "exposure": "Learning each row's chance of being shown",
    "shown": "Learning each row's chance of being shown",
    "ctr": "Learning the click rate",
    "ctr student": "Learning the click rate",
    "region": "Learning where no row has a label",
    "value": "Learning the value of a conversion",
    "distilled": "Merging the networks into one",
    "student": "Extending the rate to the rows without a label, with bounds",
}


class Monitor:
    """Writes TensorBoard's runs under `folder`, if there is one. `callbacks` are the user's own.

    With `details`, it gives a line to every network, and not only to each kind of stage.
    """

    def __init__(
        self, folder: Path | None = None, *, verbose: bool = True, details: bool = False, callbacks: Sequence[Any] = ()
    ) -> None:
        self._folder, self._details, self.callbacks, self._doing = folder, details, callbacks, ""
        self._console = Console(
            stderr=True, quiet=not verbose, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._writers: dict[str, tf.summary.SummaryWriter] = {}

    def say(self, message: str) -> None:
        self._doing = ""
        self._console.print(message)

    def begin(self, stage: str, *, refit: bool) -> None:
        """Says what the stage with this name is for, unless the one before it did the same."""
        again = "Learning again from all rows, the latest included"
        purpose = again if refit and stage not in ("ctr", "shown") else _PURPOSES.get(stage, _RATE)
        if purpose != self._doing:
            self.say(f"  {purpose}")
        self._doing = purpose

    def detail(self, message: str) -> None:
        if self._details:
            self._console.print(message)

    def record(self, run: str, values: Values, step: int = 0) -> None:
        """The last part of `run` names a stage, whose tags form a section of the run that the other parts name."""
        scope, _, stage = run.rpartition("/")
        self._write(scope or _TRAINING, {f"{stage}/{tag}": value for tag, value in values.items()}, step)

    def _write(self, run: str, values: Values, step: int) -> None:
        """An array becomes a histogram."""
        if self._folder is None:
            return
        with self._writer(self._folder, run).as_default(step):
            for tag, value in values.items():
                if isinstance(value, np.ndarray):
                    tf.summary.histogram(tag, value[:: len(value) // 100_000 + 1])
                elif value is not None:
                    tf.summary.scalar(tag, value)

    def summarize(self, hyperparameters: Mapping[str, bool | int | float | str], metrics: dict[str, Any]) -> None:
        """Gives the job its verdict, its key figures at the step of its date, and a row of hyperparameters."""
        if self._folder is not None:
            step, verdict = step_of(date_of(metrics) or date.today()), metrics["verdict"]
            # Indented, the text is a block of code, in which a feature's name cannot become Markdown.
            words = indent("\n".join([headline(verdict), *map(in_words, verdict["reasons"])]), "    ")
            with self._writer(self._folder, _SUMMARY).as_default(step):
                tf.summary.text("verdict", words)
                hparams(hyperparameters, trial_id=str(uuid4()))  # or runs on other data would be averaged into one row
            self._write(_SUMMARY, key_figures(metrics), step)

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
