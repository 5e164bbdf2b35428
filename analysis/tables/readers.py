"""`read_table`, and the reader of each file format."""

import re
import zipfile
from collections.abc import Collection
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from analysis.errors import InputError, build_missing_extra_error
from analysis.tables import csv_parser, layout, type_inference
from analysis.tables.conversion import (
    MissingCodes,
    ReadOptions,
    build_table,
    mask_missing_codes,
    merge_order_columns,
    parse_missing_codes,
    parse_row_numbers,
    screen_typed_table,
    take_head,
)
from analysis.tables.layout import Grid
from analysis.tables.names import format_names, normalize_name
from analysis.tables.text import resolve_encoding
from analysis.tables.validation import SAMPLE_SIZE_ATTRIBUTE, VALUE_LABELS_ATTRIBUTE
from analysis.validation import validate_choice, validate_integer

PARQUET_SIGNATURE = b"PAR1"
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SPSS_SIGNATURES = (b"$FL2", b"$FL3")
# Stata 13 and later write a tag. Earlier versions write their format number, byte order and file type.
STATA_SIGNATURE = re.compile(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01")
XES_START = re.compile(r"\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*<log[\s>]", re.DOTALL)
MARKUP_START = re.compile(r'(?i)\s*(<\?xml|<!doctype|<html|<table|\[?\s*\{\s*")')
TETRAD_START = re.compile(r"(?i)\s*(?:/covariance\s+)?(\d+)[ \t,;]*[\r\n]")

HEAD_BYTES = 1 << 21
MAX_UNPACKED_WORKBOOK_MB = 300


class _SharedDict(dict[Any, Any]):
    """A value of `DataFrame.attrs` that is not copied. pandas would copy it on each access to a column."""

    def __deepcopy__(self, _memo: object) -> _SharedDict:
        return self


def read_table(
    path: str | Path,
    *,
    table: str = "trials",
    text_columns: Collection[str] | bool = (),
    na_values: MissingCodes = (),
    encoding: str | None = None,
    sheet: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    skip_rows: str | Collection[int] = (),
    trust_values: bool = False,
) -> pd.DataFrame:
    """Read a file, or one table of a data set, as a DataFrame.

    Parameters
    ----------
    path
        A data set directory, or a delimited text, workbook, Parquet, Stata, SPSS, XES or Tetrad covariance
        file. The content decides the format. `BOOK.xlsx#SHEET` is short for `sheet="SHEET"`.
    table
        The table of a data set, which is also the default sheet of a workbook.
    text_columns
        The columns that stay text, so that `NA` and `007` are labels. True means all.
    na_values
        Further codes for a missing value: a list, a comma-separated string, or a dict by column.
        `"age=99"` applies to the column `age` only.
    encoding
        The encoding of a text file. By default UTF-8, UTF-16, UTF-32 or Windows-1252 is detected.
    sheet
        The sheet of a workbook.
    delimiter
        One character, "tab" or "space". By default it is detected.
    decimal
        The decimal mark, "." or ",". By default it is inferred from the numbers.
    header_row
        The number of the row that holds the column names, counting from 1. By default it is detected.
    skip_rows
        The numbers of rows to leave out, counted as `header_row` is.
    trust_values
        Read suspected totals, comments and missing-value codes as data.

    Returns
    -------
    pandas.DataFrame
        The table. An unnamed first column becomes its index.

    Raises
    ------
    InputError
        If the file is damaged or ambiguous. The message names the option that resolves it.
    """
    source = Path(path).expanduser()
    if not source.exists() and "#" in source.name:
        file_name, _, named_sheet = source.name.rpartition("#")
        source, sheet = source.parent / file_name, sheet or named_sheet
    options = ReadOptions(
        table,
        [text_columns] if isinstance(text_columns, str) else text_columns,
        parse_missing_codes(na_values),
        encoding,
        sheet,
        delimiter,
        decimal and validate_choice("decimal", decimal, [".", ","]),
        None if header_row is None else validate_integer("header_row", header_row, 1),
        parse_row_numbers(skip_rows),
        trust_values,
    )
    if source.is_dir():
        from analysis.tables.dataset import open_dataset

        return mask_missing_codes(open_dataset(source).table(table), options)
    try:
        return merge_order_columns(_read_file(source, options))
    except (InputError, pa.ArrowException) as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error


def _read_file(path: Path, options: ReadOptions) -> pd.DataFrame:
    if path.exists() and not path.is_file():
        raise InputError("this is a pipe or a device. Save the table as a file first")
    # Python's own `open` gives the clearest error for a file that is missing or unreadable.
    with path.open("rb") as file:
        signature = file.read(16)
    if not signature:
        raise InputError("the file is empty")
    if signature.startswith(WORKBOOK_SIGNATURES):
        return build_table(_read_workbook(path, options), options)
    if options.sheet is not None:
        raise InputError(f"sheet={options.sheet!r} was given, but this is not a workbook")
    if signature.startswith(PARQUET_SIGNATURE):
        return screen_typed_table(_read_parquet(path), options)
    if signature.startswith(SPSS_SIGNATURES) or STATA_SIGNATURE.match(signature):
        return screen_typed_table(_read_stata_or_spss(path, signature, options), options)

    with csv_parser.open_binary(path) as stream:
        content = stream.read(HEAD_BYTES)
    encoding = resolve_encoding(content, options.encoding)
    head = content.decode(encoding, errors="replace").removeprefix("\ufeff")
    if XES_START.match(head[:10_000]):
        return mask_missing_codes(_read_xes(path), options)
    if MARKUP_START.match(head):
        raise InputError("this is JSON, XML or HTML. Save the table as CSV, Parquet or a workbook")
    if TETRAD_START.match(head) and (matrix := _read_tetrad_covariance(path, encoding)) is not None:
        return matrix
    return build_table(_read_delimited(path, head, encoding, options), options)


def _read_delimited(path: Path, head: str, encoding: str, options: ReadOptions) -> Grid:
    dialect = csv_parser.detect_dialect(head, options.delimiter)
    head_rows = csv_parser.iterate_rows(csv_parser.iterate_lines(head), dialect)
    rows = take_head(head_rows, options)
    names, header_row_count = layout.find_header(rows, options.header_row)
    probe = [row for row in rows[header_row_count:] if row]
    if not probe:
        raise InputError("the table has no rows below its header")

    # pandas parses the columns that start as plain numbers or booleans. All others are inferred from text.
    dtypes = {
        index: dtype
        for index, (name, cells) in enumerate(zip(names, zip_longest(*probe, fillvalue=""), strict=False))
        if not options.is_text(name) and (dtype := type_inference.infer_plain_dtype(cells))
    }
    has_point = options.decimal == "." or (options.decimal is None and "float64" in dtypes.values())
    dtypes = {index: dtype for index, dtype in dtypes.items() if has_point or dtype in ("int64", "bool")}
    na_values = {
        index: type_inference.MISSING_NUMBER_MARKERS if index in dtypes else [""]
        for index in range(len(names))
    }
    file = csv_parser.DelimitedFile(path, encoding, dialect, head, names, header_row_count, options.skip_rows)
    try:
        cells = file.parse_columns(na_values.keys() - dtypes.keys(), na_values)
        if mismatched := [index for index in dtypes if not _is_parsed_safely(cells[index], has_point)]:
            cells[mismatched] = file.parse_text_columns(mismatched)
    except UnicodeError as error:
        raise InputError(f"the file is not valid {encoding}. Pass --encoding NAME") from error
    return Grid(names, cells, file.find_row_numbers, dialect.delimiter)


def _is_parsed_safely(column: pd.Series, has_point: bool) -> bool:
    """Return whether pandas met no text in a column, and no point that might separate thousands."""
    if column.dtype.kind != "f":
        return column.dtype.kind in "ib"
    return has_point or (column.hasnans and not (column % 1).any())


def _read_tetrad_covariance(path: Path, encoding: str) -> pd.DataFrame | None:
    """Read a sample size, a line of names and a lower triangle. Return None for any other content."""
    with csv_parser.open_binary(path) as stream:
        text = stream.read().decode(encoding, errors="replace").removeprefix("\ufeff")
    start = TETRAD_START.match(text)
    lines = [line for line in text[start.end() :].splitlines() if line.strip()] if start else []
    if not start or len(lines) < 3:
        return None
    names = re.findall(r"[^\t,;]+" if re.search(r"[\t,;]", lines[0]) else r"\S+", lines[0])
    rows = [re.findall(r"[^\s,;]+", line) for line in lines[1 : len(names) + 2]]
    is_triangular = all(len(row) == index + 1 for index, row in enumerate(rows))
    if not is_triangular and [len(row) for row in rows] != [len(names)] * len(names):
        return None
    if len(rows) != len(names):
        raise InputError(f"this covariance file names {len(names)} variables, but has {len(lines) - 1} rows")
    values = np.full((len(names), len(names)), np.nan)
    for index, row in enumerate(rows):
        values[index, : len(row)] = pd.to_numeric(row, errors="coerce")
    values = np.where(np.isnan(values), values.T, values)
    if not is_triangular and not np.allclose(values, values.T):
        return None
    labels = [type_inference.clean_name(name) for name in names]
    matrix = pd.DataFrame(values, labels, labels)
    matrix.attrs[SAMPLE_SIZE_ATTRIBUTE] = int(start[1])
    return matrix


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path, pre_buffer=False) as file:
        return file.read(use_threads=False).to_pandas(self_destruct=True, use_threads=False)


def _read_stata_or_spss(path: Path, signature: bytes, options: ReadOptions) -> pd.DataFrame:
    """Read the stored codes, with declared missing values as NaN. `text_columns` get their value labels."""
    try:
        import pyreadstat
    except ImportError:
        raise build_missing_extra_error("reading a Stata or SPSS file", "formats") from None
    read: Any = pyreadstat.read_sav if signature.startswith(SPSS_SIGNATURES) else pyreadstat.read_dta
    try:
        table, metadata = read(str(path), encoding=options.encoding)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"this Stata or SPSS file cannot be read ({error})") from error
    for name, labels in metadata.variable_value_labels.items():
        if options.is_text(name):
            table[name] = table[name].map(labels).fillna(table[name].astype("str"))
    table.attrs[VALUE_LABELS_ATTRIBUTE] = _SharedDict(metadata.variable_value_labels)
    return table.infer_objects()


def _read_xes(path: Path) -> pd.DataFrame:
    try:
        from r4pm.df import import_xes
    except ImportError:
        raise build_missing_extra_error("reading an XES log", "formats") from None
    try:
        events = import_xes(str(path), print_debug=False)[0].to_pandas()
    except Exception as error:
        # r4pm documents no exception type.
        raise InputError(f"this XES log cannot be read ({error})") from error
    transitions = events.get("lifecycle:transition")
    if "concept:name" in events and transitions is not None and transitions.str.lower().nunique() > 1:
        # The start and the completion of an activity are different events.
        events["concept:name"] += ("+" + transitions.str.lower()).fillna("")
    return events


def _read_workbook(path: Path, options: ReadOptions) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _validate_workbook_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            rows = _select_sheet(workbook, options).to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"this is not a workbook that can be read ({error})") from error
    head = take_head(([_format_cell(cell) for cell in row] for row in rows), options)
    names, header_row_count = layout.find_header(head, options.header_row)
    numbers = sorted(set(range(header_row_count + 1, len(rows) + 1)).difference(options.skip_rows))
    body = [rows[number - 1] for number in numbers]
    columns = {
        index: pd.array([_format_cell(row[index], options.decimal) or None for row in body], "str")
        for index in range(len(names))
    }
    return Grid(names, pd.DataFrame(columns, numbers), list, delimiter=None)


def _validate_workbook_size(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size_mb = sum(member.file_size for member in archive.infolist()) / 1e6
        if size_mb > MAX_UNPACKED_WORKBOOK_MB:
            raise InputError(
                f"the workbook unpacks to {size_mb:,.0f} MB, above the limit of {MAX_UNPACKED_WORKBOOK_MB} "
                "MB. Save the sheet as CSV or Parquet"
            )


def _select_sheet(workbook: Any, options: ReadOptions) -> Any:
    """Return the sheet that `options` names, or else the only visible one that holds a table."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    for name in workbook.sheet_names:
        if normalize_name(name) == normalize_name(options.sheet or options.table):
            return workbook.get_sheet_by_name(name, load_merged_cells=False)
    if options.sheet:
        raise InputError(
            f"there is no sheet {options.sheet!r}. The sheets are {format_names(workbook.sheet_names)}"
        )
    sheets = [
        workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
        for metadata in workbook.sheets_metadata
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible
    ]
    if not sheets:
        raise InputError("the workbook has no visible worksheet")
    # A single column of text beside a table holds notes.
    filled = [sheet for sheet in sheets if sheet.height > 1]
    tables = [
        sheet
        for sheet in filled
        if sheet.width > 1 or any(isinstance(row[0], float | int) for row in sheet.to_python())
    ]
    candidates = tables or filled or sheets[:1]
    if len(candidates) > 1:
        names = format_names(sheet.name for sheet in candidates)
        raise InputError(f"several sheets hold tables: {names}. Choose one with --sheet NAME")
    return candidates[0]


def _format_cell(cell: object, decimal: str | None = None) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    # A fourth decimal keeps a stored 1.234 from being taken for 1234.
    text = f"{text}0" if re.match(type_inference.AMBIGUOUS_NUMBER, text) else text
    return text.replace(".", ",") if decimal == "," else text
