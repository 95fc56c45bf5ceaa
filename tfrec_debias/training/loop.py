"""The one training loop, which takes a stage from its start or its checkpoint to its best epoch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfrec_debias._keras import keras
from tfrec_debias.config import BackboneConfig, TrainingConfig
from tfrec_debias.errors import InputError
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.training import warm_start
from tfrec_debias.training.callback import Plan, Progress, StageCallback
from tfrec_debias.training.checkpoints import Checkpoints, Record, Slot
from tfrec_debias.training.cluster import Cluster, open_cluster
from tfrec_debias.training.monitor import Monitor, Values
from tfrec_debias.training.optimizers import INITIAL_ACCUMULATOR, default_settings
from tfrec_debias.training.signals import deferred_signals
from tfrec_debias.training.stage import Stage
from tfrec_debias.training.stage_model import StageModel, StageModels, assign

_VALIDATION_ROWS = 200_000
_FEWEST_STEPS = 16


@dataclass(frozen=True)
class Loop:
    stage: Stage
    seed: int
    slot: Slot
    held_out: np.ndarray
    training: TrainingConfig
    backbone: BackboneConfig
    checkpoints: Checkpoints

    @property
    def _cluster(self) -> Cluster:
        return open_cluster(self.training.distribute)

    def run(
        self, models: StageModels, monitor: Monitor, record: Callable[[str, Values, int], None]
    ) -> tuple[keras.Model, Progress]:
        stage, slot, cluster = self.stage, self.slot, self._cluster
        network, saved, progress = stage.network(self.seed), slot.read(), Progress()
        starts = [table.numpy() for table in stage.borrowed(network)]
        if saved:
            progress = Progress(**saved["facts"]["progress"], kept_losses=saved["kept_losses"][0], is_resumed=True)
            assign(network.weights, saved["kept"])
        cluster.require_same((stage.label, progress.step), "their checkpoints. They must share the run folder")
        if progress.finished:
            return network, progress

        earlier = slot.read_earlier()
        plan = self._plan(earlier)
        cluster.require_same((plan.steps, plan.epochs), "the length of a stage. Use machines of one kind")
        if earlier and not saved:
            warm_start.inherit(network, stage, earlier, starts, self.checkpoints)
        model, counts = self._prepare(models, network, plan, earlier)
        peak = model.optimizers.schedule.peak
        if saved:
            assign(model.state, saved["state"])
            peak.assign(saved["facts"].get("peak", peak))  # a callback may have changed it
        batch_rows = earlier["facts"]["batch_rows"] if earlier else len(plan.rows) / plan.steps

        def save() -> None:
            for_warm_start = {"accumulators": model.optimizers.accumulators, "counts": counts, "starts": starts}
            slot.write(
                {"progress": progress.facts(), "batch_rows": batch_rows, "peak": float(peak.numpy())},
                kept=network.weights,
                kept_losses=[progress.kept_losses],
                **(for_warm_start if progress.finished else {"state": model.state}),
            )

        seconds = self.training.checkpoint_seconds if slot.path else math.inf
        with monitor.progress(stage.title, plan.steps) as show:
            while not progress.finished:
                with deferred_signals() as signals, model.precision():
                    own = StageCallback(stage, plan, progress, network, record, show, save, seconds, signals, cluster)
                    self._fit(model, plan, progress.step, [own, *monitor.callbacks])
                    if progress.finished:
                        save()
        return network, progress

    def _fit(self, model: StageModel, plan: Plan, step: int, callbacks: list[keras.callbacks.Callback]) -> None:
        """From `step` to the last epoch; or, from the middle of an epoch, to the end of that one."""
        stage, (epoch, done) = self.stage, divmod(step, plan.steps)
        batches = partial(
            stage.cache.dataset, plan.rows, stage.columns, plan.steps, seed=self.seed, epochs=None, start=step
        )
        model.fit(
            self._cluster.feed(batches),
            initial_epoch=epoch,
            epochs=epoch + 1 if done else plan.epochs,
            steps_per_epoch=plan.steps - done,
            callbacks=callbacks,
            verbose=0,
        )

    def _prepare(
        self, models: StageModels, network: keras.Model, plan: Plan, earlier: Record | None
    ) -> tuple[StageModel, list[np.ndarray]]:
        """The compiled model at the stage's start; and, if it has a prior, how often each id has been read."""
        stage, labels = self.stage, int(self.stage.labelled.sum())
        settings = default_settings(self.training, self.backbone, stage.cache.layout, labels)
        settings = replace(settings, **stage.overrides)
        precision = 0 if self.training.optimizer == "adamw" else settings.weight_decay * labels
        with self._cluster.strategy.scope():
            model = models.compiled(stage, network, self.training, settings, decays=precision > 0)
        carry = partial(self.checkpoints.carried, rows=stage.cache.layout.table_rows)

        counts = [stage.cache.id_counts(plan.rows)] if precision else []
        if counts and earlier and "counts" in earlier:
            counts[0] += carry(earlier["counts"][0], fresh=0)
        # Spread over a row's occurrences, the penalty keeps the gradient sparse and still sums to a Gaussian prior.
        model.restart_from(network, stage.label, precision / 2 / np.maximum(counts[0], 1) if counts else None)
        scale = stage.learning_rate_scale
        scales = scale * (warm_start.LEARNING_RATE_SCALE if earlier else 1), scale
        model.optimizers.restart(settings, scales, plan.steps, plan.epochs, stage.settles_each_epoch)
        if earlier:
            assign(
                model.optimizers.accumulators,
                [carry(each, fresh=INITIAL_ACCUMULATOR) for each in earlier.get("accumulators", [])],
            )
        return model, counts

    def _plan(self, earlier: Record | None) -> Plan:
        """In a warm start, the new rows get the batch size and the number of passes that the earlier ones had."""
        stage, training, rows = self.stage, self.training, np.flatnonzero(self.stage.rows & ~self.held_out)
        validation = spread_evenly(stage.labelled & self.held_out, _VALIDATION_ROWS)
        steps = _steps_per_epoch(len(rows), training.batch_size, self.backbone.epoch_steps)
        if stage.batch_labels and not training.batch_size:
            steps = min(steps, max(int(stage.labelled[rows].sum()) // stage.batch_labels, _FEWEST_STEPS))
        epochs = stage.epochs or (None if len(validation) else 1)
        if earlier:
            steps = min(steps, max(math.ceil(len(rows) / earlier["facts"]["batch_rows"]), _FEWEST_STEPS))
            epochs = earlier["facts"]["progress"]["kept_epoch"]
        if len(rows) < self._cluster.replicas:
            raise InputError(f"The stage {stage.label!r} has fewer rows than there are devices. Train on one device.")
        steps = min(steps, len(rows) // self._cluster.replicas)
        return Plan(rows, validation, steps, epochs or training.max_epochs, None if epochs else training.patience)


def _steps_per_epoch(rows: int, batch_size: int | None, usual: int) -> int:
    """The `usual` number, as long as that makes batches of 64 to 4,096 rows."""
    if batch_size:
        return math.ceil(rows / batch_size)
    return min(math.ceil(max(_FEWEST_STEPS, min(rows / 64, usual), rows / 4096)), rows)
