"""Training methods on one encoded table, which they share along with its propensities."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Self

import numpy as np

from tfrec_debias.config import Config, DataConfig, MethodConfig
from tfrec_debias.config.methods import needs_catboost, takes_several_conversions
from tfrec_debias.data.logs.frontier import hash_features
from tfrec_debias.data.tables.inputs import feature_kinds, read_features
from tfrec_debias.errors import UnsuitableMethodError
from tfrec_debias.evaluation.calibration import fit_platt
from tfrec_debias.evaluation.metrics import summarize
from tfrec_debias.evaluation.populations import Report, report
from tfrec_debias.evaluation.skill import measure_baseline
from tfrec_debias.features.table import EncodedTable
from tfrec_debias.framework.model_cache import ModelCache
from tfrec_debias.framework.problem import Problem
from tfrec_debias.methods.registry import run_method
from tfrec_debias.methods.value import learn_value
from tfrec_debias.propensity.overlap import for_tensorboard, summarize_overlap
from tfrec_debias.propensity.propensities import Propensities, estimate_propensities
from tfrec_debias.serving.scorer import Predictor, Scorer
from tfrec_debias.training.checkpoints import Checkpoints
from tfrec_debias.training.data import TrainingData, unit_mean
from tfrec_debias.training.fitter import Fitter
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.workflows.evaluating.labelled import encoded_batches, stack
from tfrec_debias.workflows.scoring.tables import Scores
from tfrec_debias.workflows.training.checks import check_rule
from tfrec_debias.workflows.training.leaks import StrongestFeature, cautions, check_for_leaks
from tfrec_debias.workflows.training.reporting import HeldOut


def check_suitable(method: MethodConfig, data: DataConfig) -> None:
    if len(data.conversions) > 1 and not takes_several_conversions(method):
        raise UnsuitableMethodError(
            f"{method.name} learns one conversion. For several, use naive, ips or snips, alone or as the teacher of "
            "extradebias."
        )
    if needs_catboost(method) and not find_spec("catboost"):
        raise UnsuitableMethodError(f'{method.name} needs CatBoost. In your clone, run: pip install ".[stacking]"')


@dataclass(frozen=True)
class Trained:
    config: Config
    scorer: Scorer
    metrics: dict[str, Any]
    held_out: HeldOut
    explored_rows: np.ndarray  # the hashes of those that it has learned from


class TrainingRun:
    """Trains methods on one table. `start` checks the table first."""

    def __init__(
        self, table: EncodedTable, monitor: Monitor, checkpoints: Checkpoints, strongest: StrongestFeature | None
    ) -> None:
        self.table, self.monitor, self._checkpoints, self._strongest_feature = table, monitor, checkpoints, strongest
        self.data, self.notes = TrainingData.of(table), [*table.log.notes, *check_rule(table)]
        self._propensities: dict[float | None, tuple[Propensities, dict[str, Any]]] = {}
        self._models = ModelCache(run_method)

    @classmethod
    def start(cls, table: EncodedTable, monitor: Monitor, checkpoints: Checkpoints | None = None) -> Self:
        run, target = (
            cls(table, monitor, checkpoints or Checkpoints(), check_for_leaks(table)),
            table.config.data.target,
        )
        monitor.say(f"Predicting {target.output} from {target.observed_rows} rows, for {target.population}.")
        for note in run.notes:
            monitor.say(f"Note: {note}")
        return run

    def train(self, method: MethodConfig, scope: str = "") -> Trained:
        """Fits with the validation rows held out, and then, if the config says so, on all rows.

        `scope` prefixes the names of its TensorBoard runs.
        """
        check_suitable(method, self.table.config.data)
        config = self.table.config.replace(method=method, backbone=self.table.config.backbone)
        percentile, target = getattr(method, "percentile", None), config.data.target
        propensities = self.propensities(percentile)
        self.monitor.say(f"Training {method.name}")
        self._models.begin_method()
        pending = self.data.outcomes.of_conversion(len(config.data.targets) - 1, config.data).pending
        problem = Problem(self._fitter(scope), propensities, ~pending, self._models)
        predictor = problem.learn(method)
        platts = {each.fitter.suffix: _fit_platt(each, predictor) for each in problem.by_conversion}
        platt, first = platts.pop(""), problem.by_conversion[0]
        scorer = Scorer(target, predictor, propensities.in_region, None, platt, propensities.ranges.logged.clip)
        scorer = replace(scorer, further=platts, value=learn_value(first) if config.data.value else None)
        validation, held_out = self._validate(problem, scorer)
        outcomes, strongest = self.data.outcomes.take(held_out.rows), self._strongest_feature
        baseline = measure_baseline(outcomes.label, held_out.rate, outcomes.weight, held_out.inverse, first.mean_rate)
        baseline["predictable"] = bool(strongest and strongest.is_beyond_chance)
        if config.training.refit:
            problem = replace(problem, fitter=problem.fitter.for_refit())
            predictor = problem.learn(method)
            scorer = replace(scorer, value=scorer.value and learn_value(problem.by_conversion[0]))
        metrics = {
            "task": target.task,
            "method": method.name,
            "validation": validation,
            "validation_is_before_refit": config.training.refit,
            "baseline": baseline,
            "overlap": self._propensities[percentile][1],
            "evaluation": config.evaluation.model_dump(),
            "epochs": problem.fitter.epochs,
            "curves": problem.fitter.curves,
            **predictor.diagnostics,
            **({"arrivals": self.table.arrivals._asdict()} if self.table.arrivals else {}),
            **({"platt": platt} if platt else {}),
            **({"screened_crosses": self.table.screening} if config.features.screened_crosses else {}),
            "cautions": cautions(self.table, strongest, validation[target.output][target.observed_rows]["auc"]),
            "features_alone": strongest and strongest.alone,
            "notes": self.notes,
        }
        scorer = replace(scorer, predictor=predictor, observed=propensities.unblocked)
        return Trained(config, scorer, metrics, held_out, self._explored_rows(problem))

    def score(self, trained: Trained, table: Any) -> Scores:
        """Scores a table without exporting."""
        reader, kinds = self.table.reader, feature_kinds(trained.config.features, trained.config.data.time)
        parts = (read_features(rows, kinds) for rows in reader.scan(reader.open(table), kinds))
        return stack([trained.scorer(batch) for part in parts for batch in encoded_batches(self.table, part)])

    def propensities(self, percentile: float | None = None) -> Propensities:
        """They are learned on the first call, for all methods that ask for the same `percentile`."""
        if percentile not in self._propensities:
            self.monitor.say("Learning which rows are observed")
            propensities = estimate_propensities(fitter := self._fitter(), percentile)
            summary = summarize_overlap(self.data, propensities)
            self._propensities[percentile] = propensities, summary
            fitter.record("propensity", for_tensorboard(self.data, propensities, summary))
            self.monitor.say(f"  {summary['region_share']:.1%} of the population is never observed")
            for rule in summary["rules"]:
                self.monitor.say(f"    {rule['rule']}")
        return self._propensities[percentile][0]

    def _explored_rows(self, problem: Problem) -> np.ndarray:
        """Features that several rows share identify none of them, and are left out."""
        config, slot = self.table.config, problem.fitter.next_slot("explored rows")
        rows = np.flatnonzero(self.data.outcomes.explored & problem.data.training & problem.visible)
        batches = self.table.log.batches(rows, list(feature_kinds(config.features, config.data.time)))
        hashes, counts = np.unique(
            np.concatenate([np.zeros(0, np.uint64), *map(hash_features, batches)]), return_counts=True
        )
        earlier = slot.read_earlier()
        if len(hashes := np.concatenate([*(earlier["hashes"] if earlier else []), hashes[counts == 1]])):
            slot.write({}, hashes=[hashes])
        return hashes

    def _fitter(self, scope: str = "") -> Fitter:
        config = self.table.config
        return Fitter(self.data, config.training, config.backbone, self.monitor, self._checkpoints, scope)

    def _validate(self, problem: Problem, scorer: Scorer) -> tuple[Report, HeldOut]:
        data, target, columns = self.data, scorer.target, self.table.config.data
        rows = np.flatnonzero(data.held_out & problem.observed)
        predicted = stack([scorer(batch) for batch in data.features.batches(rows)])
        judged = ("value", "extrapolated", *(each.output for each in columns.targets))
        scores, outcomes = (
            {name: column for name, column in predicted.items() if name in judged},
            data.outcomes.take(rows),
        )
        user, blocked = (None if column is None else column[rows] for column in (data.user, data.blocked))
        result = report(columns, self.table.config.evaluation, scores, outcomes, user=user, blocked=blocked)
        # Methods that share a run are validated under the same weights, whatever region each has chosen.
        inverse = (self.propensities() if None in self._propensities else problem.propensities).inverse[rows]
        for index, each in enumerate(columns.targets):
            own = outcomes.of_conversion(index, columns)
            label, rate, weight = (x[own.labelled] for x in (own.label, scores[each.output], own.weight * inverse))
            result[each.output][f"{each.observed_rows}_propensity_weighted"] = summarize(
                label, rate, sample_weight=weight
            )
        final = outcomes.labelled
        return result, HeldOut(problem.propensities, rows[final], scores[target.output][final], inverse[final])


def _fit_platt(problem: Problem, predictor: Predictor) -> tuple[float, float] | None:
    if not problem.fitter.training.calibrate:
        return None
    rows = np.flatnonzero(problem.data.held_out & problem.observed)
    weight = unit_mean(problem.validator.weight, rows)[rows]
    logits = problem.data.scores(predictor, rows)[f"rate{problem.fitter.suffix}"]
    return fit_platt(problem.label[rows], logits, sample_weight=weight)
