"""Says what a rule's backtest found, and how far to trust the rate behind that rule."""

from typing import Any

import numpy as np

from tfrec_debias.evaluation.metrics import Z_90
from tfrec_debias.extrapolation.backtest import Backtest
from tfrec_debias.extrapolation.trend import Trend
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.propensity import rules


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
