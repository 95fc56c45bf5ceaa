"""Training methods on one encoded table, which they share along with its propensities."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from tfrec_debias.config import Config, MethodConfig
from tfrec_debias.config.methods import needs_catboost
from tfrec_debias.data.tables.inputs import feature_kinds, read_features
from tfrec_debias.errors import UnsuitableMethodError
from tfrec_debias.evaluation.calibration import fit_platt
from tfrec_debias.evaluation.metrics import summarize
from tfrec_debias.evaluation.populations import Report, report
from tfrec_debias.evaluation.skill import measure_baseline
from tfrec_debias.features.table import EncodedTable
from tfrec_debias.fitting.fitter import Workbench, unit_mean
from tfrec_debias.fitting.model_cache import Memory
from tfrec_debias.fitting.problem import Problem
from tfrec_debias.methods.student import Extrapolator
from tfrec_debias.propensity.propensities import Observation
from tfrec_debias.serving.scorer import Predictor, Scorer
from tfrec_debias.training.checkpoints import Checkpoints
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.training.trainer import Trainer
from tfrec_debias.workflows.evaluating.labelled import encoded_batches, stack
from tfrec_debias.workflows.scoring.tables import Scores
from tfrec_debias.workflows.training.checks import check_rule
from tfrec_debias.workflows.training.leaks import cautions, check_for_leaks
from tfrec_debias.workflows.training.reporting import HeldOut


def check_installed(method: MethodConfig) -> None:
    if needs_catboost(method) and not find_spec("catboost"):
        raise UnsuitableMethodError(f'{method.name} needs CatBoost. In your clone, run: pip install ".[stacking]"')


@dataclass(frozen=True)
class Trained:
    config: Config
    scorer: Scorer
    metrics: dict[str, Any]
    held_out: HeldOut


class Experiment:
    def __init__(self, table: EncodedTable, monitor: Monitor, checkpoints: Checkpoints | None = None) -> None:
        self.table, self.monitor, self._checkpoints = table, monitor, checkpoints
        self._observations: dict[float | None, Observation] = {}
        self._memory = Memory()
        self._strongest_feature = check_for_leaks(table)
        self.notes = [*table.log.notes, *check_rule(table)]
        target = table.config.data.target
        monitor.say(f"Predicting {target.output} from {target.observed_rows} rows, for {target.population}.")
        for note in self.notes:
            monitor.say(f"Note: {note}")

    def train(self, method: MethodConfig, scope: str = "") -> Trained:
        """Fits with the validation rows held out, and then, if the config says so, on all rows.

        `scope` prefixes the names of its TensorBoard runs.
        """
        check_installed(method)
        config = self.table.config.replace(method=method, backbone=self.table.config.backbone)
        observation, target = self.observe(getattr(method, "percentile", None)), config.data.target
        self.monitor.say(f"Training {method.name}")
        bench, learn = self._workbench(scope), self._memory
        learn.begin_method()
        problem = Problem(bench, observation, {}, learn, ~self.table.log.outcomes.pending)
        predictor = learn(problem, method)
        clip = dict if isinstance(predictor, Extrapolator) else observation.logged.clip
        platt = _fit_platt(problem, predictor) if config.training.calibrate else None
        validation, held_out = self._validate(
            problem, Scorer(target, predictor, observation.in_region, None, platt, clip)
        )
        outcomes, strongest = self.table.log.outcomes.take(held_out.rows), self._strongest_feature
        baseline = measure_baseline(outcomes.label, held_out.rate, outcomes.weight, held_out.inverse, problem.mean_rate)
        baseline["predictable"] = bool(strongest and strongest.is_beyond_chance)
        if config.training.refit:
            bench.trainer.begin_refit()
            predictor = learn(problem, method)
        metrics = {
            "task": target.task,
            "method": method.name,
            "validation": validation,
            "validation_is_before_refit": config.training.refit,
            "baseline": baseline,
            "overlap": observation.summary,
            "evaluation": config.evaluation.model_dump(),
            "epochs": bench.trainer.best_epochs,
            "curves": bench.trainer.curves,
            **problem.findings,
            **({"platt": platt} if platt else {}),
            **({"screened_crosses": self.table.screening} if config.features.screened_crosses else {}),
            "cautions": cautions(self.table, strongest, validation[target.output][target.observed_rows]["auc"]),
            "notes": self.notes,
        }
        scorer = Scorer(target, predictor, observation.in_region, observation.unblocked, platt, clip)
        return Trained(config, scorer, metrics, held_out)

    def score(self, trained: Trained, table: Any) -> Scores:
        """Scores a table without exporting."""
        reader, kinds = self.table.reader, feature_kinds(trained.config.features, trained.config.data.time)
        parts = (read_features(rows, kinds) for rows in reader.scan(reader.open(table), kinds))
        return stack([trained.scorer(batch) for part in parts for batch in encoded_batches(self.table, part)])

    def _workbench(self, scope: str = "") -> Workbench:
        table = self.table
        return Workbench(table, Trainer(table.config, table.log.validation, self.monitor, scope, self._checkpoints))

    def observe(self, percentile: float | None = None) -> Observation:
        if percentile not in self._observations:
            self.monitor.say("Learning which rows are observed")
            observation = self._observations[percentile] = Observation(self._workbench(), percentile)
            self.monitor.say(f"  {observation.summary['region_share']:.1%} of the population is never observed")
            for rule in observation.summary["rules"]:
                self.monitor.say(f"    {rule['rule']}")
        return self._observations[percentile]

    def _validate(self, problem: Problem, scorer: Scorer) -> tuple[Report, HeldOut]:
        log, target = self.table.log, scorer.target
        rows = np.flatnonzero(log.validation & problem.observed)
        predicted = stack([scorer(batch) for batch in problem.bench.cache().batches(rows)])
        scores = {name: column for name, column in predicted.items() if name in (target.output, "extrapolated")}
        outcomes = log.outcomes.take(rows)
        user, blocked = (None if column is None else column[rows] for column in (log.user, log.blocked))
        result = report(
            self.table.config.data.target, self.table.config.evaluation, scores, outcomes, user=user, blocked=blocked
        )
        # Methods that share an experiment are judged by the same weights, whatever region each has chosen.
        inverse = self._observations.get(None, problem.observation).inverse_propensity[rows]
        weighted = summarize(outcomes.label, scores[target.output], sample_weight=outcomes.weight * inverse)
        result[target.output][f"{target.observed_rows}_propensity_weighted"] = weighted
        return result, HeldOut(problem.observation, rows, scores[target.output], inverse)


def _fit_platt(problem: Problem, predictor: Predictor) -> tuple[float, float]:
    rows = np.flatnonzero(problem.bench.trainer.held_out & problem.observed)
    logits = problem.bench.scores(lambda features: predictor(features)["rate"], rows)
    return fit_platt(problem.label[rows], logits, sample_weight=unit_mean(problem.judge.weight, rows)[rows])
