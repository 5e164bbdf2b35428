"""The line of a plan: the cheapest closed ring around a projected fire, its segments and its envelope."""

from collections import deque
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np
from numba import from_dtype
from numpy.typing import NDArray

from firesim.agents.clock import quantize
from firesim.agents.messages import Segment
from firesim.agents.world_state import Box
from firesim.fireboss.forecast import Projection
from firesim.scenario.planner_settings import FirebossSection
from firesim.world.jit import Float64Array, Int32Array, Kernel, compile_inline
from firesim.world.landscape import Landscape
from firesim.world.ring_search import search_ring

# A cell that the projection does not reach counts as threatened this long after the horizon.
UNTHREATENED_DELAY_MIN = 24 * 60

# `total_min` and `first_min` are the sum and the minimum of the fire's arrival times.
_PIECE_DTYPE = np.dtype(
    [("start", "i8"), ("stop", "i8"), ("length_m", "f8"), ("total_min", "f8"), ("first_min", "f8")]
)
_quantize = compile_inline(quantize)


class Ring(NamedTuple):
    cells: NDArray[np.int32]
    # The length of line to dig at each cell, which is zero on a barrier.
    dig_m: NDArray[np.float64]
    box: Box
    # The sum of `dig_m`.
    length_m: float


class _Pieces(NamedTuple):
    """The cells to dig, in order along the ring, and a record for each range of them that is a segment."""

    cells: Int32Array
    dig_m: Float64Array
    records: Annotated[np.ndarray, from_dtype(_PIECE_DTYPE)[::1]]


@dataclass
class Envelope:
    """The expected progress: `length_m` of line, dug at a constant rate from `start_min` to `finish_min`."""

    start_min: float
    finish_min: float
    length_m: float

    def compute_lag(self, now_min: float, remaining_m: float) -> float:
        """Return the expected fraction of the line minus the fraction that is done."""
        if not self.length_m:
            return 0.0
        expected_fraction = (now_min - self.start_min) / (self.finish_min - self.start_min)
        return expected_fraction - (1 - remaining_m / self.length_m)


@dataclass
class Line:
    ring: Ring
    # The time to which the fire was projected.
    horizon_min: float
    envelope: Envelope
    # The unassigned segments, the soonest threatened first.
    queue: deque[Segment]
    # The segment of each bulldozer that has one.
    assigned: dict[int, Segment] = field(default_factory=dict)
    # Whether the crew has inspected the finished line and found that it does not contain the fire.
    is_breached: bool = False

    def list_segments(self) -> list[Segment]:
        return [*self.assigned.values(), *self.queue]

    @property
    def remaining_m(self) -> float:
        return sum([segment.remaining_m for segment in self.list_segments()])


def split_ring(
    ring: Ring, projection: Projection, horizon_min: float, section: FirebossSection
) -> deque[Segment]:
    """Split the unfinished parts of `ring` into nearly equal segments, the soonest threatened first."""
    cell_count = len(ring.cells)
    pieces = _Pieces(np.empty(cell_count, np.int32), np.empty(cell_count), np.empty(cell_count, _PIECE_DTYPE))
    piece_count = _split_runs.call(
        ring.cells,
        ring.dig_m,
        projection.wildfire.arrival_min,
        horizon_min + UNTHREATENED_DELAY_MIN,
        max(ring.length_m / section.segments, section.shortest_segment_m),
        pieces,
    )
    steps = list(zip(pieces.cells.tolist(), pieces.dig_m.tolist(), strict=True))
    # The mean arrival is less sensitive to single cells than the earliest. Ties go by position on the ring.
    ranked = [
        (
            round(1000 * total_min / (stop - start)),
            start,
            Segment(deque(steps[start:stop]), length_m, first_min),
        )
        for start, stop, length_m, total_min, first_min in pieces.records[:piece_count].tolist()
    ]
    return deque([segment for _, _, segment in sorted(ranked)])


@Kernel
def _split_runs(
    cells: Int32Array,
    dig_m: Float64Array,
    arrival_min: Float64Array,
    latest_min: float,
    target_m: float,
    pieces: _Pieces,
) -> int:
    """Split each run of cells to dig into pieces of about `target_m`, and return the number of pieces."""
    # Start at a barrier, so that no run is split at the ring's arbitrary first cell.
    cell_count, run_start = len(cells), 0
    while run_start < cell_count and dig_m[run_start]:
        run_start += 1
    ring_stop, step_count, piece_count = run_start + cell_count, 0, 0
    while run_start < ring_stop:
        run_stop, run_m = run_start, 0.0
        while run_stop < ring_stop and dig_m[run_stop % cell_count]:
            run_stop, run_m = run_stop + 1, run_m + dig_m[run_stop % cell_count]
        run_piece_count, passed_count, offset_m = max(round(_quantize(run_m / target_m)), 1), 0, 0.0
        for index in range(run_start, run_stop):
            cell, length_m = cells[index % cell_count], dig_m[index % cell_count]
            # A cell belongs to the piece that holds its midpoint.
            is_new_piece = False
            while _quantize(run_m * passed_count / run_piece_count) <= offset_m + length_m / 2:
                passed_count, is_new_piece = passed_count + 1, True
            piece_count += is_new_piece
            piece, minute = pieces.records[piece_count - 1], min(arrival_min[cell], latest_min)
            if is_new_piece:
                piece.start, piece.length_m, piece.total_min, piece.first_min = step_count, 0.0, 0.0, np.inf
            pieces.cells[step_count], pieces.dig_m[step_count] = cell, length_m
            step_count, offset_m = step_count + 1, offset_m + length_m
            piece.stop, piece.first_min = step_count, min(piece.first_min, _quantize(minute))
            piece.length_m += length_m
            piece.total_min += minute
        run_start = run_stop + 1
    return piece_count


def find_ring(
    landscape: Landscape, projection: Projection, horizon_min: float, reach_m: float
) -> Ring | None:
    """Return the cheapest ring within `reach_m` of the fire at `horizon_min`, or None if none fits."""
    projection.wildfire.advance(horizon_min)
    result = search_ring(projection.wildfire, horizon_min, 2 + int(quantize(reach_m / landscape.cell_m)))
    if result is None:
        return None
    cells, dig_lengths, box = result
    return Ring(cells, dig_lengths, box, _scale_lengths.call(dig_lengths, landscape.cell_m))


@Kernel
def _scale_lengths(lengths: Float64Array, cell_m: float) -> float:
    """Convert `lengths` from cells to quantized metres in place, and return their sum."""
    total_m = 0.0
    for index in range(len(lengths)):
        lengths[index] = _quantize(lengths[index] * cell_m)
        total_m += lengths[index]
    return total_m
