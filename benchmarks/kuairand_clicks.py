"""The stacking paper's Table 5 on KuaiRand-Pure's clicks: python benchmarks/kuairand_clicks.py FOLDER"""

import argparse
import runpy
from pathlib import Path

from tfrec_debias.config.keywords import to_config
from tfrec_debias.datasets import kuairand

VALIDATION_DATE = 20220504
SETTINGS = {
    **kuairand.COLUMNS,
    "conversion": None,
    "cyclic": True,
    "rates": [["user_id"], ["video_id"], ["author_id"], ["user_id", "tab"], ["user_id", "hour"], ["video_id", "tab"]],
    "exposure": {"of": "tab", "given": ["hour", "upload_type"]},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/kuairand-clicks"))
    parser.add_argument("--seed", type=int, default=1, help="the first")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    log = kuairand.load_kuairand(arguments.folder)
    train, validation, test = (log.query(f"date {sign} {VALIDATION_DATE}") for sign in ("<", "==", ">"))
    config = to_config(train, {**SETTINGS, "validation": validation, "test": test, "seed": arguments.seed})
    table5 = runpy.run_path(str(Path(__file__).parents[1] / "pipelines/table5.py"))
    table5["main"](config, arguments.out, arguments.seeds)
