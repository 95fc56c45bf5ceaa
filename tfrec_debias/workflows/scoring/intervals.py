"""A 90% interval for the mean rate of a group of rows, from the errors that they share and those that they do not."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from tfrec_debias.evaluation.metrics import LEAST_ERROR, Z_90
from tfrec_debias.workflows.scoring.tables import Scores

LEAST_RATE = 1e-7


class Errors(NamedTuple):
    """A group's errors in logits: of its rate, the part of that which no exploration removes, and of its clicks."""

    rate: float
    lasting: float
    clicks: float


def error_sums(scores: Scores, events: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's errors in logits, times its expected `events`. They are to be added up by group and rule."""
    lower, upper = (
        logit(scores[end].astype(np.float64).clip(LEAST_RATE, 1 - LEAST_RATE)) for end in ("lower", "upper")
    )
    by_cause = {name: scores[name].reshape(len(events), -1).T for name in ("rule_error", "click_error")}
    shared = np.square(by_cause["rule_error"]).sum(axis=0) + np.square(scores["level_error"])
    own = np.sqrt(np.maximum(np.square((upper - lower) / 2 / Z_90) - shared, 0))
    errors = {f"{name} {cause}": error for name, each in by_cause.items() for cause, error in enumerate(each)}
    errors |= {"level_error": scores["level_error"], "label_error": scores["label_error"], "own_error": own}
    return {name: events * error for name, error in errors.items()} | {"own_variance": np.square(events * own)}


def group_errors(cells: pd.DataFrame, share: float) -> Errors:
    """`cells` has the group's sums, with a row for each rule. `share` is its share of the table's expected events."""
    total = cells.sum()
    events = max(total["events"], 1e-300)
    level, label, own = (total[name] / events for name in ("level_error", "label_error", "own_error"))
    # Rows' own errors average out. But a group is usually one value of a feature, taught by its share of labels.
    of_the_group = (1 - share) * (own * label) ** 2 / max(label**2 + share * own**2, 1e-300)
    unshared = max(total["own_variance"] / events**2, of_the_group)
    rules, clicks = (
        np.linalg.norm(cells.filter(like=name).to_numpy() / events) for name in ("rule_error", "click_error")
    )
    return Errors(np.sqrt(level**2 + unshared + rules**2), np.sqrt(min(level, LEAST_ERROR) ** 2 + unshared), clicks)


def interval(total: pd.Series, errors: Errors, *, with_clicks: bool) -> dict[str, float]:
    """The factors from a group's predicted rate and events to the ends of their intervals.

    `with_clicks` says whether the events follow clicks, whose rate has its own error.
    """
    rate = np.clip(total["events"] / max(total["trials"], 1e-300), LEAST_RATE, 1 - LEAST_RATE)
    lower, upper = expit(logit(rate) + np.array([-Z_90, Z_90]) * errors.rate) / rate
    of_clicks = Z_90 * (1 - total["trials"] / max(total["impressions"], 1e-300)) * errors.clicks * with_clicks
    events_lower, events_upper = np.exp([-np.hypot(np.log(lower), of_clicks), np.hypot(np.log(upper), of_clicks)])
    return {"rate_lower": lower, "rate_upper": upper, "events_lower": events_lower, "events_upper": events_upper}
