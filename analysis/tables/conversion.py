"""The options of `read_table`, and the conversion of a file's cells to a DataFrame of observations."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from analysis.tables import layout, screening, type_inference
from analysis.tables.layout import HEAD_ROW_COUNT, Grid
from analysis.tables.names import match_columns, normalize_name
from analysis.tables.validation import is_matrix
from analysis.validation import validate_integer

MAX_LEVEL_COUNT = 100

type MissingCodes = str | float | Collection[str | float] | Mapping[str, Any]


@dataclass(frozen=True)
class ReadOptions:
    """The validated keywords of `read_table`. In `na_values`, the column None stands for every column."""

    table: str
    text_columns: Collection[str] | bool
    na_values: list[tuple[str | None, str]]
    encoding: str | None
    sheet: str | None
    delimiter: str | None
    decimal: str | None
    header_row: int | None
    skip_rows: list[int]
    trust_values: bool

    def is_text(self, name: str) -> bool:
        if isinstance(self.text_columns, bool):
            return self.text_columns
        return normalize_name(name) in map(normalize_name, self.text_columns)

    def get_missing_codes(self, name: object) -> list[str]:
        key = normalize_name(name)
        return [code for column, code in self.na_values if column is None or normalize_name(column) == key]


def parse_missing_codes(na_values: MissingCodes) -> list[tuple[str | None, str]]:
    """Parse `na_values` into (column, code) pairs."""
    if isinstance(na_values, Mapping):
        return [(name, code) for name, codes in na_values.items() for _, code in parse_missing_codes(codes)]
    items = na_values if isinstance(na_values, Collection) else [na_values]
    parts = (str(item).rpartition("=") for item in (items.split(",") if isinstance(items, str) else items))
    return [(name.strip() or None, code.strip()) for name, _, code in parts]


def parse_row_numbers(skip_rows: str | Collection[int]) -> list[int]:
    """Parse and validate `skip_rows`."""
    items: Any = skip_rows if isinstance(skip_rows, Collection) else [skip_rows]
    if isinstance(items, str):
        items = [int(item) if item.strip().isdecimal() else item for item in items.split(",")]
    return [validate_integer("each of skip_rows", item, 1) for item in items]


def take_head(rows: Iterable[list[str]], options: ReadOptions) -> list[list[str]]:
    """Return the rows in which to search for the header, with `skip_rows` blanked."""
    head = islice(rows, HEAD_ROW_COUNT + (options.header_row or 0))
    return [[] if number in options.skip_rows else row for number, row in enumerate(head, 1)]


def build_table(grid: Grid, options: ReadOptions) -> pd.DataFrame:
    """Convert a grid of cells to a DataFrame of observations."""
    cells = grid.cells
    for index, column in cells.items():
        if column.dtype == "str":
            cleaned = type_inference.clean_cells(type_inference.to_arrow_text(column))
            cells[index] = _to_pandas_array(cleaned)
    grid = grid._replace(cells=layout.drop_non_data_rows(cells, grid.names))
    if grid.delimiter and not options.trust_values:
        layout.validate_row_syntax(grid)
    was_filtered = len(grid.cells) < len(cells)
    table = _convert_grid(grid, options, was_filtered)
    if not options.trust_values and not is_matrix(table):
        labels = grid.cells.index
        if positions := screening.find_summary_rows(table, lambda rows: grid.find_row_numbers(labels[rows])):
            # A label such as Total may have kept a column of numbers as text.
            table = _convert_grid(
                grid._replace(cells=grid.cells.drop(index=labels[positions])), options, True
            )
        screening.validate_no_missing_codes(table)
    return table


def screen_typed_table(table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Apply the options to a table from a format that stores types. Its rows are numbered from 1."""
    table, numbers = mask_missing_codes(table, options), np.arange(1, len(table) + 1)
    if options.skip_rows:
        is_kept = ~np.isin(numbers, options.skip_rows)
        table, numbers = table[is_kept], numbers[is_kept]
    if not options.trust_values and not is_matrix(table):
        if positions := screening.find_summary_rows(table, lambda rows: numbers[rows].tolist()):
            table = table.iloc[np.delete(np.arange(len(table)), positions)]
        screening.validate_no_missing_codes(table)
    return table


def mask_missing_codes(table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Replace `na_values` by NaN. Among numbers they match by value, so that -999 also matches -999.0."""
    if not options.na_values:
        return table
    match_columns(table, [name for name, _ in options.na_values if name is not None])
    for name, column in table.items():
        codes: list[Any] = options.get_missing_codes(name)
        if column.dtype.kind in "iuf":
            texts, codes = codes, []
            for text in texts:
                with suppress(ValueError):
                    codes.append(np.dtype("f4" if column.dtype == "float32" else "f8").type(text))
        if (is_code := column.isin(codes)).any():
            table[name] = column.mask(is_code)
    return table


def merge_order_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Merge each pair `X`, `X_order` into one ordered category, if labels and ranks match one to one."""
    names = {normalize_name(name): name for name in table.columns}
    for key, name in names.items():
        order = names.get(f"{key}_order")
        if order is None or table[name].dtype != "str" or table[order].dtype.kind not in "if":
            continue
        pairs = table[[name, order]].drop_duplicates().dropna(how="all")
        is_ranking = pairs[order].isin(range(MAX_LEVEL_COUNT)).all() and pairs[name].notna().all()
        if len(pairs) and is_ranking and pairs[name].is_unique and pairs[order].is_unique:
            labels = dict(zip(pairs[order].astype(int), pairs[name], strict=True))
            # A level that no row has keeps its rank, so that the others keep their distances.
            levels = [labels.get(rank, f"({order} {rank})") for rank in range(max(labels) + 1)]
            table[name] = pd.Categorical(table[name], levels, ordered=True)
            del table[order]
    return table


def _convert_grid(grid: Grid, options: ReadOptions, was_filtered: bool) -> pd.DataFrame:
    """Name the columns, and infer the types of those that are still text."""
    columns: dict[str, Any] = {}
    texts: dict[str, pa.ChunkedArray] = {}
    has_floats = False
    for index, column in grid.cells.reset_index(drop=True).items():
        name = grid.names[index]
        if not name and column.isna().all():
            continue
        # The name "" marks the row labels.
        name = name or (f"column {index + 1}" if columns else "")
        if column.dtype == "str" and not options.is_text(name):
            codes = options.get_missing_codes(name)
            texts[name] = type_inference.to_arrow_text(column.mask(column.isin(codes)) if codes else column)
        elif column.dtype.kind == "f":
            has_floats = has_floats or bool((column.to_numpy()[: layout.HEAD_ROW_COUNT] % 1 > 0).any())
            # The gaps or the mean in the dropped rows may have turned integers into floats.
            if was_filtered and ((column % 1 == 0) & (column.abs() < 2**53)).all():
                column = column.astype("int64")
        columns[name] = column
    converter = type_inference.TypeConverter(texts, has_floats, grid.delimiter, options.decimal)
    for name in texts:
        columns[name] = _to_pandas_array(converter.convert_column(name))
    labels = columns.pop("", None)
    table = mask_missing_codes(pd.DataFrame(columns, copy=False), options)
    return table if labels is None else table.set_axis(pd.Index(labels).rename(None))


def _to_pandas_array(column: pa.ChunkedArray) -> Any:
    if column.type == pa.large_string():
        return pd.array(column, "str")
    if column.type == pa.bool_() and column.null_count:
        return column.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get).array
    # The copy is writable, whereas NumPy would share Arrow's read-only memory.
    return column.to_numpy().copy()
