"""Networks: encoded features in, logits out, and the input embedding on the way."""

from tfrec_debias.backbones.backbone import Backbone
from tfrec_debias.backbones.dcn import DCN
from tfrec_debias.backbones.embedding import FeatureEmbedding

__all__ = ["DCN", "Backbone", "FeatureEmbedding"]
