"""The forceable series of a season, each with the mechanism that computes it from earlier values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

from firesim.agents.bulldozer import compute_alertness
from firesim.scenario import equations
from firesim.scenario.factors import FACTORS, REFERENCE_VALUES, Bounds

if TYPE_CHECKING:
    from firesim.trial.series import Season

START_HOUR = 10
WARMEST_HOUR = 14
STANDBY_CREW_SIZE = 20

type Row = dict[str, Any]


@dataclass(frozen=True)
class Series:
    """A forceable series. `compute(season, now, last)` reads the settled values of this step and the last."""

    unit: str
    meaning: str
    bounds: Bounds
    compute: Callable[[Season, Row, Row], float]
    # The standard deviation of the logarithm of its noise.
    scatter: float
    # A season that omits a series with memory holds it constant. It computes any other without noise.
    has_memory: bool


# In the order in which they are settled within a step.
FORCEABLE_SERIES: dict[str, Series] = {}


def _declare_series(
    name: str,
    scatter: float,
    *,
    has_memory: bool = False,
    unit: str = "",
    meaning: str = "",
    bounds: Bounds | None = None,
) -> Callable[[Callable[[Season, Row, Row], float]], None]:
    """Declare a series. One that is named after a factor has that factor's unit, meaning and bounds."""

    def register_series(compute: Callable[[Season, Row, Row], float]) -> None:
        factor = FACTORS.get(name)
        if factor is None:
            assert bounds is not None
            FORCEABLE_SERIES[name] = Series(unit, meaning, bounds, compute, scatter, has_memory)
        else:
            assert factor.bounds is not None
            FORCEABLE_SERIES[name] = Series(
                factor.unit, meaning or factor.meaning, factor.bounds, compute, scatter, has_memory
            )

    return register_series


@_declare_series("cloud_cover", 0.45, has_memory=True)
def compute_cloud_cover(season: Season, now: Row, last: Row) -> float:
    return season.relax_value(last["cloud_cover"], season.initial["cloud_cover"], 5)


@_declare_series("rainfall", 0.4, meaning="Rain during the step")
def compute_rainfall(season: Season, now: Row, last: Row) -> float:
    """Showers need clouds that have had a step to build up."""
    return season.step_h * 2 * (last["cloud_cover"] / 100) ** 2


@_declare_series("soil_moisture", 0.06, has_memory=True)
def compute_soil_moisture(season: Season, now: Row, last: Row) -> float:
    """Rain takes two steps to soak into the topsoil, which then drains."""
    drained_pct = season.relax_value(last["soil_moisture"], 0.7 * season.initial["soil_moisture"], 6)
    return drained_pct + 4 * season.get_row(2)["rainfall"]


@_declare_series("temperature", 0.06, has_memory=True)
def compute_temperature(season: Season, now: Row, last: Row) -> float:
    """The air follows the daily cycle of the sun, which clouds and smoke shade."""
    phase = 2 * math.pi * (START_HOUR + season.step * season.step_h - WARMEST_HOUR) / 24
    shading_c = 0.15 * (now["cloud_cover"] - season.initial["cloud_cover"]) + last["smoke_concentration"] / 40
    target_c = season.initial["temperature"] + season.section.daily_range_c / 2 * math.cos(phase) - shading_c
    return season.relax_value(last["temperature"], target_c, 2)


@_declare_series("vapour_pressure", 0.12, has_memory=True)
def compute_vapour_pressure(season: Season, now: Row, last: Row) -> float:
    return season.relax_value(
        last["vapour_pressure"], equations.compute_vapour_pressure(now["soil_moisture"]), 3
    )


@_declare_series("humidity", 0.12)
def compute_humidity(season: Season, now: Row, last: Row) -> float:
    return equations.compute_humidity(now["temperature"], now["vapour_pressure"])


@_declare_series("wind_speed", 0.25, has_memory=True, meaning="Wind at midflame height")
def compute_wind_speed(season: Season, now: Row, last: Row) -> float:
    """Convection over warm ground mixes the upper wind down to the surface."""
    mixing = (last["temperature"] / season.initial["temperature"]) ** 1.5
    return season.relax_value(last["wind_speed"], season.initial["wind_speed"] * mixing, 2.5)


@_declare_series("moisture", 0.08, has_memory=True)
def compute_moisture(season: Season, now: Row, last: Row) -> float:
    """Dead fuel approaches the equilibrium of the last step with a time lag, and absorbs its rain."""
    equilibrium_pct = equations.compute_equilibrium_moisture_pct(last["temperature"], last["humidity"])
    return season.relax_value(last["moisture"], equilibrium_pct, 2) + 1.5 * math.log1p(last["rainfall"])


@_declare_series(
    "spread_rate", 0.15, unit="m/min", meaning="True head rate on level ground", bounds=Bounds(0, 1000)
)
def compute_spread_rate(season: Season, now: Row, last: Row) -> float:
    return season.compute_mapped_rate(now) * season.base_rate_factor


@_declare_series("ignitions", 0, meaning="Fires that start during the step", bounds=Bounds(0, 5, True))
def draw_ignitions(season: Season, now: Row, last: Row) -> float:
    """Draw from a Poisson distribution, whose mean falls with the moisture of the fuel."""
    ignitability = 2 / (1 + math.exp((now["moisture"] - season.initial["moisture"]) / 1.5))
    mean = season.section.fires_per_day * season.step_h / 24 * ignitability
    quantile, probability = (
        season.world.random.draw_uniform("series_ignitions", 0, season.step),
        math.exp(-mean),
    )
    for ignition_count in count():
        quantile -= probability
        if quantile <= 1e-12:
            break
        probability *= mean / (ignition_count + 1)
    return ignition_count


@_declare_series("smoke_concentration", 0.2, has_memory=True, meaning="Smoke in the air")
def compute_smoke_concentration(season: Season, now: Row, last: Row) -> float:
    """The area that burned in the last step emits smoke, and the wind dilutes it."""
    emission = 50 + 25 * last["area_growth"] / season.step_h
    return season.relax_value(last["smoke_concentration"], emission / (1 + now["wind_speed"]), 2)


@_declare_series("visibility", 0.15)
def compute_visibility(season: Season, now: Row, last: Row) -> float:
    return equations.compute_visibility(now["smoke_concentration"], now["humidity"])


@_declare_series(
    "reported_size",
    0.2,
    unit="ha",
    bounds=Bounds(0, 1e7),
    meaning="Size of the uncontained fires in the situation report at the start of the step",
)
def compute_reported_size(season: Season, now: Row, last: Row) -> float:
    return season.measure_apparent_size_ha(now)


@_declare_series(
    "reported_perimeter",
    0.15,
    unit="m",
    bounds=Bounds(0, 1e7),
    meaning="Length of their spreading fronts in the same report",
)
def compute_reported_perimeter(season: Season, now: Row, last: Row) -> float:
    return last["active_perimeter"]


@_declare_series("realtime_knob", 0.2, has_memory=True)
def compute_realtime_knob(season: Season, now: Row, last: Row) -> float:
    """Calls about the fires and from the crews interrupt the fireboss."""
    workload = 0.6 + now["reported_size"] / 120 + last["crew_size"] / 150
    return season.relax_value(last["realtime_knob"], season.initial["realtime_knob"] / workload, 1.5)


@_declare_series(
    "crew_size",
    0.15,
    has_memory=True,
    meaning="Firefighters in the hand crews on duty",
    bounds=Bounds(0, 100_000, True),
)
def compute_crew_size(season: Season, now: Row, last: Row) -> float:
    """The fireboss orders crews for the reported fires, as fast as it thinks. They arrive later."""
    then = season.get_row(season.section.mobilization_steps)
    requirement = then["reported_perimeter"] / 40 + then["reported_size"] / 2
    ordered_count = requirement * then["realtime_knob"] / (then["realtime_knob"] + 1)
    return season.relax_value(last["crew_size"], STANDBY_CREW_SIZE + ordered_count, 1.5)


@_declare_series("crew_fatigue", 0.1, has_memory=True)
def compute_crew_fatigue(season: Season, now: Row, last: Row) -> float:
    """Work tires the operators, more so in heat, and less so where more firefighters relieve them."""
    effort = (1 + last["line_dug"] / season.step_h / 600) * math.exp((last["temperature"] - 27) / 12)
    target_h = REFERENCE_VALUES["crew_fatigue"] * effort * 60 / (40 + last["crew_size"])
    return season.relax_value(last["crew_fatigue"], target_h, 4)


@_declare_series(
    "dig_rate",
    0.18,
    unit="m/h",
    meaning="A bulldozer's rate of digging in level timber",
    bounds=Bounds(0.01, 1e6),
)
def compute_dig_rate(season: Season, now: Row, last: Row) -> float:
    """Soft ground, tired operators and poor visibility each slow the digging."""
    initial = season.initial
    firmness = (initial["soil_moisture"] / now["soil_moisture"]) ** 0.7
    alertness = compute_alertness(now["crew_fatigue"]) / compute_alertness(initial["crew_fatigue"])
    return season.base_dig_m_per_h * firmness * alertness * (now["visibility"] / initial["visibility"]) ** 0.3


@_declare_series("placebo", 0.5, meaning="A series that nothing reads")
def compute_placebo(season: Season, now: Row, last: Row) -> float:
    return 1.0
