"""The `backbone` and `training` sections."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from tfrec_debias.config.section import Section


class BackboneConfig(Section):
    name: Literal["dcn"] = "dcn"
    """The network."""
    embedding_dim: PositiveInt = 8
    """The width of each feature's embedding."""
    cross_layers: NonNegativeInt = 2
    """The number of cross layers."""
    rank: PositiveInt | None = 16
    """The rank of each cross layer; `null` for full rank."""
    hidden_units: list[PositiveInt] = [64, 32]
    """The widths of the deep layers."""
    structure: Literal["stacked", "parallel"] = "parallel"
    """Whether the deep layers follow the cross layers or run beside them."""


class TrainingConfig(Section):
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds the split, the initial weights and the order of rows."""
    batch_size: PositiveInt | None = None
    """Rows a step. Without it, each stage picks one of up to 4,096 from its size."""
    learning_rate: PositiveFloat = 0.015
    """Adam's rate for the dense layers at the start of each epoch, over which it falls to zero."""
    embedding_learning_rate: PositiveFloat = 0.3
    """Adagrad's rate, for the embedding rows."""
    max_epochs: PositiveInt = 30
    """The most passes that a stage makes over its rows."""
    patience: PositiveInt = 2
    """Stop a stage after this many epochs without improvement, or after one that is clearly worse."""
    propensity_floor: float = Field(0.1, ge=0, le=1)
    """Clip propensities from below at this share of their mean."""
    refit: bool = True
    """After validation, train again on all rows, for as long as early stopping chose."""
