"""The skeletal plans, and the rules by which the fireboss chooses among them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from firesim.agents.clock import quantize
from firesim.agents.observation import compute_disc_radius_m
from firesim.scenario.planner_settings import PlanSection
from firesim.scenario.schema import Scenario


@dataclass(frozen=True)
class Situation:
    """The fireboss's beliefs on which a plan's terms may depend."""

    wind_kph: float
    size_ha: float
    fires: int
    bulldozers: int


@dataclass(frozen=True)
class PlanType:
    name: str
    # Orders the plans from aggressive (`shell` is 0) to conservative (`model` is 2).
    caution: float
    # Returns the plan's assumptions and the conditions in which it applies.
    get_terms: Callable[[Scenario, Situation], PlanSection]


PLANS = {
    plan.name: plan
    for plan in (
        PlanType("shell", 0, lambda scenario, _: scenario.plans.shell),
        PlanType("mbia", 1, lambda scenario, _: scenario.plans.mbia),
        PlanType("model", 2, lambda scenario, _: scenario.plans.model),
    )
}


def sort_plans_by_caution(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=lambda name: (PLANS[name].caution, name))


def find_applicable_plans(scenario: Scenario, situation: Situation) -> dict[str, PlanSection]:
    """Return the terms of each plan that applies in `situation`, from aggressive to conservative."""
    plans = {}
    for name in sort_plans_by_caution(scenario.fireboss.plans):
        terms = PLANS[name].get_terms(scenario, situation)
        excess = max(situation.wind_kph - terms.strongest_wind_kph, situation.size_ha - terms.largest_fire_ha)
        if quantize(excess) <= 0:
            plans[name] = terms
    return plans


def compute_crew_size(scenario: Scenario, terms: PlanSection, size_ha: float, head_m_per_min: float) -> int:
    """Return the bulldozers that enclose, within `target_h`, a fire whose diameter grows at the head rate."""
    section = scenario.fireboss
    growth_m = head_m_per_min * terms.assumed_spread * (section.target_h + terms.margin_h) * 60
    line_m = math.pi * (2 * compute_disc_radius_m(size_ha) + growth_m)
    per_bulldozer_m = scenario.bulldozers.dig_m_per_h * terms.assumed_digging * section.target_h
    return min(max(math.ceil(line_m / per_bulldozer_m), section.smallest_crew), section.largest_crew)


def choose_affordable_plan(
    scenario: Scenario,
    plans: dict[str, PlanSection],
    bulldozer_count: int,
    size_ha: float,
    head_m_per_min: float,
) -> str | None:
    """Return the most conservative of `plans` that `bulldozer_count` can staff, else the most aggressive."""
    affordable = [
        name
        for name, terms in plans.items()
        if compute_crew_size(scenario, terms, size_ha, head_m_per_min) <= bulldozer_count
    ]
    return affordable[-1] if affordable else next(iter(plans), None)
