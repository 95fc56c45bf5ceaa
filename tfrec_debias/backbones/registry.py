"""The network behind each backbone name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from tfrec_debias.backbones.backbone import Backbone
from tfrec_debias.backbones.dcn import DCN
from tfrec_debias.backbones.experts import PLE, MMoE
from tfrec_debias.backbones.from_layer import FromLayer
from tfrec_debias.backbones.mf import MF
from tfrec_debias.backbones.ncf import NCF
from tfrec_debias.config import BACKBONES, BackboneConfig
from tfrec_debias.config.model import BUILT_IN_BACKBONES, refuse_layer_instance
from tfrec_debias.errors import InputError
from tfrec_debias.features.layout import Layout

NETWORKS: dict[str, Callable[..., Backbone]] = {
    "dcn": DCN,
    "mf": MF,
    "ncf": NCF,
    "mmoe": MMoE,
    "ple": PLE,
    "layer": FromLayer,
}
"""Each is called as `(layout, towers=, seed=, **options)`, with the options of the config's `backbone` section."""


def register[Network: Callable[..., Any]](
    name: str, options: type[BackboneConfig] = BackboneConfig, *, fields_apart: bool = True
) -> Callable[[Network], Network]:
    """Returns a decorator that makes a network of yours a backbone of this process.

    Decorate a Keras 2 layer class, or a function that returns a new layer. The layer maps the list `[fields, dense]`,
    with the shapes [batch, fields, embedding_dim] and [batch, columns], to [batch, units]. The package adds the
    embeddings and the logits. A subclass of `Backbone`, which has both already, is used as it is.

    Args:
        name: The name under which `backbone=` and a config find it.
        options: A subclass of `BackboneConfig`. The keys that it adds are passed to your class or function. If that
            has an argument called `layout`, it also gets the `Layout`, which names the fields in their order.
        fields_apart: With False, the layer takes one tensor of shape [batch, width], as with `backbone=make_layer`.

    Example:
        >>> @td.backbones.register("pairs")
        ... class Pairs(keras.layers.Layer):
        ...     def call(self, inputs):
        ...         fields, dense = inputs
        ...         pairs = tf.reduce_sum(fields, 1) ** 2 - tf.reduce_sum(fields**2, 1)
        ...         return tf.concat([pairs, dense], 1)
        >>> td.Config(data={"train": "log.csv", "click": "c"}, features={"numeric": ["x"]}, backbone="pairs").backbone
        BackboneConfig(name='pairs', embedding_dim=8)
    """
    if not isinstance(name, str):
        raise InputError('register needs a name first, as in @td.backbones.register("deepfm").')
    if name in BUILT_IN_BACKBONES:
        raise InputError(f"{name!r} is a backbone of the package. Choose another name.")
    if not (isinstance(options, type) and issubclass(options, BackboneConfig)):
        raise InputError(
            f"options must be a subclass of BackboneConfig, got {options!r}. "
            f"The network goes after the call: register({name!r})(network)."
        )

    def add(network: Network) -> Network:
        refuse_layer_instance(network)
        is_whole = isinstance(network, type) and issubclass(network, Backbone)
        BACKBONES[name], NETWORKS[name] = options, network if is_whole else partial(_around, network, fields_apart)
        return network

    return add


def _around(
    make: Callable[..., Any],
    fields_apart: bool,
    layout: Layout,
    /,
    *,
    embedding_dim: int = 8,
    towers: int = 1,
    seed: int | None = None,
    **options: Any,
) -> FromLayer:
    if "layout" in inspect.signature(make).parameters:
        options["layout"] = layout
    layer = partial(make, **options)
    return FromLayer(
        layout, layer=layer, fields_apart=fields_apart, embedding_dim=embedding_dim, towers=towers, seed=seed
    )
