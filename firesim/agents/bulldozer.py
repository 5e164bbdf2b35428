"""Bulldozers, which follow the fireboss's orders unless the fire threatens them."""

import math

from firesim.agents.clock import SimulationProcess, quantize
from firesim.agents.messages import CrewReport, Segment, Status
from firesim.agents.vehicles import Vehicle
from firesim.agents.world_state import WorldState
from firesim.scenario.factors import REFERENCE_VALUES
from firesim.world.routing import Route, compute_travel_min

# An idle driver watches this many safe distances, and checks again before the fire could cross them.
WATCH_RADIUS_IN_SAFE_DISTANCES = 5
MIN_WATCH_INTERVAL_MIN = 10.0
MAX_WATCH_INTERVAL_MIN = 240.0
REFERENCE_POWER_KW = 150.0


def compute_alertness(fatigue_h: float) -> float:
    """Return the pace of work after `fatigue_h` recent hours of it, relative to the reference pace."""
    return (10 + REFERENCE_VALUES["crew_fatigue"]) / (10 + fatigue_h)


class Fleet:
    """The bulldozers, and the conditions that determine the speed of them all."""

    def __init__(self, world: WorldState, bulldozer_count: int) -> None:
        self.world, self.section = world, world.scenario.bulldozers
        self.firmness = world.get_factor_ratio("ground_firmness") * world.random.draw_lognormal(
            self.section.ground_scatter, "ground"
        )
        self.drive_factor = self.firmness * world.get_factor_ratio("road_density") ** 0.3
        self.alertness = compute_alertness(world.factors["crew_fatigue"])
        # Zero until its first use settles it. A time series sets the rate at each step.
        self.dig_m_per_min = 0.0
        self._outbound_ratio: float | None = None
        if world.scenario.stages is not None:
            self.settle_dig_rate()
        self.bulldozers = [Bulldozer(self, index) for index in range(bulldozer_count)]

    def compute_drive_min(self, route: Route, is_first_drive: bool) -> float:
        """The fleet's first drive settles `travel_time`, whose delay applies to all first drives."""
        nominal_min = compute_travel_min(route.effort_m, self.section.drive_kph)
        if not is_first_drive:
            return nominal_min / self.drive_factor
        if self._outbound_ratio is None:
            interventions = self.world.interventions
            variable = interventions.get_stage_variable("travel_time")
            noise = self.world.random.draw_lognormal(
                self.section.driving_scatter, "driving", variable=variable
            )
            travel_min = interventions.apply_intervention(variable, nominal_min * noise / self.drive_factor)
            self._outbound_ratio = travel_min / nominal_min if nominal_min else 1.0
        return nominal_min * self._outbound_ratio

    def settle_dig_rate(self) -> float:
        """Return the fleet's rate in level timber, in metres a minute for each bulldozer."""
        if not self.dig_m_per_min:
            world = self.world
            variable = world.interventions.get_stage_variable("dig_rate")
            noise = world.random.draw_lognormal(self.section.crew_pace, "crew_pace", variable=variable)
            skill = world.get_factor_ratio("crew_experience") ** 0.3 * self.alertness
            rock_excess_pct = world.factors["rockiness"] - REFERENCE_VALUES["rockiness"]
            resistance = math.sqrt(world.get_factor_ratio("fuel_load")) * math.exp(rock_excess_pct / 50)
            natural_m_per_h = self.section.dig_m_per_h * self.firmness * noise * skill / resistance
            self.dig_m_per_min = world.interventions.apply_intervention(variable, natural_m_per_h) / 60
        return self.dig_m_per_min


class Bulldozer(Vehicle):
    kind = "bulldozer"

    def __init__(self, fleet: Fleet, index: int) -> None:
        super().__init__(fleet.world, index)
        self.fleet, self.section = fleet, fleet.section
        self.fuel_min = quantize(self.section.tank_h * 60)
        self.dug_m = 0.0
        self.retreat_count = 0
        self._reserve_min = quantize(self.section.reserve_h * 60)
        self._segment: Segment | None = None
        self._is_homebound = self._has_requested_fuel = self._has_reported_empty_tank = False

        world = self.world
        skill = world.settle_stage("operator_skill", 1.0, bulldozer=index)
        nominal_kw = REFERENCE_POWER_KW * world.get_factor_ratio("budget") ** 0.4
        power_ratio = world.settle_stage("engine_power", nominal_kw, bulldozer=index) / REFERENCE_POWER_KW
        readiness = skill * fleet.alertness * math.sqrt(world.get_factor_ratio("danger_rating"))
        self._turnout_min = world.settle_stage(
            "turnout_time", self.section.turnout_min / readiness, bulldozer=index
        )
        self._relative_speed = math.sqrt(power_ratio)
        self._relative_dig_rate = skill * power_ratio**0.7
        # Where the bulldozer's own rate is a variable, it replaces the fleet's.
        self._own_m_per_min: float | None = None
        if world.interventions.get_stage_variable("line_rate", bulldozer=index):
            nominal_m_per_h = 60 * fleet.settle_dig_rate() * self._relative_dig_rate
            self._own_m_per_min = world.settle_stage("line_rate", nominal_m_per_h, bulldozer=index) / 60

    def assign_segment(self, segment: Segment | None, is_homebound: bool = False) -> None:
        """Replace the orders, with effect from the end of the present drive or cell of line."""
        self._segment, self._is_homebound = segment, is_homebound
        self.timer.wake()

    def can_reach_cell(self, cell: int) -> bool:
        return self.world.find_route(self.cell, cell) is not None

    def refuel(self) -> None:
        self.fuel_min = quantize(self.section.tank_h * 60)
        if self._has_reported_empty_tank:
            self._send_report(Status.REFUELLED)
        self._has_requested_fuel = self._has_reported_empty_tank = False
        self.timer.wake()

    def run(self) -> SimulationProcess:
        while self.alive:
            if self._segment is None or self.fuel_min <= 0:
                if self._is_homebound and not self.is_home:
                    yield from self._return_to_base()
                else:
                    yield from self._wait_for_orders()
            elif self._turnout_min:
                yield self.env.timeout(self._turnout_min)
                self._turnout_min = 0.0
            else:
                yield from self._work_on_segment(self._segment)

    def _work_on_segment(self, segment: Segment) -> SimulationProcess:
        """Drive towards `segment`, and dig it if the drive was not interrupted."""
        start_cell = segment.steps[0][0] if segment.steps else self.cell
        route = self.world.find_route(self.cell, start_cell)
        if route is None:
            has_burned = self.world.arrival_min[start_cell] <= self.env.now
            status = Status.DRIVEN_OFF if has_burned else Status.NO_ROUTE
        else:
            yield from self._drive_route(route, "drive")
            if self.cell != start_cell:
                return
            yield from self._dig_segment(segment)
            status = Status.DRIVEN_OFF if segment.steps else Status.DONE
        if self.alive and self._segment is segment and self.fuel_min > 0:
            self._segment = None
            self._send_report(status, segment)

    def _dig_segment(self, segment: Segment) -> SimulationProcess:
        """Dig until `segment` is done, the orders change, the tank is empty or the fire is too close."""
        world, env, section, fleet = self.world, self.env, self.section, self.fleet
        wildfire, steps, escape_min = world.wildfire, segment.steps, section.escape_min
        arrival_min, fuel_left, dig_factor = world.arrival_min, world.fuel_left, world.dig_factor
        fleet.settle_dig_rate()
        line_cells, line_minutes = world.line_cells, world.line_minutes
        skipped_m = bypassed_m = 0.0
        while steps and self._segment is segment and self.fuel_min > 0:
            cell, length_m = steps[0]
            now = env.now
            if fuel_left[cell] or arrival_min[cell] <= now:
                m_per_min = self._own_m_per_min or fleet.dig_m_per_min * self._relative_dig_rate
                duration_min = quantize(length_m / (m_per_min * dig_factor[cell]))
                if now > wildfire.now:
                    wildfire.advance(now)
                if arrival_min[cell] <= now + duration_min + escape_min:
                    skipped_m += length_m
                    if skipped_m > quantize(section.skips_m):
                        return
                elif bypassed_m:
                    yield self.start_move(
                        "drive", (self.cell, cell), compute_travel_min(bypassed_m, section.drive_kph)
                    )
                    bypassed_m = 0.0
                    continue
                else:
                    yield self.start_move("dig", (self.cell, cell), duration_min)
                    self.fuel_min -= duration_min
                    if self.fuel_min <= self._reserve_min:
                        self._report_fuel()
                    if wildfire.cut_cell(env.now, cell):
                        line_cells.append(cell)
                        line_minutes.append(env.now)
                        self.cell = cell
                        self.dug_m += length_m
                    elif wildfire.compute_head_rate_m_per_min(cell) > section.outruns_m_per_min:
                        self._mark_destroyed(cell)
                        return
                    else:
                        continue
            if self.cell != cell:
                bypassed_m += length_m
            # The segment may have been reassigned during the move.
            if self._segment is segment:
                steps.popleft()
                segment.remaining_m -= length_m

    def _wait_for_orders(self) -> SimulationProcess:
        """Check the fire periodically until orders come, or until it is so close as to force a retreat."""
        world, wildfire, section, cell = self.world, self.world.wildfire, self.section, self.cell
        safe_m, compute_clearance_m = section.safe_distance_m, world.router.compute_clearance_m
        radius_m = WATCH_RADIUS_IN_SAFE_DISTANCES * safe_m
        while True:
            now = self.env.now
            wildfire.advance(now)
            clearance_m = compute_clearance_m(now, cell, radius_m)
            head_m_per_min = wildfire.compute_head_rate_m_per_min(cell)
            if clearance_m < safe_m:
                route = world.router.find_escape_route(now, cell, safe_m) if self.fuel_min > 0 else None
                if clearance_m == 0 and (not route or head_m_per_min > section.outruns_m_per_min):
                    self._mark_destroyed(cell)
                    return
                if route:
                    self.retreat_count += 1
                    yield from self._drive_route(route, "retreat")
                    return
            interval_min = (clearance_m - safe_m / 2) / max(head_m_per_min or section.outruns_m_per_min, 0.01)
            yield self.timer.sleep(min(max(interval_min, MIN_WATCH_INTERVAL_MIN), MAX_WATCH_INTERVAL_MIN))
            if self._segment is not None or self._is_homebound:
                return

    def _return_to_base(self) -> SimulationProcess:
        # A bulldozer with an empty tank is towed, at the same speed.
        route = self.world.find_route(self.cell, self.world.base, any_detour=True)
        if route is None:
            yield from self._wait_for_orders()
            return
        duration_min = self.fleet.compute_drive_min(route, False) / self._relative_speed
        yield from self.follow_route(route, duration_min, "return")
        if self.cell == self.world.base:
            self.is_home = True
            self.refuel()
            self.world.check_completion()

    def _drive_route(self, route: Route, activity: str) -> SimulationProcess:
        is_first_drive = not self.moves and activity == "drive"
        duration_min = self.fleet.compute_drive_min(route, is_first_drive) / self._relative_speed
        if is_first_drive:
            duration_min = self.world.settle_stage("drive_time", duration_min, bulldozer=self.index)
        self.is_home = False
        start_min = self.env.now
        yield from self.follow_route(route, duration_min, activity)
        self.fuel_min -= self.env.now - start_min
        if self.fuel_min <= self._reserve_min:
            self._report_fuel()

    def _report_fuel(self) -> None:
        """Report, once each, that the reserve is reached and that the tank is empty."""
        if not self._has_requested_fuel:
            self._has_requested_fuel = True
            self._send_report(Status.LOW_ON_FUEL)
        if self.fuel_min <= 0 and not self._has_reported_empty_tank:
            self._has_reported_empty_tank = True
            self._segment = None
            self.world.event_log.log_world_event(self.env.now, "bulldozer_dry", self.name)
            self._send_report(Status.OUT_OF_FUEL)

    def _mark_destroyed(self, burning_cell: int) -> None:
        self.alive = False
        fire = self.world.wildfire.owner.item(burning_cell)
        self.world.event_log.log_world_event(self.env.now, "bulldozer_death", self.name, fire)
        self._send_report(Status.DESTROYED)
        self.world.check_completion()

    def _send_report(self, status: Status, segment: Segment | None = None) -> None:
        self.world.send_message(CrewReport(self.index, status, segment))
