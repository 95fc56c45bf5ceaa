"""The recipe of each method name."""

from typing import Any

from tfrec_debias.config import MethodConfig
from tfrec_debias.methods import extradebias, multitask, paper, weighting
from tfrec_debias.methods.problem import Problem, Recipe

RECIPES: dict[str, Recipe] = {
    "extradebias": extradebias.extradebias,
    "extradebias-paper": paper.extradebias_paper,
    "naive": weighting.naive,
    "ips": weighting.ips,
    "dr": weighting.dr,
    "esmm": multitask.esmm,
    "escm2-dr": multitask.escm2_dr,
}


def learn(problem: Problem, options: MethodConfig) -> Any:
    return RECIPES[options.name](problem, options)
