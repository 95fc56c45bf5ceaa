"""Says what a rule's backtest and its explored rows found, and how far to trust the rate behind that rule."""

from typing import Any

import numpy as np

from tfrec_debias.evaluation.metrics import LEAST_ERROR, Z_90
from tfrec_debias.extrapolation.backtest import Backtest
from tfrec_debias.extrapolation.correction import Correction
from tfrec_debias.extrapolation.trend import Trend
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.propensity import rules
from tfrec_debias.propensity.thin import ENOUGH_LABELS


def describe(
    rule: rules.Rule,
    edge: rules.Threshold | None,
    result: Backtest | None,
    error: float,
    trend: Trend,
    encoder: Encoder,
) -> dict[str, Any]:
    continuation = trend.form_at(int(edge.above), edge.feature) if edge else None
    trust = f"Expect the odds of the rows behind this rule to be right within a factor of {np.exp(Z_90 * error):.2f}."
    bands = []
    if not edge:
        verdict = f"No backtest covers this rule, so its error is taken from those seen on public data. {trust}"
    elif not result:
        verdict = f"Too few labels lie near this edge for a backtest, so the bounds are wider. {trust}"
    else:
        for band in result.bands:
            low, high = (float(f"{encoder.numeric.unscale(edge.feature, band[end]):.4g}") for end in ("low", "high"))
            bands.append({**band, "low": low, "high": high})
        rows = [band["rows"] for band in bands]
        predicted, actual = (
            np.average([band[name] for band in bands], weights=rows) for name in ("predicted", "actual")
        )
        name, start = encoder.layout.numeric[edge.feature], bands[0]["low" if edge.above else "high"]
        verdict = (
            f"With the labels hidden from {name} = {start:g} {'upwards' if edge.above else 'downwards'}, a refit "
            f"predicted {predicted:.2%} there, and the labels say {actual:.2%}. {trust}"
        )
    return {
        "rule": rules.describe(rule, encoder),
        "continuation": continuation,
        "logit_error": error,
        "bands": bands,
        "verdict": f"{verdict} A change that starts only past the edge cannot be foreseen." if edge else verdict,
    }


def describe_exploration(names: list[str], parts: list[Correction]) -> list[dict[str, Any]]:
    """An entry for each part with explored labels. `names` are the rules, which the first parts belong to."""
    entries, places = [], [*["behind this rule"] * len(names), "among the other extrapolated rows", "in the open rows"]
    for rule, place, part in zip([*names, None, None], places, parts, strict=True):
        if not (found := part.evidence):
            continue
        verdict = (
            f"Exploration has given {found.labels:,} labels {place}. They have a rate of {found.actual:.2%}, where the "
            f"model had predicted {found.predicted:.2%}; it now predicts {found.corrected:.2%}. Expect the odds to be "
            f"right within a factor of {np.exp(Z_90 * np.hypot(found.error, LEAST_ERROR)):.2f}."
        )
        if found.contradiction > 0.5:
            verdict += " These labels contradict the model, so it follows them more than its own prediction."
        if rule and found.labels >= ENOUGH_LABELS:
            verdict += " With this many, its rows no longer count as extrapolated."
        entries.append({"rule": rule, **found._asdict(), "verdict": verdict})
    return entries
