import math
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from firesim import InputError, burn, load_scenario, run_trial
from firesim.scenario.landscape import LandscapeSection
from firesim.world import raster_io
from firesim.world.landscape import BARREN, GROUND, OFF_MAP, ROAD, WATER, Landscape
from firesim.world.loader import build_landscape, find_base_cell, find_fire_cell
from firesim.world.raster_io import resample_landscape

rasterio = pytest.importorskip("rasterio")

CASES = Path(__file__).parents[2] / "data" / "cases" / "landscapes"
FUEL = np.array([[10, 10, 98, 2], [91, 10, 98, 2], [99, 5, 5, -9999]], np.int16)
ELEVATION = np.array([[10, 20, 30, 40], [10, 20, 30, 40], [10, 20, 40, -9999]], np.int16)
ASCII = "ncols 4\nnrows 3\nxllcorner 500000\nyllcorner 4900000\ncellsize 30\nNODATA_value -9999\n" + "".join(
    " ".join(map(str, row)) + "\n" for row in FUEL
)


def read_files(fuel, elevation=None, **settings):
    files = {"fuel_file": str(fuel), "elevation_file": elevation and str(elevation)}
    return build_landscape(LandscapeSection(kind="files", **files, **settings))


def write_geotiff(path, values, cell=(30, -30), corner=(500_000, 4_900_090), crs="EPSG:32612", unit=None):
    grid = rasterio.Affine(cell[0], 0, corner[0], 0, cell[1], corner[1])
    with rasterio.open(path, "w", "GTiff", *values.shape[::-1], 1, crs, grid, values.dtype, -9999) as file:
        file.write(values, 1)
        file.units = [unit or ""]
    return path


def test_landfire_codes_and_nodata_are_decoded(tmp_path):
    landscape = read_files(
        write_geotiff(tmp_path / "größe.tif", FUEL), write_geotiff(tmp_path / "elevation.tif", ELEVATION)
    )
    assert landscape.fuel_model.tolist() == [[10, 10, 0, 2], [0, 10, 0, 2], [0, 5, 5, 0]]
    assert landscape.cover[landscape.fuel_model == 0].tolist() == [WATER, ROAD, WATER, BARREN, OFF_MAP]
    assert (landscape.cell_m, landscape.elevation_m[2, 3]) == (30, 40)
    with pytest.raises(InputError, match="no data there"):
        landscape.find_cell(0.11, 0.01)


@pytest.mark.parametrize(
    "text",
    [
        ASCII,
        ASCII.upper().replace("\n", "\r\n"),
        ASCII.replace(" ", "\t") + "\n\n",
        ASCII.replace("corner 500000", "center 500015").replace("corner 4900000", "center 4900015"),
        ASCII.replace("10 ", "10.0 "),
        ASCII.replace("cellsize 30", "cellsize 30,0"),
    ],
)
def test_an_ascii_grid_reads_like_a_geotiff(tmp_path, text):
    (tmp_path / "fuel.asc").write_bytes(text.encode())
    landscape = read_files(tmp_path / "fuel.asc", write_geotiff(tmp_path / "elevation.tif", ELEVATION))
    assert np.array_equal(landscape.fuel_model, np.where((FUEL > 0) & (FUEL < 14), FUEL, 0))


def test_feet_and_south_up_grids_are_converted(tmp_path):
    landscape = read_files(
        write_geotiff(tmp_path / "fuel.tif", FUEL[::-1], cell=(100, 100), corner=(6e5, 4e5), crs="EPSG:2241")
    )
    assert landscape.cell_m == pytest.approx(30.48, abs=0.001)
    assert landscape.fuel_model[0].tolist() == [10, 10, 0, 2]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"values": ELEVATION[:, :3]}, r"are not aligned: their shapes are \(3, 4\) and \(3, 3\)"),
        ({"cell": (10, -10)}, "cells are 30 m and 10 m"),
        ({"corner": (500_015, 4_900_090)}, "15 m apart"),
        ({"crs": "EPSG:32613"}, "EPSG:32612 and EPSG:32613"),
        ({"crs": "EPSG:4326", "cell": (0.001, -0.001), "corner": (-110, 44)}, "degrees"),
        ({"crs": "EPSG:3857"}, r"measures 22\.\d by 22\.\d m on the ground"),
        ({"crs": "EPSG:4087"}, r"measures 30 by 21\.\d m on the ground"),
        ({"crs": "EPSG:6933"}, "distorts distances"),
        ({"crs": "ESRI:54008", "corner": (-8e6, 4.9e6)}, "distorts distances"),
        ({"unit": "fathom"}, "unknown elevation unit 'fathom'.*elevation_unit"),
        ({"cell": (30, -20)}, "not square"),
        ({"values": ELEVATION[::-1]}, "row 0, column 3 has fuel"),
    ],
)
def test_elevation_that_does_not_match_the_fuel_raises_input_error(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        read_files(
            write_geotiff(tmp_path / "fuel.tif", FUEL),
            write_geotiff(tmp_path / "elevation.tif", **{"values": ELEVATION} | change),
        )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ASCII.replace("5 5", "5 166"), "unknown fuel code 166 at row 2, column 2"),
        (ASCII[:-12], "9 values"),
        (ASCII.replace("5 5", "5 x"), "'x'"),
        (ASCII.replace("ncols 4", "ncols 3"), "12 values"),
        ("a,b\n1,2\n", "not a complete"),
        (ASCII.replace("ncols 4\nnrows 3", "ncols 9000\nnrows 9000"), "grid limit"),
    ],
)
def test_an_invalid_file_raises_input_error(tmp_path, text, cause):
    (tmp_path / "fuel.asc").write_text(text)
    with pytest.raises(InputError, match=f"fuel.asc.*{cause}"):
        read_files(tmp_path / "fuel.asc")


def test_a_missing_file_or_extra_is_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"absent\.tif"):
        read_files(tmp_path / "absent.tif")
    path = write_geotiff(tmp_path / "fuel.tif", FUEL)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(InputError, match=r"pip install.*gis"):
        read_files(path)


def test_a_changed_file_is_read_again(tmp_path):
    path = write_geotiff(tmp_path / "fuel.tif", FUEL)
    assert read_files(path) is read_files(path)
    assert read_files(write_geotiff(path, np.full_like(FUEL, 3))).fuel_model[0, 0] == 3


@pytest.mark.parametrize("word", ["nan", "NaN", "-nan"])
@pytest.mark.parametrize("nodata_line", ["", "NODATA_value -9999\n", "NODATA_value nan\n"])
def test_nan_in_an_ascii_grid_of_integers_is_no_data(tmp_path, word, nodata_line):
    path = tmp_path / "fuel.asc"
    path.write_text(
        f"ncols 2\nnrows 2\nxllcorner 0\nyllcorner 0\ncellsize 30\n{nodata_line}{word} 1\n0 {word}\n"
    )
    assert read_files(path).cover.tolist() == [[OFF_MAP, GROUND], [BARREN, OFF_MAP]]


@pytest.mark.parametrize(
    ("options", "m_per_unit"),
    [
        *(({"unit": unit}, 0.3048) for unit in ("ft", "ftUS", "Foot_US", "US survey foot", "us-ft", "Feet")),
        *(({"unit": unit}, 1) for unit in ("m", "metre", "Meters")),
        ({"crs": "EPSG:32612+6360"}, 0.3048),
        ({"crs": "EPSG:32612+5703"}, 1),
    ],
)
def test_elevation_is_converted_from_its_declared_unit(tmp_path, options, m_per_unit):
    fuel_path = write_geotiff(tmp_path / "fuel.tif", FUEL, **options if "unit" in options else {})
    landscape = read_files(fuel_path, write_geotiff(tmp_path / "elevation.tif", ELEVATION, **options))
    assert landscape.elevation_m[0] == pytest.approx(ELEVATION[0] * m_per_unit)


@pytest.mark.parametrize(
    "projection",
    [
        "Projection UTM\nZone 12\nDatum WGS84\nZunits FEET\nUnits METERS\nParameters\n",
        rasterio.CRS.from_string("EPSG:32612+6360").to_wkt(version="WKT1_ESRI"),
    ],
    ids=["Arc/Info", "WKT"],
)
def test_a_projection_file_declares_the_elevation_unit(tmp_path, projection):
    (tmp_path / "fuel.asc").write_text(ASCII)
    (tmp_path / "elevation.asc").write_text(ASCII)
    (tmp_path / "elevation.prj").write_text(projection)
    assert read_files(tmp_path / "fuel.asc", tmp_path / "elevation.asc").elevation_m[0, 0] == pytest.approx(
        3.048
    )


def test_a_grid_in_feet_needs_an_elevation_unit(tmp_path):
    options = {"corner": (6e5, 4e5), "crs": "EPSG:2241"}
    paths = [
        write_geotiff(tmp_path / name, ELEVATION // 10 * (ELEVATION > 0), **options)
        for name in ("a.tif", "b.tif")
    ]
    with pytest.raises(InputError, match=r"landscape\.elevation_unit"):
        read_files(*paths)
    assert read_files(*paths, elevation_unit="ft").elevation_m[0, 0] == pytest.approx(0.3048)
    assert read_files(*paths, elevation_unit="m").elevation_m[0, 0] == 1


@pytest.mark.parametrize(("crs", "corner"), [("EPSG:32612", (500_000, 4_900_090)), ("EPSG:2241", (6e5, 4e5))])
def test_a_fire_is_positioned_in_the_coordinates_of_the_file(tmp_path, crs, corner):
    path = write_geotiff(tmp_path / "fuel.tif", np.full((40, 50), 10, np.int16), corner=corner, crs=crs)
    settings = {"landscape.kind": "files", "landscape.fuel_file": str(path), "base_distance": 0}
    with rasterio.open(path) as dataset:
        x, y = map(float, dataset.xy(7, 31))
    scenario = load_scenario("phoenix", settings | {"fires": [{"x": x, "y": y}]})
    landscape = build_landscape(scenario.landscape)
    assert find_fire_cell(landscape, scenario, 0) == find_base_cell(landscape, scenario, 0) == 7 * 50 + 31
    with pytest.raises(InputError, match=f"fires.0: .* off the map, which spans x from {corner[0]:.0f}"):
        load_scenario("phoenix", settings | {"fires": [{"x": y, "y": x}]})


@pytest.mark.parametrize(
    ("fire", "cause"),
    [
        ({"x": 1, "y": 1}, 'need landscape.kind = "files"'),
        ({"x": 1, "north_km": 1}, "east_km and north_km, or x and y, got north_km, x"),
        ({"x": 1, "y": 1, "east_km": 1, "north_km": 1}, "east_km and north_km, or x and y"),
    ],
)
def test_an_invalid_position_raises_input_error(fire, cause):
    with pytest.raises(InputError, match=cause):
        load_scenario("phoenix", {"fires": [fire]})


def test_thin_lanes_keep_their_width_by_default():
    assert run_trial(str(CASES / "lanes.toml"), seed=1).measures["area_burned"] == pytest.approx(
        823.5, rel=0.05
    )


def test_a_cell_size_that_would_change_what_burns_is_reduced_with_a_warning():
    with pytest.warns(UserWarning, match="using cells of 30 m"):
        assert read_files(CASES / "lanes.asc", cell_m=150).shape == (100, 100)


def test_a_scenario_runs_on_scott_and_burgan_fuels(cli):
    assert cli("run", CASES / "scott_burgan.toml", "--seed", 1, "--json").json["area_burned"] > 100


@given(st.integers(0, 179).map(math.radians), st.integers(1, 14), st.integers(0, 3), st.integers(2, 5))
def test_resampling_neither_widens_nor_breaches_a_river_nor_closes_its_gap(angle, width, gap, factor):
    south, east = np.indices((240, 240)) - 120
    across, along = (
        south * math.cos(angle) + east * math.sin(angle),
        east * math.cos(angle) - south * math.sin(angle),
    )
    fuel = np.where((abs(across) < width) & (abs(along) >= gap), 0, 10)
    coarse = resample_landscape(Landscape.from_fuel_models(fuel, 30), factor)
    if factor == 2 and width > 3:
        assert coarse is not None
    if coarse is not None:
        expanded = np.kron(coarse.fuel_model, np.ones((factor, factor), int))
        assert expanded[fuel > 0].all()
        assert ndimage.label(expanded)[1] == ndimage.label(fuel)[1]
        assert (expanded > 0).sum() <= 1.02 * (fuel > 0).sum()


def test_resampling_rejects_the_loss_of_a_barrier_that_only_delays_the_fire():
    fuel = np.full((300, 300), 10)
    fuel[100:200, 150] = 0
    assert resample_landscape(Landscape.from_fuel_models(fuel, 30), 3) is None


def test_resampling_takes_the_most_frequent_fuel_and_the_mean_elevation():
    fuel = np.full((30, 30), 10)
    fuel[:3, :5], fuel[7, 7], fuel[25:, 25:] = 2, 0, 0
    coarse = resample_landscape(Landscape.from_fuel_models(fuel, 30, np.tile(np.arange(30.0), (30, 1))), 5)
    assert coarse.fuel_model.diagonal().tolist() == [2, 10, 10, 10, 10, 0]
    assert (coarse.cell_m, coarse.cover[5, 5]) == (150, BARREN)
    assert coarse.elevation_m[0, :3].tolist() == [2, 7, 12]


def test_a_file_over_the_grid_limit_is_resampled_only_if_that_preserves_what_burns(tmp_path, monkeypatch):
    monkeypatch.setattr(raster_io, "CELL_LIMIT", 3000)
    assert read_files(write_geotiff(tmp_path / "fuel.tif", np.full((100, 100), 1, np.int16))).cell_m == 60
    with pytest.raises(InputError, match=r"would change what burns\. Clip"):
        read_files(CASES / "lanes.asc", cell_m=1)


def test_landfire_files_give_the_reference_grids(shared):
    directory = shared / "reference" / "landscape"
    landscape = read_files(directory / "fbfm13.tif", directory / "elevation.tif")
    with np.load(directory / "vermont.npz") as expected:
        assert np.array_equal(landscape.fuel_model, expected["fuel_model"])
        assert np.array_equal(landscape.elevation_m, expected["elevation_m"])
    scott_burgan = read_files(directory / "fbfm40.tif")
    assert np.array_equal(scott_burgan.fuel_model > 100, landscape.fuel_model > 0)
    weather = {"moisture_pct": (6, 7, 8, 60, 90), "wind_kph": 9, "wind_from_deg": 250}
    arrival_min = burn(scott_burgan.fuel_model, 30, ignitions=[(350, 140)], minutes=2400, **weather)
    assert np.isfinite(arrival_min).sum() > 1000
