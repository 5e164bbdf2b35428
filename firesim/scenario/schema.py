"""The tables of a scenario, with their types and ranges. `phoenix.toml` documents every setting."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from firesim.scenario.factors import Factors
from firesim.scenario.landscape import LandscapeSection, Position
from firesim.scenario.planner_settings import FirebossSection, PlansSection
from firesim.scenario.section import (
    Hours,
    Metres,
    Minutes,
    PeriodMinutes,
    Scatter,
    Section,
    WindKph,
    declare_optional,
)

Kilometres = Annotated[float, Field(ge=0, le=10_000)]
Degrees = Annotated[float, Field(ge=0, le=360)]
SpeedKph = Annotated[float, Field(ge=0.1, le=1000)]
Count = Annotated[int, Field(ge=0, le=100)]

MAX_TRIAL_H = 2000
# The fires that a season may expect, well below the number that a map can hold.
MAX_SEASON_FIRES = 900
MAX_SEASON_H = 20_000
MAX_TRIALS = 100_000_000
MAX_VARIED_SETTINGS = 100
MAX_TABLE_ROWS = 100_000


class SweepSection(Section):
    design: Literal["factorial", "random", "latin_hypercube", "table"] | None = Field(
        default=None,
        description="How conditions are chosen. Default: `table` if one is given, else `factorial`.",
    )
    vary: dict[str, JsonValue] = Field(
        default={},
        description="Forceable variables or dotted keys, each with levels or { low = A, high = B }.",
    )
    table: tuple[dict[str, JsonValue], ...] = Field(
        default=(), max_length=MAX_TABLE_ROWS, description="Your own conditions, one table of settings each."
    )
    replicates: int | None = Field(default=None, ge=1, le=MAX_TRIALS, description="Trials of each condition.")
    common_seeds: bool = Field(default=False, description="Give every condition the same seeds.")
    trials: int | None = Field(
        default=None,
        ge=1,
        le=MAX_TRIALS,
        description="The total. Default: 343, rounded up to whole replicates.",
    )

    @field_validator("vary")
    @classmethod
    def _validate_vary(cls, vary: dict[str, Any]) -> dict[str, Any]:
        return {name: _validate_levels(name, values) for name, values in _flatten_settings(vary).items()}

    @field_validator("table")
    @classmethod
    def _flatten_rows(cls, table: tuple[dict[str, Any], ...]) -> tuple[dict[str, Any], ...]:
        return tuple(_flatten_settings(row) for row in table)

    @model_validator(mode="after")
    def _validate_design(self) -> Self:
        if self.design and bool(self.table) != (self.design == "table"):
            raise ValueError('design = "table" and a table with rows go together')
        if self.table and self.vary:
            raise ValueError("table and vary are mutually exclusive")
        return self

    def __hash__(self) -> int:
        """Omit the dicts, which are not hashable, so that a scenario can be a cache key."""
        return hash((self.design, self.trials, frozenset(self.vary), len(self.table)))


def _flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Give each setting one dotted name: TOML nests `wind.from_deg`, and `factors.` is optional."""
    flat: dict[str, Any] = {}
    for key, value in _iterate_leaves(settings, ""):
        name = key.strip().removeprefix("factors.")
        if name in flat:
            raise ValueError(f"{name} is named twice")
        flat[name] = value
    if len(flat) > MAX_VARIED_SETTINGS:
        raise ValueError(f"a design may vary at most {MAX_VARIED_SETTINGS} settings, got {len(flat)}")
    return flat


def _iterate_leaves(settings: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict) and value and not {"low", "high"} & set(value):
            yield from _iterate_leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _validate_levels(name: str, values: Any) -> Any:
    if isinstance(values, dict):
        if set(values) != {"low", "high"} or not all(type(end) in (int, float) for end in values.values()):
            raise ValueError(f"{name}: a range is two numbers, such as {{ low = 3, high = 9 }}")
        if not values["low"] < values["high"]:
            raise ValueError(f"{name}: low ({values['low']}) must be below high ({values['high']})")
        return values
    if values == []:
        raise ValueError(f"{name} needs at least one level")
    return values if isinstance(values, list) else [values]


class WindChange(Section):
    hour: Hours
    speed_kph: WindKph
    from_deg: Degrees


class WindSection(Section):
    kind: Literal["constant", "random_walk", "schedule"]
    from_deg: Degrees
    step_min: PeriodMinutes
    speed_step_kph: WindKph
    direction_step_deg: Annotated[float, Field(ge=0, le=180)]
    strongest_kph: Annotated[float, Field(gt=0, le=100)]
    schedule: Annotated[tuple[WindChange, ...], Field(max_length=100_000)]

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        if bool(self.schedule) != (self.kind == "schedule"):
            raise ValueError('kind = "schedule" and a schedule with entries go together')
        if any(first.hour >= second.hour for first, second in pairwise(self.schedule)):
            raise ValueError("the hours of the schedule must be strictly increasing")
        return self


class FuelSection(Section):
    herb_moisture_pct: Annotated[float, Field(ge=30, le=300)]
    woody_moisture_pct: Annotated[float, Field(ge=30, le=300)]
    patchiness: Scatter


class FireSection(Position):
    hour: Hours = 0
    scatter_h: Hours = 0
    scatter_km: Kilometres = 0


class BaseSection(Section):
    bearing_deg: Degrees


class WatchtowerSection(Section):
    places: Annotated[tuple[Position, ...], Field(max_length=100)]
    sight_km: Kilometres
    notice_min: Minutes
    notice_scatter: Scatter
    size_error: Scatter
    haze: Scatter
    report_every_min: PeriodMinutes
    report_delay_min: Minutes
    smoke_lag_min: Minutes
    haze_per_ha: Annotated[float, Field(ge=0, le=100)] = declare_optional(0)


class BulldozerSection(Section):
    dig_m_per_h: Annotated[float, Field(ge=1, le=10_000)]
    drive_kph: SpeedKph
    crew_pace: Scatter
    driving_scatter: Scatter
    ground_scatter: Scatter
    escape_min: Minutes
    safe_distance_m: Annotated[float, Field(ge=1, le=2000)]
    skips_m: Metres
    outruns_m_per_min: Annotated[float, Field(ge=0, le=1000)]
    cooling_min: Minutes
    detour_km: Annotated[float, Field(ge=1, le=200)]
    tank_h: Annotated[float, Field(ge=0.5, le=10_000)]
    reserve_h: Hours
    turnout_min: Minutes = declare_optional(0)


class HelicopterSection(Section):
    count: Count
    speed_kph: SpeedKph
    take_off_min: Minutes
    patrol_every_min: PeriodMinutes


class FuelTruckSection(Section):
    count: Count
    drive_kph: SpeedKph
    refuel_min: PeriodMinutes


class StagesSection(Section):
    """Each stage in `variables` yields a variable for each fire, plan or bulldozer."""

    variables: tuple[str, ...] = Field(description="The stages that are recorded and can be forced.")
    plans: int = Field(1, ge=1, le=20, description="How many plans of each fire have stage variables.")
    bulldozers: Count = Field(0, description="How many bulldozers have stage variables.")
    scatter: Scatter = Field(0.2, description="Noise of the listed stages that have no setting of their own.")


class Cue(Section):
    """Adds `weight * (value - reference)` of a factor to the log odds of a decision."""

    factor: str
    reference: float
    weight: float


class DecisionSection(Section):
    cues: Annotated[tuple[Cue, ...], Field(max_length=100)] = Field((), description="What is observed.")
    log_odds: float = Field(0, ge=-50, le=50, description="The log odds with every cue at its reference.")
    confounding: float = Field(1, ge=-100, le=100, description="Multiplies all weights; 0 randomizes.")
    minimum_propensity: float = Field(0, ge=0, le=0.5, description="The least probability of either choice.")


class DispatchSection(Section):
    """The binary decisions that a dispatcher takes once the factors are settled."""

    reinforcement: DecisionSection | None = declare_optional()
    conservative_plan: DecisionSection | None = declare_optional()
    extra_bulldozers: int = Field(2, ge=1, le=100, description="The size of a reinforcement.")


class SeriesSection(Section):
    step_h: float = Field(ge=0.1, le=MAX_TRIAL_H, description="The interval at which the state is sampled.")


class SeasonSection(Section):
    """Recurring fires under changing weather. The trial then lasts until its time limit."""

    variables: tuple[str, ...] = Field(description="The forceable series. The others are constant or hidden.")
    fires_per_day: float = Field(4, ge=0, le=24, description="Mean ignitions at the initial fuel moisture.")
    extent_km: Kilometres = Field(
        15, description="Fires start this far from the first one, in each direction."
    )
    handover_h: float = Field(
        16, ge=1, le=MAX_TRIAL_H, description="Another agency takes over an older fire."
    )
    mobilization_steps: int = Field(2, ge=1, le=100, description="From ordering a crew to its arrival.")
    daily_range_c: float = Field(12, ge=0, le=40, description="The daily cycle's range of temperature.")
    noise: float = Field(1, ge=0, le=3, description="Multiplies the scatter of every series.")


class Scenario(Section):
    name: str
    description: str
    time_limit_h: Annotated[float, Field(gt=0)]
    factors: Factors
    landscape: LandscapeSection
    fuel: FuelSection
    wind: WindSection
    fires: Annotated[tuple[FireSection, ...], Field(min_length=1, max_length=50)]
    base: BaseSection
    watchtowers: WatchtowerSection
    bulldozers: BulldozerSection
    helicopters: HelicopterSection
    fuel_trucks: FuelTruckSection
    fireboss: FirebossSection
    plans: PlansSection
    stages: StagesSection | None = declare_optional()
    dispatch: DispatchSection | None = declare_optional()
    series: SeriesSection | None = declare_optional()
    season: SeasonSection | None = declare_optional()
    sweep: SweepSection = SweepSection()

    def __repr__(self) -> str:
        return (
            f"<Scenario {self.name}: {self.description}>" if self.description else f"<Scenario {self.name}>"
        )

    @model_validator(mode="after")
    def _validate_first_fire(self) -> Self:
        if self.fires[0].hour or self.fires[0].scatter_h:
            raise ValueError("fires.0: the first fire starts the trial, so its hour and scatter_h must be 0")
        return self

    @model_validator(mode="after")
    def _validate_duration(self) -> Self:
        limit_h: float = MAX_TRIAL_H
        if self.season is not None:
            if self.series is None or self.wind.kind != "constant":
                raise ValueError(
                    'season: needs series.step_h and wind.kind = "constant", as it sets the wind'
                )
            limit_h = min(24 * MAX_SEASON_FIRES / (self.season.fires_per_day or 1), MAX_SEASON_H)
        if self.time_limit_h > limit_h:
            raise ValueError(f"time_limit_h: must be at most {limit_h:g}, got {self.time_limit_h:g}")
        return self
