"""Debiased click and conversion prediction on TensorFlow Recommenders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfrec_debias import backbones, datasets, extradebias, features, losses, methods
    from tfrec_debias.api import Model, compare, export, fit, load, tune
    from tfrec_debias.client import Client
    from tfrec_debias.config import Config
    from tfrec_debias.errors import DataWarning, InputError, ServerError, TrainingError
    from tfrec_debias.evaluation.assignment import assign, assign_exploration
    from tfrec_debias.workflows.evaluating.abtest import abtest
    from tfrec_debias.workflows.evaluating.estimate import estimate

__all__ = [
    "Client",
    "Config",
    "DataWarning",
    "InputError",
    "Model",
    "ServerError",
    "TrainingError",
    "abtest",
    "assign",
    "assign_exploration",
    "backbones",
    "compare",
    "datasets",
    "estimate",
    "export",
    "extradebias",
    "features",
    "fit",
    "load",
    "losses",
    "methods",
    "tune",
]

_HOMES = {
    "Client": "client",
    "Config": "config",
    "ServerError": "errors",
    "abtest": "workflows.evaluating.abtest",
    "assign": "evaluation.assignment",
    "assign_exploration": "evaluation.assignment",
    "estimate": "workflows.evaluating.estimate",
    "DataWarning": "errors",
    "InputError": "errors",
    "TrainingError": "errors",
    "Model": "api",
    "fit": "api",
    "export": "api",
    "load": "api",
    "compare": "api",
    "tune": "api",
}


def __dir__() -> list[str]:
    return list(__all__)


def __getattr__(name: str) -> Any:
    """Imports on first use, because TensorFlow takes seconds to load."""
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
