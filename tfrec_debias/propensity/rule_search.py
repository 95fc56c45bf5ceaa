"""The search for boxes of feature space that hold rows but no events (clicks, or impressions).

Platforms block by short rules, so the boxes have one to three conditions. Coarse conditions are
paired all at once by a matrix product on a sample; the best boxes then grow to their exact edges.
The search only proposes. `zero_propensity.confirm` decides, with a model of how many events to expect.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from tfrec_debias.extrapolation.ranges import MARGIN
from tfrec_debias.features.cache import Arrays, Cache, spread_evenly
from tfrec_debias.features.layout import Layout
from tfrec_debias.propensity.list_search import propose_lists
from tfrec_debias.propensity.rules import Condition, Missing, OneOf, Rule, Threshold, matches
from tfrec_debias.propensity.thin import ENOUGH_LABELS, LEAK, THIN, find_step, is_step, stand_apart

SURPRISE = 15.0
"""A box is empty by design if at least this many events were expected in it: by chance, 3 times in 10 million."""
COVERED = 0.9
"""A rule adds nothing to others that match this share of its rows."""

_MOST_RULES, _MOST_CONDITIONS, _SAMPLE, _OPEN_PAIRS = 12, 600, 40_000, 96
_CUTS = (0.01, 0.03, 0.07, 0.14, 0.24, 0.36, 0.5, 0.64, 0.76, 0.86, 0.93, 0.97, 0.99)
_MOST_CELLS = 40_000_000
_LEVELS = 24  # of each field, the most frequent are tried in combinations
_AS_GOOD = 0.95
_STRAY_COST = 8.0  # in expected events: what an edge must gain to pass one event


def propose_rules(
    cache: Cache, event: np.ndarray, fields: Collection[int], among: np.ndarray | None = None, *, thin: bool = False
) -> list[Rule]:
    """Rules on the numeric features and on `fields`, strongest first, for all rows or those `among`.

    With `thin`, a box may hold a few events, as it does if some blocked pairs are shown at random.
    """
    width = cache.layout.slots + cache.layout.dense_width
    rows = spread_evenly(np.ones(len(event), bool) if among is None else among, max(_MOST_CELLS // width, 5 * _SAMPLE))
    if event[rows].all() or not event[rows].any():
        return []
    by_column = {name: np.asfortranarray(matrix) for name, matrix in cache.take(rows).items()}
    search = _Search(Cache(cache.layout, by_column["ids"], by_column["dense"]), event[rows], fields)
    rules: list[Rule] = []
    most_events = thin * ENOUGH_LABELS * len(rows) / (len(event) if among is None else among.sum())
    while len(rules) < _MOST_RULES and (rule := search.next_rule(most_events)):
        rules.append(rule)
    return _with_lists(rules, by_column, event[rows], cache.layout, fields)


def _with_lists(
    rules: list[Rule], features: Arrays, event: np.ndarray, layout: Layout, fields: Collection[int]
) -> list[Rule]:
    """Adds the blocked lists that `rules` do not cover, in place of the rules that have found only a part of one."""

    def covered(rule: Rule, others: list[Rule]) -> bool:
        return matches(others, features, layout)[matches([rule], features, layout)].mean() >= COVERED

    rest = ~matches([rule for rule in rules if len(rule) == 1], features, layout)
    lists = propose_lists(features["ids"][rest], event[rest], layout, fields, SURPRISE / 2)
    new = [each for each in lists if not covered(each, rules)]
    return [rule for rule in rules if not covered(rule, new)] + new


class _Search:
    def __init__(self, cache: Cache, event: np.ndarray, fields: Collection[int]) -> None:
        self._layout, self._event = cache.layout, event
        self._everything = {"ids": cache.ids, "dense": cache.dense}
        self._unexplained = np.ones(len(event), bool)
        self._silent_rows = spread_evenly(~event, _SAMPLE)
        events, silent = cache.take(spread_evenly(event, _SAMPLE)), cache.take(self._silent_rows)
        self._event_scale = event.sum() / len(events["ids"])

        conditions = list(self._coarse_conditions(silent, fields))
        held = np.array([[c.holds(sample, self._layout).mean() for c in conditions] for sample in (events, silent)])
        if len(conditions) > _MOST_CONDITIONS:
            deficit = (held[1] - held[0]) / np.sqrt(held.sum(0) + 1e-9)
            conditions = [conditions[index] for index in np.argsort(-deficit)[:_MOST_CONDITIONS]]
        self._conditions = conditions
        self._events, self._silent = (
            np.array([c.holds(sample, self._layout) for c in conditions], np.float32).reshape(-1, len(sample["ids"]))
            for sample in (events, silent)
        )
        self._event_pairs, self._silent_pairs = self._events @ self._events.T, self._silent @ self._silent.T
        self._singles = self._single_rules(fields)

    def next_rule(self, most_events: float) -> Rule | None:
        """The next empty box; or a thin one with fewer than `most_events`, if that explains clearly more."""
        rule, score = _strongest(
            {r: self._surprise(r) for r in map(self._grow, (*self._singles, *self._combinations()))}
        )
        if most_events:
            grown = map(self._grow_thin, dict.fromkeys(self._combinations(THIN)))
            thin, thin_score = _strongest({r: self._thin_surprise(r, most_events) for r in grown})
            rule, score = (thin, thin_score) if _AS_GOOD * thin_score > max(score, SURPRISE) else (rule, score)
        if score < SURPRISE:
            return None
        self._unexplained &= ~self._matches(rule) | self._event
        explained = ~self._unexplained[self._silent_rows]
        self._silent_pairs -= self._silent[:, explained] @ self._silent[:, explained].T
        self._silent, self._silent_rows = self._silent[:, ~explained], self._silent_rows[~explained]
        return rule

    def _coarse_conditions(self, sample: Arrays, fields: Collection[int]) -> Iterator[Condition]:
        layout = self._layout
        for feature, name in enumerate(layout.numeric):
            for cut in np.unique(np.quantile(sample["dense"][:, feature], _CUTS, method="inverted_cdf")).tolist():
                yield Threshold(feature, True, cut - MARGIN, cut)
                yield Threshold(feature, False, cut + MARGIN, cut)
            if name in layout.flagged:
                yield Missing(feature)
        for field in fields:
            counts = self._level_counts(field, sample["ids"])
            for level in np.argsort(-counts, kind="stable")[:_LEVELS]:
                if counts[level] > len(sample["ids"]) / 500:
                    yield OneOf(field, (int(layout.first_rows[field] + level),))
                if counts[level] > len(sample["ids"]) / 10:
                    yield OneOf(field, (int(layout.first_rows[field] + level),), negated=True)

    def _single_rules(self, fields: Collection[int]) -> list[Rule]:
        """Found directly, for they may be too small for the coarse conditions."""
        seeds: list[Condition] = [OneOf(field, ()) for field in fields]
        seeds += [condition for condition in self._conditions if isinstance(condition, Missing)]
        for feature in range(len(self._layout.numeric)):
            seeds += [Threshold(feature, True, np.inf, np.inf), Threshold(feature, False, -np.inf, -np.inf)]
        return [(seed,) for seed in seeds if self._surprise(self._grow((seed,))) >= SURPRISE]

    def _combinations(self, leak: float = LEAK) -> Iterator[Rule]:
        """The emptiest pairs, and the emptiest triples inside the pairs that lack the most events."""
        if not self._conditions:
            return

        def other_cells(pairs: np.ndarray, total: int) -> np.ndarray:
            """The rows that meet the first condition only, and those that meet neither."""
            single = pairs.diagonal()
            return np.array([single[:, None] - pairs, total - single[:, None] - single + pairs])

        events, silent = self._event_pairs.astype(np.float64), self._silent_pairs.astype(np.float64)
        other_silent = other_cells(silent, self._silent.shape[1])
        one, neither = other_cells(events, self._events.shape[1]) / (other_silent + 10)
        # The events that a pair would hold if its conditions merely multiplied the odds.
        odds = np.where(other_silent[1] > 10, one * one.T / (neither + 1e-9), np.minimum(one, one.T))
        expected = silent * np.minimum(odds, np.maximum(one, one.T))
        np.fill_diagonal(expected, silent.diagonal() * neither.diagonal())
        scores = np.triu(expected - events / leak)
        if leak == THIN:  # the search for single rules passes over thin boxes
            for _, alone in _best(np.diag(scores.diagonal()), 3, SURPRISE / 2 / self._event_scale):
                yield (self._conditions[alone],)
        for first, second in _best(scores, 3, SURPRISE / 2 / self._event_scale):
            yield tuple(dict.fromkeys([self._conditions[first], self._conditions[second]]))  # one, on the diagonal

        lack = np.triu(np.sqrt(expected) - np.sqrt(events), 1)
        if open_pairs := _best(lack, _OPEN_PAIRS, 1.0):
            first, second = np.transpose(open_pairs)
            inner_events, inner_silent = ((x[first] * x[second]) @ x.T for x in (self._events, self._silent))
            odds = (events[first, second, None] - inner_events) / (silent[first, second, None] - inner_silent + 10)
            score = (
                inner_silent * np.minimum(odds, (expected / (silent + 1))[first, second, None]) - inner_events / leak
            )
            for pair, third in _best(score, 2, SURPRISE / self._event_scale):
                yield tuple(self._conditions[index] for index in (first[pair], second[pair], third))

    def _grow(self, rule: Rule) -> Rule:
        """Drops the conditions that are not needed, and moves each of the others to its edge."""
        conditions = list(rule)
        for _ in range(min(len(rule), 3)):
            for position in reversed(range(len(conditions))):
                condition = conditions[position]
                others = (*conditions[:position], *conditions[position + 1 :])
                around = self._matches(others)
                if others and not (around & self._event & ~self._matches((condition,))).any():
                    del conditions[position]
                elif isinstance(condition, Threshold):
                    conditions[position] = self._move_cut(condition, around)
                elif isinstance(condition, OneOf) and not condition.negated:
                    conditions[position] = self._add_levels(condition, around)
        return tuple(conditions)

    def _grow_thin(self, rule: Rule) -> Rule:
        conditions = list(rule)
        for position in [*range(len(rule))] * min(len(rule), 2):
            around = self._around(tuple(conditions), position)
            if isinstance(condition := conditions[position], Threshold):
                sign = 1 if condition.above else -1
                if step := find_step(sign * self._everything["dense"][around, condition.feature], self._event[around]):
                    conditions[position] = replace(condition, cut=sign * (step[0] + MARGIN), nearest=sign * step[1])
            elif isinstance(condition, OneOf) and not condition.negated:
                conditions[position] = self._add_levels(condition, around, THIN)
        return tuple(conditions)

    def _thin_surprise(self, rule: Rule, most_events: float) -> float:
        """Rates also differ by nature, but then they fade. A thin box must drop off at each of its edges."""
        if not 0 < (self._matches(rule) & self._event).sum() < most_events:
            return 0.0
        for position, condition in enumerate(rule):
            around = self._around(rule, position)
            if isinstance(condition, Threshold):
                sign = 1 if condition.above else -1
                values = sign * self._everything["dense"][around, condition.feature]
                if not is_step(values, self._event[around], sign * condition.cut):
                    return 0.0
            is_listed = isinstance(condition, OneOf) and not condition.negated
            if is_listed and not stand_apart(*self._level_events(condition.field, around), SURPRISE):  # type: ignore[union-attr]
                return 0.0
        return self._surprise(rule, THIN)

    def _around(self, rule: Rule, position: int) -> np.ndarray:
        """The unexplained rows that meet the rule's other conditions, and have a value for this one."""
        around = self._matches((*rule[:position], *rule[position + 1 :])) & self._unexplained
        return self._with_value(rule[position], around)

    def _with_value(self, condition: Condition, rows: np.ndarray) -> np.ndarray:
        if isinstance(condition, Threshold) and self._layout.numeric[condition.feature] in self._layout.flagged:
            return rows & ~self._matches((Missing(condition.feature),))
        return rows

    def _move_cut(self, condition: Threshold, around: np.ndarray) -> Threshold:
        sign, around = 1 if condition.above else -1, self._with_value(condition, around)
        values = sign * self._everything["dense"][around, condition.feature]
        events, silent = np.sort(values[self._event[around]])[::-1], np.sort(values[~self._event[around]])
        beyond = len(silent) - np.searchsorted(silent, events + MARGIN, side="right")
        if not len(events) or not beyond[-1]:
            return condition
        # Passing a stray event is worth it if the gap behind it is many times the usual one nearby.
        nearby = beyond[min(int((events > sign * condition.cut).sum()), len(events) - 1) :][:60]
        gap = (nearby[-1] - nearby[len(nearby) // 2] + 1) / (len(nearby) - len(nearby) // 2)
        strays = np.searchsorted(-events, -events)
        last = int(np.argmax(np.where(strays <= 100, beyond - _STRAY_COST * max(gap, 1) * strays, -np.inf)))
        if not beyond[last]:
            return condition
        nearest = float(silent[-beyond[last]])
        return Threshold(condition.feature, condition.above, sign * (float(events[last]) + MARGIN), sign * nearest)

    def _level_events(self, field: int, around: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The events that each level has, and those that its other rows would have at the usual rate."""
        ids, event = self._everything["ids"], self._event
        events, silent = (self._level_counts(field, ids, around & rows) for rows in (event, ~event & self._unexplained))
        return events, silent * events.sum() / max((events + silent)[events > 0].sum(), 1)

    def _add_levels(self, condition: OneOf, around: np.ndarray, leak: float = LEAK) -> OneOf:
        events, expected = self._level_events(condition.field, around)
        # With many levels some are empty by chance, and the first of a rule must stand on its own.
        enough = np.log(len(events)) + (4 if condition.ids else SURPRISE)
        unknown = self._layout.first_rows[condition.field]
        empty = unknown + np.flatnonzero((events <= leak * expected) & (expected >= enough))
        return OneOf(condition.field, tuple(sorted({*condition.ids, *empty[empty != unknown].tolist()})))

    def _level_counts(self, field: int, ids: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        levels = ids[rows, self._layout.slots_of(field)].ravel() - self._layout.first_rows[field]
        return np.bincount(levels[levels >= 0], minlength=self._layout.fields[field].rows)

    def _matches(self, rule: Rule) -> np.ndarray:
        return matches([rule], self._everything, self._layout) if rule else np.ones(len(self._event), bool)

    def _surprise(self, rule: Rule, leak: float = LEAK) -> float:
        """The events that the box lacks, judged by its sparsest neighbour: the box with one condition reversed."""
        inside = self._matches(rule)
        if not (silent := (inside & self._unexplained & ~self._event).sum()):
            return 0.0
        rates = []
        for position in range(len(rule)):
            neighbour = self._matches((*rule[:position], *rule[position + 1 :])) & ~inside & self._unexplained
            rates.append((neighbour & self._event).sum() / (neighbour.sum() + 1))
        expected = -silent * np.log1p(-min(min(rates), 0.9))
        return float(expected - (inside & self._event).sum() / leak)


def _strongest(scores: dict[Rule, float]) -> tuple[Rule, float]:
    """Of the rules that explain about as much as the best, the shortest; and the best score."""
    best = max([0.0, *scores.values()])
    return min((rule for rule, score in scores.items() if score >= _AS_GOOD * best), key=_length, default=()), best


def _length(rule: Rule) -> tuple[int, int]:
    return len(rule), sum(len(condition.ids) for condition in rule if isinstance(condition, OneOf))


def _best(scores: np.ndarray, count: int, least: float) -> list[tuple[int, int]]:
    """The places of the highest scores above `least`, with at most one from each row."""
    columns = scores.argmax(axis=1)
    top = scores[np.arange(len(scores)), columns]
    return [(int(row), int(columns[row])) for row in np.argsort(-top, kind="stable")[:count] if top[row] > least]
