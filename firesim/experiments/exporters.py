"""The writer of single tables as CSV, TSV, Excel or Parquet, from a data set or from a DataFrame."""

import codecs
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from tempfile import gettempdir
from typing import TYPE_CHECKING, Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from analysis.errors import InputError
from analysis.files import PathLike, open_atomic, validate_output_paths
from analysis.progress import Progress
from analysis.tables.dataset import Dataset, open_dataset

if TYPE_CHECKING:
    import pandas as pd

type Levels = Mapping[str, Sequence[str]]

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
BATCH_ROWS = 50_000
MAX_EXCEL_ROWS = 1_048_575
MAX_EXCEL_COLUMNS = 16_384
MAX_EXCEL_TEXT_LENGTH = 32_767
EXCEL_COLUMN_WIDTH = 18

_FORMULA_PATTERN = r"^([=+@\t\r-])"


def export(
    data: Dataset | str | Path,
    out: str | Path,
    table: str = "trials",
    view: str = "all",
    progress: Progress | None = None,
    *,
    force: bool = False,
) -> int:
    """Write one table of a data set as one file, and return its number of rows.

    Parameters
    ----------
    data
        A data set, or its directory.
    out
        The file to write. Its suffix selects the format: `.csv`, `.tsv`, `.xlsx` or `.parquet`.
    table
        The name of the table.
    view
        `all`, or `successes` for the rows of the trials that succeeded.
    progress
        Called with the number of rows written and the total.
    force
        Replace `out` even if firesim did not write it, or it has been edited since.
    """
    data = data if isinstance(data, Dataset) else open_dataset(data)
    path, schema = Path(out).expanduser(), data.get_schema(table)
    table_directories = [(data.path / name).resolve() for name in data.manifest["dictionary"] if data.path]
    if path.resolve().parent in table_directories:
        raise InputError(f"{path} would be among the data set's own files. Choose another directory")
    validate_output_paths(path, suffixes=TABLE_SUFFIXES, force=force)
    text_names = [field.name for field in schema if _is_text(field.type) and _is_delimited(path)]
    row_count, is_ascii = 0, True
    for piece in data.pieces(table, view, ["trial", *text_names]):
        row_count += len(piece)
        is_ascii = is_ascii and _is_ascii(piece)

    def generate_batches() -> Iterator[pa.Table]:
        pieces, pending_count, done_count = [schema.empty_table()], 0, 0
        for piece in data.pieces(table, view):
            if pending_count >= BATCH_ROWS:
                yield pa.concat_tables(pieces).combine_chunks()
                pieces, pending_count = [], 0
            pieces.append(piece)
            pending_count += len(piece)
            done_count += len(piece)
            if progress:
                progress(done_count, row_count)
        yield pa.concat_tables(pieces).combine_chunks()

    _write_batches(generate_batches(), path, table, row_count, data.get_levels(table), is_ascii)
    return row_count


def write_table(frame: pd.DataFrame, path: PathLike, *, replaceable: bool = True) -> None:
    """Write a DataFrame atomically and without its index, in the same way as `export`.

    Parameters
    ----------
    frame
        The table. The values in each column must have one type.
    path
        The file, whose suffix is one of TABLE_SUFFIXES. Pass it to `validate_output_paths` before the job.
    replaceable
        Whether a later job may replace the file without `force`.
    """
    validate_output_paths(path, suffixes=TABLE_SUFFIXES, force=True)
    table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    levels = {
        str(name): list(map(str, column.cat.categories))
        for name, column in frame.items()
        if getattr(column.dtype, "ordered", False)
    }
    _write_batches(iter([table]), Path(path), "data", len(table), levels, _is_ascii(table), replaceable)


def _write_batches(
    batches: Iterator[pa.Table],
    path: Path,
    name: str,
    row_count: int,
    levels: Levels,
    is_ascii: bool,
    replaceable: bool = True,
) -> None:
    """Write at least one batch. `is_ascii` is whether all their text values are."""
    suffix = path.suffix.lower()
    if suffix != ".parquet":
        batches = (_expand_categories(batch, levels) for batch in batches)
    first_batch = next(batches)
    names, batches = first_batch.column_names, chain([first_batch], batches)
    if suffix == ".xlsx" and (row_count > MAX_EXCEL_ROWS or len(names) > MAX_EXCEL_COLUMNS):
        raise InputError(
            f"{path}: a sheet holds {MAX_EXCEL_ROWS:,} rows and {MAX_EXCEL_COLUMNS:,} columns, but the table "
            f"has {row_count:,} and {len(names):,}. Use .csv or .parquet"
        )
    with open_atomic(path, replaceable=replaceable) as file:
        if suffix == ".parquet":
            with pq.ParquetWriter(file, first_batch.schema) as writer:
                for batch in batches:
                    writer.write_table(batch)
        elif suffix == ".xlsx":
            _write_workbook(file, pa.concat_tables(batches), name)
        else:
            # Excel needs the byte order mark to read UTF-8, but some programs misread it, so ASCII has none.
            if not (is_ascii and all(map(str.isascii, chain(names, *levels.values())))):
                file.write(codecs.BOM_UTF8)
            _write_delimited(file, batches, "," if suffix == ".csv" else "\t")


def _is_delimited(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")


def _is_text(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_string(data_type) or pa.types.is_large_string(data_type))


def _is_ascii(table: pa.Table) -> bool:
    texts = (column for column in _expand_categories(table, {}).columns if _is_text(column.type))
    return all(pc.all(pc.string_is_ascii(column), min_count=0).as_py() for column in texts)


def _expand_categories(batch: pa.Table, levels: Levels) -> pa.Table:
    """Decode categorical columns. Text has no order, so an ordered X is followed by its rank, `X_order`."""
    columns = {}
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        columns[name] = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        if name in levels and _is_text(columns[name].type):
            columns[f"{name}_order"] = pc.index_in(columns[name], pa.array(levels[name], columns[name].type))
    return pa.table(columns)


def _write_delimited(file: BinaryIO, batches: Iterable[pa.Table], delimiter: str) -> None:
    from pyarrow import csv

    for index, batch in enumerate(batches):
        columns = [_escape_formulas(column) if _is_text(column.type) else column for column in batch.columns]
        escaped = pa.table(columns, names=_escape_formulas(pa.array(batch.column_names)).to_pylist())
        csv.write_csv(escaped, file, csv.WriteOptions(include_header=index == 0, delimiter=delimiter))


def _escape_formulas(text: pa.Array) -> pa.Array:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    return pc.replace_substring_regex(text, _FORMULA_PATTERN, r"'\1")


def _write_workbook(file: BinaryIO, table: pa.Table, sheet_name: str) -> None:
    """Write a workbook of one sheet, in which text stays text and a seed keeps every digit."""
    from xlsxturbo import df_to_xlsx

    for name, column in zip(table.column_names, table.columns, strict=True):
        length = pc.max(pc.utf8_length(column)).as_py() if _is_text(column.type) else None
        if (length := max(length or 0, len(name))) > MAX_EXCEL_TEXT_LENGTH:
            raise InputError(
                f"an Excel cell holds {MAX_EXCEL_TEXT_LENGTH:,} characters, but one in the column "
                f"{name[:40]!r} has {length:,}. Use .csv or .parquet"
            )
    frame = table.to_pandas()
    for name, values in frame.select_dtypes("floating").items():
        # Excel has no infinity, and an empty cell would read back as a missing value.
        if (is_infinite := values.abs() == math.inf).any():
            frame[name] = values.astype(object).mask(is_infinite, values[is_infinite].astype(str))
    # Excel would otherwise round a seed when it saves the sheet as CSV. A key with * would be a pattern.
    integer_formats: dict[str, Any] = {
        field.name: {"num_format": "0"}
        for field in table.schema
        if pa.types.is_integer(field.type) and "*" not in field.name
    }
    try:
        df_to_xlsx(
            frame,
            file,
            sheet_name[:31],
            freeze_panes=True,
            column_widths=dict.fromkeys(range(table.num_columns), EXCEL_COLUMN_WIDTH),
            column_formats=integer_formats,
            constant_memory=True,
        )
    except BaseException as error:
        # Rust panics if it cannot write its temporary file, and that exception's class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        raise OSError(f"cannot write the workbook's temporary file in {gettempdir()}: {error}") from None
