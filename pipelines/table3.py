"""Table 3 of the ExtraDebias paper for any log: python pipelines/table3.py CONFIG "distance_km > 10"

The config needs `data.test`. Training rows that match the rule lose their labels, and no model is told the rule.
"""

import argparse
from pathlib import Path

import tfrec_debias as td
from tfrec_debias.cli import plain_messages

METHODS = ["naive", "esmm", "ips", "dr", "akbips", "akbdr", "dce-dr", "escm2-ips", "escm2-dr", "extradebias"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("hide", metavar="rule")
    parser.add_argument("--out", type=Path, default=Path("runs/table3"))
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trials", type=int, default=0, help="first tune every method for this many trials")
    settings = vars(parser.parse_args())
    with plain_messages():
        print(td.compare(td.Config.load(settings.pop("config")), blocked=None, **settings).to_markdown())
