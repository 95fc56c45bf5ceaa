"""The versions under a TF Serving base path."""

from pathlib import Path


def versions(base: Path) -> dict[int, Path]:
    """The folder of each version, oldest first."""
    return dict(sorted((int(child.name), child) for child in base.glob("*") if child.name.isdecimal()))
