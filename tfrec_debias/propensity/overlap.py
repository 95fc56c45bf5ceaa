"""How well the observed rows cover the population, for metrics.json and TensorBoard."""

from typing import Any

import numpy as np
import yaml

from tfrec_debias.evaluation.metrics import effective_sample_size, summarize
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.propensity.propensities import Propensities
from tfrec_debias.propensity.region import rows_matching
from tfrec_debias.propensity.rules import Rule, describe, to_sql
from tfrec_debias.training.data import TrainingData, unit_mean
from tfrec_debias.training.monitor import Values


def summarize_overlap(data: TrainingData, propensities: Propensities) -> dict[str, Any]:
    observed, weight = (
        propensities.observed,
        propensities.population_weight.astype(np.float64) * propensities.population,
    )
    in_region = weight * propensities.region
    summary = {
        "population_rows": int(propensities.population.sum()),
        "observed_rows": int(observed.sum()),
        "effective_sample_size": effective_sample_size(data.outcomes.weight * propensities.inverse),
        "propensity_floor": propensities.floor,
        "clipped_share": float(propensities.clipped[observed].mean()),
        "region_share": float(in_region.sum() / weight.sum()),
        "rules": [
            {
                "rule": describe(rule, data.encoder),
                "coverage": float(in_region[rows_matching([rule], data)].sum() / max(in_region.sum(), 1e-30)),
            }
            for rule in propensities.rules
        ],
    }
    rows = propensities.clickable & data.held_out & (weight > 0)
    if propensities.learned is not None and rows.any():
        metrics = summarize(observed[rows], propensities.learned[rows], sample_weight=weight[rows])
        summary["propensity_validation"] = metrics
    if propensities.in_region.unconfirmed:
        summary["advice"] = _how_to_confirm(propensities.rules, data.encoder)
    return summary


def for_tensorboard(data: TrainingData, propensities: Propensities, summary: dict[str, Any]) -> Values:
    observed = propensities.observed
    return {name: summary[name] for name in ("effective_sample_size", "clipped_share")} | {
        "extrapolated_share": summary["region_share"],
        "weight": unit_mean(data.outcomes.weight * propensities.inverse, observed)[observed],
        "propensity": (propensities.floored * ~propensities.region)[propensities.population],
    }


def _how_to_confirm(rules: list[Rule], encoder: Encoder) -> str:
    advice = (
        "Only a lack of clicks points to this region, which may be shown and never clicked, so ctr follows the log "
        "there. If it is blocked, say so with data.shown or data.blocked, and ctr will be as if it were not."
    )
    conditions = list(filter(None, (to_sql(rule, encoder) for rule in rules)))
    condition = " OR ".join(f"({each})" if len(conditions) > 1 and " AND " in each else each for each in conditions)
    line = yaml.safe_dump({"blocked": condition}, allow_unicode=True, width=float("inf")).strip()
    return f"{advice} This line goes under `data`:\n  {line}" if condition else advice
