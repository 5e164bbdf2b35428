"""The order of a log's events: which time columns determine it, and the ties that they leave."""

import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from analysis.dependencies.timestamps import TIME_NAMES, ParsedTimes, is_time_column, parse_times
from analysis.errors import InputError
from analysis.tables import format_names, normalize_name

CALENDAR_NAME = re.compile(r"year|month|week|day")
POSSIBLE_ORDER_NAME = re.compile(r"time|date|^(t|ts|year|month|week|day|hour|minute|step|order|seq\w*)\b")
MIN_EPOCH_TIME = 10**9
ORDER_HINT = (
    "Pass --time COLUMN (time= in Python), repeated for a time that spans several columns, or --time none "
    "for file order"
)


class EventOrder(NamedTuple):
    """Rows sorted by trace and time. `is_tied[i]` is true if sorted rows i and i + 1 are simultaneous."""

    indices: np.ndarray | slice
    is_tied: np.ndarray | None
    time_columns: tuple[str, ...]


def order_events(
    rows: pd.DataFrame,
    trace: np.ndarray,
    time_columns: Sequence[str] | None,
    unused_columns: Sequence[str],
    day_first: bool | None,
) -> EventOrder:
    """Sort rows by trace and time.

    Parameters
    ----------
    rows, trace
        The log, and the code of each row's trace.
    time_columns
        The columns to sort by, the most significant first. None detects them among `unused_columns`.
    unused_columns
        The columns that have no other role.
    day_first
        Whether 01/02/2024 is in February. None refuses such dates if the order depends on it.
    """
    is_grouped = (trace[1:] >= trace[:-1]).all()
    grouping = slice(None) if is_grouped else np.argsort(trace, kind="stable")
    trace = trace[grouping]
    is_continued = trace[1:] == trace[:-1]
    if time_columns is None:
        candidates = _detect_times(rows, unused_columns, grouping, is_continued, day_first)
    else:
        parsed = [parse_times(rows[name], day_first) for name in time_columns]
        if [times.kind for times in parsed] == ["cyclic"]:
            # A clock time takes its day from the log's date column, if there is exactly one.
            others = (
                parse_times(rows[name], day_first) for name in unused_columns if is_time_column(rows[name])
            )
            dates = [times for times in others if times.kind == "date"]
            parsed += dates if len(dates) == 1 else []
        candidates = [_combine_times(parsed)] if parsed else []
    if not candidates:
        return EventOrder(grouping, None, ())

    sortings = []
    for reading in range(max(len(times.readings) for times in candidates)):
        keys = [times.readings[min(reading, len(times.readings) - 1)][grouping] for times in candidates]
        sortings.append(_sort_by_keys(keys, trace, is_continued))
    (order, keys), (other_order, _) = sortings[0], sortings[-1]
    positions = np.arange(len(trace)) if len(sortings) > 1 else np.arange(0)
    if len(sortings) > 1 and (is_moved := positions[order] != positions[other_order]).any():
        name = next(times.names[0] for times in candidates if len(times.readings) > 1)
        example = rows[name].iloc[positions[grouping][order][is_moved.argmax()]]
        raise InputError(
            f"column {name!r}: dates such as {example!r} may have the day or the month first, and the order "
            "of events depends on it; pass --day-first or --month-first (day_first= in Python)"
        )
    for times, key in zip(candidates[1:], keys[1:], strict=True):
        if _find_descents(key, is_continued).any():
            first, second = (format_names(item.names) for item in (candidates[0], times))
            raise InputError(f"columns {first} and {second} disagree on the order of events. {ORDER_HINT}")
    is_tied = np.logical_and.reduce([is_continued, *(key[1:] == key[:-1] for key in keys)])
    indices = (
        grouping if isinstance(order, slice) else order if isinstance(grouping, slice) else grouping[order]
    )
    names = tuple(dict.fromkeys(name for times in candidates for name in times.names))
    return EventOrder(indices, is_tied if is_tied.any() else None, names)


def _combine_times(parts: Sequence[ParsedTimes]) -> ParsedTimes:
    """Merge the parts of one time, such as a date and a clock time. A date takes precedence."""
    if len(parts) == 1:
        return parts[0]
    parts = sorted(parts, key=lambda part: part.kind != "date")
    readings = []
    for reading in range(max(len(part.readings) for part in parts)):
        ranks = np.zeros(len(parts[0].readings[0]), np.int64)
        for part in parts:
            codes, values = pd.factorize(part.readings[min(reading, len(part.readings) - 1)], sort=True)
            ranks = pd.factorize(ranks * len(values) + codes, sort=True)[0]
        readings.append(ranks)
    return ParsedTimes(tuple(name for part in parts for name in part.names), "datetime", readings)


def _find_descents(key: np.ndarray, is_continued: np.ndarray) -> np.ndarray:
    return (key[1:] < key[:-1]) & is_continued


def _sort_by_keys(
    keys: list[np.ndarray], trace: np.ndarray, is_continued: np.ndarray
) -> tuple[np.ndarray | slice, list[np.ndarray]]:
    """Sort rows that are grouped by trace. Ties keep file order, which is reversed in a newest-first log."""
    if not any(_find_descents(key, is_continued).any() for key in keys):
        return slice(None), keys
    if any(((key[1:] > key[:-1]) & is_continued).any() for key in keys):
        # Arrow sorts each trace by itself, whereas `numpy.lexsort` would first sort all rows by time.
        batch = pa.record_batch({str(index): key for index, key in enumerate([trace, *keys])})
        order = np.asarray(pc.sort_indices(batch, [(name, "ascending") for name in batch.column_names]), int)
    else:
        order = len(trace) - 1 - np.argsort(trace[::-1], kind="stable")
    return order, [key[order] for key in keys]


def _detect_times(
    rows: pd.DataFrame,
    names: Sequence[str],
    grouping: np.ndarray | slice,
    is_continued: np.ndarray,
    day_first: bool | None,
) -> list[ParsedTimes]:
    """Find every complete time that the columns `names` hold. All of them must agree on the order."""
    numeric = [name for name in names if rows[name].dtype.kind in "iuf"]
    detected = [name for name in names if is_time_column(rows[name])]
    # A column with gaps, such as the end of an open task, is needed only if there is no other.
    complete = [name for name in detected if normalize_name(name) in TIME_NAMES or not rows[name].hasnans]
    parsed = [parse_times(rows[name], day_first) for name in complete or detected]
    dates, cyclic, datetimes, numbers = (
        [times for times in parsed if times.kind == kind] for kind in ("date", "cyclic", "datetime", "number")
    )
    if datetimes:
        return [*datetimes, *numbers, *dates]
    if dates and cyclic:
        pairs = zip(dates, cyclic, strict=True) if len(dates) == len(cyclic) else product(dates, cyclic)
        return [*map(_combine_times, pairs), *numbers]

    def count_steps(values: np.ndarray) -> tuple[int, int]:
        """Count the rises and the descents between consecutive rows of a trace."""
        key = values[grouping]
        return int(((key[1:] > key[:-1]) & is_continued).sum()), int(_find_descents(key, is_continued).sum())

    others = [name for name in names if name not in detected]
    for times in cyclic:
        rises, descents = count_steps(times.readings[0])
        # Rows in random order have as many rises as descents. Ordered rows that pass midnight do not.
        is_shuffled = abs(rises - descents) < 0.1 * (rises + descents) and not others
        if rises and descents and not is_shuffled and rows[times.names[0]].dtype.kind != "m":
            raise InputError(
                f"column {times.names[0]!r} has times without a date, or dates without a year, and the rows "
                f"are not in their order. {ORDER_HINT}"
            )
    others = [name for name in others if name in numeric and not rows[name].hasnans]
    if parsed:
        calendar = [name for name in others if CALENDAR_NAME.fullmatch(normalize_name(name)) and not dates]
        return parsed + [parse_times(rows[name]) for name in calendar]

    for name in others:
        rises, descents = count_steps(values := rows[name].to_numpy())
        may_be_time = POSSIBLE_ORDER_NAME.search(normalize_name(name)) or values.min() >= MIN_EPOCH_TIME
        if descents and (may_be_time or not rises):
            raise InputError(
                f"column {name!r} may be the time, but the rows are not in its order. {ORDER_HINT}"
            )
        if may_be_time and rises:
            parsed.append(parse_times(rows[name]))
    return parsed
