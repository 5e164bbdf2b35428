import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import ndimage

from firesim import surface_spread
from firesim.scenario.landscape import LandscapeSection
from firesim.world.landscape import OFF_MAP, Landscape
from firesim.world.loader import build_landscape
from firesim.world.wildfire import Wildfire

MOISTURE = (6, 7, 8, 60, 90)
FLAT = build_landscape(LandscapeSection())
HILLS = build_landscape(LandscapeSection(kind="generated"))
CENTRE = 250 * 500 + 250
SOUTH, EAST = np.indices((500, 500)).reshape(2, -1) - 250
WHOLE_MAP = (0, 499, 0, 499)


def burn_in_winds(winds, landscape=FLAT, cells=(CENTRE,)):
    """Return the fire after a series of (minutes, km/h, from degrees)."""
    fire = Wildfire(landscape, MOISTURE, *winds[0][1:])
    fire.ignite(0, cells)
    for minutes, kph, from_deg in winds:
        fire.set_wind(fire.now, kph, from_deg)
        fire.advance(fire.now + minutes)
    return fire


def compute_minkowski_sum(winds):
    """Apply Huygens's principle exactly, by adding the support functions of the ellipses."""
    bearing = np.radians(np.arange(0.25, 360, 0.5))
    reach = np.zeros_like(bearing)
    for minutes, kph, from_deg in winds:
        fire = surface_spread(10, MOISTURE, kph)
        half_length = (fire.head_m_per_min + fire.back_m_per_min) / 2
        along, across = (
            np.cos(bearing - math.radians(from_deg + 180)),
            np.sin(bearing - math.radians(from_deg)),
        )
        spread = half_length * np.hypot(along, across / fire.length_to_width)
        reach += minutes * ((fire.head_m_per_min - half_length) * along + spread) / 150
    limits = (reach + np.outer(np.arange(500) - 250, np.cos(bearing))) / np.sin(bearing)
    west, east = limits[:, 360:].max(axis=1), limits[:, :360].min(axis=1)
    return (west.repeat(500) <= EAST) & (east.repeat(500) >= EAST)


def generate_random_walk_winds(seed, steps):
    changes = np.random.default_rng(seed).uniform((-3, -15), (3, 15), (steps, 2)).cumsum(axis=0)
    return [(30, 12 - abs(12 - (6 + kph) % 24), from_deg) for kph, from_deg in changes]


@pytest.mark.parametrize(
    ("winds", "tolerance"),
    [
        pytest.param(generate_random_walk_winds(0, 240), 0.02, id="random walk"),
        pytest.param([(3000, 9, 250), (3000, 9, 340)], 0.025, id="quarter turn"),
        pytest.param(
            [(30, 22, 250 + 45 * (-1) ** turn) for turn in range(60)], 0.12, id="strong oscillating wind"
        ),
        pytest.param([(3000, 15, 250), (2000, 15, 70)], 0.002, id="reversal"),
        pytest.param([(3000, 9, 250), (9000, 0, 0)], 0.01, id="calm after wind"),
        pytest.param([(30, 1, 90 * turn) for turn in range(700)], 0.01, id="13 m between shifts"),
    ],
)
def test_shifting_wind_gives_the_minkowski_sum(winds, tolerance):
    exact = compute_minkowski_sum(winds)
    assert exact.sum() > 5000
    assert ((burn_in_winds(winds).owner == 0) != exact).sum() < tolerance * exact.sum()


@given(st.lists(st.tuples(st.floats(1, 40), st.floats(0, 45), st.floats(0, 360)), min_size=2, max_size=12))
def test_strong_winds_keep_the_fire_near_the_minkowski_sum(winds):
    run_m = sum(minutes * surface_spread(10, MOISTURE, kph).head_m_per_min for minutes, kph, _ in winds)
    winds = [(minutes * 100 * 150 / run_m, *wind) for minutes, *wind in winds]  # a run of 100 cells
    burned, exact = (
        cells.reshape(500, 500) for cells in (burn_in_winds(winds).owner == 0, compute_minkowski_sum(winds))
    )
    assert ndimage.distance_transform_edt(~exact)[burned].max() < 10
    assert ndimage.distance_transform_edt(~burned)[exact].max() < 15


@pytest.mark.parametrize("landscape", [FLAT, HILLS], ids=["flat", "hills"])
@pytest.mark.parametrize("kph", [3, 9, 20])
def test_a_slightly_oscillating_wind_burns_the_area_of_a_steady_one(landscape, kph):
    start = landscape.find_disc_cells(landscape.find_cell(45, 25), 700)
    oscillating = [(30, kph, 250 + 0.1 * (-1) ** turn) for turn in range(100)]
    steady_ha = burn_in_winds([(3000, kph, 250)], landscape, start).get_area_ha()
    assert burn_in_winds(oscillating, landscape, start).get_area_ha() == pytest.approx(steady_ha, rel=0.005)


def test_shifting_wind_on_hills_burns_the_same_at_a_third_of_the_cell_size():
    areas = []
    for cell_m in (150, 50):
        hills = build_landscape(LandscapeSection(kind="generated", width_km=30, height_km=30, cell_m=cell_m))
        timber = Landscape.from_fuel_models(np.full(hills.shape, 10), cell_m, hills.elevation_m)
        areas.append(
            burn_in_winds(
                generate_random_walk_winds(1, 120), timber, [timber.find_cell(15.07, 15.07)]
            ).get_area_ha()
        )
    assert areas[0] == pytest.approx(areas[1], rel=0.03)


@given(st.lists(st.floats(0, 2000), max_size=30))
def test_queries_do_not_change_the_fire(query_minutes):
    queried, unqueried = (Wildfire(HILLS, MOISTURE, 9, 250) for _ in range(2))
    for fire, minutes in ((queried, sorted(query_minutes)), (unqueried, [])):
        fire.ignite(0, HILLS.find_disc_cells(HILLS.find_cell(45, 25), 500))
        for minute in minutes:
            fire.advance(minute)
            fire.find_edge_cells()
        fire.set_wind(2000, 4, 10)
        fire.advance(3000)
    assert np.array_equal(queried.arrival_min, unqueried.arrival_min)
    assert np.array_equal(queried.arrival_min <= 3000, queried.owner == 0)


def test_a_reset_fire_equals_a_new_one():
    used, new = (
        burn_in_winds([(900, 9, 0)], HILLS, [501, HILLS.find_cell(45, 25)]),
        Wildfire(HILLS, MOISTURE, 4, 90, 2, 60),
    )
    used.mark_cut(np.flatnonzero(EAST == 52))
    used.reset(MOISTURE, 4, 90, 2, 60)
    for fire in (used, new):
        fire.ignite(60, [HILLS.find_cell(46, 25)])
        fire.advance(1000)
    assert np.array_equal(used.arrival_min, new.arrival_min)
    assert (used.get_area_ha(0), used.has_escaped()) == (new.get_area_ha(0), False)


@given(st.floats(0, 25), st.floats(0, 360), st.integers(2, 20))
def test_fire_never_crosses_a_diagonal_line_cut_at_the_last_moment(kph, from_deg, radius):
    steps_away = abs(SOUTH) + abs(EAST)
    free = burn_in_winds(
        [(150 * radius / surface_spread(10, MOISTURE, kph).head_m_per_min * 3, kph, from_deg)]
    )
    last_moment = free.arrival_min[steps_away >= radius].min() - 1e-6
    fire = burn_in_winds([(last_moment, kph, from_deg)])
    assume(np.isfinite(fire.arrival_min[steps_away > radius]).any())  # a cell past the line is queued
    assert all(fire.cut_cell(last_moment, cell) for cell in np.flatnonzero(steps_away == radius))
    fire.advance(math.inf)
    assert np.array_equal(fire.owner == 0, steps_away < radius)


@given(st.integers(0, 10_000), st.floats(0.3, 0.55), st.floats(0, 20))
def test_the_fire_burns_exactly_its_connected_component(seed, share_cut, kph):
    """With diagonals closed between barriers, cells are connected exactly as they are side by side."""
    random = np.random.default_rng(seed)
    fire = Wildfire(Landscape.from_fuel_models(np.full((41, 41), 10), 150), MOISTURE, kph, seed)
    fire.ignite(0, [20 * 41 + 20])
    fire.advance(200)
    fire.mark_cut(np.flatnonzero(random.random(41 * 41) < share_cut))
    passable = (fire.fuel_left | (fire.owner == 0)).reshape(41, 41)
    patches, _ = ndimage.label(passable)
    reachable = np.isin(patches, patches.ravel()[fire.owner == 0])
    enclosed = fire.is_enclosed(0, (0, 40, 0, 40))
    fire.advance(math.inf)
    assert np.array_equal(fire.owner == 0, reachable.ravel())
    assert enclosed == (not fire.has_escaped()) == (reachable.sum() == reachable[1:-1, 1:-1].sum())


def test_a_burned_cell_cannot_be_cut():
    fire = burn_in_winds([(0, 9, 270)])
    due = fire.arrival_min[CENTRE + 1]
    assert due == pytest.approx(150 / fire.compute_head_rate_m_per_min(CENTRE))
    assert fire.cut_cell(due, CENTRE - 1)
    assert not fire.cut_cell(due, CENTRE + 1)


def test_a_ring_encloses_the_fire_only_when_whole_and_inside_the_box():
    fire = burn_in_winds([(100, 9, 270)])
    *leading, last = np.flatnonzero(np.maximum(abs(SOUTH), abs(EAST)) == 10)[:-5]
    fire.mark_cut([*leading, *range(last + 1, last + 6)])
    assert not fire.is_enclosed(0, WHOLE_MAP)
    fire.cut_cell(100, last)
    assert fire.is_enclosed(0, (240, 260, 240, 260))
    assert not fire.is_enclosed(0, (245, 260, 240, 260))


def test_fires_merge_when_they_touch():
    fire = Wildfire(FLAT, MOISTURE, 0, 0)
    for number, cell in enumerate((CENTRE - 100, CENTRE, CENTRE + 20)):
        fire.ignite(0, [cell], number)
    minutes_per_cell = 150 / fire.compute_head_rate_m_per_min(CENTRE)
    fire.advance(9.5 * minutes_per_cell)
    assert [fire.get_merged_id(number) for number in range(3)] == [0, 1, 2]
    fire.advance(10.5 * minutes_per_cell)
    assert [fire.get_merged_id(number) for number in range(3)] == [0, 1, 1]
    assert np.array_equal(np.sort(fire.get_burned_cells(2)), np.flatnonzero(fire.owner > 0))
    assert fire.get_area_ha(2) == fire.get_area_ha() - fire.get_area_ha(0) == (fire.owner > 0).sum() * 2.25
    beside_fuel = ndimage.binary_dilation(fire.fuel_left.reshape(500, 500), np.ones((3, 3))).ravel()
    assert np.array_equal(np.sort(fire.find_edge_cells(2)), np.flatnonzero(beside_fuel & (fire.owner > 0)))


def test_the_free_front_is_the_perimeter_less_what_the_line_holds():
    fire = Wildfire(FLAT, MOISTURE, 0, 0)
    fire.ignite(0, FLAT.find_disc_cells(CENTRE, 6000))
    assert fire.compute_front_length_m() == pytest.approx(2 * math.pi * 6000, rel=0.02)
    fire.mark_cut(np.flatnonzero(EAST > 0))
    assert fire.compute_front_length_m() == pytest.approx(math.pi * 6000, rel=0.02)


def test_igniting_the_edge_equals_igniting_the_whole_area():
    whole = burn_in_winds([(0, 9, 300)], cells=FLAT.find_disc_cells(CENTRE, 2000))
    projected = Wildfire(FLAT, MOISTURE, 9, 300)
    projected.mark_burned(whole.get_burned_cells())
    projected.advance(math.ulp(0))
    assert projected.compute_front_length_m() == 0
    projected.ignite(0, whole.find_edge_cells())
    for fire in (whole, projected):
        fire.advance(2000)
    assert np.array_equal(whole.owner, projected.owner)


def test_reaching_a_cell_without_data_is_an_escape():
    fuel, cover = np.full((21, 21), 10, np.uint8), np.zeros((21, 21), np.uint8)
    fuel[10, 14], cover[10, 14] = 0, OFF_MAP
    fire = burn_in_winds([(0, 0, 0)], Landscape(fuel, cover, 150), [10 * 21 + 10])
    minutes_per_cell = 150 / fire.compute_head_rate_m_per_min(0)
    fire.advance(2.9 * minutes_per_cell)
    assert not fire.has_escaped(0)
    fire.advance(3.1 * minutes_per_cell)
    assert fire.has_escaped(0)


def test_the_rate_factor_and_each_cells_moisture_set_the_rate():
    fuel = np.full((3, 3), 10, np.uint8)
    moist = Landscape(fuel, 0 * fuel, 150, moisture_factor=np.full((3, 3), 1.5))
    expected = 1.2 * surface_spread(10, (9, 10.5, 12, 60, 90), 6).head_m_per_min
    assert Wildfire(moist, MOISTURE, 6, 40, rate_factor=1.2).compute_head_rate_m_per_min(4) == pytest.approx(
        expected
    )


def test_a_fire_on_released_arrays_equals_one_on_new_arrays():
    expected = burn_in_winds([(600, 4, 90)])
    previous = burn_in_winds([(900, 9, 0)], cells=[501, CENTRE + 3])
    previous.mark_cut(np.flatnonzero(EAST == -2))
    previous.set_fire_rate_factor(0, 3)
    released_array = previous.arrival_min
    previous.release()
    actual = burn_in_winds([(600, 4, 90)])
    assert actual.arrival_min is released_array
    assert np.array_equal(actual.arrival_min, expected.arrival_min)
    assert (actual.get_area_ha(0), actual.has_escaped()) == (expected.get_area_ha(0), False)
    actual.release()
    assert Wildfire(HILLS, MOISTURE, 0, 0).arrival_min is not released_array


def test_a_front_stops_in_wet_fuel_and_resumes_when_it_has_dried():
    fire = burn_in_winds([(1000, 6, 250)])
    area_ha = fire.get_area_ha()
    fire.set_conditions(1000, (40, 40, 40, 300, 300), 6, 250)
    fire.advance(3000)
    assert fire.get_area_ha() == area_ha
    fire.set_conditions(3000, MOISTURE, 6, 250, rate_factor=2)
    fire.advance(4000)
    assert fire.get_area_ha() == pytest.approx(burn_in_winds([(3000, 6, 250)]).get_area_ha(), rel=0.003)


def test_each_fire_spreads_by_its_own_rate_factor():
    fire = Wildfire(FLAT, MOISTURE, 0, 0)
    minutes_per_cell = 150 / fire.compute_head_rate_m_per_min(CENTRE)
    fire.set_fire_rate_factor(1500, 3)
    fire.ignite(0, [CENTRE], 0)
    fire.ignite(0, [CENTRE + 42], 1500)
    fire.set_wind(2 * minutes_per_cell, 0, 90)
    fire.advance(12 * minutes_per_cell)
    expected = np.minimum(np.hypot(SOUTH, EAST), np.hypot(SOUTH, EAST - 42) / 3) * minutes_per_cell
    np.testing.assert_allclose(fire.arrival_min[fire.owner >= 0], expected[fire.owner >= 0], rtol=0.01)
    assert fire.owner[CENTRE + 10 : CENTRE + 12].tolist() == [0, 1500]


def test_a_cell_index_off_the_map_raises_index_error():
    fire = Wildfire(FLAT, MOISTURE, 0, 0)
    for cell in (-1, 500 * 500):
        with pytest.raises(IndexError):
            fire.mark_cut([cell])
        with pytest.raises(IndexError):
            fire.cut_cell(0, cell)
