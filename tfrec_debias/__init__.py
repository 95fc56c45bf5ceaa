"""Debiased click and conversion prediction on TensorFlow Recommenders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfrec_debias import backbones, datasets, features, losses, methods
    from tfrec_debias.api import Model, compare, fit, load, tune
    from tfrec_debias.config import Config
    from tfrec_debias.errors import DataWarning, InputError, TrainingError

__all__ = [
    "Config",
    "DataWarning",
    "InputError",
    "Model",
    "TrainingError",
    "backbones",
    "compare",
    "datasets",
    "features",
    "fit",
    "load",
    "losses",
    "methods",
    "tune",
]

_HOMES = {
    "Config": "config",
    "DataWarning": "errors",
    "InputError": "errors",
    "TrainingError": "errors",
    "Model": "api",
    "fit": "api",
    "load": "api",
    "compare": "api",
    "tune": "api",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, because TensorFlow takes seconds to load."""
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
