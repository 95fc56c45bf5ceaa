"""Signs of a mistake that the data shows before any training."""

import numpy as np

from tfrec_debias.config import Task
from tfrec_debias.data.expressions import quote
from tfrec_debias.evaluation.metrics import auc_and_ks
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.features.table import EncodedTable

_SUSPICIOUS_AUC, _LEAST_OF_EACH_LABEL, _SAMPLE = 0.98, 20, 20_000


def check_features(table: EncodedTable) -> list[str]:
    """Notes the features that alone give a label away, which usually means that they were logged after it."""
    outcomes, data, layout = table.log.outcomes, table.config.data, table.encoder.layout
    labels = {data.conversion or data.click: (outcomes.labelled, outcomes.label)}
    if data.task is Task.CONVERSIONS:
        labels[data.click] = (outcomes.shown, outcomes.observed)
    notes = []
    for column, (labelled, label) in labels.items():
        rows = np.concatenate([spread_evenly(labelled & (label == value), _SAMPLE // 2) for value in (True, False)])
        y_true, sample = label[rows], table.cache.take(rows)
        if min(y_true.sum(), (~y_true).sum()) < _LEAST_OF_EACH_LABEL:
            continue
        scores = {f"The feature {name!r}": sample["dense"][1::2, index] for index, name in enumerate(layout.numeric)}
        # A gap takes the median's place, so a number that is logged only after the label shows in its flag alone.
        scores |= {
            f"Whether {name!r} is missing": sample["dense"][1::2, layout.flag_of(name)] for name in layout.flagged
        }
        for index, field in enumerate(layout.fields):
            # Each level's rate comes from the other half of the rows, so that an id cannot memorise.
            levels = np.maximum(sample["ids"][:, layout.first_slots[index]] - layout.first_rows[index], 0)
            positives, counts = (np.bincount(levels[::2], weights, field.rows) for weights in (y_true[::2], None))
            scores[f"The feature {field.name!r}"] = ((positives + y_true.mean()) / (counts + 1))[levels[1::2]]
        for subject, score in scores.items():
            auc = auc_and_ks(y_true[1::2], score)[0]
            if auc is not None and max(auc, 1 - auc) > _SUSPICIOUS_AUC:
                notes.append(
                    f"{subject} alone predicts {column!r} almost perfectly (AUC {max(auc, 1 - auc):.3f}). "
                    "Remove it if it is known only after the label."
                )
    return notes


def check_rule(table: EncodedTable) -> list[str]:
    """Notes where the `blocked` rule and the data disagree."""
    log, task = table.log, table.config.data.task
    if log.blocked is not None and not log.blocked.any():
        return [
            "data.blocked matches no row, so the region is searched for instead. Check the rule's values and "
            "units; if the log holds only shown rows, give data.candidates too."
        ]
    if log.blocked is None or not (count := int((log.blocked & log.outcomes.observed).sum())):
        return []
    return [
        f"data.blocked matches {count:,} {task.observed_rows} rows, so it is not all blocked. They keep their labels."
    ]


def check_lists(table: EncodedTable) -> list[str]:
    """Notes the lists that are written with another separator, and so were not split."""
    return [
        f"No cell of {name!r} has a comma, so each counts as one entry. To split them at {mark!r}, "
        f"give data.derive the expression replace({quote(name)}, '{mark}', ',')."
        for name, vocabulary in table.encoder.statistics.multi_valued.items()
        for mark in "|;"
        if vocabulary.slots == 1 < table.config.features.max_list_length
        and any(mark in token for token in vocabulary.tokens)
    ]
