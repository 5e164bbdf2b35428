import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse

from firesim import InputError, burn, surface_spread
from firesim.world.fuel_models import FUEL_MODELS

MOISTURE = (6, 7, 8, 60, 90)


def burn_from_centre(fuel, elevation=None, minutes=math.inf, **wind):
    centre = (len(fuel) // 2, len(fuel) // 2)
    return burn(fuel, 30, elevation, moisture_pct=MOISTURE, ignitions=[centre], minutes=minutes, **wind)


def compute_ellipse_minutes(fuel_model, east_m, north_m, wind_kph, wind_from_deg):
    """Compute the arrival time of the exact ellipse, with the ignition at its rear focus."""
    fire = surface_spread(fuel_model, MOISTURE, wind_kph)
    eccentricity = math.sqrt(1 - fire.length_to_width**-2)
    downwind = -east_m * math.sin(math.radians(wind_from_deg)) - north_m * math.cos(
        math.radians(wind_from_deg)
    )
    return (np.hypot(east_m, north_m) - eccentricity * downwind) / (1 - eccentricity) / fire.head_m_per_min


def generate_smooth_noise(seed, size, cells):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal((size, size)), cells)
    return noise / noise.std()


@given(st.sampled_from(list(FUEL_MODELS)), st.floats(0, 22), st.floats(0, 360))
def test_on_uniform_ground_the_fire_is_the_exact_ellipse(model, kph, from_deg):
    rows, columns = np.indices((501, 501)) - 250
    exact = compute_ellipse_minutes(model, 30 * columns, -30 * rows, kph, from_deg)
    minutes = 1.0001 * np.partition(exact.ravel(), 10_000)[10_000]
    actual = burn_from_centre(
        np.full((501, 501), model), minutes=minutes, wind_kph=kph, wind_from_deg=from_deg
    )
    assert (np.isfinite(actual) != (exact <= minutes)).sum() < 0.002 * 10_000


@pytest.mark.parametrize("wind_kph", [0, 6])
@pytest.mark.parametrize(("south", "east"), [(0, 1), (-1, 1), (2, -5)])
def test_the_rate_up_a_tilted_plane_is_rothermels(south, east, wind_kph):
    rows, columns = np.indices((101, 101))
    plane = 2000 + 0.3 * 30 * (south * rows + east * columns) / math.hypot(south, east)
    downhill_deg = math.degrees(math.atan2(-east, south))
    actual = burn_from_centre(np.full((101, 101), 10), plane, wind_kph=wind_kph, wind_from_deg=downhill_deg)
    along_the_ground_m = 10 * 30 * math.hypot(south, east) * math.hypot(1, 0.3)
    rate = surface_spread(10, MOISTURE, wind_kph, slope_pct=30).head_m_per_min
    assert along_the_ground_m / actual[50 + 10 * south, 50 + 10 * east] == pytest.approx(rate, rel=0.002)


@given(st.integers(0, 1000), st.floats(0, 15), st.floats(0, 360))
def test_rotating_the_inputs_rotates_the_fire(seed, kph, from_deg):
    fuel = np.array([0, 2, 10, 5])[np.digitize(generate_smooth_noise(seed, 61, 2), [-1.5, -0.8, 1])]
    fuel[30, 30] = 10
    hills = 1000 + 25 * generate_smooth_noise(seed + 1, 61, 4)
    fire = burn_from_centre(fuel, hills, wind_kph=kph, wind_from_deg=from_deg)
    rotated = burn_from_centre(np.rot90(fuel), np.rot90(hills), wind_kph=kph, wind_from_deg=from_deg - 90)
    np.testing.assert_allclose(rotated, np.rot90(fire), rtol=1e-3)


@pytest.mark.parametrize(("kph", "from_deg"), [(0, 0), (9, 250), (15, 110)])
def test_in_mixed_fuel_the_times_match_shortest_paths_over_eighty_directions(kph, from_deg):
    size = 101
    fuel = np.array([9, 10, 5])[np.digitize(generate_smooth_noise(3, size, 3), [-0.7, 0.7])]
    cells = np.arange(size**2).reshape(size, size)
    edges = []
    for south, east in np.argwhere(np.ones((11, 11))) - 5:
        if math.gcd(south, east) == 1:
            cost = np.zeros(14)
            cost[[5, 9, 10]] = [
                compute_ellipse_minutes(model, 30 * east, -30 * south, kph, from_deg) for model in (5, 9, 10)
            ]
            starts = cells[max(-south, 0) : size - max(south, 0), max(-east, 0) : size - max(east, 0)].ravel()
            passed = np.rint(np.outer((np.arange(20) + 0.5) / 20, (south, east))).astype(int) @ (size, 1)
            mean = cost[fuel.ravel()[starts[:, None] + passed]].mean(axis=1)
            edges.append((mean, starts, starts + south * size + east))
    minutes, *ends = map(np.concatenate, zip(*edges, strict=True))
    shortest = sparse.csgraph.dijkstra(sparse.csr_array((minutes, tuple(ends))), indices=size**2 // 2)

    actual = burn_from_centre(fuel, wind_kph=kph, wind_from_deg=from_deg).ravel()
    ratio = actual[shortest > 0] / shortest[shortest > 0]
    assert np.median(ratio) == pytest.approx(1, abs=0.03)
    assert np.percentile(np.abs(ratio - 1), 90) < 0.08


def test_fire_diffracts_around_the_end_of_a_barrier():
    fuel = np.full((161, 161), 10)
    fuel[60:101, 100] = 0
    south, east = np.indices(fuel.shape) - 80
    is_occluded = (east > 20) & (abs(south) < east)
    path = np.where(
        is_occluded, math.hypot(20, 20) + np.hypot(east - 20, abs(south) - 20), np.hypot(south, east)
    )
    cells_late = burn_from_centre(fuel) * surface_spread(10, MOISTURE).head_m_per_min / 30 - path
    assert -1e-6 < cells_late[fuel > 0].min() < cells_late[fuel > 0].max() < 2


def test_fuel_above_its_extinction_moisture_stops_the_fire():
    fuel = np.full((9, 9), 10)
    fuel[:, 4] = 1
    actual = burn(fuel, 30, moisture_pct=(13, 13, 13, 60, 90), ignitions=[(4, 0)], minutes=math.inf)
    assert np.isfinite(actual[:, :4]).all()
    assert np.isinf(actual[:, 4:]).all()


def test_many_ignitions_give_the_distance_transform():
    points = np.random.default_rng(0).integers(0, 300, (700, 2))
    actual = burn(np.full((300, 300), 10), 30, moisture_pct=MOISTURE, ignitions=points, minutes=math.inf)
    is_not_ignited = np.ones((300, 300), bool)
    is_not_ignited[tuple(points.T)] = False
    cells = actual * surface_spread(10, MOISTURE).head_m_per_min / 30
    np.testing.assert_allclose(cells, ndimage.distance_transform_edt(is_not_ignited), atol=0.3)


def test_the_vermont_fire_overlaps_that_of_pyretechnics(shared):
    directory = shared / "reference" / "landscape"
    with (
        np.load(directory / "vermont.npz") as land,
        np.load(directory / "vermont_pyretechnics_arrival.npz") as peer,
    ):
        weather = {"moisture_pct": MOISTURE, "wind_kph": 9, "wind_from_deg": 250}
        actual = burn(
            land["fuel_model"], 30, land["elevation_m"], ignitions=[(350, 140)], minutes=2400, **weather
        )
        is_burned, is_burned_by_peer = np.isfinite(actual), np.isfinite(peer["arrival_min"])
    assert (is_burned & is_burned_by_peer).sum() / (is_burned | is_burned_by_peer).sum() >= 0.9


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fuel_model": [1, 1]}, "2-D grid"),
        ({"fuel_model": [[1, 1], [1]]}, "differ in length"),
        ({"fuel_model": [[1, 1], [1, 266]]}, "unknown fuel code 266 at row 1, column 1"),
        ({"fuel_model": [[1, 1], [110, 1]]}, "unknown fuel code 110"),
        ({"fuel_model": [[1, 1.5], [1, 1]]}, "unknown fuel code 1.5"),
        ({"fuel_model": np.broadcast_to(1, (5000, 5000))}, "grid limit"),
        ({"fuel_model": [[98, 1], [1, 1]]}, "no ignition is on fuel"),
        ({"elevation_m": np.zeros((3, 2))}, "shape"),
        ({"elevation_m": [[0, 0], [np.nan, 0]]}, "row 1, column 0 has fuel"),
        ({"ignitions": [(-1, 0)]}, "outside the grid"),
        ({"ignitions": (0, 0)}, "pairs"),
        ({"ignitions": [(0.5, 0)]}, "integers"),
        ({"cell_m": 0}, "cell_m"),
        ({"minutes": -1}, "minutes"),
    ],
)
def test_invalid_input_raises_input_error(change, cause):
    valid = {"fuel_model": [[1, 1], [1, 1]], "cell_m": 30, "ignitions": [(0, 0)], "minutes": 5}
    with pytest.raises(InputError, match=cause):
        burn(moisture_pct=MOISTURE, **valid | change)


@pytest.mark.parametrize("herb_pct", [30, 75, 120])
def test_each_fuel_model_spreads_at_its_own_rate_on_one_grid(herb_pct):
    moisture_pct = (6, 7, 8, herb_pct, 90)
    fuel = np.zeros((2 * len(FUEL_MODELS), 4), int)
    fuel[::2] = np.array(list(FUEL_MODELS))[:, None]
    ignitions = [(row, 0) for row in range(0, len(fuel), 2)]
    weather = {"moisture_pct": moisture_pct, "wind_kph": 9, "wind_from_deg": 270}
    arrival_min = burn(fuel, 30, ignitions=ignitions, minutes=math.inf, **weather)
    expected = [surface_spread(code, moisture_pct, 9).head_m_per_min for code in FUEL_MODELS]
    np.testing.assert_allclose(90 / arrival_min[::2, 3], expected, rtol=1e-6)
