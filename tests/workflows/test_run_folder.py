import contextlib
import json
from pathlib import Path

import pytest

from tfrec_debias import InputError
from tfrec_debias.workflows.run_folder import claim

SAME = {"training.seed": 0, "the contents of data.train": "abc"}


def finish(run, text):
    (run / "saved_model").mkdir()
    (run / "saved_model/which").write_text(text)
    (run / "metrics.json").write_text(text)


def results(run):
    return [(run / name).read_text() for name in ("metrics.json", "saved_model/which")]


def interrupt(run, error=KeyboardInterrupt, **options):
    with pytest.raises(error), claim(run, SAME, **options) as target:
        (target / "checkpoints").mkdir(exist_ok=True)
        (target / "checkpoints/stage").touch()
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
        assert (target / "checkpoints/stage").exists()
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
    assert (tmp_path / "checkpoints/stage").exists()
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
