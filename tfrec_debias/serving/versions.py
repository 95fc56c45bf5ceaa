"""The versions under a TF Serving base path."""

from pathlib import Path

MODEL_FILES = (
    r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)"
    r"|assets\.extra/(tfrec_debias\.json|sample_request\.json|tf_serving_warmup_requests|explored_rows\.npy)"
)
"""A regular expression for the files of a SavedModel that this package has written."""
EXPLORED_ROWS = "assets.extra/explored_rows.npy"
"""A hash of each explored row that the model has learned from, if there are any."""


def versions(base: Path) -> dict[int, Path]:
    """The folder of each version, oldest first."""
    return dict(sorted((int(child.name), child) for child in base.glob("*") if child.name.isdecimal()))
