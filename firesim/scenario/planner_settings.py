"""The settings of the fireboss and of its plans. `phoenix.toml` documents each."""

from typing import Annotated, Self

from pydantic import Field, model_validator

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

Ratio = Annotated[float, Field(ge=0.05, le=20)]
CrewSize = Annotated[int, Field(ge=1, le=100)]


class ThinkingSection(Section):
    """The costs of the fireboss's tasks, in minutes at a realtime knob of 1."""

    regroup_min: Minutes
    plan_min: Minutes
    plan_min_per_km: Minutes
    plan_scatter: Scatter
    fatigue_per_h: Annotated[float, Field(ge=0, le=100)] = declare_optional(0)
    assign_min: Annotated[float, Field(ge=0.1, le=100_000)]
    assign_min_per_km: Minutes
    review_min: Minutes
    recover_min: Annotated[float, Field(ge=0.1, le=100_000)]


class FirebossSection(Section):
    plans: Annotated[tuple[str, ...], Field(min_length=1)]
    recoveries: tuple[str, ...]
    faults: tuple[str, ...]
    extra_failures: tuple[str, ...] = declare_optional(())
    planner: str = declare_optional("phoenix")
    recovery_order: str = declare_optional("random")
    plan_choice: str = declare_optional("random")
    replan_choice: str
    reuses_first_plan: bool = declare_optional(False)
    segments: Annotated[int, Field(ge=1, le=1000)]
    shortest_segment_m: Metres
    judgement_scatter: Scatter
    boundary_reach_m: Metres
    smallest_crew: CrewSize
    largest_crew: CrewSize
    target_h: Annotated[float, Field(ge=1, le=2000)]
    longest_plan_h: Annotated[float, Field(ge=1, le=2000)]
    longest_line_km: Annotated[float, Field(ge=0, le=10_000)]
    review_every_min: PeriodMinutes
    stale_after_min: PeriodMinutes
    idle_limit_min: Minutes
    wait_min: PeriodMinutes
    thinking: ThinkingSection

    @model_validator(mode="after")
    def _validate_crew_range(self) -> Self:
        if self.smallest_crew > self.largest_crew:
            raise ValueError(
                f"smallest_crew ({self.smallest_crew}) is above largest_crew ({self.largest_crew})"
            )
        return self


class PlanSection(Section):
    """The assumptions of a plan, and the conditions in which it applies."""

    assumed_spread: Ratio
    assumed_digging: Ratio
    margin_h: Hours
    envelope_slack: Annotated[float, Field(ge=0.01, le=100)]
    strongest_wind_kph: WindKph = 100
    largest_fire_ha: Annotated[float, Field(ge=0, le=1e9)] = 1e9


class PlansSection(Section):
    shell: PlanSection
    mbia: PlanSection
    model: PlanSection
