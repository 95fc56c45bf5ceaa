import json
import os
import shutil
import subprocess
from dataclasses import asdict
from itertools import count
from threading import Timer

import numpy as np
import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.datasets import simulator
from tfrec_debias.evaluation.comparison import Comparison, summarize_seeds

_FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
_PATIENCE_SECONDS = 120


class Browser:
    """One tab of Chromium, driven by the DevTools protocol over a pipe."""

    def __init__(self, process):
        self._process, self._ids, self._session, self.events = process, count(1), {}, []
        tab = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = {"sessionId": self.call("Target.attachToTarget", targetId=tab, flatten=True)["sessionId"]}
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._read()).get("id") != request["id"]:
            pass
        return message["result"]

    def _read(self):
        text = bytearray()
        while (byte := self._process.stdout.read(1)) != b"\0":
            assert byte, "Chromium has ended"
            text += byte
        self.events.append(json.loads(text))
        return self.events[-1]

    def open(self, path, width=1280, media="screen", scheme="light"):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False)
        self.call(
            "Emulation.setEmulatedMedia", media=media, features=[{"name": "prefers-color-scheme", "value": scheme}]
        )
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self._of("Page.loadEventFired"):
            self._read()
        self.evaluate("0")  # collects what was logged while it loaded

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"]["value"]

    def _of(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    @property
    def console(self):
        return self._of("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")

    @property
    def requests(self):
        urls = [each["request"]["url"] for each in self._of("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    flags = [*_FLAGS.split(), "disable-sync", "remote-debugging-pipe", *["no-sandbox"] * (os.geteuid() == 0)]
    flags.append(f"user-data-dir={tmp_path_factory.mktemp('profile')}")
    # Chromium reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", chromium, *(f"--{flag}" for flag in flags)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        (watchdog := Timer(_PATIENCE_SECONDS, process.kill)).start()
        try:
            yield Browser(process)
        finally:
            watchdog.cancel()
            process.terminate()


@pytest.fixture(scope="session")
def hostile():
    return {
        "label": "{{ 7 * 7 }} &amp; </title>",
        "category": '<img src="missing.png" onerror="console.error(1)">',
        "value": "</td></svg><script>console.error(2)</script>",
        "number": "<!--" + "long_" * 40,
    }


@pytest.fixture(scope="session")
def hostile_run(hostile, tmp_path_factory):
    """Clicks that one hostile column's hostile value blocks, and that another gives away."""
    random = np.random.default_rng(0)
    category, number = random.choice(["a", "b", hostile["value"]], 3000), random.integers(0, 100, 3000)
    shown = category != hostile["value"]
    columns = {"label": shown & (number > 60), "category": category, "number": number}
    log = pd.DataFrame({hostile[role]: column for role, column in columns.items()}).assign(shown=shown)
    roles = {"click": hostile["label"], "categorical": [hostile["category"]], "numeric": [hostile["number"]]}
    settings = {"shown": "shown", "method": "naive", "calibrate": True, "refit": False, "max_epochs": 2}
    return td.fit(log, out=tmp_path_factory.mktemp("hostile") / "run", verbose=False, **roles, **settings)


@pytest.fixture(scope="session")
def runs(model, world, tmp_path_factory):
    """Real runs by their verdict. The miscalibrated one has lost half of its conversions, and its test table none."""
    log, new = world[0][::2], world[1]
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("runs")
    shuffled = log.assign(ordered=log.groupby("clicked")["ordered"].transform(random.permutation))
    halved = log.assign(ordered=log["ordered"] * (random.random(len(log)) < 0.5))
    settings = simulator.COLUMNS | {"method": "naive", "refit": False, "verbose": False}
    return {
        "ship": model,
        "ship with limits": td.fit(halved, test=new, out=folder / "miscalibrated", **settings),
        "do not ship": td.fit(shuffled, test=new, out=folder / "shuffled", **settings),
    }


@pytest.fixture(scope="session")
def comparison(hostile):
    """As comparison.json holds it. The hostile method has the lower log loss."""
    best = hostile["value"]
    runs = {"naive": [{"log_loss": 0.30}, {"log_loss": 0.32}], best: [{"log_loss": 0.25}, {"log_loss": 0.271}]}
    tables = {"cvr on test rows: clicked": summarize_seeds(runs, ["naive"])}
    pair = {"first": "naive", "second": best, "estimator": "dr"}
    pairs = [
        pair | {"metric": "log_loss", "value": 0.02, "low": 0.01, "high": 0.03},
        pair | {"metric": "brier", "value": 0.001, "low": -0.001, "high": 0.003},
    ]
    return json.loads(json.dumps(asdict(Comparison([0, 1], tables, [hostile["category"]])) | {"pairs": pairs}))
