"""One run: from a config to a run folder."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfrec_debias._keras import keras
from tfrec_debias.config import Config
from tfrec_debias.data.files.writing import restrict
from tfrec_debias.data.tables.inputs import feature_kinds, to_arrays
from tfrec_debias.data.tables.reader import Reader
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.report import render_run
from tfrec_debias.features.table import EncodedTable, encode_config
from tfrec_debias.serving.export import export
from tfrec_debias.serving.failures import cause, plain_errors
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.serving.versions import EXPLORED_ROWS
from tfrec_debias.storage import identity, run_folder
from tfrec_debias.training.checkpoints import Checkpoints
from tfrec_debias.training.cluster import open_cluster
from tfrec_debias.training.devices import unused_gpu
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.workflows.evaluating.labelled import evaluate, labelled_batches
from tfrec_debias.workflows.scoring.tables import Scoring
from tfrec_debias.workflows.training.conclusion import conclude, hyperparameters
from tfrec_debias.workflows.training.migrations import migrated_records
from tfrec_debias.workflows.training.training_run import Trained, TrainingRun, check_suitable
from tfrec_debias.workflows.training.warm_start import can_be_continued, read_history

_SAMPLE_ROWS = 64
_IN_THE_MANIFEST = {"validation", "baseline", "arrivals"}


def train(
    config: Config,
    out: Path,
    *,
    overwrite: bool = False,
    resume: bool = False,
    warm_start: Path | None = None,
    verbose: bool = True,
    details: bool = False,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> Graph | None:
    """Returns the exported graph, which the export's check has already loaded, if this process made one."""
    check_suitable(config.method, config.data)
    _check_callbacks(callbacks)
    cluster, graph = open_cluster(config.training.distribute), None
    settings, earlier = identity.describe(config), None
    if warm_start:
        earlier = read_history(warm_start, config, settings)
        settings |= identity.of_file("the run to start from", warm_start / run_folder.METRICS)
    cluster.require_same((settings, out.name), "their config, their data or their run folder")
    with ExitStack() as stack:
        stack.enter_context(_as_plain_errors())
        claim = run_folder.claim(out, settings, overwrite=overwrite, resume=resume, inputs=identity.input_files(config))
        run = stack.enter_context(claim) if cluster.is_chief else None
        if not cluster.anyone(run is not None):
            return None
        monitor = Monitor(
            run and run / run_folder.TENSORBOARD,
            verbose=verbose and cluster.is_chief,
            details=details,
            callbacks=callbacks,
        )
        stack.callback(monitor.close)
        monitor.say(f"Training on {cluster.describe()}. {unused_gpu() or ''}".strip())
        table = stack.enter_context(closing(encode_config(config, run, earlier)))
        _check_test_table(config, table.reader)
        folders = run_folder.in_progress(out) / run_folder.CHECKPOINTS, warm_start and warm_start / run_folder.WEIGHTS
        migrated = migrated_records(warm_start, table) if warm_start else {}
        checkpoints = Checkpoints(*folders, table.origins, writes=cluster.is_chief, migrated=migrated)
        training = TrainingRun.start(table, monitor, checkpoints)
        trained = training.train(config.method)
        if run:
            with run_folder.saving(run):
                if can_be_continued(config):
                    checkpoints.keep_last(run / run_folder.WEIGHTS)
                    table.history.write(run / run_folder.WEIGHTS)
                graph = save_run(training, trained, run)
    cluster.anyone(False)  # the others may now open the run
    return graph


def _check_callbacks(callbacks: Sequence[keras.callbacks.Callback]) -> None:
    if not isinstance(callbacks, Sequence) or not all(isinstance(each, keras.callbacks.Callback) for each in callbacks):
        raise InputError(
            f"callbacks must be a list of Keras 2 callbacks, got {callbacks!r}. Take them from `tf_keras.callbacks`."
        )


@contextmanager
def _as_plain_errors() -> Iterator[None]:
    """TensorFlow has errors of its own for a full disk and for a lost worker."""
    try:
        with plain_errors():
            yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        raise OSError(f"A worker was lost. Start all of them again with --resume. {cause(error)}") from None


def save_run(training: TrainingRun, trained: Trained, run: Path) -> Graph:
    config, table = trained.config, training.table
    (run / run_folder.CONFIG).write_text(config.to_yaml(), "utf-8")
    _copy_side_tables(table, run)
    graph = export_model(table, trained, run / run_folder.SAVED_MODEL)
    metrics = trained.metrics
    if config.data.test is not None:
        scoring, notes = (
            Scoring.for_config(config, table.reader, graph, table.encoder.statistics.profiles()),
            [*metrics["notes"]],
        )
        metrics = {
            **metrics,
            "test": evaluate(config, scoring, config.data.test, notes, (), table.arrivals),
            "notes": notes,
        }
    metrics = conclude(table, trained, graph, metrics, run)
    (run / run_folder.REPORT).write_text(render_run(metrics), "utf-8")
    training.monitor.summarize(hyperparameters(config), metrics)
    run_folder.write_metrics(run, metrics)
    # These may name a side table's values too. The SavedModel does not, and a server must be able to read it.
    sources = [file for side in table.reader.side_tables for file in side.files]
    for path in [run / run_folder.METRICS, run / run_folder.REPORT, *run.glob(f"{run_folder.WEIGHTS}/*.json")]:
        restrict(path, sources)
    return graph


def export_model(table: EncodedTable, trained: Trained, path: Path) -> Graph:
    config = trained.config
    metrics = {name: each for name, each in trained.metrics.items() if name in _IN_THE_MANIFEST}
    kinds, profiles = table.reader.expression_kinds, table.encoder.statistics.profiles()
    manifest = Manifest.describing(config, kinds, profiles, {"tensorflow": tf.__version__}, metrics)
    rows = pa.table(next(table.log.batches()).slice(0, _SAMPLE_ROWS)).select(
        list(feature_kinds(config.features, config.data.time))
    )
    errors = getattr(trained.scorer.predictor, "shared_errors", None)
    graph = export(table.encoder, trained.scorer, to_arrays(rows), manifest, path, errors=errors)
    if len(trained.explored_rows):
        np.save(path / EXPLORED_ROWS, trained.explored_rows)
    return graph


def _check_test_table(config: Config, reader: Reader) -> None:
    """A mistake in it should show now, and not after hours of training."""
    if config.data.test is not None:
        labelled = [
            outcomes.observed.any() for _, outcomes, _ in labelled_batches(config, reader, config.data.test, [])
        ]
        if not any(labelled):
            raise InputError(f"data.test has no {config.data.target.observed_rows} row, so no label to score against.")


def _copy_side_tables(table: EncodedTable, run: Path) -> None:
    for index, side in enumerate(table.reader.side_tables):
        path = run_folder.side_table(run, index)
        path.parent.mkdir(exist_ok=True)
        side.save(path)
