"""CatBoost on the encoded features, with inverse propensities as its row weights."""

from tfrec_debias.config.stacking import CatBoostConfig
from tfrec_debias.framework.boosted import Boosted, fit_catboost
from tfrec_debias.framework.problem import Problem


def catboost(problem: Problem, options: CatBoostConfig) -> Boosted:
    return fit_catboost(problem, problem.weight * problem.propensities.inverse**options.weight_power, options)
