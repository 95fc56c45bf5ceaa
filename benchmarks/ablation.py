"""The default method taken apart. Each step adds one thing to the one before it, and all come from the same run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit

from tfrec_debias.methods.extradebias import bounding, recipe
from tfrec_debias.methods.extradebias.served import Extrapolator
from tfrec_debias.propensity.continuation import continued_network
from tfrec_debias.workflows.training import train


@dataclass
class Ablation:
    """The `rates` of each step, and the seconds that the run spent on backtests and on this scoring."""

    rates: dict[str, np.ndarray] = field(default_factory=dict)
    backtest_seconds: float = 0.0
    own_seconds: float = 0.0


@contextmanager
def ablating(table: pd.DataFrame) -> Iterator[Ablation]:
    """Scores `table` with the parts of the model that `td.fit` trains meanwhile, which its export leaves out."""
    ablation, save_run = Ablation(), train.save_run

    def score_and_save(training, trained, run):
        started, scorer = time.perf_counter(), trained.scorer
        if isinstance(parts := scorer.predictor, Extrapolator):
            steps = {
                "networks": parts.teacher.networks.rate,
                "with trees": parts.teacher,
                "with the continuation": continued_network(parts.teacher, parts.trend),
            }

            def rates(batch):
                return {name: expit(logits(parts.trend.logged.clip(batch))) for name, logits in steps.items()}

            ablation.rates = training.score(replace(trained, scorer=rates), table)
        ablation.own_seconds = time.perf_counter() - started
        return save_run(training, trained, run)

    def timed(function):
        def call(*arguments):
            started, result = time.perf_counter(), function(*arguments)
            ablation.backtest_seconds += time.perf_counter() - started
            return result

        return call

    with (
        patch.object(train, "save_run", score_and_save),
        patch.object(recipe, "backtest_rules", timed(recipe.backtest_rules)),
        patch.object(bounding, "choose_tau", timed(bounding.choose_tau)),
    ):
        yield ablation
