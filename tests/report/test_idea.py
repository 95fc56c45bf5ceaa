import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest


@pytest.mark.long
def test_the_picture_has_three_lines_and_a_band(tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[2] / "pipelines/idea.py"))
    script["main"](rows=20_000, seed=0, out=tmp_path / "idea.svg")
    picture = ElementTree.parse(tmp_path / "idea.svg")
    assert [len(picture.findall(f"{{*}}{shape}")) for shape in ("polyline", "polygon")] == [3, 1]
