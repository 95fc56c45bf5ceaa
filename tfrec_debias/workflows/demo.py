"""Four methods on the simulator, scored against its true rates; and an exploration of what it blocks."""

from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfrec_debias.config.keywords import to_config
from tfrec_debias.config.methods import parse_method
from tfrec_debias.datasets import simulator
from tfrec_debias.evaluation.narrowing import draw_narrowing
from tfrec_debias.evaluation.truth import against_truth
from tfrec_debias.features.table import encode_config
from tfrec_debias.storage import run_folder
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.workflows.scoring.explore import explore
from tfrec_debias.workflows.scoring.whatif import whatif
from tfrec_debias.workflows.training.rehearsal import Rehearsal
from tfrec_debias.workflows.training.train import save_run
from tfrec_debias.workflows.training.training_run import TrainingRun

METHODS = ("naive", "ips", "dr", "extradebias")
PICTURE, BREAK_EVEN = "exploration.svg", 0.05
_NEW_ROWS, _EXPLORABLE_ROWS, _BUDGETS = 20_000, 200_000, (2_000, 8_000, 24_000)
_NOT_IN_A_LOG = ["shown", "blocked", "true_ctr", "true_cvr", "user_x", "user_y", "shop_x", "shop_y"]


def demo(folder: Path, rows: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, Path]:
    """The methods' results, those of the exploration, and ExtraDebias's run folder.

    That also holds a picture of the exploration, and `log.csv`, `new.csv` and `blocked.csv` to try commands on.
    """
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
            blocked = simulator.simulate(_EXPLORABLE_ROWS, sample=2, leak=1, **world).query("blocked")
            blocked.drop(columns=[*_NOT_IN_A_LOG, "clicked", "ordered"]).to_csv(run / "blocked.csv", index=False)
            steps = _explore(Rehearsal(table, trained.scorer), blocked)
            truth = np.average(blocked["true_cvr"], weights=blocked["true_ctr"])
            (run / PICTURE).write_text(draw_narrowing(steps, float(truth)), "utf-8")
    return pd.DataFrame(results).T, steps.assign(true_cvr=truth), folder


def _explore(model: Rehearsal, blocked: pd.DataFrame) -> pd.DataFrame:
    """Plans each budget, shows the pairs that it draws, and decides on the whole region by what they did."""
    draws, steps = np.random.default_rng(0).random(len(blocked)), {}
    for budget in (0, *_BUDGETS):
        corrected = model
        if budget:
            plan = explore(
                model.pairs(), blocked, [], impressions=min(budget, len(blocked)), margin=1, keys=(), salt=""
            )
            chance = plan.rows["explore_probability"].to_numpy()
            corrected = model.after(blocked[draws < chance], chance[draws < chance], blocked)
        steps[budget] = whatif(corrected.pairs(), blocked, [], break_even=BREAK_EVEN).iloc[-1]
    return pd.DataFrame(steps).T.infer_objects()[["cvr", "cvr_lower", "cvr_upper", "decision"]]
