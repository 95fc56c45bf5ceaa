"""Starts a conversion network from the click network, which has seen many more labels for each id."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from tfrec_debias.backbones import Backbone
from tfrec_debias.evaluation.calibration import fit_intercept
from tfrec_debias.features.cache import Arrays
from tfrec_debias.training.stage import Stage
from tfrec_debias.training.stage_model import copy_weights

_SAME_CAUSES = 0.5  # the correlation of click and conversion logits


def pretrained(stage: Stage, clicks: Backbone, sample: Arrays, earlier: Backbone | None) -> Stage:
    """The stage with its network started from the embeddings of `clicks`, or from all its weights.

    All the weights help where clicks and conversions have the same causes, and harm where they do
    not. An `earlier` member of the ensemble shows, on the `sample`, which is the case.
    """
    click_logits, whole = clicks(sample).numpy(), False
    if earlier is not None and len(earlier.weights) == len(clicks.weights):
        covariance = np.cov(click_logits, earlier(sample))
        whole = covariance[0, 1] > _SAME_CAUSES * np.sqrt(covariance[0, 0] * covariance[1, 1])

    def network(seed: int) -> Backbone:
        backbone = stage.network(seed)
        if whole:
            rate = np.full(len(click_logits), expit(backbone.bias[0]))
            copy_weights(clicks, backbone)
            backbone.bias.assign_add([fit_intercept(rate, click_logits)])
        else:
            # The first coordinate is an id's bias, which must start at zero; what it held moves to the second.
            table = np.roll(clicks.embedding.table.numpy() / 2, 1, axis=1)
            table[:, 0] = 0
            backbone.embedding.table.assign(table)
        return backbone

    return replace(stage, network=network)
