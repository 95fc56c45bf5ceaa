"""Backtests each rule of the region, and turns the results into the error that the rule's rows share."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec_debias.extrapolation.backtest import Backtest, MovedEdge, backtest
from tfrec_debias.extrapolation.correction import growth
from tfrec_debias.extrapolation.trend import Trend
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.features.numeric import STRETCH
from tfrec_debias.framework.problem import Problem
from tfrec_debias.methods.extradebias import verdicts
from tfrec_debias.methods.extradebias.teacher import tempered_weight
from tfrec_debias.propensity.region import rows_matching
from tfrec_debias.propensity.rules import Rule, Threshold, describe, key_of, matches

# These errors are standard deviations in logits, as seen on the development cuts of benchmarks/edges.py.
_LEAST_ERROR = 0.12  # what a backtest cannot show
_WITHOUT_AN_EDGE, _WITHOUT_LABELS = 0.22, 0.33
_MOST_BACKTESTS, _DEPTH_KNOTS, _DEPTH_ROWS = 4, 9, 20_000


@dataclass(frozen=True)
class RuleTest:
    """One rule with its backtests, of the target and of clicks.

    Attributes:
        edge: The condition that was moved inwards, if the rule has a numeric one.
        depths: Quantiles of that feature among the rule's rows, outwards.
        places: The share of those rows that lie less deep than each.
    """

    rule: Rule
    edge: Threshold | None
    target: Backtest | None
    clicks: Backtest | None
    error: float
    click_error: float
    depths: np.ndarray
    places: np.ndarray

    def depth(self, features: Mapping[str, Any]) -> tf.Tensor | float:
        """The share of the rule's rows that lie nearer to its edge, or a half if it has none."""
        if not self.edge or len(self.depths) < 2:
            return 0.5
        outwards = features["dense"][:, self.edge.feature, None] * (1.0 if self.edge.above else -1.0)
        ramps = tf.clip_by_value((outwards - self.depths[:-1]) / np.diff(self.depths), 0, 1)
        return float(self.places[0]) + tf.linalg.matvec(ramps, np.diff(self.places))


@dataclass(frozen=True)
class Backtests:
    """`other_error` is that of a row which is extrapolated and matches no rule. `moved_edge` is the largest rule's."""

    tests: list[RuleTest]
    encoder: Encoder
    other_error: float
    models_clicks: bool
    moved_edge: MovedEdge | None

    @property
    def forms(self) -> dict[tuple[int, int], str]:
        """By the end and the feature of each edge, the form of continuation that did best."""
        return {(int(t.edge.above), t.edge.feature): t.target.form for t in self.tests if t.edge and t.target}

    @property
    def click_forms(self) -> dict[tuple[int, int], str]:
        return {(int(t.edge.above), t.edge.feature): t.clicks.form for t in self.tests if t.edge and t.clicks}

    @property
    def errors(self) -> list[float]:
        """The error of each part: of each rule, of the other extrapolated rows, and of the open ones."""
        return [*(test.error for test in self.tests), self.other_error, 0.0]

    @property
    def click_errors(self) -> list[float]:
        errors = [*(test.click_error for test in self.tests), _WITHOUT_AN_EDGE, 0.0]
        return [error * self.models_clicks for error in errors]

    @property
    def rules(self) -> list[str]:
        return [describe(test.rule, self.encoder) for test in self.tests]

    def error(self, features: Mapping[str, Any]) -> tf.Tensor:
        """The error of each row's first rule, or 0."""
        return self._by_rule(features, [test.error * growth(test.depth(features)) for test in self.tests], 0.0)

    def part(self, features: Mapping[str, Any], extrapolated: tf.Tensor) -> tf.Tensor:
        """Each row's place in `errors`."""
        count = len(self.tests)
        return self._by_rule(features, [*range(count)], tf.where(extrapolated, count, count + 1))

    def depth(self, features: Mapping[str, Any]) -> tf.Tensor:
        return self._by_rule(features, [test.depth(features) for test in self.tests], 0.5)

    def whereabouts(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        """Each row's first `rule` in words, its `depth` there, and that rule's numeric edge.

        An edge has a feature's name, the side that is blocked as 1 or -1, and the row's value of that feature.
        """
        numbers, edges = self.encoder.statistics.numeric, [test.edge for test in self.tests]
        names = [self.encoder.layout.numeric[edge.feature] if edge else "" for edge in edges]
        values = [
            numbers[name].center + numbers[name].spread * tf.sinh(features["dense"][:, edge.feature] / STRETCH)
            if edge
            else 0.0
            for name, edge in zip(names, edges, strict=True)
        ]
        return {
            "rule": self._by_rule(features, self.rules, ""),
            "depth": self.depth(features),
            "edge": self._by_rule(features, names, ""),
            "edge_side": self._by_rule(features, [2.0 * edge.above - 1 if edge else 0.0 for edge in edges], 0.0),
            "edge_value": self._by_rule(features, values, 0.0),
        }

    def describe(self, trend: Trend) -> list[dict[str, Any]]:
        """For metrics.json and the report."""
        return [verdicts.describe(t.rule, t.edge, t.target, t.error, trend, self.encoder) for t in self.tests]

    def _by_rule(self, features: Mapping[str, Any], values: list[Any], otherwise: Any) -> tf.Tensor:
        features = tf.nest.map_structure(tf.convert_to_tensor, dict(features))
        result = tf.broadcast_to(otherwise, tf.shape(features["ids"])[:1])
        for test, value in reversed(list(zip(self.tests, values, strict=True))):
            result = tf.where(matches([test.rule], features, self.encoder.layout), value, result)
        return result


def backtest_rules(problem: Problem, information: float) -> Backtests:
    """Backtests the largest rules that have a numeric edge. `information` is what all labels say of one logit."""
    data, propensities = problem.data, problem.propensities
    blocked = {rule: rows_matching([rule], data) & propensities.region for rule in propensities.rules}
    largest = sorted(blocked, key=lambda rule: -blocked[rule].sum())
    edges = {rule: edge for rule in largest[:_MOST_BACKTESTS] if (edge := _main_edge(problem, rule))}
    models_clicks = data.target.needs_click and propensities.network is not None and not data.target.suffix
    noise = 2 / np.sqrt(information)  # of the level of a quarter of the labels

    def tested(rule: Rule, name: str, rows: np.ndarray, label: np.ndarray, weight: np.ndarray) -> Backtest | None:
        def run() -> dict[str, Any] | None:
            moved = _move(problem, rule, edges[rule], rows & (weight > 0))
            result = backtest(
                data.features, moved, label, weight, seed=problem.fitter.training.seed, is_alone=len(rule) == 1
            )
            return asdict(result) if result else None

        key = key_of(rule, data.encoder.layout)
        stored = problem.fitter.choose(f"{name} {key}", run) if rule in edges else None
        return Backtest(**stored) if stored else None

    def error(rule: Rule, result: Backtest | None) -> float:
        return (
            np.hypot(_LEAST_ERROR, result.error) if result else _WITHOUT_LABELS if rule in edges else _WITHOUT_AN_EDGE
        )

    tests = []
    for rule in propensities.rules:
        target = tested(rule, "backtest", problem.observed, problem.label, tempered_weight(problem))
        of_clicks = propensities.clickable, propensities.observed, propensities.population_weight
        clicks = tested(rule, "click backtest", *of_clicks) if models_clicks else None
        errors = float(np.hypot(error(rule, target), 0 if target else noise)), float(error(rule, clicks))
        tests.append(
            RuleTest(rule, edges.get(rule), target, clicks, *errors, *_depths(problem, edges.get(rule), blocked[rule]))
        )
    passed = [rule for rule in edges if any(test.rule == rule and test.target for test in tests)]
    moved = _move(problem, passed[0], edges[passed[0]], problem.observed & (problem.weight > 0)) if passed else None
    return Backtests(tests, data.encoder, float(np.hypot(_WITHOUT_AN_EDGE, noise)), models_clicks, moved)


def _beside(problem: Problem, rule: Rule, edge: Threshold) -> np.ndarray:
    """The rows that meet the rule's other conditions, and lie on the open side of this one."""
    others = tuple(condition for condition in rule if condition != edge)
    meet_others = rows_matching([others], problem.data) if others else True
    return meet_others & ~rows_matching([(edge,)], problem.data)


def _main_edge(problem: Problem, rule: Rule) -> Threshold | None:
    """The numeric condition with the most labels beside it."""
    edges = [condition for condition in rule if isinstance(condition, Threshold)]
    return max(edges, key=lambda edge: (_beside(problem, rule, edge) & problem.observed).sum(), default=None)


def _move(problem: Problem, rule: Rule, edge: Threshold, labelled: np.ndarray) -> MovedEdge:
    return MovedEdge.of(problem.data.features, int(edge.above), edge.feature, _beside(problem, rule, edge), labelled)


def _depths(problem: Problem, edge: Threshold | None, blocked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not edge or not blocked.any():
        return np.zeros(0), np.zeros(0)
    depths = np.sort(
        problem.data.cache.dense[spread_evenly(blocked, _DEPTH_ROWS), edge.feature] * (1 if edge.above else -1)
    )
    knots = np.unique(np.quantile(depths, np.linspace(0, 1, _DEPTH_KNOTS), method="lower"))
    places = (np.searchsorted(depths, knots) + np.searchsorted(depths, knots, "right")) / 2 / len(depths)
    return knots.astype(np.float32), places.astype(np.float32)
