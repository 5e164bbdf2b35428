"""From a table to a `Sample`: the choice and encoding of columns, intervention targets, and lags."""

import csv
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.discovery.problem import Knowledge, Sample
from analysis.errors import InputError
from analysis.tables import format_names, is_categorical, match_columns, numeric_table, to_float_array
from analysis.tables.validation import is_matrix
from analysis.text import format_count

MAX_LEVELS = 100
MAX_SAMPLE_CELLS = 200_000_000
# In fewer rows, distinct values or consecutive integers may be a coincidence.
MIN_IDENTIFIER_ROWS = 10
UNFORCED_LABEL = "none"

# A table with all of these columns is a sweep's trials table.
TRIAL_MARKERS = {"trial", "seed", "success", "wind_speed", "realtime_knob"}
# Its identifiers, and its outcomes other than the main ones, most of which are sums or parts of one another.
MINOR_TRIAL_COLUMNS = {
    *("trial", "seed", "containment_time", "fires_contained", "escaped", "fires_merged", "thinking_time"),
    *("digging_time", "driving_time", "retreats", "bulldozers_lost", "bulldozers_run_dry", "refuellings"),
    *("fire_reports", "mean_wind_speed", "failures", "recoveries", "failed_attempts"),
}
MINOR_TRIAL_PREFIXES = ("failures_", "recoveries_")
# A trial lacks a stage that it never reached, so such a value is undefined and cannot be imputed.
MAX_UNDEFINED_SHARE = 0.05


class ColumnSelection(NamedTuple):
    """The columns of a search, by the table's own labels."""

    labels: list[Any]
    knowledge: Knowledge
    # For each reason, the columns that the default selection omits.
    left_out: dict[str, list[str]]
    target_column: Any = None
    time: Any = None
    trace: Any = None

    def get_design_labels(self) -> list[Any]:
        """Return the target, time and trace columns that are present."""
        return [label for label in (self.target_column, self.time, self.trace) if label is not None]


def split_names(text: str, columns: Iterable[Any]) -> list[str]:
    """Split `text` at commas and arrows. A name that contains a comma stands alone, or in double quotes."""
    if text in columns:
        return [text]
    line = " ".join(text.replace("->", ",").splitlines())
    return [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True), []) if cell.strip()]


def select_columns(
    table: pd.DataFrame,
    columns: Iterable[str] | None,
    match_knowledge: Callable[[list[str]], Knowledge],
    target_column: str | None,
    time: str | None,
    trace: str | None,
    is_time_series: bool,
) -> ColumnSelection:
    """Resolve the column arguments of `discover`. `match_knowledge` receives the candidate variables."""
    is_default = columns is None and table.columns.is_unique and len(table) > 0
    discrete = _list_possibly_discrete_columns(table) if is_default else []
    if target_column is None:
        target_column = _find_target_column(table, discrete)
    design = [
        None if name is None else match_columns(table, [name])[0] for name in (target_column, time, trace)
    ]
    candidates = match_columns(table, table.columns if columns is None else columns)
    labels = [label for label in candidates if label not in design]
    knowledge = match_knowledge(list(map(str, labels)))
    named = knowledge.get_names()

    reasons: dict[Any, str] = {}
    if is_default and set(labels) >= TRIAL_MARKERS:
        reasons = _find_unusable_trial_columns(table, labels, named)
    elif is_default:
        reasons = {label: "row identifiers" for label in discrete if _is_identifier(table[label])}
        # Several shuffled numberings are rank-transformed variables.
        shuffled = [
            label for label in reasons if table[label].dtype.kind != "O" and not _is_sorted(table[label])
        ]
        if len(shuffled) > 1:
            reasons = {label: reason for label, reason in reasons.items() if label not in shuffled}
        if target_column is not None:
            # `firesim truth` labels each interventional row with the seed that replays it.
            reasons["seed"] = "row identifiers"
        if is_time_series:
            # A series can be constant by chance, and the trace column of a single series always is.
            reasons |= dict.fromkeys(table.columns[table.nunique() < 2], "constant")
    selected, left_out = [], dict[str, list[str]]()
    for label in labels:
        if label in reasons and str(label) not in named:
            left_out.setdefault(reasons[label], []).append(str(label))
        else:
            selected.append(label)
    return ColumnSelection(selected, knowledge, left_out, *design)


def _list_possibly_discrete_columns(table: pd.DataFrame) -> list[Any]:
    """Return the columns whose first cell is not a fraction. Reading one row is faster than each column."""
    return [
        label
        for label, value in zip(table.columns.tolist(), table.iloc[0].tolist(), strict=True)
        if not (isinstance(value, float) and 0 < value % 1 < 1)
    ]


def _is_sorted(column: pd.Series) -> bool:
    return column.is_monotonic_increasing or column.is_monotonic_decreasing


def _is_identifier(column: pd.Series) -> bool:
    """Return whether `column` numbers the rows, or gives most rows a text of their own."""
    if column.dtype.kind not in "iuf":
        return is_categorical(column) and column.nunique() > max(column.count() / 2, MIN_IDENTIFIER_ROWS - 1)
    values = to_float_array(column)
    if not (np.isfinite(values).all() and len(values) - 1 <= np.ptp(values) < 2 * len(values)):
        return False
    min_rows = MIN_IDENTIFIER_ROWS * (1 if _is_sorted(column) else 3)
    return len(values) >= min_rows and bool((values % 1 == 0).all()) and column.is_unique


def _find_unusable_trial_columns(table: pd.DataFrame, labels: list[Any], named: list[str]) -> dict[Any, str]:
    """Return the columns of a trials table that the default selection omits, each with its reason."""
    reasons = {}
    for label in labels:
        if label in MINOR_TRIAL_COLUMNS or str(label).startswith(MINOR_TRIAL_PREFIXES):
            reasons[label] = "identifiers or minor outcomes"
        elif table[label].isna().mean() > MAX_UNDEFINED_SHARE:
            reasons[label] = "often missing"
        elif table[label].nunique() < 2:
            reasons[label] = "constant"

    # Dropping incomplete rows can leave a column constant, as `success` is if only failures lack a stage.
    selected = list(named)
    candidates = [label for label in labels if label not in reasons and label not in named]
    encoded, _ = encode_columns(table, selected + candidates)
    complete = pd.DataFrame(encoded, columns=selected + candidates).dropna()
    for label in candidates if len(complete) > encoded.shape[1] else []:
        try:
            numeric_table(complete, [*selected, label]).moments()
            selected.append(label)
        except InputError:
            reasons[label] = "determined by the others"
    return reasons


def encode_columns(
    table: pd.DataFrame, labels: Sequence[Any], categorical: Sequence[Any] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns as floats, with NaN for missing values, and their level counts (0 if numeric)."""
    level_counts = np.zeros(len(labels), dtype=np.int64)
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(table.dtypes.values))
    if is_plain and not categorical and table.columns.is_unique and 2 * len(labels) > table.shape[1]:
        # pandas converts a whole table faster than it returns the columns one by one.
        indices = list(map(table.columns.get_loc, labels))
        return table.to_numpy(float).T.take(indices, axis=0).T, level_counts
    values = np.empty((len(table), len(labels)), order="F")
    for index, label in enumerate(labels):
        column = table[label]
        if column.dtype.kind == "M":
            raise InputError(
                f"column {label!r} holds dates. In a time series, name it with --time (time= in Python). "
                "Otherwise leave it out of --columns (columns= in Python)"
            )
        if label not in categorical and not is_categorical(column):
            values[:, index] = to_float_array(column)
            continue
        codes, levels = pd.factorize(column)
        if len(levels) > MAX_LEVELS:
            raise InputError(
                f"column {label!r} has {len(levels):,} categories, and the limit is {MAX_LEVELS}. "
                "Merge some, or leave it out of --columns (columns= in Python)"
            )
        # Levels are numbered by falling frequency, so that their spelling has no effect.
        order = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")
        values[:, index] = np.append(np.argsort(order), np.nan)[codes]
        level_counts[index] = len(levels)
    return values, level_counts


def build_sample(table: pd.DataFrame, labels: Sequence[Any], categorical: Sequence[Any]) -> Sample:
    """Encode these columns, and reject any that is infinite, empty or constant."""
    names = [str(label) for label in labels]
    if len(set(names)) < len(names) or len(table) < 2 or is_matrix(table):
        # This raises the error for a repeated name, a lack of rows, or a covariance matrix without `n`.
        numeric_table(table, labels)
    values, level_counts = encode_columns(table, labels, categorical)
    lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
    with np.errstate(invalid="ignore"):
        is_valid = np.isfinite(lowest) & (highest / 2 - lowest / 2 > 2 * np.spacing(np.abs(highest)))
    for index in np.flatnonzero(~is_valid):
        numeric_table(pd.DataFrame({names[index]: values[:, index]}))
    return Sample(names, values, level_counts)


def _find_target_column(table: pd.DataFrame, candidates: list[Any]) -> Any:
    """Return the text column whose cells are all `none` or column names, if there is one."""
    for label in candidates:
        levels = set(map(str, table[label].dropna().unique())) if table[label].dtype.kind == "O" else set()
        if UNFORCED_LABEL in levels and len(levels) > 1:
            names = {name for level in levels - {UNFORCED_LABEL} for name in _split_targets(level, table)}
            if names <= set(table.columns):
                return label
    return None


def _split_targets(cell: str, table: pd.DataFrame) -> list[str]:
    return split_names(cell if cell in table.columns else cell.replace(";", ","), table.columns)


def parse_targets(table: pd.DataFrame, target_column: Any, labels: Sequence[Any]) -> np.ndarray | None:
    """Return [row, variable]: whether the row's cell in `target_column` names the variable."""
    codes, levels = pd.factorize(table[target_column])
    # The last row is for missing cells, whose code is -1.
    is_named = np.zeros((len(levels) + 1, len(labels)), dtype=bool)
    for index, level in enumerate(map(str, levels)):
        if level.strip().casefold() == UNFORCED_LABEL:
            continue
        try:
            targets = match_columns(table, _split_targets(level, table))
        except InputError as error:
            raise InputError(
                f"each cell of target_column {target_column!r} must be {UNFORCED_LABEL!r} or name the "
                f"forced columns, but {error}"
            ) from None
        is_named[index] = [label in targets for label in labels]
    return is_named[codes] if is_named.any() else None


def add_lags(
    sample: Sample, table: pd.DataFrame, lag_count: int, time: Any, trace: Any
) -> tuple[Sample, list[str]]:
    """Append the variables at lags 1 to `lag_count` as columns. Return the rows that have them, and notes."""
    if sample.values.size * (lag_count + 1) > MAX_SAMPLE_CELLS:
        raise InputError(
            f"rows × series × lags must be at most {MAX_SAMPLE_CELLS:,}, "
            f"got {sample.values.size * (lag_count + 1):,}. Lower max_lag, or choose fewer columns"
        )
    order, is_start, notes = _order_steps(table, time, trace)
    if time is None and trace is None:
        _reject_step_counter(sample)
    positions = np.arange(len(order))
    rows = np.flatnonzero(positions - np.maximum.accumulate(positions * is_start) >= lag_count)
    column_count = len(sample.names) * (lag_count + 1)
    if len(rows) <= column_count:
        raise InputError(
            f"{len(sample.names)} series at lags 0 to {lag_count} need over {column_count:,} rows that "
            f"follow {format_count(lag_count, 'consecutive step')} of their own trace, got {len(rows):,}. "
            + " ".join([*notes, "Lower max_lag, or choose fewer columns"])
        )
    series = sample.values.T
    values = np.concatenate([series.take(order[rows - lag], axis=1) for lag in range(lag_count + 1)]).T
    is_forced = None if sample.is_forced is None else sample.is_forced[order[rows]]
    return Sample(sample.names, values, np.tile(sample.level_counts, lag_count + 1), is_forced), notes


def _order_steps(table: pd.DataFrame, time: Any, trace: Any) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the rows by trace and time, whether each starts a run of consecutive steps, and notes."""
    for label in (time, trace):
        if label is not None and table[label].hasnans:
            raise InputError(f"column {label!r} is empty in data row {table[label].isna().argmax() + 1}")
    traces = np.zeros(len(table), int) if trace is None else pd.factorize(table[trace], sort=True)[0]
    times = np.arange(len(table)) if time is None else _parse_times(table[time])
    order = np.lexsort((times, traces))
    is_start = np.append(True, np.diff(traces[order]) != 0)
    if time is None or is_start.all():
        return order, is_start, []

    def describe_interval(is_selected: np.ndarray) -> str:
        position = np.flatnonzero(~is_start)[is_selected.argmax()]
        return "from {} to {}".format(*table[time].iloc[order[position - 1 : position + 1]])

    intervals = np.diff(times[order])[~is_start[1:]]
    if not intervals.all():
        remedy = " Name the column that separates the series with --trace (trace= in Python)"
        raise InputError(
            f"time column {time!r} repeats a value within one trace, {describe_interval(intervals == 0)}."
            + (remedy if trace is None else "")
        )
    step_counts = intervals / np.sort(intervals)[(len(intervals) - 1) // 2]
    is_irregular = (np.abs(step_counts - step_counts.round()) > 0.05) | (step_counts < 0.5)
    if is_irregular.any():
        raise InputError(
            f"time column {time!r} is irregular: the interval {describe_interval(is_irregular)} is "
            f"{step_counts[is_irregular][0]:.3g} times the median. Resample the series at a fixed step, "
            "or omit --time (time= in Python) to treat the rows as consecutive steps"
        )
    is_gap = step_counts > 1.5
    if not is_gap.any():
        return order, is_start, []
    note = (
        f"Time column {time!r} has {format_count(int(is_gap.sum()), 'gap')}, the first "
        f"{describe_interval(is_gap)}. No lag crosses a gap."
    )
    is_start[np.flatnonzero(~is_start)[is_gap]] = True
    return order, is_start, [note]


def _parse_times(column: pd.Series) -> np.ndarray:
    """Convert numbers, durations or ISO 8601 dates to numbers. Monthly dates become month numbers."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy()
    with suppress(InputError):
        if np.isfinite(times := to_float_array(column)).all():
            return times
    dates = pd.to_datetime(column.astype(str), format="ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        raise InputError(
            f"time column {column.name!r} must hold finite numbers or ISO 8601 dates such as 2024-01-31, "
            f"got {column.iloc[dates.isna().argmax()]!r:.40}"
        )
    months = (12 * dates.dt.year + dates.dt.month).to_numpy(float)
    if len(np.unique(months)) == dates.nunique() and (
        dates.dt.day.nunique() == 1 or dates.dt.is_month_end.all()
    ):
        return months
    return (dates - dates.min()).dt.total_seconds().to_numpy()


def _reject_step_counter(sample: Sample) -> None:
    """Reject a column that counts up and restarts, since the table is then probably a panel."""
    steps = np.diff(sample.values, axis=0)
    is_counter = ((steps == 1).mean(axis=0) > 0.6) & (steps < 0).any(axis=0) & (steps != 0).all(axis=0)
    if names := [name for name, flag in zip(sample.names, is_counter, strict=True) if flag]:
        raise InputError(
            f"{format_names(names)} counts steps and restarts, so the table may hold several series. "
            "Name the time and trace columns with --time and --trace (time= and trace= in Python)"
        )
