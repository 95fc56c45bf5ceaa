"""The paths, addresses and tables that users give."""

import os
import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

from tfrec_debias.errors import InputError


@dataclass(frozen=True)
class StorePath:
    """A file or a folder in S3, Google Cloud Storage or HDFS. It is no `PathLike`, so nothing opens it by mistake."""

    scheme: str
    host: str  # the bucket, or the name node
    key: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}/{self.key}"

    def __truediv__(self, name: str | os.PathLike[str]) -> Self:
        return replace(self, key=posixpath.normpath(f"/{self.key}/{name}").strip("/"))

    @property
    def parent(self) -> Self:
        return self / ".."

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix


Location = Path | StorePath
Place = str | os.PathLike[str] | StorePath


def location(place: Place) -> Location:
    if isinstance(place, StorePath):
        return place
    if isinstance(place, str) and (url := re.fullmatch(r"(s3a?|gs|hdfs)://([^/]*)(.*)", place)):
        if not url[2] and url[1] != "hdfs":
            raise InputError(f"{place} names no bucket. Write it as {url[1]}://BUCKET/PATH.")
        return StorePath(url[1].removesuffix("a"), url[2], "") / url[3]  # s3a is Spark's name for s3
    return local_path(place)


def local_path(place: Place) -> Path:
    """Refuses a URL, which would otherwise be taken for a local folder with a name such as `gs:`."""
    # One slash is enough, since a Path has already merged the two.
    text = str(place) if isinstance(place, StorePath) else os.fspath(place)
    if url := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/+(.*)", text):
        raise InputError(
            f"{url[1]}://{url[2]} is a URL, and this needs a local path. Text that begins with s3://, gs:// or "
            "hdfs:// works for tables, configs, scores, runs and base paths."
        )
    return Path(text)


def folder_of(file: Location) -> Location:
    return file.parent if isinstance(file, StorePath) else file.absolute().parent


def as_table(table: Any, folder: Location | None = None) -> Any:
    """Returns a location, a DataFrame or an Arrow table. With `folder`, a relative path starts there."""
    if isinstance(table, str | os.PathLike | StorePath):
        if isinstance(found := location(table), StorePath) or folder is None:
            return found
        found = found.expanduser()
        if isinstance(folder, StorePath):
            return found if found.is_absolute() else folder / found
        return Path(os.path.normpath(folder / found))
    # Checked by attribute, so that reading a config need not import pandas.
    if hasattr(table, "iloc"):
        return table
    if hasattr(table, "__arrow_c_stream__"):
        import pyarrow as pa

        return table if isinstance(table, pa.Table) else pa.table(table)  # a stream could be read only once
    raise InputError(f"A table must be an Arrow table, a DataFrame or a path, got a {type(table).__name__}.")
