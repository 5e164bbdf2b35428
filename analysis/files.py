"""Output files: the check before a job, the atomic write after it, and JSON encoding."""

import json
import math
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO

from analysis.errors import InputError

type PathLike = str | os.PathLike[str]

TEMPORARY_PREFIX = ".firesim-"


def get_cache_directory() -> Path:
    """Return the user's cache directory, which the variable FIRESIM_CACHE_DIR overrides."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("FIRESIM_CACHE_DIR") or user_cache_path("firesim"))


def validate_output_paths(
    *paths: PathLike | None,
    suffixes: Collection[str] | None = None,
    inputs: Iterable[PathLike | None] = (),
    force: bool = False,
) -> None:
    """Check, before a job runs, that its output files can be written and would destroy nothing.

    An existing file may be replaced only if it is empty, or if `open_atomic` wrote it as replaceable and it
    has not been modified since.

    Parameters
    ----------
    *paths
        The output files. None is skipped.
    suffixes
        The accepted suffixes, in lower case. By default any is accepted.
    inputs
        The files and data set directories that the job reads.
    force
        Allow any existing file to be replaced.
    """
    candidates = (path for given in filter(None, inputs) for path in (given, Path(given, "manifest.json")))
    input_paths = [path for path in candidates if os.path.isfile(path)]
    resolved_paths: set[Path] = set()
    for path in map(Path, filter(None, paths)):
        if suffixes is not None and path.suffix.lower() not in suffixes:
            raise InputError(f"{path}: the name must end in one of {', '.join(suffixes)}")
        # Windows would write "a:b.csv" to a hidden stream of the file "a", and "NUL" to a device.
        if sys.platform == "win32" and os.path.isreserved(path):
            raise InputError(f"{path}: Windows reserves this name, or a character in it")
        resolved_path = path.resolve()
        if resolved_path in resolved_paths:
            raise InputError(f"{path} is named for two outputs. Choose another name for one")
        resolved_paths.add(resolved_path)
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a directory or a device, but the output must be a regular file")
        ancestor = next(filter(Path.exists, resolved_path.parents), Path(resolved_path.anchor))
        if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
            raise InputError(f"cannot write {path}: {ancestor} is not a writable directory")
        if sys.platform == "win32" and path.exists():
            _validate_not_in_use(path)
        if force or not path.exists():
            continue
        remedy = "Choose another name, or pass --force (force=True in Python)"
        if any(map(path.samefile, input_paths)):
            raise InputError(f"writing {path} would overwrite an input. {remedy}")
        if path.stat().st_size and not _is_replaceable(resolved_path):
            raise InputError(
                f"{path} exists, and is an answer key, part of a data set, or a file that firesim did not "
                f"write or that was edited since. {remedy}"
            )


@contextmanager
def open_atomic(path: PathLike, *, replaceable: bool = True) -> Iterator[BinaryIO]:
    """Open a binary file that appears at `path` only when complete. A failure leaves an older file intact.

    Parameters
    ----------
    path
        The destination. Missing directories are created, and a symbolic link is followed.
    replaceable
        Whether `validate_output_paths` lets a later job replace the file without `force`. Pass False for
        answer keys, the parts of a data set and cache entries.
    """
    destination = Path(path).resolve()
    temporary_path = destination.with_name(f"{TEMPORARY_PREFIX}{os.urandom(8).hex()}.tmp")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(destination, temporary_path)
        temporary_path.replace(destination)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()
    if replaceable:
        # Without a writable cache the file merely counts as the user's own, which is the safe side.
        with suppress(OSError):
            record_path = _get_record_path(destination)
            record_path.parent.mkdir(parents=True, exist_ok=True)
            record_path.write_bytes(_get_signature(destination))


def write_text(path: PathLike, text: str, *, replaceable: bool = True) -> None:
    """Write `text` as UTF-8 through `open_atomic`."""
    with open_atomic(path, replaceable=replaceable) as file:
        file.write(text.encode())


def to_json_value(value: Any) -> Any:
    """Convert NumPy types to built-in ones, and NaN and infinity to None, recursively."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_json(document: Any) -> str:
    """Serialize `document` as indented, standard-conforming JSON."""
    return json.dumps(to_json_value(document), indent=2, ensure_ascii=False)


def _validate_not_in_use(path: Path) -> None:
    """Windows cannot replace a file that is read-only, or that a program such as Excel holds open."""
    try:
        path.open("r+b").close()
    except PermissionError:
        raise InputError(f"cannot replace {path}: it is read-only, or open in another program") from None


def _get_record_path(resolved_path: Path) -> Path:
    # The record is kept outside the file because formats such as CSV have no field for their writer.
    return get_cache_directory() / "outputs" / sha256(os.fsencode(resolved_path)).hexdigest()


def _get_signature(path: Path) -> bytes:
    status = path.stat()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}".encode()


def _is_replaceable(resolved_path: Path) -> bool:
    try:
        return _get_record_path(resolved_path).read_bytes() == _get_signature(resolved_path)
    except OSError:
        return False
