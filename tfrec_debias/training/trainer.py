"""The one training loop."""

import math
import time
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import keras
from tfrec_debias._memory import reuse_freed_memory
from tfrec_debias.config import Config
from tfrec_debias.errors import TrainingError
from tfrec_debias.evaluation.metrics import Metrics
from tfrec_debias.features.cache import Cache, signature, spread_evenly
from tfrec_debias.training.monitor import Monitor, Values
from tfrec_debias.training.stage import Stage
from tfrec_debias.training.stage_model import StageModel, copy_weights

_JUDGED_ROWS = 200_000
_CLEARLY_WORSE = 2.0  # standard errors of the paired difference in validation loss
_FEWEST_STEPS = 16
_REPORT_STEPS = 16
_EAGER_ROWS = 12_000  # for fewer, tracing a graph costs more than it saves


class Trainer:
    """Runs stages through Keras fit.

    At first it holds out the validation rows and stops each stage by them. After `begin_refit`, a
    stage learns from all its rows, for as many epochs as were best the first time.
    """

    def __init__(self, config: Config, validation: np.ndarray, monitor: Monitor, scope: str = "") -> None:
        self.held_out, self.monitor = validation, monitor
        self.best_epochs: dict[str, int] = {}
        self.curves: dict[str, list[Metrics]] = {}  # by stage: the validation metrics of each epoch
        self._config, self._scope, self._prefix = config, scope, ""
        self._models: dict[tuple[Any, ...], StageModel] = {}

    def begin_refit(self) -> None:
        self.held_out, self._prefix = np.zeros_like(self.held_out), "refit/"

    def record(self, run: str, values: Values, step: int = 0) -> None:
        self.monitor.record(self._scope + self._prefix + run, values, step)

    def report(self, run: str, rows: int, result: str, started: float) -> None:
        self.monitor.say(f"  {self._prefix}{run}: {rows:,} rows, {result}, {time.perf_counter() - started:.1f} s")

    def fit(self, stage: Stage) -> keras.Model:
        """A new network, with the weights of its best epoch."""
        training, started = self._config.training, time.perf_counter()
        rows = np.flatnonzero(stage.rows & ~self.held_out)
        labelled = stage.judge.rows & (stage.judge.weight > 0) if stage.judge else np.zeros_like(stage.rows)
        judged = spread_evenly(labelled & self.held_out, _JUDGED_ROWS)
        rates = {**self._config.rates(int(labelled.sum())), **stage.overrides}
        precision = 0 if training.optimizer == "adamw" else rates["weight_decay"] * labelled.sum()
        steps = _steps_per_epoch(len(rows), training.batch_size, self._config.backbone.epoch_steps)
        if stage.batch_labels and not training.batch_size:
            steps = min(steps, max(int(labelled[rows].sum()) // stage.batch_labels, _FEWEST_STEPS))
        epochs = stage.epochs or self.best_epochs.get(stage.name) or (None if len(judged) else 1)

        seed = zlib.crc32(f"{training.seed} {stage.label}".encode()) >> 1
        network = stage.network(seed)
        if (key := (stage.name, *stage.overrides.items())) not in self._models:
            self._models[key] = StageModel(stage.network(seed), stage, training, rates, decays=precision > 0)
        model = self._models[key]
        # Spread over a row's occurrences, the penalty keeps the gradient sparse and still sums to a Gaussian prior.
        decay = precision / 2 / np.maximum(stage.cache.id_counts(rows), 1) if precision else None
        model.restart_from(network, steps, decay)
        with self.monitor.progress(self._prefix + stage.label, steps) as show:
            watcher = _Watcher(self, stage, network, judged, show, len(rows) / steps)
            watcher.patience = None if epochs else training.patience
            dataset = stage.cache.dataset(rows, stage.columns, steps, seed=seed, epochs=None)
            model.fit(
                dataset,
                epochs=epochs or training.max_epochs,
                steps_per_epoch=steps,
                callbacks=[watcher],
                verbose=0,
            )

        self.best_epochs.setdefault(stage.name, watcher.kept_epoch)
        quality = f", validation log loss {watcher.kept_losses.mean():.4f}" if len(judged) else ""
        self.report(stage.label, len(rows), f"epoch {watcher.kept_epoch}{quality}", started)
        return network


def _steps_per_epoch(rows: int, batch_size: int | None, usual: int) -> int:
    """The `usual` number, as long as that makes batches of 64 to 4,096 rows."""
    if batch_size:
        return math.ceil(rows / batch_size)
    return min(math.ceil(max(_FEWEST_STEPS, min(rows / 64, usual), rows / 4096)), rows)


class _Watcher(keras.callbacks.Callback):
    """Validates, reports, and copies the weights worth keeping into `network`."""

    patience: int | None = None

    def __init__(
        self,
        trainer: Trainer,
        stage: Stage,
        network: keras.Model,
        judged: np.ndarray,
        show: Callable[[int, str], None],
        batch_rows: float,
    ) -> None:
        super().__init__()
        self._supports_tf_logs = True  # spares converting the logs of every step
        self.kept_epoch, self.kept_losses = 0, np.zeros(0)
        self._trainer, self._stage, self._network, self._judged = trainer, stage, network, judged
        self._show, self._batch_rows = show, batch_rows

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        reuse_freed_memory()
        self._epoch, self._started = epoch + 1, time.perf_counter()

    def on_train_batch_end(self, batch: int, tensors: dict[str, Any]) -> None:
        if (batch + 1) % _REPORT_STEPS and batch + 1 < self.params["steps"]:
            return
        logs = {term: float(value) for term, value in tensors.items()}
        for term, value in logs.items():
            if not math.isfinite(value):
                raise TrainingError(
                    f"The loss term {term!r} of the stage {self._stage.label!r} became {value}. "
                    "Lower training.learning_rate, or check the row weights for extreme values."
                )
        rate = (batch + 1) * self._batch_rows / (time.perf_counter() - self._started)
        self._show(batch + 1, f"epoch {self._epoch}, {rate:,.0f} rows/s")
        values = {f"loss/{term}": value for term, value in logs.items()} | {"rows_per_second": rate}
        self._trainer.record(self._stage.label, values, (self._epoch - 1) * self.params["steps"] + batch + 1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        stage, losses = self._stage, np.zeros(0)
        if stage.judge and len(self._judged):
            losses, metrics = stage.judge(_run(self.model.first_logits, stage.cache, self._judged), self._judged)
            self._trainer.curves.setdefault(stage.label, []).append(metrics)
            values = {f"validation/{name}": value for name, value in metrics.items()}
            self._trainer.record(stage.label, values, self._epoch * self.params["steps"])
        if self.patience is None or not self.kept_epoch or losses.mean() < self.kept_losses.mean():
            self.kept_epoch, self.kept_losses = self._epoch, losses
            copy_weights(self.model.network, self._network)
        else:
            change = losses - self.kept_losses
            clearly_worse = change.mean() > _CLEARLY_WORSE * change.std() / math.sqrt(len(change))
            self.model.stop_training = clearly_worse or self._epoch - self.kept_epoch >= self.patience


def predict(network: Callable[..., Any], cache: Cache, rows: np.ndarray) -> np.ndarray:
    """The network's outputs for the cached `rows`."""
    run = network
    if len(rows) > _EAGER_ROWS:
        run = tf.function(lambda batch: network(batch), autograph=False).get_concrete_function(signature(cache.layout))
    return _run(run, cache, rows)


def _run(run: Callable[..., Any], cache: Cache, rows: np.ndarray) -> np.ndarray:
    return np.concatenate([np.asarray(run(tf.nest.map_structure(tf.constant, batch))) for batch in cache.batches(rows)])
