"""An event log: the roles of its columns, and its events as ordered arrays of integers."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.dependencies.encoding import (
    count_codes,
    downcast_codes,
    encode_labels,
    encode_traces,
    find_run_bounds,
    look_up_codes,
    renumber_ids,
)
from analysis.dependencies.ordering import order_events
from analysis.dependencies.timestamps import is_time_column
from analysis.errors import InputError
from analysis.files import PathLike
from analysis.tables import format_names, match_columns, normalize_name, read_table
from analysis.tables.dataset import Dataset
from analysis.validation import to_list

AUTO = "auto"
DEFAULT_COLUMN_NAMES = {
    "trace": ("trial", "trace", "trace_id", "case", "case_id", "case:concept:name", "session", "session_id"),
    "event": ("event", "activity", "concept:name"),
    "kind": ("kind",),
    "pair": ("failure_id", "fire"),
    "cost": ("cost_min",),
}
# A log with all of these columns is the simulator's, which records simultaneous events in causal order.
SIMULATOR_COLUMNS = {"time", "kind", "event", "agent", "failure_id"}

NO_POSITION = -1
FAILURE, ATTEMPT, RECOVERY = range(3)
ROLES = {"failure": FAILURE, "recovery": RECOVERY}

type ColumnNames = str | Sequence[str] | None
type Source = pd.DataFrame | Dataset | PathLike


@dataclass(frozen=True)
class Columns:
    """The column of each role. `time` is None if it is to be detected among the `unused` columns."""

    trace: tuple[str, ...]
    event: str
    time: tuple[str, ...] | None
    kind: str | None
    pair: str | None
    cost: str | None
    unused: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class EventLog:
    """The events in order. A position indexes them. In a plain sequence every event counts as a failure."""

    columns: Columns
    time_columns: tuple[str, ...]
    names: list[str]  # of the symbols: the failures, then the recoveries
    target_count: int  # the number of failure names
    symbol: np.ndarray
    trace: np.ndarray
    target: np.ndarray  # the symbol of the next failure in the trace, or `target_count` if none is known
    previous: np.ndarray  # the position of a recovery's own failure, or of the event before a failure
    costs: dict[str, float]  # the mean cost of recovering from each failure
    skipped: dict[str, int]  # the number of rows left out, by kind
    tied_count: int  # the number of events left out because their order is unknown
    unpaired_count: int  # the number of recoveries with no failure of their own

    @property
    def trace_count(self) -> int:
        return int(self.trace[-1]) + 1

    @property
    def has_recoveries(self) -> bool:
        return self.target_count < len(self.names)

    @property
    def similar_names(self) -> list[str]:
        """The names that differ only in letter case or a final punctuation mark. They are not merged."""
        keys = {name: normalize_name(name).rstrip(".,;:!") for name in self.names}
        counts = Counter(keys.values())
        return sorted(name for name, key in keys.items() if counts[key] > 1)


def read_events(path: PathLike, *labels: str, **options: Any) -> pd.DataFrame:
    """Read an event log from a file or a data set, keeping labels such as `NA` and `007` as text.

    Parameters
    ----------
    path
        Anything that `read_table` reads.
    *labels
        Columns to keep as text, besides those with a default name for the trace, event, kind or pair.
    **options
        Further keywords of `read_table`.
    """
    defaults = [name for role in ("trace", "event", "kind", "pair") for name in DEFAULT_COLUMN_NAMES[role]]
    text_columns = [*defaults, *(name.replace("_", " ") for name in defaults), *labels]
    return read_table(Path(path), table="events", text_columns=text_columns, **options)


def load_events(source: Source, *roles: ColumnNames, **read_options: Any) -> pd.DataFrame:
    """Return the events of `source`. In a file, the columns that `roles` name are read as text."""
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, Dataset):
        return source.events
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"events must be a DataFrame, a data set or a path, got {type(source).__name__}")
    return read_events(source, *(name for role in roles for name in to_list(role)), **read_options)


def select_columns(
    events: pd.DataFrame, trace: ColumnNames, time: ColumnNames, **roles: str | None
) -> Columns:
    """Resolve each role, given as a column's name, None for no column, or AUTO for a default name."""
    if not events.columns.is_unique:
        raise InputError(f"two columns are named {events.columns[events.columns.duplicated()][0]!r}")
    labels = {normalize_name(name).replace(" ", "_"): name for name in reversed(events.columns)}

    def find_column(role: str, name: str | None) -> str | None:
        if name != AUTO:
            return None if name is None else match_columns(events, [name])[0]
        return next((labels[default] for default in DEFAULT_COLUMN_NAMES[role] if default in labels), None)

    def build_error(role: str, alternative: str = "") -> InputError:
        choices = format_names(events.columns)
        return InputError(
            f"which column names the {role}? Choose one of {choices} with --{role}{alternative}"
        )

    selected = {role: find_column(role, name) for role, name in roles.items()}
    event = selected.pop("event")
    if event is None:
        raise build_error("event")
    traces = tuple(column for name in to_list(trace) if (column := find_column("trace", name)) is not None)
    times: tuple[str, ...] | None = None
    if to_list(time) == ["none"] and "none" not in events:
        times = ()
    elif to_list(time) != [AUTO]:
        times = tuple(match_columns(events, to_list(time)))
    if event in (*traces, *(times or ())):
        raise InputError(f"column {event!r} cannot name the event and also the trace or the time")
    if selected["kind"] == event:
        selected["kind"] = None
    used = {event, *traces, *(times or ()), *selected.values()}
    columns = Columns(
        traces, event, times, unused=tuple(name for name in events if name not in used), **selected
    )
    if trace == AUTO and not traces and not all(is_time_column(events[name]) for name in columns.unused):
        raise build_error("trace", ", or pass --one-trace (trace=None in Python)")
    return columns


def build_event_log(
    events: pd.DataFrame,
    columns: Columns,
    kinds: Sequence[str] | None = None,
    day_first: bool | None = None,
    trust_file_order: bool = False,
) -> EventLog:
    """Order and encode the failures and recoveries or, with `kinds`, those kinds as a plain sequence."""
    if events[columns.event].hasnans:
        events = events.dropna(how="all")
    if events.empty:
        raise InputError("the log has no events")
    is_simulated = set(events.columns) >= SIMULATOR_COLUMNS
    time_columns = ("time",) if is_simulated and columns.time is None else columns.time
    unused = () if is_simulated or time_columns == () else columns.unused
    required = [
        *columns.trace,
        columns.event,
        columns.kind,
        columns.pair,
        columns.cost,
        *(time_columns or ()),
        *unused,
    ]
    rows = events[[name for name in dict.fromkeys(required) if name is not None]]
    rows, role, skipped = _select_kinds(rows, columns, kinds)
    trace = encode_traces(rows, columns.trace)
    order, is_tied, time_columns = order_events(rows, trace, time_columns, unused, day_first)
    symbol, names = encode_labels(rows[columns.event])
    symbol = downcast_codes(symbol, 2 * len(names))
    link = pd.factorize(rows[columns.pair])[0] + 1 if columns.pair and role is not None else None

    is_uncertain = None
    # The simulator's rows are trusted only while they are in the order in which it wrote them.
    if is_tied is not None and not (trust_file_order or (is_simulated and _is_in_file_order(order, trace))):
        # Sorted names make the result independent of which tied row comes first.
        ranks = np.argsort(np.argsort(names))
        symbol, names = ranks.astype(symbol.dtype)[symbol], sorted(names)
        order, is_uncertain = _find_uncertain_events(
            np.arange(len(trace))[order], is_tied, trace, symbol, role, link
        )
    trace, symbol = trace[order], symbol[order]
    previous = None
    if role is not None:
        role = role[order]
        previous = _find_own_failures(trace, role == FAILURE, None if link is None else link[order])
    costs = (
        _compute_mean_costs(rows[columns.cost].iloc[order], symbol, previous, names) if columns.cost else {}
    )
    unpaired_count = 0 if previous is None else int(((previous == NO_POSITION) & (role == RECOVERY)).sum())

    # Attempts were needed only for their cost. An uncertain event splits its trace into segments.
    is_kept = role != ATTEMPT if role is not None and ATTEMPT in role else None
    segment = trace
    if is_uncertain is not None:
        segment = trace + np.cumsum(is_uncertain)
        is_kept = ~is_uncertain if is_kept is None else is_kept & ~is_uncertain
    if is_kept is not None:
        if not is_kept.any():
            raise InputError(
                f"every event has the same {format_names(time_columns)} as another, so none has a known "
                "order. If tied rows are in order, pass --trust-file-order (trust_file_order=True)"
            )
        if role is not None and previous is not None:
            new_positions = np.append(np.where(is_kept, is_kept.cumsum() - 1, NO_POSITION), NO_POSITION)
            role, previous = role[is_kept], new_positions[previous[is_kept]]
        symbol, segment, trace = symbol[is_kept], segment[is_kept], renumber_ids(trace[is_kept])
    starts = find_run_bounds(segment)[:-1]

    if role is None or previous is None:
        target_count, target = len(names), np.roll(symbol, -1)
        target[starts - 1] = target_count
        previous = np.arange(-1, len(trace) - 1, dtype=np.int32)
    else:
        is_failure = role == FAILURE
        symbol, names, target_count = _separate_recoveries(symbol, is_failure, names)
        target = _find_next_failures(symbol, is_failure, starts, target_count)
        # So far each failure is its own `previous`. One less is the event before it.
        previous -= is_failure
    previous[starts] = NO_POSITION
    tied_count = 0 if is_uncertain is None else int(is_uncertain.sum())
    return EventLog(
        columns, time_columns, names, target_count, symbol, trace, target, previous, costs, skipped,
        tied_count, unpaired_count,
    )  # fmt: skip


def _select_kinds(
    rows: pd.DataFrame, columns: Columns, kinds: Sequence[str] | None
) -> tuple[pd.DataFrame, np.ndarray | None, dict[str, int]]:
    """Return the rows to read, their roles unless they are a plain sequence, and a count of the others."""
    if columns.kind is None:
        if kinds:
            raise InputError("kinds were chosen, but the log has no kind column")
        return rows, None, {}
    codes, labels = encode_labels(rows[columns.kind])
    present = [normalize_name(label) for label in labels]
    selected = [normalize_name(kind) for kind in kinds] if kinds else ["failure", "recovery"]
    for kind in selected if kinds else selected[:1]:
        if kind not in present:
            raise InputError(
                f"column {columns.kind!r} has no {kind!r} rows, only {format_names(labels)}; "
                "to read every row as one sequence, pass --plain (kind=None in Python)"
            )
    skipped: Counter[str] = Counter()
    if not set(present) <= set(selected):
        for kind, count in zip(present, np.bincount(codes).tolist(), strict=True):
            if kind in selected:
                continue
            if not kinds and (similar := get_close_matches(kind, selected, cutoff=0.85)):
                raise InputError(
                    f"column {columns.kind!r} holds {kind!r}; if that means {similar[0]!r}, correct it"
                )
            skipped[kind] += count
        is_read = np.isin(present, selected + ["attempt"] * bool(columns.cost and not kinds))[codes]
        rows, codes = rows[is_read], codes[is_read]
    roles = np.array([ROLES.get(kind, ATTEMPT) for kind in present], dtype=np.int8)
    return rows, None if kinds else look_up_codes(roles, codes), dict(skipped)


def _is_in_file_order(order: np.ndarray | slice, trace: np.ndarray) -> bool:
    return isinstance(order, slice) or np.array_equal(order, np.argsort(trace, kind="stable"))


def _find_uncertain_events(
    order: np.ndarray,
    is_tied: np.ndarray,
    trace: np.ndarray,
    symbol: np.ndarray,
    role: np.ndarray | None,
    link: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Sort tied events canonically, and mark those whose true order is unknown and could matter.

    The order within a group of simultaneous events is known if they are identical, or if they are a failure
    and the recovery that only it can own.
    """
    group = np.cumsum(np.append(True, ~is_tied)) - 1
    if role is None:
        is_different = is_tied & (symbol[order][1:] != symbol[order][:-1])
        return order, np.isin(group, group[1:][is_different], kind="table")
    order = order[np.lexsort((symbol[order], role[order], group))]
    role = role[order]
    failure_counts, recovery_counts = (np.bincount(group, role == value) for value in (FAILURE, RECOVERY))
    is_uncertain = failure_counts + recovery_counts > 1
    if link is not None:
        is_pair = (failure_counts == 1) & (recovery_counts == 1)
        owner = renumber_ids(trace[order] * (link.max() + np.int64(1)) + link[order])
        failures, recoveries = (owner[is_pair[group] & (role == value)] for value in (FAILURE, RECOVERY))
        has_one_failure = np.bincount(owner, role == FAILURE) == 1
        is_uncertain[is_pair] = (failures != recoveries) | ~has_one_failure[failures]
    return order, is_uncertain[group] & (role != ATTEMPT)


def _find_own_failures(trace: np.ndarray, is_failure: np.ndarray, link: np.ndarray | None) -> np.ndarray:
    """Return, for each event, the position of the latest failure with the same trace and link."""
    group, order = trace, None
    if link is not None:
        group = trace * (link.max() + 1) + link
        order = np.argsort(group, kind="stable")
        group, is_failure = group[order], is_failure[order]
    latest = np.arange(1, len(trace) + 1, dtype=np.int32)
    latest *= is_failure
    np.maximum.accumulate(latest, out=latest)
    latest *= group[latest - 1] == group
    latest -= 1
    if order is not None:
        latest[order] = np.append(order, NO_POSITION)[latest]
    return latest


def _compute_mean_costs(
    column: pd.Series, symbol: np.ndarray, own_failure: np.ndarray | None, names: list[str]
) -> dict[str, float]:
    """Return, by failure name, the mean total cost of the rows that belong to one such failure."""
    cost = pd.to_numeric(column, errors="coerce")
    if len(invalid := column[cost.isna() & column.notna()]):
        raise InputError(f"column {column.name!r} holds costs, but {invalid.iloc[0]!r} is not a number")
    owners = failures = symbol
    if own_failure is not None:
        owners = np.append(symbol, len(names))[own_failure]
        failures = symbol[own_failure == np.arange(len(symbol))]
    totals = np.bincount(owners, cost.to_numpy(float, na_value=0), len(names))[: len(names)]
    counts = np.bincount(failures, minlength=len(names))
    return {
        name: float(total / count) for name, total, count in zip(names, totals, counts, strict=True) if count
    }


def _separate_recoveries(
    symbol: np.ndarray, is_failure: np.ndarray, names: list[str]
) -> tuple[np.ndarray, list[str], int]:
    """Renumber the symbols with the failures first. A failure and a recovery may share a name."""
    symbol = symbol + symbol.dtype.type(len(names)) * ~is_failure
    is_used = count_codes(symbol, 2 * len(names)) > 0
    symbol = look_up_codes((is_used.cumsum() - 1).astype(symbol.dtype), symbol)
    return symbol, list(compress(names * 2, is_used)), int(is_used[: len(names)].sum())


def _find_next_failures(
    symbol: np.ndarray, is_failure: np.ndarray, segment_starts: np.ndarray, target_count: int
) -> np.ndarray:
    """Return the symbol of each event's next failure in its segment, or `target_count` if there is none."""
    # All events from one failure or segment start up to the next have the same target.
    is_boundary = is_failure.copy()
    is_boundary[segment_starts] = True
    boundaries = np.flatnonzero(is_boundary)
    targets = symbol.copy()
    targets[segment_starts] = target_count
    return np.repeat(targets[np.roll(boundaries, -1)], np.diff(boundaries, append=len(symbol)))
