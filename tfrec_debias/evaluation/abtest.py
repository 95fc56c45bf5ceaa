"""The statistics of an online experiment in which users, not rows, were assigned to arms."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import stats

from tfrec_debias.evaluation.metrics import effective_sample_size

_CONFIDENCE = 0.95


def relative_lift(control: pd.DataFrame, treated: pd.DataFrame) -> dict[str, float]:
    """Returns the lift of a ratio of sums, such as CVR, with a 95% interval from the delta method on its log.

    Each table has a row for each user, who is its index, with the numerator first and the denominator second.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = [float(np.divide(*arm.sum().to_numpy())) for arm in (control, treated)]
        ratio = np.divide(rates[1], rates[0])
    result = {"control": rates[0], "treated": rates[1], "lift": float(ratio - 1), "low": np.nan, "high": np.nan}
    if min(len(control), len(treated)) > 1 and 0 < ratio < np.inf:
        # What each user adds to the log ratio. One who is in both arms counts once.
        shares = [(arm / arm.sum()) @ [1, -1] * np.sqrt(len(arm) / (len(arm) - 1)) for arm in (control, treated)]
        variances = np.square(shares[1].sub(shares[0], fill_value=0).to_numpy())
        # A few large orders can carry the variance, and then only they count as degrees of freedom.
        freedom = effective_sample_size(variances) if variances.any() else 1
        margin = stats.t.ppf((1 + _CONFIDENCE) / 2, freedom) * np.sqrt(variances.sum())
        result |= {"low": float(ratio * np.exp(-margin) - 1), "high": float(ratio * np.exp(margin) - 1)}
    return {name: value if np.isfinite(value) else np.nan for name, value in result.items()}


def sample_ratio_p(users: Mapping[str, int], shares: Mapping[str, float]) -> float:
    """Returns the chance that users split at least this far from the planned `shares`."""
    counts, planned = np.array(list(users.values())), np.array([shares[arm] for arm in users])
    return float(stats.chisquare(counts, planned / planned.sum() * counts.sum()).pvalue)
