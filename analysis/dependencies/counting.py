"""Counts of every precursor against every target, overall and by trace.

A step is one occurrence of a precursor that has a target.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.dependencies.encoding import count_codes, downcast_codes, find_run_bounds, look_up_codes
from analysis.dependencies.event_log import NO_POSITION, EventLog
from analysis.errors import InputError

MAX_PRECURSOR_LENGTH = 8
MAX_TEST_COUNT = 30_000_000
BATCH_EVENT_COUNT = 550_000

type Table = tuple[tuple[int, int], tuple[int, int]]


@dataclass(eq=False)
class Family:
    """The precursors of one length that end in one kind of event. Each is compared with the rest of them."""

    log: EventLog
    ends_in_recovery: bool
    sequences: np.ndarray  # one row of symbols for each precursor
    counts: np.ndarray  # precursor × target, with a last row for all the precursors too rare to test
    step_rows: np.ndarray  # the row of the step that ends at each position; past the last row if none does

    @cached_property
    def row_totals(self) -> np.ndarray:
        return self.counts.sum(axis=1)

    @cached_property
    def target_totals(self) -> np.ndarray:
        return self.counts.sum(axis=0)

    @cached_property
    def step_count(self) -> int:
        return int(self.row_totals.sum())

    @cached_property
    def rows_by_precursor(self) -> dict[tuple[str, ...], int]:
        return {Cell(self, row, 0).precursor: row for row in range(len(self.sequences))}

    def build_table(self, rows: int | np.ndarray, target: int) -> Table:
        """Build the contingency table of the precursors in `rows`, pooled, against all the others."""
        hits, total = self.counts[rows, target], self.row_totals[rows]
        hits, total = (
            (int(hits), int(total)) if isinstance(rows, int) else (int(hits.sum()), int(total.sum()))
        )
        other_hits = int(self.target_totals[target]) - hits
        return (hits, total - hits), (other_hits, self.step_count - total - other_hits)


class Cell(NamedTuple):
    """One precursor and one target."""

    family: Family
    row: int
    target: int

    @property
    def sequence(self) -> tuple[int, ...]:
        return tuple(self.family.sequences[self.row].tolist())

    @property
    def precursor(self) -> tuple[str, ...]:
        return tuple(self.family.log.names[symbol] for symbol in self.sequence)

    @property
    def kinds(self) -> tuple[str, ...]:
        log = self.family.log
        target_kind = "failure" if log.has_recoveries else "event"
        return tuple(target_kind if symbol < log.target_count else "recovery" for symbol in self.sequence)

    @property
    def table(self) -> Table:
        return self.family.build_table(self.row, self.target)


class Occurrences(NamedTuple):
    """The steps of one precursor, in order."""

    ends: np.ndarray  # the position of the precursor's last event
    bounds: np.ndarray  # the index of each trace's first step, followed by the number of steps
    traces: np.ndarray  # the traces that have a step
    step_counts: np.ndarray  # the number of steps in each of those


class TraceBatch:
    """Consecutive whole traces that fit in the CPU cache. Positions and traces count from its start.

    A batch caches what it has sorted and counted, so a second pass over it is cheaper.
    """

    def __init__(self, log: EventLog, start: int, stop: int) -> None:
        self.log, self.span = log, slice(start, stop)
        self.symbol, self.target = log.symbol[self.span], log.target[self.span]
        self._symbol_counts: dict[int, np.ndarray] = {}
        self._step_ends: dict[Family, list[np.ndarray]] = {}

    @cached_property
    def trace(self) -> np.ndarray:
        return self.log.trace[self.span] - self.log.trace[self.span.start]

    @cached_property
    def failure_counts(self) -> np.ndarray:
        return self.count_by_trace(self.symbol < self.log.target_count)

    @cached_property
    def target_ids(self) -> np.ndarray | None:
        """Ids that are equal for events with the same next failure. None if no two recoveries share one."""
        is_failure = self.symbol < self.log.target_count
        return None if (is_failure[1:] | is_failure[:-1]).all() else is_failure.cumsum(dtype=np.int32)

    @cached_property
    def _trace_starts(self) -> np.ndarray:
        return find_run_bounds(self.trace)[:-1]

    def count_by_trace(self, mask: np.ndarray) -> np.ndarray:
        """Count the true entries of `mask` in each trace."""
        return np.add.reduceat(mask, self._trace_starts, dtype=np.int32)

    def count_symbol(self, symbol: int) -> np.ndarray:
        """Count the occurrences of `symbol` in each trace."""
        if symbol not in self._symbol_counts:
            traces = self.trace[np.flatnonzero(self.symbol == symbol)]
            counts = np.bincount(traces, minlength=len(self._trace_starts))
            self._symbol_counts[symbol] = counts.astype(np.min_scalar_type(-1 - counts.max()))
        return self._symbol_counts[symbol]

    def find_earlier_symbols(self, positions: np.ndarray, link_count: int) -> np.ndarray:
        """Follow `previous` `link_count` times. A missing last link gives the code after the last symbol."""
        positions = positions + self.span.start
        for _ in range(link_count):
            positions = self.log.previous[positions]
        return np.where(positions == NO_POSITION, len(self.log.names), self.log.symbol[positions])

    def get_step_mask(self, family: Family) -> np.ndarray:
        """Mark the positions at which a step of `family` ends."""
        return family.step_rows[self.span] <= len(family.sequences)

    def find_occurrences(self, family: Family, row: int) -> Occurrences | None:
        """Find the steps of one precursor. Return None if this batch has none."""
        if family not in self._step_ends:
            rows = family.step_rows[self.span]
            order = np.argsort(rows, kind="stable")
            later_rows = np.arange(1, len(family.sequences) + 1, dtype=rows.dtype)
            self._step_ends[family] = np.split(
                order.astype(np.int32), np.searchsorted(rows, later_rows, sorter=order)
            )
        ends = self._step_ends[family][row].astype(np.intp)
        if not len(ends):
            return None
        trace = self.trace.take(ends)
        bounds = find_run_bounds(trace)
        return Occurrences(ends, bounds, trace[bounds[:-1]].astype(np.intp), np.diff(bounds))


def split_into_batches(log: EventLog) -> list[TraceBatch]:
    """Split `log` between traces, into batches of about `BATCH_EVENT_COUNT` events."""
    starts = np.unique(np.searchsorted(log.trace, log.trace[::BATCH_EVENT_COUNT]))
    return [TraceBatch(log, start, stop) for start, stop in pairwise([*starts.tolist(), len(log.trace)])]


def group_by_precursor(cells: Iterable[Cell]) -> dict[tuple[Family, int], list[Cell]]:
    """Group cells by their family and row."""
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.family, cell.row].append(cell)
    return groups


def compute_direction(table: Table) -> int:
    """Return 1 if the target is more likely in the first row, -1 if less likely, and otherwise 0."""
    (a, b), (c, d) = table
    return (a * d > b * c) - (a * d < b * c)


def locate_precursor(
    families: list[Family], precursor: tuple[str, ...], ends_in_recovery: bool
) -> tuple[Family, int] | None:
    """Return the family and row of a precursor, if it is frequent enough to test and is not the only one."""
    for family in families:
        row = family.rows_by_precursor.get(precursor) if family.ends_in_recovery == ends_in_recovery else None
        if row is not None and family.row_totals[row] < family.step_count:
            return family, row
    return None


def count_precursors(log: EventLog, max_length: int, min_count: int) -> list[Family]:
    """Count the families [F], [R], [F, R], [R, F, R], ... or, in a plain sequence, one for each length."""
    has_target = log.target < log.target_count
    endings = [(False, has_target, max_length)]
    if log.has_recoveries:
        is_recovery = log.symbol >= log.target_count
        endings = [(False, has_target & ~is_recovery, 1), (True, has_target & is_recovery, max_length)]

    families, test_count, symbol_count = [], 0, len(log.names)
    for ends_in_recovery, is_step, longest in endings:
        first_symbol, rows, sequences = log.symbol, ~is_step * np.uint8(2), np.empty((1, 0), dtype=np.intp)
        for length in range(1, longest + 1):
            if length > 1:
                start_marker = downcast_codes(np.array([symbol_count]), symbol_count)
                first_symbol = look_up_codes(np.append(first_symbol, start_marker), log.previous)
            rows, sequences = _prepend_symbol(first_symbol, rows, sequences, symbol_count, min_count)
            test_count += len(sequences) * log.target_count
            if test_count > MAX_TEST_COUNT:
                raise InputError(
                    f"{log.target_count:,} different events in column {log.columns.event!r}, with precursors "
                    f"of length {length}, need more than the limit of {MAX_TEST_COUNT:,} tests; "
                    + ("lower --max-length or " if length > 1 else "")
                    + "raise --min-count"
                )
            shape = len(sequences) + 2, log.target_count + 1
            counts = count_codes(_combine_codes(rows, log.target, shape), shape[0] * shape[1])
            families.append(Family(log, ends_in_recovery, sequences, counts.reshape(shape)[:-1, :-1], rows))
    return families


def _prepend_symbol(
    symbol: np.ndarray, rows: np.ndarray, sequences: np.ndarray, symbol_count: int, min_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Extend each step's sequence backwards by one symbol. The code `symbol_count` marks a trace's start."""
    shape = len(sequences) + 2, symbol_count + 1
    codes, code_count = _combine_codes(rows, symbol, shape), shape[0] * shape[1]
    is_dense = code_count <= len(codes)
    codes, values = (codes, np.arange(code_count)) if is_dense else pd.factorize(codes.astype(np.intp))
    suffixes, prefixes = np.divmod(values, shape[1])
    is_step = (suffixes <= len(sequences)) & (prefixes < symbol_count)
    # Every extension of a rare sequence is rare too.
    is_frequent = is_step & (suffixes < len(sequences)) & (count_codes(codes, len(values)) >= min_count)
    new_rows = np.where(is_frequent, is_frequent.cumsum() - 1, is_frequent.sum() + ~is_step)
    extended = np.column_stack([prefixes[is_frequent], sequences[suffixes[is_frequent]]])
    return look_up_codes(downcast_codes(new_rows, int(is_frequent.sum()) + 1), codes), extended


def _combine_codes(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    codes = downcast_codes(first, shape[0] * shape[1])
    codes *= shape[1]
    codes += second
    return codes
