"""One run: from a config to a run folder."""

from contextlib import closing
from pathlib import Path

from tfrec_debias.config import Config
from tfrec_debias.data.reader import Reader
from tfrec_debias.features.table import EncodedTable, encode_config
from tfrec_debias.serving.graph import Graph
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.workflows import run_folder
from tfrec_debias.workflows.experiment import Experiment, Trained, check_installed
from tfrec_debias.workflows.labelled import labelled_batches
from tfrec_debias.workflows.scoring import Scoring


def train(config: Config, out: Path, *, overwrite: bool = False, verbose: bool = True) -> Graph:
    """Returns the exported graph, which the export's check has already loaded."""
    check_installed(config.method)
    with (
        run_folder.claim(out, overwrite=overwrite) as run,
        closing(Monitor(run / run_folder.TENSORBOARD, verbose=verbose)) as monitor,
        closing(encode_config(config, run)) as table,
    ):
        _check_test_table(config, table.reader)
        experiment = Experiment(table, monitor)
        return save_run(experiment, experiment.train(config.method), run)


def save_run(experiment: Experiment, trained: Trained, run: Path) -> Graph:
    config, table = trained.config, experiment.table
    (run / run_folder.CONFIG).write_text(config.to_yaml(), "utf-8")
    _copy_side_tables(table, run)
    graph = experiment.export(trained, run / run_folder.SAVED_MODEL)
    metrics = trained.metrics
    if config.data.test is not None:
        scoring = Scoring(config, table.reader, graph)
        metrics = {
            **metrics,
            "test": scoring.evaluate(config.data.test),
            "notes": metrics["notes"] + scoring.notes,
        }
    run_folder.write_metrics(run, metrics)
    return graph


def _check_test_table(config: Config, reader: Reader) -> None:
    """A mistake in it should show now, and not after hours of training."""
    if config.data.test is not None:
        for _ in labelled_batches(config, reader, config.data.test, []):
            pass


def _copy_side_tables(table: EncodedTable, run: Path) -> None:
    for index, side in enumerate(table.reader.side_tables):
        path = run_folder.side_table(run, index)
        path.parent.mkdir(exist_ok=True)
        side.save(path)
