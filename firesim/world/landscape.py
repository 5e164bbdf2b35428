"""A map of fuel, cover and elevation, and its effect on fire and on bulldozers."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from analysis.errors import InputError
from firesim.world.fuel_models import FUEL_CODE_RANGES, FUEL_MODELS

GROUND, WATER, ROAD, BARREN, OFF_MAP = range(5)

ROAD_DRIVE_FACTOR = 4.0
BARREN_DRIVE_FACTOR = 2.0
HALF_SPEED_SLOPE = 0.4
# The resolution of slope and of the moisture factor (0 to 2) in a terrain key.
SLOPE_STEP = 2e-4
MOISTURE_LEVELS_PER_UNIT = 20
MOISTURE_LEVEL_COUNT = 41

# LANDFIRE maps roads as urban land (91). Its other codes are snow, farmland, water and bare ground.
_COVER_BY_CODE = {0: BARREN, 91: ROAD, 92: BARREN, 93: BARREN, 98: WATER, 99: BARREN}
_NO_DATA_CODES = (-9999, -32768, 32767)
_MIN_ELEVATION_M, _MAX_ELEVATION_M = -500, 9000
# By fuel code: the model's position in FUEL_MODELS, counted from 1, or else 0.
_ORDINAL_BY_CODE = bytes(
    list(FUEL_MODELS).index(code) + 1 if code in FUEL_MODELS else 0 for code in range(256)
)


class Georeference(NamedTuple):
    """The south-west corner of a map in the coordinates of its files, and the length of their unit."""

    west: float
    south: float
    m_per_unit: float


class TerrainSummary(NamedTuple):
    """Half-open ranges that hold a map's fuel indices and moisture levels, and whether its keys are equal."""

    first_fuel: int
    stop_fuel: int
    first_level: int
    stop_level: int
    is_uniform: bool


@dataclass(frozen=True, eq=False)
class Landscape:
    """Read-only grids with row 0 to the north. A cell's index is `row * column_count + column`."""

    fuel_model: np.ndarray  # uint8 keys of FUEL_MODELS; 0 does not burn
    cover: np.ndarray
    cell_m: float
    elevation_m: np.ndarray | None = None
    moisture_factor: np.ndarray | None = None  # scales the moisture of dead fuel, from 0 to 2
    georeference: Georeference | None = None

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if isinstance(value, np.ndarray):
                object.__setattr__(self, name, _make_read_only(np.ascontiguousarray(value)))

    @classmethod
    def from_fuel_models(
        cls, fuel_model: np.ndarray, cell_m: float, elevation_m: np.ndarray | None = None
    ) -> Landscape:
        """Build a map on which every cell without fuel is barren."""
        return cls(fuel_model.astype(np.uint8), (fuel_model == 0) * np.uint8(BARREN), cell_m, elevation_m)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.fuel_model.shape[0], self.fuel_model.shape[1]

    def find_cell(self, east_km: float, north_km: float) -> int:
        """Find the cell at a position measured from the south-west corner."""
        row_count, column_count = self.shape
        # Rounding keeps the last bit from deciding the cell of a position on a boundary between two.
        east, north = round(east_km * 1000 / self.cell_m, 9), round(north_km * 1000 / self.cell_m, 9)
        if 0 <= east <= column_count and 0 <= north <= row_count:
            cell = max(row_count - 1 - int(north), 0) * column_count + min(int(east), column_count - 1)
            if self.cover.item(cell) != OFF_MAP:
                return cell
            cause = ": the landscape's files have no data there"
        else:
            width_km, height_km = column_count * self.cell_m / 1000, row_count * self.cell_m / 1000
            cause = f", which is {width_km:g} km wide and {height_km:g} km high"
        raise InputError(f"{east_km:g} km east, {north_km:g} km north is off the map{cause}")

    def get_position_km(self, cell: int) -> tuple[float, float]:
        """Return the centre of `cell`, east and north of the south-west corner."""
        row, column = divmod(cell, self.shape[1])
        return (column + 0.5) * self.cell_m / 1000, (self.shape[0] - row - 0.5) * self.cell_m / 1000

    def compute_distance_m(self, cell: int, other_cell: int) -> float:
        """Compute the horizontal distance between the centres of two cells."""
        width = self.shape[1]
        return self.cell_m * math.hypot(
            cell // width - other_cell // width, cell % width - other_cell % width
        )

    def find_disc_cells(self, centre: int, radius_m: float) -> NDArray[np.int32]:
        """Find the cells whose centres lie within `radius_m` of that of the cell `centre`."""
        row_count, column_count = self.shape
        row, column = divmod(int(centre), column_count)
        squared_radius = int((radius_m / self.cell_m + 1e-9) ** 2)
        reach = math.isqrt(squared_radius)
        rows = range(max(-reach, -row), min(reach + 1, row_count - row))
        columns = range(max(-reach, -column), min(reach + 1, column_count - column))
        # Only small discs are cached, which bounds the cache's memory.
        compute_offsets = _compute_disc_offsets if reach < 64 else _compute_disc_offsets.__wrapped__
        return compute_offsets(squared_radius, column_count, rows, columns) + int(centre)

    def find_ignition_cells(self, centre: int, radius_m: float) -> NDArray[np.int32]:
        """Find the part of a disc that a fire at its centre could have reached: nothing across a barrier."""
        cells = self.find_disc_cells(centre, radius_m)
        is_burnable = self.is_burnable.take(cells)
        if np.count_nonzero(is_burnable) == len(cells):
            return cells

        from scipy import ndimage

        rows, columns = np.divmod(cells, self.shape[1])
        rows, columns = rows - rows.min(), columns - columns.min()
        window = np.zeros((rows.max() + 1, columns.max() + 1), bool)
        window[rows, columns] = is_burnable
        labels = ndimage.label(window)[0][rows, columns]
        return cells[is_burnable & (labels == labels[cells == centre])]

    @cached_property
    def drive_factor(self) -> np.ndarray:
        """By cell: a bulldozer's speed relative to that in flat timber, or 0 where it cannot drive."""
        factors = [BARREN_DRIVE_FACTOR, *(model.drive_factor for model in FUEL_MODELS.values())]
        factor, cover = self._compute_speed_factor(factors), self.cover.ravel()
        factor[cover == ROAD] = ROAD_DRIVE_FACTOR
        factor[(cover == WATER) | (cover == OFF_MAP)] = 0
        return _make_read_only(factor)

    @cached_property
    def dig_factor(self) -> np.ndarray:
        """By cell: the rate of digging fireline relative to that in flat timber, or 0 where nothing burns."""
        factors = [0, *(model.dig_factor for model in FUEL_MODELS.values())]
        return _make_read_only(self._compute_speed_factor(factors))

    @cached_property
    def is_burnable(self) -> np.ndarray:
        return _make_read_only(self.fuel_model.ravel() > 0)

    @cached_property
    def is_boundary(self) -> np.ndarray:
        """By cell: whether it lies on the map's edge or beside a cell without data."""
        outside = np.ones((self.shape[0] + 2, self.shape[1] + 2), bool)
        outside[1:-1, 1:-1] = self.cover == OFF_MAP
        outside = outside[:-2] | outside[1:-1] | outside[2:]
        return _make_read_only((outside[:, :-2] | outside[:, 1:-1] | outside[:, 2:]).ravel())

    @cached_property
    def terrain_keys(self) -> np.ndarray:
        """By cell: all that determines its spread, packed into an integer that one instruction can compare.

        From the lowest, the four 16-bit fields are the fuel model's ordinal, the moisture level, and the rise
        to the east and to the south in units of SLOPE_STEP.
        """
        fields = np.zeros((*self.shape, 4), "<i2")
        fields[..., 0] = _to_fuel_ordinals(self.fuel_model)
        fields[..., 1] = self._moisture_levels
        for index, gradient in enumerate(self._compute_gradients(), start=2):
            fields[..., index] = np.rint(np.clip(gradient / SLOPE_STEP, -32767, 32767))
        return _make_read_only(fields.view("<i8").ravel())

    @cached_property
    def terrain_summary(self) -> TerrainSummary:
        """The ranges within `terrain_keys`, which limit the spread rates that must be tabulated."""
        min_ordinal, max_ordinal = (
            _ORDINAL_BY_CODE[self.fuel_model.min()],
            _ORDINAL_BY_CODE[self.fuel_model.max()],
        )
        min_level, max_level = int(self._moisture_levels.min()), int(self._moisture_levels.max())
        is_uniform = min_ordinal == max_ordinal and min_level == max_level and self.elevation_m is None
        return TerrainSummary(max(min_ordinal - 1, 0), max_ordinal, min_level, max_level + 1, is_uniform)

    @cached_property
    def _moisture_levels(self) -> np.ndarray:
        if self.moisture_factor is None:
            return np.array(MOISTURE_LEVELS_PER_UNIT)
        factor = np.clip(self.moisture_factor, 0, 2, dtype=np.float64)
        return np.rint(factor / (1 / MOISTURE_LEVELS_PER_UNIT)).astype(np.int8)

    def _compute_speed_factor(self, factors_by_ordinal: list[float]) -> np.ndarray:
        factor = np.array(factors_by_ordinal, np.float32)[_to_fuel_ordinals(self.fuel_model)]
        if gradients := self._compute_gradients():
            factor /= 1 + (gradients[0] ** 2 + gradients[1] ** 2) / HALF_SPEED_SLOPE**2
        return factor.ravel()

    def _compute_gradients(self) -> list[np.ndarray]:
        """Compute rise over run to the east and to the south, or nothing for a flat map."""
        if self.elevation_m is None:
            return []
        return [
            np.gradient(self.elevation_m, self.cell_m, axis=axis)
            if self.shape[axis] > 1
            else np.zeros(self.shape)
            for axis in (1, 0)
        ]


def decode_fuel_codes(codes: np.ndarray, source: str) -> tuple[np.ndarray, np.ndarray]:
    """Split a grid of LANDFIRE codes, which may be masked, into fuel models and cover.

    `source` names the grid in error messages.
    """
    values = np.ma.filled(codes, 0)
    with np.errstate(invalid="ignore"):
        fuel = values.astype(np.uint8)
    is_fuel = (fuel == values) & (_to_fuel_ordinals(fuel) > 0)
    others = values[~is_fuel]
    other_cover = np.full(len(others), GROUND, np.uint8)
    for code, kind in _COVER_BY_CODE.items():
        other_cover[others == code] = kind
    is_missing = np.ma.getmaskarray(codes)[~is_fuel] | np.isnan(others) | np.isin(others, _NO_DATA_CODES)
    other_cover[is_missing] = OFF_MAP
    if (other_cover == GROUND).any():
        row, column = np.argwhere(~is_fuel)[np.argmax(other_cover == GROUND)]
        raise InputError(
            f"{source}: unknown fuel code {values[row, column].item():g} at row {row}, column {column}. "
            f"The codes are {FUEL_CODE_RANGES}, and 0, 91, 92, 93, 98 and 99 for what does not burn"
        )
    cover = np.full(values.shape, GROUND, np.uint8)
    cover[~is_fuel] = other_cover
    return fuel * is_fuel, cover


def validate_elevation(elevation_m: np.ndarray, fuel: np.ndarray, source: str) -> np.ndarray:
    """Return `elevation_m` as floats, with each gap filled from the nearest cell so that it makes no cliff.

    A gap is an error where `fuel` is not 0. `source` names the grid in error messages.
    """
    values = np.ma.getdata(elevation_m)
    is_valid = (values >= _MIN_ELEVATION_M) & (values <= _MAX_ELEVATION_M) & ~np.ma.getmaskarray(elevation_m)
    if not is_valid.all():
        if (is_required := ~is_valid & (fuel > 0)).any():
            row, column = np.argwhere(is_required)[0]
            raise InputError(
                f"{source}: row {row}, column {column} has fuel, but its elevation is "
                f"{values[row, column]:g}, which is no data or not from "
                f"{_MIN_ELEVATION_M} to {_MAX_ELEVATION_M} m"
            )
        from scipy.ndimage import distance_transform_edt

        values = values[tuple(distance_transform_edt(~is_valid, return_distances=False, return_indices=True))]
    return values.astype(np.result_type(values, np.float32), copy=False)


def _to_fuel_ordinals(fuel: np.ndarray) -> np.ndarray:
    # `bytes.translate` is several times faster than indexing a table with an array.
    ordinals = fuel.astype(np.uint8, copy=False).tobytes().translate(_ORDINAL_BY_CODE)
    return np.frombuffer(ordinals, np.uint8).reshape(fuel.shape)


@lru_cache(maxsize=256)
def _compute_disc_offsets(
    squared_radius: int, column_count: int, rows: range, columns: range
) -> NDArray[np.int32]:
    south, east = np.array(rows, np.int32)[:, None], np.array(columns, np.int32)
    return (south * column_count + east)[south**2 + east**2 <= squared_radius]


def _make_read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
