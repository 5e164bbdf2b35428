"""The cheapest closed ring around a fire. Rivers, roads and existing fireline cost almost nothing."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firesim.world.jit import BoolArray, Float32Array, Float64Array, Int32Array, Int64Array, Kernel, to_int64
from firesim.world.routing import CELL_MASK, TICKS_PER_CELL, pop_heap, push_heap, write_path

if TYPE_CHECKING:
    from firesim.world.wildfire import Wildfire

# The costs of entering a cell, in ticks.
_FORBIDDEN = 0
_BARRIER_COST = 20
# On a grid many rings are equally long. This penalty selects the one closest to the fire.
_DETACHED_COST_FACTOR = 1.05
_UNREACHED = 2**31 - 1


class _Fire(NamedTuple):
    arrival_min: Float64Array
    fuel_left: BoolArray
    dig_factor: Float32Array
    # By row: the first and the last column that has burned by `minute`.
    first_columns: Int64Array
    last_columns: Int64Array
    column_count: int
    minute: float


class _Window(NamedTuple):
    """A box of the map, with a forbidden border that makes checks of bounds unnecessary."""

    top: int
    left: int
    width: int
    costs: Int32Array
    distances: Int32Array
    predecessors: Int32Array
    path: Int32Array
    heap: Int64Array


def search_ring(
    wildfire: Wildfire, minute: float, reach: int
) -> tuple[NDArray[np.int32], NDArray[np.float64], tuple[int, int, int, int]] | None:
    """Find the cheapest ring within `reach` cells of all that has burned by `minute`.

    Returns its cells, the length in cells to dig at each, and the first and last row and column of the box
    that was searched. Returns None if there is no room for a ring.
    """
    landscape = wildfire.landscape
    row_count, column_count = landscape.shape
    extents = np.empty(row_count, np.int64), np.empty(row_count, np.int64)
    fire = _Fire(
        wildfire.arrival_min, wildfire.fuel_left, landscape.dig_factor, *extents, column_count, minute
    )
    top, bottom, west, east, east_row = _measure_extents.call(fire, wildfire.get_burned_cells())
    if bottom < 0 or top == 0 or west == 0 or bottom == row_count - 1 or east == column_count - 1:
        return None
    top, bottom = max(top - reach, 0), min(bottom + reach, row_count - 1)
    left, right = max(west - reach, 0), min(east + reach, column_count - 1)
    width = right - left + 3
    size = (bottom - top + 3) * width
    costs, path = np.zeros(size, np.int32), np.empty(size, np.int32)
    distances, predecessors = np.empty(size, np.int32), np.empty(size, np.int32)
    window = _Window(
        top - 1, left - 1, width, costs, distances, predecessors, path, np.empty(5 * size, np.int64)
    )
    _fill_costs.call(fire, window, reach)

    # A ring must cross the ray that runs east from the fire's easternmost cell.
    ray = (east_row - top + 1) * width + east - left + 2, (east_row - top + 2) * width - 1
    length, end, _ = _search_loop.call(window, *ray, *ray)
    if length and (start := path.item(0)) != end:
        # The two ends differ, so try closing the ring at each.
        end_length, _, end_cost = _search_loop.call(window, *ray, end, end + 1)
        end_path = path[:end_length].copy()
        length, _, start_cost = _search_loop.call(window, *ray, start, start + 1)
        if end_cost < start_cost:
            length, path[:end_length] = end_length, end_path
    if not length:
        return None
    cells, dig_lengths = np.empty(length, np.int32), np.empty(length)
    _convert_path.call(window, column_count, cells, dig_lengths)
    return cells, dig_lengths, (top, bottom, left, right)


@Kernel
def _measure_extents(fire: _Fire, burned_cells: Int32Array) -> tuple[int, int, int, int, int]:
    """Fill in the columns of `fire`. Returns its top, bottom, west and east, and its easternmost row."""
    first_columns, last_columns = fire.first_columns, fire.last_columns
    for row in range(len(first_columns)):
        first_columns[row], last_columns[row] = fire.column_count, -1
    for index in range(len(burned_cells)):
        cell = np.uint32(burned_cells[index])
        if fire.arrival_min[cell] <= fire.minute:
            row = to_int64(cell // np.uint32(fire.column_count))
            column = cell - row * fire.column_count
            first_columns[row], last_columns[row] = (
                min(first_columns[row], column),
                max(last_columns[row], column),
            )
    top, bottom, west, east, east_row = len(first_columns), -1, fire.column_count, -1, 0
    for row in range(len(first_columns)):
        if last_columns[row] >= 0:
            top, bottom, west = min(top, row), row, min(west, first_columns[row])
            if last_columns[row] > east:
                east, east_row = last_columns[row], row
    return top, bottom, west, east, east_row


@Kernel
def _fill_costs(fire: _Fire, window: _Window, reach: int) -> None:
    """Set the cost of each unburned cell within `reach` of the fire. The others stay forbidden."""
    arrival_min, row_count, column_count = fire.arrival_min, len(fire.first_columns), fire.column_count
    for row in range(window.top + 1, window.top + len(window.costs) // window.width - 1):
        first, last = column_count, -1
        for fire_row in range(max(row - reach, 0), min(row + reach + 1, row_count)):
            if fire.last_columns[fire_row] >= 0:
                half_width = int(math.sqrt(reach * reach - (fire_row - row) * (fire_row - row)))
                first = min(first, fire.first_columns[fire_row] - half_width)
                last = max(last, fire.last_columns[fire_row] + half_width)
        for column in range(max(first, 0), min(last + 1, column_count)):
            cell = row * column_count + column
            index = np.uint64(cell)
            if arrival_min[index] <= fire.minute:
                continue
            cost = _BARRIER_COST
            if fire.fuel_left[index] or arrival_min[index] < np.inf:
                is_adjacent = (
                    (arrival_min[np.uint64(cell - column_count * (row > 0))] <= fire.minute)
                    | (arrival_min[np.uint64(cell + column_count * (row < row_count - 1))] <= fire.minute)
                    | (arrival_min[np.uint64(cell - (column > 0))] <= fire.minute)
                    | (arrival_min[np.uint64(cell + (column < column_count - 1))] <= fire.minute)
                )
                factor = 1.0 if is_adjacent else _DETACHED_COST_FACTOR
                cost = int(TICKS_PER_CELL * factor / fire.dig_factor[index])
            window.costs[np.uint64((row - window.top) * window.width + column - window.left)] = cost


@Kernel
def _search_loop(
    window: _Window, ray_start: int, ray_stop: int, start: int, stop: int
) -> tuple[int, int, int]:
    """Run Dijkstra's search from the ray's cells `start` to `stop`, north and around, back to one of them.

    Writes the path without its last step. Returns its length, the cell of that last step, and the cost.
    """
    costs, distances, predecessors, heap = window.costs, window.distances, window.predecessors, window.heap
    for cell in range(len(distances)):
        distances[cell] = _UNREACHED
    heap_size = to_int64(0)
    for cell in range(start, stop):
        if costs[cell] != _FORBIDDEN:
            distances[cell], predecessors[cell] = 0, cell
            heap_size = push_heap(heap, heap_size, cell)
    best_distance, best_end, best_last = _UNREACHED, -1, to_int64(-1)
    while heap_size and heap[0] >> 32 < best_distance:
        distance, cell = heap[0] >> 32, heap[0] & CELL_MASK
        heap_size = pop_heap(heap, heap_size)
        if distance > distances[np.uint64(cell)]:
            continue
        is_on_ray = ray_start <= cell < ray_stop
        for row_step in range(-1, 1 if is_on_ray else 2):
            for column_step in range(-1, 2):
                other = cell + row_step * window.width + column_step
                cost = to_int64(costs[np.uint64(other)])
                is_allowed = cost != _FORBIDDEN
                if row_step and column_step:
                    # Fire spreads between diagonal neighbours, so a ring cannot pass between them.
                    sides = costs[np.uint64(cell + column_step)] | costs[np.uint64(other - column_step)]
                    is_allowed &= sides != _FORBIDDEN
                    cost = int(cost * math.sqrt(2.0))
                new_distance = distance + cost
                if (ray_start <= other) & (other < ray_stop) & (not is_on_ray):
                    if (
                        is_allowed
                        and row_step == -1
                        and start <= other < stop
                        and new_distance < best_distance
                    ):
                        best_distance, best_end, best_last = new_distance, other, cell
                elif is_allowed & (new_distance < distances[np.uint64(other)]):
                    distances[np.uint64(other)], predecessors[np.uint64(other)] = new_distance, cell
                    heap_size = push_heap(heap, heap_size, new_distance << 32 | other)
    return write_path(predecessors, best_last, window.path), best_end, best_distance


@Kernel
def _convert_path(window: _Window, column_count: int, cells: Int32Array, dig_lengths: Float64Array) -> None:
    """Write the map's cell indices and the lengths to dig for the first `len(cells)` cells of the path."""
    previous = window.path[len(cells) - 1]
    for index in range(len(cells)):
        cell = window.path[index]
        cells[index] = (cell // window.width + window.top) * column_count + cell % window.width + window.left
        offset, previous = abs(cell - previous), cell
        length = 1.0 if offset == 1 or offset == window.width else math.sqrt(2.0)
        dig_lengths[index] = 0.0 if window.costs[cell] == _BARRIER_COST else length
