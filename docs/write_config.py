"""Rewrites the tables of config.md from the config models: python docs/write_config.py"""

import re
from collections import defaultdict
from pathlib import Path

import yaml
from pydantic import BaseModel

from tfrec_debias.config import MethodConfig, NetworkConfig, data, features, methods, model, stacking
from tfrec_debias.config.methods import method_options
from tfrec_debias.config.search import Among, Between

PAGE = Path(__file__).with_name("config.md")
MODELS = {**vars(data), **vars(features), **vars(model), **vars(stacking), **vars(methods)}
FAMILIES = {MethodConfig, model.BackboneConfig}
WITH_OWN_TABLE = {"extradebias", "catboost", "stack"}


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    """The cells are Markdown already. A docstring of several lines becomes one."""
    return "\n".join(f"| {' | '.join(row)} |".replace("\n", " ") for row in [header, ["---"] * len(header), *rows])


def default_of(field) -> str:
    default = field.default
    if field.is_required():
        return "required"
    if isinstance(default, BaseModel) or (isinstance(default, list) and default and isinstance(default[0], BaseModel)):
        return "see below"
    if default is None or default in ([], {}):
        return ""
    listed = yaml.safe_dump([list(default) if isinstance(default, tuple) else default], default_flow_style=True)
    return f"`{listed[1:-2]}`"


def searched(field) -> str:
    for mark in field.metadata:
        if isinstance(mark, Between):
            return f"{mark.low:g} to {mark.high:g}"
        if isinstance(mark, Among):
            return ", ".join(f"{each:g}" if isinstance(each, float) else str(each).lower() for each in mark.choices)
    return ""


def section_table(section: type[BaseModel]) -> str:
    """Without the keys that it shares with the rest of its family."""
    inherited = next((base.model_fields for base in section.__mro__[1:] if base in FAMILIES), {})
    rows = [
        [f"`{key}`", default_of(field), field.description]
        for key, field in section.model_fields.items()
        if key not in inherited
    ]
    return markdown_table(["Key", "Default", "Meaning"], rows)


def options_table() -> str:
    """Each option once, with the methods that have it."""
    baselines = [name for name, options in method_options().items() if issubclass(options, NetworkConfig)]
    owners = defaultdict(list)
    for name, options in method_options().items():
        for key, field in options.model_fields.items() if name not in WITH_OWN_TABLE else ():
            owners[key, default_of(field), field.description, searched(field)].append(name)
    rows = []
    for (key, *cells), names in owners.items():
        everyone = set(baselines) <= set(names)
        of = ["every baseline"] * everyone + [f"`{name}`" for name in names if not (everyone and name in baselines)]
        rows += [[f"`{key}`", ", ".join(of), *cells]] * (key != "name")
    return markdown_table(["Key", "Of", "Default", "Meaning", "`tune` searches"], rows)


def rewritten(page: str) -> str:
    """A comment that names a model, or `options`, stands before each table."""

    def table(match: re.Match) -> str:
        return f"<!-- {match[1]} -->\n{options_table() if match[1] == 'options' else section_table(MODELS[match[1]])}\n"

    return re.sub(r"<!-- (\w+) -->\n(?:\|.*\n)*", table, page)


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text()))
