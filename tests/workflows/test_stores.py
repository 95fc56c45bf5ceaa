"""Tables, runs and versions on an S3 server that the tests start on loopback."""

import os
import time
from functools import partial
from itertools import count
from tempfile import mkdtemp

import boto3
import numpy as np
import pandas as pd
import pyarrow.fs
import pytest
from moto.server import ThreadedMotoServer
from typer.testing import CliRunner

import tfrec_debias as td
from tfrec_debias.cli import app
from tfrec_debias.config.paths import StorePath, location
from tfrec_debias.data.files import stores
from tfrec_debias.data.files.sources import Source
from tfrec_debias.serving import remote_versions
from tfrec_debias.serving.graph import Graph
from tfrec_debias.storage.remote_runs import local_model, local_run

RANDOM = np.random.default_rng(0)
LOG = pd.DataFrame({"shop_id": RANDOM.integers(20, size=2_000), "price": RANDOM.random(2_000)})
LOG["clicked"] = (RANDOM.random(2_000) < LOG["price"] * 0.7) * 1
BUCKETS = count()


@pytest.fixture(scope="module", autouse=True)
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        settings = {"ENDPOINT_URL": url, "EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}
        settings |= {"ACCESS_KEY_ID": "made-up", "SECRET_ACCESS_KEY": "made-up"}
        for name, value in (settings | dict.fromkeys(["CONFIG_FILE", "SHARED_CREDENTIALS_FILE"], os.devnull)).items():
            patch.setenv(f"AWS_{name}", value)
        yield url
    server.stop()


class Bucket:
    """Looks at the server through another client than the package's."""

    def __init__(self, endpoint):
        self.client, self.name = boto3.client("s3", endpoint_url=endpoint), f"bucket-{next(BUCKETS)}"
        self.client.create_bucket(Bucket=self.name)

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self, prefix=""):
        found = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", [])
        return {each["Key"].removeprefix(prefix) for each in found} - {""}

    def children(self, prefix):
        """As TF Serving lists them, so that a folder's empty marker counts too."""
        return {key.partition("/")[0] for key in self.keys(prefix)}


@pytest.fixture
def bucket(endpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield Bucket(endpoint)
    assert not list(tmp_path.glob("*:"))


def run(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False).stdout


def after_each(monkeypatch, step, look):
    """Calls `look` after each such step, when the store is as a kill at that moment would leave it."""
    original = getattr(stores, step)
    monkeypatch.setattr(stores, step, lambda *arguments: (original(*arguments), look()))


@pytest.fixture
def version(tmp_path):
    files = {"saved_model.pb": 900, "variables/variables.data-00000-of-00001": 500, "variables/variables.index": 5}
    for name, size in (files | {"assets.extra/tfrec_debias.json": 9}).items():
        (tmp_path / "model" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "model" / name).write_bytes(bytes(size))
    return tmp_path / "model"


def test_the_readmes_flow(bucket):
    for part in (0, 1):
        bucket.put(f"log/site={part}/part 0.parquet", LOG[part::2].to_parquet(index=False))
    bucket.put("log/_SUCCESS", b"")
    bucket.put("shops.csv", pd.DataFrame({"shop_id": range(20), "town": ["a", "b"] * 10}).to_csv(index=False))
    bucket.put("new.csv", LOG.assign(site=0).to_csv(index=False))
    assert "[shop_id, site, town]" in run("init", bucket / "log", bucket / "shops.csv", "--out", bucket / "config.yaml")
    bucket.put("config.yaml", bucket.get("config.yaml").replace((bucket / "log").encode(), b"log"))  # now relative
    train = ["train", bucket / "config.yaml", "--out", bucket / "run", "--set", "training.refit=false"]
    assert f"Report: {bucket / 'run/report.html'}" in run(*train)
    run("predict", bucket / "run", bucket / "new.csv", "--out", bucket / "scores.csv")
    for number in (1, 2, 3):
        published = run("export", bucket / "run", "--to", bucket / "orders", "--keep", "2")
        assert published.strip() == bucket / f"orders/{number}"
    assert bucket.children("orders/") == {"2", "3"}
    scores = np.loadtxt(bucket.get("scores.csv").splitlines()[1:], delimiter=",")[:, 0]
    assert np.corrcoef(scores, LOG["price"])[0, 1] > 0.8
    joined = LOG.assign(site=0, town=np.where(LOG["shop_id"] % 2, "b", "a"))
    np.testing.assert_allclose(td.load(bucket / "orders").predict(joined)["ctr"], scores, rtol=1e-5)

    before = bucket.keys()
    refusals = {
        f"{bucket / 'run'} already holds results": train,
        "is not a run folder": [*train[:3], bucket / "log", "--overwrite"],
        "the table to score": ["predict", bucket / "run", bucket / "new.csv", "--out", bucket / "new.csv"],
        "a table of the run": ["predict", bucket / "run", bucket / "new.csv", "--out", bucket / "shops.csv"],
        "part of a SavedModel": ["export", bucket / "run", "--to", bucket / "orders/3"],
        "the table to read": ["init", bucket / "new.csv", "--out", bucket / "new.csv", "--overwrite"],
    }
    for message, arguments in refusals.items():
        with pytest.raises(td.InputError, match=message):
            run(*arguments)
    assert bucket.keys() == before

    bucket.put("run/notes.txt", b"mine")
    roles = {"click": "clicked", "numeric": ["price"], "refit": False, "verbose": False}
    other = td.fit(LOG, out=bucket / "run", overwrite=True, **roles)
    assert bucket.get("run/notes.txt") == b"mine"
    assert "tables/0.parquet" not in bucket.keys("run/")
    with pytest.raises(td.TrainingError, match=f"break the callers of {bucket / 'orders/3'}"):
        other.export(bucket / "orders")


def test_globs_and_messages(bucket):
    for key in ("log/dt=1/a.csv", "log/dt=2/a.csv", "log/dt=2/_temporary/a.csv", "log/dt=30/a.csv", "logs/b.csv"):
        bucket.put(key, "x\n1\n")
    for table, days in {"log": ["1", "2", "30"], "log/dt=?": ["1", "2"], "**/dt=3*/*.csv": ["30"]}.items():
        assert [batch.table["dt"][0].as_py() for batch in Source(bucket / table).batches(["dt"])] == days
    bucket.put("log/dt=1/a.csv", "x\n1,2\n")
    with pytest.raises(td.InputError, match=f"{bucket / 'log/dt=1/a.csv'}"):
        list(Source(bucket / "log", ["x"]).batches(["x"]))
    with pytest.raises(td.InputError, match="no such table"):
        Source(bucket / "lo")
    with pytest.raises(td.InputError, match="AWS credentials"), local_run("s3://absent/run", has_workers=bool):
        pass


def test_a_model_too_large_for_one_file_has_its_graph_only_after_its_weights(bucket, version, monkeypatch):
    states = []
    after_each(monkeypatch, "upload", lambda: states.append(bucket.keys("m/1/")))
    remote_versions.add_version(version, location(bucket / "m"))
    assert states[:2] == [set(), {"variables/variables.data-00000-of-00001"}]
    assert ["saved_model.pb" in state for state in states] == [False] * 3 + [True] * 2
    assert (len(states[-1]), bucket.children("m/")) == (4, {"1"})


def test_a_version_loads_and_scores_alike_wherever_its_export_is_killed(bucket, monkeypatch, tmp_path):
    roles = {"click": "clicked", "numeric": ["price"], "categorical": ["shop_id"], "refit": False, "verbose": False}
    model, request, scores = td.fit(LOG, **roles), {"price": np.float32([1, 9]), "shop_id": np.array([b"1", b"2"])}, []

    def look():
        if bucket.keys("m/1/"):
            stores.download_folder(location(bucket / "m/1"), copy := tmp_path / f"seen{len(scores)}")
            scores.append(Graph(copy)(request)["ctr"])

    after_each(monkeypatch, "upload", look)
    model.export(bucket / "m", force=True)
    assert len(scores) > 5
    np.testing.assert_allclose(scores, [Graph(model.path / "saved_model")(request)["ctr"]] * len(scores), rtol=1e-6)
    assert bucket.get("m/1/saved_model.pb") == (model.path / "saved_model/saved_model.pb").read_bytes()


@pytest.mark.parametrize("steps", [2, 3, 4])
def test_an_export_that_is_stopped_takes_its_files_back(bucket, version, monkeypatch, steps):
    done = count(1)

    def stop():
        if next(done) == steps:
            raise SystemExit  # as SIGTERM does

    after_each(monkeypatch, "upload", stop)
    with pytest.raises(SystemExit):
        remote_versions.add_version(version, location(bucket / "m"))
    assert not bucket.keys("m/")


def test_what_a_killed_export_left_is_passed_over_and_later_removed(bucket, version, monkeypatch):
    base, claim = location(bucket / "m"), ".export-2-0123456789abcdef"
    remote_versions.add_version(version, base)
    for key in (claim, "2/variables/variables.index"):
        bucket.put(f"m/{key}", b"")
    assert [path.name for path in local_model(base).iterdir()] == ["1"]
    assert remote_versions.add_version(version, base).name == "3"
    assert bucket.children("m/") == {"1", "2", "3", claim}
    tomorrow = time.time() + 86_400
    monkeypatch.setattr(remote_versions, "time", type("Clock", (), {"time": lambda: tomorrow}))
    remote_versions.add_version(version, base)
    assert bucket.children("m/") == {"1", "3", "4"}


def test_two_exports_never_share_a_number(bucket, version, monkeypatch):
    rival = ".export-1-0123456789abcdef"
    after_each(monkeypatch, "upload", lambda: bucket.put(f"m/{rival}", b""))
    assert remote_versions.add_version(version, location(bucket / "m")).name == "2"
    assert bucket.children("m/") == {"2", rival}


def test_a_file_system_that_can_rename_never_shows_a_part(version, tmp_path, monkeypatch):
    """The steps that HDFS gets, on the local disk."""
    monkeypatch.setattr(stores, "_connect", lambda *_: (pyarrow.fs.LocalFileSystem(), str(tmp_path)))
    seen = []
    after_each(monkeypatch, "upload", lambda: seen.extend(tmp_path.glob("m/[0-9]*")))
    remote_versions.add_version(version, StorePath("hdfs", "", "m"))
    assert (seen, os.listdir(tmp_path / "m")) == ([], ["1"])  # noqa: PTH208
    assert (tmp_path / "m/1/saved_model.pb").stat().st_size == 900


def test_a_run_is_never_finished_with_the_files_of_two(bucket, monkeypatch):
    def write(text):
        with local_run(bucket / "run", has_workers=bool) as folder:
            for name in ("metrics.json", "run.json", "report.html", "config.yaml"):
                (folder / name).write_text(text)

    def look():
        names = bucket.keys("run/") - {".tfrec-debias-run"}
        assert "metrics.json" not in names or (len(names), len({bucket.get(f"run/{n}") for n in names})) == (4, 1)

    write("old")
    for step in ("upload", "delete"):
        after_each(monkeypatch, step, look)
    write("newer")
    assert bucket.get("run/metrics.json") == b"newer"


def test_a_stopped_run_keeps_its_checkpoints_and_an_overtaken_one_its_files(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("tfrec_debias.storage.remote_runs.mkdtemp", partial(mkdtemp, dir=tmp_path))
    with pytest.raises(SystemExit), local_run(bucket / "run", has_workers=bool) as folder:
        (folder / "stage.npz").write_text("first")
        raise SystemExit
    with (
        pytest.raises(td.InputError, match=r"Another job.*kept in"),
        local_run(bucket / "run", has_workers=bool) as folder,
    ):
        assert (folder / "stage.npz").read_text() == "first"
        (folder / "stage.npz").write_text("second")
        bucket.put("run/metrics.json", b"{}")
    assert ((folder / "stage.npz").read_text(), bucket.get("run/stage.npz")) == ("second", b"first")
