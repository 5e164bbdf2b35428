"""The chronological log of a trial's events."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Event(NamedTuple):
    """A row of the events table. `time` is in hours."""

    time: float
    kind: str
    event: str
    agent: str | None
    fire: int | None
    failure_id: int | None
    cost_min: float | None
    detail: str | None = None


@dataclass
class EventLog:
    events: list[Event] = field(default_factory=list)

    def log_world_event(
        self, minute: float, event: str, agent: str | None = None, fire: int | None = None
    ) -> None:
        self.events.append(Event(minute / 60, "world", event, agent, fire, None, None))

    def log_planner_event(
        self,
        minute: float,
        kind: str,
        event: str,
        fire: int,
        failure_id: int,
        cost_min: float | None = None,
        detail: str | None = None,
    ) -> None:
        """Log a failure, an attempt or a recovery, as `kind` says."""
        self.events.append(Event(minute / 60, kind, event, "fireboss", fire, failure_id, cost_min, detail))
