import contextlib
import json
import shutil
from pathlib import Path

import pytest

from tfrec_debias import InputError
from tfrec_debias.storage.run_folder import claim, saving

SAME = {"training.seed": 0, "the contents of data.train": "abc"}


def finish(run, text):
    with saving(run):
        (run / "saved_model").mkdir(exist_ok=True)
        (run / "saved_model/saved_model.pb").write_text(text)
        (run / "metrics.json").write_text(text)


def results(run):
    return [(run / name).read_text() for name in ("metrics.json", "saved_model/saved_model.pb")]


def interrupt(run, error=KeyboardInterrupt, **options):
    with pytest.raises(error), claim(run, SAME, **options) as target:
        (target / "checkpoints/first").mkdir(parents=True, exist_ok=True)
        (target / "checkpoints/first/stage.npz").touch()
        raise error


@pytest.fixture
def finished(tmp_path):
    with claim(tmp_path / "run", SAME) as target:
        finish(target, "first")
    return target


def test_results_are_replaced_only_on_request_and_only_by_whole_ones(finished):
    with pytest.raises(InputError, match="already holds results"), claim(finished, SAME):
        pass
    interrupt(finished, OSError, overwrite=True)
    assert results(finished) == ["first"] * 2
    with claim(finished, SAME, resume=True) as target:
        assert (target / "checkpoints/first/stage.npz").exists()
        finish(target, "second")
    assert results(finished) == ["second"] * 2
    assert {path.name for path in finished.glob("[!.]*")} == {"metrics.json", "run.json", "saved_model"}


@pytest.mark.parametrize("renames", range(5))
def test_a_job_that_dies_while_moving_in_loses_nothing(finished, monkeypatch, renames):
    rename, allowed = Path.rename, iter(range(renames))

    def dying(*paths):
        if next(allowed, None) is None:
            raise SystemExit
        return rename(*paths)

    with (
        monkeypatch.context() as patch,
        contextlib.suppress(SystemExit),
        claim(finished, SAME, overwrite=True) as target,
    ):
        finish(target, "second")
        patch.setattr(Path, "rename", dying)
    with claim(finished, SAME, resume=True) as target:
        assert target is None
    assert results(finished) == ["second"] * 2


def test_two_jobs_cannot_share_a_folder(tmp_path):
    with claim(tmp_path, SAME), pytest.raises(InputError, match="Another job"), claim(tmp_path, SAME, resume=True):
        pass


def test_a_folder_of_other_files_is_never_written_to(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match="not a run folder"), claim(tmp_path, SAME, overwrite=True):
        pass


def test_an_interrupted_run_is_kept_until_it_is_resumed_or_overwritten(tmp_path):
    interrupt(tmp_path)
    with pytest.raises(InputError, match="--resume continues"), claim(tmp_path, SAME):
        pass
    changed = {"training.seed": 1, "the contents of data.train": "xyz"}
    message = r"change in training.seed \(from 0 to 1\), the contents of data.train"
    with pytest.raises(InputError, match=message), claim(tmp_path, changed, resume=True):
        pass
    assert (tmp_path / "checkpoints/first/stage.npz").exists()
    with claim(tmp_path, changed, overwrite=True):
        assert not (tmp_path / "checkpoints").exists()


def test_a_run_that_failed_on_its_input_can_simply_be_started_again(tmp_path):
    interrupt(tmp_path, InputError)
    with claim(tmp_path, {}) as target:
        assert target == tmp_path


@pytest.mark.parametrize(("text", "message"), [(json.dumps({"format": 99}), "Upgrade"), ("{", "damaged")])
def test_a_newer_or_damaged_run_is_refused(finished, text, message):
    (finished / "run.json").write_text(text)
    with pytest.raises(InputError, match=message), claim(finished, SAME, resume=True):
        pass


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")


def mine(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.read_bytes() == b"mine")
    return {str(path.relative_to(folder)) for path in files}


BESIDE = {
    *("tables/log.csv", "saved_model/notes.txt", "weights/plot.png", "checkpoints/first/todo", ".cache-notes"),
    *("tensorboard/notes.txt", "tensorboard/baseline/events.out.tfevents.1"),
}


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_users_files_outlive_a_failed_run(tmp_path, overwrite):
    with pytest.raises(InputError), claim(tmp_path, SAME):
        raise InputError("a typo")
    put(tmp_path, "config.yaml", "tables/log.csv")
    with pytest.raises(InputError, match=r"config\.yaml is in the way"), claim(tmp_path, SAME, overwrite=overwrite):
        pass
    (tmp_path / "config.yaml").rename(tmp_path / "mine.yaml")
    with claim(tmp_path, SAME, overwrite=overwrite) as target:
        finish(target, "first")
    assert mine(tmp_path) == {"mine.yaml", "tables/log.csv"}


def test_overwriting_leaves_a_users_files_wherever_they_are(finished):
    put(finished, *BESIDE)
    for text in ("second", "third"):
        with claim(finished, SAME, overwrite=True) as target:
            finish(target, text)
        assert (results(finished), mine(finished)) == ([text] * 2, BESIDE)


@pytest.mark.parametrize("name", ["metrics.json", "tables/0.parquet", "weights"])
def test_a_changed_or_foreign_file_in_a_results_place_is_named(finished, name):
    put(finished, name)
    with pytest.raises(InputError, match=f"{name} is in the way"), claim(finished, SAME, overwrite=True):
        pass
    assert mine(finished) == {name}


def test_a_file_that_arrives_during_training_is_not_lost(tmp_path):
    def job():
        with claim(tmp_path / "run", SAME) as target:
            put(target, "report.html", "tensorboard/notes.txt")
            finish(target, "first")

    with pytest.raises(InputError, match=r"report\.html is in the way"):
        job()
    assert mine(tmp_path / "run") == {"report.html", "tensorboard/notes.txt"}


def test_a_killed_job_owns_its_work_and_nothing_else(tmp_path):
    work = ["checkpoints/first/stage.npz", ".cache-abcd1234/ids", "tensorboard/ips/train/events.out.tfevents.2"]
    with claim(tmp_path / "run", SAME) as target:
        put(target, *work)
        killed = shutil.copytree(target, tmp_path / "killed")
    put(killed, "tables/log.csv", "checkpoints/notes.txt")
    with claim(killed, SAME, overwrite=True):
        assert mine(killed) == {"tables/log.csv", "checkpoints/notes.txt"}


def test_a_result_that_the_new_run_reads_is_not_replaced(finished, tmp_path):
    (link := tmp_path / "table.json").symlink_to(finished / "metrics.json")
    with pytest.raises(InputError, match="a table of this run"), claim(finished, SAME, overwrite=True, inputs=[link]):
        pass
