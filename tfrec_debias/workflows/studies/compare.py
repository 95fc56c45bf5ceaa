"""Methods by seeds on one config. Each result is kept as it comes, so an interrupted comparison continues."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import pyarrow as pa
import yaml

from tfrec_debias.config import Config, ExtraDebiasConfig, MethodConfig, PaperConfig
from tfrec_debias.data.files.writing import write_table, write_text
from tfrec_debias.errors import TrainingError, UnsuitableMethodError
from tfrec_debias.evaluation.comparison import Comparison, summarize_seeds
from tfrec_debias.evaluation.estimates.estimators import MOST_TRUSTED_FIRST, estimate_all
from tfrec_debias.evaluation.estimates.summary import pair_up, point_values
from tfrec_debias.evaluation.estimates.weighted_table import NoLabelsError
from tfrec_debias.evaluation.metrics import heading
from tfrec_debias.evaluation.report import render_comparison
from tfrec_debias.features.table import encode_config
from tfrec_debias.storage import run_folder, study_folder
from tfrec_debias.storage.study_folder import JSON, MARKDOWN, METHODS_FILE
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.workflows.evaluating import debiased
from tfrec_debias.workflows.evaluating.labelled import Labelled
from tfrec_debias.workflows.studies.tune import open_tuner
from tfrec_debias.workflows.training.training_run import TrainingRun


class _Field:
    """The methods that are still in the comparison. One that cannot run leaves it, and the notes say why."""

    def __init__(self, methods: dict[str, MethodConfig], monitor: Monitor) -> None:
        self.methods, self.monitor = methods, monitor
        self.notes: list[str] = []

    @contextmanager
    def running(self, label: str) -> Iterator[None]:
        try:
            yield
        except (UnsuitableMethodError, TrainingError) as error:
            del self.methods[label]
            if not self.methods:
                raise
            self.notes.append(f"{label} is left out: {error}")
            self.monitor.say(self.notes[-1])


def compare(
    config: Config, methods: Mapping[str, MethodConfig], out: Path, *, seeds: int, trials: int = 0, verbose: bool = True
) -> Comparison:
    """With `trials`, every method is first tuned for that many, on the validation rows of the first seed."""
    monitor, numbers = Monitor(verbose=verbose), list(range(config.training.seed, config.training.seed + seeds))
    if config.data.test is None:
        config = config.replace(training={"refit": False})  # nothing could judge a refit
    field = _Field(dict(methods), monitor)
    with study_folder.claim(out, config, "comparison"):
        if trials:
            with open_tuner(config, 1, "log_loss", monitor) as tuner:
                for label, method in methods.items():
                    with field.running(label):
                        journal = out / "trials" / f"{numbers[0]}-{_name(method)}.log"
                        field.methods[label] = tuner.tune(method, trials, journal).config.method
        for seed in numbers:
            _run_seed(config.replace(training={"seed": seed}), field, out)
        comparison = _summarize(config, field, numbers, out, trials)
        if config.data.test is not None:
            comparison = _with_estimates(comparison, config, field.methods, out)
        settings = {label: method.model_dump(mode="json", exclude_none=True) for label, method in field.methods.items()}
        first_run = json.loads(result_path(out, numbers[0], next(iter(field.methods.values()))).read_bytes())
        summaries = {
            METHODS_FILE: yaml.safe_dump(settings, sort_keys=False, allow_unicode=True),
            JSON: json.dumps(asdict(comparison), indent=2, ensure_ascii=False) + "\n",
            MARKDOWN: comparison.to_markdown(),
            run_folder.REPORT: render_comparison(asdict(comparison), first_run),
        }
        for name, text in summaries.items():
            study_folder.write_summary(out, name, text)
    return comparison


def result_path(out: Path, seed: int, method: MethodConfig) -> Path:
    """The metrics of one run. Its scores of the test table lie beside them, as .parquet."""
    return out / f"seed-{seed}" / f"{_name(method)}.json"


def _rows_path(out: Path, seed: int) -> Path:
    """The test rows' labels, with the propensities and the region that the methods of one seed share."""
    return out / f"seed-{seed}" / "test-rows.parquet"


def _name(method: MethodConfig) -> str:
    return f"{method.name}-{hashlib.sha256(method.model_dump_json().encode()).hexdigest()[:10]}"


def _run_seed(config: Config, field: _Field, out: Path) -> None:
    paths = {label: result_path(out, config.training.seed, method) for label, method in field.methods.items()}
    if all(path.exists() for path in paths.values()):
        return
    field.monitor.say(f"Seed {config.training.seed}")
    with closing(encode_config(config)) as table:
        test = None if config.data.test is None else Labelled.encode(table, config.data.test)
        training = TrainingRun.start(table, field.monitor)
        shared = training.propensities()  # its region and its weights judge every method
        rows_path = _rows_path(out, config.training.seed)
        if test is not None and not rows_path.exists():
            debiased.save_rows(rows_path, test.outcomes, test.selection(shared.in_region, shared.unblocked))
        for label, path in paths.items():
            if not path.exists():
                with field.running(label):
                    _run(training, field.methods[label], test, path)


def _run(training: TrainingRun, method: MethodConfig, test: Labelled | None, path: Path) -> None:
    trained = training.train(method)
    metrics = trained.metrics
    if test is not None:
        scores, report = test.score(trained.scorer, training.propensities().in_region)
        write_table(path.with_suffix(".parquet"), pa.table(scores).schema, [pa.table(scores)])
        metrics = {**metrics, "test": report, "notes": metrics["notes"] + test.notes}
    write_text(path, json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")


def _summarize(config: Config, field: _Field, seeds: list[int], out: Path, trials: int) -> Comparison:
    target, part, methods = config.data.target, "validation" if config.data.test is None else "test", field.methods
    reports = {
        label: [json.loads(result_path(out, seed, method).read_bytes())[part].get(target.output, {}) for seed in seeds]
        for label, method in methods.items()
    }
    shown = ["_propensity_weighted", ""] if part == "validation" else ["", "_inside_region"]
    tables = {
        f"{target.output} on {part} rows: {name.replace('_', ' ')}": summarize_seeds(
            {label: [report[name] for report in runs] for label, runs in reports.items()}, _baselines(methods)
        )
        for name in (target.observed_rows + suffix for suffix in shown)
        if all(name in report for runs in reports.values() for report in runs)
    }
    notes = [config.evaluation.describe()] if config.data.user else []
    notes += [f"Each method was tuned for {trials} trials on validation rows."] if trials else []
    if part == "validation":
        notes.append("These rows also stopped the training, so the figures are hopeful. Give data.test for fair ones.")
    return Comparison(seeds, tables, notes + field.notes)


def _with_estimates(comparison: Comparison, config: Config, methods: dict[str, MethodConfig], out: Path) -> Comparison:
    """From the kept scores, so that one imputation serves all the methods, whenever each was trained."""
    output, runs, estimators, notes = config.data.target.output, [], [], list[str]()
    for seed in comparison.seeds:
        try:
            evidence = debiased.weigh(config, *debiased.load_rows(_rows_path(out, seed)))
        except NoLabelsError as error:
            return replace(comparison, notes=[str(error), *comparison.notes])
        paths = {label: result_path(out, seed, method).with_suffix(".parquet") for label, method in methods.items()}
        scores = {label: debiased.read_columns(path, [output])[output] for label, path in paths.items()}
        runs.append(estimate_all(evidence, scores))
        estimators.append(evidence.estimator)
        notes = notes or evidence.notes
    # Each seed has a region of its own, so one may allow less than another.
    estimator, tables = max(estimators, key=MOST_TRUSTED_FIRST.index), dict(comparison.tables)
    if estimator != "observed_only":
        values = {label: [point_values(run[label], estimator) for run in runs] for label in methods}
        title = f"{output} on test rows: outside region, estimated by {heading(estimator)}"
        tables[title] = summarize_seeds(values, _baselines(methods))
    return Comparison(comparison.seeds, tables, notes + comparison.notes, pair_up(runs, estimator))


def _baselines(methods: Mapping[str, MethodConfig]) -> list[str]:
    return [label for label, method in methods.items() if not isinstance(method, ExtraDebiasConfig | PaperConfig)]
