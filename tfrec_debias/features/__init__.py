"""Statistics fitted once, the encoder, and its on-disk cache behind tf.data."""

from tfrec_debias.features.dataset import fit_encoder
from tfrec_debias.features.encoder import Encoder
from tfrec_debias.features.layout import Field, Layout
from tfrec_debias.features.table import EncodedTable, encode

__all__ = ["EncodedTable", "Encoder", "Field", "Layout", "encode", "fit_encoder"]
