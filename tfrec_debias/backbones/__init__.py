"""Networks: encoded features in, logits out, and the input embedding on the way."""

from tfrec_debias.backbones.backbone import Backbone
from tfrec_debias.backbones.dcn import DCN
from tfrec_debias.backbones.embedding import FeatureEmbedding
from tfrec_debias.backbones.mf import MF

NETWORKS: dict[str, type[Backbone]] = {"dcn": DCN, "mf": MF}

__all__ = ["DCN", "MF", "NETWORKS", "Backbone", "FeatureEmbedding"]
