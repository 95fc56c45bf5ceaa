"""Whether a group of blocked pairs should be opened, kept blocked or explored further."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import logit

from tfrec_debias.evaluation.metrics import Z_90
from tfrec_debias.workflows.scoring.intervals import LEAST_RATE

OPEN, KEEP = "open", "keep blocked"
_Z_POWER = 0.84  # a further exploration should settle it four times in five
_CLOSE_ENOUGH = 0.03  # in logits: what is then left to learn is not worth exploring for


def decide(total: pd.Series, break_even: float | None) -> str:
    """`total` holds a group's sums and intervals. Without a `break_even` rate, its revenue must cover its cost."""
    if not total["information"] > 0:
        return KEEP
    if break_even is None:
        amounts = total[["revenue_lower", "revenue", "revenue_upper", "cost"]].to_numpy()
        lower, expected, upper, needed = np.log(amounts + 1e-300)
    else:
        rates = [*total[["rate_lower", "rate", "rate_upper"]], break_even]
        lower, expected, upper, needed = logit(np.clip(rates, LEAST_RATE, 1 - LEAST_RATE))
    variance = ((upper - lower) / 2 / Z_90) ** 2 - total["lasting_error"] ** 2
    wanted = max(((expected - needed) / (Z_90 + _Z_POWER)) ** 2 - total["lasting_error"] ** 2, _CLOSE_ENOUGH**2)
    if not lower < needed < upper or variance <= wanted:
        return OPEN if expected > needed else KEEP
    impressions = (1 / wanted - 1 / variance) * total["impressions"] / total["information"]
    return f"explore {max(float(f'{impressions:.2g}'), 1):,.0f} more"


def movable_edge(
    cells: pd.DataFrame, summarize: Callable[[pd.DataFrame], pd.Series], break_even: float | None
) -> tuple[str | None, float]:
    """The numeric edge of the group's largest rule, and the value up to which every slice behind it is `OPEN`."""
    cells = cells[cells.index.get_level_values("side") != 0]
    if cells.empty:
        return None, np.nan
    sizes = cells["pairs"].groupby(level=["rule", "edge", "side"]).sum()
    (rule, edge, side), reached = sizes.index[int(sizes.argmax())], np.nan
    for _, part in cells[cells.index.get_level_values("rule") == rule].groupby(level="slice"):
        if decide(summarize(part), break_even) != OPEN:
            break
        reached = float(f"{side * part['outwards'].max():.6g}")
    return edge.decode(), reached
