"""Kernels that inspect a fire's front: its cells, its length, and whether it is enclosed."""

import math

import numpy as np

from firesim.world.jit import (
    BoolArray,
    Int32Array,
    Kernel,
    compile_inline,
    count_trailing_zeros,
    to_int64,
)
from firesim.world.spread_state import (
    KEY_CELL_MASK,
    NO_FIRE,
    SpreadState,
    get_neighbour,
    scan_neighbours,
)


@compile_inline
def _scan_front_cell(state: SpreadState, heap_index: int, group: int) -> tuple[int, int]:
    """Return a queued cell, and the directions from it to cells that `group` (NO_FIRE: any fire) burned."""
    header = state.header[0]
    cell = state.heap[np.uint64(heap_index)].key & KEY_CELL_MASK
    burned = remaining = scan_neighbours(state, cell)[1]
    while remaining and group != NO_FIRE and header.cell_count[group] != header.burned_count:
        direction = count_trailing_zeros(remaining)
        remaining &= remaining - 1
        burned ^= (header.group[state.owner[get_neighbour(state, cell, direction)]] != group) << direction
    return cell, burned


@Kernel
def list_edge_cells(state: SpreadState, group: int, cells: Int32Array) -> int:
    """Write the cells of `group` that touch the front into `cells`, and return their count."""
    count = 0
    for heap_index in range(state.header[0].heap_size):
        cell, burned = _scan_front_cell(state, heap_index, group)
        while burned:
            other = get_neighbour(state, cell, count_trailing_zeros(burned))
            burned &= burned - 1
            cells[np.uint64(count)] = other
            # `fuel_left` temporarily marks the listed cells, so that each is listed once.
            count += not state.fuel_left[other]
            state.fuel_left[other] = True
    for index in range(count):
        state.fuel_left[cells[index]] = False
    return count


@Kernel
def compute_front_length(state: SpreadState, group: int) -> float:
    """Compute the length in cells by Crofton's formula, from crossings of rows, columns and diagonals."""
    side_count = diagonal_count = 0
    for heap_index in range(state.header[0].heap_size):
        burned = _scan_front_cell(state, heap_index, group)[1]
        for direction in range(4):
            side_count += burned >> direction & 1
            diagonal_count += burned >> direction + 4 & 1
    return (side_count + diagonal_count * math.sqrt(0.5)) * math.pi / 8


@Kernel
def is_enclosed(
    state: SpreadState, group: int, top: int, left: int, width: int, visited: BoolArray, stack: Int32Array
) -> bool:
    """Flood-fill the fuel that `group` can reach, within the box that `visited` covers row by row.

    A depth-first fill runs in straight lines, and so soon leaves a box that is open.
    """
    column_count = state.header[0].column_count
    for heap_index in range(state.header[0].heap_size):
        cell, burned = _scan_front_cell(state, heap_index, group)
        stack[0], depth = cell, to_int64(burned != 0)
        while depth:
            depth -= 1
            cell = to_int64(stack[depth])
            y = cell // column_count
            x = cell - y * column_count
            box_index = (y - top) * width + x - left
            if state.is_boundary[cell] or not (0 <= x - left < width and 0 <= box_index < len(visited)):
                return False
            if visited[box_index]:
                continue
            visited[box_index] = True
            # An open diagonal leads to fuel that is also reached through the sides, or from the front.
            sides = scan_neighbours(state, cell)[0] & 0xF
            while sides:
                stack[depth] = get_neighbour(state, cell, count_trailing_zeros(sides))
                sides &= sides - 1
                depth += 1
    return True
