"""The Python API."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from html import escape
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import pandas as pd

from tfrec_debias.config import Config
from tfrec_debias.config.contestants import Contestants, parse_contestants
from tfrec_debias.config.keywords import to_config
from tfrec_debias.config.paths import Location, Place, local_path
from tfrec_debias.config.settings import Roles, Settings
from tfrec_debias.data.files.writing import copy_folder
from tfrec_debias.data.logs.arrivals import Arrivals
from tfrec_debias.data.tables.columns import column_names
from tfrec_debias.data.tables.inputs import read_features
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.comparison import Comparison
from tfrec_debias.evaluation.populations import Report
from tfrec_debias.evaluation.report.verdict import in_brief
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.manifest import UNNAMED
from tfrec_debias.serving.publish import publish
from tfrec_debias.storage import run_folder
from tfrec_debias.storage.remote_runs import load_config, local_model, local_run
from tfrec_debias.storage.stored import Stored, open_reader
from tfrec_debias.workflows.evaluating.gate import require_no_worse
from tfrec_debias.workflows.evaluating.labelled import evaluate
from tfrec_debias.workflows.explaining.explanation import Explanation, explain
from tfrec_debias.workflows.own_code import ready_to_train
from tfrec_debias.workflows.scoring.explore import Plan, PlannedRows, explore
from tfrec_debias.workflows.scoring.pairs import Pairs
from tfrec_debias.workflows.scoring.tables import Scoring, warned
from tfrec_debias.workflows.scoring.whatif import whatif

if TYPE_CHECKING:  # these names stay in quotes, or `inspect.signature` would fail on them
    from tfrec_debias.features import EncodedTable, Encoder
    from tfrec_debias.workflows.studies.tune import Tuned

StrPath = str | PathLike[str]
Table = pd.DataFrame | StrPath


class Model:
    """A trained model, from `fit`, `export` or `load`. Every score comes from its SavedModel.

    Attributes:
        path: The run folder, or the SavedModel.
        config: The settings that it was trained with, less its tables and its method's options.
        metrics: The run's metrics.json; empty for a bare SavedModel.
    """

    def __init__(
        self, path: Place, graph: Graph | None = None, *, owner: TemporaryDirectory[str] | None = None, **reading: Any
    ) -> None:
        stored = Stored(path)
        self.path, self._owner = stored.path.absolute(), owner
        self._saved_model, manifest = stored.saved_model.absolute(), stored.manifest
        self.config, reader = open_reader(manifest, stored.joins, reading)
        self._scoring = Scoring.for_config(self.config, reader, graph or Graph(stored.saved_model), manifest.profiles)
        self._validation = manifest.metrics.get("validation", {})
        self._arrivals = Arrivals(**curve) if (curve := manifest.metrics.get("arrivals")) else None
        self.metrics: dict[str, Any] = run_folder.read_metrics(self.path) if stored.is_run else {}

    def __repr__(self) -> str:
        return f"<Model {self.config.method.name}: {', '.join(self._scoring.graph.outputs)}>"

    def _repr_html_(self) -> str:
        """Gives a notebook a table of what the model predicts, what it reads and how it did on the validation rows."""
        target = self.config.data.target
        facts = {
            "Predicts": f"{target.output}, learned from {target.observed_rows} rows",
            "Method": self.config.method.name,
            "Backbone": self.config.backbone.name,
            "Inputs": shorten(", ".join(self._scoring.kinds), 400, placeholder=" ..."),
            "Outputs": ", ".join(self._scoring.graph.outputs),
        }
        if scores := self._validation.get(target.output, {}).get(target.observed_rows):
            auc = "" if scores["auc"] is None else f"AUC {scores['auc']:.3f}, "
            facts["Validation"] = f"{auc}log loss {scores['log_loss']:.4f}, on {scores['rows']:,} rows"
        if verdict := self.metrics.get("verdict"):
            facts["Verdict"] = in_brief(verdict).removeprefix("Verdict: ")
        if overlap := self.metrics.get("overlap"):
            rules = "".join(f"; {rule['rule']}" for rule in overlap["rules"])
            facts["Never observed"] = f"{overlap['region_share']:.1%} of the population{rules}"
        facts["Folder"] = str(self.path)
        row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
        return f"<table>{''.join(row.format(name, escape(text)) for name, text in facts.items())}</table>"

    def predict(self, table: Table) -> pd.DataFrame:
        """Returns one row of outputs for each row of `table`, in order, and with a DataFrame's own index."""
        with warned() as notes:
            return self._scoring.to_frame(table, notes)

    def predict_to_file(self, table: Table, path: StrPath, *, keep: str | Sequence[str] = ()) -> int:
        """Streams the table's `keep` columns and the outputs into a .csv or .parquet file. Returns the row count."""
        with warned() as notes:
            return self._scoring.to_file(table, path, notes, keep, self.path)

    def inputs(self, table: Table) -> pd.DataFrame:
        """Returns what the signature takes for each row of `table`: its columns after the joins and `derive`."""
        reader, kinds = self._scoring.reader, self._scoring.kinds
        parts = [read_features(rows, kinds).to_pandas() for rows in reader.scan(reader.open(table), kinds)]
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=list(kinds))

    def evaluate(
        self, table: Table, *, against: "StrPath | Model | Sequence[StrPath | Model]" = (), **evaluation: Any
    ) -> Report:
        """Returns metrics by output and population, as in `result["cvr"]["clicked"]["auc"]`.

        `result["debiased"]` holds estimates over the whole population, with intervals.

        Args:
            table: Rows with labels, and for the estimates those without too.
            against: What to compare with, in pairs: a model or its folder, on every rate that the two share; or a
                column of rates. `ctr=old_ctr` names the output, and a bare column stands for the predicted rate.
            **evaluation: Keys of the config's `evaluation` section, such as `k`, in place of those of training.
        """
        if unnamed := [role for role, mark in UNNAMED.items() if getattr(self.config.data, role) == mark]:
            raise InputError(
                f"This model was exported without the name of its {' and '.join(unnamed)} column, so it cannot be "
                f"evaluated. Export it again with td.export(..., {', '.join(f'{role}=COLUMN' for role in unnamed)})."
            )
        config = self.config.replace(evaluation=evaluation)
        given: Any = [against] if isinstance(against, str | PathLike | Model) else against
        others = [each.path if isinstance(each, Model) else each for each in given]
        column_names("against", [each for each in others if not isinstance(each, PathLike)])
        with warned() as notes:
            return evaluate(config, self._scoring, table, notes, others, self._arrivals)

    def explain(self, table: Table, *, rows: int | Sequence[int] = ()) -> Explanation:
        """Returns each feature's importance for each output, as in `result["cvr"]["price"]`.

        The result also has the attributes `contributions`, `scores`, `flags` and `curves`.

        Args:
            table: The population to explain, such as a day's log with its unclicked rows. It needs no labels.
            rows: The positions of the rows whose contributions are wanted. Without it, a sample of up to 1,000.
        """
        with warned() as notes:
            return explain(self.config, self._scoring, table, np.ravel(rows).tolist(), notes)

    def whatif(
        self,
        table: Table,
        *,
        by: str | None = None,
        by_rule: bool = False,
        impressions: str | None = None,
        value: str | float | None = None,
        cost: str | float | None = None,
        break_even: float | None = None,
    ) -> pd.DataFrame:
        """Returns the expected rate of the pairs in `table` if they were shown, with a 90% interval.

        With `break_even`, or with `value` and `cost`, each group also gets a `decision`: "open", "keep blocked" or
        "explore N more" impressions. `open_to` then says how far the numeric `edge` of its rule can be moved.

        Args:
            table: One row for each blocked pair.
            by: A column to group by. The last row of the result is always the total.
            by_rule: Whether to add a row for each rule of the region, named by the rule in parentheses.
            impressions: A column of expected impressions, which adds clicks and conversions.
            value: The value of one conversion, as a column or a number. It adds revenue. Without it, that comes
                from the model's own `value`, if it has one.
            cost: The cost of one impression, as a column or a number.
            break_even: The rate above which the pairs are worth showing.
        """
        pairs = Pairs(self.config, self._scoring, by, impressions, value, cost)
        with warned() as notes:
            return whatif(pairs, table, notes, by_rule=by_rule, break_even=break_even)

    def explore(
        self,
        table: Table,
        *,
        impressions: float | None = None,
        margin: float = 0.2,
        by: str | None = None,
        views: str | None = None,
        cost: str | None = None,
        keys: str | Sequence[str] = (),
        salt: str = "",
        out: StrPath | None = None,
        keep: str | Sequence[str] = (),
    ) -> Plan:
        """Plans which blocked pairs to show at random, so that their rates are learned from the fewest impressions.

        Args:
            table: One row for each blocked pair.
            impressions: The budget. Without it, the plan takes as many as the `margin` needs.
            margin: The wanted half-width of every group's 90% interval, as a share of its rate.
            by: A column whose groups matter. Without it, they are three bands of depth behind each rule.
            views: A column that says how often a pair comes up. Without it, each comes up once.
            cost: A column with the cost of one impression. Cheaper pairs are then shown more.
            keys: Columns that tell the rows apart. They add the column `explored`, drawn by `td.assign_exploration`.
            salt: The name of that draw.
            out: A .csv or .parquet file for the plan's rows, after the `keys` and the columns in `keep`.
            keep: Further columns to copy to that file.
        """
        pairs, keys = Pairs(self.config, self._scoring, by, views, cost=cost), column_names("keys", keys)
        with warned() as notes:
            plan = explore(pairs, table, notes, impressions=impressions, margin=margin, keys=keys, salt=salt)
        if out:
            writer = replace(self._scoring, graph=PlannedRows(plan), profiles={})
            writer.to_file(table, out, [], [*keys, *column_names("keep", keep)], self.path)
        return plan

    def export(
        self, base_path: StrPath, *, test: Table | None = None, keep: int | None = None, force: bool = False
    ) -> Location:
        """Publishes the SavedModel as the next version under a TF Serving base path, and returns its folder.

        With `keep`, this package's versions are deleted, except among that many of the newest.

        Raises:
            TrainingError: Unless `force`, if its verdict is "do not ship", if it would break the live version's
                callers, or if it is clearly worse than the live version on the labelled table `test`.
        """
        with warned() as notes:
            gate = None
            if test is not None:
                gate = partial(require_no_worse, self._saved_model, evaluate=partial(self.evaluate, test), notes=notes)
            return publish(self._saved_model, base_path, keep=keep, force=force, gate=gate)

    def save(self, path: StrPath) -> Path:
        """Copies the whole run, side tables included, to a new folder that `load` reopens."""
        if (target := local_path(path)).exists():
            raise InputError(f"{path} already exists. Choose a new folder.")
        if target.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{path} is inside the run that it would copy. Choose a folder elsewhere.")
        copy_folder(self.path, target)
        return target


def fit(
    table: Table | Config,
    *,
    out: StrPath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    warm_start: StrPath | Model | None = None,
    callbacks: Sequence[Any] = (),
    verbose: bool = True,
    **settings: Unpack[Settings],
) -> Model:
    """Trains a model, and returns it ready to predict, evaluate and export.

    Args:
        table: The training table (a DataFrame, file, glob or folder), a `Config` or a YAML config.
        out: The run folder. Without it the run lives in a temporary folder, as long as the model does.
        overwrite: Whether to replace the results that `out` holds.
        resume: Whether to continue an interrupted run in `out`. An absent one is started, and a finished one opened.
        warm_start: An earlier run, whose weights then learn from the rows that are later than its own.
        callbacks: Keras callbacks, which run in the `fit` of every network. `self.model.stage` names the current one.
        verbose: Whether to show progress on standard error.
        **settings: Any key of the config's `data`, `features`, `training` and `evaluation` sections, such as
            `click="clicked"` or `seed=1`; or a whole section, such as `method="ips"`. `backbone` may also be a
            function that returns a new Keras layer from [batch, width] to [batch, units].

    Example:
        >>> model = td.fit(
        ...     log, click="clicked", conversion="ordered", numeric=["price"], method="naive", verbose=False
        ... )
        >>> model.predict(log)["cvr"].between(0, 1).all()
        np.True_
        >>> td.load(model.export(folder / "orders", force=True))
        <Model naive: cvr, ctr, ctcvr, propensity, ctr_unblocked>
    """
    config = _config(table, settings)
    from tfrec_debias.training.cluster import has_workers
    from tfrec_debias.workflows.training.train import train  # selects Keras 2, which scoring alone must not

    owner = None if out else TemporaryDirectory(prefix="tfrec-debias-")
    place = owner.name if owner else out or ""
    earlier = warm_start.path if isinstance(warm_start, Model) else local_model(warm_start) if warm_start else None
    with local_run(place, has_workers=has_workers) as run:
        graph = train(
            config, run, overwrite=overwrite, resume=resume, warm_start=earlier, callbacks=callbacks, verbose=verbose
        )
    model = Model(place, graph, owner=owner)
    if verbose and graph:
        print(in_brief(model.metrics["verdict"]), file=sys.stderr)
    return model


def compare(
    table: Table | Config,
    *,
    out: StrPath,
    methods: Contestants = None,
    seeds: int = 3,
    trials: int = 0,
    verbose: bool = True,
    **settings: Unpack[Settings],
) -> Comparison:
    """Trains each method with each seed, and scores it on `test`, or else on the validation rows.

    Args:
        table: What `fit` takes, as are the `settings`.
        out: A folder for the results. Called again with it, the comparison continues.
        methods: Names, `all` or YAML files; or a mapping from labels to a name or to options.
        seeds: How many seeds, counted up from `seed`.
        trials: If above 0, every method is first tuned for this many trials.
        verbose: Whether to show progress on standard error.

    Example:
        >>> settings = {"click": "clicked", "numeric": ["price"], "max_epochs": 1, "verbose": False}
        >>> td.compare(log, out=folder / "comparison", methods=["naive"], seeds=1, **settings).seeds
        [0]
    """
    config = _config(table, settings)
    contestants = parse_contestants(config, methods)
    _require_at_least(seeds=(seeds, 1), trials=(trials, 0))
    from tfrec_debias.workflows.studies.compare import compare

    return compare(config, contestants, local_path(out), seeds=seeds, trials=trials, verbose=verbose)


def tune(
    table: Table | Config,
    *,
    out: StrPath,
    trials: int = 30,
    seeds: int = 1,
    criterion: Literal["log_loss", "auc"] = "log_loss",
    verbose: bool = True,
    **settings: Unpack[Settings],
) -> "Tuned":
    """Searches the options of the config's method, and returns the best as `.config`, for `fit`.

    Args:
        table: What `fit` takes, as are the `settings`.
        out: A folder for the trials and best.yaml. Called again with it, the search continues.
        trials: How many settings to have tried in all. The first is the method as given.
        seeds: Each trial's score is its mean over this many seeds, which steadies a small table's.
        criterion: The propensity-weighted validation metric that chooses.
        verbose: Whether to show progress on standard error.

    Example:
        >>> settings = {"click": "clicked", "numeric": ["price"], "max_epochs": 1, "verbose": False}
        >>> td.tune(log, out=folder / "search", trials=1, **settings).config.method.name
        'naive'
    """
    config = _config(table, settings)
    _require_at_least(seeds=(seeds, 1), trials=(trials, 1))
    if criterion not in ("log_loss", "auc"):
        raise InputError(f"criterion must be 'log_loss' or 'auc', got {criterion!r}.")
    from tfrec_debias.workflows.studies.tune import tune

    return tune(config, local_path(out), trials=trials, seeds=seeds, criterion=criterion, verbose=verbose)


def export(
    encoder: "Encoder | EncodedTable",
    model: Any,
    path: StrPath,
    *,
    output: Literal["cvr", "ctr"] | None = None,
    **columns: Unpack[Roles],
) -> Model:
    """Writes an encoder and a Keras model of yours as a SavedModel with the standard signatures, and opens it.

    Args:
        encoder: The encoder whose features the model takes. Give the whole result of `td.features.encode` to keep its
            labels, its derived columns and the way its tables are written.
        model: A model from Keras 2 or 3. It maps the dict of `ids` and `dense` to one logit for each row, of shape
            [batch] or [batch, 1]. Or it returns a dict of such logits: `rate`; optionally `click`, beside a
            conversion rate; and optionally `lower` and `upper`, and with them `extrapolated`, a flag if above 0.
        path: A new or empty folder. `Model.export` then publishes it as a version under a base path.
        output: The name of the predicted rate. Without it: `ctr` if the only label is a click, and otherwise `cvr`.
        **columns: Keys of the config's `data` section that `Model.evaluate` reads. It needs the labels.

    Example:
        >>> table = td.features.encode(log, click="clicked", categorical=["shop_id"], numeric=["price"])
        >>> network = td.backbones.DCN(table.encoder.layout)
        >>> td.export(table.encoder, network, folder / "clicks", click="clicked")
        <Model keras: ctr, ctr_unblocked>
    """
    from tfrec_debias.serving.keras_export import export_keras  # selects Keras 2, which scoring alone must not

    export_keras(encoder, model, local_path(path), output, columns)
    return Model(path)


def _config(table: Table | Config, settings: Settings) -> Config:
    is_yaml = isinstance(table, str) and table.endswith((".yaml", ".yml"))
    return ready_to_train(to_config(load_config(str(table)) if is_yaml else table, settings))


def _require_at_least(**counts: tuple[int, int]) -> None:
    for name, (count, least) in counts.items():
        if not isinstance(count, int) or count < least:
            raise InputError(f"{name} must be a whole number of {least} or more, got {count!r}.")


def load(path: Place, **reading: Any) -> Model:
    """Opens a run folder, a SavedModel, or the newest version under a base path.

    Args:
        path: The folder. The code of a custom method or backbone need not be present.
        **reading: `encoding`, `columns`, `delimiter`, `decimal`, `time_format` or `conversion_window`, if the tables
            to score differ from training's; and `side_tables`, one for each join, in place of the run's own.
    """
    return Model(path, **reading)
