import csv
import math
from pathlib import Path

import pytest

from firesim import InputError, surface_spread
from firesim.world.rothermel import compute_head_rate_m_per_min

MOISTURE = (6, 7, 8, 60, 90)
REFERENCE_DIRECTORY = Path(__file__).parents[2] / "data" / "rothermel"


@pytest.mark.parametrize(
    ("name", "row_count", "tolerance"),
    [("surface_spread.csv", 130, 1e-4), ("scott_burgan_spread.csv", 400, 2e-3)],
)
def test_every_fuel_model_agrees_with_behave(name, row_count, tolerance):
    _, *rows = csv.reader((REFERENCE_DIRECTORY / name).read_text().splitlines())
    assert len(rows) == row_count
    for row in rows:
        model, *moisture, wind, slope, head, intensity, flame = map(float, row)
        fire = surface_spread(int(model), moisture, wind, slope)
        actual = (fire.head_m_per_min, fire.intensity_kw_per_m, fire.flame_length_m)
        assert actual == pytest.approx((head, intensity, flame), rel=tolerance)


@pytest.mark.parametrize("model", [1, 8, 13, 101, 145, 181])
def test_on_flat_ground_the_ellipse_follows_the_wind_alone(model):
    mph = 9 / 1.609344
    expected = 0.936 * math.exp(0.1147 * mph) + 0.461 * math.exp(-0.0692 * mph) - 0.397
    assert surface_spread(model, MOISTURE, wind_kph=9).length_to_width == pytest.approx(expected)


def test_fuel_past_its_moisture_of_extinction_does_not_burn():
    assert surface_spread(1, (11, 11, 11, 60, 90), wind_kph=9).head_m_per_min > 0
    assert surface_spread(1, (12, 12, 12, 60, 90), wind_kph=9).head_m_per_min == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fuel_model": 14}, "1 to 13"),
        ({"fuel_model": "10"}, "1 to 13"),
        ({"moisture_pct": 6}, "five numbers"),
        ({"moisture_pct": (0.06, 0.07, 0.08, 0.6, 0.9)}, "fractions"),
        ({"wind_kph": math.nan}, "wind_kph"),
        ({"slope_pct": -5}, "slope_pct"),
    ],
)
def test_invalid_input_raises_input_error(change, cause):
    with pytest.raises(InputError, match=cause):
        surface_spread(**{"fuel_model": 10, "moisture_pct": MOISTURE} | change)


def test_grass_spreads_faster_as_it_cures_and_a_model_without_herbs_is_unaffected():
    def compute_rates(model):
        return [
            surface_spread(model, (6, 7, 8, herb_pct, 90), 6).head_m_per_min
            for herb_pct in (120, 90, 60, 30, 10)
        ]

    green, *curing, cured, overdried = compute_rates(104)
    assert 10 * green < curing[0] < curing[1] < cured == overdried
    assert len(set(compute_rates(165))) == 1


def test_the_unvalidated_head_rate_equals_that_of_surface_spread():
    assert compute_head_rate_m_per_min(122, MOISTURE, 7) == surface_spread(122, MOISTURE, 7).head_m_per_min
