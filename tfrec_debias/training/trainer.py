"""The one training loop."""

import math
import time
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tfrec_debias._keras import keras
from tfrec_debias.config import Config
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.metrics import Metrics
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.training.callback import Plan, Progress, Watcher
from tfrec_debias.training.checkpoints import Checkpoints, Record, Slot
from tfrec_debias.training.cluster import open_cluster
from tfrec_debias.training.monitor import Monitor, Values
from tfrec_debias.training.optimizers import INITIAL_ACCUMULATOR
from tfrec_debias.training.signals import deferred_signals
from tfrec_debias.training.stage import Stage
from tfrec_debias.training.stage_model import StageModel, assign, id_tables

_JUDGED_ROWS = 200_000
_FEWEST_STEPS = 16
_WARM_PACE = 0.1
"""A factor on the dense rate in a warm start. The ids need none: Adagrad remembers how much each has learned."""


class Trainer:
    """Runs stages through Keras fit.

    At first it holds out the validation rows and stops each stage by them. After `begin_refit`, a
    stage learns from all its rows, for as many epochs as were best the first time.
    """

    def __init__(
        self,
        config: Config,
        validation: np.ndarray,
        monitor: Monitor,
        scope: str = "",
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.held_out, self.monitor, self.checkpoints = validation, monitor, checkpoints or Checkpoints()
        self.best_epochs: dict[str, int] = {}
        self.curves: dict[str, list[Metrics]] = {}  # by stage: the validation metrics of each epoch
        self._config, self._scope = config, scope
        self._refitting = False
        self._cluster = open_cluster(config.training.distribute)
        self._models: dict[tuple[Any, ...], tuple[Stage, StageModel]] = {}
        self._fitted: Counter[tuple[str, bool]] = Counter()

    def begin_refit(self) -> None:
        self.held_out = np.zeros_like(self.held_out)
        self._refitting = True

    @property
    def _prefix(self) -> str:
        return "refit/" if self._refitting else ""

    def record(self, run: str, values: Values, step: int = 0) -> None:
        self.monitor.record(self._scope + self._prefix + run, values, step)

    def report(self, run: str, rows: int, result: str, started: float) -> None:
        self.monitor.say(f"  {self._prefix}{run}: {rows:,} rows, {result}, {time.perf_counter() - started:.1f} s")

    def next_slot(self, label: str) -> Slot:
        return self.checkpoints.next_slot(label, refit=self._refitting)

    def fit(self, stage: Stage) -> keras.Model:
        """A new network, with the weights of its best epoch."""
        started, slot = time.perf_counter(), self.next_slot(stage.label)
        seed = zlib.crc32(f"{self._config.training.seed} {stage.label}".encode()) >> 1
        self._fitted[stage.label, self._refitting] += 1
        if (number := self._fitted[stage.label, self._refitting]) > 1:  # it has its own epochs and curves
            stage = replace(stage, name=f"{stage.name} ({number})")
        network, saved, progress = stage.network(seed), slot.read(), Progress()
        starts = [table.numpy() for table in stage.borrowed(network)]
        if saved:
            progress = Progress(**saved["facts"]["progress"], kept_losses=saved["kept_losses"][0])
            assign(network.weights, saved["kept"])
        self._cluster.require_same((stage.label, progress.step), "their checkpoints. They must share the run folder")
        resumed = " (from a checkpoint)" if saved else ""
        if not progress.finished:
            self._train(stage, network, seed, slot, progress, saved, starts)

        self.best_epochs.setdefault(stage.name, progress.kept_epoch)
        if progress.curve:
            self.curves.setdefault(stage.label, []).extend(progress.curve)
        quality = f", validation log loss {progress.kept_losses.mean():.4f}" if progress.curve else ""
        rows = int((stage.rows & ~self.held_out).sum())
        self.report(stage.label, rows, f"epoch {progress.kept_epoch}{quality}{resumed}", started)
        return network

    def _train(
        self,
        stage: Stage,
        network: keras.Model,
        seed: int,
        slot: Slot,
        progress: Progress,
        saved: Record | None,
        starts: list[np.ndarray],
    ) -> None:
        earlier = slot.read_earlier()
        plan = self._plan(stage, earlier)
        self._cluster.require_same((plan.steps, plan.epochs), "the length of a stage. Use machines of one kind")
        if earlier and not saved:
            self._inherit(stage, network, earlier, starts)
        model, counts = self._prepare(stage, network, seed, plan, earlier)
        if saved:
            assign(model.state, saved["state"])
        batch_rows = earlier["facts"]["batch_rows"] if earlier else len(plan.rows) / plan.steps
        pause_after = self._config.training.checkpoint_seconds if slot.path else math.inf
        with self.monitor.progress(self._prefix + stage.label, plan.steps) as show:
            while not progress.finished:
                with deferred_signals() as received, model.precision():
                    # A pause in mid-epoch is followed by a fit that ends with that epoch.
                    step, done = progress.step, progress.step % plan.steps
                    batches = partial(
                        stage.cache.dataset, plan.rows, stage.columns, plan.steps, seed=seed, epochs=None, start=step
                    )
                    pause = _pause(received, time.monotonic() + pause_after)
                    model.fit(
                        self._cluster.feed(batches),
                        epochs=1 if done else plan.epochs,
                        steps_per_epoch=plan.steps - done,
                        callbacks=[Watcher(stage, plan, progress, network, self.record, show, pause, self._cluster)],
                        verbose=0,
                    )
                    facts = {name: value for name, value in vars(progress).items() if name != "kept_losses"}
                    for_warm_start = {"accumulators": model.accumulators, "counts": counts, "starts": starts}
                    slot.write(
                        {"progress": facts, "batch_rows": batch_rows},
                        kept=network.weights,
                        kept_losses=[progress.kept_losses],
                        **(for_warm_start if progress.finished else {"state": model.state}),
                    )

    def _inherit(self, stage: Stage, network: keras.Model, earlier: Record, starts: list[np.ndarray]) -> None:
        """Takes the earlier run's weights. A borrowed table also gains what its lender has learned since."""
        carry = partial(self.checkpoints.carried, rows=stage.cache.layout.table_rows)
        tables = id_tables(network)
        for weight, value in zip(network.weights, earlier["kept"], strict=True):
            weight.assign(carry(value) if weight.ref() in tables else value)
        for table, now, then in zip(stage.borrowed(network), starts, earlier.get("starts", []), strict=False):
            table.assign_add(now - carry(then))

    def _prepare(
        self, stage: Stage, network: keras.Model, seed: int, plan: Plan, earlier: Record | None
    ) -> tuple[StageModel, list[np.ndarray]]:
        """The compiled model at the stage's start; and, if it has a prior, how often each id has been read."""
        training, labels = self._config.training, int(stage.labelled.sum())
        inputs = stage.cache.layout.embedded_width(self._config.backbone.embedding_dim)
        rates = {**self._config.rates(labels, inputs), **stage.overrides}
        if earlier:
            rates["learning_rate"] *= _WARM_PACE
        precision = 0 if training.optimizer == "adamw" else rates["weight_decay"] * labels
        # Tracing takes longer than a small stage does, so members and refits share a graph if it computes the same.
        shapes = tuple(tuple(weight.shape) for weight in network.weights)
        key = (stage.name, type(network), shapes, stage.pace, bool(earlier), *stage.overrides.items())
        if key not in self._models or not stage.has_objective_of(self._models[key][0]):
            with self._cluster.strategy.scope():
                self._models[key] = stage, StageModel(stage.network(seed), stage, training, rates, decays=precision > 0)
        model = self._models[key][1]
        carry = partial(self.checkpoints.carried, rows=stage.cache.layout.table_rows)

        counts = [stage.cache.id_counts(plan.rows)] if precision else []
        if counts and earlier and "counts" in earlier:
            counts[0] += carry(earlier["counts"][0], fresh=0)
        # Spread over a row's occurrences, the penalty keeps the gradient sparse and still sums to a Gaussian prior.
        model.restart_from(network, plan.steps, precision / 2 / np.maximum(counts[0], 1) if counts else None)
        if earlier:
            assign(
                model.accumulators, [carry(each, fresh=INITIAL_ACCUMULATOR) for each in earlier.get("accumulators", [])]
            )
        return model, counts

    def _plan(self, stage: Stage, earlier: Record | None) -> Plan:
        """In a warm start, the new rows get the batch size and the number of passes that the earlier ones had."""
        training, rows = self._config.training, np.flatnonzero(stage.rows & ~self.held_out)
        judged = spread_evenly(stage.labelled & self.held_out, _JUDGED_ROWS)
        steps = _steps_per_epoch(len(rows), training.batch_size, self._config.backbone.epoch_steps)
        if stage.batch_labels and not training.batch_size:
            steps = min(steps, max(int(stage.labelled[rows].sum()) // stage.batch_labels, _FEWEST_STEPS))
        epochs = stage.epochs or self.best_epochs.get(stage.name) or (None if len(judged) else 1)
        if earlier:
            steps = min(steps, max(math.ceil(len(rows) / earlier["facts"]["batch_rows"]), _FEWEST_STEPS))
            epochs = earlier["facts"]["progress"]["kept_epoch"]
        if len(rows) < self._cluster.replicas:
            raise InputError(f"The stage {stage.label!r} has fewer rows than there are devices. Train on one device.")
        steps = min(steps, len(rows) // self._cluster.replicas)
        return Plan(rows, judged, steps, epochs or training.max_epochs, None if epochs else training.patience)


def _pause(signals: list[int], due: float) -> Callable[[], bool]:
    return lambda: bool(signals) or time.monotonic() >= due


def _steps_per_epoch(rows: int, batch_size: int | None, usual: int) -> int:
    """The `usual` number, as long as that makes batches of 64 to 4,096 rows."""
    if batch_size:
        return math.ceil(rows / batch_size)
    return min(math.ceil(max(_FEWEST_STEPS, min(rows / 64, usual), rows / 4096)), rows)
