"""The fireboss's decisions: the lines drawn, the recoveries chosen, and the state at each recovery."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from firesim.fireboss.fireline import Ring


class DrawnLine(NamedTuple):
    minute: float
    fire: int
    plan: str | None
    ring: Ring
    # False if only a part was replanned.
    whole: bool


@dataclass
class RecoveryChoice:
    failure_id: int
    failure: str
    applicable: tuple[str, ...]
    # The recovery that worked, if any did.
    method: str | None = None
    # The numbers that the failure's check compared, by name.
    compared: Mapping[str, float] = field(default_factory=dict, compare=False)


class ReplanChoice(NamedTuple):
    """The plan that `rm` adopted, and the one that it would have adopted without `blind_replan`."""

    plan: str | None
    plan_without_fault: str | None


class Snapshot(NamedTuple):
    """A row of the snapshots table."""

    time: float
    event: str
    wind_speed: float
    fire_size: float
    bulldozers: int
    fires: int
    fire_distance: float
    wind_speed_change: float
    wind_direction_change: float
    interval: float
    censored: bool
    ended_by: str
    fire: int
    failure_id: int
    failure: str


@dataclass
class DecisionLog:
    lines: list[DrawnLine] = field(default_factory=list)
    choices: list[RecoveryChoice] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)
    replans: list[ReplanChoice] = field(default_factory=list)
    # When each fault first changed a decision. Without a fault that is absent, the trial would be identical.
    fault_minutes: dict[str, float] = field(default_factory=dict)
    # For each fire, the index of the snapshot whose interval has not ended.
    _open_intervals: dict[int, int] = field(default_factory=dict)

    def start_interval(self, snapshot: Snapshot) -> None:
        self._open_intervals[snapshot.fire] = len(self.snapshots)
        self.snapshots.append(snapshot)

    def end_interval(self, fire: int, minute: float, ended_by: str, censored: bool = False) -> None:
        if (index := self._open_intervals.pop(fire, None)) is not None:
            snapshot = self.snapshots[index]
            interval_h = minute / 60 - snapshot.time
            self.snapshots[index] = snapshot._replace(
                interval=interval_h, censored=censored, ended_by=ended_by
            )

    def censor_open_intervals(self, minute: float) -> None:
        for fire in list(self._open_intervals):
            self.end_interval(fire, minute, "trial_end", censored=True)
