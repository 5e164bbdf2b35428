"""The true state of one trial's world, which the field agents observe and modify."""

import math
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np
import simpy

from analysis.validation import validate_integer
from firesim.agents.clock import Clock, SimulationProcess
from firesim.agents.messages import Message
from firesim.event_log import EventLog
from firesim.interventions import Interventions, KeyedRandom
from firesim.scenario.factors import REFERENCE_VALUES
from firesim.scenario.schema import Scenario
from firesim.world.loader import build_landscape, find_base_cell, find_fire_cell
from firesim.world.rothermel import compute_head_rate_m_per_min
from firesim.world.routing import Route, Router
from firesim.world.spread_state import MAX_FIRE_COUNT, Moisture
from firesim.world.wildfire import Wildfire
from firesim.world.wind import Wind, generate_wind_changes

# The first and last row, then the first and last column.
type Box = tuple[int, int, int, int]

_NEIGHBOUR_OFFSETS = np.array([-1, 0, 1])


class WorldState:
    """The clock, the map, the weather and the fires.

    `factors` holds the settled value of every factor, including those that the scenario omits.
    """

    def __init__(
        self, scenario: Scenario, factors: dict[str, Any], random: KeyedRandom, interventions: Interventions
    ) -> None:
        self.env = Clock()
        self.scenario, self.factors, self.random, self.interventions = (
            scenario,
            factors,
            random,
            interventions,
        )
        self.event_log = EventLog()
        self.send_message: Callable[[Message], None] = lambda message: None
        # Called when a fire is contained or a bulldozer is home or destroyed, since the trial may be over.
        self.check_completion: Callable[[], None] = lambda: None
        self.processes: list[SimulationProcess] = []
        self.landscape = build_landscape(scenario.landscape)
        self.base = find_base_cell(self.landscape, scenario, factors["base_distance"])
        self.moisture_pct = self.compute_moisture_pct(factors["moisture"])
        # The true wind is the scenario's, plus an offset by which a time series sets its speed.
        self.natural_wind, self.wind_offset_kph = (
            Wind(0.0, factors["wind_speed"], scenario.wind.from_deg),
            0.0,
        )
        self.winds = [self.natural_wind]

        # By fire. A fire is in `ignition_min` once it has started.
        self.ignition_cells: list[int] = []
        self.ignition_radii_m: list[float] = []
        self.fuel_load_ratios: list[float] = []
        self.scheduled_ignition_min: list[float] = []
        self.ignition_min: dict[int, float] = {}
        self.contained_min: dict[int, float] = {}
        # The fires that have started and are not contained.
        self.active_fires: set[int] = set()
        # The fires of `contained_min` that another agency has stopped.
        self.handed_over: set[int] = set()
        rate_factors = [self._settle_fire(fire) for fire in range(len(scenario.fires))]
        # Either all fires share the first one's factor, or each has its own.
        is_shared = len(rate_factors) == 1 or rate_factors[1] is None
        self.fire_rate_factors = [1.0 if is_shared or factor is None else factor for factor in rate_factors]
        self.rate_factor = rate_factors[0] if is_shared and rate_factors[0] is not None else 1.0

        self.wildfire = Wildfire(self.landscape, self.moisture_pct, *self.winds[0][1:], self.rate_factor)
        self.router = Router(self.landscape, self.wildfire.arrival_min, scenario.bulldozers)
        # Views of three grids. Indexing a memoryview costs half as much as indexing an array.
        self.arrival_min: Any = self.wildfire.arrival_min.data
        self.fuel_left: Any = self.wildfire.fuel_left.data
        self.dig_factor: Any = self.landscape.dig_factor.data
        # Every projection passes these to a kernel, which reads an array in place.
        self.line_cells = array("i")
        self.line_minutes: list[float] = []

    @property
    def all_contained(self) -> bool:
        return len(self.contained_min) == len(self.ignition_cells)

    def start_process(self, process: SimulationProcess) -> simpy.Process:
        self.processes.append(process)
        return simpy.Process(self.env, process)

    def get_factor_ratio(self, name: str) -> float:
        """Return the factor `name` divided by its reference value: 1 if the scenario sets nothing."""
        return self.factors[name] / REFERENCE_VALUES[name]

    def settle_stage(self, stage: str, nominal_value: float, fire: int = 0, bulldozer: int = 0) -> float:
        """Apply noise and interventions to `nominal_value`, if the scenario lists `stage` in `stages`."""
        variable = self.interventions.get_stage_variable(stage, fire, bulldozer=bulldozer)
        if variable is None or self.scenario.stages is None:
            return nominal_value
        noise = self.random.draw_lognormal(self.scenario.stages.scatter, variable)
        return self.interventions.apply_intervention(variable, nominal_value * noise)

    def compute_moisture_pct(self, fine_fuel_pct: float) -> Moisture:
        fuel, live_ratio = self.scenario.fuel, self.get_factor_ratio("live_moisture")
        live_pct = fuel.herb_moisture_pct * live_ratio, fuel.woody_moisture_pct * live_ratio
        return fine_fuel_pct, fine_fuel_pct + 1, fine_fuel_pct + 2, *live_pct

    def run_wind_process(self) -> SimulationProcess:
        def draw_gust(component: str, step: int) -> float:
            return self.random.draw_symmetric_uniform(1.0, "gusts", component, step)

        for wind in generate_wind_changes(self.scenario.wind, self.winds[0], draw_gust):
            yield self.env.timeout(max(wind.since_min - self.env.now, 0))
            self.natural_wind = wind
            self.wildfire.set_wind(*self._publish_wind())

    def set_conditions(self, wind_offset_kph: float, moisture_pct: Moisture, rate_factor: float) -> None:
        """Change the conditions of spread from now on."""
        self.wind_offset_kph, self.moisture_pct, self.rate_factor = wind_offset_kph, moisture_pct, rate_factor
        now, speed_kph, from_deg = self._publish_wind()
        self.wildfire.set_conditions(now, moisture_pct, speed_kph, from_deg, rate_factor)

    def add_fire(self, cell: int, ignition_min: float) -> int:
        """Schedule a fire like the first one at `cell`, and return its index."""
        validate_integer("the number of fires in a trial", len(self.ignition_cells) + 1, 1, MAX_FIRE_COUNT)
        self.ignition_cells.append(cell)
        self.scheduled_ignition_min.append(ignition_min)
        for values in (self.ignition_radii_m, self.fuel_load_ratios, self.fire_rate_factors):
            values.append(values[0])
        return len(self.ignition_cells) - 1

    def suppress_front(self, fire: int, length_m: float) -> float:
        """Cut up to `length_m` of line where the edge of `fire` spreads slowest. Return the length cut."""
        (row_count, column_count), wildfire = self.landscape.shape, self.wildfire
        wildfire.advance(self.env.now)
        rows, columns = np.divmod(wildfire.find_edge_cells(fire)[:, None, None], column_count)
        rows = (rows + _NEIGHBOUR_OFFSETS[:, None]).clip(0, row_count - 1)
        cells = np.unique(rows * column_count + (columns + _NEIGHBOUR_OFFSETS).clip(0, column_count - 1))
        cells = cells[wildfire.fuel_left[cells]]
        if length_m < len(cells) * self.landscape.cell_m:
            slowest_first = np.argsort(-wildfire.arrival_min[cells].round(3), kind="stable")
            cells = cells[slowest_first[: round(length_m / self.landscape.cell_m)]]
        wildfire.mark_cut(cells)
        return len(cells) * self.landscape.cell_m

    def hand_over_fire(self, fire: int) -> list[int]:
        """Stop the merged group of `fire` where it is, as another agency would. Return its members."""
        self.suppress_front(fire, math.inf)
        self.handed_over |= self.active_fires.intersection(self._list_group(fire))
        return self._mark_contained(fire, "fire_handed_over")

    def ignite_fire(self, fire: int) -> None:
        now = self.ignition_min[fire] = self.env.now
        cells = self.landscape.find_ignition_cells(self.ignition_cells[fire], self.ignition_radii_m[fire])
        self.wildfire.set_fire_rate_factor(fire, self.fire_rate_factors[fire])
        self.wildfire.ignite(now, cells, fire)
        self.event_log.log_world_event(now, "fire_set", fire=fire)
        if self.wildfire.get_area_ha(fire):
            self.active_fires.add(fire)
        else:
            # These cells had already burned.
            self.contained_min[fire] = now
            self.check_completion()

    def find_route(self, start_cell: int, goal_cell: int, any_detour: bool = False) -> Route | None:
        """Return a route that avoids the fire in its present state, or None if there is none."""
        now = self.env.now
        self.wildfire.advance(now)
        return self.router.find_route(now, start_cell, goal_cell, any_detour)

    def check_containment(self, fire: int, box: Box) -> list[int]:
        """If `fire` can reach nothing outside `box`, mark its merged group as contained, and return that."""
        self.wildfire.advance(self.env.now)
        if self.wildfire.has_escaped(fire) or not self.wildfire.is_enclosed(fire, box):
            return []
        return self._mark_contained(fire, "fire_contained")

    def _list_group(self, fire: int) -> list[int]:
        get_merged_id = self.wildfire.get_merged_id
        group = get_merged_id(fire)
        return [member for member in self.ignition_min if get_merged_id(member) == group]

    def _mark_contained(self, fire: int, event: str) -> list[int]:
        members = self._list_group(fire)
        for member in members:
            if member in self.active_fires:
                self.contained_min[member] = self.env.now
                self.active_fires.remove(member)
                self.event_log.log_world_event(self.env.now, event, fire=member)
        self.check_completion()
        return members

    def _publish_wind(self) -> Wind:
        """Record the present wind, and report it to the fireboss."""
        speed_kph = max(self.natural_wind.speed_kph + self.wind_offset_kph, 0.0)
        self.winds.append(Wind(self.env.now, speed_kph, self.natural_wind.from_deg))
        self.send_message(self.winds[-1])
        return self.winds[-1]

    def _settle_fire(self, fire: int) -> float | None:
        """Settle the fire's initial conditions. Return its spread rate relative to that of the fuel map.

        A later fire without a `spread_rate` variable of its own returns None, and shares the first fire's.
        """
        scenario, random, section = self.scenario, self.random, self.scenario.fires[fire]
        offsets_km = [
            random.draw_symmetric_uniform(section.scatter_km, "ignition", fire, axis) for axis in (1, 2)
        ]
        cell = find_fire_cell(self.landscape, scenario, fire, *offsets_km)
        hour = max(section.hour + random.draw_symmetric_uniform(section.scatter_h, "ignition", fire), 0)
        self.ignition_cells.append(cell)
        self.scheduled_ignition_min.append(self.settle_stage("ignition_time", hour * 60, fire))
        self.ignition_radii_m.append(
            self.settle_stage("ignition_radius", self.factors["initial_radius"], fire)
        )
        fuel_load = self.settle_stage("site_fuel_load", self.factors["fuel_load"], fire)
        self.fuel_load_ratios.append(fuel_load / REFERENCE_VALUES["fuel_load"])

        variable = self.interventions.get_stage_variable("spread_rate", fire)
        if fire and variable is None:
            return None
        fuel_model = self.landscape.fuel_model.item(cell)
        mapped_rate = compute_head_rate_m_per_min(fuel_model, self.moisture_pct, self.winds[0].speed_kph)
        patchiness = random.draw_lognormal(scenario.fuel.patchiness, "patchy_fuel", fire, variable=variable)
        natural_rate = mapped_rate * self.fuel_load_ratios[fire] * patchiness
        true_rate = self.interventions.apply_intervention(variable, natural_rate)
        return true_rate / mapped_rate if mapped_rate else 1.0
