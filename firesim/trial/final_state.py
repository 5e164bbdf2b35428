"""The state of a trial's world at its end, and the outcomes that are measured on it."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from firesim.agents.field_agents import FieldAgents
from firesim.agents.world_state import WorldState
from firesim.fireboss.planner import Fireboss


class FinalState:
    """The whole world of a finished trial. docs/plugins.md documents the attributes."""

    def __init__(self, world: WorldState, field_agents: FieldAgents, boss: Fireboss) -> None:
        self.world, self.field_agents, self.boss = world, field_agents, boss
        self.scenario, self.events = world.scenario, world.event_log.events
        self.seed, self.do = world.random.seed, world.interventions.forced
        # The settled value of each forceable variable that the trial reached.
        self.variables = world.interventions.values
        self.end_min: float = world.env.now
        self.success = world.all_contained and not world.handed_over
        self.first_sighting_min = min(
            field_agents.observations.first_sighting_min.values(), default=self.end_min
        )
        # The number of events of each (kind, event).
        self.counts = Counter([(event.kind, event.event) for event in self.events])

    def __repr__(self) -> str:
        outcome = "success" if self.success else "failure"
        return (
            f"<FinalState of {self.scenario.name}, seed {self.seed}: {outcome} at {self.end_min / 60:.1f} h>"
        )

    def compute_hours_since_sighting(self, minute: float) -> float:
        """Return the hours from the first sighting to `minute`, or the time limit if the trial failed."""
        return (minute - self.first_sighting_min) / 60 if self.success else self.scenario.time_limit_h

    def count_events(self, kind: str) -> int:
        return sum([count for (event_kind, _), count in self.counts.items() if event_kind == kind])

    @cached_property
    def thinking_min(self) -> float:
        scheduler = self.boss.scheduler
        unfinished_min = max(scheduler.task_log[-1].end_min - self.end_min, 0) if scheduler.task_log else 0
        return scheduler.busy_min - unfinished_min

    @cached_property
    def activity_min(self) -> dict[str, float]:
        """The minutes that all bulldozers together spent on each activity."""
        totals = dict.fromkeys(("dig", "drive", "retreat", "return"), 0.0)
        for bulldozer in self.field_agents.bulldozers:
            for start_min, end_min, activity, _ in bulldozer.moves:
                totals[activity] += end_min - start_min
            # Only the last move can be unfinished.
            for _, end_min, activity, _ in bulldozer.moves[-1:]:
                totals[activity] -= max(end_min - self.end_min, 0)
        return totals

    @cached_property
    def mean_wind_kph(self) -> float:
        winds = self.world.winds
        if len(winds) == 1 or not self.end_min:
            return winds[-1].speed_kph
        ends_min = [*(wind.since_min for wind in winds[1:]), self.end_min]
        intervals = zip(winds, ends_min, strict=True)
        return sum(wind.speed_kph * (end_min - wind.since_min) for wind, end_min in intervals) / self.end_min


class Measure(NamedTuple):
    dtype: str
    unit: str
    meaning: str
    read: Callable[[FinalState], Any]


def _declare_world_count(event: str, meaning: str) -> Measure:
    return Measure("int", "", meaning, lambda end: end.counts.get(("world", event), 0))


def _declare_kind_count(kind: str, meaning: str) -> Measure:
    return Measure("int", "", meaning, lambda end: end.count_events(kind))


def _declare_activity_hours(activity: str, meaning: str) -> Measure:
    return Measure("float", "h", meaning, lambda end: end.activity_min[activity] / 60)


MEASURES: dict[str, Measure] = {
    "success": Measure("bool", "", "Every fire was contained within the time limit", lambda end: end.success),
    "number_of_plans": Measure(
        "int",
        "",
        "Whole plans that were computed and put into effect; one for each fire means no replanning",
        lambda end: sum(line.whole for line in end.boss.journal.lines),
    ),
    "fireline_built": Measure(
        "float",
        "m",
        "Line that the bulldozers dug",
        lambda end: sum(bulldozer.dug_m for bulldozer in end.field_agents.bulldozers),
    ),
    "area_burned": Measure(
        "float", "ha", "Area burned when the trial ended", lambda end: end.world.wildfire.get_area_ha()
    ),
    "utilization": Measure(
        "float",
        "share",
        "Share of the trial that the fireboss spent thinking",
        lambda end: end.thinking_min / end.end_min if end.end_min else 0.0,
    ),
    "shutdown_time": Measure(
        "float",
        "h",
        "From the first sighting until the last bulldozer is home; the time limit where success is false",
        lambda end: end.compute_hours_since_sighting(end.end_min),
    ),
    "containment_time": Measure(
        "float",
        "h",
        "From the first sighting until the last fire is contained; the time limit where success is false",
        lambda end: end.compute_hours_since_sighting(max(end.world.contained_min.values(), default=0.0)),
    ),
    "fires_contained": Measure(
        "int",
        "",
        "Fires that were contained",
        lambda end: len(end.world.contained_min) - len(end.world.handed_over),
    ),
    "escaped": Measure(
        "bool", "", "A fire reached the edge of the map", lambda end: end.world.wildfire.has_escaped()
    ),
    "fires_merged": _declare_world_count(
        "fires_merged", "Operations closed because their fire had joined another"
    ),
    "thinking_time": Measure(
        "float", "h", "Time that the fireboss spent thinking", lambda end: end.thinking_min / 60
    ),
    "digging_time": _declare_activity_hours("dig", "Bulldozer-hours of digging"),
    "driving_time": _declare_activity_hours("drive", "Bulldozer-hours of driving to segments"),
    "retreats": Measure(
        "int",
        "",
        "Times that an idle bulldozer retreated from the fire",
        lambda end: sum(bulldozer.retreat_count for bulldozer in end.field_agents.bulldozers),
    ),
    "bulldozers_lost": _declare_world_count("bulldozer_death", "Bulldozers that the fire destroyed"),
    "bulldozers_run_dry": _declare_world_count("bulldozer_dry", "Times that a bulldozer ran out of fuel"),
    "refuellings": _declare_world_count("refuelled", "Times that a truck refuelled a bulldozer"),
    "fire_reports": Measure(
        "int",
        "",
        "Observations of fires by towers and helicopters",
        lambda end: end.field_agents.observations.observation_counts.total(),
    ),
    "mean_wind_speed": Measure(
        "float", "km/h", "Wind speed averaged over the trial", lambda end: end.mean_wind_kph
    ),
    "failures": _declare_kind_count("failure", "Plan failures of any type"),
    "recoveries": _declare_kind_count("recovery", "Recoveries that worked"),
    "failed_attempts": _declare_kind_count("attempt", "Recoveries that were tried and did not work"),
}

# The measures that plug-ins have registered.
CUSTOM_MEASURES: dict[str, Measure] = {}
