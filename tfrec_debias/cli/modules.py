"""Imports the user's modules that register methods or backbones. Only the option --module can ask for that."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from tfrec_debias.errors import InputError


def import_modules(names: Sequence[str]) -> None:
    """Each name is a .py file or a dotted name. An error in the module's own code keeps its traceback."""
    for name in dict.fromkeys(names):
        is_file = name.endswith(".py")
        if not (Path(name).is_file() if is_file else all(part.isidentifier() for part in name.split("."))):
            raise InputError(
                f"--module {name} is neither an existing .py file nor a dotted name such as team.networks."
            )
        import_module("tfrec_debias._keras")  # so that `tf.keras` in the module is Keras 2
        # The folder comes last on the path, so that none of its files can replace an installed package.
        sys.path.append(str(Path(name).absolute().parent if is_file else Path.cwd()))
        if is_file:
            _import_file(Path(name).absolute())
        else:
            _import_dotted(name)


def _import_dotted(name: str) -> None:
    try:
        import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"--module {name} is neither installed nor in the current folder.") from None


def _import_file(path: Path) -> None:
    """The module gets a name of its own, since the file may be called like an installed package."""
    spec = spec_from_file_location(f"_tfrec_debias_module_{len(sys.modules)}_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
