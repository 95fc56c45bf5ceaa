"""The three steps of ExtraDebias for a fit script of your own: propensities and the region, bounds, and the loss.

`features` is always what an `Encoder` returns for all rows of the log, blocked ones included: a dict of `ids` and
`dense`. Every other array has one entry for each of those rows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tfrec_debias.backbones import Backbone
from tfrec_debias.config import TrainingConfig
from tfrec_debias.config.model import DCNConfig
from tfrec_debias.config.targets import CONVERSION
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.errors import InputError
from tfrec_debias.extrapolation.geometry import Geometry
from tfrec_debias.extrapolation.ranges import Range
from tfrec_debias.extrapolation.tau import uncrossed
from tfrec_debias.extrapolation.trend import Trend
from tfrec_debias.features.cache import Cache, spread_evenly
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.losses import ExtraDebiasLoss
from tfrec_debias.propensity import propensities, rules
from tfrec_debias.training.data import TrainingData, unit_mean
from tfrec_debias.training.fitter import Fitter
from tfrec_debias.training.monitor import Monitor
from tfrec_debias.training.prediction import predict

__all__ = ["Bounds", "ExtraDebiasLoss", "PropensityEstimate", "estimate_propensities", "search_bounds"]

Network = Callable[[Mapping[str, Any]], Any]
_VALIDATION_SHARE, _ANCHORS, _GEOMETRY_ROWS = 0.1, 100_000, 4_096


@dataclass(frozen=True)
class PropensityEstimate:
    """The result of `estimate_propensities`.

    Attributes:
        propensity: [rows]: the chance that a row's label is observed, from a network that has not seen that row. It is
            0 in the region, and elsewhere at least a tenth of its mean.
        weight: [rows]: the inverse propensity of each observed row, scaled to a mean of 1, and 0 for the others.
        region: [rows]: whether the row has zero propensity.
        rules: Short conditions that describe the region, such as `distance_km > 10.0`.
        in_region: A function from encoded features to whether each row lies in the region.
        click_model: A `DCN` with default options, which gives the logit of being observed as if nothing were blocked.
            It is None if every row outside the region is observed.
    """

    propensity: np.ndarray
    weight: np.ndarray
    region: np.ndarray
    rules: list[str]
    in_region: Network
    click_model: Backbone | None


@dataclass(frozen=True)
class Bounds:
    """The result of `search_bounds`, in the form that `ExtraDebiasLoss` takes.

    Attributes:
        lower: [rows]: the least logit. Outside the region it is the teacher's own, as is `upper`.
        upper: [rows]: the greatest logit.
        lipschitz: The constant under which they hold.
    """

    lower: np.ndarray
    upper: np.ndarray
    lipschitz: float


def estimate_propensities(
    encoder: Encoder,
    features: Mapping[str, ArrayLike],
    observed: ArrayLike,
    *,
    blocked: ArrayLike | None = None,
    seed: int = 0,
    verbose: bool = False,
) -> PropensityEstimate:
    """Step 1: finds the region in which no label is observed, and learns calibrated propensities outside it.

    Args:
        encoder: The encoder that made the features.
        features: `ids` [rows, slots] and `dense` [rows, width].
        observed: [rows]: 1 where the label is known, which for a conversion means that the row was clicked.
        blocked: [rows]: 1 in the region, if you know it. Otherwise it is found from the data.
        seed: Seeds the networks and the rows that stop them.
        verbose: Whether to show progress on standard error.

    Example:
        >>> km = np.random.default_rng(0).uniform(0, 12, 4_000).round(1).astype(np.float32)
        >>> encoder = td.features.fit_encoder(tf.data.Dataset.from_tensors({"km": km}), numeric=["km"])
        >>> td.extradebias.estimate_propensities(encoder, encoder({"km": km}), km <= 10).rules
        ['km > 10.0']
    """
    cache = _cache(encoder, features)
    observed, count = _flags("observed", observed, cache), len(cache)
    if not observed.any():
        raise InputError("`observed` is 0 on every row, so there is nothing to learn from.")
    every, none, ones = np.ones(count, bool), np.zeros(count, bool), np.ones(count, np.float32)
    outcomes = replace(Outcomes.never_shown(count), shown=every, observed=observed)
    held_out = np.random.default_rng(seed).random(count) < _VALIDATION_SHARE
    given = None if blocked is None else _flags("blocked", blocked, cache)
    data = TrainingData(CONVERSION, encoder, cache, outcomes, held_out, none, ones, blocked=given)
    fitter = Fitter(data, TrainingConfig(seed=seed), DCNConfig(), Monitor(verbose=verbose))
    found = propensities.estimate_propensities(fitter)
    return PropensityEstimate(
        propensity=found.floored * ~found.region,
        weight=unit_mean(found.inverse, observed),
        region=found.region,
        rules=[rules.describe(rule, encoder) for rule in found.rules],
        in_region=found.in_region,
        click_model=found.network,
    )


def search_bounds(
    encoder: Encoder,
    teacher: Network | Sequence[Network],
    features: Mapping[str, ArrayLike],
    *,
    label: ArrayLike,
    observed: ArrayLike,
    region: ArrayLike,
    embed: Network | None = None,
    tau: float = 1.0,
    center: Literal["teacher", "midpoint"] = "teacher",
) -> Bounds:
    """Step 2: bounds the logit of each row in the region by the teacher's logits outside it (Theorem 3.2).

    Args:
        encoder: The encoder that made the features.
        teacher: A model from features to one logit for each row, or several whose logits are averaged.
        features: `ids` [rows, slots] and `dense` [rows, width].
        label: [rows]: 0 or 1. Only the observed rows' labels are read, for the trend past a numeric edge.
        observed: [rows]: 1 where the label is known.
        region: [rows]: 1 where it never is, as `estimate_propensities` gives it.
        embed: A function from features to the vectors, [batch, width], between which distances are measured. A
            teacher from `td.backbones` needs none.
        tau: A factor on the estimated Lipschitz constant. It is raised further if the bounds would cross.
        center: With `teacher`, the bounds are moved so that they lie evenly around the teacher's logit and its trend.
            A student then learns that. With `midpoint` they stay where the theorem puts them.

    Example:
        >>> km = np.linspace(0, 12, 1_201, dtype=np.float32)
        >>> encoder = td.features.fit_encoder(tf.data.Dataset.from_tensors({"km": km}), numeric=["km"])
        >>> teacher = lambda features: -features["dense"][:, 0]
        >>> columns = {"label": km < 0, "observed": km <= 10, "region": km > 10}
        >>> bounds = td.extradebias.search_bounds(
        ...     encoder, teacher, encoder({"km": km}), **columns, embed=lambda features: features["dense"]
        ... )
        >>> width = bounds.upper - bounds.lower
        >>> bool(width[0] == 0 < width[1_100] < width[1_200])
        True
    """
    cache, teachers = _cache(encoder, features), list(teacher) if isinstance(teacher, Sequence) else [teacher]
    observed, region = _flags("observed", observed, cache), _flags("region", region, cache)
    label = _flags("label", np.where(observed, label, 0) if np.shape(label) == observed.shape else label, cache)
    if region.all() or tau <= 0 or center not in ("teacher", "midpoint"):
        raise InputError("search_bounds needs rows outside the region, a tau above 0, and a center of its two kinds.")
    if embed is None and not all(isinstance(each, Backbone) for each in teachers):
        raise InputError("A teacher that is not from td.backbones needs `embed`, a function from features to vectors.")

    def logits_of(batch: Mapping[str, Any]) -> Any:
        return sum(np.reshape(each(batch), len(batch["ids"])) for each in teachers) / len(teachers)

    known, everything = Range.of(cache, ~region), np.ones(len(cache), bool)
    trend = Trend.flat(known, known | Range.of(cache, everything)).learn(logits_of, cache, observed, label, everything)
    inside = Cache(cache.layout, cache.ids, cache.dense, dense_range=tuple(known.edges))
    logits = np.concatenate([logits_of(batch) for batch in inside.batches(np.arange(len(cache)))])
    anchors, queries = spread_evenly(~region, _ANCHORS), np.flatnonzero(region)
    geometry = embed or Geometry(teachers, cache.take(spread_evenly(~region, _GEOMETRY_ROWS)))  # type: ignore[arg-type]
    points = predict(geometry, cache, anchors)
    # The ratio of the two spreads is a constant that no function can beat.
    least = float(logits[anchors].std() / (np.sqrt(points.var(axis=0).sum()) + 1e-12))
    lipschitz = tau * (geometry.lipschitz("gradient") if isinstance(geometry, Geometry) else max(least, 1e-6))
    lower, upper, raised = logits.copy(), logits.copy(), 1.0
    if len(queries):
        (low, high), raised = uncrossed(predict(geometry, cache, queries), points, logits[anchors], lipschitz)
        shift = (
            logits[queries] + np.asarray(trend(cache.take(queries))) - (low + high) / 2 if center == "teacher" else 0
        )
        lower[queries], upper[queries] = low + shift, high + shift
    return Bounds(lower, upper, lipschitz * raised)


def _cache(encoder: Encoder, features: Mapping[str, ArrayLike]) -> Cache:
    layout = encoder.layout
    arrays = {
        name: np.asarray(features[name]) for name in ("ids", "dense") if isinstance(features, dict) and name in features
    }
    shapes, rows = {name: each.shape for name, each in arrays.items()}, len(arrays.get("ids", ()))
    if shapes != {"ids": (rows, layout.slots), "dense": (rows, layout.dense_width)}:
        raise InputError(
            f"`features` must be what this encoder returns: a dict of `ids` [rows, {layout.slots}] and `dense` "
            f"[rows, {layout.dense_width}]. Got {shapes or type(features).__name__}."
        )
    return Cache(layout, arrays["ids"].astype(np.int32, copy=False), arrays["dense"].astype(np.float32, copy=False))


def _flags(name: str, values: ArrayLike, cache: Cache) -> np.ndarray:
    flags = np.asarray(values)
    if flags.shape != (len(cache),) or not np.isin(flags, (0, 1)).all():
        raise InputError(
            f"`{name}` must hold a 0 or a 1 for each of the {len(cache):,} rows, got the shape {flags.shape}."
        )
    return flags.astype(bool)
