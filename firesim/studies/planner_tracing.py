"""Trials that record the planner state that each check reads and each recovery writes, or undo a recovery.

The registered checks and recoveries are wrapped only while these trials run, so ordinary trials cost nothing.
"""

import copy
import inspect
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from analysis.dependencies.recovery_analysis import Structure
from firesim.fireboss.failures import FAILURES, Check, CheckResult
from firesim.fireboss.planner import Operation
from firesim.fireboss.recoveries import RECOVERIES, Method
from firesim.interventions import StopTrial
from firesim.parallel.interrupts import reraise_fatal_cause
from firesim.scenario.schema import Scenario
from firesim.trial import Trial, run_trial

# Other processes run while a recovery waits. What changes in this share of its waits is attributed to it.
MIN_WAIT_CHANGE_SHARE = 0.5
TIME = "time"
CONTAINER_TYPES = (list, deque, set, dict, tuple)
SCALAR_TYPES = (str, int, float, type(None))

# For each (object's id, attribute): the state's name, the object, and a shallow copy of the value.
type StateCopy = dict[tuple[int, str], tuple[str, Any, Any]]


class Application(NamedTuple):
    """One application of a recovery in a traced trial, and the state that it changed."""

    seed: int
    failure_id: int
    failure: str
    recovery: str
    written: frozenset[str]
    changed_while_waiting: frozenset[str]
    has_worked: bool = False
    next_failure: str | None = None


@dataclass
class PlannerTrace:
    """The state that each failure's check read, and every application of a recovery."""

    reads: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    applications: list[Application] = field(default_factory=list)

    @classmethod
    def from_traces(cls, traces: Iterable[PlannerTrace]) -> Self:
        """Merge the traces of several trials."""
        merged = cls()
        for trace in traces:
            merged.applications += trace.applications
            for name, states in trace.reads.items():
                merged.reads[name] |= states
        return merged

    def to_structure(self) -> Structure:
        """Return the structure that `analyse_recovery` takes. It omits the state that no recovery changes."""
        changes = {}
        for name in dict.fromkeys(each.recovery for each in self.applications):
            own = [each for each in self.applications if each.recovery == name]
            counts = Counter(state for each in own for state in each.changed_while_waiting)
            frequent = {state for state, count in counts.items() if count >= MIN_WAIT_CHANGE_SHARE * len(own)}
            changes[name] = frequent.union(*(each.written for each in own))
        mutable = set().union(*changes.values())
        return {
            "recoveries": {
                name: {"changes": sorted(states), "examine": _locate_source(RECOVERIES[name].apply)}
                for name, states in changes.items()
            },
            "failures": {
                name: {"checks": sorted(states & mutable), "examine": _locate_source(FAILURES[name].check)}
                for name, states in sorted(self.reads.items())
            },
        }


class Twin(NamedTuple):
    """The trial of `application` with the state `undone` restored, or with all of it if that is empty."""

    application: Application
    undone: tuple[str, ...]


def trace_trial(scenario: Scenario, seed: int) -> tuple[Trial, PlannerTrace]:
    """Run a trial, recording what its checks read and its recoveries write. This changes no result."""
    reads: dict[str, set[str]] = defaultdict(set)
    applications = []

    def trace_check(name: str, check: Check, operation: Operation) -> CheckResult:
        result = check(operation)
        # Recording is slow, so it covers a check's first run and those that find a failure.
        if result or name not in reads:
            with _record_reads(operation, reads[name]):
                check(operation)
        return result

    def trace_recovery(name: str, apply: Method, operation: Operation, failure: str) -> Generator[Any, Any]:
        failure_id, start_min = _get_failure_id(operation), operation.now_min
        initial_state = _copy_state(operation)
        written: set[str] = set()
        yield from _run_steps(
            apply, operation, failure, lambda changes: written.update(c[0] for c in changes.values())
        )
        changed = {state for state, _, _ in _find_changes(initial_state).values()}
        changed |= {TIME} if operation.now_min > start_min else set()
        applications.append(
            Application(seed, failure_id, failure, name, frozenset(written), frozenset(changed - written))
        )

    with _wrap_planner(trace_check, trace_recovery):
        trial = run_trial(scenario, seed)
    choices = {choice.failure_id: choice for choice in trial.choices}
    applications = [
        each._replace(
            has_worked=choices[each.failure_id].method == each.recovery,
            next_failure=_get_next_failure(trial.event_rows, each.failure_id),
        )
        for each in applications
    ]
    return trial, PlannerTrace(reads, applications)


def run_twin(scenario: Scenario, twin: Twin) -> str | bool | None:
    """Return the twin's next failure, None if it has none, or False if it raised an error."""
    application, undone = twin
    if undone and application.written.isdisjoint(undone):
        return application.next_failure

    def check_or_stop(_: str, check: Check, operation: Operation) -> CheckResult:
        # The rest of the trial is not needed once a failure has followed the successful recovery.
        choices, events = operation.boss.journal.choices, operation.boss.event_log.events
        is_recovered = len(choices) > application.failure_id and choices[application.failure_id - 1].method
        if is_recovered and _get_next_failure(events, application.failure_id):
            raise StopTrial
        return check(operation)

    def restore_state(changes: StateCopy) -> None:
        for (_, attribute), (state, owner, value) in changes.items():
            if state in undone:
                setattr(owner, attribute, value)

    def undo_recovery(name: str, apply: Method, operation: Operation, failure: str) -> Any:
        if (name, _get_failure_id(operation)) != (application.recovery, application.failure_id):
            return apply(operation, failure)
        return _run_steps(apply, operation, failure, restore_state) if undone else None

    try:
        with _wrap_planner(check_or_stop, undo_recovery):
            return _get_next_failure(run_trial(scenario, application.seed).event_rows, application.failure_id)
    except Exception as error:
        reraise_fatal_cause(error)
        return False


def _get_failure_id(operation: Operation) -> int:
    """Return the id of the failure from which `operation` is recovering."""
    events = reversed(operation.boss.event_log.events)
    return next(
        event.failure_id or 0 for event in events if (event.kind, event.fire) == ("failure", operation.fire)
    )


def _get_next_failure(events: Sequence[Any], failure_id: int) -> str | None:
    """Return the first failure, on any fire, after the last event that belongs to `failure_id`."""
    next_failure = None
    for event in reversed(events):
        if event.failure_id == failure_id:
            break
        if event.kind == "failure":
            next_failure = event.event
    return next_failure


@contextmanager
def _wrap_planner(
    wrap_check: Callable[..., CheckResult], wrap_recovery: Callable[..., Any]
) -> Iterator[None]:
    """Route every check and recovery through a wrapper, which gets its name and the original first."""
    failures, recoveries = dict(FAILURES), dict(RECOVERIES)
    try:
        for name, failure in failures.items():
            FAILURES[name] = replace(failure, check=partial(wrap_check, name, failure.check))
        for name, recovery in recoveries.items():
            RECOVERIES[name] = replace(recovery, apply=partial(wrap_recovery, name, recovery.apply))
        yield
    finally:
        FAILURES.update(failures)
        RECOVERIES.update(recoveries)


def _run_steps(
    apply: Method, operation: Operation, failure: str, handle_changes: Callable[[StateCopy], None]
) -> Generator[Any, Any]:
    """Run a recovery, passing the former values of what its own code changed between any two waits."""
    state, value = _copy_state(operation), None
    steps = apply(operation, failure)
    while steps is not None:
        try:
            event = steps.send(value)
        except StopIteration:
            break
        handle_changes(_find_changes(state))
        value = yield event
        state = _copy_state(operation)
    handle_changes(_find_changes(state))


def _list_stateful_objects(operation: Operation) -> list[tuple[str, Any]]:
    boss, line = operation.boss, operation.line
    objects = [("operation", operation), ("boss", boss), ("roster", boss.roster), ("beliefs", boss.beliefs)]
    if line is not None:
        objects += [
            ("line", line),
            ("envelope", line.envelope),
            *(("segment", each) for each in line.list_segments()),
        ]
    return objects


def _list_attributes(owner: Any) -> Iterable[str]:
    return vars(owner) if hasattr(owner, "__dict__") else owner.__slots__


def _copy_state(operation: Operation) -> StateCopy:
    return {
        (id(owner), attribute): (
            f"{label}.{attribute}",
            owner,
            copy.copy(value) if type(value) in CONTAINER_TYPES else value,
        )
        for label, owner in _list_stateful_objects(operation)
        for attribute in _list_attributes(owner)
        for value in [getattr(owner, attribute)]
    }


def _find_changes(state: StateCopy) -> StateCopy:
    return {
        key: entry for key, entry in state.items() if not _is_unchanged(entry[2], getattr(entry[1], key[1]))
    }


def _is_unchanged(old: Any, new: Any) -> bool:
    """Compare scalars by value, containers by their items, and all other objects by identity."""
    if old is new:
        return True
    if isinstance(old, (*SCALAR_TYPES, set)):
        return isinstance(new, (*SCALAR_TYPES, set)) and old == new
    if type(old) is not type(new) or not isinstance(old, CONTAINER_TYPES) or len(old) != len(new):
        return False
    if isinstance(old, dict):
        return all(key in new and _is_unchanged(item, new[key]) for key, item in old.items())
    return all(map(_is_unchanged, old, new, strict=True))


@contextmanager
def _record_reads(operation: Operation, reads: set[str]) -> Iterator[None]:
    """Add to `reads` each attribute that is read in the block, by swapping the objects' classes."""
    objects: list[tuple[str, Any, Any]] = [
        (label, owner, type(owner)) for label, owner in _list_stateful_objects(operation)
    ]
    recorders = [_build_recording_class(label, original) for label, _, original in objects]
    try:
        for (_, owner, _), recorder in zip(objects, recorders, strict=True):
            recorder.recorded_reads, owner.__class__ = reads, recorder
        yield
    finally:
        for _, owner, original in objects:
            owner.__class__ = original


@cache
def _build_recording_class(label: str, original: Any) -> Any:
    def record_read(self: Any, attribute: str) -> Any:
        recorder.recorded_reads.add(TIME if attribute == "now_min" else f"{label}.{attribute}")
        return original.__getattribute__(self, attribute)

    recorder: Any = type(original.__name__, (original,), {"__slots__": (), "__getattribute__": record_read})
    return recorder


def _locate_source(function: Any) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_qualname} in {Path(code.co_filename).name}, line {code.co_firstlineno}" if code else ""
