"""A real cluster needs processes of its own, since TensorFlow fixes its devices and workers at start-up."""

import json
import os
import socket
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.datasets import simulator
from tfrec_debias.features.cache import Cache
from tfrec_debias.training.cluster import Cluster, open_cluster

COMMAND = "from tfrec_debias.cli import main; main()"
TWO_DEVICES = """import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A config, rows to score, and their scores from one device."""
    folder, log = tmp_path_factory.mktemp("job"), simulator.simulate(2_000, users=60, shops=30, ctr=0.4, cvr=0.3)
    log.to_parquet(folder / "log.parquet")
    settings = {**simulator.COLUMNS, "max_epochs": 2, "refit": False, "method": {"teacher": {"members": 2}, "tau": 1}}
    config = to_config(folder / "log.parquet", settings)
    (folder / "config.yaml").write_text(config.to_yaml())
    return folder / "config.yaml", log, td.fit(config, verbose=False).predict(log)


def assert_as_on_one_device(job, run):
    _, log, expected = job
    scores = td.load(run).predict(log)
    print("The largest difference:", (scores - expected).abs().max(axis=None))
    pd.testing.assert_frame_equal(scores, expected, rtol=0, atol=0.01)


def start(command, jobs):
    """Starts a process for each of two jobs, such as a master and a worker."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]
    cluster, tasks = {}, []
    for job, address in zip(jobs, addresses, strict=True):
        tasks.append({"cluster": cluster, "task": {"type": job, "index": len(cluster.setdefault(job, []))}})
        cluster[job].append(address)
    return [subprocess.Popen(command, env={**os.environ, "TF_CONFIG": json.dumps(task)}) for task in tasks]


def start_workers(config, run):
    return start([sys.executable, "-c", COMMAND, "train", config, "--out", run, "--resume"], ["worker", "worker"])


def test_a_worker_beside_a_master_is_no_chief_even_if_mirrored(tmp_path):
    script = """import sys, pathlib
from tfrec_debias.training.cluster import open_cluster
cluster = open_cluster("mirrored")
name = cluster.strategy.cluster_resolver.task_type
facts = f"{cluster.is_chief}, {cluster.anyone(cluster.is_chief)}, {cluster.describe()}"
pathlib.Path(sys.argv[1], name).write_text(facts)
cluster.anyone(False)"""
    processes = start([sys.executable, "-c", script, tmp_path], ["master", "worker"])
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "chief": "True, True, 2 workers, each with CPU",
        "worker": "False, True, 2 workers, each with CPU",
    }


@pytest.mark.parametrize("distribute", ["auto", "mirrored"])
@pytest.mark.parametrize(
    ("workers", "task", "message"),
    [
        (1, {"type": "evaluator", "index": 0}, "'evaluator', for which there is no work"),
        (2, {"type": "ps", "index": 0}, "'ps', for which there is no work"),
        (2, {"type": "worker", "index": 2}, "the type and the index"),
        (2, {}, "the type and the index"),
    ],
)
def test_a_task_that_is_no_worker_is_refused(distribute, workers, task, message, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": {"worker": ["127.0.0.1:1"] * workers}, "task": task}))
    with pytest.raises(td.InputError, match=message):
        open_cluster.__wrapped__(distribute)


def test_each_worker_reads_only_its_share_of_the_encoded_rows(monkeypatch):
    table = td.features.encode(simulator.simulate(600, ctr=0.4), click="clicked", numeric=["price"])
    cluster, take, shares = Cluster(SimpleNamespace(num_replicas_in_sync=4), workers=2), Cache.take, []
    monkeypatch.setattr(Cache, "take", lambda self, rows: shares[-1].extend(rows) or take(self, rows))
    feed = cluster.feed(partial(table.cache.dataset, np.arange(400), {}, 5, seed=0, epochs=1))
    monkeypatch.setattr(tf.data.experimental, "assert_cardinality", lambda _: lambda dataset: dataset)
    for worker in (0, 1):
        shares.append([])
        list(feed(tf.distribute.InputContext(2, worker, 4)))
    assert [len(share) for share in shares] == [200, 200]
    assert sorted(shares[0] + shares[1]) == list(range(400))


def test_two_devices_learn_what_one_does(job, tmp_path):
    arguments = ["train", job[0], "--out", tmp_path, "--set", "training.distribute=mirrored"]
    subprocess.run([sys.executable, "-c", TWO_DEVICES + COMMAND, *arguments], check=True)
    assert_as_on_one_device(job, tmp_path)


@pytest.mark.long
def test_a_killed_worker_ends_the_job_and_two_resume_it_to_what_one_learns(job, tmp_path):
    workers = start_workers(job[0], tmp_path)
    try:
        while not list(tmp_path.glob("checkpoints/first/ips.*")) and workers[0].poll() is None:
            time.sleep(0.05)
        workers[1].kill()
        assert workers[0].wait(300) != 0
        assert not (tmp_path / "metrics.json").exists()
        workers += start_workers(job[0], tmp_path)
        assert [worker.wait(600) for worker in workers[2:]] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    assert_as_on_one_device(job, tmp_path)
    assert len(list((tmp_path / "tensorboard/training").iterdir())) == 1
