"""The config while it is being guessed, with the reasons that go into its comments."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import yaml

from tfrec_debias.config import DataConfig
from tfrec_debias.errors import InputError

FEATURE_KINDS = ("categorical", "numeric", "multi_valued", "vector", "propensity_only")
_WIDTH = 10**9


class Draft:
    """`settings` begins as the user's answers, which no guess replaces."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.data: dict[str, Any] = settings["data"]
        self.features: dict[str, Any] = settings.setdefault("features", {})
        for kind in FEATURE_KINDS:
            names = self.features.get(kind) or []
            self.features[kind] = [str(name) for name in (names if isinstance(names, list) else [names])]
        self.answered = {name for kind in FEATURE_KINDS for name in self.features[kind]}
        self.suggestions: list[str] = []
        self._reasons: dict[str, str] = {}
        self._doubts: dict[str, list[str]] = defaultdict(list)
        self._left_out: dict[str, list[str]] = defaultdict(list)

    def set(self, key: str, value: Any, doubt: str = "") -> None:
        if key not in self.data:
            self.data[key] = value
            self._reasons[key] = doubt

    def derive(self, name: str, sql: str, doubt: str = "") -> None:
        self.data.setdefault("derive", {}).setdefault(name, sql)
        self._reasons[f"derive.{name}"] = doubt

    def doubt_join(self, index: int, doubt: str) -> None:
        self._reasons[f"join.{index}"] = doubt

    def add_feature(self, name: str, kind: str, doubt: str = "") -> None:
        self.features[kind].append(name)
        if doubt:
            self._doubts[doubt].append(name)

    def leave_out(self, name: str, reason: str) -> None:
        self._left_out[reason].append(name)

    def to_yaml(self, heading: str) -> str:
        lines = [f"# {heading}", "# Check the labels, and remove any feature that is known only after the click."]
        lines += ["data:", *self._data_lines(), *(f"  # {line}" for line in self.suggestions), "features:"]
        lines += [f"  {_pair(key, value)}" for key, value in self.features.items() if value != []]
        lines += [f"  # check {_listed(names)}: {doubt}" for doubt, names in self._doubts.items()]
        lines += [f"  # left out {_listed(names)}: {reason}" for reason, names in self._left_out.items()]
        lines += [_pair(key, value) for key, value in self.settings.items() if key not in ("data", "features")]
        return "\n".join([*lines, ""])

    def _data_lines(self) -> Iterator[str]:
        order = {key: place for place, key in enumerate(DataConfig.model_fields)}
        for key in sorted(self.data, key=lambda key: order.get(key, len(order))):
            if key == "join" and self.data[key]:
                yield "  join:"
                for index, join in enumerate(self.data[key]):
                    yield f"    - {flow(join)}{self._comment(f'join.{index}')}"
            elif key == "derive":
                yield "  derive:"
                for name, sql in self.data[key].items():
                    yield f"    {_pair(name, sql)}{self._comment(f'derive.{name}')}"
            elif key != "join":
                yield f"  {_pair(key, self.data[key])}{self._comment(key)}"

    def _comment(self, key: str) -> str:
        return f"   # check: {reason}" if (reason := self._reasons.get(key)) else ""


def question(text: str, *answers: str) -> InputError:
    """An error that ends with the options to add."""
    options = " or ".join(f"--set {shlex.quote(answer)}" for answer in answers)
    return InputError(f"{text} Run init again with {options}.")


def flow(value: Any) -> str:
    """Returns a value as one line of YAML."""
    style = '"' if "\\n" in repr(value) else None  # other styles keep a line break
    options: dict[str, Any] = {"allow_unicode": True, "width": _WIDTH, "sort_keys": False, "default_style": style}
    return yaml.safe_dump([value], default_flow_style=True, **options).strip()[1:-1]


def _pair(key: str, value: Any) -> str:
    return f"{flow(key)}: {flow(value)}"


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))
