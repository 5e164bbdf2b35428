"""The writer of data sets: rows to Parquet, and chunks to a directory that survives any interruption."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from analysis.errors import InputError
from analysis.files import TEMPORARY_PREFIX, open_atomic, write_text
from analysis.tables.dataset import (
    ARROW_TYPES,
    MANIFEST_NAME,
    Manifest,
    find_complete_chunks,
    find_missing_ranges,
    get_chunk_path,
    list_chunks,
    read_manifest,
)
from analysis.tables.dataset import Dataset as Dataset
from analysis.tables.dataset import open_dataset as open_dataset

LOCK_NAME = ".lock"
FORCE_REMEDY = "Choose another directory, or pass --force (force=True in Python)"

_IGNORED_NAMES = (LOCK_NAME, ".DS_Store", "Thumbs.db", "desktop.ini")
_NUMPY_TYPES = {"int": np.int64, "float": np.float64, "bool": np.bool_}


class DatasetWriter:
    """Adds chunks to a locked directory. `missing_ranges` are the trial indices that are still to run."""

    def __init__(self, directory: Path, manifest: Manifest, stored: Dataset | None) -> None:
        self._directory = directory
        self.manifest = manifest
        complete_chunks = stored.chunks if stored else {}
        self.missing_ranges = find_missing_ranges(complete_chunks, manifest["trials"])
        if stored:
            self.manifest = stored.manifest | {"trials": manifest["trials"]}
            all_versions = [self.manifest["versions"], *self.manifest.get("later_versions", [])]
            if self.missing_ranges and manifest["versions"] not in all_versions:
                self.manifest["later_versions"] = [*all_versions[1:], manifest["versions"]]
        # An interrupted write leaves a temporary file, or a chunk that lacks some of its tables.
        for table in self.manifest["dictionary"]:
            _delete_chunks(directory, table, kept_chunks=complete_chunks)
            for path in (directory / table).glob(f"{TEMPORARY_PREFIX}*.tmp"):
                path.unlink()
        if self.missing_ranges or not stored or stored.manifest != self.manifest:
            self._write_manifest(finished=False)

    def add_chunk(self, chunk: range, files: Mapping[str, bytes]) -> None:
        """Write the Parquet `files` of `chunk`, by table."""
        # `trials` is last, so that no reader finds a trial whose other rows are missing.
        for table in sorted(files, key=lambda table: table == "trials"):
            with open_atomic(get_chunk_path(self._directory, table, chunk), replaceable=False) as file:
                file.write(files[table])

    def mark_finished(self) -> None:
        """Record in the manifest that every trial is stored."""
        if not self.manifest["finished"]:
            self._write_manifest(finished=True)

    def _write_manifest(self, finished: bool) -> None:
        self.manifest = self.manifest | {"finished": finished}
        text = json.dumps(self.manifest, indent=1)
        write_text(self._directory / MANIFEST_NAME, f"{text}\n", replaceable=False)


@contextmanager
def open_writer(
    directory: Path, manifest: Manifest, select_chunks: Callable[[Dataset], list[range]], force: bool = False
) -> Iterator[DatasetWriter]:
    """Lock `directory`, and start the data set that `manifest` describes or resume the one that is there.

    Parameters
    ----------
    directory
        The data set's directory, which is created if necessary.
    manifest
        The manifest of the requested sweep.
    select_chunks
        Returns the chunks of the stored data set to keep, or raises `InputError` if it cannot be resumed.
    force
        Replace a data set that cannot be resumed, and accept a directory that holds other files.
    """
    from filelock import FileLock, Timeout

    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file, but a data set needs a directory")
    if not force:
        _validate_directory_contents(directory)
    directory.mkdir(parents=True, exist_ok=True)
    # The operating system releases this lock when its process ends, so a kill leaves no stale lock.
    try:
        lock = FileLock(directory / LOCK_NAME).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another sweep is writing to {directory}. Wait for it, or choose another directory"
        ) from None
    with lock:
        yield DatasetWriter(directory, manifest, _open_resumable_dataset(directory, select_chunks, force))


def encode_parquet(columns: Sequence[Mapping[str, Any]], rows: Sequence[tuple[Any, ...]]) -> bytes:
    """Encode `rows` with the types that the dictionary entries `columns` declare, never inferred ones."""
    arrays = {}
    for column, values in zip(columns, zip(*rows, strict=True) if rows else [()] * len(columns), strict=True):
        try:
            arrays[column["name"]] = _build_array(column["dtype"], values, column["levels"])
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the column {column['name']} is declared {column['dtype']}: {error}") from None
    sink = pa.BufferOutputStream()
    table = pa.Table.from_arrays(list(arrays.values()), names=list(arrays))
    pq.write_table(table, sink, write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def _validate_directory_contents(directory: Path) -> None:
    names = sorted(
        path.name
        for path in directory.glob("*")
        if path.name not in _IGNORED_NAMES and not path.name.startswith(TEMPORARY_PREFIX)
    )
    if MANIFEST_NAME in names:
        read_manifest(directory)
    elif names:
        raise InputError(f"{directory} is not a data set, and holds {names[0]}. {FORCE_REMEDY}")


def _open_resumable_dataset(
    directory: Path, select_chunks: Callable[[Dataset], list[range]], force: bool
) -> Dataset | None:
    """Open the stored data set, or return None if there is none or `force` has deleted its chunks."""
    if not (directory / MANIFEST_NAME).exists():
        return None
    manifest = None
    try:
        manifest = read_manifest(directory)
        stored = Dataset(manifest, find_complete_chunks(directory, manifest), directory)
        kept_chunks = {chunk: stored.chunks[chunk] for chunk in select_chunks(stored)}
    except InputError:
        if not force:
            raise
        for table in manifest["dictionary"] if manifest else ():
            _delete_chunks(directory, table)
        return None
    return Dataset(manifest, kept_chunks, directory)


def _delete_chunks(directory: Path, table: str, kept_chunks: Iterable[range] = ()) -> None:
    for chunk in list_chunks(directory, table).difference(kept_chunks):
        get_chunk_path(directory, table, chunk).unlink()


def _build_array(dtype: str, values: Sequence[Any], levels: Sequence[str] = ()) -> pa.Array:
    """Build from buffers, because `pyarrow.array` imports pandas: a quarter of a worker's start-up."""
    if dtype == "ordered":
        codes = _build_array("int", [None if value is None else levels.index(value) for value in values])
        return pa.DictionaryArray.from_arrays(codes, _build_array("str", levels), ordered=True)
    if dtype == "str":
        texts = [b"" if value is None else str(value).encode(errors="replace") for value in values]
        buffers = [np.cumsum([0, *map(len, texts)], dtype=np.int32), b"".join(texts)]
    else:
        filled = [0 if value is None else value for value in values]
        numbers: np.ndarray = np.fromiter(filled, _NUMPY_TYPES[dtype])
        if dtype != "float" and numbers.tolist() != filled:
            value = next(old for old, new in zip(filled, numbers.tolist(), strict=True) if old != new)
            raise ValueError(f"conversion to that type would change the value {value!r}")
        buffers = [_pack_bits(numbers) if dtype == "bool" else numbers]
    validity = _pack_bits(np.array([value is not None for value in values], bool))
    return pa.Array.from_buffers(ARROW_TYPES[dtype], len(values), [*map(pa.py_buffer, [validity, *buffers])])


def _pack_bits(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little")
