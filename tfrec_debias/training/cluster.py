"""The devices and workers that share each step.

Every worker runs the whole run on the same data, and only the steps are split. Their weights are then equal, and so is
all that they compute in between.
"""

import json
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import tensorflow as tf

from tfrec_debias._keras import keras
from tfrec_debias.errors import InputError


@dataclass(frozen=True)
class Cluster:
    strategy: tf.distribute.Strategy
    workers: int = 1
    is_chief: bool = True

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def feed(self, dataset: Callable[..., tf.data.Dataset]) -> Any:
        """The input of `fit`, from a function of the `share` of each batch that this worker's devices take."""
        if self.replicas == 1:
            return dataset()

        def own_part(context: tf.distribute.InputContext) -> tf.data.Dataset:
            devices = self.replicas // context.num_input_pipelines
            first = context.input_pipeline_id * devices
            return dataset(share=(range(first, first + devices), self.replicas))

        return keras.utils.experimental.DatasetCreator(own_part)

    def anyone(self, flag: bool) -> bool:
        """Waits for every worker, and tells whether any has raised the flag."""
        return flag if self.workers == 1 else bool(self._sum(flag))

    def require_same(self, value: Any, problem: str) -> None:
        """Workers that disagree would wait for each other for ever."""
        number = zlib.crc32(repr(value).encode())
        if self.workers > 1 and self.anyone(self._sum(number) != number * self.replicas):
            raise InputError(f"The workers differ in {problem}.")

    def _sum(self, number: int) -> int:
        parts = self.strategy.experimental_distribute_values_from_function(lambda _: tf.constant(int(number), tf.int64))
        return int(self.strategy.reduce("SUM", parts, axis=None))


@cache
def open_cluster(distribute: str) -> Cluster:
    """With `auto`, the workers of TF_CONFIG if it names several, and else one device."""
    if distribute == "mirrored":
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return Cluster(tf.distribute.MirroredStrategy(devices))
    if distribute == "single" or not has_workers():
        return Cluster(tf.distribute.get_strategy())
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The workers of TF_CONFIG cannot start: {error}") from None
    return Cluster(strategy, _count_workers(), strategy.extended.should_checkpoint)


def has_workers() -> bool:
    return _count_workers() > 1


def _count_workers() -> int:
    try:
        jobs = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        return len(jobs.get("chief", [])) + len(jobs.get("worker", []))
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"TF_CONFIG is not a JSON object with a cluster: {error}") from None
