"""A 90% interval for the mean rate of a group of rows, from the errors that they share and those that they do not."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from tfrec_debias.evaluation.metrics import Z_90
from tfrec_debias.workflows.scoring.tables import Scores

_LEAST_RATE = 1e-7


def error_sums(scores: Scores, events: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's errors in logits, times its expected `events`. They are to be added up by group and rule."""
    lower, upper = (
        logit(scores[end].astype(np.float64).clip(_LEAST_RATE, 1 - _LEAST_RATE)) for end in ("lower", "upper")
    )
    shared = np.square(scores["rule_error"]) + np.square(scores["level_error"])
    own = np.sqrt(np.maximum(np.square((upper - lower) / 2 / Z_90) - shared, 0))
    errors = {name: scores[name] for name in ("rule_error", "click_error", "level_error", "label_error")}
    return {name: events * error for name, error in (errors | {"own_error": own}).items()} | {
        "own_variance": np.square(events * own)
    }


def interval(cells: pd.DataFrame, share: float, *, with_clicks: bool) -> dict[str, float]:
    """The factors from a group's predicted rate and events to the ends of their intervals.

    Args:
        cells: The group's sums, with a row for each rule.
        share: The group's share of the table's expected events.
        with_clicks: Whether the events follow clicks, whose rate has its own error.
    """
    total = cells.sum()
    events, rate = (
        max(total["events"], 1e-300),
        np.clip(total["events"] / max(total["trials"], 1e-300), _LEAST_RATE, 1 - _LEAST_RATE),
    )
    level, label, own = (total[name] / events for name in ("level_error", "label_error", "own_error"))
    # Rows' own errors average out. But a group is usually one value of a feature, taught by its share of labels.
    of_the_group = (1 - share) * (own * label) ** 2 / max(label**2 + share * own**2, 1e-300)
    unshared = max(total["own_variance"] / events**2, of_the_group)
    error = np.sqrt(level**2 + unshared + np.square(cells["rule_error"] / events).sum())
    lower, upper = expit(logit(rate) + np.array([-Z_90, Z_90]) * error) / rate

    click_rate = total["trials"] / max(total["impressions"], 1e-300)
    of_clicks = Z_90 * (1 - click_rate) * np.sqrt(np.square(cells["click_error"] / events).sum()) * with_clicks
    events_lower, events_upper = np.exp([-np.hypot(np.log(lower), of_clicks), np.hypot(np.log(upper), of_clicks)])
    return {"rate_lower": lower, "rate_upper": upper, "events_lower": events_lower, "events_upper": events_upper}
