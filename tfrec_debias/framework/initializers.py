"""Where a network starts: at the click network, which has seen many more labels for each id, or at a trained one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from tfrec_debias._keras import keras
from tfrec_debias.backbones import Backbone
from tfrec_debias.backbones.backbone import first_logit
from tfrec_debias.evaluation.calibration import fit_intercept
from tfrec_debias.features.cache import Arrays
from tfrec_debias.framework.team import learners_of
from tfrec_debias.training.stage import Stage

_SAME_CAUSES = 0.5  # the correlation of click and conversion logits


def same_causes(clicks: Backbone, conversions: Backbone, sample: Arrays) -> bool:
    """All of the click network's weights help where clicks and conversions have the same causes, and else harm."""
    covariance = np.cov(clicks(sample), first_logit(conversions(sample)))
    return bool(covariance[0, 1] > _SAME_CAUSES * np.sqrt(covariance[0, 0] * covariance[1, 1]))


def pretrained(stage: Stage, clicks: Backbone, sample: Arrays, *, whole: bool) -> Stage:
    """The stage with its networks started from the embeddings of `clicks`, or from all its weights."""

    def from_everything(backbone: Backbone) -> None:
        rates, logits = expit(backbone.bias), clicks(sample).numpy()
        backbone.copy_from(clicks)
        backbone.bias.assign_add([fit_intercept(np.full(len(logits), rate), logits) for rate in rates])

    def from_embeddings(backbone: Backbone) -> None:
        # The first coordinate is an id's bias, which must start at zero; what it held moves to the second.
        table = np.roll(clicks.embedding.table.numpy() / 2, 1, axis=1)
        table[:, 0] = 0
        backbone.embedding.table.assign(np.tile(table, backbone.embedding.dim // clicks.embedding.dim))

    def network(seed: int) -> keras.Model:
        built = stage.network(seed)
        for backbone in learners_of(built):
            (from_everything if whole else from_embeddings)(backbone)
        return built

    return replace(stage, network=network, borrowed=lambda built: [each.embedding.table for each in learners_of(built)])


def continued(stage: Stage, trained: Sequence[Backbone]) -> Stage:
    """The stage with its learners started from `trained` ones, at a learning rate that keeps what they know."""

    def network(seed: int) -> keras.Model:
        built = stage.network(seed)
        for backbone, source in zip(learners_of(built), trained, strict=True):
            backbone.copy_from(source)
        return built

    return replace(stage, network=network, learning_rate_scale=0.1)
