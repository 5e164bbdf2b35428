"""The plan failures. Each is a check on the fireboss's beliefs, and is declared once, here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

from firesim.agents.clock import quantize
from firesim.fireboss.planner import Operation

# A false value if all is well. Otherwise True, or the numbers that the check compared, by name.
type CheckResult = bool | Mapping[str, float]
type Check = Callable[[Operation], CheckResult]


class Checkpoint(StrEnum):
    """The steps of an operation at which failures are checked."""

    BEFORE_PLANNING = auto()
    AFTER_PLANNING = auto()
    BEFORE_ASSIGNMENT = auto()
    REVIEW = auto()


@dataclass(frozen=True)
class Failure:
    name: str
    meaning: str
    checkpoint: Checkpoint
    check: Check
    # A plug-in's check runs only in scenarios that list it, and may name existing recoveries that apply.
    is_optional: bool = False
    recoveries: tuple[str, ...] = ()


# At each checkpoint the checks run in the order of declaration.
FAILURES: dict[str, Failure] = {}


def declare_failure(name: str, meaning: str, checkpoint: Checkpoint) -> Callable[[Check], Check]:
    def register_check(check: Check) -> Check:
        FAILURES[name] = Failure(name, meaning, checkpoint, check)
        return check

    return register_check


@declare_failure("ccv", "a plan cannot be computed from a stale report", Checkpoint.BEFORE_PLANNING)
def is_report_stale(operation: Operation) -> CheckResult:
    age_min, limit_min = (
        operation.now_min - operation.report.observed_min,
        operation.boss.section.stale_after_min,
    )
    return age_min > limit_min and {"report_age_min": age_min, "limit_min": limit_min}


@declare_failure("cfp", "no plan applies", Checkpoint.BEFORE_PLANNING)
def lacks_plan(operation: Operation) -> CheckResult:
    if operation.plan is not None:
        return False
    return {"wind_kph": operation.boss.beliefs.winds[-1].speed_kph, "size_ha": operation.report.size_ha}


@declare_failure("ner", "the chosen plan needs more bulldozers than are free", Checkpoint.BEFORE_PLANNING)
def lacks_bulldozers(operation: Operation) -> CheckResult:
    if operation.plan is None:
        return False
    required, available = operation.count_required_bulldozers(), operation.count_available_bulldozers()
    return required > available and {"required": required, "available": available}


@declare_failure(
    "prj", "the fire cannot be projected: it outgrows the longest line, or the map", Checkpoint.AFTER_PLANNING
)
def is_unprojectable(operation: Operation) -> CheckResult:
    limit_km = operation.boss.section.longest_line_km
    return operation.is_unprojectable and {"size_ha": operation.report.size_ha, "longest_line_km": limit_km}


@declare_failure(
    "ru", "a bulldozer that the plan counted on is destroyed, dry or taken", Checkpoint.BEFORE_ASSIGNMENT
)
def has_missing_bulldozer(operation: Operation) -> CheckResult:
    return operation.line is not None and bool(operation.missing) and {"missing": len(operation.missing)}


@declare_failure("ccp", "no route avoids fire and water", Checkpoint.BEFORE_ASSIGNMENT)
def has_blocked_bulldozer(operation: Operation) -> CheckResult:
    return bool(operation.blocked) and {"blocked": len(operation.blocked)}


@declare_failure("fne", "the line is finished but the fire is not enclosed", Checkpoint.BEFORE_ASSIGNMENT)
def is_line_breached(operation: Operation) -> CheckResult:
    return (
        operation.line is not None
        and operation.line.is_breached
        and {"remaining_m": operation.line.remaining_m}
    )


@declare_failure("vit", "a segment cannot be done before the fire arrives", Checkpoint.BEFORE_ASSIGNMENT)
def will_miss_deadline(operation: Operation) -> CheckResult:
    if operation.line is None or not operation.idle or not operation.line.queue:
        return False
    segment = operation.line.queue[0]
    travel_min = operation.estimate_travel_min(operation.idle[0], segment.steps[0][0])
    finish_min = operation.now_min + travel_min + segment.remaining_m / operation.assumed_m_per_min
    return finish_min > segment.deadline_min and {
        "finish_min": finish_min,
        "deadline_min": segment.deadline_min,
    }


@declare_failure(
    "nrs",
    "a bulldozer is idle and no segment is left, while another has far to go",
    Checkpoint.BEFORE_ASSIGNMENT,
)
def is_work_unbalanced(operation: Operation) -> CheckResult:
    line = operation.line
    if line is None or line.queue or not operation.idle:
        return False
    longest_m = max([segment.remaining_m for segment in line.assigned.values()], default=0.0)
    idle_min, limit_min = longest_m / operation.assumed_m_per_min, operation.boss.section.idle_limit_min
    return quantize(idle_min - limit_min) > 0 and {"idle_min": idle_min, "limit_min": limit_min}


@declare_failure("ip", "progress is behind the envelope", Checkpoint.REVIEW)
def is_behind_envelope(operation: Operation) -> CheckResult:
    line = operation.line
    if line is None or line.is_breached:
        return False
    lag, slack = (
        line.envelope.compute_lag(operation.now_min, line.remaining_m),
        operation.terms.envelope_slack,
    )
    return lag > slack and {"lag": lag, "slack": slack}
