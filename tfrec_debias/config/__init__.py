"""The config models. They import neither TensorFlow nor pandas, so that mistakes show at once."""

from tfrec_debias.config.data import DataConfig, Join
from tfrec_debias.config.features import FeaturesConfig
from tfrec_debias.config.loading import Config
from tfrec_debias.config.methods import METHODS, ExtraDebiasConfig, PaperConfig
from tfrec_debias.config.model import BACKBONES, BackboneConfig, EvaluationConfig, TrainingConfig
from tfrec_debias.config.options import IPSConfig, MethodConfig, NetworkConfig
from tfrec_debias.config.search import Among, Between
from tfrec_debias.config.targets import Target

__all__ = [
    "BACKBONES",
    "METHODS",
    "Among",
    "BackboneConfig",
    "Between",
    "Config",
    "DataConfig",
    "EvaluationConfig",
    "ExtraDebiasConfig",
    "FeaturesConfig",
    "IPSConfig",
    "Join",
    "MethodConfig",
    "NetworkConfig",
    "PaperConfig",
    "Target",
    "TrainingConfig",
]
