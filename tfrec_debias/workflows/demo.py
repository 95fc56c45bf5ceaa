"""Four methods on the simulator, scored against its true rates."""

from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from tfrec_debias.config.keywords import to_config
from tfrec_debias.config.methods import parse_method
from tfrec_debias.datasets import simulator
from tfrec_debias.evaluation.truth import against_truth
from tfrec_debias.features.table import encode_config
from tfrec_debias.storage import run_folder
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.workflows.training.train import save_run
from tfrec_debias.workflows.training.training_run import TrainingRun

METHODS = ("naive", "ips", "dr", "extradebias")
_NEW_ROWS = 20_000
_NOT_IN_A_LOG = ["shown", "blocked", "true_ctr", "true_cvr", "user_x", "user_y", "shop_x", "shop_y"]


def demo(folder: Path, rows: int, seed: int) -> tuple[pd.DataFrame, Path]:
    """The results, and ExtraDebias's run folder, which also holds `log.csv` and `new.csv` to try commands on."""
    world: dict[str, Any] = {"seed": seed, "users": max(rows // 100, 20), "shops": max(rows // 500, 20)}
    log, new = simulator.simulate(rows, **world), simulator.simulate(_NEW_ROWS, sample=1, **world)
    numbered = (folder.with_name(f"{folder.name}-{number}") for number in count(2))
    folder = folder if not folder.exists() else next(path for path in numbered if not path.exists())
    with run_folder.claim(folder, {"demo": [rows, seed]}) as run:
        assert run
        log.drop(columns=_NOT_IN_A_LOG).to_csv(run / "log.csv", index=False)
        new.drop(columns=_NOT_IN_A_LOG).to_csv(run / "new.csv", index=False)
        config = to_config(run / "log.csv", {**simulator.COLUMNS, "seed": seed})
        with (
            closing(Monitor(run / run_folder.TENSORBOARD)) as monitor,
            closing(encode_config(config, run)) as table,
        ):
            training, results = TrainingRun.start(table, monitor), {}
            for name in METHODS:
                trained = training.train(parse_method(name), scope=f"{name}/")
                scores = training.score(trained, new)
                results[name] = against_truth(scores["cvr"], new["true_cvr"].to_numpy(), new["blocked"].to_numpy())
            with run_folder.saving(run):
                save_run(training, trained, run)
    return pd.DataFrame(results).T, folder
