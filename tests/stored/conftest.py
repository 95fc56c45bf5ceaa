import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def run(request, tmp_path):
    """The stored run of the test module's FORMAT."""
    with tarfile.open(Path(__file__).with_name(f"format_{request.module.FORMAT}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "run"
