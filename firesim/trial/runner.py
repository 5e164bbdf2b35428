"""Assembles one trial, runs it, and reads its measures."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.errors import InputError
from firesim.agents.field_agents import FieldAgents
from firesim.agents.world_state import WorldState
from firesim.event_log import Event
from firesim.fireboss.decision_log import RecoveryChoice, ReplanChoice, Snapshot
from firesim.fireboss.execution import run_operation
from firesim.fireboss.failures import FAILURES
from firesim.fireboss.planner import PLANNERS, Fireboss
from firesim.fireboss.recoveries import RECOVERIES
from firesim.interventions import Interventions, KeyedRandom, StopTrial
from firesim.scenario.factors import REFERENCE_VALUES, sample_factor
from firesim.scenario.schema import Scenario
from firesim.trial.final_state import CUSTOM_MEASURES, MEASURES, FinalState
from firesim.trial.series import Sampler, Season
from firesim.trial.validation import load_scenario, validate_interventions, validate_seed, validate_until
from firesim.trial.variables import (
    EVENT_COLUMNS,
    SNAPSHOT_COLUMNS,
    Column,
    compute_propensity,
    get_series_columns,
    get_trial_columns,
    get_variable_set,
)

if TYPE_CHECKING:
    import pandas as pd

_PANDAS_DTYPES = {"int": "Int64", "float": "float64", "bool": "bool", "str": "str"}


@dataclass(repr=False)
class Trial:
    """The results of one trial.

    Attributes
    ----------
    scenario, seed, do
        The arguments that replay it.
    measures
        The seed, the forceable variables (None if never reached) and the outcomes (absent after `until`).
    natural
        The value that each forceable variable's mechanism computed, before any intervention replaced it.
    order
        The forceable variables that were reached, in the order in which they were settled.
    choices
        For each failure, the applicable recoveries and the one that worked.
    series_rows, series_natural_rows
        The rows of `series`, and their natural values. If `until` ends a step early, the rest is None.
    draw_count
        The number of random draws that were made. `noise.later_from` counts them.
    replans
        For each `rm`, the plan adopted and the one that it would have adopted without `blind_replan`.
    fault_minutes
        When each planner fault first changed a decision. Without an absent one the trial would be the same.
    """

    measures: dict[str, Any]
    scenario: Scenario
    seed: int
    do: Mapping[str, Any]
    natural: dict[str, Any]
    order: tuple[str, ...]
    event_rows: list[Event] = field(default_factory=list)
    snapshot_rows: list[Snapshot] = field(default_factory=list)
    choices: list[RecoveryChoice] = field(default_factory=list)
    series_rows: list[tuple[Any, ...]] = field(default_factory=list)
    series_natural_rows: list[tuple[Any, ...]] = field(default_factory=list)
    draw_count: int = 0
    replans: list[ReplanChoice] = field(default_factory=list)
    fault_minutes: dict[str, float] = field(default_factory=dict)

    @cached_property
    def events(self) -> pd.DataFrame:
        """One row for each failure, attempt, recovery and event in the world."""
        return _build_frame(self.event_rows, EVENT_COLUMNS)

    @cached_property
    def snapshots(self) -> pd.DataFrame:
        """One row for each recovery, with the state at that time."""
        return _build_frame(self.snapshot_rows, SNAPSHOT_COLUMNS)

    @cached_property
    def series(self) -> pd.DataFrame:
        """One row for each step, if the scenario sets `series.step_h`."""
        if self.scenario.series is None:
            raise InputError(f"{self.scenario.name} has no time series. Set series.step_h")
        return _build_frame(self.series_rows, get_series_columns(self.scenario))

    def get_table_rows(self) -> dict[str, Sequence[tuple[Any, ...]]]:
        """Return the rows of each table but `trials`, in the column order of `get_table_columns`."""
        tables: dict[str, Sequence[tuple[Any, ...]]] = {
            "events": self.event_rows,
            "snapshots": self.snapshot_rows,
        }
        return tables if self.scenario.series is None else tables | {"series": self.series_rows}

    def list_unused_recoveries(self) -> list[str]:
        """Return each `recovery.K` of `do` whose recovery does not apply to the failure numbered K."""
        applicable = {f"recovery.{choice.failure_id}": choice.applicable for choice in self.choices}
        return [
            name
            for name, value in self.do.items()
            if name.startswith("recovery.") and value not in applicable.get(name, ())
        ]

    def __repr__(self) -> str:
        lines, kind = [], "id"
        columns = [column for column in get_trial_columns(self.scenario) if column.name in self.measures]
        columns = [column for column in columns if not column.name.startswith(("failures_", "recoveries_"))]
        width = max(len(column.name) for column in columns) + 2
        for column in columns:
            if column.kind != kind:
                kind = column.kind
                lines.append(f"\n{kind.capitalize()}s")
            lines.append(f"  {column.name:<{width}}{_format_value(self.measures[column.name], column.unit)}")
        trace = [event.event for event in self.event_rows if event.kind in ("failure", "recovery")]
        return "\n".join([*lines, "", "Trace", "  " + (" ".join(trace) or "no failures")])


def run_trial(
    scenario: Scenario | str | Path,
    seed: int = 0,
    do: Mapping[str, Any] | None = None,
    *,
    until: Collection[str] | None = None,
) -> Trial:
    """Run one trial. The result depends on nothing but the arguments.

    Parameters
    ----------
    scenario
        A scenario, the name of a shipped one, or the path of a TOML file.
    seed
        Determines the factors and all noise.
    do
        Interventions: `{"wind_speed": 9}` forces a variable, `{"noise.haze": 5}` redraws one noise mechanism
        from another seed, and `{"recovery.2": "rm"}` tries that recovery first on the second failure.
        `{"wind_speed@40": 12}` forces a time series at step 40.
        `{"fault.stale_wind": 0}` switches a planner fault off, and 1 switches it on. `{"noise.later": 5,
        "noise.later_from": 30}` redraws all noise after the first 30 draws.
    until
        Stop as soon as these forceable variables, or series at a step, are settled.
        The trial then has no outcomes.
    """
    simulation = _Simulation(scenario, seed, do, until)
    end = None
    with suppress(StopTrial):
        end = simulation.run()
    trial = simulation.build_trial(end)
    simulation.release()
    return trial


def simulate(
    scenario: Scenario | str | Path, seed: int = 0, do: Mapping[str, Any] | None = None
) -> FinalState:
    """Run one trial and return its whole final state, for maps and replays.

    Parameters
    ----------
    scenario, seed, do
        As for `run_trial`.
    """
    return _Simulation(scenario, seed, do, None).run()


def compile_kernels() -> None:
    """Compile or load every kernel that a trial uses."""
    run_trial(
        load_scenario("phoenix", {"wind.kind": "random_walk", "time_limit_h": 40}), do={"realtime_knob": 5}
    )


class _Simulation:
    def __init__(
        self,
        scenario: Scenario | str | Path,
        seed: int,
        do: Mapping[str, Any] | None,
        until: Collection[str] | None,
    ) -> None:
        self.scenario = scenario = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
        self.variables = variables = get_variable_set(scenario)
        if conflicts := [name for name in CUSTOM_MEASURES if name in variables.columns]:
            raise InputError(
                f"the registered measure {conflicts[0]!r} has the name of a variable of {scenario.name}"
            )
        forced = validate_interventions(scenario, do) if do else {}
        if switches := {name[6:]: value for name, value in forced.items() if name.startswith("fault.")}:
            states = dict.fromkeys(scenario.fireboss.faults, 1) | switches
            fireboss = scenario.fireboss.model_copy(update={"faults": tuple(filter(states.get, states))})
            self.scenario = scenario.model_copy(update={"fireboss": fireboss})
        redrawn_seeds = {name[6:]: value for name, value in forced.items() if name.startswith("noise.")}
        self.random = KeyedRandom(validate_seed(seed), redrawn_seeds, variables.separate_variables)
        self.interventions = Interventions(forced, variables.stage_variables, validate_until(scenario, until))
        self.world: WorldState | None = None
        self.boss: Fireboss | None = None
        self.sampler: Sampler | None = None

    def run(self) -> FinalState:
        self.world = world = WorldState(
            self.scenario, self._settle_factors(), self.random, self.interventions
        )
        field_agents = FieldAgents(world)
        self.boss = boss = PLANNERS[self.scenario.fireboss.planner](world, field_agents, run_operation)
        env, finished = world.env, world.env.event()

        def finish_trial(*_: object) -> None:
            if not finished.triggered:
                finished.succeed()

        def check_completion() -> None:
            if world.all_contained and all(
                each.is_home or not each.alive for each in field_agents.bulldozers
            ):
                finish_trial()

        world.send_message = boss.handle_message
        if self.scenario.season is None:
            world.check_completion = check_completion
        env.timeout(self.scenario.time_limit_h * 60).callbacks.append(finish_trial)
        if self.scenario.wind.kind != "constant":
            world.start_process(world.run_wind_process())
        if self.scenario.series is not None:
            self.sampler = (Season if self.scenario.season else Sampler)(world, field_agents, boss)
            world.start_process(self.sampler.run())
        field_agents.start_processes()
        env.run_until(finished)
        if self.sampler is not None:
            self.sampler.end_step()

        # A line may contain its fire although the fireboss has not yet had it inspected.
        for operation in boss.operations.values():
            if operation.line is not None:
                world.check_containment(operation.fire, operation.line.ring.box)
        world.wildfire.advance(env.now)
        boss.journal.censor_open_intervals(env.now)
        return FinalState(world, field_agents, boss)

    def build_trial(self, end: FinalState | None) -> Trial:
        interventions, names = self.interventions, self.variables.columns
        measures: dict[str, Any] = {"seed": self.random.seed}
        measures.update(zip(names, map(interventions.values.get, names), strict=True))
        if end is not None:
            counts = end.counts
            measures |= {name: measure.read(end) for name, measure in MEASURES.items()}
            measures |= {f"failures_{name}": counts.get(("failure", name), 0) for name in FAILURES}
            measures |= {f"recoveries_{name}": counts.get(("recovery", name), 0) for name in RECOVERIES}
            measures |= {name: measure.read(end) for name, measure in CUSTOM_MEASURES.items()}
        natural = dict(zip(names, map(interventions.natural.get, names), strict=True))
        order = tuple(filter(names.__contains__, interventions.values))
        trial = Trial(measures, self.scenario, self.random.seed, interventions.forced, natural, order)
        trial.draw_count = self.random.draw_count
        if self.boss is not None:
            journal = self.boss.journal
            trial.replans, trial.fault_minutes = journal.replans, journal.fault_minutes
            trial.event_rows, trial.snapshot_rows, trial.choices = (
                self.boss.event_log.events,
                journal.snapshots,
                journal.choices,
            )
        if self.sampler is not None:
            series_names = [column.name for column in get_series_columns(self.scenario)[1:]]
            for step in range(len(self.sampler.rows)):
                variables = [f"{name}@{step}" for name in series_names]
                trial.series_rows.append((step, *map(interventions.values.get, variables)))
                trial.series_natural_rows.append((step, *map(interventions.natural.get, variables)))
        return trial

    def release(self) -> None:
        """Return the grids for reuse, and break the reference cycles among the agents."""
        if self.world is not None:
            for process in self.world.processes:
                process.close()
            self.world.env.clear_events()
            self.world.wildfire.release()
            vars(self.world).clear()
        if self.boss is not None:
            self.boss.field_agents.bulldozers.clear()
            if self.boss.beliefs.projected_fire is not None:
                self.boss.beliefs.projected_fire.release()
            vars(self.boss).clear()

    def _settle_factors(self) -> dict[str, Any]:
        values, random, interventions = dict(REFERENCE_VALUES), self.random, self.interventions
        for factor, distribution in self.variables.factor_steps:
            name = factor.name
            if distribution is None:
                values[name] = factor.derive_value(values)
            elif isinstance(distribution, int | float):
                values[name] = interventions.apply_intervention(name, distribution)
            else:
                natural_value = sample_factor(factor, distribution, random.draw_uniform(name), values)
                values[name] = interventions.apply_intervention(name, natural_value)
        for name in self.variables.decisions:
            is_taken = random.draw_uniform(name) < compute_propensity(self.scenario, name, values)
            values[name] = interventions.apply_intervention(name, int(is_taken))
        return values


def _format_value(value: Any, unit: str) -> str:
    if value is None:
        return "never reached"
    text = f"{value:{'.5g' if abs(value) < 1e4 else '.0f'}}" if isinstance(value, float) else str(value)
    return f"{text} {unit}".rstrip()


def _build_frame(rows: Sequence[tuple[Any, ...]], columns: Sequence[Column]) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame(rows, columns=[column.name for column in columns])
    return frame.astype({column.name: _PANDAS_DTYPES[column.dtype] for column in columns})
