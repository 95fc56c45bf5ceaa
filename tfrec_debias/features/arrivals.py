"""A model of how long a conversion takes to arrive, which depends on the features (after Chapelle, KDD 2014).

The delay is a mixture of Weibull distributions, stretched by exp(w . x). It is fitted to the conversions that have
arrived, given that each had to within its click's age. So a trend in the conversion rate cannot pass for a delay.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax
from sklearn.linear_model import LogisticRegression

from tfrec_debias.data.logs.arrivals import Arrivals, ages, without_young_negatives
from tfrec_debias.data.logs.log import Log
from tfrec_debias.errors import InputError
from tfrec_debias.features.cache import Cache, spread_evenly
from tfrec_debias.features.effects import Effects, strongest_numbers
from tfrec_debias.features.kept_rows import KeptRows, most_kept

_PARTS, _FEWEST_CONVERSIONS, _RATE_ROWS, _BATCH_ROWS = 3, 30, 100_000, 65_536
# The Gaussian priors, on logarithms: of an effect on the delay, and of a part's share, scale and shape.
_ID_ERROR, _NUMBER_ERROR, _MIXTURE_ERRORS = 0.07, 0.3, (2.0, 2.0, 0.25)
_LEAST_ARRIVED = 0.5  # by the oldest click's age; with less, the conversion rate would be mostly a guess


@dataclass(frozen=True)
class Delays:
    """Each part of the mixture has a share, a scale in seconds, and a shape, which is 1 for an exponential."""

    shares: np.ndarray
    scales: np.ndarray
    shapes: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, columns: sparse.csr_array, errors: np.ndarray, delay: np.ndarray, age: np.ndarray) -> Self:
        """`errors` are the prior's for the columns. A delay stands for all up to the next that the log could show."""
        step, cuts = _resolution(delay), np.arange(1, 4) * _PARTS
        log_times = np.log([delay + 1e-3 * step, delay + step, age + step])[:, :, None]
        start = np.zeros(cuts[-1] + len(errors))
        start[_PARTS : 2 * _PARTS] = np.log(np.quantile(delay + step / 2, [0.2, 0.6, 0.8]))
        errors = np.r_[np.repeat(_MIXTURE_ERRORS, _PARTS), errors]

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            scores, log_scales, log_shapes, weights = np.split(start + values * errors, cuts)
            shapes = np.exp(log_shapes)
            logs = shapes * (log_times - log_scales - (columns @ weights)[:, None])
            hazards = np.exp(logs.clip(-300, 300))  # added up to the delay, to the step after it, and to the age
            last, ever = hazards[1] - hazards[0] + 1e-300, hazards[2]
            seen, possible = scores - hazards[0] + np.log(-np.expm1(-last)), scores + np.log(-np.expm1(-ever))
            of_seen, of_possible = softmax(seen, 1), softmax(possible, 1)
            by_last, by_ever = (1 / np.expm1(np.minimum(each, 500)) for each in (last, ever))
            by_log = hazards * [of_seen * (1 + by_last), -of_seen * by_last, of_possible * by_ever]
            by_scale = -shapes * by_log.sum(0)
            parts = (of_possible - of_seen).sum(0), by_scale.sum(0), (by_log * logs).sum((0, 1))
            total = (logsumexp(possible, 1) - logsumexp(seen, 1)).sum() + values @ values / 2
            # As means, or the first step would be as long as the rows are many.
            return total / len(delay), (np.r_[*parts, by_scale.sum(1) @ columns] * errors + values) / len(delay)

        # A shape below 1 would add a tail that the log is too short to show. The mixture covers such delays.
        bounds = [(0, 10) if cuts[1] <= place < cuts[2] else (-10, 10) for place in range(len(start))]
        best = minimize(loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-9).x
        scores, log_scales, log_shapes, weights = np.split(start + best * errors, cuts)
        return cls(softmax(scores), np.exp(log_scales), np.exp(log_shapes), weights)

    def arrived(self, columns: sparse.csr_array, age: np.ndarray | float) -> np.ndarray:
        """The chance that each row's conversion, if it has one, arrives within that many seconds."""
        waited = (age * np.exp(-(columns @ self.weights)))[:, None] / self.scales
        return -np.expm1(-(waited**self.shapes)) @ self.shares


def with_delays(
    log: Log, cache: Cache, seed: int, earlier: list[np.ndarray], origins: np.ndarray | None
) -> tuple[Log, KeptRows, Arrivals]:
    """Returns the log with some young rows pending, the conversions that the model rests on, and its mean curve.

    A warm start gives the conversions that the `earlier` run has stored.
    """
    outcomes, layout = log.outcomes, cache.layout
    assert log.time is not None
    age, rows = ages(outcomes, log.time, ~log.candidate), spread_evenly(outcomes.label, most_kept(layout))
    kept = KeptRows(layout, cache.take(rows), [outcomes.delay[rows].astype(np.float64), age[rows]])
    kept = kept.after(earlier, origins) if earlier and origins is not None else kept
    if len(kept) < _FEWEST_CONVERSIONS:
        raise InputError(f"{len(kept)} conversions are too few to learn their delay. Use data.conversion_window.")
    (delay, kept_age), step = kept.columns, _resolution(kept.columns[0])
    numbers = strongest_numbers(kept.features["dense"], np.log(delay + step), layout)
    effects = Effects.of(kept.features["ids"], numbers, layout)
    columns = effects(kept.features)
    errors = np.repeat([_ID_ERROR, _NUMBER_ERROR / np.sqrt(max(len(numbers) / 4, 1))], [len(effects.ids), len(numbers)])
    delays = Delays.fit(columns, errors, delay, kept_age)

    grid, stands_for = (
        np.geomspace(1, 4 * kept_age.max() + step, 64),
        1 / delays.arrived(columns, kept_age + step).clip(0.05),
    )
    curve = Arrivals(
        grid.tolist(), [float(np.average(delays.arrived(columns, x + step), weights=stands_for)) for x in grid]
    )
    if curve(kept_age.max()) < _LEAST_ARRIVED:
        raise InputError(
            "Conversions are still arriving for the oldest clicks at nearly their full pace, so the log cannot show "
            "how many will come. Give a longer log."
        )
    every = np.arange(len(log))
    arrived = np.concatenate(
        [
            delays.arrived(effects(cache.take(part)), age[part] + step)
            for part in np.array_split(every, len(log) // _BATCH_ROWS + 1)
        ]
    )
    outcomes = without_young_negatives(outcomes, arrived, _rough_rates(log, cache, arrived), seed)
    note = (
        f"Half of all conversions arrive within {curve.time_to(0.5)}, and nine in ten within {curve.time_to(0.9)}. "
        f"To make up for those still to come, {(outcomes.observed & outcomes.pending).sum():,} young rows without one "
        "do not count yet."
    )
    return replace(log, outcomes=outcomes, notes=[*log.notes, note]), kept, curve


def _rough_rates(log: Log, cache: Cache, arrived: np.ndarray) -> np.ndarray:
    """Each row's conversion rate by a linear model. It only matters where rates are high."""
    rows = spread_evenly(log.outcomes.observed, _RATE_ROWS)
    features, label, arrived = cache.take(rows), log.outcomes.label[rows], arrived[rows]
    effects = Effects.of(features["ids"], strongest_numbers(features["dense"], label, cache.layout), cache.layout)
    columns, model = effects(features), LogisticRegression(alpha=10, max_iter=300, tol=1e-3, warm_start=True)
    rate = np.full(len(rows), min(label.sum() / arrived.sum(), 0.99))
    for _ in range(2):
        model.fit(columns, label, np.where(label, 1, arrived * (1 - rate) / (1 - rate * arrived)))
        rate = expit(model.decision_function(columns)).clip(max=0.99)
    batches = cache.batches(np.arange(len(log)), _BATCH_ROWS)
    return expit(np.concatenate([model.decision_function(effects(batch)) for batch in batches])).clip(max=0.99)


def _resolution(delay: np.ndarray) -> float:
    """In seconds: a day if the times are dates."""
    return float(np.clip(np.gcd.reduce(delay.astype(np.int64)), 1, 86_400))
