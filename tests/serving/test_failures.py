import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfrec_debias as td
from tfrec_debias.serving.failures import plain_errors


def test_a_full_memory_is_named_once_with_its_fix():
    fill = tf.function(lambda size: tf.fill([size], 1.0), autograph=False)
    message = r"^Out of memory: OOM when allocating.*features\.hashed"
    with pytest.raises(OSError, match=message) as caught, plain_errors(), plain_errors():
        fill(tf.constant(2**55))
    assert str(caught.value).count("Out of memory") == 1


@tf.function(autograph=False)
def write_in_a_graph(path):
    tf.io.write_file(path, "x")


@pytest.mark.parametrize("write", [lambda path: Path(path).write_text("x"), np.zeros(10**6).tofile, write_in_a_graph])
def test_a_full_disk_is_named_with_its_fix(write):
    with pytest.raises(OSError, match=r"^The disk has no room left: .*another disk") as caught, plain_errors():
        write("/dev/full")
    assert "Graph execution error" not in str(caught.value)


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: bytes(len(data))], ids=["cut", "zeroed"])
def test_damaged_variables_are_named_with_their_fix(model, tmp_path, damage):
    (file,) = shutil.copytree(model.path / "saved_model", tmp_path / "model").glob("variables/*.data-*")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(td.InputError, match=r"its variables cannot be loaded\. Copy the whole folder again") as caught:
        td.load(tmp_path / "model")
    assert "Graph execution error" not in str(caught.value)
