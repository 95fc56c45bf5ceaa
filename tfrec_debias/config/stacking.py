"""The options of CatBoost, whose defaults are the stacking paper's Tables 3 and 4."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from tfrec_debias.config.options import MethodConfig, Share
from tfrec_debias.config.search import Among, Between
from tfrec_debias.config.section import Section

Depth = Annotated[int, Field(ge=1, le=16)]


class TreesConfig(Section):
    depth: Annotated[Depth, Among((4, 6, 8))] = 8
    """The depth of each tree."""
    learning_rate: Annotated[float, Field(gt=0, le=1), Between(0.02, 0.2)] = 0.05
    """The factor on each tree."""
    max_trees: PositiveInt = 3000
    """The most trees."""
    patience: PositiveInt = 50
    """Stop after this many trees without improvement."""


class CatBoostConfig(TreesConfig, MethodConfig):
    weight_power: Annotated[Share, Between(0.5, 1)] = 1.0
    """Raise the inverse propensities to this power. With 0, rows are not weighted by them."""
    combinations: Annotated[int, Field(ge=1, le=8)] = 1
    """The most features in one counter. CatBoost's own 4 is several times slower, and its model far larger."""
    memory_gb: PositiveFloat = 6.0
    """A table that would need more is sampled down to fit, with a note."""


class MetaConfig(TreesConfig):
    name: Literal["catboost", "logistic"] = "catboost"
    """A logistic regression on the bases' logits; `catboost` adds trees to it."""
    depth: Depth = 6
    """The depth of each tree."""
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.05
    """The factor on each tree."""
    max_trees: PositiveInt = 2000
    """The most trees."""
