"""Networks: encoded features in, logits out, and the input embedding on the way."""

from tfrec_debias.backbones.backbone import Backbone
from tfrec_debias.backbones.dcn import DCN
from tfrec_debias.backbones.embedding import FeatureEmbedding
from tfrec_debias.backbones.mf import MF
from tfrec_debias.backbones.ncf import NCF

NETWORKS: dict[str, type[Backbone]] = {"dcn": DCN, "mf": MF, "ncf": NCF}

__all__ = ["DCN", "MF", "NCF", "NETWORKS", "Backbone", "FeatureEmbedding"]
