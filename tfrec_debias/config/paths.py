"""The paths that users give."""

import os
import re
from pathlib import Path

from tfrec_debias.errors import InputError


def local_path(path: str | os.PathLike[str]) -> Path:
    """Refuses a URL, which would otherwise be taken for a local folder with a name such as `gs:`."""
    # One slash is enough, since a Path has already merged the two.
    if url := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/+(.*)", os.fspath(path)):
        raise InputError(
            f"{url[1]}://{url[2]} is a URL, and only local paths work here. "
            "Mount the store, or use a local path and copy the files."
        )
    return Path(path)
