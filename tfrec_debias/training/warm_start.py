"""What a stage takes over from the run that it continues."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple, fields, is_dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias._keras import keras
from tfrec_debias.training.checkpoints import Checkpoints, Record, Slot
from tfrec_debias.training.stage import Stage
from tfrec_debias.training.stage_model import id_tables

LEARNING_RATE_SCALE = 0.1
"""A factor on the dense layers' learning rate. The ids need none, since Adagrad remembers how much each has learned."""


def inherit(
    network: keras.Model, stage: Stage, earlier: Record, starts: list[np.ndarray], checkpoints: Checkpoints
) -> None:
    """Takes the earlier run's weights. A borrowed table also gains what its lender has learned since."""
    rows, tables = stage.cache.layout.table_rows, id_tables(network)
    for weight, value in zip(network.weights, earlier["kept"], strict=True):
        weight.assign(checkpoints.carried(value, rows) if weight.ref() in tables else value)
    for table, now, then in zip(stage.borrowed(network), starts, earlier.get("starts", []), strict=False):
        table.assign_add(now - checkpoints.carried(then, rows))


def pooled(evidence: Any, slot: Slot, checkpoints: Checkpoints) -> Any:
    """Joins the earlier run's evidence to this run's, and stores the result for the next.

    A field with an entry for each id has the metadata `by_id`: a new id's value, or None for that of the unknown id.
    """

    def rebuilt(like: Any, parts: Iterator[np.ndarray], about: Mapping[str, Any]) -> Any:
        if is_dataclass(like):
            values = (rebuilt(getattr(like, each.name), parts, each.metadata) for each in fields(like))
            return like.__class__(*values)
        part = next(parts)
        if "by_id" in about:
            return checkpoints.carried(part, len(like), fresh=about["by_id"])
        return part if np.ndim(like) else part.item()

    if earlier := slot.read_earlier():
        before = rebuilt(evidence, iter(earlier["parts"]), {})
        evidence = evidence.after(before) if hasattr(evidence, "after") else evidence + before
    slot.write({}, parts=tf.nest.flatten(astuple(evidence) if hasattr(evidence, "after") else evidence))
    return evidence
