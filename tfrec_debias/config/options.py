"""The options of the methods that ExtraDebias is compared with, and that can teach it."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from tfrec_debias.config.search import Among, Between
from tfrec_debias.config.section import Section

Share = Annotated[float, Field(ge=0, le=1)]


class MethodConfig(Section):
    name: str
    """The method."""


class RatesConfig(MethodConfig):
    """Overrides of `training`. They leave the propensity networks alone, so that methods can share those."""

    learning_rate: Annotated[PositiveFloat | None, Between(0.002, 0.05)] = None
    """In place of `training.learning_rate`, for the method's own networks."""
    embedding_learning_rate: Annotated[PositiveFloat | None, Between(0.01, 1)] = None
    """In place of `training.embedding_learning_rate`."""
    weight_decay: Annotated[NonNegativeFloat | None, Between(1e-6, 0.1)] = None
    """In place of `training.weight_decay`."""

    @property
    def overrides(self) -> dict[str, float]:
        return self.model_dump(include=RatesConfig.model_fields.keys() - {"name"}, exclude_none=True)


class NetworkConfig(RatesConfig):
    members: PositiveInt = 1
    """Train this many copies from different seeds and average their logits."""
    pretrain: Annotated[bool | Literal["all"], Among((False, True, "all"))] = False
    """Start from the click network, which has learned from many more rows: from its embeddings, or `all` of it."""


class IPSConfig(NetworkConfig):
    weight_power: Annotated[Share, Between(0.5, 1)] = 1.0
    """Raise the part of the weights that served features explain to this power. Below 1 gives less variance."""


class ASIPSConfig(IPSConfig):
    agreement: Annotated[PositiveFloat, Between(0.005, 0.5)] = 0.1
    """A row gets a pseudo-label if the two teachers' rates differ by no more than this."""


class DRMSEConfig(IPSConfig):
    bias_share: Annotated[Share, Between(0, 1)] = 0.5
    """The imputation's weight on the bias of the risk; the rest is on its variance."""


class StableDRConfig(IPSConfig):
    stabilization: Annotated[NonNegativeFloat, Between(0.1, 2000)] = 1.0
    """The weight of the constraint that the propensities balance the imputed errors."""


class DCEConfig(IPSConfig):
    experts: Annotated[PositiveInt, Among((1, 5, 20))] = 5
    """How many Platt scalings each calibrator chooses from, by user."""


class AKBConfig(NetworkConfig):
    balance: Annotated[NonNegativeFloat, Between(0.1, 50)] = 5.0
    """The weight of the imbalance, against the entropy of the row weights."""
    tolerance: Annotated[NonNegativeFloat, Between(1e-6, 1)] = 0.001
    """An imbalance up to this size costs nothing."""
    functions: Annotated[PositiveInt, Among((3, 5, 10))] = 5
    """How many kernel functions to balance in each step."""
    bandwidth: Annotated[PositiveFloat, Between(0.25, 5)] = 0.5
    """The kernel's sigma squared, where the mean squared distance between rows is 1."""
    kernel: Annotated[Literal["gaussian", "exponential"], Among(("gaussian", "exponential"))] = "gaussian"
    """Whether the kernel falls with the squared distance or with the distance."""


class ESMMConfig(NetworkConfig):
    joint_weight: Annotated[PositiveFloat, Between(0.2, 5)] = 1.0
    """The weight of the click-and-convert loss."""


class ESCM2Config(ESMMConfig):
    risk_weight: Annotated[NonNegativeFloat, Between(0.01, 2)] = 0.1
    """The weight of the IPS risk, or of the doubly robust risk and its imputation loss."""


class V2Config(ESCM2Config):
    balance: Annotated[NonNegativeFloat, Between(0.01, 10)] = 0.1
    """The weight of the imbalance between observed and unobserved rows."""


class CVIBConfig(NetworkConfig):
    contrast: Annotated[NonNegativeFloat, Between(0.01, 2)] = 0.1
    """The pull between the mean rate of all rows and that of the observed ones."""
    confidence_penalty: Annotated[NonNegativeFloat, Between(1e-5, 0.1)] = 0.001
    """The weight of f log f on the observed rows."""


class DIBConfig(NetworkConfig):
    mixed_weight: Annotated[float, Field(ge=0, lt=1), Between(0.1, 0.5)] = 0.15
    """The weight of the loss of both networks' summed logits."""
    biased_weight: Annotated[NonNegativeFloat, Between(0.005, 0.099)] = 0.02
    """How strongly the network that absorbs the bias is kept from predicting the label alone."""

    @model_validator(mode="after")
    def _bounded_below(self) -> Self:
        if self.biased_weight and self.biased_weight >= self.mixed_weight:
            raise ValueError("`biased_weight` must be less than `mixed_weight`, or the loss has no minimum")
        return self
