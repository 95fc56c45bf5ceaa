"""Finds the recipe of a method by its name."""

from collections.abc import Callable
from pkgutil import resolve_name

from tfrec_debias.config import METHODS, MethodConfig, NetworkConfig
from tfrec_debias.config.methods import Method
from tfrec_debias.framework.problem import Problem, Recipe
from tfrec_debias.serving.scorer import Predictor


def run_method(problem: Problem, options: MethodConfig) -> Predictor:
    recipe = METHODS[options.name].recipe
    return (recipe if callable(recipe) else resolve_name(f"{__package__}.{recipe}"))(problem, options)


def register(name: str, options: type[MethodConfig] = NetworkConfig) -> Callable[[Recipe], Recipe]:
    """A decorator that makes a recipe a method of this process.

    Args:
        name: What `method` calls it.
        options: The class of its options, which the recipe gets beside the `Problem`.
    """

    def add(recipe: Recipe) -> Recipe:
        METHODS[name] = Method(options, recipe)
        return recipe

    return add
