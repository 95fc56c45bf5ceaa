"""The `method` section: the names of the methods and the options of each."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, SerializeAsAny, field_validator

from tfrec_debias.config.section import Section
from tfrec_debias.errors import suggest


class MethodConfig(Section):
    name: str
    """The method."""


class NetworkConfig(MethodConfig):
    members: PositiveInt = 1
    """Train this many copies from different seeds and average their logits."""
    pretrain: bool = False
    """Start from the click network, which has learned from many more rows than have a conversion label."""


class IPSConfig(NetworkConfig):
    weight_power: float = Field(1.0, ge=0, le=1)
    """Raise the inverse propensities to this power. Below 1 trades bias for less variance."""


class ESCM2Config(NetworkConfig):
    joint_weight: float = Field(1.0, ge=0)
    """The weight of the click-and-convert loss."""
    risk_weight: float = Field(0.1, ge=0)
    """The weight of the doubly robust risk and its imputation loss."""


def parse_method(options: Any) -> Any:
    """Turns a name, or a mapping that holds one, into that method's options."""
    if isinstance(options, str):
        options = {"name": options}
    if not isinstance(options, dict):
        return options
    name = str(options.get("name"))
    if name not in METHODS:
        raise ValueError(f"unknown method {name!r}. {suggest(name, METHODS)}")
    return METHODS[name].model_validate(options)


Method = Annotated[SerializeAsAny[MethodConfig], BeforeValidator(parse_method)]


_TEACHER = IPSConfig(name="ips", members=6, pretrain=True, weight_power=0.5)


class ExtraDebiasConfig(MethodConfig):
    teacher: Method = _TEACHER
    """The method that labels the observed region: a name, or a mapping with its options."""
    percentile: float | None = Field(None, gt=0, lt=100)
    """The paper's Q: take the region as this percentile of propensity, instead of finding it."""
    lipschitz: Literal["gradient", "spectral", "closed_form"] = "gradient"
    """How the Lipschitz constant is estimated."""
    tau: PositiveFloat | None = None
    """A factor on that constant. Without it, it is chosen on hidden observed rows."""
    center: Literal["teacher", "midpoint"] = "teacher"
    """In the region, learn the teacher's logit clipped to the bounds, or the bounds' midpoint."""
    trend: bool = True
    """Continue each numeric feature's linear trend past its observed range."""

    @field_validator("teacher", mode="before")
    @classmethod
    def _adjust_default(cls, teacher: Any) -> Any:
        return {**dict(_TEACHER), **teacher} if isinstance(teacher, dict) and "name" not in teacher else teacher

    @field_validator("teacher")
    @classmethod
    def _another_method(cls, teacher: MethodConfig) -> MethodConfig:
        if not isinstance(teacher, NetworkConfig):
            raise ValueError("ExtraDebias cannot teach itself; choose another method, such as ips or dr")
        return teacher


class PaperConfig(MethodConfig):
    percentile: float = Field(1.0, gt=0, lt=100)
    """Q: the percentile of propensity below which unobserved rows are extrapolated."""
    tau: PositiveFloat = 1.0
    """The Lipschitz constant is tau * sqrt(2) / 4."""
    terms: Literal["both", "interpolation", "extrapolation"] = "both"
    """Which terms of Eq. 11 to train on. One alone is an ablation of Table 2."""


METHODS: dict[str, type[MethodConfig]] = {
    "extradebias": ExtraDebiasConfig,
    "extradebias-paper": PaperConfig,
    "naive": NetworkConfig,
    "ips": IPSConfig,
    "dr": NetworkConfig,
    "esmm": NetworkConfig,
    "escm2-dr": ESCM2Config,
}
