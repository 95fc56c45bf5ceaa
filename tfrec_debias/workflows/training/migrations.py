"""What a warm start needs, from a run of format 1, which stored it in another way or not at all."""

from dataclasses import astuple
from pathlib import Path

import numpy as np

from tfrec_debias.extrapolation.ranges import OUTWARDS, Range
from tfrec_debias.features.table import EncodedTable
from tfrec_debias.storage import run_folder
from tfrec_debias.training.checkpoints import Record, read_all

_EFFECTIVE_SHARE = 0.5  # of the labels, under inverse propensity weights


def migrated_records(run: Path, table: EncodedTable) -> dict[str, Record]:
    """By label, what `Fitter.choose` and `Fitter.pooled` would have stored for that `run`."""
    if run_folder.RunFile.read(run).format > 1:
        return {}
    weights = run / run_folder.WEIGHTS
    records: dict[str, Record] = {
        label: {"facts": {"choice": record["facts"]["whole"]}} for label, record in read_all(weights, "*-start").items()
    }
    extrapolation = read_all(weights, "extrapolation").get("extrapolation")
    if table.encoder.layout.numeric:
        records["ranges"] = {"parts": _ranges(table, extrapolation)}
    if extrapolation:
        information = _information(table)
        records["tau"] = {"facts": {"choice": extrapolation["facts"]["tau"]}}
        records["id effects"] = {"parts": extrapolation["evidence"]}
        records["information"] = {"parts": [np.array(information)]}
        records["level"] = {"parts": np.array([1, 0, 0, information])}
    return records


def _ranges(table: EncodedTable, extrapolation: Record | None) -> list[np.ndarray]:
    """Format 1 has each feature's least and greatest value among its quantiles, and ExtraDebias's known range."""
    encoder, count = table.encoder, len(table.encoder.layout.numeric)
    ends = np.array([[scale.quantiles[0], scale.quantiles[-1]] for scale in encoder.statistics.numeric.values()])
    edges = np.repeat(OUTWARDS * np.inf, encoder.layout.dense_width, axis=1)
    edges[:, : 2 * count] = encoder.numeric(ends.astype(np.float32))[:, : 2 * count]
    known = np.array(extrapolation["range"]) if extrapolation else edges
    return [*astuple(Range.between(known, count)), *astuple(Range.between(edges, count))]


def _information(table: EncodedTable) -> float:
    """The precision of the earlier run's level, taking each of its rows to say as much as one of this run's."""
    label = table.log.outcomes.label[table.log.outcomes.labelled]
    return _EFFECTIVE_SHARE * len(label) * float(label.var()) * table.encoder.statistics.rows / table.log.rows_read
