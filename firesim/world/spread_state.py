"""The arrays of the spread kernel: the grids, the neighbours of a cell, and the heap of cells at the front.

Indices are cast to unsigned integers in the inner loops, which spares Numba's test for negative ones.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from firesim.world.jit import (
    BoolArray,
    Float64Array,
    Int16Array,
    Int32Array,
    Int64Array,
    compile_inline,
    to_int64,
)
from firesim.world.landscape import MOISTURE_LEVEL_COUNT
from firesim.world.rothermel import FUEL_BEDS, FuelBed, compute_length_to_width
from firesim.world.wavelets import (
    ELLIPSE_DTYPE,
)

MAX_FIRE_COUNT = 2048
NO_FIRE = -1
# The eight directions, the four diagonal ones last. `direction ^ 2` is the opposite direction.
STEP_X = np.array([1, 0, -1, 0, 1, -1, -1, 1])
STEP_Y = np.array([0, 1, 0, -1, 1, 1, -1, -1])
# Sets of directions, with one bit for each.
_EASTWARD, _SOUTHWARD, _WESTWARD, _NORTHWARD = 0b10010001, 0b00110010, 0b01100100, 0b11001000

# The bits of a heap key that hold its cell.
KEY_CELL_MASK = (1 << 24) - 1
INFINITE_KEY = int(np.float64(np.inf).view(np.int64))

# In 1-hour, 10-hour and 100-hour dead fuel, then in live herbs and live wood.
Moisture = Annotated[tuple[float, float, float, float, float], types.UniTuple(types.float64, 5)]

# Eccentricity is tabulated against the fourth root of the spread factor, in which it is nearly linear. Past
# the table's end every fuel's ellipse has its maximum length.
ROOT_STEP = 1 / 100
ROOT_COUNT = 600
_FUEL_DTYPE = np.dtype([*((name, "f8") for name in FuelBed._fields), ("eccentricity", "f8", ROOT_COUNT)])
_SPREAD_FACTORS = (np.arange(ROOT_COUNT) * ROOT_STEP) ** 4
FUEL_TABLE = np.array(
    [(*bed, np.sqrt(1 - compute_length_to_width(bed, _SPREAD_FACTORS) ** -2)) for bed in FUEL_BEDS.values()],
    _FUEL_DTYPE,
)

# An unburned cell at the front, with the wavelet that will reach it first.
SLOT_DTYPE = np.dtype(
    [
        ("wavelet", ELLIPSE_DTYPE),
        ("since_min", "f8"),  # the time at which the wavelet had that shape
        ("growth", ELLIPSE_DTYPE),  # per minute, on this cell's terrain, in the present weather
        *((name, "i4") for name in ("x", "y", "anchor_x", "anchor_y", "history", "fire", "entry_direction")),
        *((name, "i4") for name in ("left_x", "left_y", "right_x", "right_y")),  # the view
    ],
    align=True,
)
# `heap_index` is indexed by slot: it is the inverse of `slot_index`, kept here to stay in the L1 cache.
HEAP_DTYPE = np.dtype([("key", "i8"), ("slot_index", "i4"), ("heap_index", "i4")], align=True)
HEADER_DTYPE = np.dtype(
    [
        *((name, "i8") for name in ("row_count", "column_count", "heap_size")),
        *((name, "i8") for name in ("burned_count", "cut_count", "fire_count")),
        # The entries of FUEL_TABLE and the moisture levels that the map uses, as half-open ranges.
        *((name, "i8") for name in ("first_fuel", "stop_fuel", "first_level", "stop_level")),
        ("is_uniform", "i8"),  # whether all cells have the same terrain key
        *((name, "f8") for name in ("wind_x", "wind_y")),
        ("wind_factor", "f8", len(FUEL_TABLE)),
        ("calm_cells_per_min", "f8", (len(FUEL_TABLE), MOISTURE_LEVEL_COUNT)),
        ("rate_factor", "f8", MAX_FIRE_COUNT),  # by fire
        # By fire. A group of merged fires keeps its count and its escape flag under its lowest index.
        ("group", "i8", MAX_FIRE_COUNT),
        ("cell_count", "i8", MAX_FIRE_COUNT),
        ("has_escaped", "u1", MAX_FIRE_COUNT),
    ],
    align=True,
)


class SpreadState(NamedTuple):
    """The fires on one map. A barrier is a cell with no fuel left and no owner."""

    header: Annotated[np.ndarray, from_dtype(HEADER_DTYPE)[::1]]  # of length 1
    fuels: Annotated[np.ndarray, from_dtype(_FUEL_DTYPE)[::1]]
    terrain_keys: Int64Array
    is_boundary: BoolArray
    fuel_left: BoolArray
    owner: Int16Array
    arrival_min: Float64Array
    slot_indices: Int32Array  # of queued cells; -1 for a burned cell that does not spread
    spent_cells: Int32Array  # the burned cells in order from its start, and the cut ones from its end
    slots: Annotated[np.ndarray, from_dtype(SLOT_DTYPE)[::1]]
    heap: Annotated[np.ndarray, from_dtype(HEAP_DTYPE)[::1]]  # entries past its size list the free slots


@compile_inline
def scan_neighbours(state: SpreadState, cell: int) -> tuple[int, int, int]:
    """Return three sets of directions from `cell`: to fuel, to burned cells and to barriers.

    None includes a step off the grid, or one between two barriers that touch at a corner.
    """
    header = state.header[0]
    width = header.column_count
    east, south, west, north, off_grid = 1, width, -1, -width, 0
    if state.is_boundary[np.uint64(cell)]:
        # Clamping the steps at the grid's edge keeps every read in bounds.
        y = cell // width
        east, west = to_int64(cell - y * width + 1 < width), -to_int64(cell > y * width)
        south, north = width * (y + 1 < header.row_count), -width * (y > 0)
        off_grid = _EASTWARD * (east == 0) | _SOUTHWARD * (south == 0)
        off_grid |= _WESTWARD * (west == 0) | _NORTHWARD * (north == 0)
    offsets = (east, south, west, north, east + south, west + south, west + north, east + north)
    fuel = burned = 0
    for direction in range(8):
        other = np.uint64(cell + offsets[direction])
        fuel |= state.fuel_left[other] << direction
        burned |= (state.owner[other] != NO_FIRE) << direction
    barriers = ~(fuel | burned) & 0xFF
    sides = barriers & 0xF
    is_open = ~(off_grid | (sides & (sides >> 1 | sides << 3)) << 4)
    return fuel & is_open, burned & is_open, barriers & is_open


@compile_inline
def get_neighbour(state: SpreadState, cell: int, direction: int) -> Any:
    index = np.uint64(direction)
    return np.uint64(cell + STEP_Y[index] * state.header[0].column_count + STEP_X[index])


@compile_inline
def compute_heap_key(minute: float, cell: int) -> int:
    """Replace the low 24 bits of `minute` by `cell`, so that the index and not rounding breaks a tie.

    The bits of non-negative floats have the order of their values, and integers compare faster.
    """
    bits = np.float64(minute).view(np.int64) + (1 << 23)
    return bits & ~KEY_CELL_MASK | cell  # type: ignore[return-value]


@compile_inline
def _set_heap_entry(state: SpreadState, heap_index: int, key: int, slot_index: int) -> None:
    entry = state.heap[np.uint64(heap_index)]
    entry.key, entry.slot_index = key, slot_index
    state.heap[np.uint64(slot_index)].heap_index = heap_index


@compile_inline
def sift_up(state: SpreadState, heap_index: int, key: int, slot_index: int) -> None:
    """Store an entry at `heap_index` or, if its key is small enough, nearer the root."""
    while heap_index > 0:
        parent = state.heap[np.uint64((heap_index - 1) >> 1)]
        if parent.key <= key:
            break
        _set_heap_entry(state, heap_index, parent.key, parent.slot_index)
        heap_index = (heap_index - 1) >> 1
    _set_heap_entry(state, heap_index, key, slot_index)


@compile_inline
def remove_heap_entry(state: SpreadState, heap_index: int) -> None:
    """Free the slot of a heap entry. The slot keeps its content until another cell is queued."""
    header, heap = state.header[0], state.heap
    header.heap_size -= 1
    size = header.heap_size
    freed_slot_index, last = heap[heap_index].slot_index, heap[size]
    if heap_index < size:
        # Moving the gap down to a leaf first takes no branch that the processor could mispredict.
        while 2 * heap_index + 1 < size:
            left = 2 * heap_index + 1
            child = left + (heap[np.uint64(left + 1)].key < heap[np.uint64(left)].key)
            if child == size:
                break
            entry = heap[np.uint64(child)]
            _set_heap_entry(state, heap_index, entry.key, entry.slot_index)
            heap_index = child
        sift_up(state, heap_index, last.key, last.slot_index)
    last.slot_index = freed_slot_index


@compile_inline
def dequeue_cell(state: SpreadState, cell: int) -> None:
    if state.arrival_min[cell] < np.inf:
        remove_heap_entry(state, to_int64(state.heap[state.slot_indices[cell]].heap_index))
        state.arrival_min[cell] = np.inf
