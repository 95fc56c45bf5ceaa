"""No command loses, leaks or misplaces a user's data."""

import json
import shutil
import stat

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import tfrec_debias as td
from tfrec_debias.cli import app
from tfrec_debias.config.keywords import to_config
from tfrec_debias.serving.local.server import serving
from tfrec_debias.storage import identity, study_folder


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Twenty users with e-mail addresses for ids, and a private table of them. The log ends as scores do."""
    folder, random = tmp_path_factory.mktemp("private"), np.random.default_rng(0)
    users = pd.DataFrame({"who": [f"person{n}@example.com" for n in range(20)], "age": np.arange(20) + 20.125})
    users.assign(salary=1, team=["a", "b"] * 10).to_csv(folder / "users.csv", index=False)
    (folder / "users.csv").chmod(0o600)
    user = random.integers(20, size=2_000)
    log = pd.DataFrame({"who": users["who"].to_numpy()[user], "account": [f"acct-{n}" for n in user]})
    log = log.assign(deviceId=[f"dev-{n}" for n in user], c=random.random(len(user)) < user / 20, ctr=0.5)
    log.to_csv(folder / "log.csv", index=False, quoting=1)
    log.head(5).to_csv(folder / "new.csv", index=False)
    settings = {"click": "c", "user": "account", "categorical": ["who", "account", "deviceId"], "numeric": ["age"]}
    join = [{"table": folder / "users.csv", "key": "who"}]
    return td.fit(folder / "log.csv", out=folder / "run", join=join, refit=False, verbose=False, **settings)


def test_a_run_and_its_copy_hold_the_used_columns_as_privately_as_their_source(run, tmp_path):
    for folder in (run.path, run.save(tmp_path / "copy")):
        assert list(pd.read_parquet(folder / "tables/0.parquet")) == ["who", "age"]
        for name in ("tables/0.parquet", "weights/features.json", "metrics.json", "report.html"):
            assert stat.S_IMODE((folder / name).stat().st_mode) == 0o600


def test_a_side_column_that_the_run_left_out_is_explained(run):
    folder = run.path.parent
    with pytest.raises(td.InputError, match=r"no column 'team'.*side_tables="):
        run._scoring.predict(folder / "new.csv", [], ["team"])
    whole = td.load(run.path, side_tables=[folder / "users.csv"])
    assert list(whole._scoring.predict(folder / "new.csv", [], ["team"]))


def test_neither_an_export_nor_the_report_names_a_user(run, tmp_path):
    version = run.export(tmp_path)
    files = [*version.rglob("*"), *(run.path / "saved_model").rglob("*"), *run.path.glob("[mr]e[tp]*")]
    for file in filter(lambda path: path.is_file(), files):
        assert not [text for text in (b"@example.com", b"acct-", b"dev-") if text in file.read_bytes()], file
    sample = json.loads((version / "assets.extra/sample_request.json").read_text(), parse_constant=pytest.fail)
    assert sample["instances"][0]["age"] == 1


@pytest.mark.parametrize("name", ["log.csv", "users.csv", "new.csv", "run/tables/0.parquet"])
def test_predict_writes_over_no_input(run, tmp_path, name):
    file = run.path.parent / name
    before = file.read_bytes()
    (link := tmp_path / file.name).symlink_to(file)
    for out in (file, link):
        with pytest.raises(td.InputError, match="Write to another file"):
            run.predict_to_file(run.path.parent / "new.csv", out)
    assert file.read_bytes() == before


def test_neither_does_the_client(run, tmp_path):
    with (
        serving("m", run.export(tmp_path).parent, "127.0.0.1", 0, 0) as ports,
        td.Client(f"http://127.0.0.1:{ports[1]}/v1/models/m", run=run.path) as client,
        pytest.raises(td.InputError, match="a table of the run"),
    ):
        client.predict_to_file(run.path.parent / "new.csv", run.path.parent / "log.csv")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_predict_replaces_its_own_scores_and_no_other_table(run, tmp_path, suffix):
    new, out = run.path.parent / "new.csv", tmp_path / f"scores.{suffix}"
    for keep in (["who"], [], ["account"]):
        assert run.predict_to_file(new, out, keep=keep) == 5
    for columns in (["shop", "ctr"], ["ctr", "shop"]):
        getattr(pd.DataFrame([[1, 0.5]], columns=columns), f"to_{suffix}")(out, index=False)
        with pytest.raises(td.InputError, match="no file of scores"):
            run.predict_to_file(new, out)


def test_init_replaces_only_a_config(world, tmp_path):
    world[1][:500].to_csv(table := tmp_path / "x.csv", index=False)
    other, before = shutil.copy(table, tmp_path / "y.csv"), table.read_bytes()
    (link := tmp_path / "link.yaml").symlink_to(table)
    for out in (table, link, other):
        with pytest.raises(td.InputError, match="Write to another file"):
            invoke("init", table, "--out", out, "--overwrite")
        assert out.read_bytes() == before
    for _ in range(2):
        assert invoke("init", table, "--out", tmp_path / "config.txt", "--overwrite").exit_code == 0


def test_a_study_replaces_only_the_summary_that_it_wrote(tmp_path):
    config = to_config(pd.DataFrame({"x": [1], "c": [1]}), {"click": "c", "numeric": ["x"]})
    for text in ("first", "second"):
        with study_folder.claim(tmp_path, config, "tuning"):
            study_folder.write_summary(tmp_path, "best.yaml", text)
    (tmp_path / "best.yaml").write_text("edited")
    with (
        pytest.raises(td.InputError, match=r"best\.yaml is in the way"),
        study_folder.claim(tmp_path, config, "tuning"),
    ):
        pass


def test_a_setting_that_an_earlier_release_lacked_counts_as_its_default():
    table = pd.DataFrame({"x": [1], "c": [1]})
    settings = {"click": "c", "conversion": "y", "numeric": ["x"], "join": [{"table": table, "key": "x"}]}
    now = identity.describe(to_config(table, settings))
    earlier = json.loads(json.dumps(now))
    for key in ("data.decimal", "features.rate_smoothing", "method.center", "backbone.rank"):
        del earlier[key]
    del earlier["data.join"][0]["as_of"], earlier["method.teacher"]["learning_rate"]
    assert identity.changes(earlier, now) == []
    assert identity.changes(earlier, now | {"data.decimal": ","}) == ["data.decimal (from '.' to ',')"]


URL = "ftp://127.0.0.1/x.csv"


@pytest.mark.parametrize(
    "line",
    [
        *("export run --to URL", "export URL --to a", "demo --out URL", "demo --to URL", "serve URL", "init URL"),
        *("init a --out URL", "train URL --out a", "train a --out URL", "train a --out b --warm-start URL"),
        *("tune a --out URL", "compare a --out URL", "predict URL a --out b.csv", "predict a b --out URL"),
        *("evaluate a URL", "whatif URL a", "abtest URL --conversion y"),
    ],
)
def test_every_command_refuses_a_url(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(td.InputError, match=f"{URL} is a URL"):
        invoke(*line.replace("URL", URL).split())
    assert not list(tmp_path.iterdir())


def test_so_does_every_function(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log, roles = run.path.parent / "log.csv", {"click": "c", "numeric": ["ctr"]}
    for call in (
        run.export,
        run.save,
        td.load,
        lambda url: run.predict_to_file(log, url),
        lambda url: td.fit(url + ".yaml"),
        lambda url: td.fit(log, out=url, **roles),
        lambda url: td.fit(log, warm_start=url, **roles),
        lambda url: td.tune(log, out=url, **roles),
        lambda url: td.compare(log, out=url, **roles),
        lambda url: td.Client("http://127.0.0.1:1/v1/models/m", run=url),
    ):
        with pytest.raises(td.InputError, match="is a URL"):
            call("ftp://127.0.0.1/x.csv")
    assert not list(tmp_path.iterdir())
