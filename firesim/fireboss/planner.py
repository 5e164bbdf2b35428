"""The fireboss, which handles messages and allocates bulldozers, and its operation against each fire."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from analysis.errors import InputError
from firesim.agents.bulldozer import Bulldozer
from firesim.agents.clock import InterruptibleTimer, SimulationProcess
from firesim.agents.field_agents import FieldAgents
from firesim.agents.messages import CrewReport, FireHandover, FireReport, Message, Segment, Status
from firesim.agents.world_state import WorldState
from firesim.fireboss.decision_log import DecisionLog, DrawnLine, ReplanChoice
from firesim.fireboss.faults import BLIND_REPLAN, IGNORES_FUEL, STALE_WIND
from firesim.fireboss.fireline import Line
from firesim.fireboss.forecast import FORECAST_METHODS, Beliefs, Forecast
from firesim.fireboss.plans import (
    PLANS,
    Situation,
    choose_affordable_plan,
    compute_crew_size,
    find_applicable_plans,
    sort_plans_by_caution,
)
from firesim.fireboss.scheduler import Task, TaskScheduler
from firesim.scenario.planner_settings import PlanSection
from firesim.world.routing import compute_travel_min


class Roster:
    """The status of each bulldozer, by its index."""

    def __init__(self, bulldozers: list[Bulldozer]) -> None:
        self.bulldozers = bulldozers
        # The fire for which each bulldozer is reserved.
        self.reservations: dict[int, int] = {}
        self.out_of_fuel: set[int] = set()
        self.destroyed: set[int] = set()

    @property
    def fleet_size(self) -> int:
        return len(self.bulldozers) - len(self.destroyed)

    def list_operational(self) -> list[int]:
        unusable = self.out_of_fuel | self.destroyed
        return [index for index in range(len(self.bulldozers)) if index not in unusable]

    def list_free(self) -> list[int]:
        return [index for index in self.list_operational() if index not in self.reservations]

    def release_reservations(self, fire: int) -> None:
        self.reservations = {index: other for index, other in self.reservations.items() if other != fire}


class Fireboss:
    """The planner. It opens an operation for each reported fire. docs/plugins.md says how to subclass it."""

    def __init__(
        self,
        world: WorldState,
        field_agents: FieldAgents,
        run_operation: Callable[[Operation], SimulationProcess],
    ) -> None:
        # It keeps no reference to the world, so it cannot read the true fire.
        self.env, self.scenario, self.base = world.env, world.scenario, world.base
        self.event_log, self.random, self.interventions = world.event_log, world.random, world.interventions
        self._start_process, self._run_operation = world.start_process, run_operation
        self.field_agents, self.section = field_agents, world.scenario.fireboss
        self.beliefs = Beliefs(world.landscape, world.moisture_pct, world.winds[:1], world.line_cells)
        self.recoveries = tuple(dict.fromkeys(self.section.recoveries))
        self.scheduler = TaskScheduler(self.env, world.factors["realtime_knob"])
        self.roster = Roster(field_agents.bulldozers)
        self.journal = DecisionLog()
        self.operations: dict[int, Operation] = {}
        self._first_plan: str = world.factors["first_plan"]
        if world.factors.get("conservative_plan"):
            self._first_plan = sort_plans_by_caution(self.section.plans)[-1]

    def handle_message(self, message: Message) -> None:
        if isinstance(message, CrewReport):
            self._handle_crew_report(message)
        elif isinstance(message, FireReport):
            self._handle_fire_report(message)
        elif isinstance(message, FireHandover):
            if message.fire in self.operations:
                self.close_operation(self.operations[message.fire], "handover")
        else:
            self.beliefs.winds.append(message)

    def close_operation(self, operation: Operation, ended_by: str) -> None:
        """Release the operation's bulldozers, which return to the base if no other operation is open."""
        operation.is_open = False
        operation.timer.wake()
        del self.operations[operation.fire]
        self.journal.end_interval(operation.fire, self.env.now, ended_by)
        self.roster.release_reservations(operation.fire)
        for bulldozer in self.roster.bulldozers:
            if bulldozer.index not in self.roster.reservations:
                bulldozer.assign_segment(None, is_homebound=not self.operations)

    def run_operation(self, operation: Operation) -> SimulationProcess:
        """Return the process that fights one fire: it plans, assigns, reviews and recovers."""
        return self._run_operation(operation)

    def choose_plan(self, operation: Operation) -> str | None:
        """Return the plan for a new fire, or for one that has none. Return None if no plan applies."""
        return self._apply_plan_policy(self.section.plan_choice, operation)

    def choose_replacement_plan(self, operation: Operation) -> str | None:
        """Return the plan that the recovery `rm` adopts."""
        plan = sound_plan = self._apply_plan_policy(self.section.replan_choice, operation)
        if BLIND_REPLAN in self.section.faults:
            plan = _choose_blind_plan(operation)
        if plan != sound_plan:
            self.log_fault(BLIND_REPLAN)
        self.journal.replans.append(ReplanChoice(plan, sound_plan))
        return plan

    def order_recoveries(self, operation: Operation, failure: str, recoveries: list[str]) -> list[str]:
        """Return the recoveries to try on `failure`, in order, given the applicable ones in random order."""
        policy = self.section.recovery_order
        ordered = list(RECOVERY_POLICIES[policy](operation, failure, list(recoveries)))
        if unknown := [name for name in ordered if name not in recoveries]:
            raise InputError(
                f"the recovery policy {policy!r} must return names from {recoveries}, got {unknown[0]!r:.80}"
            )
        return ordered

    def log_fault(self, fault: str) -> None:
        """Record that `fault` has just changed a decision."""
        self.journal.fault_minutes.setdefault(fault, self.env.now)

    def list_unassigned_bulldozers(self) -> list[int]:
        """Return the operational bulldozers that are in no crew, whether or not they are reserved."""
        in_crews = {index for operation in self.operations.values() for index in operation.crew}
        return [index for index in self.roster.list_operational() if index not in in_crews]

    def acquire_bulldozer(self, operation: Operation, include_free: bool) -> int | None:
        """Return a free bulldozer, else a reserved one that is in no crew, else one of the largest crew."""
        roster = self.roster
        orphaned = [index for index in self.list_unassigned_bulldozers() if index in roster.reservations]
        if unused := (roster.list_free() if include_free else []) or orphaned:
            return operation.sort_by_distance(unused)[0]
        donor = max(self.operations.values(), key=lambda other: len(other.crew))
        if len(donor.crew) <= len(operation.crew) + 1:
            return None
        index = operation.sort_by_distance(donor.crew)[0]
        donor.remove_bulldozer(index)
        roster.bulldozers[index].assign_segment(None)
        return index

    def _apply_plan_policy(self, policy: str, operation: Operation) -> str | None:
        plans = list(find_applicable_plans(self.scenario, operation.get_situation()))
        plan = PLAN_POLICIES[policy](operation, plans)
        if plan is not None and plan not in PLANS:
            raise InputError(
                f"the plan policy {policy!r} must return a plan such as {plans} or None, got {plan!r:.80}"
            )
        return plan

    def _handle_fire_report(self, report: FireReport) -> None:
        if report.requested_fire != report.fire and report.requested_fire in self.operations:
            self.event_log.log_world_event(self.env.now, "fires_merged", fire=report.fire)
            self.close_operation(self.operations[report.requested_fire], "merged")
        self.beliefs.add_report(report)
        if report.fire not in self.operations:
            operation = self.operations[report.fire] = Operation(self, report.fire)
            uses_first_plan = report.fire == 0 or self.section.reuses_first_plan
            operation.adopt_plan(self._first_plan if uses_first_plan else self.choose_plan(operation))
            self._start_process(self.run_operation(operation))

    def _handle_crew_report(self, report: CrewReport) -> None:
        index, status, _ = report
        if status is Status.DESTROYED:
            self.roster.destroyed.add(index)
        elif status is Status.OUT_OF_FUEL:
            self.roster.out_of_fuel.add(index)
        elif status is Status.REFUELLED:
            self.roster.out_of_fuel.discard(index)
        ignores_fuel = IGNORES_FUEL in self.section.faults
        if ignores_fuel and status in (Status.LOW_ON_FUEL, Status.OUT_OF_FUEL):
            self.log_fault(IGNORES_FUEL)
        if status is (Status.OUT_OF_FUEL if ignores_fuel else Status.LOW_ON_FUEL):
            self._start_process(self._dispatch_fuel_truck(index))
        if (fire := self.roster.reservations.get(index)) is not None:
            self.operations[fire].handle_crew_report(report)

    def _dispatch_fuel_truck(self, index: int) -> SimulationProcess:
        yield from self.scheduler.run_task(Task.ASSIGN, self.section.thinking.assign_min, None)
        self.field_agents.depot.request_fuel(self.roster.bulldozers[index])


class Operation:
    """The fireboss's state for one fire. Failure checks read it, and recoveries modify it.

    Bulldozers are identified by their indices. docs/plugins.md documents the attributes.
    """

    terms: PlanSection

    def __init__(self, boss: Fireboss, fire: int) -> None:
        self.boss, self.fire = boss, fire
        self.timer = InterruptibleTimer(boss.env)
        self.is_open = True
        self.plan: str | None = None
        # An index into FORECAST_METHODS.
        self.forecast_method = 0
        # A line is a draft from when it is computed until its segments can be assigned.
        self.line: Line | None = None
        self.draft: Line | None = None
        self.is_unprojectable = False
        self.crew: list[int] = []
        # Whether the plan goes ahead with however many bulldozers are available.
        self.accepts_any_crew = False
        # Those of the crew that wait for a segment.
        self.idle: deque[int] = deque()
        # Those that have left the crew because they are destroyed, out of fuel or reassigned.
        self.missing: list[int] = []
        # Those that found no route to their segment.
        self.blocked: list[int] = []
        self.plan_draw_count = 0
        # The number of whole plans that have been computed, and so the index of the next.
        self.plan_count = 0
        self.total_cost_min = 0.0

    @property
    def now_min(self) -> float:
        return self.boss.env.now

    @property
    def report(self) -> FireReport:
        """The latest report of this fire."""
        return self.boss.beliefs.reports[self.fire]

    @property
    def assumed_m_per_min(self) -> float:
        """The digging rate that the plan expects of one bulldozer."""
        return self.boss.scenario.bulldozers.dig_m_per_h / 60 * self.terms.assumed_digging

    def run_task(self, task: Task, cost_min: float) -> SimulationProcess:
        """Occupy the fireboss for `cost_min / realtime_knob` minutes, and add to `total_cost_min`."""
        self.total_cost_min += cost_min
        return self.boss.scheduler.run_task(task, cost_min, self.fire)

    def get_situation(self) -> Situation:
        boss = self.boss
        wind_kph = boss.beliefs.winds[-1].speed_kph
        return Situation(wind_kph, self.report.size_ha, max(len(boss.operations), 1), boss.roster.fleet_size)

    def adopt_plan(self, plan: str | None) -> None:
        self.plan, self.accepts_any_crew = plan, False
        if plan is not None:
            self.terms = PLANS[plan].get_terms(self.boss.scenario, self.get_situation())

    def compute_forecast(self) -> Forecast:
        beliefs = self.boss.beliefs
        forecast = FORECAST_METHODS[self.forecast_method](beliefs, self.fire, self.now_min)
        if STALE_WIND in self.boss.section.faults:
            first_wind = beliefs.get_wind_at(beliefs.first_reports[self.fire].observed_min)
            if first_wind[1:] != forecast[:2]:
                self.boss.log_fault(STALE_WIND)
            return Forecast(*first_wind[1:], forecast.rate_factor)
        return forecast

    def count_required_bulldozers(self) -> int:
        if self.accepts_any_crew:
            return max(self.count_available_bulldozers(), 1)
        boss, forecast = self.boss, self.compute_forecast()
        head_m_per_min = (
            boss.beliefs.compute_head_rate_m_per_min(self.fire, forecast.wind_kph) * forecast.rate_factor
        )
        crew_size = compute_crew_size(boss.scenario, self.terms, self.report.size_ha, head_m_per_min)
        return max(min(crew_size, boss.roster.fleet_size), 1)

    def count_available_bulldozers(self) -> int:
        return len(self.crew) + len(self.boss.roster.list_free())

    def compute_distance_m(self, bulldozer: int, cell: int) -> float:
        boss = self.boss
        return boss.beliefs.landscape.compute_distance_m(boss.roster.bulldozers[bulldozer].cell, cell)

    def estimate_travel_min(self, bulldozer: int, cell: int) -> float:
        """Return the time to drive to `cell` in a straight line."""
        return compute_travel_min(
            self.compute_distance_m(bulldozer, cell), self.boss.scenario.bulldozers.drive_kph
        )

    def sort_by_distance(self, bulldozers: list[int]) -> list[int]:
        """Sort by distance from the fire's origin. Ties keep their order."""
        origin = self.report.origin_cell
        return sorted(bulldozers, key=lambda bulldozer: self.compute_distance_m(bulldozer, origin))

    def add_bulldozer(self, bulldozer: int) -> None:
        """Reserve `bulldozer` and add it to the crew. It must be operational, and in no crew."""
        if bulldozer not in (available := self.boss.list_unassigned_bulldozers()):
            raise InputError(
                f"add_bulldozer needs an operational bulldozer that is in no crew, now one of {available}, "
                f"got {bulldozer!r:.80}"
            )
        self.reserve_bulldozer(bulldozer)

    def reserve_bulldozer(self, bulldozer: int) -> None:
        """Do the same without the check, for the planner's own steps."""
        self.boss.roster.reservations[bulldozer] = self.fire
        self.crew.append(bulldozer)
        if self.line is not None:
            self.idle.append(bulldozer)

    def remove_bulldozer(self, bulldozer: int) -> None:
        """Move `bulldozer` from the crew to `missing`, and requeue its segment."""
        self.crew.remove(bulldozer)
        self.missing.append(bulldozer)
        for group in (self.idle, self.blocked):
            if bulldozer in group:
                group.remove(bulldozer)
        if self.line is not None and (segment := self.line.assigned.pop(bulldozer, None)) and segment.steps:
            self.line.queue.appendleft(segment)
        self.timer.wake()

    def set_line(self, line: Line, whole: bool) -> None:
        """Make `line` the one being dug, and log it as a whole plan or as a partial replan."""
        self.line = line
        self.boss.journal.lines.append(DrawnLine(self.now_min, self.fire, self.plan, line.ring, whole))

    def discard_line(self) -> None:
        """Drop the line and the crew. The bulldozers stay reserved, and finish their present segments."""
        self.line = self.draft = None
        self.is_unprojectable = False
        self.crew, self.missing, self.blocked = [], [], []
        self.idle.clear()

    def assign_segment(self, bulldozer: int, segment: Segment) -> None:
        assert self.line is not None
        self.line.assigned[bulldozer] = segment
        self.boss.roster.bulldozers[bulldozer].assign_segment(segment)

    def handle_crew_report(self, report: CrewReport) -> None:
        bulldozer, status, segment = report
        if status in (Status.OUT_OF_FUEL, Status.DESTROYED):
            if bulldozer in self.crew:
                self.remove_bulldozer(bulldozer)
        elif status is Status.REFUELLED:
            if bulldozer in self.missing:
                self.missing.remove(bulldozer)
                self.reserve_bulldozer(bulldozer)
        elif self.line is not None and segment is not None and self.line.assigned.get(bulldozer) is segment:
            if status is Status.NO_ROUTE:
                self.blocked.append(bulldozer)
            else:
                del self.line.assigned[bulldozer]
                self.idle.append(bulldozer)
            if status is Status.DRIVEN_OFF:
                segment.deadline_min = self.now_min
                self.line.queue.appendleft(segment)
        self.timer.wake()


def choose_random_plan(operation: Operation, plans: list[str]) -> str | None:
    """Draw one of `plans` uniformly."""
    operation.plan_draw_count += 1
    quantile = operation.boss.random.draw_uniform("plan_choice", operation.fire, operation.plan_draw_count)
    return plans[int(quantile * len(plans))] if plans else None


def choose_informed_plan(operation: Operation, plans: list[str]) -> str | None:
    """Paper 2's repair: allow for the fire's size, and take no more than an equal share of the fleet."""
    situation = operation.get_situation()
    share = len(operation.boss.roster.list_operational()) // situation.fires
    return _choose_staffable_plan(operation, situation, min(share, operation.count_available_bulldozers()))


def _choose_blind_plan(operation: Operation) -> str | None:
    """Paper 2's `rm`: consider only the available bulldozers and the wind."""
    situation = replace(operation.get_situation(), fires=1, size_ha=0.0)
    return _choose_staffable_plan(operation, situation, operation.count_available_bulldozers())


def _choose_staffable_plan(operation: Operation, situation: Situation, bulldozer_count: int) -> str | None:
    scenario = operation.boss.scenario
    head_m_per_min = operation.boss.beliefs.compute_head_rate_m_per_min(operation.fire, situation.wind_kph)
    plans = find_applicable_plans(scenario, situation)
    return choose_affordable_plan(scenario, plans, bulldozer_count, situation.size_ha, head_m_per_min)


# A plan policy gets the applicable plans from aggressive to conservative, and returns one or None.
type PlanPolicy = Callable[[Operation, list[str]], str | None]
# A recovery policy gets a failure's name and the applicable recoveries, shuffled, and returns those to try.
type RecoveryPolicy = Callable[[Operation, str, list[str]], Iterable[str]]

PLAN_POLICIES: dict[str, PlanPolicy] = {"random": choose_random_plan, "informed": choose_informed_plan}
RECOVERY_POLICIES: dict[str, RecoveryPolicy] = {"random": lambda operation, failure, recoveries: recoveries}
PLANNERS: dict[str, type[Fireboss]] = {"phoenix": Fireboss}
