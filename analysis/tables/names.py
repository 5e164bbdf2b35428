"""Matching of the names that a user typed to a table's columns."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from analysis.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MAX_LISTED_NAMES = 12


def normalize_name(name: object) -> str:
    """Return a key that ignores letter case, repeated whitespace and Unicode normalization form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def format_names(names: Iterable[object]) -> str:
    """Format names for a message: quoted, and truncated to `MAX_LISTED_NAMES`."""
    quoted = [repr(str(name)[:80]) for name in names]
    omitted_count = len(quoted) - MAX_LISTED_NAMES
    return ", ".join(quoted[:MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def match_columns(table: pd.DataFrame | Sequence[str], names: Iterable[Any]) -> list[Any]:
    """Return the column label that each name matches, ignoring letter case and spacing.

    Parameters
    ----------
    table
        A DataFrame, or its column labels.
    names
        The names to look up. An exact match takes precedence over one in another letter case.

    Raises
    ------
    InputError
        If a name matches no column, or several.
    """
    columns: Any = table.columns if hasattr(table, "columns") else list(table)
    names = [names] if isinstance(names, str) else list(names)
    # Only a plain Index will do: one of dates or of several levels also contains partial labels.
    if type(columns).__name__ == "Index" and columns.is_unique and all(name in columns for name in names):
        return names
    columns_by_key: dict[str, list[Any]] = {}
    for column in columns:
        columns_by_key.setdefault(normalize_name(column), []).append(column)

    matched, unknown = [], []
    for name in names:
        candidates = columns_by_key.get(normalize_name(name), [])
        matches = [column for column in candidates if column == name] or candidates
        if len(matches) > 1:
            raise InputError(f"more than one column matches {name!r}: {format_names(matches)}. Rename one")
        matched += matches
        unknown += [] if matches else [name]
    if unknown:
        errors = "; ".join(
            _format_unknown_column(name, columns_by_key) for name in unknown[:MAX_LISTED_NAMES]
        )
        hint = ". If that is several columns, pass --delimiter" if len(columns) == 1 else ""
        raise InputError(f"{errors}. The columns are {format_names(columns)}{hint}")
    return matched


def _format_unknown_column(name: object, columns_by_key: dict[str, list[Any]]) -> str:
    key = normalize_name(name)
    similar = difflib.get_close_matches(key, columns_by_key)
    similar = similar or [other for other in columns_by_key if other.startswith(key)][:3]
    suggestions = " or ".join(repr(columns_by_key[other][0]) for other in similar)
    return f"there is no column {name!r}" + (f" (did you mean {suggestions}?)" if similar else "")
