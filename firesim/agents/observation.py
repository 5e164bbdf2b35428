"""Detection and observation of fires, and the errors of the resulting reports."""

import math
from collections import Counter

from firesim.agents.clock import SimulationProcess, quantize
from firesim.agents.messages import FireReport
from firesim.agents.world_state import WorldState
from firesim.world.loader import find_tower_cell

# The growth at which a nearby fire is detected after `watchtowers.notice_min`.
REFERENCE_GROWTH_M2_PER_MIN = 10_000 / 3
# A fire that hardly spreads still emits smoke.
MIN_GROWTH_M2_PER_MIN = 100.0


def compute_disc_radius_m(area_ha: float) -> float:
    return math.sqrt(area_ha * 10_000 / math.pi)


class Observations:
    """Produces the reports of all observers."""

    def __init__(self, world: WorldState) -> None:
        self.world, self.section = world, world.scenario.watchtowers
        self.haze = world.random.draw_lognormal(self.section.haze, "haze") / world.get_factor_ratio(
            "visibility"
        )
        # Multiplies every reported size. A time series sets it at each step.
        self.size_bias = 1.0
        self.first_sighting_min: dict[int, float] = {}
        self.observation_counts: Counter[int] = Counter()

    def measure_size_ha(self, fire: int) -> float:
        """Return the true size of `fire`, with all that have merged with it."""
        wildfire = self.world.wildfire
        wildfire.advance(self.world.env.now)
        return wildfire.get_area_ha(fire)

    def measure_radius_m(self, fire: int) -> float:
        return compute_disc_radius_m(self.measure_size_ha(fire))

    def compute_haze(self, fire: int) -> float:
        """Return the extinction of light relative to a clear day, with the smoke of the other fires."""
        if not self.section.haze_per_ha:
            return self.haze
        own_ha = self.measure_size_ha(fire)
        return self.haze * (1 + self.section.haze_per_ha * (self.world.wildfire.get_area_ha() - own_ha))

    def report_first_sighting(self, fire: int, observer: str) -> None:
        """Report a position and a size. A first sighting is of smoke, so it gives no outline."""
        world, now = self.world, self.world.env.now
        if fire in self.first_sighting_min or fire in world.contained_min:
            return
        self.first_sighting_min[fire] = now
        world.event_log.log_world_event(now, "fire_sighted", observer, fire)
        variable, origin = (
            world.interventions.get_stage_variable("reported_size", fire),
            world.ignition_cells[fire],
        )
        size_ha = world.interventions.apply_intervention(variable, self._estimate_size_ha(fire, variable))
        disc = world.landscape.find_ignition_cells(origin, compute_disc_radius_m(size_ha))
        world.send_message(FireReport(fire, fire, now, origin, size_ha, disc, disc))

    def survey_fire(self, fire: int) -> SimulationProcess:
        """Record the outline of `fire`, and report it after a delay."""
        world, wildfire, section = self.world, self.world.wildfire, self.section
        size_ha = self._estimate_size_ha(fire)
        group = wildfire.get_merged_id(fire)
        burned_cells, edge_cells = wildfire.get_burned_cells(group), wildfire.find_edge_cells(group)
        # Smoke hides the newest flames, so the outline is older than its timestamp by an exponential lag.
        quantile = world.random.draw_uniform("smoke", fire, self.observation_counts[fire])
        lag_min = -section.smoke_lag_min * math.log(quantile)
        observed_min = world.env.now + quantize(lag_min)
        yield world.env.timeout(lag_min + section.report_delay_min)
        if fire not in world.contained_min:
            origin = world.ignition_cells[group]
            world.send_message(
                FireReport(group, fire, observed_min, origin, size_ha, burned_cells, edge_cells)
            )

    def _estimate_size_ha(self, fire: int, variable: str | None = None) -> float:
        count = self.observation_counts[fire] = self.observation_counts[fire] + 1
        error = self.world.random.draw_lognormal(self.section.size_error, "size_error", fire, count, variable)
        return self.measure_size_ha(fire) * error * self.size_bias / math.sqrt(self.compute_haze(fire))


class Watchtowers:
    """The towers, of which the nearest detects each fire and then reports on it periodically."""

    def __init__(self, world: WorldState, observations: Observations) -> None:
        self.world, self.observations, self.section = world, observations, world.scenario.watchtowers
        indices = range(len(self.section.places))
        self.cells = [find_tower_cell(world.landscape, world.scenario, index) for index in indices] or [
            world.base
        ]

    def can_see_fire(self, fire: int) -> bool:
        distance_m, _ = self._find_nearest_tower(fire)
        return distance_m - self.observations.measure_radius_m(fire) <= self.section.sight_km * 1000

    def run_fire_process(self, fire: int) -> SimulationProcess:
        """Ignite `fire` at its scheduled time, detect it, and report on it until it is contained."""
        world, env, period_min = self.world, self.world.env, self.section.report_every_min
        yield env.timeout(max(world.scheduled_ignition_min[fire] - env.now, 0))
        world.ignite_fire(fire)
        while fire not in world.contained_min and not self.can_see_fire(fire):
            yield env.timeout(period_min)
        variable = world.interventions.get_stage_variable("detection_delay", fire)
        yield env.timeout(
            world.interventions.apply_intervention(variable, self._compute_delay_min(fire, variable))
        )
        self.observations.report_first_sighting(fire, f"watchtower_{self._find_nearest_tower(fire)[1]}")
        while True:
            yield env.timeout(period_min)
            if fire in world.contained_min:
                return
            yield from self.observations.survey_fire(fire)

    def _find_nearest_tower(self, fire: int) -> tuple[float, int]:
        """Return the distance in metres and the index of the tower."""
        landscape, origin = self.world.landscape, self.world.ignition_cells[fire]
        return min(
            (landscape.compute_distance_m(cell, origin), index) for index, cell in enumerate(self.cells)
        )

    def _compute_delay_min(self, fire: int, variable: str | None) -> float:
        """Smoke is proportional to the fuel that ignites each minute, and fades with distance and haze."""
        world, section, observations = self.world, self.section, self.observations
        head_m_per_min = (
            world.wildfire.compute_head_rate_m_per_min(world.ignition_cells[fire])
            * world.fire_rate_factors[fire]
        )
        growth_m2_per_min = max(
            math.pi * observations.measure_radius_m(fire) * head_m_per_min, MIN_GROWTH_M2_PER_MIN
        )
        faintness = math.sqrt(REFERENCE_GROWTH_M2_PER_MIN / growth_m2_per_min / world.fuel_load_ratios[fire])
        remoteness = 1 + 2 * min(self._find_nearest_tower(fire)[0] / max(section.sight_km * 1000, 1), 1)
        # Lookouts and visitors search in parallel. At the reference values, visitors find a third.
        search_effort = (2 * world.get_factor_ratio("lookouts") + world.get_factor_ratio("visitors")) / 3
        noise = world.random.draw_lognormal(section.notice_scatter, "attention", fire, variable=variable)
        return (
            section.notice_min
            * faintness
            * remoteness
            * observations.compute_haze(fire)
            * noise
            / search_effort
        )
