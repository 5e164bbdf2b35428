import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from firesim.agents.messages import FireReport
from firesim.fireboss.fireline import UNTHREATENED_DELAY_MIN, find_ring, split_ring
from firesim.fireboss.forecast import Beliefs, Forecast, Projection
from firesim.world.landscape import Landscape
from firesim.world.wind import Wind
from tests.firesim.fixtures import build_noiseless_scenario

SIDE = 120
CENTRE = SIDE * SIDE // 2 + SIDE // 2
FIREBOSS_SETTINGS = build_noiseless_scenario().fireboss


def find_ring_around_disc(fuel, wind_kph, from_deg, minute):
    landscape = Landscape.from_fuel_models(fuel, 100)
    beliefs = Beliefs(landscape, (6, 7, 8, 60, 90), [Wind(0, wind_kph, from_deg)], [])
    disc = landscape.find_ignition_cells(CENTRE, 800)
    beliefs.add_report(FireReport(0, 0, 0.0, CENTRE, 200.0, disc, disc))
    projection = Projection(beliefs, 0, Forecast(wind_kph, from_deg))
    return find_ring(landscape, projection, minute, 600), projection


@given(st.integers(0, 10**6), st.floats(0, 9), st.floats(0, 360), st.floats(0, 900))
def test_a_ring_is_closed_round_the_projected_fire_and_its_segments_cover_it(
    seed, wind_kph, from_deg, minute
):
    fuel = np.where(
        ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(SIDE, SIDE)), 2) > 0.15, 0, 10
    )
    fuel.flat[CENTRE] = 10
    ring, projection = find_ring_around_disc(fuel, wind_kph, from_deg, minute)
    is_off_ring = np.ones(SIDE * SIDE, bool)
    is_off_ring[ring.cells] = False
    parts = ndimage.label(is_off_ring.reshape(SIDE, SIDE))[0].ravel()
    assert parts[0] not in parts[projection.wildfire.arrival_min <= minute]
    assert ((ring.dig_m > 0) == (fuel.flat[ring.cells] > 0)).all()

    segments = split_ring(ring, projection, minute, FIREBOSS_SETTINGS)
    assert sorted(cell for segment in segments for cell in segment.list_cells()) == sorted(
        ring.cells[ring.dig_m > 0]
    )
    assert sum(segment.remaining_m for segment in segments) == ring.length_m == ring.dig_m.sum()
    arrivals_min = [
        np.minimum(projection.wildfire.arrival_min[segment.list_cells()], minute + UNTHREATENED_DELAY_MIN)
        for segment in segments
    ]
    assert (np.diff([values.mean() for values in arrivals_min]) > -1e-3).all()
    target_m = max(ring.length_m / FIREBOSS_SETTINGS.segments, FIREBOSS_SETTINGS.shortest_segment_m)
    for segment, values in zip(segments, arrivals_min, strict=True):
        assert segment.deadline_min == pytest.approx(values.min(), abs=1e-6)
        assert segment.remaining_m == sum(length_m for _, length_m in segment.steps) < 1.5 * target_m + 150
        assert (np.abs(np.diff(np.divmod(segment.list_cells(), SIDE))) <= 1).all()


def test_a_projection_gives_the_same_front_whether_or_not_earlier_steps_were_measured():
    fuel = np.full((SIDE, SIDE), 10)
    skipping, measuring = (find_ring_around_disc(fuel, 6, 40, 0)[1] for _ in range(2))
    assert measuring.compute_front_length_m(0) == pytest.approx(2 * np.pi * 850, rel=0.05)
    for minute in (500, 730):
        assert skipping.compute_front_length_m(minute) == measuring.compute_front_length_m(minute)


def test_round_a_disc_the_ring_is_the_octagon_that_touches_it():
    ring, _ = find_ring_around_disc(np.full((SIDE, SIDE), 10), 0, 0, 0)
    assert ring.dig_m.sum() == pytest.approx(16 * np.tan(np.pi / 8) * 870, rel=0.04)


def test_the_head_is_dug_before_the_rear():
    ring, projection = find_ring_around_disc(np.full((SIDE, SIDE), 10), 9, 270, 600)
    segments = split_ring(ring, projection, 600, FIREBOSS_SETTINGS)
    first, last = (np.mean(np.array(segments[index].list_cells()) % SIDE) for index in (0, -1))
    assert first > SIDE / 2 + 15
    assert last < SIDE / 2
