"""The stacking paper on Taobao's four files, with its Table 2 for the NCF: python pipelines/taobao.py FOLDER"""

import argparse
from pathlib import Path

import table5

import tfrec_debias as td
from tfrec_debias.cli import plain_messages

TABLE_2 = {
    "backbone": {"name": "ncf", "embedding_dim": 64, "hidden_units": [256, 128, 64, 32], "dropout": 0.2},
    "training": {
        "optimizer": "adamw",
        "learning_rate": 1e-3,
        "weight_decay": 1e-4,
        "batch_size": 8192,
        "max_epochs": 8,
        "patience": 3,
        "clip_norm": 5.0,
    },
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/taobao"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--drop-missing", action="store_true", help="drop rows with gaps, as the paper does")
    arguments = parser.parse_args()
    with plain_messages():
        config = td.datasets.load_taobao(arguments.folder, arguments.out, drop_missing=arguments.drop_missing)
        table5.main(config.replace(**TABLE_2), arguments.out / "table5", arguments.seeds)
