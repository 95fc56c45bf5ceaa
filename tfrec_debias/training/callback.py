"""The Keras callback of a stage: it validates, reports, stops, and saves."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfrec_debias._keras import keras
from tfrec_debias._memory import reuse_freed_memory
from tfrec_debias.errors import TrainingError
from tfrec_debias.evaluation.metrics import Metrics
from tfrec_debias.training.cluster import Cluster
from tfrec_debias.training.monitor import Values
from tfrec_debias.training.prediction import run_in_batches
from tfrec_debias.training.stage import Stage
from tfrec_debias.training.stage_model import copy_weights

_CLEARLY = 2.0  # standard errors of the paired difference in validation loss
_REPORT_STEPS, _FEWEST_POINTS, _FEW_LABELS = 16, 8, 30


@dataclass
class Progress:
    """How far a stage has come: with the weights and the optimizers, all that a checkpoint needs."""

    step: int = 0
    kept_epoch: int = 0
    finished: bool = False
    curve: list[Metrics] = field(default_factory=list)
    kept_losses: np.ndarray = field(default_factory=lambda: np.zeros(0))
    is_resumed: bool = False

    def facts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("step", "kept_epoch", "finished", "curve")}


@dataclass(frozen=True)
class Plan:
    rows: np.ndarray
    validation: np.ndarray
    steps: int  # of an epoch
    epochs: int
    patience: int | None  # None for a fixed length


@dataclass(eq=False)
class StageCallback(keras.callbacks.Callback):
    """Copies the weights worth keeping into `network`, and calls `save` every so many seconds.

    Attributes:
        signals: The signals that have come. It saves and stops as soon as any worker has one.
        is_interrupted: Whether that has happened.
    """

    stage: Stage
    plan: Plan
    progress: Progress
    network: keras.Model
    record: Callable[[str, Values, int], None]
    show: Callable[[int, str], None]
    save: Callable[[], None]
    save_seconds: float
    signals: list[int]
    cluster: Cluster
    is_interrupted: bool = False

    def __post_init__(self) -> None:
        super().__init__()
        self._supports_tf_logs = True  # spares converting the logs of every step
        self._saved = time.monotonic()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        reuse_freed_memory()
        self._started, self._validation = time.perf_counter(), dict[str, Any]()

    def on_train_batch_end(self, batch: int, tensors: dict[str, Any]) -> None:
        epoch, step = divmod(self.progress.step, self.plan.steps)
        self.progress.step += 1
        is_last = step + 1 == self.plan.steps
        if is_last or not (step + 1) % _REPORT_STEPS:
            rate = (batch + 1) * len(self.plan.rows) / self.plan.steps / (time.perf_counter() - self._started)
            self.show(step + 1, f"epoch {epoch + 1}, {rate:,.0f} rows/s")
            self.record(self.stage.label, self._losses(tensors) | {"rows_per_second": rate}, self.progress.step)
        elif (stride := self.plan.steps // _FEWEST_POINTS or 1) < _REPORT_STEPS and not (step + 1) % stride:
            self.record(self.stage.label, self._losses(tensors), self.progress.step)
        if is_last:
            self._end_epoch(epoch + 1)
        is_due = bool(self.signals) or time.monotonic() - self._saved >= self.save_seconds
        if not self.progress.finished and self.cluster.anyone(is_due):
            self.save()
            self._saved, self.is_interrupted = time.monotonic(), self.cluster.anyone(bool(self.signals))
        if self.progress.finished or self.is_interrupted:
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        """The user's callbacks come after this one, and read the same `logs`."""
        logs |= {"val_" + name.replace("log_loss", "loss"): value for name, value in self._validation.items()}

    def on_train_end(self, logs: Any = None) -> None:
        """A user's callback may have stopped the stage, even in the middle of an epoch."""
        if self.model.stop_training and not (self.progress.finished or self.is_interrupted):
            if self.progress.step % self.plan.steps:
                self._losses(logs)
                self._end_epoch(self.progress.step // self.plan.steps + 1)
            self.progress.finished = True
        if self.progress.finished and self.progress.curve:
            kept = self.progress.kept_epoch
            mark = {"kept/epoch": kept, "kept/log_loss": float(self.progress.kept_losses.mean())}
            self.record(self.stage.label, mark, min(kept * self.plan.steps, self.progress.step))

    def _losses(self, tensors: dict[str, Any]) -> dict[str, float]:
        losses = {name: float(value) for name, value in tensors.items() if name.startswith("loss/")}
        for name, value in losses.items():
            if not math.isfinite(value):
                raise TrainingError(
                    f"The loss term {name.removeprefix('loss/')!r} of the stage {self.stage.label!r} became {value}. "
                    "Lower training.learning_rate, or check the row weights for extreme values."
                )
        return losses

    def _end_epoch(self, epoch: int) -> None:
        stage, plan, progress, losses = self.stage, self.plan, self.progress, np.zeros(0)
        if stage.validator and len(plan.validation):
            losses, metrics = stage.validator(
                run_in_batches(self.model.rate, stage.cache, plan.validation), plan.validation
            )
            progress.curve.append(metrics)
            self._validation = {name: value for name, value in metrics.items() if value is not None}
            self.record(stage.label, {f"validation/{name}": value for name, value in metrics.items()}, progress.step)
        is_kept = plan.patience is None or not progress.kept_epoch
        if plan.patience and progress.kept_epoch:
            change = losses - progress.kept_losses
            noise = _CLEARLY * change.std() / math.sqrt(len(change))
            # A few labels would often prefer an overfitted epoch by chance, and so must be clear about it.
            is_kept = change.mean() < (-noise if self._has_few_labels() else 0)
            has_waited = epoch - progress.kept_epoch >= plan.patience
            progress.finished = bool(not is_kept and (change.mean() > noise or has_waited))
        if is_kept:
            progress.kept_epoch, progress.kept_losses = epoch, losses
            copy_weights(self.model.network, self.network)
        progress.finished = self.cluster.anyone(progress.finished or epoch == plan.epochs)

    def _has_few_labels(self) -> bool:
        assert self.stage.validator
        positives = self.stage.validator.label[self.plan.validation].sum()
        return bool(min(positives, len(self.plan.validation) - positives) < _FEW_LABELS)
