import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
import yaml

import tfrec_debias as td
from tfrec_debias.config import METHODS
from tfrec_debias.datasets import simulator

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/methods.md").read_text()
HIDDEN = ["shown", "blocked", "true_ctr", "true_cvr", "user_x", "user_y", "shop_x", "shop_y"]  # as in the demo
BARE_DATA = {"train": "log.csv", "click": "c"}


def test_the_guide_describes_every_method():
    assert [name for name in METHODS if f"`{name}`" not in PAGE] == []


def test_its_new_method_is_short_and_its_model_loads_where_the_method_is_unknown():
    (code,), result = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), {}
    try:
        exec(code, result)
    finally:
        METHODS.pop("capped-ips", None)
    assert len(code.splitlines()) < 40
    scores = td.load(result["model"].path).predict(result["log"])
    assert scores["cvr"].corr(result["log"]["true_cvr"]) > 0.2


def blocks(language):
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [block for page in pages if page.name != "methods.md" for block in pattern.findall(page.read_text())]


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], page.name


def test_every_config_in_it_is_valid():
    for settings in map(yaml.safe_load, blocks("yaml")):
        if "data" not in settings:
            settings = {"features": settings.pop("features", {"numeric": ["x"]}), "data": BARE_DATA | settings}
        assert td.Config.model_validate(settings).data.click


@pytest.mark.long
def test_every_command_and_code_block_runs(tmp_path, monkeypatch):
    """As typed, but on a small log, and with two seeds and trials."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    world = {"users": 60, "shops": 20}  # the demo's, whose model is tested on these rows
    log, new = (simulator.simulate(6_000, sample=sample, **world).drop(columns=HIDDEN) for sample in (0, 1))
    log.to_csv("log.csv", index=False)
    new.to_csv("new.csv", index=False)
    new.assign(old_score=0.08).to_parquet("test.parquet")
    new.query("distance_km > 10").assign(expected_views=100, basket=25).to_csv("blocked_pairs.csv", index=False)
    arm = td.assign(new["user_id"], canary_share=0.1, salt="orders-v2")
    new.assign(arm=arm, paid=25 * new["ordered"], spent=0.1).to_csv("outcomes.csv", index=False)

    lines = [line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()]
    with ExitStack() as servers:
        for line in (line for line in lines if line.startswith(("tfrec-debias", "curl"))):
            line = re.sub(r"(--seeds|--trials) \d+", r"\1 2", line).replace("debias demo", "debias demo --rows 6000")
            if "--warm-start" in line:
                earlier = pd.read_csv("runs/demo/log.csv")[:4_000]
                td.fit(td.Config.load("config.yaml"), train=earlier, out="runs/0530", verbose=False)
            if line.startswith("tfrec-debias serve"):
                server = servers.enter_context(subprocess.Popen(f"exec {line}", shell=True, stdout=subprocess.PIPE))
                servers.callback(server.terminate)
                assert server.stdout.readline()
            else:
                subprocess.run(line.replace("curl", "curl --fail"), shell=True, check=True)
        candidates = new.drop(columns=["user_id", "ts"])[:20]
        for block in blocks("python"):
            exec(block, {"td": td, "log": log, "new": new, "table": new, "candidates": candidates, "user_id": 7})
