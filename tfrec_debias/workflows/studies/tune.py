"""Searches a method's options with Optuna. Only validation rows are scored, and the test table is never read."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tfrec_debias.config import Among, Between, Config, MethodConfig
from tfrec_debias.config.methods import parse_method
from tfrec_debias.config.schedules import ScheduleConfig
from tfrec_debias.config.search import search_space
from tfrec_debias.errors import InputError, TrainingError
from tfrec_debias.features.table import encode_config
from tfrec_debias.storage import study_folder
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.training.optimizers import default_settings
from tfrec_debias.workflows.evaluating.labelled import Labelled
from tfrec_debias.workflows.training.training_run import TrainingRun

Criterion = Literal["log_loss", "auc"]


@dataclass(frozen=True)
class Tuned:
    """`score` and `untuned_score` are the criterion on the validation rows that chose `config`."""

    config: Config
    score: float
    untuned_score: float
    trials: int


def tune(
    config: Config, out: Path, *, trials: int, seeds: int = 1, criterion: Criterion = "log_loss", verbose: bool = True
) -> Tuned:
    """Runs trials until `out` holds that many, and writes the best config there."""
    search = {"method": config.method.model_dump(), "seeds": [config.training.seed, seeds], "criterion": criterion}
    with (
        study_folder.claim(out, config.replace(data={"test": None}), "tuning", **search),
        open_tuner(config, seeds, criterion, Monitor(verbose=verbose)) as tuner,
    ):
        tuned = tuner.tune(config.method, trials, out / "trials.log")
        study_folder.write_summary(out, study_folder.BEST, tuned.config.to_yaml())
    return tuned


@contextmanager
def open_tuner(config: Config, seeds: int, criterion: Criterion, monitor: Monitor) -> Iterator[Tuner]:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with ExitStack() as tables:
        yield Tuner(config, seeds, criterion, monitor, tables)


class Tuner:
    """Its trials, of whatever method, share the encoded table and the propensities of each seed."""

    def __init__(self, config: Config, seeds: int, criterion: Criterion, monitor: Monitor, tables: ExitStack) -> None:
        self._config, self._seeds, self._criterion = config, seeds, criterion
        self._direction = StudyDirection.MAXIMIZE if criterion == "auc" else StudyDirection.MINIMIZE
        self._monitor, self._tables = monitor, tables
        self._validators: list[_Validator] = []

    def tune(self, method: MethodConfig, trials: int, journal: Path) -> Tuned:
        """The best of the first `trials` trials, of which `journal` may hold some or all."""
        space = {name: _distribution(mark) for name, mark in search_space(method).items() if self._matters(name)}
        study = self._open(journal) if journal.exists() else None
        while (done := len(study.trials) if study else 0) < (trials if space else 1):
            params, options = self._propose(study.trials if study else [], method, space)
            try:
                score, state = float(np.mean([validate(options) for validate in self._prepared()])), TrialState.COMPLETE
            except TrainingError:
                if not done:
                    raise
                score, state = None, TrialState.FAIL
            study, attributes = study or self._open(journal), {"method": options.model_dump(mode="json")}
            study.add_trial(
                optuna.create_trial(state=state, value=score, params=params, distributions=space, user_attrs=attributes)
            )
            result = "diverged" if score is None else f"validation {self._criterion} {score:.5f}"
            self._monitor.say(f"{method.name}, trial {done + 1} of {trials}: {result}, best {study.best_value:.5f}")
        assert study
        counted = self._scratch(study.trials[:trials])
        best = self._config.replace(method=parse_method(counted.best_trial.user_attrs["method"]))
        return Tuned(best, counted.best_value, counted.trials[0].values[0], len(counted.trials))

    def _matters(self, option: str) -> bool:
        data, training = self._config.data, self._config.training
        if option.endswith("weight_power"):
            return not data.all_observed or bool(training.exposure or data.propensity)
        if isinstance(getattr(training, option.rpartition(".")[2], None), ScheduleConfig):
            return False  # a number would replace the user's schedule
        if option.endswith("embedding_learning_rate"):
            return training.optimizer != "adamw"
        return not option.endswith("pretrain") or (training.can_pretrain and not data.all_observed)

    def _open(self, journal: Path) -> optuna.Study:
        journal.parent.mkdir(exist_ok=True)
        # The folder is ours alone, so any lock on the journal was left by a killed job.
        journal.with_name(f"{journal.name}.lock").unlink(missing_ok=True)
        storage = JournalStorage(JournalFileBackend(str(journal), JournalFileOpenLock(str(journal))))
        return optuna.create_study(storage=storage, study_name="search", direction=self._direction, load_if_exists=True)

    def _scratch(self, trials: list[FrozenTrial]) -> optuna.Study:
        """A study in memory, so that a killed job leaves no trial half done, and a resumed one proposes the same."""
        seed = self._config.training.seed + len(trials)
        sampler = optuna.samplers.TPESampler(n_startup_trials=1, multivariate=True, seed=seed)
        study = optuna.create_study(direction=self._direction, sampler=sampler)
        study.add_trials(trials)
        return study

    def _propose(
        self, done: list[FrozenTrial], method: MethodConfig, space: dict[str, BaseDistribution]
    ) -> tuple[dict[str, Any], MethodConfig]:
        """The method as given; then each other start, which can matter most; and then what Optuna expects of most."""
        given = {name: self._nearest(method, name, distribution) for name, distribution in space.items()}
        starts = [
            {name: choice}
            for name, distribution in space.items()
            if name.endswith("pretrain")
            for choice in distribution.choices  # type: ignore[attr-defined]
            if choice != given[name]
        ]
        if len(done) <= len(starts):
            changes = [{}, *starts][len(done)]
            return given | changes, _with(method, changes)
        params = self._scratch(done).ask(space).params
        return params, _with(method, {name: _rounded(value) for name, value in params.items()})

    def _nearest(self, method: MethodConfig, name: str, distribution: BaseDistribution) -> Any:
        """Where in the space the method's own value lies, which for an override is that of `training`."""
        options, key = _locate(method.model_dump(), name)
        value = options[key]
        if value is None:
            table = self._prepared()[0].run.table
            config, labels = self._config, int(table.log.outcomes.labelled.sum())
            value = vars(default_settings(config.training, config.backbone, table.encoder.layout, labels)).get(key)
        if isinstance(distribution, FloatDistribution):
            return float(np.clip(value or 0, distribution.low, distribution.high))
        assert isinstance(distribution, CategoricalDistribution)
        return value if value in distribution.choices else distribution.choices[0]

    def _prepared(self) -> list[_Validator]:
        for offset in range(len(self._validators), self._seeds):
            config = self._config.replace(training={"seed": self._config.training.seed + offset, "refit": False})
            run = TrainingRun.start(self._tables.enter_context(closing(encode_config(config))), Monitor(verbose=False))
            self._validators.append(_Validator(run, self._criterion))
            for note in () if offset else run.notes:
                self._monitor.say(f"Note: {note}")
        return self._validators


class _Validator:
    """Scores a method on rows that were shown at random, or else on validation rows weighted to the population."""

    def __init__(self, run: TrainingRun, criterion: Criterion) -> None:
        self.run, self._criterion, table = run, criterion, run.table
        unbiased = table.config.data.unbiased_validation
        self._unbiased = None if unbiased is None else Labelled.encode(table, unbiased)

    def __call__(self, method: MethodConfig) -> float:
        target, in_region = self.run.table.config.data.target, self.run.propensities().in_region
        trained = self.run.train(method)
        report, rows = trained.metrics["validation"], f"{target.observed_rows}_propensity_weighted"
        if self._unbiased:
            report, rows = self._unbiased.score(trained.scorer, in_region)[1], target.observed_rows
        if (score := report.get(target.output, {}).get(rows, {}).get(self._criterion)) is None:
            raise InputError(f"The validation rows have too few labels for a {self._criterion}. Give more of them.")
        return float(score)


def _distribution(mark: Between | Among) -> BaseDistribution:
    if isinstance(mark, Among):
        return CategoricalDistribution(mark.choices)
    return FloatDistribution(mark.low, mark.high, log=mark.low > 0)


def _rounded(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def _locate(settings: Any, name: str) -> tuple[dict[str, Any], str]:
    """The mapping that holds a dotted option, and its key there."""
    *path, key = name.split(".")
    for step in path:
        settings = settings[int(step) if isinstance(settings, list) else step]
    return settings, key


def _with(method: MethodConfig, changes: Mapping[str, Any]) -> MethodConfig:
    settings = method.model_dump()
    for name, value in changes.items():
        options, key = _locate(settings, name)
        options[key] = value
    return parse_method(settings)
