"""Surface fire spread after Rothermel (1972) and Albini (1976), as set out in Andrews (2018, RMRS-GTR-371).

The equations keep their own units (feet, pounds, minutes, Btu).
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from analysis.errors import InputError
from analysis.validation import validate_number
from firesim.world.fuel_models import FUEL_MODELS, SCOTT_BURGAN_MODELS, validate_fuel_code

MAX_WIND_KPH = 200
M_PER_FT = 0.3048
_FT_PER_MIN_PER_KPH = 1000 / 60 / M_PER_FT
_KPH_PER_MPH = 1.609344
_KW_PER_M_PER_BTU_PER_FT_S = 3.46414
_PARTICLE_LB_PER_FT3 = 32
_TOTAL_MINERALS = 0.0555
_MINERAL_DAMPING = 0.174 * 0.010**-0.19
_SAV_10H, _SAV_100H = 109, 30
# The lower bound of the finest size class, within which Albini adds loads before he weights them.
_MIN_FINE_SAV = 1200


class FuelBed(NamedTuple):
    """The terms of a fuel model that do not depend on moisture. `sav` is surface area over volume."""

    load_1h: float
    load_10h: float
    load_100h: float
    load_herb: float
    load_woody: float
    sav_1h: float
    sav_herb: float
    sav_woody: float
    is_dynamic: float
    extinction_pct: float
    mean_sav: float
    bulk_density: float
    heat_per_load: float
    flux_ratio: float
    # Wind adds `wind_coefficient * kph ** wind_exponent` times the calm rate, and slope adds
    # `slope_coefficient * tan²` times. Their sum is the spread factor.
    wind_coefficient: float
    wind_exponent: float
    slope_coefficient: float


class SurfaceSpread(NamedTuple):
    """A steady surface fire, along the ground. Intensity and flame length are Byram's, at the head."""

    head_m_per_min: float
    back_m_per_min: float
    intensity_kw_per_m: float
    flame_length_m: float
    length_to_width: float


def _build_fuel_bed(code: int) -> FuelBed:
    model = FUEL_MODELS[code]
    loads, (sav_1h, sav_herb, sav_woody) = model.load_lb_per_ft2, model.sav_per_ft
    particles = list(zip(loads, (sav_1h, _SAV_10H, _SAV_100H, sav_herb, sav_woody), strict=True))
    # Curing moves load between particles of one size, and so changes none of these terms.
    mean_sav = sum(load * sav**2 for load, sav in particles) / sum(load * sav for load, sav in particles)
    bulk_density = sum(loads) / model.depth_ft
    packing = bulk_density / _PARTICLE_LB_PER_FT3
    relative_packing = packing / (3.348 * mean_sav**-0.8189)
    reaction_velocity = (relative_packing * math.exp(1 - relative_packing)) ** (133 * mean_sav**-0.7913) / (
        0.0594 + 495 * mean_sav**-1.5
    )
    wind_exponent = 0.02526 * mean_sav**0.54
    return FuelBed(
        *loads,
        *model.sav_per_ft,
        is_dynamic=code in SCOTT_BURGAN_MODELS,
        extinction_pct=model.extinction_pct,
        mean_sav=mean_sav,
        bulk_density=bulk_density,
        heat_per_load=reaction_velocity * model.heat_btu_per_lb * _MINERAL_DAMPING * (1 - _TOTAL_MINERALS),
        flux_ratio=math.exp((0.792 + 0.681 * mean_sav**0.5) * (packing + 0.1)) / (192 + 0.2595 * mean_sav),
        wind_coefficient=7.47
        * math.exp(-0.133 * mean_sav**0.55)
        * relative_packing ** (-0.715 * math.exp(-3.59e-4 * mean_sav))
        * _FT_PER_MIN_PER_KPH**wind_exponent,
        wind_exponent=wind_exponent,
        slope_coefficient=5.275 * packing**-0.3,
    )


FUEL_BEDS = {code: _build_fuel_bed(code) for code in FUEL_MODELS}


def surface_spread(
    fuel_model: int, moisture_pct: Sequence[float], wind_kph: float = 0, slope_pct: float = 0
) -> SurfaceSpread:
    """Compute the steady surface fire in one fuel model, with the wind blowing straight upslope.

    Parameters
    ----------
    fuel_model
        The code of an Anderson model (1 to 13) or of a Scott and Burgan model (101 to 204).
    moisture_pct
        The moisture of 1 h, 10 h and 100 h dead fuel, live herbaceous fuel and live woody fuel.
    wind_kph
        The wind speed at midflame height.
    slope_pct
        The slope, as rise over run.

    Returns
    -------
    SurfaceSpread
        The rates of spread along the ground, the intensity, the flame length and the shape.
    """
    bed = FUEL_BEDS[validate_fuel_code("fuel_model", fuel_model)]
    wind_kph = validate_number("wind_kph", wind_kph, 0, MAX_WIND_KPH)
    slope = validate_number("slope_pct", slope_pct, 0, 1000) / 100
    calm_m_per_min, reaction = compute_calm_spread(bed, *validate_moisture(moisture_pct))
    spread_factor = bed.wind_coefficient * wind_kph**bed.wind_exponent + bed.slope_coefficient * slope**2
    head_m_per_min = calm_m_per_min * (1 + spread_factor)
    length_to_width = float(compute_length_to_width(bed, spread_factor))
    eccentricity = math.sqrt(1 - length_to_width**-2)
    btu_per_ft_s = reaction * 384 / bed.mean_sav * head_m_per_min / M_PER_FT / 60
    return SurfaceSpread(
        head_m_per_min=head_m_per_min,
        back_m_per_min=head_m_per_min * (1 - eccentricity) / (1 + eccentricity),
        intensity_kw_per_m=btu_per_ft_s * _KW_PER_M_PER_BTU_PER_FT_S,
        flame_length_m=0.45 * btu_per_ft_s**0.46 * M_PER_FT,
        length_to_width=length_to_width,
    )


@lru_cache(maxsize=256)
def compute_head_rate_m_per_min(fuel_model: int, moisture_pct: tuple[float, ...], wind_kph: float) -> float:
    """Compute the head rate of `surface_spread` on flat ground, without validating the arguments."""
    bed = FUEL_BEDS[fuel_model]
    calm_m_per_min, _ = compute_calm_spread(bed, *moisture_pct)
    return calm_m_per_min * (1 + bed.wind_coefficient * wind_kph**bed.wind_exponent)


def compute_calm_spread(
    bed: FuelBed, pct_1h: float, pct_10h: float, pct_100h: float, herb_pct: float, woody_pct: float
) -> tuple[float, float]:
    """Compute the rate of spread (m/min) and the reaction intensity (Btu/ft²/min) without wind or slope.

    The spread kernel compiles this function too, so it uses scalar arithmetic only.
    """
    cured_load = bed.load_herb * bed.is_dynamic * min(max((120 - herb_pct) / 90, 0.0), 1.0)
    green_load = bed.load_herb - cured_load

    # Each kind of particle is weighted by its surface area, and heats up in proportion to exp(-138 / sav).
    area_1h, area_cured = bed.load_1h * bed.sav_1h, cured_load * bed.sav_herb
    area_10h, area_100h = bed.load_10h * _SAV_10H, bed.load_100h * _SAV_100H
    area_green, area_woody = green_load * bed.sav_herb, bed.load_woody * bed.sav_woody
    dead_area, live_area = area_1h + area_cured + area_10h + area_100h, area_green + area_woody
    heating_1h, heating_herb = math.exp(-138 / bed.sav_1h), math.exp(-138 / bed.sav_herb)
    heating_10h, heating_100h = math.exp(-138 / _SAV_10H), math.exp(-138 / _SAV_100H)

    dead_pct = ((area_1h + area_cured) * pct_1h + area_10h * pct_10h + area_100h * pct_100h) / dead_area
    weighted_load = area_1h * bed.load_1h + area_cured * cured_load
    if bed.sav_1h >= _MIN_FINE_SAV:
        weighted_load = (area_1h + area_cured) * (bed.load_1h + cured_load)
    dead_load = (weighted_load + area_10h * bed.load_10h + area_100h * bed.load_100h) / dead_area

    # Live fuel burns at a higher moisture the more fine, dry dead fuel there is to heat it.
    fine_1h = bed.load_1h * heating_1h + cured_load * heating_herb
    fine_10h, fine_100h = bed.load_10h * heating_10h, bed.load_100h * heating_100h
    fine_water = fine_1h * pct_1h + fine_10h * pct_10h + fine_100h * pct_100h
    fine_dry = fine_1h + fine_10h + fine_100h - fine_water / bed.extinction_pct
    fine_live = green_load * math.exp(-500 / bed.sav_herb) + bed.load_woody * math.exp(-500 / bed.sav_woody)
    live_extinction_pct = max(290 * fine_dry / max(fine_live, 1e-9) - 22.6, bed.extinction_pct)
    live_pct = (area_green * herb_pct + area_woody * woody_pct) / max(live_area, 1e-9)

    reaction = 0.0
    for load, ratio in (
        (dead_load, dead_pct / bed.extinction_pct),
        (green_load + bed.load_woody, live_pct / live_extinction_pct),
    ):
        # The margin keeps rounding from deciding whether fuel at exactly its extinction moisture burns.
        if ratio < 1 - 1e-12:
            reaction += bed.heat_per_load * load * (1 + ratio * (-2.59 + ratio * (5.11 - 3.52 * ratio)))

    ignition_heat = (
        (area_1h * heating_1h + area_cured * heating_herb) * (250 + 11.16 * pct_1h)
        + area_10h * heating_10h * (250 + 11.16 * pct_10h)
        + area_100h * heating_100h * (250 + 11.16 * pct_100h)
        + area_green * heating_herb * (250 + 11.16 * herb_pct)
        + area_woody * math.exp(-138 / bed.sav_woody) * (250 + 11.16 * woody_pct)
    ) / (dead_area + live_area)
    return reaction * bed.flux_ratio / (bed.bulk_density * ignition_heat) * M_PER_FT, reaction


def compute_length_to_width(bed: FuelBed, spread_factor: ArrayLike) -> np.ndarray:
    """Compute the ratio of Behave's ellipse, from the wind speed that alone would give `spread_factor`."""
    kph = np.divide(spread_factor, bed.wind_coefficient) ** (1 / bed.wind_exponent)
    mph = np.minimum(kph / _KPH_PER_MPH, 100)
    return np.clip(0.936 * np.exp(0.1147 * mph) + 0.461 * np.exp(-0.0692 * mph) - 0.397, 1, 8)


def validate_moisture(moisture_pct: Sequence[float]) -> tuple[float, ...]:
    """Return `moisture_pct` as a tuple of five percentages."""
    if np.shape(np.array(moisture_pct, dtype=object)) != (5,):
        raise InputError(
            f"moisture_pct must be five numbers (1 h, 10 h, 100 h, herb, woody), got {moisture_pct!r:.80}"
        )
    values = tuple(validate_number("each moisture_pct", value, 0, 500) for value in moisture_pct)
    if 0 < max(values) <= 3:
        raise InputError(f"moisture_pct is in percent, such as (6, 7, 8, 60, 90), but {values} are fractions")
    return values
