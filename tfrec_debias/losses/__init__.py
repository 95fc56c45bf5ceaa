"""Debiased risks: pure functions, which work under Keras 3 too, and Keras 2 layers over them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfrec_debias.losses.risks import (
    cross_entropy,
    doubly_robust,
    imputation_error,
    imputation_weight,
    inverse_propensity,
    ips,
    joint_cross_entropy,
    observed_error,
    snips,
    squared_logit_error,
    worst_case,
)

if TYPE_CHECKING:
    from tfrec_debias.losses.layers import DRLoss, ExtraDebiasLoss, IPSLoss

__all__ = [
    "DRLoss",
    "ExtraDebiasLoss",
    "IPSLoss",
    "cross_entropy",
    "doubly_robust",
    "imputation_error",
    "imputation_weight",
    "inverse_propensity",
    "ips",
    "joint_cross_entropy",
    "observed_error",
    "snips",
    "squared_logit_error",
    "worst_case",
]


def __dir__() -> list[str]:
    return list(__all__)


def __getattr__(name: str) -> Any:
    """The layers load on first use, because loading them selects Keras 2 for the whole process."""
    if name in __all__:
        return getattr(import_module(f"{__name__}.layers"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
