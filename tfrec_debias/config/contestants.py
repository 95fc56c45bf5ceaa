"""The methods that a comparison is asked for."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tfrec_debias.config.loading import Config, one_message, read_yaml
from tfrec_debias.config.methods import METHODS, AnyMethod
from tfrec_debias.config.options import MethodConfig
from tfrec_debias.errors import InputError

_USUAL = ("naive", "ips", "dr", "escm2-dr")
Contestants = str | PathLike[str] | Iterable[str | PathLike[str]] | Mapping[str, Any] | None


def parse_contestants(config: Config, methods: Contestants) -> dict[str, MethodConfig]:
    """Options by label, from such a mapping, or from names, `all` and YAML files, in a list or between commas.

    The config's own method keeps its options. A file is a config, or a mapping from labels to options.
    """
    if isinstance(methods, Mapping):
        with one_message("methods"):
            parsed = TypeAdapter(dict[str, AnyMethod]).validate_python(
                {str(key): value for key, value in methods.items()}
            )
    else:
        if isinstance(methods, str | PathLike):
            methods = methods.split(",") if isinstance(methods, str) else [methods]
        parsed = {}
        items = [*_USUAL, config.method.name] if methods is None else methods
        for item in dict.fromkeys(str(item).strip() for item in items):
            for label, method in _expand(config, item).items():
                parsed[label if parsed.get(label, method) == method else f"{label} ({item})"] = method
    if not parsed:
        raise InputError("Name at least one method to compare.")
    return parsed


def _expand(config: Config, item: str) -> dict[str, MethodConfig]:
    if Path(item).suffix not in (".yaml", ".yml"):
        names = METHODS if item == "all" else [item] if item else []
        named = {name: config.method if name == config.method.name else name for name in names}
        return parse_contestants(config, named) if named else {}
    settings = read_yaml(Path(item))
    if not isinstance(settings, dict):
        raise InputError(f"{item} must be a config, or map labels to methods, as in `tuned: {{name: ips}}`.")
    if "data" not in settings:
        return parse_contestants(config, settings)
    other = Config.load(item)
    other = other.replace(training={name: getattr(config.training, name) for name in ("seed", "refit")})
    for section in ("features", "backbone", "training"):
        if getattr(other, section) != getattr(config, section):
            raise InputError(f"{item} has another `{section}` than the config, and only methods can be compared.")
    return {item: other.method}
