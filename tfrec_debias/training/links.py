"""The functions behind the names of a target's link and loss."""

import tensorflow as tf

from tfrec_debias.losses import risks

INVERSE_LINKS = {"logit": tf.sigmoid}
LOSSES = {"cross_entropy": risks.cross_entropy}
