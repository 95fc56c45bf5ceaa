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
from tfrec_debias.training.devices import describe_devices, prepare_gpus

_JOBS = {"chief": "chief", "master": "chief", "worker": "worker"}  # some platforms call the chief the master


@dataclass(frozen=True)
class Cluster:
    strategy: tf.distribute.Strategy
    workers: int = 1
    is_chief: bool = True

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def describe(self) -> str:
        devices = describe_devices(self.replicas // self.workers)
        return devices if self.workers == 1 else f"{self.workers} workers, each with {devices}"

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
    """The workers of TF_CONFIG if it names several, unless `single`. Else all devices if `mirrored`, or one."""
    prepare_gpus()
    if distribute != "single":
        jobs, task = _read_tf_config()
        if task.get("type", "worker") not in _JOBS:
            raise InputError(
                f"TF_CONFIG gives this process the task type {task['type']!r}, for which there is no work: the workers "
                "hold the weights and validate by themselves. Start only tasks of the types chief, master and worker."
            )
        if has_workers():
            return _join(jobs, task)
    if distribute == "mirrored":
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return Cluster(tf.distribute.MirroredStrategy(devices))
    return Cluster(tf.distribute.get_strategy())


def has_workers() -> bool:
    return sum(map(len, _read_tf_config()[0].values())) > 1


def _join(jobs: dict[str, list[str]], task: dict[str, Any]) -> Cluster:
    kind, index = _JOBS.get(task.get("type", ""), ""), task.get("index", 0)
    if index not in range(len(jobs.get(kind, []))):
        raise InputError(f"TF_CONFIG's task must give the type and the index of one of its workers, got {task}.")
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(jobs),
        task_type=kind,
        task_id=index,
        num_accelerators={"GPU": len(tf.config.get_visible_devices("GPU"))},
        rpc_layer="grpc",
    )
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The workers of TF_CONFIG cannot start: {error}") from None
    return Cluster(strategy, sum(map(len, jobs.values())), strategy.extended.should_checkpoint)


def _read_tf_config() -> tuple[dict[str, list[str]], dict[str, Any]]:
    """Returns the addresses of the jobs that train, and this process's task."""
    try:
        config, jobs = json.loads(os.environ.get("TF_CONFIG") or "{}"), dict[str, list[str]]()
        for name, addresses in config.get("cluster", {}).items():
            if name in _JOBS and addresses:
                jobs[_JOBS[name]] = jobs.get(_JOBS[name], []) + addresses
        return jobs, dict(config.get("task", {}))
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"TF_CONFIG is not a JSON object with a cluster: {error}") from None
