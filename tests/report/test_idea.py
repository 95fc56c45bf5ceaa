import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest


@pytest.mark.long
def test_the_picture_has_three_lines_and_a_band(tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[2] / "pipelines/idea.py"))
    script["main"](rows=20_000, seed=0, out=tmp_path / "idea.svg")
    picture = ElementTree.parse(tmp_path / "idea.svg")
    curves = [each.get("style") for each in picture.iterfind(".//{*}path[@clip-path]") if each.get("d").count("L") > 4]
    assert [sum(part in style for style in curves) for part in ("fill: none", "opacity: 0.15")] == [3, 1]
