import re
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import yaml

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.datasets import simulator

pytestmark = pytest.mark.long


def test_ten_kills_and_a_polite_stop_change_nothing(tmp_path):
    log = simulator.simulate(40_000, users=300, shops=80, ctr=0.3, cvr=0.2)
    log.to_parquet(tmp_path / "log.parquet")
    config = to_config(tmp_path / "log.parquet", {**simulator.COLUMNS, "checkpoint_seconds": 0.3})
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config.model_dump(mode="json")))
    run, random = tmp_path / "run", np.random.default_rng(0)
    command = [sys.executable, "-m", "tfrec_debias.cli", "train", tmp_path / "config.yaml", "--out", run, "--resume"]
    command.append("--details")

    finished = set()
    for number in [signal.SIGTERM, *[signal.SIGKILL] * 10, None]:
        saved = set(run.rglob("*.npz"))
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
            # Start-up is slow, so each job is let get to a stage of its own before its time runs.
            while number and job.poll() is None and set(run.rglob("*.npz")) <= saved:
                time.sleep(0.05)
            if number:
                time.sleep(random.uniform(0, 0.8))
                job.send_signal(number)
            lines = job.stderr.read()
        assert job.returncode == {signal.SIGTERM: 143, signal.SIGKILL: -9, None: 0}[number], lines
        assert "Traceback" not in lines
        stages = dict(re.findall(r"^    (\S+): [\d,]+ rows, (.*)$", lines, re.MULTILINE))
        assert all("from a checkpoint" in stages[name] for name in finished & set(stages))
        finished |= set(stages)
        print(number, "after", list(stages)[-1:])

    resumed, unbroken = td.load(run).predict(log), td.fit(config, verbose=False).predict(log)
    print("The largest difference:", (resumed - unbroken).abs().max(axis=None))
    pd.testing.assert_frame_equal(resumed, unbroken, rtol=0, atol=1e-4)
