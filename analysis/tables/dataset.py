"""The reader of data sets: a directory with `manifest.json`, and `TABLE/START-STOP.parquet` for each chunk.

Every command reads a data set through this module, so that all of them see the same rows.
"""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import batched, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from analysis.errors import InputError, format_unknown_name

if TYPE_CHECKING:
    import pandas as pd

type Manifest = dict[str, Any]
# For each range of trial indices, the path or the contents of its file in each table.
type ChunkFiles = Mapping[range, Mapping[str, Path | bytes]]

FORMAT_NAME = "firesim-data-set"
FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
VIEWS = ("all", "successes")
ARROW_TYPES = {
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "str": pa.string(),
    "ordered": pa.dictionary(pa.int64(), pa.string(), ordered=True),
}
MAX_ITEMS_SHOWN = 3

_CHUNK_NAME = re.compile(r"([0-9]{9})-([0-9]{9})\.parquet")
_MANIFEST_STRUCTURE = {
    "finished": bool,
    "trials": int,
    "seed": int,
    "design": {"kind": str, "vary": dict, "table": list, "common_seeds": bool},
    "versions": {"simulator": str},
    "scenario": {"name": str},
    "files": dict,
    "dictionary": {"trials": list, "errors": list},
}
_COLUMN_STRUCTURE = {"name": str, "kind": str, "unit": str, "meaning": str, "dtype": str, "levels": list}


class TrialErrorWarning(UserWarning):
    """Some trials raised an exception, and have no rows outside the table `errors`."""


class Dataset:
    """The tables of a sweep, in a directory or in memory. Each table is read on first access.

    Attributes
    ----------
    manifest : dict
        The contents of `manifest.json`.
    path : Path or None
        The directory, or None for a data set in memory.
    trial_count : int
        The number of stored trials, including those that raised.
    finished : bool
        Whether every trial of the design is stored.
    """

    def __init__(self, manifest: Manifest, chunks: ChunkFiles, path: Path | None = None) -> None:
        self.manifest = manifest
        self.path = path
        self.chunks = dict(sorted(chunks.items(), key=lambda item: item[0].start))
        self.trial_count = sum(map(len, chunks))
        self.finished = manifest["finished"] and self.trial_count == manifest["trials"]

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row for each trial that did not raise."""
        return self.table("trials")

    @cached_property
    def events(self) -> pd.DataFrame:
        """One row for each failure, attempt, recovery or event in the world."""
        return self.table("events")

    @cached_property
    def snapshots(self) -> pd.DataFrame:
        """One row for each recovery."""
        return self.table("snapshots")

    @cached_property
    def series(self) -> pd.DataFrame:
        """One row for each trial and time step. Only a scenario that samples its state has this table."""
        return self.table("series")

    @cached_property
    def errors(self) -> pd.DataFrame:
        """One row for each trial that raised."""
        return self.table("errors")

    @property
    def dictionary(self) -> pd.DataFrame:
        """One row for each column of each table, with its kind, unit, meaning and type."""
        import pandas as pd

        tables = self.manifest["dictionary"].items()
        return pd.DataFrame([{"table": table, **column} for table, columns in tables for column in columns])

    @property
    def varied(self) -> list[str]:
        """The names of the variables and settings that the design varies."""
        design = self.manifest["design"]
        return sorted({name for row in design["table"] or [design["vary"]] for name in row})

    def table(self, name: str, view: str = "all", columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Read one table.

        Parameters
        ----------
        name
            A table in the manifest's dictionary, such as `trials` or `events`.
        view
            `all`, or `successes` for the rows of the trials that succeeded.
        columns
            The columns to read. By default all.
        """
        pieces = [self.get_schema(name, columns).empty_table(), *self.pieces(name, view, columns)]
        frame = pa.concat_tables(pieces).to_pandas(use_threads=False)
        del pieces
        pa.default_memory_pool().release_unused()
        for column, levels in self.get_levels(name).items():
            if column in frame:
                frame[column] = frame[column].cat.set_categories(levels, ordered=True)
        return frame

    def pieces(
        self, name: str, view: str = "all", columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """Yield a table that is larger than memory as one Arrow table for each chunk. See `table`."""
        if view not in VIEWS:
            raise InputError(format_unknown_name("view", view, VIEWS))
        schema = self.get_schema(name, columns)
        read_schema = self.get_schema(name, list(dict.fromkeys(["trial", *schema.names])))
        for chunk, files in self.chunks.items():
            if name not in files:
                continue
            piece = self._read_chunk(chunk, name, read_schema)
            if view == "successes":
                import pyarrow.compute as pc

                outcomes = self._read_chunk(chunk, "trials", self.get_schema("trials", ["trial", "success"]))
                successes = outcomes["trial"].filter(outcomes["success"]).combine_chunks()
                piece = piece.filter(pc.is_in(piece["trial"], successes))
            yield piece.select(schema.names)

    def get_schema(self, name: str, columns: Sequence[str] | None = None) -> pa.Schema:
        """Return the Arrow schema of the table `name`, or of some of its `columns`."""
        dictionary = self.manifest["dictionary"]
        if name not in dictionary:
            raise InputError(format_unknown_name("table", name, dictionary))
        types = {column["name"]: ARROW_TYPES[column["dtype"]] for column in dictionary[name]}
        for column in columns or ():
            if column not in types:
                raise InputError(format_unknown_name("column", column, types))
        return pa.schema([(column, types[column]) for column in columns or types])

    def get_levels(self, name: str) -> dict[str, list[str]]:
        """Return the levels of each ordered column of the table `name`."""
        columns = self.manifest["dictionary"][name]
        return {column["name"]: column["levels"] for column in columns if column["dtype"] == "ordered"}

    def get_summary(self) -> dict[str, Any]:
        """Return the design, the counts of trials, successes and errors, and the first errors."""
        successes = self.pieces("trials", columns=["success"])
        first_errors: list[dict[str, Any]] = []
        for piece in self.pieces("errors"):
            first_errors += piece.slice(0, MAX_ITEMS_SHOWN - len(first_errors)).to_pylist()
            if len(first_errors) == MAX_ITEMS_SHOWN:
                break
        return {
            "path": self.path and str(self.path),
            "scenario": self.manifest["scenario"]["name"],
            "design": self.manifest["design"]["kind"],
            "varied": self.varied,
            "seed": self.manifest["seed"],
            "finished": self.finished,
            "trials": self.trial_count,
            "successes": sum(piece["success"].to_pylist().count(True) for piece in successes),
            "errors": sum(self._error_counts.values()),
            "first_errors": first_errors,
        }

    def warn_of_absent_trials(self) -> None:
        """Warn if trials of the design are missing, or raised and so have no rows."""
        source = self.path or "the data set"
        if gaps := find_missing_ranges(self.chunks, self.manifest["trials"]):
            missing = _format_items([f"{gap[0]} to {gap[-1]}" for gap in gaps])
            warnings.warn(
                f"{source} is unfinished: it has {self.trial_count:,} of {self.manifest['trials']:,} trials, "
                f"and lacks the chunks of trials {missing}. Run its sweep again to finish it",
                stacklevel=3,
            )
        if error_count := sum(self._error_counts.values()):
            warnings.warn(
                f"{source}: {error_count:,} of {self.trial_count:,} trials raised an error. They are in the "
                "table `errors`, and in no other",
                TrialErrorWarning,
                stacklevel=3,
            )

    def __repr__(self) -> str:
        total = "" if self.finished else f" of {self.manifest['trials']:,} (unfinished)"
        scenario = self.manifest["scenario"]["name"]
        return f"<Dataset: {self.trial_count:,}{total} trials of {scenario}, in {self.path or 'memory'}>"

    @cached_property
    def _error_counts(self) -> dict[range, int]:
        schema = self.get_schema("errors", ["trial"])
        chunks = [chunk for chunk, files in self.chunks.items() if "errors" in files]
        return {chunk: len(self._read_chunk(chunk, "errors", schema)) for chunk in chunks}

    def _read_chunk(self, chunk: range, name: str, schema: pa.Schema) -> pa.Table:
        """Read one file, and verify that it holds the trials that its name says."""
        file = self.chunks[chunk][name]
        try:
            source = pa.BufferReader(file) if isinstance(file, bytes) else file
            with pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True) as parquet:
                piece = parquet.read(schema.names, use_threads=False).select(schema.names)
            piece = piece if piece.schema == schema else piece.cast(schema)
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            raise _build_damage_error(file, " ".join(str(error).split())) from None
        indices = piece["trial"]
        if len(piece) and not (indices[0].as_py() in chunk and indices[-1].as_py() in chunk):
            raise _build_damage_error(file, f"it holds trials outside {chunk[0]} to {chunk[-1]}")
        if name == "trials" and len(piece) != (expected := len(chunk) - self._error_counts.get(chunk, 0)):
            cause = f"it has {len(piece):,} rows, but its name and the table `errors` imply {expected:,}"
            raise _build_damage_error(file, cause)
        return piece


def open_dataset(path: str | Path) -> Dataset:
    """Open the directory that a sweep wrote.

    Missing chunks, trials that raised and stray files are reported as warnings. A damaged file raises
    `InputError` when its table is read.

    Parameters
    ----------
    path
        The directory, which holds `manifest.json`.
    """
    directory = Path(path).expanduser()
    manifest = read_manifest(directory)
    data = Dataset(manifest, find_complete_chunks(directory, manifest), directory)
    stray_paths = [
        f"{table}/{file.name}"
        for table in manifest["dictionary"]
        for file in sorted((directory / table).glob("[!._]*"))
        if not _parse_chunk_name(file.name)
    ]
    if stray_paths:
        message = (
            f"{directory}: ignoring files that are no part of the data set: {_format_items(stray_paths)}"
        )
        warnings.warn(message, stacklevel=2)
    data.warn_of_absent_trials()
    return data


def read_manifest(directory: Path) -> Manifest:
    """Read and validate the manifest of the data set in `directory`."""
    path = directory / MANIFEST_NAME
    if not path.is_file():
        cause = f"it has no {MANIFEST_NAME}" if directory.is_dir() else "there is no such directory"
        raise InputError(f"{directory} is not a data set: {cause}")
    try:
        manifest = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: it is not valid JSON ({error})") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT_NAME:
        raise InputError(f"{directory} is not a data set: its {MANIFEST_NAME} belongs to another program")
    if manifest.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{directory} has format version {manifest.get('format_version')}, but this firesim reads "
            f"versions up to {FORMAT_VERSION}. Upgrade firesim"
        )
    if key := next(_find_invalid_manifest_keys(manifest), None):
        raise InputError(f"{path} is damaged: {key} is missing or invalid")
    return manifest


def get_chunk_path(directory: Path, table: str, chunk: range) -> Path:
    """Return the path of the file that holds the rows of `table` for the trial indices in `chunk`."""
    return directory / table / f"{chunk.start:09}-{chunk.stop:09}.parquet"


def list_chunks(directory: Path, table: str) -> set[range]:
    """List the chunks that have a file in `table`."""
    return {
        chunk for path in (directory / table).glob("*.parquet") if (chunk := _parse_chunk_name(path.name))
    }


def find_complete_chunks(directory: Path, manifest: Manifest) -> ChunkFiles:
    """Find the chunks that have a file in every table. Only a chunk with errors has one in `errors`."""
    stored = {table: list_chunks(directory, table) for table in manifest["dictionary"]}
    complete = set.intersection(*(chunks for table, chunks in stored.items() if table != "errors"))
    ordered = sorted(complete, key=lambda chunk: chunk.start)
    remedy = "Were two data sets copied into one directory?"
    for pair in pairwise(ordered):
        if pair[0].stop > pair[1].start:
            first, second = (get_chunk_path(directory, "trials", chunk) for chunk in pair)
            raise InputError(f"{first} and {second.name} hold the same trials. {remedy}")
    if ordered and ordered[-1].stop > manifest["trials"]:
        path = get_chunk_path(directory, "trials", ordered[-1])
        raise InputError(f"{path} lies beyond the manifest's {manifest['trials']:,} trials. {remedy}")
    # Absolute, since the tables are read later and the working directory may have changed by then.
    root = directory.absolute()
    return {
        chunk: {table: get_chunk_path(root, table, chunk) for table in stored if chunk in stored[table]}
        for chunk in ordered
    }


def find_missing_ranges(chunks: Iterable[range], trial_count: int) -> list[range]:
    """Find the ranges of indices below `trial_count` that the ascending `chunks` do not cover."""
    bounds = [0, *(bound for chunk in chunks for bound in (chunk.start, chunk.stop)), trial_count]
    return [range(start, stop) for start, stop in batched(bounds, 2, strict=True) if start < stop]


def _parse_chunk_name(name: str) -> range | None:
    match = _CHUNK_NAME.fullmatch(name)
    return range(int(match[1]), int(match[2])) if match else None


def _find_invalid_manifest_keys(manifest: Manifest) -> Iterator[str]:
    """Yield the dotted keys that are invalid. Only the first is reliable, as later checks assume earlier."""
    yield from _find_invalid_keys(manifest, _MANIFEST_STRUCTURE, "")
    if not all(isinstance(row, dict) for row in manifest["design"]["table"]):
        yield "design.table"
    for table, columns in manifest["dictionary"].items():
        key = f"dictionary.{table}"
        # A table's name is also that of a directory, which must not lie outside the data set.
        if not (table.isidentifier() and isinstance(columns, list) and columns):
            yield key
        for index, column in enumerate(columns):
            yield from _find_invalid_keys(column, _COLUMN_STRUCTURE, f"{key}.{index}")
            if column["dtype"] not in ARROW_TYPES:
                yield f"{key}.{index}.dtype"


def _find_invalid_keys(value: Any, structure: Any, key: str) -> Iterator[str]:
    if not isinstance(value, dict if isinstance(structure, dict) else structure):
        yield key.removeprefix(".")
    elif isinstance(structure, dict):
        for name, item_structure in structure.items():
            yield from _find_invalid_keys(value.get(name), item_structure, f"{key}.{name}")


def _build_damage_error(file: Path | bytes, cause: str) -> InputError:
    return InputError(f"{file!s:.500} is damaged or unreadable: {cause}. Delete it and run the sweep again")


def _format_items(items: Sequence[str]) -> str:
    hidden_count = len(items) - MAX_ITEMS_SHOWN
    return ", ".join(items[:MAX_ITEMS_SHOWN]) + (f" and {hidden_count:,} more" if hidden_count > 0 else "")
