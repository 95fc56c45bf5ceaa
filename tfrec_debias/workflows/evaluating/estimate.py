"""Debiased estimates for a table that already holds the scores, of any model."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrec_debias.config import DataConfig, TrainingConfig
from tfrec_debias.data.cells.kinds import Kind
from tfrec_debias.data.logs.outcomes import Outcomes
from tfrec_debias.data.tables.columns import column_names, fingerprints, numbers, probabilities, require
from tfrec_debias.data.tables.reader import Reader, describe_counts, parse_notation
from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.estimates.summary import summarize_estimates
from tfrec_debias.evaluation.estimates.weighted_table import WeightedTable


def estimate(
    table: Any,
    *,
    scores: str | Sequence[str],
    label: str,
    observed: str | None = None,
    propensity: str | None = None,
    imputed: str | None = None,
    user: str | None = None,
    weight: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    propensity_floor: float = TrainingConfig().propensity_floor,
    recalibrate: bool = False,
    **reading: Any,
) -> dict[str, Any]:
    """Estimates log loss, Brier score, mean rate and AUC over the whole population, with 95% intervals by user.

    The result is laid out as `Model.evaluate(table)["debiased"]` is, for the first of `scores`.

    Args:
        table: A row for each pair of the population, whether its label was observed or not.
        scores: One or more columns of predicted rates. Several are also compared in pairs.
        label: The 0/1 column that they predict, such as the conversion.
        observed: The 0/1 column that marks the known labels, such as the click. By default, where it is filled.
        propensity: The column of P(label observed), from a model that has not seen these rows. 0 marks the
            zero-propensity region. Without it the labelled rows are taken as a random sample.
        imputed: A column of rates for DR, from none of the compared models. Without it, they are fitted here.
        user: The column by which the bootstrap resamples.
        weight: A column of how many rows of the population each row stands for.
        lower: The column of the first model's lower bound. With `upper`, it adds the region's best and worst case.
        upper: The column of its upper bound.
        propensity_floor: Clips propensities from below at this share of their mean.
        recalibrate: Whether to Platt-scale the propensities to this table, as `evaluate` does with learned ones.
        **reading: `decimal` or `encoding`.

    Example:
        >>> log = pd.DataFrame({"ordered": [1, 0, None, None], "p": [0.8, 0.2, 0.2, 0.2], "score": 0.3})
        >>> result = td.estimate(log, scores="score", label="ordered", propensity="p")
        >>> round(result["estimates"]["mean_rate"]["snips"]["value"], 2)
        0.2
    """
    if not (models := column_names("scores", scores)):
        raise InputError("scores must name at least one column of predicted rates.")
    if bool(lower) != bool(upper):
        raise InputError("Bounds need both a `lower` and an `upper` column.")
    if not propensity and (imputed or lower or recalibrate):
        raise InputError("`imputed`, `lower`, `upper` and `recalibrate` need a `propensity` column.")
    if not isinstance(propensity_floor, int | float) or not 0 <= propensity_floor <= 1:
        raise InputError(f"propensity_floor must be from 0 to 1, got {propensity_floor!r}.")
    roles = [label, *(name for name in (observed, propensity, imputed, user, weight, lower, upper) if name is not None)]
    names, rated = column_names("Each role", roles), [*models, *filter(None, [imputed, lower, upper])]
    data = DataConfig.model_construct(train=table, click=observed, conversion=label, weight=weight)
    reader, counts = Reader([*models, *names], notation=parse_notation(reading)), Counter[str]()
    source, parts, rates, users, propensities = reader.open(table), [], [], [], []
    for batch in reader.scan(source, [*models, *names]):
        if len(rows := batch.without_blanks()):
            parts.append(Outcomes.read(rows, data, counts))
            rates.append([probabilities(rows, name) for name in rated])
            if user:
                users.append(fingerprints(rows.get(user, Kind.CATEGORY)))
            if propensity:  # where no label is weighted, only a recalibration needs it
                propensities.append(probabilities(rows, propensity, ~parts[-1].observed & (not recalibrate)))
            if lower and upper:
                require(rows, lower, numbers(rows, lower) <= numbers(rows, upper), f"is above its {upper!r}.")
    if not any(part.observed.any() for part in parts):
        raise InputError(f"{source.name} has no row with an observed label to score against.")
    columns = dict(zip(rated, map(np.concatenate, zip(*rates, strict=True)), strict=True))
    weighted = WeightedTable(
        Outcomes.concatenate(parts),
        propensity=np.concatenate(propensities) if propensity else None,
        user=np.concatenate(users) if user else None,
        floor=propensity_floor,
        recalibrate=recalibrate,
    )
    if observed:  # without that column, an empty label is how a row says that it was not observed
        weighted.notes += describe_counts(counts, source.name)
    return summarize_estimates(
        weighted,
        {name: columns[name] for name in models},
        imputed=columns[imputed] if imputed else None,
        bounds=(columns[lower], columns[upper]) if lower and upper else None,
    )
