"""The mechanisms that derive a factor from earlier ones. docs/mechanisms.md gives the source of each.

A parameter is named after the factor that it reads, and has that factor's unit. The caller adds noise.
"""

import math

CANOPY_HEIGHT_FT = 50
CROWN_RATIO = 0.5
UNSHELTERED_WIND_FACTOR = 0.4


def compute_saturation_pressure_hpa(temperature_c: float) -> float:
    """Return the saturation vapour pressure over water, by the Magnus formula."""
    return 6.112 * math.exp(17.62 * temperature_c / (243.12 + temperature_c))


def compute_equilibrium_moisture_pct(temperature_c: float, humidity_pct: float) -> float:
    """Return the equilibrium moisture content of dead fuel, by Simard's regressions."""
    temperature_f = 1.8 * temperature_c + 32
    if humidity_pct < 10:
        return 0.03229 + (0.281073 - 0.000578 * temperature_f) * humidity_pct
    if humidity_pct < 50:
        return 2.22749 + 0.160107 * humidity_pct - 0.014784 * temperature_f
    return 21.0606 + (0.005565 * humidity_pct - 0.00035 * temperature_f - 0.483199) * humidity_pct


def compute_fuel_load(stand_age: float) -> float:
    """Accumulate litter towards the load at which decomposition balances litterfall."""
    return 16 * (1 - math.exp(-stand_age / 10))


def compute_canopy_cover(stand_age: float) -> float:
    return 60 * (1 - math.exp(-stand_age / 20))


def compute_soil_moisture(drought_index: float, rainfall: float, days_since_rain: float) -> float:
    """Add the last rain, which drains by 15 % a day, to the water that the seasonal deficit leaves."""
    return 4 + 18 * (1 - drought_index / 203) + 0.6 * rainfall * 0.85**days_since_rain


def compute_temperature(cloud_cover: float, drought_index: float) -> float:
    """Clouds reduce insolation, and dry soil turns less of it into evaporation."""
    return 27 - 0.12 * (cloud_cover - 25) + 0.07 * (drought_index - 60)


def compute_vapour_pressure(soil_moisture: float) -> float:
    return 11 * (soil_moisture / 20) ** 0.7


def compute_humidity(temperature: float, vapour_pressure: float) -> float:
    return 100 * vapour_pressure / compute_saturation_pressure_hpa(temperature)


def compute_open_wind(pressure_gradient: float, temperature: float) -> float:
    """Return the share of the geostrophic wind that convection mixes down to a height of 10 m."""
    geostrophic_kph = 30 * pressure_gradient
    return geostrophic_kph * (0.2 + 0.015 * temperature)


def compute_fuel_temperature(temperature: float, cloud_cover: float, canopy_cover: float) -> float:
    """Add the heating of the fuel's surface by the sunlight that passes the clouds and the canopy."""
    return temperature + 14 * (1 - 0.008 * cloud_cover) * (1 - canopy_cover / 100)


def compute_live_moisture(drought_index: float) -> float:
    return 120 - 0.5 * drought_index


def compute_drought_factor(drought_index: float, rainfall: float, days_since_rain: float) -> float:
    """Return McArthur's drought factor, by the equation of Noble, Bary and Gill."""
    drying = (days_since_rain + 1) ** 1.5
    return 0.191 * (drought_index + 104) * drying / (3.52 * drying + rainfall - 1)


def compute_danger_index(
    drought_factor: float, temperature: float, humidity: float, open_wind: float
) -> float:
    """Return McArthur's Forest Fire Danger Index, by the equation of Noble, Bary and Gill."""
    exponent = -0.45 - 0.0345 * humidity + 0.0338 * temperature + 0.0234 * open_wind
    return 2 * drought_factor**0.987 * math.exp(exponent)


def forecast_danger_index(danger_index: float) -> float:
    """Return the index, which the caller perturbs by the forecast's error and bins into a rating."""
    return danger_index


def compute_lightning(cloud_cover: float) -> float:
    return 0.8 * cloud_cover + 2


def compute_visitors(road_density: float, temperature: float) -> float:
    """Access and warm weather attract people to the forest."""
    return 200 * (road_density / 0.5) ** 0.7 * temperature / 27


def compute_regional_fires(lightning: float, visitors: float, danger_index: float) -> float:
    """Multiply the sources of ignition by the chance that one starts a fire."""
    return (lightning / 10 + visitors / 100) * (danger_index / 10) ** 0.6


def compute_smoke_concentration(regional_fires: float, open_wind: float) -> float:
    """Divide the region's emissions by the ventilation, as in a box model, and add the background."""
    return 4 + 140 * regional_fires / (open_wind + 5)


def compute_visibility(smoke_concentration: float, humidity: float) -> float:
    """Apply Koschmieder's law to the extinction by air and by particles that swell with humidity."""
    swelling = (1 - min(humidity, 95) / 100) ** -0.6
    return 3.912 / (0.012 + 0.003 * smoke_concentration * swelling)


def compute_ground_firmness(soil_moisture: float) -> float:
    return (20 / soil_moisture) ** 0.7


def compute_crew_experience(budget: float) -> float:
    """A better funded district retains its operators for longer."""
    return 5 * budget


def compute_crew_fatigue(regional_fires: float, temperature: float) -> float:
    """Return the recent hours of work, which grow with the other fires and count for more in heat."""
    return (4 + 1.5 * regional_fires) * (0.25 + temperature / 36)


def compute_lookouts(budget: float, danger_rating: float) -> float:
    return (1 + 1.5 * danger_rating) * budget**0.7


def compute_radio_traffic(regional_fires: float, lookouts: float) -> float:
    return 2 + 1.5 * regional_fires + lookouts


def compute_wind_speed(open_wind: float, canopy_cover: float) -> float:
    """Reduce the 10 m wind to 20 ft, and then to midflame height by the factor of Albini and Baughman."""
    crown_fraction = max(canopy_cover / 100 * CROWN_RATIO / 3, 1e-6)
    profile = math.log((20 + 0.36 * CANOPY_HEIGHT_FT) / (0.13 * CANOPY_HEIGHT_FT))
    sheltered_factor = 0.555 / (math.sqrt(crown_fraction * CANOPY_HEIGHT_FT) * profile)
    return open_wind / 1.15 * min(sheltered_factor, UNSHELTERED_WIND_FACTOR)


def compute_moisture(
    temperature: float, humidity: float, fuel_temperature: float, soil_moisture: float
) -> float:
    """Return the equilibrium moisture in the air at the fuel's surface, plus the uptake from the soil."""
    pressure_ratio = compute_saturation_pressure_hpa(temperature) / compute_saturation_pressure_hpa(
        fuel_temperature
    )
    surface_humidity_pct = min(humidity * pressure_ratio, 100)
    return compute_equilibrium_moisture_pct(fuel_temperature, surface_humidity_pct) + 0.12 * soil_moisture


def compute_realtime_knob(fireboss_experience: float, radio_traffic: float) -> float:
    """Apply the power law of practice, and slow the fireboss down by its interruptions."""
    return 2 * (fireboss_experience / 10) ** 0.4 * (12 / radio_traffic) ** 0.6


def compute_bulldozers(danger_rating: float, budget: float, regional_fires: float) -> float:
    """Staff by the rating and the budget, less the bulldozers that are lent to other fires."""
    return (2 + 1.5 * danger_rating) * budget**0.6 / (1 + 0.05 * regional_fires)


def compute_base_distance(road_density: float, danger_rating: float) -> float:
    """A higher rating moves the fleet forward, as far as the roads allow."""
    return 3 * (0.5 / road_density) ** 0.4 * (2 / danger_rating) ** 0.5


def compute_initial_radius(wind_speed: float, moisture: float) -> float:
    """Return the radius that a fire reaches before it produces a visible column of smoke."""
    return 250 * ((1 + wind_speed) / 4) ** 0.6 * (7 / moisture) ** 0.6


def compute_plan_caution(danger_rating: float, fireboss_experience: float) -> float:
    """Return the caution that the caller bins into a plan. Experience has taught the fireboss to add some."""
    return danger_rating * (fireboss_experience / 10) ** 0.3
