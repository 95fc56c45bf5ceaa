"""Each case needs processes of its own, since TensorFlow fixes its devices and workers at start-up."""

import json
import os
import socket
import subprocess
import sys
import time

import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.datasets import simulator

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


def start_workers(config, run):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]
    command = [sys.executable, "-c", COMMAND, "train", config, "--out", run, "--resume"]
    tasks = ({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}} for index in (0, 1))
    return [subprocess.Popen(command, env={**os.environ, "TF_CONFIG": json.dumps(task)}) for task in tasks]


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
    assert len(list((tmp_path / "tensorboard/student").iterdir())) == 1
