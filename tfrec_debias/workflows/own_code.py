"""Checks a config that refers to the user's code, before any table is read."""

from tfrec_debias.config import BACKBONES, Config
from tfrec_debias.config.model import LayerConfig, require_factory
from tfrec_debias.errors import InputError


def ready_to_train(config: Config) -> Config:
    """Returns the config with any layer of the user's checked, and described for the run's records.

    Raises:
        InputError: If the config comes from a stored model or run, and the code of its backbone is absent.
    """
    backbone = config.backbone
    if backbone.name not in BACKBONES:
        raise InputError(
            f"The backbone {backbone.name!r} is not registered in this process. Import it, or choose another."
        )
    if not isinstance(backbone, LayerConfig):
        return config
    require_factory(backbone.layer)
    from tfrec_debias.backbones.factories import DescribedFactory  # a mistake above should not wait for TensorFlow

    return config.replace(backbone={"layer": DescribedFactory(backbone.layer)})
