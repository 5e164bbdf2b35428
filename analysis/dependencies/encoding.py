"""Encoding of a log's columns as small integers, and cache-friendly operations on those codes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.errors import InputError

# NumPy and pandas widen codes to 8 bytes as they work. A block of this size still fits in the CPU cache.
BLOCK_ROW_COUNT = 1 << 17


def downcast_codes(codes: np.ndarray, maximum: int) -> np.ndarray:
    """Convert to the smallest unsigned type that holds `maximum`, which NumPy also sorts in linear time."""
    return codes.astype(np.min_scalar_type(maximum))


def look_up_codes(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return `table[codes]`, computed block by block."""
    return np.concatenate([table.take(codes[block]) for block in _split_into_blocks(len(codes))])


def count_codes(codes: np.ndarray, code_count: int) -> np.ndarray:
    """Count the occurrences of each code below `code_count`."""
    first, *others = _split_into_blocks(len(codes), max(BLOCK_ROW_COUNT, 8 * code_count))
    counts = np.bincount(codes[first], minlength=code_count)
    for block in others:
        counts += np.bincount(codes[block], minlength=code_count)
    return counts


def find_run_bounds(values: np.ndarray) -> np.ndarray:
    """Return the start of each run of equal values, followed by the end of the last."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))


def renumber_ids(ids: np.ndarray) -> np.ndarray:
    """Number `ids` from 0 in order of first appearance. This is fast where equal ids come in runs."""
    bounds = find_run_bounds(ids)
    return np.repeat(pd.factorize(ids[bounds[:-1]])[0].astype(np.int32), np.diff(bounds))


def encode_labels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return codes and their labels, in order of first appearance. Spacing and Unicode forms are merged."""
    codes, labels = _encode_column(column)
    return codes, labels.tolist()


def encode_traces(rows: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Number the distinct combinations of `columns` from 0."""
    if not columns:
        return np.zeros(len(rows), dtype=np.int32)
    codes = _encode_ids(rows[columns[0]])
    for name in columns[1:]:
        next_codes = _encode_ids(rows[name])
        codes = pd.factorize(codes * (next_codes.max() + np.int64(1)) + next_codes)[0].astype(np.int32)
    return codes


def validate_complete(column: pd.Series, is_empty: np.ndarray | None = None) -> None:
    """Refuse a column with a missing value, or with a true entry in `is_empty`."""
    is_empty = column.isna().to_numpy() if is_empty is None else is_empty
    if is_empty.any():
        label = column.index[is_empty.argmax()]
        row = label + 1 if isinstance(label, int | np.integer) else label
        raise InputError(
            f"column {column.name!r} is empty in data row {row} ({is_empty.sum():,} in all); "
            "fill those rows in or remove them"
        )


def _split_into_blocks(length: int, size: int = BLOCK_ROW_COUNT) -> list[slice]:
    return [slice(start, start + size) for start in range(0, length, size)]


def _encode_column(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    codes, values = pd.factorize(column)
    labels = keys = values.astype("str")
    # Normalization runs in Python, which is slow on the many ids of a long log. Plain ASCII needs none.
    if not labels.str.fullmatch("[!-~]+(?: [!-~]+)*").all():
        labels = labels.str.replace(r"[\s\x00]+", " ", regex=True).str.strip()
        keys = labels.str.normalize("NFKC")
    elif values.dtype == "str" and codes.min() >= 0:
        return codes, labels
    merged_codes, distinct_keys = pd.factorize(keys)
    if (distinct_keys == "").any() or codes.min() < 0:
        validate_complete(column, np.append(labels == "", True)[codes])
    if len(distinct_keys) == len(values):
        return codes, labels
    # Of several spellings, the normalized one is shown if the log has it.
    first_labels = labels[np.unique(merged_codes, return_index=True)[1]]
    return merged_codes[codes], distinct_keys.where(distinct_keys.isin(labels), first_labels)


def _encode_ids(column: pd.Series) -> np.ndarray:
    if not pd.api.types.is_numeric_dtype(column):
        return _encode_column(column)[0].astype(np.int32)
    validate_complete(column)
    return renumber_ids(column.to_numpy())
