import sys

import pytest
from typer.testing import CliRunner

from tfrec_debias.cli import app
from tfrec_debias.errors import InputError


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(command, *modules):
        options = [word for module in modules for word in ("--module", module)]
        CliRunner().invoke(app, [command, "absent.yaml", "--out", "out", *options], catch_exceptions=False)

    return run


@pytest.mark.parametrize("command", ["train", "compare", "tune"])
def test_files_and_dotted_names_are_imported_before_the_config_is_read(command, run, tmp_path):
    (tmp_path / f"team_{command}").mkdir()
    (tmp_path / f"team_{command}/networks.py").write_text("open('dotted', 'w').close()")
    (tmp_path / "json.py").write_text("import json; json.dumps(1); open('file', 'w').close()")
    with pytest.raises(InputError, match=r"absent\.yaml"):
        run(command, f"team_{command}.networks", "json.py")
    assert (tmp_path / "dotted").exists()
    assert (tmp_path / "file").exists()


@pytest.mark.parametrize("name", ["absent.py", "absent_package.networks", "some/folder", ""])
def test_a_module_that_is_not_there_is_a_plain_mistake(name, run):
    with pytest.raises(InputError, match=f"--module {name} is neither"):
        run("train", name)


def test_a_fault_within_the_module_keeps_its_own_error(run, tmp_path):
    (tmp_path / "faulty.py").write_text("import absent_library")
    with pytest.raises(ModuleNotFoundError, match="absent_library"):
        run("train", "faulty")
