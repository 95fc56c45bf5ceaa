"""The Python API."""

import json
import shutil
import warnings
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias.config import Config
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.writing import write_table
from tfrec_debias.errors import DataWarning, InputError
from tfrec_debias.evaluation.populations import Report
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.publish import publish
from tfrec_debias.workflows import run_folder
from tfrec_debias.workflows.scoring import Scoring, find_saved_model
from tfrec_debias.workflows.whatif import whatif

StrPath = str | PathLike[str]
Table = pd.DataFrame | StrPath


class Model:
    """A trained model, from `fit` or `load`. Every score comes from its SavedModel.

    Attributes:
        path: The run folder, or the SavedModel.
        metrics: The run's metrics.json; empty for a bare SavedModel.
    """

    def __init__(
        self, path: StrPath, graph: Graph | None = None, *, owner: TemporaryDirectory[str] | None = None
    ) -> None:
        self.path, self._owner = Path(path).absolute(), owner
        self._scoring = Scoring.open(Path(path), graph)
        metrics = self.path / run_folder.METRICS
        self.metrics: dict[str, Any] = json.loads(metrics.read_bytes()) if metrics.exists() else {}

    def __repr__(self) -> str:
        return f"<Model {self._scoring.config.method.name}: {', '.join(self._scoring.graph.outputs)}>"

    def predict(self, table: Table) -> pd.DataFrame:
        """One row of outputs for each row of `table`, in order, and with a DataFrame's own index."""
        batches = [scores for _, scores in self._scoring.predict(table)]
        self._warn()
        empty = np.zeros(0, np.float32)
        columns = {name: np.concatenate([empty, *(b[name] for b in batches)]) for name in self._scoring.graph.outputs}
        return pd.DataFrame(columns, index=table.index if isinstance(table, pd.DataFrame) else None)

    def predict_to_file(self, table: Table, path: StrPath) -> int:
        """Streams the outputs into a .csv or .parquet file, and returns the number of rows."""
        if not isinstance(table, pd.DataFrame) and Path(table).resolve() == Path(path).resolve():
            raise InputError(f"{path} is the table to score. Write the scores to another file.")
        schema = pa.schema((name, pa.float32()) for name in self._scoring.graph.outputs)
        rows = write_table(Path(path), schema, (pa.table(scores, schema) for _, scores in self._scoring.predict(table)))
        self._warn()
        return rows

    def evaluate(self, table: Table) -> Report:
        """Metrics by output and population, as in `result["cvr"]["clicked"]["auc"]`."""
        result = self._scoring.evaluate(table)
        self._warn()
        return result

    def whatif(
        self, table: Table, *, by: str | None = None, impressions: str | None = None, value: str | None = None
    ) -> pd.DataFrame:
        """The expected rate of the pairs in `table` if they were shown, with its bounds.

        Args:
            table: One row for each blocked pair.
            by: A column to group by. The last row of the result is always the total.
            impressions: A column of expected impressions, which adds clicks and conversions.
            value: A column with the value of one conversion, which adds revenue.
        """
        result = whatif(self._scoring, table, by, impressions, value)
        self._warn()
        return result

    def export(self, base_path: StrPath) -> Path:
        """Publishes the SavedModel as the next version under a TF Serving base path, and returns its folder."""
        return publish(find_saved_model(self.path), Path(base_path))

    def save(self, path: StrPath) -> Path:
        """Copies the whole run, side tables included, to a new folder that `load` reopens."""
        if Path(path).exists():
            raise InputError(f"{path} already exists. Choose a new folder.")
        return Path(shutil.copytree(self.path, path))

    def _warn(self) -> None:
        for note in self._scoring.notes:
            warnings.warn(note, DataWarning, stacklevel=3)


def fit(
    table: Table | Config,
    *,
    out: StrPath | None = None,
    overwrite: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Model:
    """Trains a model.

    Args:
        table: The training table (a DataFrame, file, glob or folder), a `Config` or a YAML config.
        out: The run folder. Without it the run lives in a temporary folder, as long as the model does.
        overwrite: Whether to replace the results that `out` holds.
        verbose: Whether to show progress on standard error.
        **settings: Any key of the config's `data`, `features` and `training` sections, such as
            `click="clicked"` or `seed=1`; or a whole section, such as `method="ips"`.
    """
    config = to_config(table, settings)
    from tfrec_debias.workflows.train import train  # selects Keras 2, which scoring alone must not

    owner = None if out else TemporaryDirectory(prefix="tfrec-debias-")
    run = Path(owner.name if owner else out or "")
    return Model(run, train(config, run, overwrite=overwrite, verbose=verbose), owner=owner)


def load(path: StrPath) -> Model:
    """Opens a run folder, a SavedModel, or the newest version under a base path."""
    return Model(path)
