"""Routes that avoid water and hot ground, and escape routes from an approaching fire."""

import math
import threading
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from firesim.world.jit import (
    Float32Array,
    Float64Array,
    Int32Array,
    Int64Array,
    Kernel,
    compile_inline,
    to_int64,
)

if TYPE_CHECKING:
    from firesim.scenario.schema import BulldozerSection
    from firesim.world.landscape import Landscape

# The weight of the A* heuristic. It lengthens a route by a few percent, and avoids most of the search.
GOAL_BIAS = 1.5
# A route may take this many times as long as the straight line across open ground, plus the allowed detour.
DETOUR_RATIO = 2.0
# A cost, in ticks, shares one integer with its cell index: a heap of integers is several times faster.
TICKS_PER_CELL = 1024
CELL_MASK = 0xFFFFFFFF
_MAX_DETOUR_CELLS = 1e6
_NO_GOAL = -1
_NO_ENTRY = 2**63 - 1


class Route(NamedTuple):
    cells: Sequence[int]
    # The length of open, level ground that takes as long to drive.
    effort_m: float


class _Grid(NamedTuple):
    drive_factor: Float32Array
    arrival_min: Float64Array
    row_count: int
    column_count: int
    cooling_min: float
    min_per_tick: float


class _SearchBuffers(NamedTuple):
    costs: Int32Array  # by cell, in ticks: negative once final, and zero between searches
    predecessors: Int32Array
    cells: Int32Array  # the cells reached during a search, and its route afterwards
    heap: Int64Array


def compute_travel_min(distance_m: float, speed_kph: float) -> float:
    """Compute the time that `distance_m` takes at `speed_kph`."""
    return distance_m / speed_kph * 0.06


class Router:
    """Route searches on one map. A cell is hot from its `arrival_min` until `cooling_min` later."""

    def __init__(self, landscape: Landscape, arrival_min: np.ndarray, section: BulldozerSection) -> None:
        self._cell_m, self._detour_m = landscape.cell_m, section.detour_km * 1000
        self._cell_count = landscape.drive_factor.size
        self._grid = _Grid(
            landscape.drive_factor,
            np.asarray(arrival_min, np.float64, "C", copy=False).reshape(self._cell_count),
            *landscape.shape,
            cooling_min=section.cooling_min,
            min_per_tick=compute_travel_min(landscape.cell_m, section.drive_kph) / TICKS_PER_CELL,
        )
        self._buffers, self._route_cells = _allocate_buffers(self._cell_count, threading.get_ident())

    def find_route(self, minute: float, start: int, goal: int, any_detour: bool = False) -> Route | None:
        """Find a route between two cells, within the allowed detour unless `any_detour` is set."""
        return self._search_route(minute, start, goal, 0.0, math.inf if any_detour else self._detour_m)

    def find_escape_route(self, minute: float, start: int, safe_m: float) -> Route | None:
        """Find the quickest route to any cell that is `safe_m` from hot ground."""
        return self._search_route(minute, start, _NO_GOAL, safe_m, self._detour_m)

    def is_open(self, cells: Sequence[int], from_min: float, until_min: float) -> bool:
        """Test that none of `cells` is hot between the two times, as far as `arrival_min` shows now."""
        return _is_open.call(self._grid, np.ascontiguousarray(cells, np.int32), from_min, until_min)

    def compute_clearance_m(self, minute: float, cell: int, within_m: float) -> float:
        """Compute the distance to the nearest hot cell, or `within_m` if there is none so near."""
        return self._cell_m * _compute_cell_clearance.call(self._grid, minute, cell, within_m / self._cell_m)

    def _search_route(
        self, minute: float, start: int, goal: int, safe_m: float, detour_m: float
    ) -> Route | None:
        if not (0 <= start < self._cell_count > goal):
            raise IndexError(f"cell indices must be below {self._cell_count}, got {start} and {goal}")
        cell_m, buffers = self._cell_m, self._buffers
        length, ticks = _search_route.call(
            self._grid, buffers, minute, start, goal, safe_m / cell_m, detour_m / cell_m
        )
        return Route(self._route_cells[:length], ticks / TICKS_PER_CELL * cell_m) if length else None


@lru_cache(maxsize=2)
def _allocate_buffers(cell_count: int, _thread_id: int) -> tuple[_SearchBuffers, array[int]]:
    """Allocate the buffers that all routers of one thread share, and `cells` in a form that slices faster."""
    # Each pair of neighbours is pushed at most once. Only the pages that a search touches take memory.
    heap = np.empty(4 * cell_count + 2, np.int64)
    costs, predecessors = np.zeros((2, cell_count), np.int32)
    cells = array("i", bytes(4 * cell_count))
    return _SearchBuffers(costs, predecessors, np.frombuffer(cells, np.int32), heap), cells


@compile_inline
def push_heap(heap: np.ndarray, size: int, entry: int) -> int:
    """Insert `entry` into the binary min-heap `heap[:size]`, and return the new size."""
    index = size
    while index > 0 and heap[np.uint64((index - 1) >> 1)] > entry:
        heap[np.uint64(index)] = heap[np.uint64((index - 1) >> 1)]
        index = (index - 1) >> 1
    heap[np.uint64(index)] = entry
    return size + 1


@compile_inline
def pop_heap(heap: np.ndarray, size: int) -> int:
    """Remove the minimum `heap[0]` from the binary min-heap `heap[:size]`, and return the new size."""
    size -= 1
    index = 0
    # Moving the gap down to a leaf first takes no branch that the processor could mispredict.
    while 2 * index + 1 < size:
        child = 2 * index + 1
        child += (heap[np.uint64(child + 1)] < heap[np.uint64(child)]) & (child + 1 < size)
        heap[np.uint64(index)] = heap[np.uint64(child)]
        index = child
    push_heap(heap, index, heap[np.uint64(size)])
    return size


@compile_inline
def write_path(predecessors: np.ndarray, end: int, cells: np.ndarray) -> int:
    """Write the path to `end` into `cells`, and return its length, which is 0 if `end` is -1.

    The start of the path is its own predecessor.
    """
    length, cell = to_int64(end >= 0), end
    while cell >= 0 and predecessors[cell] != cell:
        length, cell = length + 1, predecessors[cell]
    cell = end
    for index in range(length - 1, -1, -1):
        cells[index], cell = cell, predecessors[cell]
    return length


@compile_inline
def _is_hot(grid: _Grid, cell: int, from_min: float, until_min: float) -> bool:
    arrival_min = grid.arrival_min[np.uint64(cell)]
    return (from_min - grid.cooling_min < arrival_min) & (arrival_min <= until_min)


@compile_inline
def _compute_clearance(grid: _Grid, now: float, row: int, column: int, radius: float) -> float:
    reach = int(radius)
    nearest = radius * radius
    for other_row in range(max(row - reach, 0), min(row + reach + 1, grid.row_count)):
        for other_column in range(max(column - reach, 0), min(column + reach + 1, grid.column_count)):
            if _is_hot(grid, other_row * grid.column_count + other_column, now, now):
                south, east = other_row - row, other_column - column
                nearest = min(nearest, float(south * south + east * east))
    return math.sqrt(nearest)


@Kernel
def _compute_cell_clearance(grid: _Grid, now: float, cell: int, radius: float) -> float:
    return _compute_clearance(grid, now, cell // grid.column_count, cell % grid.column_count, radius)


@Kernel
def _is_open(grid: _Grid, cells: Int32Array, from_min: float, until_min: float) -> bool:
    is_hot = False
    for index in range(len(cells)):
        cell = to_int64(cells[index])
        is_hot |= not 0 <= cell < len(grid.arrival_min) or _is_hot(grid, cell, from_min, until_min)
    return not is_hot


@Kernel
def _search_route(
    grid: _Grid, buffers: _SearchBuffers, now: float, start: int, goal: int, safe: float, detour: float
) -> tuple[int, int]:
    """Run weighted A* to `goal`, or Dijkstra's search for a clearance of `safe` if there is no goal.

    Lengths are in cells. Returns the number of cells written to `buffers.cells`, and the cost in ticks.
    """
    costs, predecessors, cells, heap = buffers
    drive, width = grid.drive_factor, grid.column_count
    goal_row, goal_column = goal // width, goal % width
    bias, max_length = 0.0, min(detour, _MAX_DETOUR_CELLS)
    if goal != _NO_GOAL:
        if drive[goal] == 0 or _is_hot(grid, goal, now, now):
            return 0, 0
        bias = TICKS_PER_CELL * GOAL_BIAS
        max_length += DETOUR_RATIO * math.hypot(start // width - goal_row, start % width - goal_column)
    max_cost = int(max_length * TICKS_PER_CELL)

    costs[start], predecessors[start], cells[0] = 1, start, start
    reached_count, end, route_cost = 1, -1, 0
    # The best new entry is usually expanded next, and the others never are. So it bypasses the heap, and
    # they are only appended to it, until an entry has to be popped.
    best_entry, min_entry, heap_size, entry_count = start, _NO_ENTRY, to_int64(0), 0
    while best_entry != _NO_ENTRY or entry_count:
        if best_entry <= min_entry:
            cell, best_entry = best_entry & CELL_MASK, _NO_ENTRY
        else:
            while heap_size < entry_count:
                heap_size = push_heap(heap, heap_size, heap[np.uint64(heap_size)])
            cell = heap[0] & CELL_MASK
            entry_count = heap_size = pop_heap(heap, heap_size)
            min_entry = heap[0] if heap_size else _NO_ENTRY
        cost = to_int64(costs[np.uint64(cell)])
        if cost < 0:
            continue
        costs[np.uint64(cell)] = -cost
        row = to_int64(np.uint32(cell) // np.uint32(width))
        column = cell - row * width
        if cell == goal or (goal < 0 and _compute_clearance(grid, now, row, column, safe) >= safe - 1e-9):
            end, route_cost = cell, cost - 1
            break
        for to_row in range(max(row - 1, 0), min(row + 2, grid.row_count)):
            for to_column in range(max(column - 1, 0), min(column + 2, width)):
                other = to_row * width + to_column
                old_cost, factor = costs[np.uint64(other)], np.float64(drive[np.uint64(other)])
                if old_cost < 0 or factor == 0:
                    continue
                step_ticks = float(TICKS_PER_CELL)
                if to_row != row and to_column != column:
                    # A river one cell wide must not be crossed at its corners.
                    if (
                        drive[np.uint64(row * width + to_column)]
                        == 0
                        == drive[np.uint64(to_row * width + column)]
                    ):
                        continue
                    step_ticks *= math.sqrt(2.0)
                new_cost = cost + int(step_ticks / factor)
                if new_cost > max_cost or 0 < old_cost <= new_cost:
                    continue
                if _is_hot(grid, other, now, now + (0.0 if other == goal else new_cost * grid.min_per_tick)):
                    continue
                if old_cost == 0:
                    cells[np.uint64(reached_count)] = other
                    reached_count += 1
                costs[np.uint64(other)], predecessors[np.uint64(other)] = new_cost, cell
                # On a road the heuristic is smaller, which keeps a driver on it while it leads to the goal.
                south, east = to_row - goal_row, to_column - goal_column
                remaining = math.sqrt((south * south + east * east) / max(factor, 1.0))
                entry = (new_cost + int(bias * remaining)) << 32 | other
                best_entry, entry = min(entry, best_entry), max(entry, best_entry)
                heap[np.uint64(entry_count)], min_entry = entry, min(min_entry, entry)
                entry_count += entry != _NO_ENTRY

    for index in range(reached_count):
        costs[np.uint64(cells[index])] = 0
    return write_path(predecessors, end, cells), route_cost
