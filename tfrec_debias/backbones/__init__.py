"""Networks: encoded features in, logits out, and the input embedding on the way."""

from tfrec_debias.backbones.backbone import Backbone
from tfrec_debias.backbones.dcn import DCN
from tfrec_debias.backbones.embedding import FeatureEmbedding
from tfrec_debias.backbones.experts import PLE, MMoE
from tfrec_debias.backbones.from_layer import FromLayer
from tfrec_debias.backbones.mf import MF
from tfrec_debias.backbones.ncf import NCF
from tfrec_debias.backbones.registry import NETWORKS, register
from tfrec_debias.config import BackboneConfig

__all__ = [
    "DCN",
    "MF",
    "NCF",
    "NETWORKS",
    "PLE",
    "Backbone",
    "BackboneConfig",
    "FeatureEmbedding",
    "FromLayer",
    "MMoE",
    "register",
]
