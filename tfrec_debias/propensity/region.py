"""Finds the zero-propensity region: short rules first, and then whatever else a network can see."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import expit

from tfrec_debias.propensity.click_model import EXPOSURE, PROPENSITY, cross_fit
from tfrec_debias.propensity.rule_search import COVERED, SURPRISE, propose_rules
from tfrec_debias.propensity.rules import Rule, Threshold, from_json, key_of, matches, to_json
from tfrec_debias.propensity.thin import allowed_leak
from tfrec_debias.propensity.zero_propensity import confirm, empty_tail
from tfrec_debias.serving.scorer import Network
from tfrec_debias.training.data import TrainingData
from tfrec_debias.training.fitter import Fitter

_UNEXPLAINED = 0.01
"""If the rules leave more than this share of the region unexplained, a network learns the rest."""
_SELDOM_SHOWN = 0.05
"""The log confirms a block if the rows there are shown at most this often, relative to all rows."""


@dataclass(frozen=True)
class ServedRegion:
    """Tells the region from the served features: by its rules, and by a network if they do not cover it.

    Attributes:
        unconfirmed: The parts that only a lack of clicks points to, each with the click rate that the log has there.
            They may be shown, and never clicked.
    """

    parts: list[Network]
    unconfirmed: list[tuple[Network, float]]

    def __call__(self, features: Mapping[str, Any]) -> tf.Tensor:
        return _in_any(self.parts, features)

    def as_logged(self, features: Mapping[str, Any], ctr: tf.Tensor) -> tf.Tensor:
        """The click rate, which in the unconfirmed parts is no higher than the log's."""
        for part, click_rate in self.unconfirmed:
            ctr = tf.where(part(features), tf.minimum(ctr, click_rate), ctr)
        return tf.identity(ctr)


def _in_any(parts: list[Network], features: Mapping[str, Any]) -> tf.Tensor:
    return reduce(tf.logical_or, (part(features) for part in parts), tf.zeros(tf.shape(features["ids"])[:1], tf.bool))


@dataclass(frozen=True)
class Region:
    rows: np.ndarray  # with the few observed rows that may lie among the others
    rules: list[Rule]
    propensity_logits: np.ndarray | None = None  # if the search has already had to learn them
    is_given: bool = False  # by `data.blocked`

    def fit_served(
        self, fitter: Fitter, population: np.ndarray, weight: np.ndarray, explored_clicks: np.ndarray
    ) -> ServedRegion:
        """Clicks on explored rows prove that a part is blocked, and no dead inventory."""
        data, outcomes = fitter.data, fitter.data.outcomes
        parts: list[tuple[Network, np.ndarray]] = [
            (partial(matches, [rule], layout=data.encoder.layout), rows_matching([rule], data)) for rule in self.rules
        ]
        ruled = rows_matching(self.rules, data)
        if (self.rows & ~ruled).sum() > _UNEXPLAINED * self.rows.sum():
            stage = fitter.classifier("region", data.features, population & ~ruled, self.rows, np.ones(len(ruled)))
            network = fitter.fit(replace(stage, title="model of the region"))
            parts.append((lambda features: network(features) > 0, self.rows & ~ruled))

        def click_rate(rows: np.ndarray) -> float:
            """Half a click keeps it above 0. An earlier run's rule may have no rows in this log."""
            clicks, shown = (weight[rows & each].sum(dtype=np.float64) for each in (outcomes.observed, outcomes.shown))
            return float((clicks + 0.5) / max(shown, SURPRISE / outcomes.observed.mean()))

        unconfirmed, names = [], [*(key_of(rule, data.encoder.layout) for rule in self.rules), "other"]
        if data.target.needs_click and not (self.is_given or data.logs_shown):
            for (part, rows), name in zip(parts, names, strict=False):
                is_shown = (outcomes.shown & rows).sum() >= _SELDOM_SHOWN * outcomes.shown.mean() * rows.sum()
                # A warm start remembers the proof, since the exploration may have ended.
                if not fitter.pooled(f"explored clicks {name}", int((explored_clicks & rows).sum())) and is_shown:
                    unconfirmed.append((part, click_rate(rows)))
        return ServedRegion([part for part, _ in parts], unconfirmed)


def find_region(fitter: Fitter, percentile: float | None) -> Region:
    """A warm start keeps the earlier run's rules while their rows stay empty: one day may be too few to find them."""
    slot, layout = fitter.next_slot("rules"), fitter.data.encoder.layout
    earlier = slot.read_earlier()
    stored = earlier["facts"]["rules"] if earlier else []
    region = _search(fitter, percentile, [from_json(rule, layout) for rule in stored])
    slot.write({"rules": [to_json(rule, layout) for rule in region.rules]})
    return region


def _search(fitter: Fitter, percentile: float | None, earlier: list[Rule]) -> Region:
    data, outcomes = fitter.data, fitter.data.outcomes
    if data.blocked is not None and data.blocked.any():
        return Region(data.blocked, _propose(data, ~data.blocked), is_given=True)
    # Being shown is the sharper evidence, where the log records it.
    event = outcomes.shown if data.logs_shown else outcomes.observed
    standing = [rule for rule in earlier if not percentile and _still_empty(rows_matching([rule], data), event)]
    proposed = [] if percentile else standing + _propose(data, event, ~rows_matching(standing, data), thin=True)
    # The network does not see the boxes, so that it can say how many events they should have held.
    steps = _staircase(proposed)
    rest = ~rows_matching([rule for rule in proposed if rule not in steps], data)

    logits, is_propensity = np.zeros((2, len(data))), False
    if (rest & ~event & data.training).any():
        is_propensity = not data.target.needs_click or not (data.logs_shown or data.candidate.any())
        logits = cross_fit(fitter, PROPENSITY if is_propensity else EXPOSURE, rest, event)

    probability = expit(logits[0])
    rules = [
        rule
        for rule in proposed
        if rule in steps or rule in standing or confirm(rows_matching([rule], data), event, probability, data.user)
    ]
    # The network would overrate the propensities in a box that it has not seen, and that turns out to be open.
    is_propensity &= not (rows_matching([rule for rule in proposed if rule not in rules], data) & event).any()
    rules = _without_fragments(rules, event, data)
    rows = rows_matching(rules, data)
    if percentile:
        stands_for = np.where(outcomes.observed | data.candidate, 1, 1 / data.unobserved_rate)
        cut = np.percentile(probability, percentile, weights=stands_for, method="inverted_cdf")
        # Rows that tie with the cut are taken too, but never all: where every row is observed, all tie.
        rows = (probability <= cut) & (probability < probability.max())
    elif logits.any():
        rows[rest] |= empty_tail(probability[rest], event[rest], None if data.user is None else data.user[rest])
    rows |= outcomes.logged_propensity == 0
    return Region(rows, rules or _propose(data, ~rows), logits if is_propensity else None)


def rows_matching(rules: list[Rule], data: TrainingData) -> np.ndarray:
    return matches(rules, {"ids": data.cache.ids, "dense": data.cache.dense}, data.encoder.layout)


def _still_empty(inside: np.ndarray, event: np.ndarray) -> bool:
    """One stray event is allowed for, since the rule's edge was drawn at the last event of other rows."""
    expected = inside.sum() * event.mean()
    return bool((events := event[inside].sum()) <= allowed_leak(events) * expected + (expected >= SURPRISE))


def _without_fragments(rules: list[Rule], event: np.ndarray, data: TrainingData) -> list[Rule]:
    """A part of a thin region may be empty by chance, and have been found before the whole."""
    rows, kept = [rows_matching([rule], data) for rule in rules], []
    for place, rule in enumerate(rules):
        wholes = (each for each in rows[place + 1 :] if (each & event).any())
        if not any((each & rows[place]).sum() > COVERED * rows[place].sum() for each in wholes):
            kept.append(rule)
    return kept


def _staircase(rules: list[Rule]) -> list[Rule]:
    """The boxes that only approximate a slanted edge. A network must see them to follow that edge."""
    cut = [frozenset(c.feature for c in rule if isinstance(c, Threshold)) for rule in rules]
    return [rule for rule, features in zip(rules, cut, strict=True) if len(features) > 1 and cut.count(features) > 2]


def _propose(
    data: TrainingData, event: np.ndarray, among: np.ndarray | None = None, *, thin: bool = False
) -> list[Rule]:
    """Rules may use any feature whose values can be named, except the user: no policy names single people."""
    statistics, layout = data.encoder.statistics, data.encoder.layout
    vocabularies = statistics.categorical | statistics.multi_valued
    named = {*statistics.calendar, *(name for name, v in vocabularies.items() if not (v.buckets or v.holds_addresses))}
    fields = [index for index, field in enumerate(layout.fields) if field.name in named - {data.pair[0]}]
    return propose_rules(data.cache.restricted(layout), event, fields, among, thin=thin)
