"""The position of a table within a grid of cells: its header, and the rows that hold no data."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.tables.csv_parser import COMMENT_PREFIX
from analysis.tables.names import format_names
from analysis.tables.type_inference import (
    MISSING_NUMBER,
    PROBE_ROW_COUNT,
    clean_name,
    find_byte_range,
    is_number,
    to_arrow_text,
)
from analysis.validation import validate_integer

HEAD_ROW_COUNT = 200
MAX_COLUMN_COUNT = 20_000
MAX_SUBHEADER_COUNT = 2
MAX_LISTED_ROW_COUNT = 200

BRACKETED_UNIT = re.compile(r"\(.*\)|\[.*\]|[-–%]")
# A number that is not an exponent, as the 2 of m2 or m^2 is.
STANDALONE_NUMBER = re.compile(r"(?<![\w^/(\[-])\d")

type Rows = Sequence[Sequence[str]]


class Header(NamedTuple):
    """The column names, and the number of rows above the first data row."""

    names: list[str]
    row_count: int


class Grid(NamedTuple):
    """The cells below a header, as text or already parsed, in columns labelled from 0.

    `find_row_numbers` maps index labels of `cells` to the file's row numbers. A workbook has no `delimiter`.
    """

    names: list[str]
    cells: pd.DataFrame
    find_row_numbers: Callable[[Sequence[int]], list[int]]
    delimiter: str | None


def find_header(head: Rows, header_row: int | None = None) -> Header:
    """Find the header among a file's first rows, or take the row numbered `header_row`."""
    if max(map(len, head), default=0) > MAX_COLUMN_COUNT:
        raise InputError(f"the table is wider than the limit of {MAX_COLUMN_COUNT:,} columns")
    rows = [[cell.strip() for cell in row] for row in head]
    if not any(map(any, rows)):
        raise InputError("the file is empty")
    if header_row is None:
        index = _find_header_index(rows)
    else:
        index = validate_integer("header_row", header_row, 1, len(rows)) - 1
    names = [clean_name(cell) for cell in rows[index]]
    if names and re.match(r"# (?!of )", names[0]):
        names[0] = names[0][2:]
    body = [row for row in rows[index + 1 :] if any(row) and not _is_comment(row)]
    if names[:1] == [COMMENT_PREFIX] and body and len(body[0]) == len(names) - 1:
        del names[0]
    _validate_names(names, body, index + 1, is_stated=header_row is not None)
    names = _align_names(names, body)
    return Header(names, index + 1 + _count_subheaders(rows[index + 1 :], index + 1))


def drop_non_data_rows(cells: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Drop the blank rows, and the repetitions of the header that concatenated files have."""
    columns = [column for _, column in cells.items()]
    candidates = np.flatnonzero(columns[0].isna())
    for column in columns[1:]:
        if len(candidates):
            candidates = candidates[pd.isna(column.array[candidates])]
    if len(candidates):
        cells = cells.drop(index=cells.index[candidates])
    named = [index for index, name in enumerate(names) if name]
    if len(named) > 1 and all(columns[i].dtype == "str" and (columns[i] == names[i]).any() for i in named):
        cells = cells[~np.all([cells[index] == names[index] for index in named], axis=0)]
    if not len(cells):
        raise InputError("the table has no rows below its header")
    return cells


def validate_row_syntax(grid: Grid) -> None:
    """Refuse a row of a delimited file that may be commented out, or merged with others by a stray quote."""
    for index, column in grid.cells.items():
        if column.dtype != "str":
            continue
        lowest_byte, _ = find_byte_range(to_arrow_text(column))
        if index == 0 and lowest_byte <= ord(COMMENT_PREFIX):
            marked = column[column.str.startswith(COMMENT_PREFIX)]
            comments = marked[~marked.str.contains(r"^#[A-Z/0]+[!?]?$")]
            if 0 < len(comments) <= len(column) / 2:
                numbers = grid.find_row_numbers(comments.index[:MAX_LISTED_ROW_COUNT])
                raise InputError(
                    f"row {numbers[0]} starts with {COMMENT_PREFIX!r}, and may be a comment. Pass "
                    f"--skip-rows {format_row_numbers(numbers)} to skip it, or --trust-values to read it"
                )
        if lowest_byte <= ord("\r") and grid.delimiter:
            counts = column[column.str.contains("[\r\n]")].str.count(re.escape(grid.delimiter))
            merged = counts[(counts > 0) & (counts % max(len(grid.names) - 1, 1) == 0)]
            if len(merged):
                raise InputError(
                    f"a quotation mark in row {grid.find_row_numbers(merged.index[:1])[0]} encloses "
                    "what may be further rows. Correct it, or pass --trust-values if it is one cell"
                )


def format_row_numbers(numbers: Sequence[int]) -> str:
    """Format row numbers as the value of --skip-rows."""
    return ",".join(map(str, numbers[:MAX_LISTED_ROW_COUNT]))


def _is_comment(row: Sequence[str]) -> bool:
    return bool(row) and row[0].startswith(COMMENT_PREFIX) and not re.match(MISSING_NUMBER, row[0])


def _has_number(cells: Sequence[str]) -> bool:
    return any(map(is_number, cells))


def _find_header_index(rows: Rows) -> int:
    """Find the first row that names every column in use. Titles, notes and group names leave gaps."""
    filled = {index: {i for i, cell in enumerate(row) if cell} for index, row in enumerate(rows) if any(row)}
    indices = [index for index in filled if not _is_comment(rows[index])]
    if not indices:
        return next(iter(filled))
    used = set().union(*(filled[index] for index in indices[len(indices) // 2 :]))
    # R and pandas leave the column of row labels unnamed.
    required = used - {min(used)} or used

    def is_preamble(index: int, next_index: int) -> bool:
        cells, next_cells = ([cell for cell in rows[i] if cell] for i in (index, next_index))
        is_key_and_value = len(cells) <= 2 and cells[0].endswith(":")
        is_other_comment = cells[0].startswith(("% ", "//"))
        has_group_names = len(set(cells)) < len(cells) and len(set(next_cells)) == len(next_cells)
        return (
            is_key_and_value
            or (is_other_comment and not _has_number(next_cells))
            or (has_group_names and not _has_number(next_cells))
        )

    # A blank row and then a row of names mark the end of a preamble, if most of the rows follow it.
    for position in range(len(indices) // 2, 0, -1):
        index, later = indices[position], indices[position + 1 : position + 1 + PROBE_ROW_COUNT]
        is_names = required <= filled[index] and not any(rows[index - 1]) and not _has_number(rows[index])
        if is_names and later and all(_has_number(rows[i]) for i in later[MAX_SUBHEADER_COUNT:] or later):
            indices = indices[position:]
            break
    candidates = [index for index, following in pairwise(indices) if not is_preamble(index, following)]
    candidates.append(indices[-1])
    wide = [i for i in candidates if required <= filled[i] or 2 * len(filled[i] & used) > len(used)]
    wide = wide or candidates
    complete = [i for i in wide[:3] if required <= filled[i] and not _has_number(rows[i])]
    index = (complete or wide)[0]

    # NumPy and others write the header as a comment, and `#` is also a name for a column of row numbers.
    above = max((i for i in filled if i < index), default=index)
    if _is_comment(rows[above]) and required <= filled[above]:
        has_numbers = any(_has_number(rows[i]) for i in indices[:PROBE_ROW_COUNT])
        if _has_number(rows[index]) or not (has_numbers or " " in rows[above][0]):
            return above
    return index


def _validate_names(names: list[str], body: Rows, row_number: int, *, is_stated: bool) -> None:
    present = [name for name in names if name]
    if not present:
        raise InputError(f"row {row_number} is empty, and so cannot be the header")
    if not is_stated and _resembles_data(names, body):
        numbers = [name for name in present[:4] if is_number(name)]
        raise InputError(
            f"row {row_number} holds numbers ({format_names(numbers)}) where the "
            f"column names should be. Add a header, or pass --header-row {row_number} if these are the "
            "names, or --delimiter if the cells are split wrongly"
        )
    if repeated := [name for name, count in Counter(present).items() if count > 1]:
        raise InputError(
            f"the header in row {row_number} has more than one column named {format_names(repeated)}. "
            "Rename them, or pass --header-row if another row is the header"
        )


def _resembles_data(names: list[str], body: Rows) -> bool:
    """Return whether every numeric column has a number for its name, consecutive years or indices aside."""
    numbers = [name for name in names if is_number(name)]
    if len(numbers) == len(names) - names.count("") and all(names[:1]):
        return True
    if len(numbers) > 1 and all(name.isdecimal() for name in numbers):
        steps = {int(second) - int(first) for first, second in pairwise(numbers)}
        if steps == {1} or (len(steps) == 1 and len(numbers) > 2 and min(steps) > 0):
            return False
    above_numbers = [
        name for name, cell in zip(names, body[-1] if body else (), strict=False) if is_number(cell)
    ]
    return any(above_numbers) and all(map(is_number, filter(None, above_numbers)))


def _align_names(names: list[str], body: Rows) -> list[str]:
    """Add an empty name for R's row labels, or for a delimiter that ends every row but the header."""
    rows = body[:-1] or body
    if not rows or any(len(row) != len(names) + 1 for row in rows):
        return names
    if not any(row[-1] for row in rows):
        return [*names, ""]
    labels = [row[0] for row in rows]
    # A surplus cell could also come from a decimal comma, so the labels must look like R's.
    is_increasing = all(map(str.isdecimal, labels)) and all(int(a) < int(b) for a, b in pairwise(labels))
    if len(names) > 1 and len(set(labels)) == len(labels) and (is_increasing or not _has_number(labels)):
        warnings.warn(
            "the header has one cell fewer than the rows, so the first column is read as row labels, as R "
            "writes them",
            stacklevel=2,
        )
        return ["", *names]
    return names


def _count_subheaders(rows: Rows, header_number: int) -> int:
    """Count the rows below the header that hold units or descriptions: text above columns of numbers."""
    for count, row in enumerate(rows[:MAX_SUBHEADER_COUNT]):
        cells = [cell for cell in row if cell]
        if cells and all(map(BRACKETED_UNIT.fullmatch, cells)) and not _is_repeated(row, rows[count + 1 :]):
            continue
        below = [
            other for other in rows[MAX_SUBHEADER_COUNT:][:PROBE_ROW_COUNT] or rows[count + 1 :] if other
        ]
        above_numbers = [
            cell
            for cell, column in zip(row, zip_longest(*below, fillvalue=""), strict=False)
            if cell and _has_number(column) and cell not in column and not re.match(MISSING_NUMBER, cell)
        ]
        # A single word among labels is more likely a data row with a bad cell.
        is_subheader = len(above_numbers) >= min(2, max(len(cells), 1)) and not _has_number(cells)
        if not is_subheader or all(map(STANDALONE_NUMBER.search, above_numbers)) or _is_comment(row):
            return count
        warnings.warn(
            f"row {header_number + count + 1} ({format_names(cells[:3])}) is skipped as units or "
            f"descriptions. If it holds the column names, pass --header-row {header_number + count + 1}",
            stacklevel=2,
        )
    return min(len(rows), MAX_SUBHEADER_COUNT)


def _is_repeated(row: Sequence[str], later_rows: Rows) -> bool:
    """Return whether `row` is like the data rows below it, whose cells are then bracketed too."""
    cells = [cell for other in later_rows[:1] for cell, own in zip(other, row, strict=False) if cell and own]
    return bool(cells) and all(map(BRACKETED_UNIT.fullmatch, cells))
