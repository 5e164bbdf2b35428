"""All the fires on one map, advanced on demand, and `burn`, which spreads one fire over a user's grids."""

import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from analysis.errors import InputError
from analysis.validation import validate_integer, validate_number
from firesim.scenario.landscape import CELL_LIMIT, format_grid_limit_error
from firesim.world import front, spread_kernel, spread_state
from firesim.world.landscape import Landscape, decode_fuel_codes, validate_elevation
from firesim.world.rothermel import MAX_WIND_KPH, validate_moisture
from firesim.world.spread_state import MAX_FIRE_COUNT, NO_FIRE, SpreadState

# The rate at which `set_conditions` keeps a front alive in fuel that is too wet to carry it: 1 m in 2 years.
SMOULDERING_M_PER_MIN = 1e-6
_INITIAL_SLOT_COUNT = 2048
_NO_CELLS = np.empty(0, np.int32)
# Allocating a state costs a tenth of a trial. A trial has two: the true fire and the planner's forecast.
_released_states: deque[SpreadState] = deque(maxlen=2)


class Wildfire:
    """The fires on one landscape. A method that takes a `minute` first advances to it.

    An argument `fire` means the whole group that this fire has merged with, and None means all fires.

    Attributes
    ----------
    arrival_min
        By cell: at most `now` if it has burned, the time expected in the present wind if it touches the
        front, and otherwise inf. This and the next two arrays must not be written to.
    fuel_left
        By cell: whether it can still burn.
    owner
        By cell: the fire that burned it, or -1.
    """

    def __init__(
        self,
        landscape: Landscape,
        moisture_pct: Sequence[float],
        wind_kph: float,
        wind_from_deg: float,
        rate_factor: float = 1.0,
        start_min: float = 0.0,
    ) -> None:
        self.landscape = landscape
        self._state = state = _acquire_state(landscape)
        self.arrival_min, self.fuel_left, self.owner = state.arrival_min, state.fuel_left, state.owner
        header = state.header[0]
        # Reading a one-element view is several times faster than reading a record's field.
        self._burned_count, self._heap_size = state.header["burned_count"], state.header["heap_size"]
        self._groups, self._cell_counts = header["group"], header["cell_count"]
        self._escape_flags, self._rate_factors = header["has_escaped"], header["rate_factor"]
        # Indexing a memoryview costs half as much as indexing an array.
        self._terrain_keys, self._fuel_left = state.terrain_keys.data, state.fuel_left.data
        self._single_cell = np.empty(1, np.int32)
        self._single_cell_view = self._single_cell.data
        self.reset(moisture_pct, wind_kph, wind_from_deg, rate_factor, start_min)

    def reset(
        self,
        moisture_pct: Sequence[float],
        wind_kph: float,
        wind_from_deg: float,
        rate_factor: float = 1.0,
        start_min: float = 0.0,
    ) -> None:
        """Start again with no fire and no fireline, in the same arrays."""
        spread_kernel.clear_fires.call(self._state)
        self.now = float(start_min)
        self._next_min = math.inf  # no cell burns before this time
        self._set_calm_rates(moisture_pct, rate_factor, 0.0)
        self._apply_wind(wind_kph, wind_from_deg)

    def release(self) -> None:
        """Hand the arrays over to the next Wildfire on this landscape. This object becomes unusable."""
        _released_states.append(self._state)
        vars(self).clear()

    def advance(self, minute: float) -> None:
        """Burn every cell that is due by `minute`."""
        if minute > self.now:
            self.now = minute
            if minute >= self._next_min:
                self._spread()

    def ignite(self, minute: float, cells: ArrayLike, fire: int = 0) -> None:
        """Ignite those of `cells` that have fuel, or were only marked as burned."""
        self.advance(minute)
        cells = np.ascontiguousarray(cells, np.int32).ravel()
        self.mark_burned(cells, fire)
        self._spread(cells)

    def mark_burned(self, cells: ArrayLike, fire: int = 0) -> None:
        """Count `cells` as burned by now, without letting them spread."""
        if not 0 <= fire < MAX_FIRE_COUNT:
            validate_integer("fire", fire, 0, MAX_FIRE_COUNT - 1)
        spread_kernel.mark_burned.call(self._state, self._validate_cells(cells), fire, self.now)

    def mark_cut(self, cells: ArrayLike) -> None:
        """Make those of `cells` that have fuel part of the fireline, as of now."""
        if spread_kernel.cut_cells.call(self._state, self._validate_cells(cells), self.now):
            self._spread()

    def cut_cell(self, minute: float, cell: int) -> bool:
        """Make `cell` part of the fireline. Returns False if it has burned."""
        self.advance(minute)
        if cell < 0:
            raise IndexError(f"cell must not be negative, got {cell}")
        if not self._fuel_left[cell]:
            return self.owner.item(cell) == NO_FIRE
        self._single_cell_view[0] = cell
        if spread_kernel.cut_cells.call(self._state, self._single_cell, self.now):
            self._spread()
        return True

    def set_wind(self, minute: float, kph: float, from_deg: float) -> None:
        """Change the wind from `minute` on."""
        self.advance(minute)
        self._apply_wind(kph, from_deg)
        self._spread()

    def set_conditions(
        self,
        minute: float,
        moisture_pct: Sequence[float],
        wind_kph: float,
        wind_from_deg: float,
        rate_factor: float = 1.0,
    ) -> None:
        """Change the moisture, the wind and the rate factor from `minute` on.

        After this call, fuel that is too wet to burn smoulders, so that the front resumes when it has dried.
        If fuel may be that wet at the start, call this once before the first ignition.
        """
        self.advance(minute)
        self._set_calm_rates(moisture_pct, rate_factor, SMOULDERING_M_PER_MIN)
        self.set_wind(minute, wind_kph, wind_from_deg)

    def set_fire_rate_factor(self, fire: int, factor: float) -> None:
        """Multiply the spread rates of one fire by `factor`. Call this before that fire is ignited."""
        self._rate_factors[fire] = factor

    def get_merged_id(self, fire: int) -> int:
        """Return the lowest index among the fires that `fire` has touched, directly or through others."""
        return self._groups.item(fire)

    def get_burned_cells(self, fire: int | None = None) -> np.ndarray:
        """Return the burned cells, in the order of burning."""
        cells = self._state.spent_cells[: self._burned_count.item()]
        if fire is None or self._cell_counts.item(self.get_merged_id(fire)) == len(cells):
            return cells.copy()
        return cells[(self._groups == self.get_merged_id(fire)).take(self.owner.take(cells))]

    def get_area_ha(self, fire: int | None = None) -> float:
        """Return the burned area."""
        count = self._burned_count.item() if fire is None else self._cell_counts.item(self._groups.item(fire))
        return count * self.landscape.cell_m**2 / 10_000

    def find_edge_cells(self, fire: int | None = None) -> np.ndarray:
        """Find the burned cells that have a neighbour to spread to."""
        cells = np.empty(8 * self._heap_size.item(), np.int32)
        return cells[: front.list_edge_cells.call(self._state, self._get_group(fire), cells)]

    def compute_front_length_m(self, fire: int | None = None) -> float:
        """Compute the length of the front that is free to spread."""
        length = front.compute_front_length.call(self._state, self._get_group(fire))
        return length * self.landscape.cell_m

    def compute_head_rate_m_per_min(self, cell: int) -> float:
        """Compute how fast a head fire would cross the map at `cell`, in the present weather.

        This leaves out the factor of `set_fire_rate_factor`.
        """
        key, rates = self._terrain_keys[cell], self._head_rates_m_per_min
        if key not in rates:
            rates[key] = spread_kernel.compute_head_rate.call(self._state, key) * self.landscape.cell_m
        return rates[key]

    def has_escaped(self, fire: int | None = None) -> bool:
        """Test whether the fire has reached the map's edge, or land without data."""
        flags = self._escape_flags
        return bool(np.count_nonzero(flags) if fire is None else flags.item(self._groups.item(fire)))

    def is_enclosed(self, fire: int | None, box: tuple[int, int, int, int]) -> bool:
        """Test whether all that the fire can still reach lies off the map's edge and within `box`.

        `box` is the first and last row, then the first and last column.
        """
        row_count, column_count = self.landscape.shape
        top, left = max(int(box[0]), 0), max(int(box[2]), 0)
        height, width = min(box[1] + 1, row_count) - top, min(box[3] + 1, column_count) - left
        visited = np.zeros(max(height, 0) * max(width, 0), bool)
        stack = np.empty(3 * len(visited) + 1, np.int32)
        return not self.has_escaped(fire) and front.is_enclosed.call(
            self._state, self._get_group(fire), top, left, width, visited, stack
        )

    def _get_group(self, fire: int | None) -> int:
        return NO_FIRE if fire is None else self._groups.item(fire)

    def _apply_wind(self, kph: float, from_deg: float) -> None:
        spread_kernel.set_wind.call(self._state, kph, from_deg, self.now)
        # A cache by terrain key, which holds until the weather changes.
        self._head_rates_m_per_min: dict[int, float] = {}

    def _set_calm_rates(
        self, moisture_pct: Sequence[float], rate_factor: float, min_m_per_min: float
    ) -> None:
        cell_m, moisture = self.landscape.cell_m, tuple(moisture_pct)
        spread_kernel.set_calm_rates.call(self._state, moisture, rate_factor / cell_m, min_m_per_min / cell_m)

    def _spread(self, ignitions: np.ndarray = _NO_CELLS) -> None:
        while (next_min := spread_kernel.advance_fires.call(self._state, ignitions, self.now)) == -math.inf:
            count = len(self._state.slots)
            slots, heap = np.resize(self._state.slots, 2 * count), np.resize(self._state.heap, 2 * count)
            heap["slot_index"][count:] = np.arange(count, 2 * count)
            self._state = self._state._replace(slots=slots, heap=heap)
        self._next_min = next_min

    def _validate_cells(self, cells: ArrayLike) -> np.ndarray:
        cells = np.ascontiguousarray(cells, np.int32).ravel()
        if not spread_kernel.are_on_grid.call(cells, len(self.owner)):
            raise IndexError(f"cell indices must be from 0 to {len(self.owner) - 1}")
        return cells


def _acquire_state(landscape: Landscape) -> SpreadState:
    with suppress(IndexError):
        state = _released_states.pop()
        if state.terrain_keys is landscape.terrain_keys:
            return state
    header = np.zeros(1, spread_state.HEADER_DTYPE)
    header["row_count"], header["column_count"] = landscape.shape
    for name, value in landscape.terrain_summary._asdict().items():
        header[name] = value
    header["group"] = np.arange(MAX_FIRE_COUNT)
    heap = np.empty(_INITIAL_SLOT_COUNT, spread_state.HEAP_DTYPE)
    heap["slot_index"] = np.arange(_INITIAL_SLOT_COUNT)
    cell_count = landscape.fuel_model.size
    return SpreadState(
        header=header,
        fuels=spread_state.FUEL_TABLE,
        terrain_keys=landscape.terrain_keys,
        is_boundary=landscape.is_boundary,
        fuel_left=landscape.is_burnable.copy(),
        owner=np.full(cell_count, NO_FIRE, np.int16),
        arrival_min=np.full(cell_count, np.inf),
        slot_indices=np.empty(cell_count, np.int32),
        spent_cells=np.empty(cell_count, np.int32),
        slots=np.empty(_INITIAL_SLOT_COUNT, spread_state.SLOT_DTYPE),
        heap=heap,
    )


def burn(
    fuel_model: ArrayLike,
    cell_m: float,
    elevation_m: ArrayLike | None = None,
    *,
    moisture_pct: Sequence[float],
    wind_kph: float = 0,
    wind_from_deg: float = 0,
    ignitions: ArrayLike,
    minutes: float,
) -> np.ndarray:
    """Spread a fire over a grid in steady weather, and return each cell's arrival time.

    Parameters
    ----------
    fuel_model
        A grid of Anderson or Scott and Burgan codes, with row 0 to the north. Masked cells, 0 and LANDFIRE's
        codes for water, roads and bare ground do not burn.
    cell_m
        The side of a cell.
    elevation_m
        A grid of the same shape, or None for flat ground. It may have gaps where nothing burns.
    moisture_pct
        The moisture of 1 h, 10 h and 100 h dead fuel, live herbaceous fuel and live woody fuel.
    wind_kph, wind_from_deg
        The wind speed at midflame height, and the direction that it blows from, clockwise from north.
    ignitions
        (row, column) pairs, all ignited at minute 0.
    minutes
        The duration, which may be `math.inf`.

    Returns
    -------
    numpy.ndarray
        The minute at which fire reaches each cell's centre, or inf if it has not within `minutes`.
    """
    fuel, cover = decode_fuel_codes(_validate_grid("fuel_model", fuel_model), "fuel_model")
    if elevation_m is not None:
        elevation_m = _validate_grid("elevation_m", elevation_m)
        if elevation_m.shape != fuel.shape:
            raise InputError(
                f"elevation_m must have fuel_model's shape {fuel.shape}, got {elevation_m.shape}"
            )
        elevation_m = validate_elevation(elevation_m, fuel, "elevation_m")
    fire = Wildfire(
        Landscape(fuel, cover, validate_number("cell_m", cell_m, 0.01, 100_000), elevation_m),
        validate_moisture(moisture_pct),
        validate_number("wind_kph", wind_kph, 0, MAX_WIND_KPH),
        validate_number("wind_from_deg", wind_from_deg, -360, 720),
    )
    if not (isinstance(minutes, float) and minutes == math.inf):
        minutes = validate_number("minutes", minutes, 0)
    fire.ignite(0, _validate_ignitions(ignitions, fuel))
    fire.advance(minutes)
    np.putmask(fire.arrival_min, fire.fuel_left, np.inf)
    return fire.arrival_min.reshape(fuel.shape)


def _validate_grid(name: str, values: ArrayLike) -> np.ndarray:
    try:
        grid = np.asanyarray(values)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length") from None
    if grid.ndim != 2 or not grid.size or grid.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a 2-D grid of numbers, got {grid.dtype} of shape {grid.shape}")
    if grid.size > CELL_LIMIT:
        raise InputError(f"{name}: {format_grid_limit_error(*grid.shape)}")
    return grid


def _validate_ignitions(ignitions: ArrayLike, fuel: np.ndarray) -> np.ndarray:
    """Return the cell indices of the (row, column) pairs `ignitions`."""
    pairs = _validate_grid("ignitions, a list of (row, column) pairs,", ignitions)
    if pairs.shape[1] != 2 or (pairs != np.floor(pairs)).any():
        raise InputError(f"ignitions must be (row, column) pairs of integers, got {ignitions!r:.80}")
    is_outside = ((pairs < 0) | (pairs >= fuel.shape)).any(axis=1)
    if is_outside.any():
        raise InputError(
            f"the ignition {tuple(pairs[is_outside][0].tolist())} is outside the grid of shape {fuel.shape}"
        )
    rows, columns = pairs.astype(int).T
    if not fuel[rows, columns].any():
        raise InputError(f"no ignition is on fuel: the cell ({rows[0]}, {columns[0]}) does not burn")
    return rows * fuel.shape[1] + columns
