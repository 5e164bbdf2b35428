"""Samples a trial at a fixed step, and drives the weather, the ignitions and the crews of a season."""

import math
from typing import Any

from firesim.agents.clock import SimulationProcess
from firesim.agents.field_agents import FieldAgents
from firesim.agents.messages import FireHandover
from firesim.agents.world_state import WorldState
from firesim.fireboss.planner import Fireboss
from firesim.scenario.schema import Scenario
from firesim.trial.season_equations import FORCEABLE_SERIES, STANDBY_CREW_SIZE, Row
from firesim.world.loader import find_fire_cell
from firesim.world.rothermel import compute_head_rate_m_per_min

HAND_LINE_M_PER_PERSON_H = 10.0
# A new fire starts at least this far from the base and from burned ground, unless every attempt fails.
IGNITION_CLEARANCE_M = 1500
IGNITION_ATTEMPT_COUNT = 10

OUTCOME_SERIES = {
    "area_growth": ("ha", "Area that burned during the step"),
    "active_perimeter": ("m", "Length of the uncontained fires' spreading fronts at the end of the step"),
    "line_dug": ("m", "Line that the bulldozers dug during the step"),
    "planner_backlog": ("", "The fireboss's running and queued tasks at the end of the step"),
    "failures": ("", "Plan failures during the step"),
}

# The forceable series of a scenario that is sampled but has no season.
SAMPLED_SERIES = ("wind_speed", "moisture", "realtime_knob")


def list_forceable_series(scenario: Scenario) -> list[str]:
    if scenario.series is None:
        return []
    names = SAMPLED_SERIES if scenario.season is None else scenario.season.variables
    return [name for name in FORCEABLE_SERIES if name in names]


def count_steps(scenario: Scenario) -> int:
    """Return the number of steps that start before the time limit."""
    return math.ceil(round(scenario.time_limit_h / scenario.series.step_h, 9)) if scenario.series else 0


class Sampler:
    """Records the series of one trial. It changes the trial only where a series is forced."""

    def __init__(self, world: WorldState, field_agents: FieldAgents, boss: Fireboss) -> None:
        assert world.scenario.series is not None
        self.world, self.field_agents, self.boss = world, field_agents, boss
        self.step_h = world.scenario.series.step_h
        self.names = list_forceable_series(world.scenario)
        self.step = 0
        # The settled values of each step that has started.
        self.rows: list[Row] = []
        self._totals = (0.0, 0.0)
        self._event_count = 0

    @property
    def is_step_recorded(self) -> bool:
        return "failures" in self.rows[-1]

    def run(self) -> SimulationProcess:
        for step in range(count_steps(self.world.scenario)):
            self.step = step
            self.rows.append({})
            self.start_step(self.rows[-1])
            yield self.world.env.timeout(self.step_h * 60)
            self.end_step()

    def settle_value(self, name: str, natural_value: float) -> Any:
        return self.world.interventions.apply_intervention(f"{name}@{self.step}", natural_value)

    def start_step(self, now: Row) -> None:
        world = self.world
        now["wind_speed"] = self.settle_value("wind_speed", world.natural_wind.speed_kph)
        now["moisture"] = self.settle_value("moisture", world.factors["moisture"])
        now["realtime_knob"] = self.settle_value("realtime_knob", world.factors["realtime_knob"])
        self.boss.scheduler.realtime_knob = now["realtime_knob"]
        # An offset lets a wind that varies within the step keep doing so.
        wind_offset_kph = now["wind_speed"] - world.natural_wind.speed_kph
        moisture_pct = world.compute_moisture_pct(now["moisture"])
        if (wind_offset_kph, moisture_pct) != (world.wind_offset_kph, world.moisture_pct):
            world.set_conditions(wind_offset_kph, moisture_pct, world.rate_factor)

    def end_step(self) -> None:
        """Record the outcome series of the present step, unless that has been done."""
        world, now = self.world, self.rows[-1]
        if self.is_step_recorded:
            return
        wildfire, new_events = world.wildfire, world.event_log.events[self._event_count :]
        wildfire.advance(world.env.now)
        self._event_count += len(new_events)
        area_ha, line_m = wildfire.get_area_ha(), sum([each.dug_m for each in self.field_agents.bulldozers])
        outcomes = (
            area_ha - self._totals[0],
            float(sum([wildfire.compute_front_length_m(group) for group in self.list_active_groups()])),
            line_m - self._totals[1],
            self.boss.scheduler.backlog,
            sum([event.kind == "failure" for event in new_events]),
        )
        self._totals = area_ha, line_m
        for name, value in zip(OUTCOME_SERIES, outcomes, strict=True):
            now[name] = self.settle_value(name, value)

    def list_active_groups(self) -> list[int]:
        """Return one fire of each group of merged fires that is not contained."""
        return sorted(set(map(self.world.wildfire.get_merged_id, self.world.active_fires)))


class Season(Sampler):
    """Drives the weather, the ignitions and the crews of a trial, which then lasts until its time limit."""

    def __init__(self, world: WorldState, field_agents: FieldAgents, boss: Fireboss) -> None:
        super().__init__(world, field_agents, boss)
        assert world.scenario.season is not None
        self.section = world.scenario.season
        self.base_dig_m_per_h = 60 * field_agents.fleet.settle_dig_rate()
        self.base_rate_factor, self._base_haze = world.rate_factor, field_agents.observations.haze
        # The values before the first step, to which the series with memory also revert.
        self.initial: Row = dict.fromkeys([*FORCEABLE_SERIES, *OUTCOME_SERIES], 0) | world.factors
        self.initial |= {"rainfall": 0.0, "crew_size": STANDBY_CREW_SIZE}

    def get_row(self, lag: int) -> Row:
        return self.rows[self.step - lag] if self.step >= lag else self.initial

    def relax_value(self, value: float, target: float, time_constant_h: float) -> float:
        """Move `value` towards `target` by exponential decay over one step."""
        return target + (value - target) * math.exp(-self.step_h / time_constant_h)

    def compute_mapped_rate(self, now: Row) -> float:
        world = self.world
        fuel_model = world.landscape.fuel_model.item(world.ignition_cells[0])
        moisture_pct = world.compute_moisture_pct(now["moisture"])
        return compute_head_rate_m_per_min(fuel_model, moisture_pct, now["wind_speed"])

    def measure_apparent_size_ha(self, now: Row) -> float:
        """Return the size of the uncontained fires, which haze makes look smaller."""
        size_ha = sum([self.world.wildfire.get_area_ha(group) for group in self.list_active_groups()])
        return size_ha * math.sqrt(now["visibility"] / self.initial["visibility"] / self._base_haze)

    def start_step(self, now: Row) -> None:
        self._hand_over_old_fires()
        random, last = self.world.random, self.get_row(1)
        for name, series in FORCEABLE_SERIES.items():
            is_variable = name in self.names
            if series.has_memory and not is_variable:
                now[name] = self.initial[name]
                continue
            value = series.compute(self, now, last)
            if is_variable:
                value *= random.draw_lognormal(
                    series.scatter * self.section.noise, f"series_{name}", 0, self.step
                )
            value = series.bounds.clip_value(value)
            now[name] = self.settle_value(name, value) if is_variable else value
        self._apply_values(now)

    def end_step(self) -> None:
        """Apply the step's work of the hand crews, who attack the edges of the known fires, oldest first."""
        if not self.is_step_recorded:
            capacity_m = HAND_LINE_M_PER_PERSON_H * self.rows[-1]["crew_size"] * self.step_h
            for group in self.list_active_groups():
                if capacity_m > 0 and group in self.field_agents.observations.first_sighting_min:
                    capacity_m -= self.world.suppress_front(group, capacity_m)
        super().end_step()

    def _apply_values(self, now: Row) -> None:
        world, observations, fleet = self.world, self.field_agents.observations, self.field_agents.fleet
        mapped_rate = self.compute_mapped_rate(now)
        world.set_conditions(
            now["wind_speed"] - world.natural_wind.speed_kph,
            world.compute_moisture_pct(now["moisture"]),
            now["spread_rate"] / mapped_rate if mapped_rate else 1.0,
        )
        observations.haze = self._base_haze * self.initial["visibility"] / now["visibility"]
        apparent_ha = self.measure_apparent_size_ha(now)
        observations.size_bias = min(max(now["reported_size"] / apparent_ha, 0.25), 4) if apparent_ha else 1.0
        fleet.dig_m_per_min = now["dig_rate"] / 60
        self.boss.scheduler.realtime_knob = now["realtime_knob"]
        for index in range(now["ignitions"]):
            self._add_fire(f"{self.step}.{index}")

    def _add_fire(self, label: str) -> None:
        """Start a fire during this step. Its noise is addressed by `label`, not by its index."""
        world, random, landscape = self.world, self.world.random, self.world.landscape
        for attempt in range(IGNITION_ATTEMPT_COUNT):
            offsets_km = [
                random.draw_symmetric_uniform(self.section.extent_km, "ignition", label, 2 * attempt + axis)
                for axis in (1, 2)
            ]
            cell = find_fire_cell(landscape, world.scenario, 0, *offsets_km)
            surroundings = landscape.find_disc_cells(cell, IGNITION_CLEARANCE_M)
            is_unburned = world.wildfire.owner.take(surroundings).max() < 0
            if is_unburned and landscape.compute_distance_m(cell, world.base) > IGNITION_CLEARANCE_M:
                break
        fire = world.add_fire(cell, world.env.now + self.step_h * 60 * random.draw_uniform("ignition", label))
        random.entity_labels[fire] = label
        world.start_process(self.field_agents.towers.run_fire_process(fire))

    def _hand_over_old_fires(self) -> None:
        world = self.world
        for fire in sorted(world.active_fires):
            is_overdue = world.env.now - world.ignition_min[fire] >= self.section.handover_h * 60
            if is_overdue and fire in world.active_fires:
                for member in world.hand_over_fire(fire):
                    world.send_message(FireHandover(member))
