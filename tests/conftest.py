import os
from pathlib import Path

import pytest

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.logs.loading import read_log
from tfrec_debias.data.tables.reader import Reader
from tfrec_debias.datasets import simulator


@pytest.fixture(scope="session")
def world():
    """A log and new rows from one small simulated platform."""
    options = {"users": 200, "shops": 60, "ctr": 0.3, "cvr": 0.15}
    return simulator.simulate(30_000, **options), simulator.simulate(5_000, sample=1, **options)


@pytest.fixture(scope="session")
def model(world, tmp_path_factory):
    """The default method, trained once for all the tests that only read it."""
    log, new = world
    return td.fit(log, test=new, out=tmp_path_factory.mktemp("model") / "run", verbose=False, **simulator.COLUMNS)


@pytest.fixture
def read(tmp_path):
    """Reads a table as training does, without TensorFlow."""

    def read(table, **settings):
        config = to_config(table, settings)
        reader = Reader.for_config(config.data, config.features)
        return read_log(config.data, config.features, config.training, reader, tmp_path)

    return read


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("TFREC_DEBIAS_DATA", "no such folder"))
    if not folder.is_dir():
        pytest.skip("TFREC_DEBIAS_DATA does not name a folder")
    return folder
