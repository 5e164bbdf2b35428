"""Landscapes from GeoTIFF and ESRI ASCII grids, and resampling that preserves what burns."""

import math
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from analysis.errors import InputError, build_missing_extra_error
from firesim.scenario.landscape import CELL_LIMIT, LandscapeSection, format_grid_limit_error
from firesim.world.landscape import GROUND, Georeference, Landscape, decode_fuel_codes, validate_elevation

MAX_FILE_CELLS = 4 * CELL_LIMIT
# LANDFIRE's Albers projection is within 1.5 % over the contiguous United States.
MAX_SCALE_ERROR = 0.03
# The share of the burnable area whose fuel model resampling may change.
MAX_CHANGED_SHARE = 0.02

# Other formats that GDAL reads, such as VRT, can name further files or addresses to fetch.
_DRIVERS = ["GTiff", "AAIGrid"]
_MIN_CELL_M = 0.1
_EARTH_RADIUS_M = 6_371_000
_ASCII_HEADER = re.compile(r"\s*(ncols|nrows|[xy]ll|cellsize|d[xy]|nodata)", re.IGNORECASE)
# A vertical unit in a projection: in a compound WKT, or in an Arc/Info projection file.
_VERTICAL_UNIT = re.compile(r'VERT_?CS\[.*?UNIT\["([^"]+)"|^Zunits\s+(?!NO\b)(\w+)', re.I | re.M)
_FOOT = re.compile(r"(us|intl?|international|survey)*(ft|foot|feet)(us|intl?|international|survey)*")
_METRE = re.compile(r"m|meters?|metres?")
_M_PER_UNIT = {"m": 1.0, "ft": 0.3048}
_REPROJECTION_ADVICE = "Reproject it to square cells in metres, such as those of its UTM zone"


class Raster(NamedTuple):
    path: str
    values: np.ndarray  # masked, with row 0 to the north
    cell_m: float
    georeference: Georeference
    crs: Any
    band_unit: str | None


def read_landscape(section: LandscapeSection) -> Landscape:
    """Read the files that `section` names, and resample them if `cell_m` or the grid limit calls for it."""
    assert section.fuel_file
    codes = _read_raster(section.fuel_file)
    fuel, cover = decode_fuel_codes(codes.values, codes.path)
    if not fuel.any():
        raise InputError(f"{codes.path}: no cell has a fuel model, so nothing can burn")
    elevation_m = None
    if section.elevation_file:
        elevation = _read_raster(section.elevation_file)
        _validate_alignment(codes, elevation)
        unit = section.elevation_unit or _get_elevation_unit(elevation)
        values = elevation.values if unit == "m" else elevation.values * _M_PER_UNIT[unit]
        elevation_m = validate_elevation(values, fuel, elevation.path)
    landscape = Landscape(fuel, cover, codes.cell_m, elevation_m, georeference=codes.georeference)

    min_factor = math.ceil(math.sqrt(fuel.size / CELL_LIMIT))
    requested_factor = int((section.cell_m or 0) / codes.cell_m + 1e-3)
    for factor in range(max(min(requested_factor, min(fuel.shape) // 3), min_factor), min_factor - 1, -1):
        if resampled := resample_landscape(landscape, factor):
            if factor < requested_factor:
                warnings.warn(
                    f"{codes.path}: using cells of {resampled.cell_m:g} m, since landscape.cell_m = "
                    f"{section.cell_m:g} would change what burns",
                    stacklevel=2,
                )
            return resampled
    raise InputError(
        f"{codes.path}: {format_grid_limit_error(*fuel.shape)}, and larger cells would change what burns. "
        "Clip it to the area of the fires"
    )


def resample_landscape(landscape: Landscape, factor: int) -> Landscape | None:
    """Merge blocks of `factor` by `factor` cells, or return None if that would change what burns.

    A block with any fuel burns, so no barrier is widened and no gap is closed. The result is rejected if
    it loses a barrier, joins separate areas of fuel, or changes more than MAX_CHANGED_SHARE of the fuel.
    The south-west corner is kept, and incomplete blocks on the north and east edges are dropped.
    """
    if factor == 1:
        return landscape
    from scipy import ndimage

    row_count, column_count = (count // factor for count in landscape.shape)
    if not row_count * column_count:
        return None

    def split_blocks(grid: np.ndarray) -> np.ndarray:
        cropped = grid[len(grid) - row_count * factor :, : column_count * factor]
        return cropped.reshape(row_count, factor, column_count, factor)

    def compute_nonzero_mode(blocks: np.ndarray) -> np.ndarray:
        mode, max_count = np.zeros((2, row_count, column_count), np.int32)
        for value in np.unique(blocks[blocks != 0]):
            count = (blocks == value).sum(axis=1, dtype=np.int32).sum(axis=2)
            mode[count > max_count] = value
            np.maximum(max_count, count, out=max_count)
        return mode.astype(np.uint8)

    fuel_blocks = split_blocks(landscape.fuel_model)
    fuel = compute_nonzero_mode(fuel_blocks)
    burnable_count = np.count_nonzero(landscape.fuel_model)
    dropped_count = burnable_count - np.count_nonzero(fuel_blocks)
    changed_count = np.count_nonzero(fuel_blocks != fuel[:, None, :, None]) + dropped_count
    if changed_count > MAX_CHANGED_SHARE * burnable_count:
        return None
    if ndimage.label(fuel)[1] != ndimage.label(landscape.fuel_model)[1]:
        return None
    # A lake may lose its shore, but no barrier that is as long as a block may disappear.
    is_far_from_barriers = ~ndimage.binary_dilation(fuel == 0, np.ones((3, 3)))
    is_lost = ((fuel_blocks == 0) & is_far_from_barriers[:, None, :, None]).reshape(row_count * factor, -1)
    boxes = ndimage.find_objects(ndimage.label(is_lost, np.ones((3, 3)))[0])
    if any(side.stop - side.start >= factor for box in boxes for side in box):
        return None

    cover = np.where(fuel, np.uint8(GROUND), compute_nonzero_mode(split_blocks(landscape.cover)))
    elevation_m = landscape.elevation_m
    if elevation_m is not None:
        elevation_m = split_blocks(elevation_m).mean(axis=(1, 3))
    return Landscape(fuel, cover, landscape.cell_m * factor, elevation_m, georeference=landscape.georeference)


def _read_raster(path: str) -> Raster:
    try:
        import rasterio
    except ImportError:
        raise build_missing_extra_error("Reading a landscape from files", "gis") from None

    try:
        with (
            warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
            rasterio.Env(GTIFF_REPORT_COMPD_CS=True),
            rasterio.DatasetReader(Path(path).absolute(), driver=_DRIVERS) as dataset,
        ):
            if dataset.height * dataset.width > MAX_FILE_CELLS:
                raise InputError(
                    f"{path}: {format_grid_limit_error(*dataset.shape)}. Clip it to the area of the fires"
                )
            if dataset.count != 1:
                raise InputError(
                    f"{path} has {dataset.count} bands. Save the fuel and the elevation as one file each"
                )
            m_per_unit = _validate_projection(path, dataset)
            if dataset.driver == "AAIGrid":
                values = _read_ascii_values(path, dataset.shape, dataset.nodata)
            else:
                values = dataset.read(1, masked=True)
            if (dataset.scales[0], dataset.offsets[0]) != (1, 0):
                values = values * dataset.scales[0] + dataset.offsets[0]
            transform, bounds = dataset.transform, dataset.bounds
            return Raster(
                path=path,
                values=values if transform.e < 0 else values[::-1],
                cell_m=transform.a * m_per_unit,
                georeference=Georeference(bounds.left, min(bounds.top, bounds.bottom), m_per_unit),
                crs=dataset.crs,
                band_unit=dataset.units[0],
            )
    except rasterio.errors.RasterioError as error:
        raise InputError(
            f"{path} is not a complete GeoTIFF or ESRI ASCII grid: {error.__cause__ or error}"
        ) from None


def _read_ascii_values(path: str, shape: tuple[int, int], nodata: float | None) -> np.ndarray:
    """Parse the values here, since GDAL reads a word or a `nan` as 0 and ignores a wrong value count."""
    chunks: list[np.ndarray] = []
    with open(path, encoding="ascii", errors="replace") as lines, np.errstate(over="ignore"):
        for line_number, line in enumerate(lines, start=1):
            if line.strip() and (chunks or not _ASCII_HEADER.match(line)):
                try:
                    chunks.append(np.array(line.replace(",", ".").split(), np.float32))
                except ValueError as error:
                    raise InputError(f"{path}, line {line_number}: {error!s:.80}") from None
        value_count = sum(map(len, chunks))
        if value_count != shape[0] * shape[1]:
            raise InputError(
                f"{path} has {value_count} values, but its header declares {shape[0]} rows of {shape[1]}"
            )
        values = np.concatenate(chunks).reshape(shape)
        return np.ma.array(values, mask=values == np.float32(math.nan if nodata is None else nodata))


def _validate_projection(path: str, dataset: Any) -> float:
    """Check that the cells are squares of a known size on the ground, and return the metres per unit."""
    transform, crs = dataset.transform, dataset.crs
    if transform.is_identity:
        raise InputError(f"{path} does not declare its cell size. Save it as a georeferenced GeoTIFF")
    if (crs and crs.is_geographic) or abs(transform.a) < _MIN_CELL_M:
        raise InputError(f"{path} has cells of {transform.a:g} degrees, not metres. {_REPROJECTION_ADVICE}")
    if transform.b or transform.d or not math.isclose(transform.a, abs(transform.e), rel_tol=0.01):
        raise InputError(
            f"{path} has cells that are rotated or not square ({transform.a:g} by {abs(transform.e):g}). "
            + _REPROJECTION_ADVICE
        )
    if not crs:
        return 1.0
    m_per_unit = crs.units_factor[1]
    if crs.is_projected:
        cell_m, sides_m = transform.a * m_per_unit, _measure_ground_cells(path, dataset)
        errors = np.abs(sides_m / cell_m - 1).max(axis=1)
        if errors.max() > MAX_SCALE_ERROR:
            long_m, short_m = sides_m[errors.argmax()]
            raise InputError(
                f"{path} is in a projection that distorts distances: a cell of {cell_m:g} m measures "
                f"{long_m:.3g} by {short_m:.3g} m on the ground. {_REPROJECTION_ADVICE}"
            )
    return m_per_unit


def _measure_ground_cells(path: str, dataset: Any) -> np.ndarray:
    """Return the principal axes, in metres on the ground, of the cell at each corner of `dataset`."""
    from rasterio.warp import transform

    corners = np.array(
        [(column, row) for column in (0, dataset.width - 1) for row in (0, dataset.height - 1)]
    )
    columns, rows = (corners[:, None] + [(0, 0), (1, 0), (0, 1)]).reshape(-1, 2).T
    grid = dataset.transform
    try:
        degrees = transform(dataset.crs, "EPSG:4326", grid.c + grid.a * columns, grid.f + grid.e * rows)
    except Exception as error:  # rasterio does not export the classes of PROJ's errors
        raise InputError(f"{path} lies outside its projection ({error}). {_REPROJECTION_ADVICE}") from None
    longitude, latitude = np.radians(degrees)
    axis_distance = np.cos(latitude)
    points = np.stack(
        [axis_distance * np.cos(longitude), axis_distance * np.sin(longitude), np.sin(latitude)]
    )
    points = _EARTH_RADIUS_M * np.nan_to_num(points).T.reshape(4, 3, 3)
    return np.linalg.svd(points[:, 1:] - points[:, :1], compute_uv=False)


def _get_elevation_unit(raster: Raster) -> str:
    """Return "m" or "ft", from the band's unit or else from the projection's vertical unit."""
    projection_path = Path(raster.path).with_suffix(".prj")
    projection = raster.crs.to_wkt() if raster.crs else ""
    if projection_path.is_file():
        projection += "\n" + projection_path.read_text("ascii", "replace")
    match = _VERTICAL_UNIT.search(projection)
    unit = raster.band_unit or (match and (match[1] or match[2]))
    remedy = 'Set landscape.elevation_unit to "m" or "ft"'
    if not unit:
        if raster.georeference.m_per_unit == 1:
            return "m"
        raise InputError(f"{raster.path} declares no elevation unit, and its grid is not in metres. {remedy}")
    letters = re.sub("[^a-z]", "", unit.lower())
    for name, pattern in (("m", _METRE), ("ft", _FOOT)):
        if pattern.fullmatch(letters):
            return name
    raise InputError(f"{raster.path} declares the unknown elevation unit {unit!r:.80}. {remedy}")


def _validate_alignment(fuel: Raster, elevation: Raster) -> None:
    corners_m = [
        np.multiply(west_south, unit) for *west_south, unit in (fuel.georeference, elevation.georeference)
    ]
    if fuel.crs and elevation.crs and _get_horizontal_crs(fuel) != _get_horizontal_crs(elevation):
        cause = f"their projections are {fuel.crs.to_string():.80} and {elevation.crs.to_string():.80}"
    elif not math.isclose(fuel.cell_m, elevation.cell_m, rel_tol=1e-4):
        cause = f"their cells are {fuel.cell_m:g} m and {elevation.cell_m:g} m"
    elif fuel.values.shape != elevation.values.shape:
        cause = f"their shapes are {fuel.values.shape} and {elevation.values.shape}"
    elif (offset_m := math.dist(*corners_m)) > fuel.cell_m / 10:
        cause = f"their corners are {offset_m:g} m apart"
    else:
        return
    raise InputError(
        f"{fuel.path} and {elevation.path} are not aligned: {cause}. Warp one onto the other's grid"
    )


def _get_horizontal_crs(raster: Raster) -> Any:
    """Return the projection without its vertical part, which only an elevation file has."""
    vertical_keys = ("vunits", "vto_meter", "geoidgrids", "geoid_crs")
    parameters = {key: value for key, value in raster.crs.to_dict().items() if key not in vertical_keys}
    return type(raster.crs).from_dict(parameters) if parameters else raster.crs
