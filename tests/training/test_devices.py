"""What can be shown about other devices and precisions on a plain CPU."""

import os
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

import tfrec_debias as td
from tfrec_debias.datasets import simulator
from tfrec_debias.extrapolation import bounds
from tfrec_debias.serving.graph import Graph
from tfrec_debias.training import devices
from tfrec_debias.training.cluster import open_cluster
from tfrec_debias.training.data import TrainingData
from tfrec_debias.training.fitter import Fitter
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.training.stage_model import StageModel
from tfrec_debias.workflows.training.training_run import TrainingRun

LOG = simulator.simulate(2_000, users=60, shops=30, ctr=0.4, cvr=0.3).assign(tags="a,b")


def has_gpu_kernel(op):
    def fits(constraint):
        wanted = op.node_def.attr[constraint.name]
        return {*(wanted.list.type or [wanted.type])} <= {*constraint.allowed_values.list.type}

    kernels = get_registered_kernels_for_op(op.type).kernel
    return any(kernel.device_type in ("GPU", "DEFAULT") and all(map(fits, kernel.constraint)) for kernel in kernels)


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this build of TensorFlow lists no GPU kernels")
@pytest.mark.parametrize("backbone", [{"embedding_dim": 8}, {"embedding_dim": 96}, {"name": "mf"}, {"name": "ncf"}])
def test_every_op_of_every_training_step_has_a_gpu_kernel(backbone, monkeypatch):
    ops, step = {}, StageModel.train_step

    def recorded(self, inputs):
        graph = tf.compat.v1.get_default_graph()
        before, logs = len(graph.get_operations()), step(self, inputs)
        ops.update({(op.type, str(op.node_def.attr)): op for op in graph.get_operations()[before:]})
        return logs

    monkeypatch.setattr(StageModel, "train_step", tf.autograph.experimental.do_not_convert(recorded))
    settings = {"method": {"teacher": {"members": 1}, "tau": 1}, "max_epochs": 1, "refit": False}
    table = td.features.encode(LOG, **simulator.COLUMNS, **settings, multi_valued=["tags"], backbone=backbone)
    TrainingRun.start(table, Monitor(verbose=False)).train(table.config.method)
    assert {"ResourceSparseApplyAdagradV2", "ResourceApplyAdam", "Softplus"} <= {op.type for op in ops.values()}
    assert {op.type for op in ops.values() if not has_gpu_kernel(op)} == set()


@pytest.mark.parametrize("job", ["training", "scoring"])
def test_a_gpu_would_be_shared_deterministic_and_in_full_precision(job, model, monkeypatch):
    names = ["TF_FORCE_GPU_ALLOW_GROWTH", "TF_USE_DETERMINISTIC_SEGMENT_REDUCTIONS"]
    for name in names:
        monkeypatch.delenv(name)
    tf.config.experimental.enable_tensor_float_32_execution(True)
    open_cluster.__wrapped__("single") if job == "training" else Graph(model.path / "saved_model")
    assert [os.environ[name] for name in names] == ["true", "1"]
    assert not tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this build of TensorFlow lists no GPU kernels")
def test_every_op_of_the_clustered_search_has_a_gpu_kernel():
    graph = bounds._scan_clusters.get_concrete_function().graph
    (loop,) = (op for op in graph.get_operations() if op.type.endswith("While"))
    ops = [*graph.get_operations(), *loop._body_graph.get_operations()]
    assert {op.type for op in ops if op is not loop and not has_gpu_kernel(op)} == set()


def test_a_run_records_its_devices(model):
    assert model.metrics["setup"]["devices"] == devices.describe_devices(1)


def test_devices_are_named(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [])
    assert [devices.describe_devices(count) for count in (1, 2)] == ["CPU", "2 x CPU"]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["A100", "A100", "L4"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda name: {"device_name": name})
    assert [devices.describe_devices(count) for count in (1, 3)] == ["A100", "2 x A100 and L4"]


@pytest.mark.parametrize(
    ("driver", "found", "visible", "noted"),
    [(True, [], "0", True), (False, [], "0", False), (True, ["GPU"], "0", False), (True, [], "", False)],
)
def test_a_gpu_that_tensorflow_cannot_see_is_noted(driver, found, visible, noted, monkeypatch):
    monkeypatch.setattr(devices, "_DRIVER", SimpleNamespace(exists=lambda: driver))
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: found)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert bool(devices.unused_gpu()) == noted


def test_xla_and_bfloat16_learn_what_plain_steps_do():
    table, logits = td.features.encode(LOG, **simulator.COLUMNS), []
    for option in ({}, {"xla": True}, {"bfloat16": True}):
        config, outcomes = table.config.replace(training=option), table.log.outcomes
        fitter = Fitter(TrainingData.of(table), config.training, config.backbone, Monitor(verbose=False))
        stage = fitter.classifier("clicks", fitter.data.features, outcomes.shown, outcomes.observed, outcomes.weight)
        logits.append(fitter.data.scores(fitter.fit(replace(stage, epochs=1)), np.arange(len(LOG))))
    assert np.corrcoef(logits).min() > 0.99
    assert not tf.config.optimizer.get_experimental_options()["auto_mixed_precision_onednn_bfloat16"]
