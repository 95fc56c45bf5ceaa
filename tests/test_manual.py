import re
from pathlib import Path

import tfrec_debias as td
from tfrec_debias.config import METHODS
from tfrec_debias.methods.registry import RECIPES

PAGE = (Path(__file__).parents[1] / "docs/methods.md").read_text()


def test_the_guide_describes_every_method():
    assert [name for name in METHODS if f"`{name}`" not in PAGE] == []


def test_its_new_method_is_short_and_its_model_loads_where_the_method_is_unknown():
    (code,), result = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), {}
    try:
        exec(code, result)
    finally:
        METHODS.pop("capped-ips", None)
        RECIPES.pop("capped-ips", None)
    assert len(code.splitlines()) < 40
    scores = td.load(result["model"].path).predict(result["log"])
    assert scores["cvr"].corr(result["log"]["true_cvr"]) > 0.2
