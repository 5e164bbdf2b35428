"""Conversion of columns, or of a published matrix, to validated numbers and their moments."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from numbers import Integral, Number
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.tables.names import format_names, match_columns, normalize_name
from analysis.tables.type_inference import AMBIGUOUS_NUMBER, is_number

MAX_VARIABLE_COUNT = 2000
MAX_LISTED_ERRORS = 8
BLOCK_CELL_COUNT = 1 << 18
SMALL_TABLE_CELL_COUNT = 20_000
# A column is a linear combination of the others if they leave less than this share of its variance.
COLLINEARITY_TOLERANCE = 1e-10
SAMPLE_SIZE_ATTRIBUTE = "sample_size"
VALUE_LABELS_ATTRIBUTE = "value_labels"
EXCLUSION_HINT = "To leave a column out, omit it from --columns (columns= in Python) or from the model"


class Moments(NamedTuple):
    """The sufficient statistics of a linear model. `sd` has the divisor n."""

    names: list[str]
    n: int
    correlation: np.ndarray
    sd: np.ndarray
    rows_dropped: int


class NumericTable(NamedTuple):
    """Complete rows of finite numbers, with no constant column."""

    names: list[str]
    values: np.ndarray
    rows_dropped: int

    def moments(self, *, allow_collinear: bool = False) -> Moments:
        """Compute the moments. The correlation matrix is invertible unless `allow_collinear` is true."""
        row_count, width = self.values.shape
        if row_count <= width and not allow_collinear:
            raise _build_column_error(
                f"{width} variables ({format_names(self.names)}) need at least {width + 1} complete rows, "
                f"and there are {row_count}{_format_dropped_rows(self.rows_dropped)}"
            )
        # Dividing by a power of two is exact, and keeps the squares of very large or small units in range.
        scale = np.ldexp(0.5, np.frexp(np.maximum(self.values.max(axis=0), -self.values.min(axis=0)))[1])
        mean = sum(block.sum(axis=0) for block in self._iterate_blocks(scale)) / row_count
        products = np.zeros((width, width))
        for block in self._iterate_blocks(scale):
            block -= mean
            products += block.T @ block
        norm = np.sqrt(products.diagonal())
        correlation = np.minimum(np.maximum(products / (norm[:, None] * norm), -1), 1)
        correlation.flat[:: width + 1] = 1
        if not allow_collinear:
            check_independent(self.names, correlation)
        sd = norm / math.sqrt(row_count) * scale
        return Moments(self.names, row_count, correlation, sd, self.rows_dropped)

    def _iterate_blocks(self, scale: np.ndarray) -> Iterator[np.ndarray]:
        size = max(BLOCK_CELL_COUNT // len(scale), 1024)
        return (self.values[start : start + size] / scale for start in range(0, len(self.values), size))


def numeric_table(table: pd.DataFrame, columns: Iterable[str] | None = None) -> NumericTable:
    """Convert columns to floats, and drop the rows that lack a value in any of them.

    Parameters
    ----------
    table
        The data. Booleans count as 0 and 1, and an ordered category as its rank.
    columns
        The columns to convert. By default all.

    Raises
    ------
    InputError
        If a column is constant, empty, infinite or not numeric.
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"table must be a DataFrame, got {type(table).__name__}. `read_table` reads files")
    labels = match_columns(table, table.columns if columns is None else columns)
    names = [str(label) for label in labels]
    if not 0 < len(names) <= MAX_VARIABLE_COUNT:
        raise InputError(f"an analysis takes from 1 to {MAX_VARIABLE_COUNT:,} columns, got {len(names):,}")
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"{_format_subject(repeated)} named more than once")
    if not len(table):
        raise InputError(f"the table has no rows for {format_names(names)}")
    if is_matrix(table):
        raise InputError(
            "this table is a correlation or covariance matrix, not rows of data, so it needs its n. "
            "Pass the sample size with --n (n= in Python)"
        )

    values = _to_float_matrix(table, labels)
    if not np.isfinite(values).all():
        values = _drop_incomplete_rows(names, values)
    rows_dropped = len(table) - len(values)
    note = _format_dropped_rows(rows_dropped)
    if len(values) < 2:
        raise _build_column_error(f"fewer than 2 rows have all of {format_names(names)}{note}")

    extremes = zip(names, values.min(axis=0).tolist(), values.max(axis=0).tolist(), strict=True)
    if constant := [name for name, low, high in extremes if high / 2 - low / 2 <= 2 * math.ulp(high)]:
        raise _build_column_error(f"{_format_subject(constant)} constant in the {len(values)} rows{note}")
    return NumericTable(names, values, rows_dropped)


def compute_moments(table: pd.DataFrame, columns: Iterable[str] | None = None) -> Moments:
    """Compute the moments of `numeric_table(table, columns)`. Duplicated or collinear columns are refused."""
    return numeric_table(table, columns).moments()


def parse_matrix_moments(matrix: pd.DataFrame, n: int, columns: Iterable[str] | None = None) -> Moments:
    """Convert a published correlation or covariance matrix to moments.

    Parameters
    ----------
    matrix
        The whole matrix or one triangle. Covariances have the divisor n - 1. The rows are labelled by the
        index or the first column, or else are in the order of the columns.
    n
        The sample size.
    columns
        The variables to keep. By default all.
    """
    if not isinstance(matrix, pd.DataFrame):
        raise InputError(f"matrix must be a DataFrame with named columns, got {type(matrix).__name__}")
    if matrix.shape[1] == len(matrix) + 1:
        matrix = matrix.set_index(matrix.columns[0])
    row_count, width = matrix.shape
    if width != row_count:
        raise InputError(
            f"n goes with a square matrix, but this table has {row_count} rows and {width} columns"
        )
    is_labelled = matrix.index.dtype.kind not in "iuf"
    matrix = matrix.set_axis(match_columns(matrix, matrix.index) if is_labelled else matrix.columns)
    if is_labelled and not matrix.index.is_unique:
        repeated = format_names(matrix.index[matrix.index.duplicated()])
        raise InputError(f"the matrix has more than one row for {repeated}")
    labels = match_columns(matrix, matrix.columns if columns is None else columns)
    names = [str(label) for label in labels]
    if not isinstance(n, Integral) or n <= len(names):
        raise InputError(
            f"n must be an integer above the {len(names)} variables ({format_names(names)}), got {n}"
        )

    def refuse_entries(is_invalid: np.ndarray, problem: str) -> None:
        if is_invalid.any():
            pair = dict.fromkeys(repr(names[index]) for index in np.argwhere(is_invalid)[0])
            raise InputError(f"the matrix {problem} {' and '.join(pair)}")

    entries = np.column_stack([to_float_array(matrix.loc[labels, label]) for label in labels])
    entries = np.where(np.isnan(entries), entries.T, entries)
    refuse_entries(~np.isfinite(entries), "has no finite value for")
    refuse_entries(np.diag(entries.diagonal() <= 0), "has no positive variance for")
    sd = np.sqrt(entries.diagonal())
    correlation = entries / np.outer(sd, sd)
    refuse_entries(np.abs(correlation - correlation.T) > 1e-6, "is not symmetric: it has two values for")
    refuse_entries(np.abs(correlation) > 1 + 1e-9, "implies a correlation beyond 1 for")
    correlation = (correlation + correlation.T) / 2
    check_independent(names, correlation)
    return Moments(names, int(n), correlation, sd * np.sqrt((n - 1) / n), 0)


# The names under which the manual documents these two functions.
moments = compute_moments
matrix_moments = parse_matrix_moments


def select_successes(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `table` whose column `success` is true or 1."""
    (name,) = match_columns(table, ["success"])
    return table[to_float_array(table[name]) == 1]


def get_sample_size(table: object) -> int | None:
    """Return the sample size that a covariance matrix's file stated, or None for any other table."""
    return table.attrs.get(SAMPLE_SIZE_ATTRIBUTE) if isinstance(table, pd.DataFrame) else None


def get_value_labels(table: pd.DataFrame, column: object) -> dict[Any, str]:
    """Return the label of each code in a column that was read from a Stata or SPSS file."""
    return table.attrs.get(VALUE_LABELS_ATTRIBUTE, {}).get(column, {})


def is_matrix(table: pd.DataFrame) -> bool:
    """Return whether `table` is square, and either symmetric or labelled alike on both axes."""
    row_count, width = table.shape
    if row_count < 2 or width - row_count not in (0, 1):
        return False
    square = table.iloc[:, width - row_count :]
    labels = table.iloc[:, 0] if width > row_count else table.index
    if set(map(normalize_name, labels)) == set(map(normalize_name, square.columns)):
        return True
    entries = square.to_numpy(object, na_value=None)
    return bool((entries == entries.T).all())


def is_categorical(column: pd.Series) -> bool:
    """Return whether `column` holds unordered labels, and not numbers that a bad cell has kept as text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return not column.dtype.ordered
    if column.dtype.kind != "O":
        return False
    cells = column.dropna().head(1000).tolist()
    return 2 * sum(isinstance(cell, str) and not is_number(cell) for cell in cells) > len(cells)


def to_float_array(column: pd.Series) -> np.ndarray:
    """Convert one column to floats, with NaN for a missing value. An ordered category gives its ranks."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        if dtype.ordered:
            return np.where(column.isna(), np.nan, column.cat.codes)
        return to_float_array(column.astype(object))
    if dtype.kind in "biuf":
        is_numpy = isinstance(dtype, np.dtype)
        return np.asarray(column.values, float) if is_numpy else column.to_numpy(float, na_value=np.nan)
    if dtype.kind in "mMc":
        raise InputError(f"column {column.name!r} holds {dtype} values. Convert them to plain numbers")
    is_present = column.notna().to_numpy()
    cells = column[is_present]
    if not all(isinstance(cell, Number | np.bool_) for cell in cells):
        raise InputError(f"column {column.name!r} {_describe_text(cells, np.flatnonzero(is_present) + 1)}")
    values = np.full(len(column), np.nan)
    values[is_present] = cells.astype(float)
    return values


def eigenvalues_exceed(symmetric: np.ndarray, lower_bound: float) -> bool:
    """Return whether every eigenvalue exceeds `lower_bound`, by a Cholesky factorization for speed."""
    shifted = symmetric.copy()
    shifted.flat[:: len(shifted) + 1] -= lower_bound
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return False
    return True


def check_independent(names: list[str], correlation: np.ndarray) -> None:
    """Refuse a correlation matrix that cannot be inverted, naming the columns involved."""
    if eigenvalues_exceed(correlation, COLLINEARITY_TOLERANCE):
        return
    duplicates = np.argwhere(np.triu(np.abs(correlation), 1) > 1 - COLLINEARITY_TOLERANCE)[:MAX_LISTED_ERRORS]
    if len(duplicates):
        pairs = "; ".join(f"{names[first]!r} and {names[second]!r}" for first, second in duplicates)
        raise _build_column_error(f"columns {pairs} are duplicates, apart from their units")
    eigenvalues, vectors = np.linalg.eigh(correlation)
    loadings = np.abs(vectors[:, eigenvalues <= max(eigenvalues[0], COLLINEARITY_TOLERANCE)]).max(axis=1)
    involved = format_names(name for name, loading in zip(names, loadings, strict=True) if loading > 1e-5)
    if eigenvalues[0] < -COLLINEARITY_TOLERANCE:
        raise InputError(
            f"no data can have these correlations among {involved}: they are not positive definite"
        )
    raise _build_column_error(f"columns {involved} are collinear: one is a weighted sum of others")


def _build_column_error(*problems: str) -> InputError:
    return InputError(f"{'; '.join(problems[:MAX_LISTED_ERRORS])}. {EXCLUSION_HINT}")


def _to_float_matrix(table: pd.DataFrame, labels: list[Any]) -> np.ndarray:
    """Copy the columns `labels` to a column-major array."""
    # pandas takes longer to return columns one by one than to convert a small table whole.
    is_small = table.size <= SMALL_TABLE_CELL_COUNT and table.columns.is_unique
    if is_small and all(
        isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(table.dtypes.values)
    ):
        return table.to_numpy(float).T.take(list(map(table.columns.get_loc, labels)), axis=0).T
    values = np.empty((len(table), len(labels)), order="F")
    problems = []
    for index, label in enumerate(labels):
        try:
            values[:, index] = to_float_array(table[label])
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise _build_column_error(*problems)
    return values


def _drop_incomplete_rows(names: list[str], values: np.ndarray) -> np.ndarray:
    if problems := [
        f"column {name!r} is infinite in data row {np.isinf(column).argmax() + 1}"
        for name, column in zip(names, values.T, strict=True)
        if np.isinf(column).any()
    ]:
        raise _build_column_error(*problems)
    is_missing = np.isnan(values)
    if empty := [name for name, is_empty in zip(names, is_missing.all(axis=0), strict=True) if is_empty]:
        raise _build_column_error(f"{_format_subject(empty)} empty")
    # The rows are compacted within the same buffer, so that a large table is not copied again.
    kept = np.flatnonzero(~is_missing.any(axis=1))
    complete = values.T.reshape(-1)[: len(kept) * len(names)].reshape(len(names), len(kept))
    for index, column in enumerate(values.T):
        complete[index] = column[kept]
    return complete.T


def _describe_text(cells: pd.Series, row_numbers: np.ndarray) -> str:
    """Describe the cell that keeps a column from being numeric, and the remedy."""
    texts = (str(cell)[:40] for cell in cells)
    row_number, text = next(
        (pair for pair in zip(row_numbers, texts, strict=True) if not is_number(pair[1])), (None, None)
    )
    if text is None:
        if ambiguous := next((cell for cell in cells if re.match(AMBIGUOUS_NUMBER, str(cell))), None):
            return (
                f"holds {ambiguous!r}, where the mark could be for decimals or for thousands. State the "
                "decimal mark with --decimal . or --decimal ,"
            )
        return (
            f"holds numbers as text, or with mixed decimal marks, such as {format_names(cells.unique()[:3])}"
        )
    if any(is_number(str(cell)) for cell in cells[:1000]):
        return (
            f"holds the text {text!r} among its numbers, in data row {row_number}. If that marks a missing "
            "value, pass it to --na-values, and if the row is not data, pass --skip-rows"
        )
    return f"holds text, such as {text!r}. Code it as numbers or as an ordered category"


def _format_subject(names: list[str]) -> str:
    return f"column {format_names(names)} is" if len(names) == 1 else f"columns {format_names(names)} are"


def _format_dropped_rows(rows_dropped: int) -> str:
    return f" (after dropping {rows_dropped} for missing values)" if rows_dropped else ""
