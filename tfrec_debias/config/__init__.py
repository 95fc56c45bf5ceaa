"""The config models. They import neither TensorFlow nor pandas, so that mistakes show at once."""

from tfrec_debias.config.data import DataConfig, FeaturesConfig, Join, Task
from tfrec_debias.config.loading import Config
from tfrec_debias.config.methods import (
    METHODS,
    ESCM2Config,
    ExtraDebiasConfig,
    IPSConfig,
    MethodConfig,
    NetworkConfig,
    PaperConfig,
)
from tfrec_debias.config.model import BackboneConfig, TrainingConfig

__all__ = [
    "METHODS",
    "BackboneConfig",
    "Config",
    "DataConfig",
    "ESCM2Config",
    "ExtraDebiasConfig",
    "FeaturesConfig",
    "IPSConfig",
    "Join",
    "MethodConfig",
    "NetworkConfig",
    "PaperConfig",
    "Task",
    "TrainingConfig",
]
