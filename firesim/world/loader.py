"""The landscape of a scenario, and the cells of its fires, its base and its watchtowers."""

import math
from functools import lru_cache
from pathlib import Path

import numpy as np

from analysis.errors import InputError
from firesim.scenario.landscape import LandscapeSection, Position
from firesim.scenario.schema import Scenario
from firesim.world.fuel_models import validate_fuel_code
from firesim.world.landscape import Landscape
from firesim.world.landscape_generator import generate_landscape
from firesim.world.raster_io import read_landscape

_SEARCH_RADII_M = (500, 2000, 8000)


def build_landscape(section: LandscapeSection) -> Landscape:
    """Build the map that `section` describes. It is cached until one of its files changes."""
    paths = filter(None, (section.fuel_file, section.elevation_file))
    return _build_cached_landscape(section, *map(_get_file_signature, paths))


def find_fire_cell(
    landscape: Landscape,
    scenario: Scenario,
    fire_index: int,
    east_offset_km: float = 0.0,
    north_offset_km: float = 0.0,
) -> int:
    """Find the cell with fuel that is nearest to a fire's position plus the offsets."""
    name = f"fires.{fire_index}"
    east_km, north_km = _get_position_km(landscape, name, scenario.fires[fire_index])
    east_km, north_km = east_km + east_offset_km, north_km + north_offset_km
    return _find_nearest_cell(landscape, name, east_km, north_km, landscape.is_burnable, "fuel")


def find_base_cell(landscape: Landscape, scenario: Scenario, distance_km: float) -> int:
    """Find the drivable cell nearest to the point `distance_km` from the first fire, at the set bearing."""
    east_km, north_km = _get_position_km(landscape, "fires.0", scenario.fires[0])
    bearing = math.radians(scenario.base.bearing_deg)
    east_km, north_km = east_km + distance_km * math.sin(bearing), north_km + distance_km * math.cos(bearing)
    name = f"the base (base_distance = {distance_km:g}, base.bearing_deg = {scenario.base.bearing_deg:g})"
    return _find_nearest_cell(
        landscape, name, east_km, north_km, landscape.drive_factor, "ground to drive on"
    )


def find_tower_cell(landscape: Landscape, scenario: Scenario, tower_index: int) -> int:
    """Find the dry cell that is nearest to a watchtower's position."""
    name = f"watchtowers.places.{tower_index}"
    east_km, north_km = _get_position_km(landscape, name, scenario.watchtowers.places[tower_index])
    return _find_nearest_cell(landscape, name, east_km, north_km, landscape.drive_factor, "dry ground")


def _get_file_signature(path: str) -> tuple[int, ...]:
    try:
        status = Path(path).stat()
    except OSError as error:
        raise InputError(f"cannot read the landscape file {path}: {error.strerror}") from None
    # A projection file beside an ASCII grid sets its units.
    projection_path = Path(path).with_suffix(".prj")
    projection_time = projection_path.stat().st_ctime_ns if projection_path.is_file() else 0
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, projection_time


@lru_cache(maxsize=8)
def _build_cached_landscape(section: LandscapeSection, *_file_signatures: tuple[int, ...]) -> Landscape:
    if section.kind == "files":
        return read_landscape(section)
    fuel_code = validate_fuel_code("landscape.fuel_model", section.fuel_model)
    if section.kind == "generated":
        return generate_landscape(section)
    return Landscape.from_fuel_models(np.full(section.shape, fuel_code, np.uint8), section.synthetic_cell_m)


def _get_position_km(landscape: Landscape, name: str, position: Position) -> tuple[float, float]:
    """Return `position` in km east and north of the south-west corner."""
    if position.x is None or position.y is None:
        assert position.east_km is not None
        assert position.north_km is not None
        return position.east_km, position.north_km
    if landscape.georeference is None:
        raise InputError(f'{name}: x and y need landscape.kind = "files". Use east_km and north_km')
    west, south, m_per_unit = landscape.georeference
    height, width = (count * landscape.cell_m / m_per_unit for count in landscape.shape)
    if not (0 <= position.x - west <= width and 0 <= position.y - south <= height):
        raise InputError(
            f"{name}: x = {position.x:.10g}, y = {position.y:.10g} is off the map, which spans x from "
            f"{west:.10g} to {west + width:.10g} and y from {south:.10g} to {south + height:.10g}"
        )
    return (position.x - west) * m_per_unit / 1000, (position.y - south) * m_per_unit / 1000


def _find_nearest_cell(
    landscape: Landscape, name: str, east_km: float, north_km: float, is_valid: np.ndarray, requirement: str
) -> int:
    """Find the cell nearest to a position at which the flat array `is_valid` is not zero."""
    try:
        centre = landscape.find_cell(east_km, north_km)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if is_valid[centre]:
        return centre
    row, column = divmod(centre, landscape.shape[1])
    for radius_m in _SEARCH_RADII_M:
        cells = landscape.find_disc_cells(centre, radius_m)
        cells = cells[is_valid[cells] != 0]
        if len(cells):
            rows, columns = np.divmod(cells, landscape.shape[1])
            return int(cells[np.argmin((rows - row) ** 2 + (columns - column) ** 2)])
    raise InputError(
        f"{name}: there is no {requirement} within {_SEARCH_RADII_M[-1] / 1000:g} km of "
        f"{east_km:g} km east, {north_km:g} km north"
    )
