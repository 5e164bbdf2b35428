"""The recoveries. Each modifies an operation, and has worked if the failure's check is then false."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from firesim.agents.clock import SimulationProcess
from firesim.agents.messages import Segment
from firesim.fireboss.faults import KEEPS_CREW
from firesim.fireboss.fireline import Envelope
from firesim.fireboss.forecast import FORECAST_METHODS
from firesim.fireboss.line_planning import plan_line, recompute_deadlines
from firesim.fireboss.planner import Operation
from firesim.fireboss.plans import sort_plans_by_caution
from firesim.fireboss.scheduler import Task

# A method takes the operation and the failure's name. One that waits or runs tasks is a SimPy generator.
type Method = Callable[[Operation, str], SimulationProcess | None]


@dataclass(frozen=True)
class Recovery:
    name: str
    meaning: str
    failures: tuple[str, ...]
    # In units of `fireboss.thinking.recover_min`.
    cost: float
    apply: Method


RECOVERIES: dict[str, Recovery] = {}


def declare_recovery(name: str, meaning: str, *, failures: str, cost: float) -> Callable[[Method], Method]:
    def register_method(method: Method) -> Method:
        RECOVERIES[name] = Recovery(name, meaning, tuple(failures.split()), cost, method)
        return method

    return register_method


@declare_recovery("wata", "wait, then try again", failures="ccv cfp ner prj ru ccp nrs", cost=0.2)
def wait_and_retry(operation: Operation, failure: str) -> SimulationProcess:
    yield operation.boss.env.timeout(operation.boss.section.wait_min)
    yield from _retry_failed_step(operation)


@declare_recovery("rv", "recompute one value", failures="ccv cfp vit", cost=0.5)
def recompute_value(operation: Operation, failure: str) -> SimulationProcess:
    yield operation.boss.field_agents.request_report(operation.fire)
    if operation.is_open and operation.line is not None:
        recompute_deadlines(operation, list(operation.line.queue)[:1])
    yield from _retry_failed_step(operation)


@declare_recovery("rav", "recompute all values", failures="ip vit ccv prj", cost=2)
def recompute_all_values(operation: Operation, failure: str) -> SimulationProcess:
    yield operation.boss.field_agents.request_report(operation.fire)
    if operation.is_open and operation.line is not None:
        _reprioritize_segments(operation)
        _extend_envelope(operation, len(operation.crew))
    yield from _retry_failed_step(operation)


@declare_recovery("sa", "substitute a similar action", failures="cfp ner prj ccp nrs", cost=1)
def substitute_action(operation: Operation, failure: str) -> SimulationProcess:
    if failure == "ccp":
        _reroute_blocked_segments(operation)
    elif failure == "nrs":
        _split_longest_segment(operation)
    else:
        _substitute_plan(operation, failure)
        yield from _retry_failed_step(operation)


@declare_recovery("spa", "substitute another projection method", failures="ner prj vit", cost=2)
def substitute_forecast_method(operation: Operation, failure: str) -> SimulationProcess:
    operation.forecast_method = (operation.forecast_method + 1) % len(FORECAST_METHODS)
    if operation.line is not None:
        _reprioritize_segments(operation)
    yield from _retry_failed_step(operation)


@declare_recovery("aab", "add another bulldozer", failures="ip ner ru", cost=1)
def add_bulldozer(operation: Operation, failure: str) -> None:
    # The check of `ner` has already counted the free bulldozers.
    bulldozer = operation.boss.acquire_bulldozer(operation, include_free=failure != "ner")
    if bulldozer is None:
        return
    operation.reserve_bulldozer(bulldozer)
    if failure == "ru":
        del operation.missing[:1]
    elif failure == "ip":
        _extend_envelope(operation, len(operation.crew) - 1)


@declare_recovery("rp", "replan the part that failed", failures="ip vit fne ru ccp", cost=4)
def replan_part(operation: Operation, failure: str) -> SimulationProcess:
    yield operation.boss.field_agents.request_report(operation.fire)
    old_line = operation.line
    if old_line is None or not operation.is_open or not operation.crew:
        return
    _reprioritize_segments(operation)
    # The segments that can be finished in time are kept, and the new part connects to them.
    finish_min = operation.now_min + old_line.remaining_m / (
        len(operation.crew) * operation.assumed_m_per_min
    )
    assigned = {
        bulldozer: segment
        for bulldozer, segment in old_line.assigned.items()
        if bulldozer not in operation.blocked and segment.deadline_min > finish_min
    }
    queued = [segment for segment in old_line.queue if segment.deadline_min > finish_min]
    line = plan_line(operation, 0.0, [*assigned.values(), *queued])
    if line is None:
        return
    ring_cells = set(line.ring.cells.tolist())
    line.queue.extend(segment for segment in queued if not ring_cells.isdisjoint(segment.list_cells()))
    line.assigned = assigned
    operation.idle.extend(bulldozer for bulldozer in old_line.assigned if bulldozer not in assigned)
    operation.blocked, operation.missing = [], []
    operation.set_line(line, whole=False)


@declare_recovery("rm", "replan the whole fire", failures="ip vit fne cfp", cost=1)
def replan_fire(operation: Operation, failure: str) -> None:
    boss = operation.boss
    operation.discard_line()
    if KEEPS_CREW not in boss.section.faults:
        boss.roster.release_reservations(operation.fire)
    elif operation.fire in boss.roster.reservations.values():
        boss.log_fault(KEEPS_CREW)
    operation.adopt_plan(boss.choose_replacement_plan(operation))


def _retry_failed_step(operation: Operation) -> SimulationProcess:
    if not operation.is_open:
        return
    if operation.plan is None:
        operation.adopt_plan(operation.boss.choose_plan(operation))
    if operation.is_unprojectable:
        operation.draft = plan_line(operation, 0.0)
        yield from operation.run_task(Task.RECOVER, operation.boss.section.thinking.plan_min / 2)
        operation.is_unprojectable = operation.draft is None
    for bulldozer in list(operation.blocked):
        _reassign_segment(operation, bulldozer, bulldozer)


def _reassign_segment(operation: Operation, blocked: int, candidate: int) -> bool:
    """Assign the segment of the bulldozer `blocked` to `candidate`. Return False if that has no route."""
    assert operation.line is not None
    segment = operation.line.assigned[blocked]
    if segment.steps and not operation.boss.roster.bulldozers[candidate].can_reach_cell(segment.steps[0][0]):
        return False
    operation.blocked.remove(blocked)
    if candidate != blocked:
        del operation.line.assigned[blocked]
        operation.idle.remove(candidate)
        operation.idle.append(blocked)
    operation.assign_segment(candidate, segment)
    return True


def _reroute_blocked_segments(operation: Operation) -> None:
    """Try each blocked segment from its other end, first with its own bulldozer and then with idle ones."""
    assert operation.line is not None
    for blocked in list(operation.blocked):
        operation.line.assigned[blocked].steps.reverse()
        any(_reassign_segment(operation, blocked, candidate) for candidate in [blocked, *operation.idle])


def _split_longest_segment(operation: Operation) -> None:
    """Queue the far half of the assigned segment with the most line remaining."""
    assert operation.line is not None
    longest = max(operation.line.assigned.values(), key=lambda segment: segment.remaining_m, default=None)
    if longest is None or len(longest.steps) < 2:
        return
    steps = deque(longest.steps.pop() for _ in range(len(longest.steps) // 2))
    length_m = sum(step_m for _, step_m in steps)
    longest.remaining_m -= length_m
    operation.line.queue.append(Segment(steps, length_m, longest.deadline_min))


def _substitute_plan(operation: Operation, failure: str) -> None:
    """Adopt the next more aggressive plan, or the most conservative one if the operation has none."""
    plans = sort_plans_by_caution([*operation.boss.section.plans, *filter(None, [operation.plan])])
    if operation.plan is None:
        operation.adopt_plan(plans[-1])
    elif operation.plan != plans[0]:
        operation.adopt_plan(plans[plans.index(operation.plan) - 1])
    if failure == "ner" and operation.plan == plans[0]:
        operation.accepts_any_crew = True


def _reprioritize_segments(operation: Operation) -> None:
    line = operation.line
    assert line is not None
    recompute_deadlines(operation, line.list_segments())
    line.queue = deque(sorted(line.queue, key=lambda segment: segment.deadline_min))


def _extend_envelope(operation: Operation, previous_crew_size: int) -> None:
    """Restart the envelope at the observed digging rate, if it then ends before the last deadline."""
    line, now_min = operation.line, operation.now_min
    assert line is not None
    remaining_m, elapsed_min = line.remaining_m, now_min - line.envelope.start_min
    if elapsed_min <= 0 or not previous_crew_size or not 0 < remaining_m < line.envelope.length_m:
        return
    m_per_min = (
        (line.envelope.length_m - remaining_m) / elapsed_min * len(operation.crew) / previous_crew_size
    )
    finish_min = now_min + remaining_m / m_per_min
    if finish_min <= max(segment.deadline_min for segment in line.list_segments()):
        line.envelope = Envelope(now_min, finish_min, remaining_m)
