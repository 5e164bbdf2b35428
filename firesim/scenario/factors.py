"""The factors: variables that are settled before the first fire starts, and their distributions."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import NormalDist
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import Field, PlainSerializer, PlainValidator, ValidationError, create_model

from firesim.scenario import equations
from firesim.scenario.section import Scatter, Section, declare_optional

STANDARD_NORMAL = NormalDist()


class Bounds(NamedTuple):
    """The closed interval of a numeric variable."""

    low: float
    high: float
    is_integer: bool = False

    def validate_value(self, value: Any) -> float:
        """Return `value` as an int or a float, or raise ValueError."""
        is_number = hasattr(value, "__float__") and not isinstance(value, bool)
        if not is_number or not self.low <= value <= self.high or (self.is_integer and value % 1):
            kind = "an integer" if self.is_integer else "a number"
            raise ValueError(f"must be {kind} from {self.low:,.15g} to {self.high:,.15g}, got {value!r:.80}")
        return int(value) if self.is_integer else float(value)

    def clip_value(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        return math.floor(value + 0.5 + 1e-9) if self.is_integer else float(value)


@dataclass(frozen=True)
class Factor:
    """The one declaration of a factor, from which the schema, the columns and the sampler are built."""

    name: str
    unit: str
    meaning: str
    # None for a plan.
    bounds: Bounds | None
    # The equation that derives the factor from earlier ones, or else its value where a scenario omits it.
    source: Callable[..., float] | float | None = None
    # Bins the equation's result into consecutive integers from the lower bound, or into the built-in plans.
    thresholds: tuple[float, ...] = ()
    is_required: bool = False

    @cached_property
    def parents(self) -> tuple[str, ...]:
        if not callable(self.source):
            return ()
        return self.source.__code__.co_varnames[: self.source.__code__.co_argcount]

    def derive_value(self, values: Mapping[str, Any], multiplier: float = 1.0) -> Any:
        """Evaluate the equation on the settled `values`, times `multiplier`, or else return the default."""
        if not callable(self.source):
            return self.source
        value = multiplier * self.source(*[values[parent] for parent in self.parents])
        if self.bounds is None:
            return ("shell", "mbia", "model")[bisect_right(self.thresholds, value)]
        if self.thresholds:
            value = self.bounds.low + bisect_right(self.thresholds, value)
        return self.bounds.clip_value(value)


_declare_required = partial(Factor, is_required=True)

# In the order in which they are settled.
# fmt: off
FACTORS = {factor.name: factor for factor in (
    Factor("drought_index", "mm", "Keetch-Byram drought index: the soil's water deficit", Bounds(0, 203), 60),
    Factor("rainfall", "mm", "Amount of the last rain", Bounds(0, 200), 12),
    Factor("days_since_rain", "d", "Days since the last rain", Bounds(0, 365, True), 4),
    Factor("cloud_cover", "%", "Share of the sky that clouds cover", Bounds(0, 100), 25),
    Factor("pressure_gradient", "hPa/100 km", "Horizontal gradient of air pressure", Bounds(0, 10), 1),
    Factor("stand_age", "years", "Time since the forest last burned", Bounds(1, 500), 14),
    Factor("rockiness", "%", "Share of rock in the topsoil", Bounds(0, 100), 15),
    Factor("road_density", "km/km²", "Density of forest tracks", Bounds(0.01, 20), 0.5),
    Factor("budget", "ratio", "The district's budget relative to the usual one", Bounds(0.05, 20), 1),
    Factor("fireboss_experience", "years", "The fireboss's time in the job", Bounds(0.1, 60), 10),
    Factor("dispatcher_bias", "log odds", "The dispatcher's own inclination to act", Bounds(-20, 20), 0),
    Factor("fuel_load", "t/ha", "Load of surface fuel", Bounds(0.5, 100), equations.compute_fuel_load),
    Factor("canopy_cover", "%", "Share of the ground under tree crowns", Bounds(0, 100),
           equations.compute_canopy_cover),
    Factor("soil_moisture", "%", "Water in the topsoil, by volume", Bounds(1, 60),
           equations.compute_soil_moisture),
    Factor("temperature", "°C", "Air temperature", Bounds(0, 55), equations.compute_temperature),
    Factor("vapour_pressure", "hPa", "Partial pressure of water vapour", Bounds(0.1, 60),
           equations.compute_vapour_pressure),
    Factor("humidity", "%", "Relative humidity", Bounds(1, 100), equations.compute_humidity),
    Factor("open_wind", "km/h", "Wind at a height of 10 m in the open", Bounds(0, 200),
           equations.compute_open_wind),
    Factor("fuel_temperature", "°C", "Temperature at the surface of the fuel", Bounds(0, 80),
           equations.compute_fuel_temperature),
    Factor("live_moisture", "%", "Moisture of live woody fuel", Bounds(30, 300),
           equations.compute_live_moisture),
    Factor("drought_factor", "", "McArthur's index of the fuel that is available to burn", Bounds(0, 10),
           equations.compute_drought_factor),
    Factor("danger_index", "", "McArthur's Forest Fire Danger Index", Bounds(0, 300),
           equations.compute_danger_index),
    Factor("danger_rating", "", "Announced fire danger, from 1 (low) to 5 (extreme)", Bounds(1, 5, True),
           equations.forecast_danger_index, (5, 12, 24, 50)),
    Factor("lightning", "", "Lightning strikes in the region", Bounds(0, 10_000, True),
           equations.compute_lightning),
    Factor("visitors", "", "People in the forest", Bounds(0, 100_000, True), equations.compute_visitors),
    Factor("regional_fires", "", "Other fires in the region", Bounds(0, 200, True),
           equations.compute_regional_fires),
    Factor("smoke_concentration", "µg/m³", "Smoke from the region's other fires", Bounds(0, 5000),
           equations.compute_smoke_concentration),
    Factor("visibility", "km", "Visual range", Bounds(0.1, 400), equations.compute_visibility),
    Factor("ground_firmness", "ratio", "Traction relative to that on the usual ground", Bounds(0.1, 10),
           equations.compute_ground_firmness),
    Factor("crew_experience", "years", "The operators' mean time in the job", Bounds(0.1, 50),
           equations.compute_crew_experience),
    Factor("crew_fatigue", "h", "The operators' recent hours of work", Bounds(0, 200),
           equations.compute_crew_fatigue),
    Factor("lookouts", "", "Lookouts on duty", Bounds(1, 100, True), equations.compute_lookouts),
    Factor("radio_traffic", "1/h", "Calls that interrupt the fireboss", Bounds(0.1, 1000),
           equations.compute_radio_traffic),
    _declare_required("wind_speed", "km/h", "Wind at midflame height when the trial starts", Bounds(0, 100),
                      equations.compute_wind_speed),
    _declare_required("moisture", "%", "Moisture of the finest dead fuel", Bounds(1, 40),
                      equations.compute_moisture),
    _declare_required("realtime_knob", "ratio", "Minutes of the fireboss's thinking in a minute of fire",
                      Bounds(0.01, 1000), equations.compute_realtime_knob),
    _declare_required("bulldozers", "", "Size of the fleet", Bounds(1, 100, True),
                      equations.compute_bulldozers),
    _declare_required("base_distance", "km", "From the base to the first fire", Bounds(0, 500),
                      equations.compute_base_distance),
    _declare_required("initial_radius", "m", "Radius of each fire when it is set", Bounds(0, 10_000),
                      equations.compute_initial_radius),
    _declare_required("first_plan", "", "The plan tried first, from aggressive to conservative", None,
                      equations.compute_plan_caution, (1.7, 2.7)),
    _declare_required("placebo", "", "A factor that nothing reads", Bounds(-1e9, 1e9)),
)}
# fmt: on

# The value of each optional factor in a scenario that sets none. Mechanisms respond to departures from these.
REFERENCE_VALUES: dict[str, Any] = {}
for _factor in FACTORS.values():
    if not _factor.is_required:
        REFERENCE_VALUES[_factor.name] = _factor.derive_value(REFERENCE_VALUES)


class Range(Section):
    """A uniform distribution."""

    low: float
    high: float


class LogNormal(Section):
    """A log-normal distribution, truncated to the factor's bounds or to narrower ones."""

    median: Annotated[float, Field(gt=0)]
    scatter: Annotated[float, Field(gt=0, le=2)]
    low: float | None = declare_optional()
    high: float | None = declare_optional()


class Derived(Section):
    """The factor's equation, times `scale` and log-normal noise, clipped to `low` and `high`."""

    derived: Literal[True]
    scatter: Scatter = 0.15
    scale: Annotated[float, Field(gt=0, le=1000)] = declare_optional(1)
    low: float | None = declare_optional()
    high: float | None = declare_optional()


type Distribution = float | str | tuple[float, ...] | tuple[str, ...] | Range | LogNormal | Derived


def get_support(factor: Factor, distribution: Distribution) -> tuple[Any, ...]:
    """Return the levels of a discrete `distribution`, or the two ends of a continuous one."""
    if not isinstance(distribution, Section):
        return distribution if isinstance(distribution, tuple) else (distribution,)
    if factor.bounds is None:
        return "shell", "mbia", "model"
    low, high = distribution.low, distribution.high
    return factor.bounds.low if low is None else low, factor.bounds.high if high is None else high


def is_constant(distribution: Distribution) -> bool:
    return (
        len(set(distribution)) == 1
        if isinstance(distribution, tuple)
        else not isinstance(distribution, Section)
    )


def sample_factor(
    factor: Factor, distribution: Distribution, quantile: float, values: Mapping[str, Any]
) -> Any:
    """Return the value at `quantile` of `distribution`, given the settled `values` of the earlier factors."""
    if isinstance(distribution, tuple):
        return distribution[int(quantile * len(distribution))]
    if isinstance(distribution, float | int | str):
        return distribution
    bounds, (low, high, *_) = factor.bounds, get_support(factor, distribution)
    if isinstance(distribution, Derived):
        noise = math.exp(distribution.scatter * STANDARD_NORMAL.inv_cdf(quantile))
        value = factor.derive_value(values, distribution.scale * noise)
        return value if bounds is None else bounds.clip_value(min(max(value, low), high))
    assert bounds is not None
    if isinstance(distribution, Range):
        return int(low + quantile * (high - low + 1)) if bounds.is_integer else low + quantile * (high - low)
    logarithm = NormalDist(math.log(distribution.median), distribution.scatter)
    lowest, highest = logarithm.cdf(math.log(low)) if low > 0 else 0.0, logarithm.cdf(math.log(high))
    return bounds.clip_value(math.exp(logarithm.inv_cdf(lowest + quantile * (highest - lowest))))


def _validate_level(factor: Factor, value: Any) -> Any:
    if factor.bounds is not None:
        return factor.bounds.validate_value(value)
    if not isinstance(value, str):
        raise ValueError(f"must be the name of a plan or a list of names, got {value!r:.80}")
    return value


def _validate_table(factor: Factor, table: dict[str, Any]) -> Range | LogNormal | Derived:
    kind: Any = Derived if "derived" in table else LogNormal if "median" in table else Range
    if kind is Derived and not factor.parents:
        raise ValueError("has no equation from which to derive it")
    if factor.bounds is None and (kind is not Derived or {"low", "high"} & set(table)):
        raise ValueError(f"must be the name of a plan, a list of names or derived, got {table!r:.80}")
    if kind is Range and set(table) != {"low", "high"}:
        raise ValueError(f"a range has the keys low and high, got {', '.join(table) or 'none'}")
    for key in {"low", "high"} & set(table):
        _validate_level(factor, table[key])
    try:
        distribution = kind(**table)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"{problem['loc'][0]}: {problem['msg']}") from None
    low, high, *_ = get_support(factor, distribution)
    if factor.bounds is not None and low > high:
        raise ValueError(f"low ({low:g}) is above high ({high:g})")
    if kind is LogNormal and not low < distribution.median < high:
        raise ValueError(f"median must be above {low:g} and below {high:g}, got {distribution.median:g}")
    return distribution


def _validate_distribution(factor: Factor, value: Any) -> Distribution | None:
    if value is None and not factor.is_required:
        return None
    if isinstance(value, dict | Section):
        return _validate_table(factor, _serialize_distribution(value))
    if not isinstance(value, list | tuple):
        return _validate_level(factor, value)
    if not value:
        raise ValueError("needs at least one level")
    return tuple(_validate_level(factor, level) for level in value)


def _serialize_distribution(distribution: Any) -> Any:
    if isinstance(distribution, Section):
        return distribution.model_dump()
    return list(distribution) if isinstance(distribution, tuple) else distribution


def _declare_field(factor: Factor) -> Any:
    validator = PlainValidator(partial(_validate_distribution, factor))
    annotation = Annotated[Any, validator, PlainSerializer(_serialize_distribution)]
    return annotation, ... if factor.is_required else declare_optional()


if TYPE_CHECKING:

    class Factors(Section):
        def __getattr__(self, name: str) -> Any: ...

else:
    Factors = create_model(
        "Factors", __base__=Section, **{name: _declare_field(factor) for name, factor in FACTORS.items()}
    )
