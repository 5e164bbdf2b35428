"""The process of one operation: it plans, assigns segments, reviews progress and recovers from failures."""

import math
from collections.abc import Generator, Mapping
from typing import Any

import simpy

from firesim.agents.clock import SimulationProcess, quantize
from firesim.agents.observation import compute_disc_radius_m
from firesim.fireboss.decision_log import RecoveryChoice, Snapshot
from firesim.fireboss.failures import FAILURES, Checkpoint, CheckResult, Failure
from firesim.fireboss.fireline import Line
from firesim.fireboss.line_planning import plan_line
from firesim.fireboss.planner import Operation
from firesim.fireboss.recoveries import RECOVERIES
from firesim.fireboss.scheduler import Task
from firesim.world.wind import compute_turn_deg

WIND_CHANGE_WINDOW_MIN = 120

# A step of the process, which returns the failure that ended it, if any.
type Step = Generator[simpy.Event, Any, Failure | None]


def run_operation(operation: Operation) -> SimulationProcess:
    return PlanExecutor(operation).run()


class PlanExecutor:
    def __init__(self, operation: Operation) -> None:
        self.operation, self.boss, self.env = operation, operation.boss, operation.boss.env
        self.section = self.boss.section
        self._checks: dict[Checkpoint, list[Failure]] = {checkpoint: [] for checkpoint in Checkpoint}
        for failure in FAILURES.values():
            if not failure.is_optional or failure.name in self.section.extra_failures:
                self._checks[failure.checkpoint].append(failure)
        # The result of the check that last found a failure.
        self._check_result: CheckResult = False
        self._next_review_min = 0.0
        self._failure_count = 0
        # A failure that no recovery resolves is deferred, with exponential backoff.
        self._deferred_until_min: dict[str, float] = {}
        self._backoff_min = self.section.wait_min

    def run(self) -> SimulationProcess:
        operation = self.operation
        while operation.is_open:
            line = operation.line
            failure = yield from (self._make_plan() if line is None else self._execute_step(line))
            if failure is not None and operation.is_open:
                yield from self._recover_from(failure)

    def _find_failure(self, checkpoint: Checkpoint) -> Failure | None:
        # A fire that has merged with another during a task no longer has a report for the checks to read.
        if not self.operation.is_open:
            return None
        for failure in self._checks[checkpoint]:
            result = failure.check(self.operation)
            if result and self._deferred_until_min.get(failure.name, 0) <= self.env.now:
                self._check_result = result
                return failure
        return None

    def _schedule_review(self) -> None:
        self._next_review_min = self.env.now + quantize(self.section.review_every_min)

    def _make_plan(self) -> Step:
        operation = self.operation
        if operation.draft is None:
            if self._failure_count:
                yield from operation.run_task(Task.PLAN, self.section.thinking.regroup_min)
            if not operation.is_open:
                return None
            if failure := self._find_failure(Checkpoint.BEFORE_PLANNING):
                return failure
            shortfall = max(operation.count_required_bulldozers() - len(operation.crew), 0)
            for bulldozer in operation.sort_by_distance(self.boss.roster.list_free())[:shortfall]:
                operation.reserve_bulldozer(bulldozer)
            yield from self._compute_draft()
            if failure := self._find_failure(Checkpoint.AFTER_PLANNING):
                return failure
        if operation.is_open and operation.draft is not None:
            operation.set_line(operation.draft, whole=True)
            operation.draft = None
            operation.idle.extend(operation.crew)
            self._schedule_review()
            self._deferred_until_min.clear()
        return None

    def _compute_draft(self) -> SimulationProcess:
        """Compute the line from the present beliefs. It is available after the planning time."""
        operation, boss, costs = self.operation, self.boss, self.section.thinking
        fire, plan_index, interventions = operation.fire, operation.plan_count, boss.interventions
        perimeter_km = 2 * math.pi * compute_disc_radius_m(operation.report.size_ha) / 1000
        cost_min = costs.plan_min + costs.plan_min_per_km * perimeter_km
        variable = interventions.get_stage_variable("planning_time", fire, plan_index)
        noise = boss.random.draw_lognormal(costs.plan_scatter, "deliberation", fire, plan_index, variable)
        fatigue = 1 + costs.fatigue_per_h * boss.scheduler.busy_min / 60
        natural_min = cost_min * noise * fatigue / boss.scheduler.realtime_knob
        duration_min = interventions.apply_intervention(variable, natural_min)
        draft = plan_line(
            operation, cost_min, (), interventions.get_stage_variable("planned_line", fire, plan_index)
        )
        operation.plan_count += 1
        yield from boss.scheduler.run_task_for(Task.PLAN, duration_min, fire)
        operation.draft, operation.is_unprojectable = draft, draft is None

    def _execute_step(self, line: Line) -> Step:
        operation, boss = self.operation, self.boss
        if not (line.queue or line.assigned or line.is_breached):
            if contained_fires := boss.field_agents.inspect_line(operation.fire, line.ring.box):
                # The line may also contain a fire that has merged with this one since its last report.
                for other in [boss.operations[fire] for fire in contained_fires if fire in boss.operations]:
                    boss.close_operation(other, "completed" if other is operation else "merged")
                return None
            line.is_breached = True
        if failure := self._find_failure(Checkpoint.BEFORE_ASSIGNMENT):
            return failure
        until_review_min = self._next_review_min - self.env.now
        if until_review_min <= 0:
            yield from operation.run_task(Task.REVIEW, self.section.thinking.review_min)
            self._schedule_review()
            return self._find_failure(Checkpoint.REVIEW)
        if operation.idle and line.queue:
            yield from self._assign_next_segment(line)
        else:
            yield operation.timer.sleep(until_review_min)
        return None

    def _assign_next_segment(self, line: Line) -> SimulationProcess:
        operation, costs = self.operation, self.section.thinking
        bulldozer, segment = operation.idle[0], line.queue[0]
        to_start_m = operation.compute_distance_m(bulldozer, segment.steps[0][0])
        to_end_m = operation.compute_distance_m(bulldozer, segment.steps[-1][0])
        cost_min = costs.assign_min + costs.assign_min_per_km * min(to_start_m, to_end_m) / 1000
        yield from operation.run_task(Task.ASSIGN, cost_min)
        if operation.is_open and bulldozer in operation.idle:
            operation.idle.remove(bulldozer)
            line.queue.remove(segment)
            if to_end_m < to_start_m:
                segment.steps.reverse()
            operation.assign_segment(bulldozer, segment)

    def _recover_from(self, failure: Failure) -> SimulationProcess:
        """Try the applicable recoveries in turn, until the check of `failure` is false."""
        operation, boss, fire = self.operation, self.boss, self.operation.fire
        self._failure_count += 1
        applicable = tuple(
            name
            for name in boss.recoveries
            if failure.name in RECOVERIES[name].failures or name in failure.recoveries
        )
        compared = self._check_result if isinstance(self._check_result, Mapping) else {}
        choice = RecoveryChoice(len(boss.journal.choices) + 1, failure.name, applicable, compared=compared)
        boss.journal.choices.append(choice)
        boss.journal.end_interval(fire, self.env.now, failure.name)
        detail = ", ".join([f"{name}={value:.5g}" for name, value in compared.items()]) or None
        boss.event_log.log_planner_event(
            self.env.now, "failure", failure.name, fire, choice.failure_id, None, detail
        )

        for name in self._order_recoveries(choice):
            recovery, initial_cost_min = RECOVERIES[name], operation.total_cost_min
            yield from operation.run_task(Task.RECOVER, recovery.cost * self.section.thinking.recover_min)
            if operation.is_open:
                yield from recovery.apply(operation, failure.name) or ()
            if not operation.is_open:
                return
            kind = "attempt" if failure.check(operation) else "recovery"
            cost_min = operation.total_cost_min - initial_cost_min
            boss.event_log.log_planner_event(self.env.now, kind, name, fire, choice.failure_id, cost_min)
            if kind == "recovery":
                choice.method = name
                boss.journal.start_interval(self._take_snapshot(choice, name))
                self._backoff_min = self.section.wait_min
                return
        yield from self._defer_failure(failure)

    def _order_recoveries(self, choice: RecoveryChoice) -> list[str]:
        """Shuffle the applicable recoveries, apply the planner's policy, and put a forced one first."""
        boss, fire, names = self.boss, self.operation.fire, list(choice.applicable)
        if len(names) > 1:
            names.sort(
                key=lambda name: boss.random.draw_uniform(
                    "recovery_order", f"{fire}/{name}", self._failure_count
                )
            )
        ordered = boss.order_recoveries(self.operation, choice.failure, names)
        forced = boss.interventions.forced.get(f"recovery.{choice.failure_id}")
        return list(dict.fromkeys([forced, *ordered] if forced in names else ordered))

    def _defer_failure(self, failure: Failure) -> SimulationProcess:
        """Ignore `failure` for a time if there is a line to dig. Otherwise release the crew and wait."""
        operation, delay_min = self.operation, self._backoff_min
        self._backoff_min *= 2
        if operation.line is not None:
            self._deferred_until_min[failure.name] = self.env.now + quantize(delay_min)
            return
        operation.discard_line()
        self.boss.roster.release_reservations(operation.fire)
        yield self.env.timeout(delay_min)
        if operation.is_open and operation.plan is None:
            operation.adopt_plan(self.boss.choose_plan(operation))

    def _find_centre_cell(self) -> int:
        """Return the cell at the centroid of the reported fire."""
        cells, column_count = self.operation.report.burned_cells, self.boss.beliefs.landscape.shape[1]
        if not len(cells):
            return self.operation.report.origin_cell
        row_sum = int((cells // column_count).sum())
        column_sum = int(cells.sum()) - row_sum * column_count
        return round(row_sum / len(cells)) * column_count + round(column_sum / len(cells))

    def _take_snapshot(self, choice: RecoveryChoice, recovery: str) -> Snapshot:
        operation, beliefs, now_min = self.operation, self.boss.beliefs, self.env.now
        situation = operation.get_situation()
        wind, earlier_wind = beliefs.winds[-1], beliefs.get_wind_at(now_min - WIND_CHANGE_WINDOW_MIN)
        return Snapshot(
            time=now_min / 60,
            event=recovery,
            wind_speed=wind.speed_kph,
            fire_size=situation.size_ha,
            # Paper 2's active bulldozers: those that work on other fires or wait for an assignment.
            bulldozers=len(self.boss.roster.list_operational()) - len(operation.crew),
            fires=situation.fires,
            fire_distance=beliefs.landscape.compute_distance_m(self.boss.base, self._find_centre_cell())
            / 1000,
            wind_speed_change=wind.speed_kph - earlier_wind.speed_kph,
            wind_direction_change=compute_turn_deg(earlier_wind.from_deg, wind.from_deg),
            interval=0.0,
            censored=True,
            ended_by="",
            fire=operation.fire,
            failure_id=choice.failure_id,
            failure=choice.failure,
        )
