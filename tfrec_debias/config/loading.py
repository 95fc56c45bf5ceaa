"""The whole config, and its way from and to YAML."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from tfrec_debias.config.data import DataConfig
from tfrec_debias.config.features import FeaturesConfig
from tfrec_debias.config.methods import AnyMethod, StackConfig, method_options
from tfrec_debias.config.model import (
    BACKBONES,
    AnyBackbone,
    EvaluationConfig,
    MFConfig,
    NCFConfig,
    TrainingConfig,
    as_backbone_section,
)
from tfrec_debias.config.paths import Location, local_path
from tfrec_debias.config.section import Section
from tfrec_debias.errors import InputError

_FAMILIES: dict[str, Callable[[], Mapping[str, type[Section]]]] = {
    **dict.fromkeys(["method", "teacher", "bases"], method_options),
    "meta": dict,
    "backbone": BACKBONES.copy,
}
"""The sections whose `name` decides their other keys."""

SECTION_OF = {
    **dict.fromkeys(EvaluationConfig.model_fields, "evaluation"),
    **dict.fromkeys(TrainingConfig.model_fields, "training"),
    **dict.fromkeys(FeaturesConfig.model_fields, "features"),
    **dict.fromkeys(DataConfig.model_fields, "data"),
}


class Config(Section):
    """Everything that a run needs. Build it from sections, or read it with `Config.load`.

    Each argument is a section of the YAML config, given as a mapping. `method` and `backbone` may be a name alone.

    Example:
        >>> config = td.Config(data={"train": "log.csv", "click": "clicked"}, features={"numeric": ["price"]})
        >>> config.replace(training={"seed": 3}, method="ips").training.seed
        3
    """

    data: DataConfig
    features: FeaturesConfig
    training: TrainingConfig = TrainingConfig()
    method: AnyMethod = Field(None, validate_default=True)
    backbone: AnyBackbone = Field(None, validate_default=True)
    evaluation: EvaluationConfig = EvaluationConfig()

    def __init__(self, /, **sections: Any) -> None:
        with one_message("config"):
            super().__init__(**sections)

    # Lets pydantic validate without calling __init__, which would drop the config's folder.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @field_validator("method", mode="before")
    @classmethod
    def _default_method(cls, method: Any, info: ValidationInfo) -> Any:
        if method is not None and not isinstance(method, dict):
            return method
        data = info.data.get("data")
        is_weighted = getattr(info.data.get("training"), "exposure", None) or getattr(data, "propensity", None)
        plain = "snips" if is_weighted else "naive"
        return {"name": plain if data and data.all_observed else "extradebias", **(method or {})}

    @field_validator("backbone", mode="before")
    @classmethod
    def _default_backbone(cls, backbone: Any, info: ValidationInfo) -> Any:
        backbone = as_backbone_section(backbone)
        if backbone is not None and not isinstance(backbone, dict):
            return backbone
        features = info.data.get("features")
        paired = isinstance(info.data.get("method"), StackConfig) and features and len(features.embedded) > 1
        return {"name": "ncf" if paired else "dcn", **(backbone or {})}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        data, features = self.data, self.features
        for role, column in data.outcomes:
            if column in features.columns + features.propensity_only:
                raise ValueError(f"{column!r} is both data.{role} and a feature; remove it from the features")
        if features.rates and data.conversion_time:
            raise ValueError("features.rates would count conversions before they arrive; use data.conversion_window")
        if features.calendar and not data.time:
            raise ValueError("features.calendar needs a time column in data.time")
        if features.calendar and data.time in features.columns:
            raise ValueError(f"{data.time!r} feeds features.calendar; remove it from the other features")
        if features.user_crosses and data.user not in features.categorical:
            raise ValueError("features.user_crosses needs data.user, listed under `categorical`")
        if isinstance(self.backbone, MFConfig | NCFConfig) and len(features.embedded) < 2:
            raise ValueError(
                f"{self.backbone.name} multiplies the vectors of two or more categorical features; use dcn"
            )
        exposure = self.training.exposure
        for name in [exposure.of, *exposure.given] if exposure else []:
            if name not in (*features.categorical, *features.calendar, *features.propensity_only):
                raise ValueError(f"training.exposure uses {name!r}; list it under `categorical` or `propensity_only`")
        return self

    @classmethod
    def load(cls, path: str | PathLike[str], overrides: Sequence[str] = (), *, folder: Location | None = None) -> Self:
        """Reads a YAML file. Each override is `section.key=value`, with the value in YAML."""
        path = local_path(path)
        settings = read_yaml(path)
        if not isinstance(settings, dict):
            raise InputError(f"{path} must hold the sections `data` and `features`.")
        for override in overrides:
            apply_override(settings, override)
        with one_message(str(path)):
            return cls.model_validate(settings, context={"folder": folder or path.absolute().parent})

    def replace(self, **sections: Any) -> Self:
        """Returns a copy with other sections. A mapping updates its section, and anything else replaces it."""
        settings = dict(self)
        for name, value in sections.items():
            value = as_backbone_section(value) if name == "backbone" else value
            if isinstance(value, Mapping) and name in settings:
                value = _updated(dict(settings[name]), value, name)
            settings[name] = value
        for name in {"method", "backbone"} - {*sections, *self.model_fields_set}:
            del settings[name]  # its default depends on the other sections
        return type(self)(**settings)

    def to_yaml(self) -> str:
        """Returns the config as YAML, with every default filled in."""
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. `tfrec-debias init` writes a config.") from None
    except yaml.YAMLError as error:
        # SQL that begins with a quoted column reads as a YAML string with text after it.
        hint = " Put a value that holds double quotes in single quotes." if '"' in _line_of(error) else ""
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}{hint}") from None


def _line_of(error: yaml.YAMLError) -> str:
    mark = getattr(error, "problem_mark", None)
    return (mark and mark.get_snippet()) or ""


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would drop settings without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for position, key in enumerate(keys):
            if key in keys[:position]:
                mark = node.value[position][0].start_mark
                raise yaml.MarkedYAMLError(problem=f"the key {key!r} appears twice", problem_mark=mark)
        return super().construct_mapping(node, deep)


def _updated(section: dict[str, Any], changes: Mapping[str, Any], heading: str) -> dict[str, Any]:
    """Naming another method or backbone keeps only the options that mean the same for both."""
    family = _FAMILIES.get(heading, dict)()
    if new := family.get(str(changes.get("name"))):
        old = family.get(str(section.get("name")), new)
        shared = next(base for base in new.__mro__ if issubclass(old, base) and issubclass(base, Section))
        section = {key: value for key, value in section.items() if key in shared.model_fields}
    return {**section, **changes}


def parse_override(override: str) -> tuple[str, Any]:
    """The dotted key and the value of `section.key=value`."""
    dotted, equals, text = override.partition("=")
    if not equals or not dotted:
        raise InputError(f"--set {override!r} must have the form section.key=value.")
    try:
        # YAML lets no value begin as a decimal comma or a time format does.
        return dotted.strip(), text if text.startswith((",", "%")) else yaml.safe_load(text)
    except yaml.YAMLError:
        raise InputError(f"--set {override!r}: the value is not valid YAML; put it in quotes.") from None


def apply_override(settings: dict[str, Any], override: str) -> None:
    dotted, value = parse_override(override)
    if dotted in SECTION_OF:
        raise InputError(f"--set {override!r} needs its section. Did you mean '{SECTION_OF[dotted]}.{dotted}'?")

    def assign(section: Any, keys: list[str], heading: str) -> Any:
        key, *rest = keys
        if key.isdigit():
            if not isinstance(section, list) or int(key) >= len(section):
                raise InputError(f"--set {override!r}: the config's `{heading}` has no entry {key}; list it there.")
            entry = assign(section[int(key)], rest, heading) if rest else value
            return [entry if place == int(key) else old for place, old in enumerate(section)]
        if not isinstance(section, dict):
            section = {"name": section} if heading in _FAMILIES and section else {}
        return _updated(section, {key: assign(section.get(key), rest, key) if rest else value}, heading)

    settings.update(assign(settings, dotted.split("."), ""))


@contextmanager
def one_message(source: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] not in ("value_error", "missing"):
            message += f", got {first['input']!r}"
        raise InputError(": ".join(filter(None, [source, place, message]))) from None
