"""The `backbone`, `training` and `evaluation` sections."""

import inspect
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tfrec_debias.config.data import Names
from tfrec_debias.config.schedules import LearningRate
from tfrec_debias.config.section import Section, parse_named
from tfrec_debias.errors import InputError


class BackboneConfig(Section):
    """The options that every backbone has. Subclass it to give a registered network options of its own."""

    # A DCN is at its best after an epoch or two, before a prior could matter.
    embedding_learning_rate: ClassVar[float] = 0.3
    prior_precision: ClassVar[float] = 0.0
    epoch_steps: ClassVar[int] = 128

    name: str = "dcn"
    """The network: `dcn`, `mf`, `ncf`, `mmoe`, `ple`, `layer` or a name that you have registered."""
    embedding_dim: PositiveInt = 8
    """The width of each feature's embedding."""


class DCNConfig(BackboneConfig):
    cross_layers: NonNegativeInt = 2
    """The number of cross layers."""
    rank: PositiveInt | None = 16
    """The rank of each cross layer; `null` for full rank."""
    hidden_units: list[PositiveInt] = [64, 32]
    """The widths of the deep layers."""
    structure: Literal["stacked", "parallel"] = "parallel"
    """Whether the deep layers follow the cross layers or run beside them."""


class MFConfig(BackboneConfig):
    embedding_learning_rate: ClassVar[float] = 0.2
    prior_precision: ClassVar[float] = 2.0
    epoch_steps: ClassVar[int] = 32  # it has next to no dense weights, which are what needs many steps

    biases: bool = True
    """Give each id a bias beside its vector."""
    unit_norm: bool = False
    """Scale the vectors to unit length."""


class NCFConfig(BackboneConfig):
    embedding_learning_rate: ClassVar[float] = 0.15

    hidden_units: list[PositiveInt] = [256, 128, 64, 32]
    """The widths of the MLP."""
    dropout: float = Field(0.2, ge=0, lt=1)
    """The share of each of its layers that a training step drops."""


class MMoEConfig(BackboneConfig):
    experts: PositiveInt = 4
    """The number of experts, which all targets share."""
    expert_units: PositiveInt = 64
    """The width of each expert."""
    hidden_units: list[PositiveInt] = [32]
    """The widths of each target's tower."""


class PLEConfig(MMoEConfig):
    experts: PositiveInt = 2
    """The number of shared experts at each level."""
    own_experts: PositiveInt = 1
    """The number of each target's own experts at each level."""
    levels: PositiveInt = 2
    """The number of levels of experts."""


def refuse_layer_instance(factory: Any) -> None:
    """Tells a layer by its attributes, so that reading a config need not import Keras."""
    if not isinstance(factory, type) and hasattr(factory, "trainable_weights"):
        raise InputError(
            f"Give a function that returns a new layer, and not the {type(factory).__name__} itself, because a method "
            "trains several networks. For example: backbone=lambda: keras.Sequential([...])."
        )


def require_factory(factory: Any) -> None:
    """Raises unless `factory` is a function that can be called without arguments."""
    if isinstance(factory, str):
        raise InputError(
            f"This config's backbone was a Keras layer from Python, {factory}, and a config holds no code. "
            "Pass the function again, as in td.fit(config, backbone=make_layer); or choose a backbone by name, "
            "as in --set backbone.name=dcn. The trained model needs neither."
        )
    refuse_layer_instance(factory)
    try:
        inspect.signature(factory).bind()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The backbone must be a function without arguments that returns a Keras layer: {error}."
        ) from None


class LayerConfig(BackboneConfig):
    layer: Annotated[Any, PlainSerializer(lambda layer: getattr(layer, "__name__", str(layer)), when_used="json")]
    """In Python only: a function that returns a new Keras layer. A stored config holds a description in its place."""

    @field_validator("layer")
    @classmethod
    def _is_factory(cls, layer: Any) -> Any:
        if not isinstance(layer, str):  # a description is enough to score with a model
            require_factory(layer)
        return layer


BACKBONES: dict[str, type[BackboneConfig]] = {
    "dcn": DCNConfig,
    "mf": MFConfig,
    "ncf": NCFConfig,
    "mmoe": MMoEConfig,
    "ple": PLEConfig,
    "layer": LayerConfig,
}
BUILT_IN_BACKBONES = tuple(BACKBONES)


def as_backbone_section(backbone: Any) -> Any:
    """Spells out the short forms for a user's layer: the function alone, or a mapping that holds it under `layer`."""
    if callable(backbone):
        return {"name": "layer", "layer": backbone}
    return {"name": "layer", **backbone} if isinstance(backbone, dict) and "layer" in backbone else backbone


def _parse_backbone(backbone: Any, info: ValidationInfo) -> Any:
    """A stored model scores without its network's code, which may have been registered only where it was trained."""
    is_stored = (info.context or {}).get("stored") and isinstance(backbone, dict)
    if is_stored and backbone.get("name") not in BUILT_IN_BACKBONES:
        return BackboneConfig(**{key: backbone[key] for key in BackboneConfig.model_fields if key in backbone})
    return parse_named(backbone, BACKBONES, "backbone")


AnyBackbone = Annotated[SerializeAsAny[BackboneConfig], BeforeValidator(_parse_backbone)]


class Exposure(Section):
    of: str
    """The feature that the platform chooses, such as the placement. It may be `propensity_only`."""
    given: Names = []
    """The categorical or calendar features that it chooses by."""
    clip: tuple[PositiveFloat, PositiveFloat] = (0.2, 5.0)
    """The least and the greatest inverse propensity."""
    epsilon: float = Field(1e-6, gt=0, le=1)
    """The least propensity."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.clip[0] > self.clip[1]:
            raise ValueError("`clip` must give the least weight first")
        return self


class TrainingConfig(Section):
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds the split, the initial weights and the order of rows."""
    batch_size: PositiveInt | None = None
    """Rows a step. Without it, each stage picks one of up to 4,096 from its size."""
    optimizer: Literal["adagrad_adam", "adamw"] = "adagrad_adam"
    """`adamw` trains every weight in one cycle over `max_epochs`, at `learning_rate`, with decoupled `weight_decay`."""
    clip_norm: PositiveFloat | None = None
    """Scale down a gradient of the mean loss that is longer than this."""
    learning_rate: LearningRate | None = None
    """Adam's rate for the dense layers, or a Keras schedule. Without it: 0.015, less past 300 inputs."""
    embedding_learning_rate: LearningRate | None = None
    """Adagrad's rate, for the embedding rows, or a Keras schedule. Without it: 0.3, 0.2 for `mf` and 0.15 for `ncf`."""
    weight_decay: NonNegativeFloat | None = None
    """Adds half this times the squared embeddings to the mean loss. Without it: 0, or 2 / labels for `mf`."""
    max_epochs: PositiveInt = 30
    """The most passes that a stage makes over its rows."""
    patience: PositiveInt = 2
    """Stop a stage after this many epochs without improvement, or after one that is clearly worse."""
    propensity_model: Literal["backbone", "logistic"] = "backbone"
    """What learns the propensities. The ExtraDebias paper's is `logistic`, which offers nothing to `pretrain` from."""
    propensity_floor: float = Field(0.1, ge=0, le=1)
    """Clip propensities from below at this share of their mean."""
    unclicked_per_click: PositiveFloat | None = 4
    """For conversions: sample the rows without a click down to this many a click, or 300,000. `null` keeps them all."""
    exposure: Exposure | None = None
    """Weight rows also by how rarely the platform makes their choice, as in `{of: placement, given: [hour]}`."""
    xla: bool = False
    """Compile the network's part of a training step with XLA."""
    bfloat16: bool = False
    """On a CPU that has bfloat16, run the matrix products of training in it. Weights and the export stay float32."""
    calibrate: bool = False
    """Platt-scale the predicted rate on the validation rows."""
    refit: bool = True
    """After validation, train again on all rows, for as long as early stopping chose."""
    distribute: Literal["auto", "single", "mirrored"] = "auto"
    """The workers of `TF_CONFIG`, unless `single`. Without any, `mirrored` takes all local GPUs, and `auto` one."""
    checkpoint_seconds: NonNegativeFloat = 120
    """How often a running stage saves its state for `--resume`. A finished stage always does."""

    @property
    def can_pretrain(self) -> bool:
        return self.propensity_model == "backbone"


class EvaluationConfig(Section):
    k: PositiveInt = 5
    """The K of Recall@K and NDCG@K, which rank each user's own rows."""
    users_without_positives: Literal["drop", "keep"] = "drop"
    """Leave such users out of both, or `keep` them with recall 0 and NDCG 1, as most debiasing papers do."""

    lift_percents: list[Annotated[float, Field(gt=0, le=100)]] = [10, 20]
    """Lift@K% is the label rate of the best-scored K% of rows, over that of all rows."""
    randomised: bool | None = None
    """Whether test rows were shown at random. Without it: yes for ratings or clicks if every row has a label."""

    def describe(self) -> str:
        kept = self.users_without_positives == "keep"
        return f"Recall@{self.k} and NDCG@{self.k}: users without a positive " + (
            "count with recall 0 and NDCG 1." if kept else "are left out."
        )
