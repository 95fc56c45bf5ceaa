"""The fitter, which owns all that outlasts one stage: seeds, checkpoints, the refit and warm starts."""

import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logit

from tfrec_debias._keras import keras
from tfrec_debias.backbones import MF, NCF, NETWORKS, Backbone
from tfrec_debias.config import BackboneConfig, TrainingConfig
from tfrec_debias.evaluation.metrics import Metrics
from tfrec_debias.features.cache import Cache
from tfrec_debias.training import warm_start
from tfrec_debias.training.checkpoints import Checkpoints, Slot
from tfrec_debias.training.data import TrainingData, mean_label, unit_mean
from tfrec_debias.training.loop import Loop
from tfrec_debias.training.monitor import Monitor, Values
from tfrec_debias.training.stage import Stage, Validator, weighted_loss
from tfrec_debias.training.stage_model import StageModels


class StageResult(NamedTuple):
    """`slot` is the label that the stage came with. Its `name` and `label` are numbered if that was taken."""

    slot: str
    name: str
    label: str
    epochs: int
    curve: list[Metrics]


class Choice(NamedTuple):
    label: str
    value: Any


@dataclass(frozen=True, eq=False)
class Fitter:
    """Fits stages to the `data`, and stops each by the validation rows.

    The fitter from `for_refit` learns from all rows instead, for as many epochs as were best here.

    Attributes:
        scope: A prefix for the names of its TensorBoard runs.
        first_pass: In a refit, the fitter that held out the validation rows.
        results: What has been fitted and chosen so far, in order. Entries are only ever added.
        suffix: Keeps apart what is fitted and chosen for a further conversion.
    """

    data: TrainingData
    training: TrainingConfig
    backbone: BackboneConfig
    monitor: Monitor
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    scope: str = ""
    first_pass: Fitter | None = None
    results: list[StageResult | Choice] = field(default_factory=list)
    suffix: str = ""
    models: StageModels = field(default_factory=StageModels, repr=False)

    def for_refit(self) -> Self:
        return replace(self, data=self.data.for_refit(), first_pass=self, results=[])

    def network(self, cache: Cache, *rates: float, logistic: bool = False) -> Callable[[int], Backbone]:
        """Builds, from a seed, a backbone with one tower for each of `rates`, which it starts by predicting."""
        kind, options = NETWORKS[self.backbone.name], self.backbone.model_dump(exclude={"name"})
        if logistic:
            kind, options = MF, {"embedding_dim": 0}
        elif kind is NCF and set(self.data.pair) <= self.data.encoder.statistics.categorical.keys():
            options["pair"] = list(self.data.pair)

        def build(seed: int) -> Backbone:
            network = kind(cache.layout, towers=len(rates), seed=seed, **options)
            network.bias.assign(logit(np.clip(rates, 1e-6, 1 - 1e-6)).astype(np.float32))
            return network

        return build

    def classifier(
        self,
        name: str,
        cache: Cache,
        rows: np.ndarray,
        label: np.ndarray,
        weight: np.ndarray,
        *,
        logistic: bool = False,
    ) -> Stage:
        """A stage that predicts `label` on `rows` by weighted cross-entropy, and is validated by the same."""
        network = self.network(cache, mean_label(label, weight, rows & self.data.training), logistic=logistic)
        columns = {"label": label, "weight": unit_mean(weight, rows)}
        return Stage(name, cache, network, weighted_loss(), rows, columns, Validator(rows, label, weight))

    def fit(self, stage: Stage) -> keras.Model:
        """A new network, with the weights of its best epoch."""
        started, label, slot = time.perf_counter(), stage.label, self.next_slot(stage.label)
        seed = zlib.crc32(f"{self.training.seed} {label}".encode()) >> 1
        self.monitor.begin(stage.name, refit=bool(self.first_pass))
        if number := sum(result.slot == label for result in self._stages):  # it has its own epochs and curves
            stage = replace(stage, name=f"{stage.name} ({number + 1})")
        stage = replace(
            stage, epochs=stage.epochs or self.epochs.get(stage.name), title=self._titled(stage.title or label)
        )
        loop = Loop(stage, seed, slot, self.data.held_out, self.training, self.backbone, self.checkpoints)
        network, progress = loop.run(self.models, self.monitor, self.record)

        self.results.append(StageResult(label, stage.name, stage.label, progress.kept_epoch, progress.curve))
        quality = f", validation log loss {progress.kept_losses.mean():.4f}" if progress.curve else ""
        resumed = " (from a checkpoint)" if progress.is_resumed else ""
        rows = int((stage.rows & self.data.training).sum())
        self._say(stage.title, rows, f"epoch {progress.kept_epoch}{quality}{resumed}", started)
        return network

    def add_trees(self, name: str, rows: int, trees: int, started: float) -> None:
        """Notes a model that was boosted, and whose number of trees a refit should repeat."""
        name += self.suffix
        self.results.append(StageResult(name, name, name, trees, []))
        self._say(self._titled(name), rows, f"{trees} trees", started)

    def choose[T](self, label: str, choose: Callable[[], T], *, stored: bool = True) -> T:
        """Makes a choice once, while the validation rows are held out. The refit gets the same.

        If it is `stored`, a warm start has it `inherited` too.
        """
        own = label + self.suffix
        made, number = self.first_pass._choices(own) if self.first_pass else [], len(self._choices(own))
        value = made[number] if number < len(made) else self.inherited(label, choose) if stored else choose()
        self.results.append(Choice(own, value))
        return value

    def chosen(self, label: str) -> Any:
        """In a refit, the first choice that was made under `label`; and otherwise None."""
        return next(iter(self.first_pass._choices(label + self.suffix)), None) if self.first_pass else None

    def inherited[T](self, label: str, choose: Callable[[], T]) -> T:
        """In a warm start, what the earlier run chose; and otherwise a new choice, which must fit JSON."""
        slot = self.next_slot(label)
        value = earlier["facts"]["choice"] if (earlier := slot.read_earlier()) else choose()
        slot.write({"choice": value})
        return value

    def pooled[T](self, label: str, evidence: T) -> T:
        """The `evidence` of all rows so far: these, and in a warm start those of the runs before.

        Numbers and arrays add up. A dataclass of them says how to join two in its method `after`.
        """
        return warm_start.pooled(evidence, self.next_slot(label), self.checkpoints)

    def next_slot(self, label: str) -> Slot:
        return self.checkpoints.next_slot(label + self.suffix, refit=bool(self.first_pass))

    def record(self, run: str, values: Values, step: int = 0) -> None:
        """Writes to TensorBoard."""
        self.monitor.record(self.scope + ("refit/" if self.first_pass else "") + run + self.suffix, values, step)

    @property
    def is_final(self) -> bool:
        """Whether what it fits will be shipped."""
        return bool(self.first_pass) or not self.training.refit

    @property
    def epochs(self) -> dict[str, int]:
        """By a stage's name, the epoch that its first member found best."""
        epochs = self.first_pass.epochs if self.first_pass else {}
        for result in self._stages:
            epochs.setdefault(result.name, result.epochs)
        return epochs

    @property
    def curves(self) -> dict[str, list[Metrics]]:
        """By a stage's label, the validation metrics of each epoch."""
        return {result.label: result.curve for result in (self.first_pass or self)._stages if result.curve}

    @property
    def _stages(self) -> list[StageResult]:
        return [result for result in self.results if isinstance(result, StageResult)]

    def _choices(self, label: str) -> list[Any]:
        return [result.value for result in self.results if isinstance(result, Choice) and result.label == label]

    def _titled(self, title: str) -> str:
        return f"{title}, refit" if self.first_pass else title

    def _say(self, title: str, rows: int, result: str, started: float) -> None:
        self.monitor.detail(f"    {title}: {rows:,} rows, {result}, {time.perf_counter() - started:.1f} s")
