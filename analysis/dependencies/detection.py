"""Dependency detection: test the counts, correct for multiplicity, prune overlapping precursors, and rank."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.dependencies.counting import (
    MAX_PRECURSOR_LENGTH,
    Cell,
    Family,
    TraceBatch,
    compute_direction,
    count_precursors,
    split_into_batches,
)
from analysis.dependencies.event_log import (
    AUTO,
    ColumnNames,
    Source,
    build_event_log,
    load_events,
    select_columns,
)
from analysis.dependencies.inference import (
    Excess,
    apply_benjamini_hochberg,
    compute_chi_square_p,
    compute_excesses,
    compute_g,
    estimate_effects,
    g_test,
)
from analysis.dependencies.result import Dependencies, Dependency
from analysis.progress import Progress
from analysis.validation import to_list, validate_integer, validate_number

DEFAULT_MIN_COUNT = 5
BLOCK_CELL_COUNT = 200_000


class _Overlap(NamedTuple):
    """A short precursor, and the longer ones of one family that contain it."""

    short: Cell
    extensions: list[Cell]  # the significant ones
    sibling_rows: np.ndarray  # all of them
    is_heterogeneous: bool


def find_dependencies(
    events: Source,
    trace: ColumnNames = AUTO,
    event: str = AUTO,
    time: ColumnNames = AUTO,
    *,
    kind: str | None = AUTO,
    pair: str | None = AUTO,
    cost: str | None = AUTO,
    kinds: Sequence[str] | None = None,
    day_first: bool | None = None,
    trust_file_order: bool = False,
    published: bool = False,
    max_length: int = 2,
    min_count: int | None = None,
    alpha: float = 0.05,
    prune: bool = True,
    progress: Progress | None = None,
) -> Dependencies:
    """Find the precursors that make the next failure, or the next event, more or less likely.

    Each column parameter is a name, None if the log has no such column, or "auto" to detect it.

    Parameters
    ----------
    events
        The log, with one row for each event: a DataFrame, the data set of a sweep, or the path of either.
    trace
        The column or columns that identify a trace.
    event
        The column that names the event.
    time
        The column that orders the events, or several with the most significant first. None means file order.
    kind
        The column that marks each row as a failure or a recovery.
    pair
        The column that joins a failure to its recovery.
    cost
        The column with the cost of recovering, for the ranking.
    kinds
        Read the rows of these kinds as one plain sequence.
    day_first
        Whether 01/02/2024 is in February. It is needed only if the order of events depends on it.
    trust_file_order
        Order events with equal times as in `events`. By default no count involves such events, unless the
        log is the simulator's own.
    published
        Use the published G-test, with no correction for multiple tests or for differences between traces.
    max_length
        The number of events in the longest precursor.
    min_count
        The number of occurrences that a precursor needs to be tested. By default 5, or 1 if `published`.
    alpha
        The false discovery rate or, if `published`, the level of each test.
    prune
        Choose between overlapping precursors.
    progress
        Called with the number of events processed and their total.

    Returns
    -------
    Dependencies
        The dependencies, in rank order.
    """
    alpha = validate_number("alpha", alpha, 0, 1, exclusive=True)
    max_length = validate_integer("max_length", max_length, 1, MAX_PRECURSOR_LENGTH)
    default_min_count = 1 if published else DEFAULT_MIN_COUNT
    min_count = validate_integer("min_count", default_min_count if min_count is None else min_count, 1)
    events = load_events(events, trace, event, kind, pair)
    columns = select_columns(events, trace, time, event=event, kind=kind, pair=pair, cost=cost)
    log = build_event_log(events, columns, to_list(kinds), day_first, trust_file_order)
    families = count_precursors(log, max_length, min_count)
    test_count = sum(len(rows) * len(targets) for rows, targets in map(_find_testable, families))

    batches = split_into_batches(log)
    g_values = _run_g_tests(families, published, alpha, test_count)
    if published:
        significant = {cell: compute_chi_square_p(g) for cell, g in g_values.items()}
        excesses, covered = None, {}
    else:
        # A longer precursor that adds nothing to a shorter one would be no further discovery.
        covered = _find_covered_cells(list(g_values), alpha) if prune else {}
        significant, excesses = _run_shuffle_tests(g_values, covered, batches, alpha, test_count, progress)
        covered = {cell: short for cell, short in covered.items() if cell not in excesses}
    threshold = alpha * len(significant) / max(test_count, 1)
    redundant = (
        covered | _find_redundant_cells(list(significant), excesses, alpha, threshold) if prune else {}
    )

    effects = estimate_effects([cell for cell in significant if cell not in redundant], batches)
    dependencies = [
        Dependency(
            precursor=cell.precursor,
            target=log.names[cell.target],
            table=cell.table,
            g=g_values[cell],
            p=compute_chi_square_p(g_values[cell]),
            p_shuffle=excesses[cell].compute_p(compute_direction(cell.table)) if excesses else None,
            p_adjusted=significant[cell],
            expected=cell.table[0][0] - excesses[cell].value if excesses else None,
            ratio=effect.ratio,
            interval=effect.interval,
            cost=log.costs.get(log.names[cell.target]),
            kinds=cell.kinds,
        )
        for cell, effect in effects.items()
    ]
    pruned = sorted(
        (cell.precursor, log.names[cell.target], other.precursor) for cell, other in redundant.items()
    )
    ranked = _rank_dependencies(dependencies)
    return Dependencies(ranked, tuple(pruned), published, alpha, test_count, min_count, log, families)


def _find_testable(family: Family) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and the targets that have an alternative to be compared with."""
    step_count, totals = family.step_count, family.target_totals
    rows = np.flatnonzero(family.row_totals[:-1] < step_count)
    return rows, np.flatnonzero((totals > 0) & (totals < step_count))


def _run_g_tests(families: list[Family], published: bool, alpha: float, test_count: int) -> dict[Cell, float]:
    """Return G for each cell that passes its G-test."""
    critical_g = NormalDist().inv_cdf(alpha / 2) ** 2
    blocks = [np.empty((4, 0))]
    for index, family in enumerate(families):
        all_rows, targets = _find_testable(family)
        for rows in np.array_split(all_rows, 1 + len(all_rows) * len(targets) // BLOCK_CELL_COUNT):
            a = family.counts[np.ix_(rows, targets)]
            totals, c = family.row_totals[rows, None], family.target_totals[targets] - a
            g = compute_g(a, totals - a, c, family.step_count - totals - c, published)
            row, column = np.nonzero(g >= critical_g)
            blocks.append(np.array([np.full(len(row), index), rows[row], targets[column], g[row, column]]))
    passing = np.hstack(blocks)
    if not published:
        # The larger of two p-values can pass only where the G-test's alone would.
        p = np.array([compute_chi_square_p(g) for g in passing[3].tolist()])
        passing = passing[:, apply_benjamini_hochberg(p, test_count) <= alpha]
    return {
        Cell(families[int(index)], int(row), int(target)): g for index, row, target, g in passing.T.tolist()
    }


def _run_shuffle_tests(
    g_values: dict[Cell, float],
    covered: dict[Cell, Cell],
    batches: list[TraceBatch],
    alpha: float,
    test_count: int,
    progress: Progress | None,
) -> tuple[dict[Cell, float], dict[Cell, Excess]]:
    """Adjust each cell's larger p-value. A covered cell is tested only if its shorter precursor fails."""
    excesses: dict[Cell, Excess] = {}
    p_values: dict[Cell, float] = {}
    significant: dict[Cell, float] = {}
    pending = [cell for cell in g_values if cell not in covered]
    while pending:
        excesses |= compute_excesses(pending, batches, progress)
        for cell in pending:
            shuffle_p = excesses[cell].compute_p(compute_direction(cell.table))
            p_values[cell] = max(compute_chi_square_p(g_values[cell]), shuffle_p)
        adjusted = apply_benjamini_hochberg(np.array(list(p_values.values())), test_count).tolist()
        significant = {cell: p for cell, p in zip(p_values, adjusted, strict=True) if p <= alpha}
        failed = p_values.keys() - significant.keys()
        pending = [cell for cell, short in covered.items() if short in failed and cell not in p_values]
    return significant, excesses


def _find_covered_cells(cells: Sequence[Cell], alpha: float) -> dict[Cell, Cell]:
    """Map each longer precursor that the test of homogeneity alone rules out to its shorter one."""
    covered: dict[Cell, Cell] = {}
    heterogeneous: set[Cell] = set()
    for overlap in _iterate_overlaps(cells, alpha):
        covered |= dict.fromkeys(overlap.extensions, overlap.short)
        heterogeneous.update(overlap.extensions if overlap.is_heterogeneous else ())
    return {cell: short for cell, short in covered.items() if cell not in heterogeneous}


def _find_redundant_cells(
    significant: Sequence[Cell], excesses: Mapping[Cell, Excess] | None, alpha: float, threshold: float
) -> dict[Cell, Cell]:
    """Map each precursor to prune to the overlapping one that replaces it.

    The extensions of a short precursor are tested for homogeneity. Without `excesses` that alone decides, as
    in the paper. With them, an extension must also exceed its siblings, and the short precursor stays if it
    holds without such extensions, at the `threshold` that the dependencies themselves passed.
    """
    replaced, covered = {}, []
    for overlap in _iterate_overlaps(significant, alpha):
        distinct = overlap.extensions if overlap.is_heterogeneous else []
        if excesses is not None:
            level = alpha / len(overlap.sibling_rows)
            distinct = [cell for cell in distinct if _test_extension(cell, overlap, excesses) <= level]
        if distinct and (excesses is None or _test_remainder(distinct, overlap, excesses) > threshold):
            replaced[overlap.short] = distinct[0]
        covered += [(cell, overlap.short) for cell in overlap.extensions if cell not in distinct]
    return replaced | {cell: short for cell, short in covered if short not in replaced}


def _iterate_overlaps(cells: Sequence[Cell], alpha: float) -> Iterator[_Overlap]:
    cells_by_key = {(cell.sequence, cell.target): cell for cell in cells}
    groups = defaultdict(list)
    for (sequence, target), cell in cells_by_key.items():
        parts = [slice(start, None) for start in range(1, len(sequence))]
        if cell.family.ends_in_recovery and len(sequence) > 1:
            parts.append(slice(-2, -1))
        for part in parts:
            if short := cells_by_key.get((sequence[part], target)):
                groups[short, cell.family].append(cell)
    for (short, family), extensions in groups.items():
        # A single failure is the last but one event of a precursor that ends in its recovery.
        stop = family.sequences.shape[1] - (family.ends_in_recovery and not short.family.ends_in_recovery)
        is_match = family.sequences[:, stop - len(short.sequence) : stop] == short.sequence
        rows = np.flatnonzero(is_match.all(axis=1))
        hits = family.counts[rows, short.target]
        table = np.column_stack([hits, family.row_totals[rows] - hits])
        yield _Overlap(short, extensions, rows, len(rows) > 1 and g_test(table).p <= alpha)


def _test_extension(cell: Cell, overlap: _Overlap, excesses: Mapping[Cell, Excess]) -> float:
    """Return the p-value for an extension being stronger than its siblings, overall and within traces."""
    own_row, sign, rows = cell.table[0], compute_direction(cell.table), overlap.sibling_rows
    table = own_row, cell.family.build_table(rows[rows != cell.row], cell.target)[0]
    part, whole = excesses[cell], excesses[overlap.short]
    share = sum(own_row) / sum(overlap.short.table[0])
    difference = sign * (part.value - share * whole.value)
    variance = part.variance * (1 - share) ** 2 + max(whole.variance - part.variance, 0) * share**2
    if compute_direction(table) != sign or difference <= 0:
        return 1.0
    return max(g_test(table).p, compute_chi_square_p(difference**2 / variance if variance else math.inf))


def _test_remainder(distinct: Sequence[Cell], overlap: _Overlap, excesses: Mapping[Cell, Excess]) -> float:
    """Return the p-value of a short precursor over its steps outside the `distinct` extensions."""
    short, family = overlap.short, distinct[0].family
    sign = compute_direction(short.table)
    remainder = np.setdiff1d(overlap.sibling_rows, [cell.row for cell in distinct])
    table = (
        family.build_table(remainder, short.target)[0],
        family.build_table(overlap.sibling_rows, short.target)[1],
    )
    if compute_direction(table) != sign:
        return 1.0
    excess = Excess(*np.array(excesses[short]) - np.array([excesses[cell] for cell in distinct]).sum(axis=0))
    return max(g_test(table).p, excess.compute_p(sign))


def _rank_dependencies(dependencies: list[Dependency]) -> tuple[Dependency, ...]:
    """Sort by sparseness, then by direction, then by the sum of the ranks in significance and in cost."""
    ordered = sorted(
        dependencies, key=lambda item: (item.p_adjusted, -round(item.g, 6), item.precursor, item.target)
    )
    costs = pd.Series([item.cost for item in ordered], dtype=float).fillna(0).round(9)
    cost_ranks = costs.rank(ascending=False).tolist()
    indices = sorted(
        range(len(ordered)),
        key=lambda index: (ordered[index].sparse, not ordered[index].more_likely, index + cost_ranks[index]),
    )
    return tuple(ordered[index] for index in indices)
