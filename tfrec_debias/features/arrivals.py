"""A model of how long a conversion takes to arrive, which depends on the features (after Chapelle, KDD 2014).

The delay is a mixture of exponentials, stretched by exp(w . x). It is fitted to the conversions that have arrived,
given that each had to arrive within its click's age. So a trend in the conversion rate cannot pass for a delay.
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
_ID_ERROR, _NUMBER_ERROR, _SHAPE_ERROR = 0.07, 0.3, 2.0  # of the Gaussian priors, in the logarithm of a delay
_LEAST_ARRIVED = 0.5  # by the oldest click's age; with less, the conversion rate would be mostly a guess


@dataclass(frozen=True)
class Delays:
    """Each part of the mixture has a share, and a mean in seconds."""

    shares: np.ndarray
    means: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, columns: sparse.csr_array, errors: np.ndarray, delay: np.ndarray, age: np.ndarray) -> Self:
        """`errors` are the prior's for the columns. A delay stands for all up to the next that the log could show."""
        step = _resolution(delay)
        start = np.r_[np.zeros(_PARTS), np.log(np.quantile(delay + step / 2, [0.2, 0.6, 0.8])), np.zeros(len(errors))]
        errors = np.r_[np.full(2 * _PARTS, _SHAPE_ERROR), errors]

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            scores, log_means, weights = np.split(start + values * errors, [_PARTS, 2 * _PARTS])
            rate = np.exp(-(log_means + (columns @ weights)[:, None]).clip(-20, 40))
            waited, (last, of_last), (ever, of_ever) = (
                rate * delay[:, None],
                *map(_within, (rate * step, rate * (age[:, None] + step))),
            )
            seen, possible = scores + last - waited, scores + ever
            of_seen, of_possible = softmax(seen, 1), softmax(possible, 1)
            by_mean = of_seen * (of_last - waited) - of_possible * of_ever
            gradient = np.r_[(of_possible - of_seen).sum(0), by_mean.sum(0), by_mean.sum(1) @ columns]
            total = (logsumexp(possible, 1) - logsumexp(seen, 1)).sum() + values @ values / 2
            return total, gradient * errors + values

        best = start + minimize(loss, np.zeros(len(start)), jac=True, method="L-BFGS-B").x * errors
        return cls(softmax(best[:_PARTS]), np.exp(best[_PARTS : 2 * _PARTS]), best[2 * _PARTS :])

    def arrived(self, columns: sparse.csr_array, age: np.ndarray | float) -> np.ndarray:
        """The chance that each row's conversion, if it has one, arrives within that many seconds."""
        return -np.expm1(-(age * np.exp(-(columns @ self.weights)))[:, None] / self.means) @ self.shares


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


def _within(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logarithm of 1 - exp(-x), and its derivative by the logarithm of x."""
    return np.log(-np.expm1(-x)), x / np.expm1(np.minimum(x, 500))
