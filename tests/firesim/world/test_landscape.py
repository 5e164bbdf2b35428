import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import ndimage

from firesim import InputError
from firesim.scenario.landscape import LandscapeSection
from firesim.world.landscape import GROUND, ROAD, WATER, Landscape
from firesim.world.loader import build_landscape

EIGHT_CONNECTIVITY = np.ones((3, 3))


def generate_map(**settings):
    return build_landscape(LandscapeSection(kind="generated", **settings))


def test_positions_count_from_the_south_west_and_cells_from_the_north_west():
    landscape = build_landscape(LandscapeSection(width_km=3, height_km=2, cell_m=100))
    assert (landscape.shape, landscape.find_cell(0, 0), landscape.find_cell(3, 2)) == ((20, 30), 19 * 30, 29)
    assert landscape.get_position_km(landscape.find_cell(1.23, 0.48)) == pytest.approx((1.25, 0.45))
    assert sorted(landscape.find_disc_cells(0, 150)) == [0, 1, 30, 31]
    with pytest.raises(InputError, match="3 km wide and 2 km high"):
        landscape.find_cell(3.1, 1)


def test_slope_and_fuel_set_the_drive_and_dig_factors():
    fuel = np.tile([10, 10, 1, 0], (3, 1))
    flat, steep = (
        Landscape.from_fuel_models(fuel, 100, np.tile(np.arange(4.0) * rise, (3, 1))) for rise in (0, 40)
    )
    assert flat.drive_factor[0] == flat.dig_factor[0] == 1
    assert flat.dig_factor[2] > 1
    assert flat.dig_factor[3] == 0 < flat.drive_factor[3]
    assert steep.drive_factor == pytest.approx(flat.drive_factor / 2)


def test_a_landscape_is_cached_and_read_only():
    assert generate_map() is generate_map()
    with pytest.raises(ValueError, match="read-only"):
        generate_map().fuel_model[0, 0] = 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"cell_m": 5}, "grid limit of 16,000,000"),
        ({"cell_m": "150"}, "valid number"),
        ({"width_km": 0.1}, "at least 3 cells"),
        ({"kind": "files"}, "needs a fuel_file"),
        ({"fuel_file": "fuel.tif"}, 'need kind = "files"'),
    ],
)
def test_invalid_settings_raise_validation_error(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        LandscapeSection(**settings)


def test_generated_terrain_is_independent_of_cell_size():
    coarse, fine = (generate_map(width_km=45, height_km=36, cell_m=cell_m) for cell_m in (150, 50))
    centres = np.s_[1::3, 1::3]
    is_ground = (coarse.cover == GROUND) & (fine.cover[centres] == GROUND)
    assert is_ground.mean() > 0.9
    assert (coarse.fuel_model == fine.fuel_model[centres])[is_ground].mean() > 0.999
    np.testing.assert_allclose(coarse.elevation_m[is_ground], fine.elevation_m[centres][is_ground], atol=0.1)
    for kind in (WATER, ROAD):
        assert ndimage.distance_transform_edt(fine.cover != kind)[centres][coarse.cover == kind].max() <= 5


@pytest.mark.parametrize("seed", range(4))
def test_generated_roads_are_connected_and_bridge_the_rivers(seed):
    landscape = generate_map(seed=seed)
    assert (landscape.fuel_model == 10).mean() > 0.6
    assert np.isin(landscape.fuel_model, (2, 5)).mean() == pytest.approx(0.15, abs=0.03)

    roads, water = landscape.cover == ROAD, landscape.cover == WATER
    assert ndimage.label(roads, EIGHT_CONNECTIVITY)[1] == 1
    assert len(np.unique(ndimage.label(~water)[0][roads])) == 1, "a river cuts a road without a bridge"
    assert (landscape.drive_factor[water.ravel()] == 0).all()

    rise_to_the_south = np.gradient(landscape.elevation_m, axis=0)
    assert (
        landscape.moisture_factor[rise_to_the_south > 15].mean()
        > landscape.moisture_factor[rise_to_the_south < -15].mean()
    )


@pytest.mark.parametrize("seed", range(3))
def test_rivers_run_downhill_to_the_edge(seed):
    landscape = generate_map(seed=seed, lakes=0, roads=0)
    cells = np.argwhere(landscape.cover == WATER)
    heights = {(row, column): landscape.elevation_m[row, column] for row, column in cells.tolist()}
    upstream = [cell for cell in heights if landscape.is_boundary[cell[0] * 500 + cell[1]]]
    drained = set(upstream)
    for row, column in upstream:
        for cell in ((row + down, column + across) for down in (-1, 0, 1) for across in (-1, 0, 1)):
            if cell not in drained and heights.get(cell, 0) >= heights[row, column]:
                drained.add(cell)
                upstream.append(cell)
    assert len(drained) == len(heights) > 300


@given(st.floats(0.4, 30), st.floats(0.4, 30), st.integers(0, 99), st.sampled_from([0, 0.5, 1]))
def test_maps_of_any_shape_can_be_generated(width_km, height_km, seed, open_share):
    landscape = generate_map(
        width_km=width_km, height_km=height_km, seed=seed, open_share=open_share, lakes=50, roads=16
    )
    assert np.isfinite(landscape.elevation_m).all()
    assert np.array_equal(landscape.fuel_model > 0, landscape.cover == GROUND)


def test_a_uniform_landscape_takes_any_standard_fuel_model_and_no_other():
    assert (build_landscape(LandscapeSection(fuel_model=165, width_km=1)).fuel_model == 165).all()
    with pytest.raises(InputError, match=r"landscape\.fuel_model must be one of .* got 14"):
        build_landscape(LandscapeSection(fuel_model=14))


@given(st.integers(0, 599), st.floats(0, 9000))
def test_a_disc_holds_the_cells_within_its_radius(centre, radius_m):
    landscape = build_landscape(LandscapeSection(width_km=3, height_km=2, cell_m=100))
    expected = [cell for cell in range(600) if landscape.compute_distance_m(centre, cell) <= radius_m + 1e-7]
    assert landscape.find_disc_cells(centre, radius_m).tolist() == expected
