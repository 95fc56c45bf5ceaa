"""Completes a run's metrics once its model is exported, and reaches the verdict."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from tfrec_debias.config import Config
from tfrec_debias.data.logs.log import Log
from tfrec_debias.evaluation import snapshots
from tfrec_debias.evaluation.report.verdict import for_export, judge
from tfrec_debias.features.table import EncodedTable
from tfrec_debias.serving.graph import Graph
from tfrec_debias.serving.manifest import Manifest
from tfrec_debias.storage import run_folder
from tfrec_debias.training.cluster import open_cluster
from tfrec_debias.workflows.training.insights import Sample, explain_run, rates_by_rule, read_samples
from tfrec_debias.workflows.training.reporting import chart_numbers
from tfrec_debias.workflows.training.training_run import Trained

_EPOCH_SECONDS = 1e8, 1e11  # other times are day numbers or the like


def conclude(table: EncodedTable, trained: Trained, graph: Graph, metrics: dict[str, Any], run: Path) -> dict[str, Any]:
    """Returns all of metrics.json, and adds to the SavedModel what `export` needs of it."""
    propensities, logged = trained.held_out.propensities, ~table.log.candidate
    # A fault often reaches only a log's last day, so the latest rows, which validate, are described apart.
    parts = {snapshots.ALL: logged, snapshots.LATEST: logged & table.log.validation}
    population, region, *samples = read_samples(table, propensities.population, propensities.region, *parts.values())
    metrics = metrics | {
        "setup": _describe(trained.config, table.log, run),
        "charts": chart_numbers(table, trained.scorer, trained.held_out),
        "rule_rates": rates_by_rule(table, graph, propensities, region),
        **explain_run(table, graph, propensities, population),
    }
    snapshot = {part: _snapshot(table, parts[part], sample) for part, sample in zip(parts, samples, strict=True)}
    snapshot["alone"] = metrics.pop("features_alone")
    verdict, manifest = judge(metrics), Manifest.read(run / run_folder.SAVED_MODEL)
    manifest.metrics |= {"verdict": for_export(verdict), "snapshot": snapshot}
    manifest.write(run / run_folder.SAVED_MODEL)
    return {"verdict": verdict} | metrics


def _describe(config: Config, log: Log, run: Path) -> dict[str, Any]:
    data, features, folder = config.data, config.features, run.absolute()
    return {
        "name": (folder.parent if run_folder.in_progress(folder.parent) == folder else folder).name,
        "date": datetime.now(UTC).astimezone(ZoneInfo(data.time_zone)).date().isoformat(),
        "table": data.train.name if isinstance(data.train, Path) else None,
        "period": _period(log, data.time_zone),
        "label": data.target.column,
        "backbone": config.backbone.name,
        "features": [*features.columns, *features.calendar],
        "calendar": features.calendar,
        "time": data.time,
        "propensity_only": features.propensity_only,
        "blocked": data.rule,
        "rows": log.rows_read,
        "candidates": int(np.count_nonzero(log.candidate)),
        "devices": open_cluster(config.training.distribute).describe(),
        "max_epochs": config.training.max_epochs,
    }


def _period(log: Log, time_zone: str) -> list[str] | None:
    if log.time is None:
        return None
    logged = log.time[~log.candidate]
    ends = int(logged.min()), int(logged.max())
    if _EPOCH_SECONDS[0] < ends[0] and ends[1] < _EPOCH_SECONDS[1]:
        return [datetime.fromtimestamp(end, ZoneInfo(time_zone)).date().isoformat() for end in ends]
    return [str(end) for end in ends]


def _snapshot(table: EncodedTable, members: np.ndarray, sample: Sample) -> dict[str, Any]:
    log, data, inputs = table.log, table.config.data, sample.inputs
    outcomes, weight = log.outcomes, log.outcomes.weight / log.sampling_rate
    by_column = {target.column: outcomes.of_conversion(index, data) for index, target in enumerate(data.targets)}
    labels = {column: (each.labelled, each.label) for column, each in by_column.items()}
    labels |= {data.click: (outcomes.shown, outcomes.observed)} if data.click and data.target.needs_click else {}
    return {
        "rows": len(inputs),
        "duration": 0 if log.time is None or not len(inputs) else int(np.ptp(log.time[sample.rows])),
        "rates": {
            column: snapshots.describe_rate(label[rows & members], weight[rows & members])
            for column, (rows, label) in labels.items()
        },
        "features": {name: snapshots.describe_feature(inputs[name]) for name in inputs.column_names if len(inputs)},
    }


def hyperparameters(config: Config) -> dict[str, bool | int | float | str]:
    """The settings that are in effect, by their dotted names."""
    sections = config.model_dump(mode="json", include={"method", "backbone", "training"}, exclude_none=True)
    settings = pd.json_normalize(sections).to_dict("records")[0]
    return {str(name): value if isinstance(value, int | float) else str(value) for name, value in settings.items()}
