"""Keeps the last method's models, so that one that teaches the next method, or is its base, is trained only once."""

from typing import Any

from tfrec_debias.config import MethodConfig, NetworkConfig
from tfrec_debias.framework.problem import Problem, Recipe
from tfrec_debias.serving.scorer import Predictor


class ModelCache:
    """Runs the `recipe` of any method on the problems of one table. It holds no more than two methods' models."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._last: dict[Any, Any] = {}
        self._current: dict[Any, Any] = {}

    def begin_method(self) -> None:
        self._last, self._current = self._current, {}

    def __call__(self, problem: Problem, options: MethodConfig) -> Predictor:
        if not (isinstance(options, NetworkConfig) or options.name == "catboost"):
            return self._recipe(problem, options)
        key = (problem.propensities, options.model_dump_json(), problem.data.held_out.any())
        results, count = problem.fitter.results, len(problem.fitter.results)
        if key in self._last:
            self._current[key] = self._last[key]
            results.extend(self._last[key][1])
        else:
            self._current[key] = self._recipe(problem, options), results[count:]
        return self._current[key][0]
