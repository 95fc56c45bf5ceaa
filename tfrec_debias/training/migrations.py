"""What a warm start needs, from a run that was stored before it was kept."""

from dataclasses import astuple

import numpy as np

from tfrec_debias.extrapolation.ranges import OUTWARDS, Range
from tfrec_debias.fitting.fitter import Workbench
from tfrec_debias.training.checkpoints import Record


def ranges_of_format_1(bench: Workbench) -> Record | None:
    """Format 1 has each feature's least and greatest value among its quantiles, and ExtraDebias's known range."""
    checkpoints, encoder = bench.trainer.checkpoints, bench.table.encoder
    if not checkpoints.earlier or not (count := len(encoder.layout.numeric)):
        return None
    ends = np.array([[scale.quantiles[0], scale.quantiles[-1]] for scale in encoder.statistics.numeric.values()])
    edges = np.repeat(OUTWARDS * np.inf, encoder.layout.dense_width, axis=1)
    edges[:, : 2 * count] = encoder.numeric(ends.astype(np.float32))[:, : 2 * count]
    extrapolation = checkpoints.read_earlier("extrapolation")
    known = np.array(extrapolation["range"]) if extrapolation else edges
    return {"known": astuple(Range.between(known, count)), "logged": astuple(Range.between(edges, count))}


def information_of_format_1(bench: Workbench, information: float) -> float:
    """How precise the earlier run's level is, taking each of its rows to say as much as one of this run's."""
    if not bench.trainer.checkpoints.earlier:
        return 0.0
    return information * bench.table.encoder.statistics.rows / bench.table.log.rows_read
