"""Yellowstone-like terrain from a seed: a forested plateau with ridges, meadows, lakes, rivers and roads.

The land is laid out in kilometres, on a lattice of its own, and only then sampled at the cells' centres.
Every cell size therefore gives the same terrain.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from firesim.scenario.landscape import LandscapeSection
from firesim.world.landscape import BARREN, GROUND, ROAD, WATER, Landscape

_NODE_KM = 0.75
_MAX_NODE_COUNT = 200  # along a side
_VALLEY_FLOOR_M = 1900
_LAKE_DEPTH_SHARE = 0.6  # of its basin's depth
_ROCK_SHARE = 0.01
_MEADOW, _BRUSH, _LITTER = 2, 5, 8
_LITTER_SHARE = 0.12


class Points(NamedTuple):
    """The rows and columns of a grid, in km from the north-west corner."""

    south_km: np.ndarray
    east_km: np.ndarray


class Lattice(NamedTuple):
    """Nodes, numbered row by row, that cover the map. Those on the border lie on or past its edge."""

    spacing_km: float
    row_count: int
    column_count: int

    @classmethod
    def from_section(cls, section: LandscapeSection, spacing_km: float) -> Lattice:
        spacing_km = max(spacing_km, max(section.height_km, section.width_km) / _MAX_NODE_COUNT)
        return cls(
            spacing_km, *(math.ceil(km / spacing_km) + 1 for km in (section.height_km, section.width_km))
        )

    @property
    def points(self) -> Points:
        return Points(
            np.arange(self.row_count) * self.spacing_km, np.arange(self.column_count) * self.spacing_km
        )

    @property
    def border(self) -> list[int]:
        """The nodes on the border, clockwise from the north-west corner."""
        nodes = np.arange(self.row_count * self.column_count).reshape(self.row_count, self.column_count)
        return np.concatenate([nodes[0, :-1], nodes[:-1, -1], nodes[-1, :0:-1], nodes[:0:-1, 0]]).tolist()

    def interpolate(self, values: np.ndarray, points: Points) -> np.ndarray:
        """Evaluate at `points` the cubic B-spline of `values`, which has one value for each node."""
        grid = values.reshape(self.row_count, self.column_count).astype(np.float32)
        for km in (points.east_km, points.south_km):
            below, past = np.divmod(km / self.spacing_km, 1)
            t = past.astype(np.float32)[:, None]
            weights = ((1 - t) ** 3, 4 - 6 * t**2 + 3 * t**3, 1 + 3 * (t + t**2 - t**3), t**3)
            nodes = np.ascontiguousarray(grid.T)
            grid = np.zeros((len(km), nodes.shape[1]), np.float32)
            for shift, weight in enumerate(weights, start=-1):
                grid += nodes.take(below.astype(int) + shift, axis=0, mode="clip") * (weight / 6)
        return grid

    def search(
        self, starts: dict[int, float], compute_cost: Callable[[float, int, float], float]
    ) -> tuple[dict, dict]:
        """Run a best-first search from `starts`. Returns each node's cost and predecessor, in visit order."""
        costs, predecessors = dict(starts), dict.fromkeys(starts)
        queue = sorted((value, node) for node, value in starts.items())
        steps = [(down, across, math.hypot(down, across)) for down in (0, -1, 1) for across in (0, -1, 1)][1:]
        while queue:
            node_cost, node = heapq.heappop(queue)
            row, column = divmod(node, self.column_count)
            for down, across, length in steps:
                other = node + down * self.column_count + across
                if (
                    other not in costs
                    and 0 <= row + down < self.row_count
                    and 0 <= column + across < self.column_count
                ):
                    costs[other], predecessors[other] = compute_cost(node_cost, other, length), node
                    heapq.heappush(queue, (costs[other], other))
        return costs, predecessors


def generate_landscape(section: LandscapeSection) -> Landscape:
    """Generate the map for the seed and the settings of `section`."""
    lattice = Lattice.from_section(section, _NODE_KM)
    nodes = lattice.points
    rows, columns = section.shape
    cell_km = section.synthetic_cell_m / 1000
    # Counted from the south, as positions are, in case the height is no whole number of cells.
    north_km = section.height_km - rows * cell_km
    cells = Points(north_km + (np.arange(rows) + 0.5) * cell_km, (np.arange(columns) + 0.5) * cell_km)

    def sample_noise(stream: int, points: Points, *wavelengths_km: float) -> np.ndarray:
        """Sample smooth noise of about unit variance, with amplitudes proportional to `wavelengths_km`."""
        total = np.zeros((len(points.south_km), len(points.east_km)), np.float32)
        for octave, km in enumerate(wavelengths_km):
            knots = Lattice.from_section(section, km)
            draws = np.random.default_rng([section.seed, stream, octave]).standard_normal(
                knots.row_count * knots.column_count
            )
            total += knots.interpolate(draws * (2 * km / math.hypot(*wavelengths_km)), points)
        return total

    # Heights run from 0 to 1 until the end. The dome lets most of the land drain to the map's edge.
    dome = np.add.outer(*((km / km[-1] - 0.5) ** 2 for km in nodes))
    bedrock = (sample_noise(0, nodes, 12, 6, 3, 1.5) - 7 * dome).ravel().astype(float)
    bedrock = (bedrock - bedrock.min()) / np.ptp(bedrock)
    level, outlets, catchment = _compute_drainage(lattice, bedrock)
    is_river = catchment * lattice.spacing_km**2 >= section.river_catchment_km2
    lake_depth = _select_lakes(lattice, level - bedrock, section.lakes)
    is_wet = (is_river | (lake_depth > 0)).astype(float)
    valley = lattice.interpolate(np.log(catchment), nodes).ravel() / 3

    upland = np.clip(1 - 2.5 * lattice.interpolate(lattice.interpolate(is_wet, nodes), cells), 0, 1)
    height = lattice.interpolate(level, cells) + 0.055 * upland * sample_noise(1, cells, 0.9, 0.5)
    north_facing = np.gradient(height, cell_km, axis=0) * (section.relief_m / 1000)
    moisture = np.clip(0.9 + 0.25 * lattice.interpolate(valley, cells) + north_facing, 0.7, 1.5)

    def select_patches(
        share: float, stream: int, preference: np.ndarray, *wavelengths_km: float
    ) -> np.ndarray:
        """Select patches that cover `share` of the cells, more of them where `preference` is high."""
        at_nodes, at_cells = (
            lattice.interpolate(preference, at) + sample_noise(stream, at, *wavelengths_km)
            for at in (nodes, cells)
        )
        return at_cells > (np.quantile(at_nodes, 1 - share) if 0 < share < 1 else math.inf * (0.5 - share))

    fuel = np.full((rows, columns), section.fuel_model, np.uint8)
    fuel[select_patches(_LITTER_SHARE, 2, 3 * level, 2, 1, 0.5)] = _LITTER
    is_open = select_patches(section.open_share, 3, valley - 2 * level, 1.5, 0.8, 0.5)
    fuel[is_open] = np.where(select_patches(0.4, 4, valley, 2, 1), _MEADOW, _BRUSH)[is_open]
    cover = np.full((rows, columns), GROUND, np.uint8)
    cover[select_patches(_ROCK_SHARE, 5, 12 * level, 1, 0.5)] = BARREN
    cover[lattice.interpolate(lake_depth, cells) > 0] = WATER

    def draw_paths(kind: int, paths: Iterable[list[int]], jitter: float) -> None:
        positions = np.stack(np.divmod(np.arange(len(level)), lattice.column_count), axis=1).astype(float)
        shifts = np.random.default_rng([section.seed, 6]).uniform(-jitter, jitter, positions.shape)
        shifts[lattice.border] = 0
        positions = (positions + shifts) * lattice.spacing_km - (north_km, 0)
        for path in paths:
            line, along = _rasterize_polyline(positions[path] / cell_km, (rows, columns))
            cover[line] = kind
            if kind == WATER:
                height[line] = np.interp(along, np.arange(len(path)), level[path])

    sources = sorted(np.flatnonzero(is_river).tolist(), key=catchment.__getitem__)
    draw_paths(WATER, _trace_branches(sources, outlets), jitter=0.4)
    draw_paths(ROAD, _find_roads(lattice, section, level, is_river, lake_depth), jitter=0.15)
    _add_bridges(cover)
    fuel[cover != GROUND] = 0
    return Landscape(
        fuel, cover, section.synthetic_cell_m, _VALLEY_FLOOR_M + section.relief_m * height, moisture
    )


def _add_bridges(cover: np.ndarray) -> None:
    """Where a road and a river cross diagonally they share no cell, so turn one of the river's into road."""
    for grid in (cover, cover[::-1]):
        road, water = grid == ROAD, grid == WATER
        grid[1:, :-1][road[:-1, :-1] & road[1:, 1:] & water[1:, :-1] & water[:-1, 1:]] = ROAD


def _compute_drainage(lattice: Lattice, bedrock: np.ndarray) -> tuple[np.ndarray, dict, np.ndarray]:
    """Fill each basin until it spills. Returns each node's level, outlet and catchment in nodes."""
    heights = bedrock.tolist()
    levels, outlets = lattice.search(
        {node: heights[node] for node in lattice.border},
        # A filled basin keeps a slight gradient from its old shape, so that rivers meander through it.
        lambda below, node, length: max(
            heights[node], below + 1e-4 * length / (1 + 300 * abs(below - heights[node]))
        ),
    )
    catchment = [1] * len(heights)
    for node, below in reversed(outlets.items()):
        if below is not None:
            catchment[below] += catchment[node]
    return np.array([levels[node] for node in range(len(heights))]), outlets, np.array(catchment)


def _select_lakes(lattice: Lattice, depth: np.ndarray, count: int) -> np.ndarray:
    """Return a field that is positive in the deep parts of the deepest basins, and negative elsewhere."""
    lakes, depth = np.full(len(depth), -0.3), depth.copy()
    for _ in range(count):
        deepest = depth.max()
        if deepest <= 0:
            break
        basin = {int(depth.argmax())}
        while basin:  # water never stands on the border, so these neighbours exist
            node = basin.pop()
            lakes[node], depth[node] = depth[node] / deepest - (1 - _LAKE_DEPTH_SHARE), 0
            basin.update(
                node + step
                for step in (-1, 1, -lattice.column_count, lattice.column_count)
                if depth[node + step] > 0
            )
    return lakes


def _find_roads(
    lattice: Lattice,
    section: LandscapeSection,
    level: np.ndarray,
    is_river: np.ndarray,
    lake_depth: np.ndarray,
) -> Iterator[list[int]]:
    """Find the cheapest paths from the edge to a central junction, which avoid lakes and steep ground."""
    steepness = np.hypot(*np.gradient(level.reshape(lattice.row_count, lattice.column_count))).ravel()
    cost = 1 + (steepness / steepness.mean()) ** 2 + 4 * is_river + 200 * (lake_depth > -0.2)
    rows, columns = np.divmod(np.arange(len(level)), lattice.column_count)
    junction = int(np.argmin(cost + np.hypot(rows - rows.mean(), columns - columns.mean())))
    costs, border = cost.tolist(), lattice.border
    _, successors = lattice.search(
        {junction: 0.0}, lambda node_cost, node, length: node_cost + length * costs[node]
    )
    turns = np.arange(section.roads) + np.random.default_rng([section.seed, 7]).uniform(
        0.2, 0.8, section.roads
    )
    return _trace_branches([border[int(turn / section.roads * len(border))] for turn in turns], successors)


def _trace_branches(starts: list[int], successors: dict) -> Iterator[list[int]]:
    """Follow a tree from each start, to its root or to a branch already visited."""
    visited: set[int] = set()
    for start in starts:
        path = [start]
        while path[-1] not in visited and successors[path[-1]] is not None:
            path.append(successors[path[-1]])
        visited.update(path)
        if len(path) > 1:
            yield path


def _rasterize_polyline(corners: np.ndarray, shape: tuple[int, int]) -> tuple[tuple, np.ndarray]:
    """Return the cells of a connected line through `corners`, and each cell's fractional corner index."""
    corners = np.floor(corners)
    steps = np.concatenate([[0], np.abs(np.diff(corners, axis=0)).max(axis=1).cumsum()])
    step_indices = np.arange(steps[-1] + 1)
    line = (np.floor(np.interp(step_indices, steps, corners[:, axis]) + 0.5).astype(int) for axis in (0, 1))
    inside = tuple(np.clip(index, 0, size - 1) for index, size in zip(line, shape, strict=True))
    return inside, np.interp(step_indices, steps, np.arange(len(corners)))
