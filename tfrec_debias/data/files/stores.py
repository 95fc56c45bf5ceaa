"""Files in S3, Google Cloud Storage and HDFS. They are copied whole, so the rest of the package sees local files."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import pyarrow as pa
import pyarrow.fs

from tfrec_debias.config.paths import Location, Place, StorePath, location
from tfrec_debias.errors import InputError, first_line

_ADVICE = {
    "s3": "Check the bucket and the AWS credentials; for a server other than Amazon's, set AWS_ENDPOINT_URL.",
    "gs": "Check the bucket, and GOOGLE_APPLICATION_CREDENTIALS.",
    "hdfs": "Check the name node. HDFS needs libhdfs, and JAVA_HOME, HADOOP_HOME and CLASSPATH.",
}
_fetched: dict[StorePath, tuple[int, int]] = {}


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="tfrec-debias-")


def scratch_folder() -> Path:
    """Returns a new private folder, which is deleted when the process ends."""
    return Path(mkdtemp(dir=_scratch().name))


@cache
def _connect(scheme: str, host: str, endpoint: str | None) -> tuple[pyarrow.fs.FileSystem, str]:
    if scheme == "s3" and endpoint:  # Amazon is then not asked for the bucket's region
        return pyarrow.fs.S3FileSystem(endpoint_override=endpoint), host
    return pyarrow.fs.FileSystem.from_uri(f"{scheme}://{host or 'default'}/")


@contextmanager
def opened(address: StorePath) -> Iterator[tuple[pyarrow.fs.FileSystem, str]]:
    """Yields the store and the path in it. A failure names the address."""
    try:
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        store, root = _connect(address.scheme, address.host, endpoint)
        yield store, posixpath.join(root or "/", address.key).rstrip("/") or "/"
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{address}: {first_line(error).rstrip('.')}. {_ADVICE[address.scheme]}") from None


def info(address: StorePath) -> pyarrow.fs.FileInfo:
    with opened(address) as (store, path):
        return store.get_file_info(path)


def exists(place: Location) -> bool:
    return place.exists() if isinstance(place, Path) else info(place).type != pyarrow.fs.FileType.NotFound


def entries(folder: StorePath, *, recursive: bool = False) -> dict[str, pyarrow.fs.FileInfo]:
    """Lists the files and folders in a folder, by their names relative to it."""
    with opened(folder) as (store, path):
        found = store.get_file_info(pyarrow.fs.FileSelector(path, allow_not_found=True, recursive=recursive))
    listed = {each.path.removeprefix(path).strip("/"): each for each in found}
    for name in listed:
        if ".." in name.split("/"):  # a copy would land outside its folder
            raise InputError(f"{folder} holds {name!r}, which no file can be named. Rename or remove it.")
    return dict(sorted(listed.items()))


def files(folder: StorePath) -> dict[str, pyarrow.fs.FileInfo]:
    return {name: each for name, each in entries(folder, recursive=True).items() if each.is_file}


def download(address: StorePath, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with opened(address) as (store, path):
        pyarrow.fs.copy_files(path, str(target.absolute()), source_filesystem=store)


def download_folder(address: StorePath, target: Path) -> None:
    for name in files(address):
        download(address / name, target / name)


def upload(file: Path, address: StorePath) -> None:
    """The file appears whole or not at all. Object stores see to that themselves, and HDFS has a rename."""
    with opened(address) as (store, path):
        if address.scheme != "hdfs":
            pyarrow.fs.copy_files(str(file.absolute()), path, destination_filesystem=store)
            return
        partial = posixpath.join(folder := posixpath.dirname(path), f".{address.name}.{os.getpid()}")
        store.create_dir(folder)
        pyarrow.fs.copy_files(str(file.absolute()), partial, destination_filesystem=store)
        if store.get_file_info(path).is_file:
            store.delete_file(path)
        store.move(partial, path)


def delete(address: StorePath) -> None:
    """Deletes a file or a folder, if it is there."""
    with opened(address) as (store, path):
        if (found := store.get_file_info(path)).type != pyarrow.fs.FileType.NotFound:
            (store.delete_file if found.is_file else store.delete_dir)(path)


def mirror(address: StorePath) -> Path:
    """Where the copy of a file is kept. One address has one copy, so that an output is known to be an input."""
    return Path(_scratch().name, address.scheme, address.host or "default", address.key)


def fetch(address: StorePath, found: pyarrow.fs.FileInfo) -> Path:
    """Returns the copy of a file, which is made anew only if the file has changed."""
    copy, state = mirror(address), (found.size, found.mtime_ns)
    if _fetched.pop(address, None) != state:
        download(address, copy)
        copy.chmod(0o600)  # who may read the original is unknown, and a run's files take their modes from this one
    _fetched[address] = state
    return copy


@contextmanager
def local_file(place: Place, *, writing: bool = False) -> Iterator[Path]:
    """Yields a local file that stands for `place`. With `writing`, it is uploaded if the block ends well."""
    if isinstance(address := location(place), Path):
        yield address
        return
    if (found := info(address)).type == pyarrow.fs.FileType.Directory:
        raise InputError(f"{address} is a folder. Give the name of a file.")
    copy = mirror(address)
    if found.is_file:
        fetch(address, found)
    else:
        copy.unlink(missing_ok=True)
    try:
        with named(copy, address):
            yield copy
    finally:
        _fetched.pop(address, None)
    if writing:
        upload(copy, address)


@contextmanager
def named(copy: Path, address: StorePath) -> Iterator[None]:
    """Makes messages speak of the address, and not of its local copy."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        error.args = tuple(arg.replace(str(copy), str(address)) if isinstance(arg, str) else arg for arg in error.args)
        raise
