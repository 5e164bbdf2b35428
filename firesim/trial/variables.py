"""The variables and noise mechanisms of a scenario, and the columns of its tables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from firesim.fireboss.failures import FAILURES
from firesim.fireboss.plans import PLANS, sort_plans_by_caution
from firesim.fireboss.recoveries import RECOVERIES
from firesim.interventions import StageAddress
from firesim.scenario.factors import FACTORS, Bounds, Distribution, Factor, Factors, is_constant
from firesim.scenario.schema import DispatchSection, Scenario, StagesSection
from firesim.trial.final_state import CUSTOM_MEASURES, MEASURES
from firesim.trial.season_equations import FORCEABLE_SERIES
from firesim.trial.series import OUTCOME_SERIES, list_forceable_series


class Column(NamedTuple):
    name: str
    # id, factor, stage, series, outcome or record
    kind: str
    unit: str
    meaning: str
    # int, float, bool, str or ordered
    dtype: str = "float"
    levels: tuple[str, ...] = ()


class Stage(NamedTuple):
    """A quantity that a mechanism computes during a trial, once for each of its `scope`."""

    # trial, fire, plan or bulldozer
    scope: str
    unit: str
    meaning: str
    bounds: Bounds


# fmt: off
STAGES = {
    "ignition_time": Stage("fire", "min", "From the start of the trial to the ignition", Bounds(0, 1e7)),
    "ignition_radius": Stage("fire", "m", "Radius of the fire when it is set", Bounds(0, 1e5)),
    "site_fuel_load": Stage("fire", "t/ha", "Load of surface fuel where the fire burns", Bounds(1e-3, 1e4)),
    "spread_rate": Stage("fire", "m/min", "True head rate on level ground where the fire starts, "
                         "in the first wind", Bounds(0, 1000)),
    "detection_delay": Stage("fire", "min", "From coming into a tower's sight to being noticed",
                             Bounds(0, 1e6)),
    "reported_size": Stage("fire", "ha", "Size given in the first report", Bounds(0, 1e6)),
    "planning_time": Stage("plan", "min", "Time that the fireboss took to compute the plan", Bounds(0, 1e7)),
    "planned_line": Stage("plan", "m", "Length of the projected front that the plan sets out to stop",
                          Bounds(0, 1e7)),
    "travel_time": Stage("trial", "min", "The first bulldozer's drive to its first segment", Bounds(0, 1e6)),
    "dig_rate": Stage("trial", "m/h", "A typical bulldozer's rate of digging in level timber",
                      Bounds(0.01, 1e6)),
    "operator_skill": Stage("bulldozer", "ratio", "The operator's pace relative to a typical one's",
                            Bounds(1e-3, 1e3)),
    "engine_power": Stage("bulldozer", "kW", "Power of the engine", Bounds(0.1, 1e5)),
    "turnout_time": Stage("bulldozer", "min", "From the first order to the departure", Bounds(0, 1e6)),
    "line_rate": Stage("bulldozer", "m/h", "The bulldozer's rate of digging in level timber",
                       Bounds(0.01, 1e6)),
    "drive_time": Stage("bulldozer", "min", "The drive to the first segment", Bounds(0, 1e6)),
}
# fmt: on

# The stages of a scenario that has no `stages` table. They describe the first plan for the first fire.
DEFAULT_STAGES = (
    "spread_rate",
    "detection_delay",
    "reported_size",
    "planning_time",
    "planned_line",
    "travel_time",
    "dig_rate",
)

DECISIONS = {
    "reinforcement": "1 if the dispatcher sends more bulldozers, else 0",
    "conservative_plan": "1 if the dispatcher replaces the first plan by the most conservative one, else 0",
}

MAIN_OUTCOMES = (
    "number_of_plans",
    "fireline_built",
    "area_burned",
    "utilization",
    "shutdown_time",
    "success",
)

_TIME = Column("time", "record", "h", "Since the first fire was set")
_FIRE = Column("fire", "record", "", "The fire concerned, numbered from 0", "int")
_FAILURE_ID = Column(
    "failure_id", "record", "", "Joins a failure to its attempts and its recovery; from 1", "int"
)

EVENT_COLUMNS = (
    _TIME,
    Column(
        "kind",
        "record",
        "",
        "failure, recovery (the method that worked), attempt (one that did not) or world",
        "str",
    ),
    Column("event", "record", "", "The failure, the method, or what happened in the world", "str"),
    Column("agent", "record", "", "The agent concerned", "str"),
    _FIRE,
    _FAILURE_ID,
    Column("cost_min", "record", "min", "Thinking that a recovery or an attempt cost, at a knob of 1"),
    Column("detail", "record", "", "For a failure, the numbers that its check compared", "str"),
)

SNAPSHOT_COLUMNS = (
    _TIME,
    Column("event", "record", "", "The recovery", "str"),
    Column("wind_speed", "record", "km/h", "Wind at that time"),
    Column("fire_size", "record", "ha", "The fire's size in its latest report"),
    Column(
        "bulldozers", "record", "", "Bulldozers that work on other fires or wait for an assignment", "int"
    ),
    Column("fires", "record", "", "Fires being fought", "int"),
    Column("fire_distance", "record", "km", "From the base to the centre of the reported fire"),
    Column("wind_speed_change", "record", "km/h", "Rise of the wind over the last two hours"),
    Column("wind_direction_change", "record", "deg", "Turn of the wind, either way, over the last two hours"),
    Column("interval", "record", "h", "Until this fire's plan next fails or is completed"),
    Column("censored", "record", "", "The trial ended first, so the interval is a lower bound", "bool"),
    Column("ended_by", "record", "", "The next failure, or completed, merged or trial_end", "str"),
    _FIRE,
    _FAILURE_ID,
    Column("failure", "record", "", "The failure that the recovery resolved", "str"),
)


class VariableSet:
    """The forceable variables of a scenario, in the form in which a trial needs them."""

    def __init__(
        self,
        factors: Factors | None,
        stages: StagesSection | None,
        dispatch: DispatchSection | None,
        fire_count: int,
    ) -> None:
        self.columns: dict[str, Column] = {}
        self.bounds: dict[str, Bounds] = {}
        # A distribution of None marks a factor that is no variable, but transmits the effect of one.
        self.factor_steps: list[tuple[Factor, Distribution | None]] = []
        active_names: set[str] = set()
        for name, factor in FACTORS.items():
            distribution = getattr(factors, name, None)
            if distribution is not None or factor.is_required:
                self._add_variable(name, "factor", factor.unit, factor.meaning, factor.bounds)
            if name in self.columns or not active_names.isdisjoint(factor.parents):
                active_names.add(name)
                self.factor_steps.append((factor, distribution))
        self.decisions = [name for name in DECISIONS if getattr(dispatch, name, None)]
        for name in self.decisions:
            self._add_variable(name, "factor", "", DECISIONS[name], Bounds(0, 1, is_integer=True))

        self.stage_variables: dict[StageAddress, str] = {}
        for address in _list_stage_addresses(stages, fire_count):
            name, fire, plan, bulldozer = address
            stage = STAGES[name]
            indices = {
                "fire": fire or None,
                "plan": plan or None,
                "bulldozer": bulldozer if stage.scope == "bulldozer" else None,
            }
            labels = [f"{scope} {index}" for scope, index in indices.items() if index is not None]
            variable = self.stage_variables[address] = "_".join([name, *labels]).replace(" ", "")
            meaning = f"{stage.meaning} ({', '.join(labels)})" if labels else stage.meaning
            self._add_variable(variable, "stage", stage.unit, meaning, stage.bounds)
        # The stage variables whose noise is redrawn under their own names.
        self.separate_variables = frozenset(self.stage_variables.values() if stages else ())

    def _add_variable(self, name: str, kind: str, unit: str, meaning: str, bounds: Bounds | None) -> None:
        dtype = "ordered" if bounds is None else "int" if bounds.is_integer else "float"
        self.columns[name] = Column(name, kind, unit, meaning, dtype)
        if bounds is not None:
            self.bounds[name] = bounds


_build_variable_set = lru_cache(maxsize=64)(VariableSet)


def get_variable_set(scenario: Scenario | None) -> VariableSet:
    if scenario is None:
        return _build_variable_set(None, None, None, 1)
    return _build_variable_set(scenario.factors, scenario.stages, scenario.dispatch, len(scenario.fires))


def get_forceable_variables(scenario: Scenario | None = None) -> tuple[str, ...]:
    """Return the variables that `do` accepts, in the order in which they are usually settled.

    Parameters
    ----------
    scenario
        By default, a scenario with the factors and stages of `phoenix`.
    """
    return tuple(get_variable_set(scenario).columns)


def get_mechanisms(scenario: Scenario) -> tuple[str, ...]:
    """Return the noise mechanisms that can affect a trial of `scenario`. `do` redraws one as `noise.NAME`."""
    variables, towers, bulldozers = get_variable_set(scenario), scenario.watchtowers, scenario.bulldozers
    separate = variables.separate_variables
    is_active = {
        "patchy_fuel": scenario.fuel.patchiness and "spread_rate" not in separate,
        "ignition": scenario.season or any(fire.scatter_h or fire.scatter_km for fire in scenario.fires),
        "gusts": scenario.wind.kind == "random_walk",
        "haze": towers.haze,
        "attention": towers.notice_scatter and "detection_delay" not in separate,
        "size_error": towers.size_error,
        "smoke": towers.smoke_lag_min,
        "deliberation": scenario.fireboss.thinking.plan_scatter,
        "judgement": scenario.fireboss.judgement_scatter,
        "plan_choice": len(set(scenario.fireboss.plans)) > 1,
        "recovery_order": len(set(scenario.fireboss.recoveries)) > 1,
        "ground": bulldozers.ground_scatter,
        "driving": bulldozers.driving_scatter and "travel_time" not in separate,
        "crew_pace": bulldozers.crew_pace and "dig_rate" not in separate,
    }
    return (
        *(
            factor.name
            for factor, source in variables.factor_steps
            if source is not None and not is_constant(source)
        ),
        *variables.decisions,
        *(name for name in variables.columns if name in separate),
        *(
            f"series_{name}"
            for name in FORCEABLE_SERIES
            if scenario.season and name in (*scenario.season.variables, "ignitions")
        ),
        *(name for name, active in is_active.items() if active),
    )


def get_trial_columns(scenario: Scenario | None = None) -> tuple[Column, ...]:
    """Return the columns of `Trial.measures`, including those of the registered plug-ins."""
    plans = tuple(sort_plans_by_caution(PLANS))
    variables = get_variable_set(scenario).columns.values()
    return (
        Column("seed", "id", "", "Replays the trial", "int"),
        *(column._replace(levels=plans) if column.dtype == "ordered" else column for column in variables),
        *(
            Column(name, "outcome", measure.unit, measure.meaning, measure.dtype)
            for name, measure in MEASURES.items()
        ),
        *(
            Column(f"failures_{name}", "outcome", "", f"Times that {failure.meaning}", "int")
            for name, failure in FAILURES.items()
        ),
        *(
            Column(f"recoveries_{name}", "outcome", "", f"Times it worked to {recovery.meaning}", "int")
            for name, recovery in RECOVERIES.items()
        ),
        *(
            Column(name, "outcome", measure.unit, measure.meaning, measure.dtype)
            for name, measure in CUSTOM_MEASURES.items()
        ),
    )


def get_table_columns(scenario: Scenario) -> dict[str, Sequence[Column]]:
    """Return the columns of each table that a trial of `scenario` adds rows to."""
    tables: dict[str, Sequence[Column]] = {
        "trials": get_trial_columns(scenario),
        "events": EVENT_COLUMNS,
        "snapshots": SNAPSHOT_COLUMNS,
    }
    if scenario.series is not None:
        tables["series"] = get_series_columns(scenario)
    return tables


def get_series_columns(scenario: Scenario) -> tuple[Column, ...]:
    """Return `step`, the forceable series in their order within a step, and the outcome series."""
    forceable = {name: FORCEABLE_SERIES[name] for name in list_forceable_series(scenario)}
    return (
        Column("step", "id", "", "The step, numbered from 0", "int"),
        *(
            Column(
                name, "series", series.unit, series.meaning, "int" if series.bounds.is_integer else "float"
            )
            for name, series in forceable.items()
        ),
        *(
            Column(name, "outcome", unit, meaning, "float" if unit else "int")
            for name, (unit, meaning) in OUTCOME_SERIES.items()
        ),
    )


def compute_propensity(scenario: Scenario, decision: str, factors: Mapping[str, Any]) -> float:
    """Return the probability that the dispatcher takes a decision.

    Parameters
    ----------
    scenario
        A scenario whose `dispatch` table has `decision`.
    decision
        `reinforcement` or `conservative_plan`.
    factors
        The settled factors, such as `Trial.measures`.
    """
    section = getattr(scenario.dispatch, decision)
    evidence = sum(cue.weight * (factors[cue.factor] - cue.reference) for cue in section.cues)
    log_odds = section.log_odds + section.confounding * evidence + factors.get("dispatcher_bias", 0)
    probability = (1 + math.tanh(log_odds / 2)) / 2
    return min(max(probability, section.minimum_propensity), 1 - section.minimum_propensity)


def _list_stage_addresses(section: StagesSection | None, fire_count: int) -> list[StageAddress]:
    """Return the addresses of the stage variables, in the order in which they are usually settled."""
    if section is None:
        return [(name, 0, 0, 0) for name in DEFAULT_STAGES]

    def iterate_addresses() -> Iterator[StageAddress]:
        for fire in range(fire_count):
            initial_stages = ("ignition_time", "ignition_radius", "site_fuel_load", "spread_rate")
            # The first fire starts the trial.
            yield from ((name, fire, 0, 0) for name in initial_stages[fire == 0 :])
        yield "dig_rate", 0, 0, 0
        for index in range(section.bulldozers):
            yield from (
                (name, 0, 0, index)
                for name in ("operator_skill", "engine_power", "turnout_time", "line_rate")
            )
        for fire in range(fire_count):
            yield from (
                (name, fire, 0, 0)
                for name in ("detection_delay", "reported_size", "planning_time", "planned_line")
            )
            if fire == 0:
                yield "travel_time", 0, 0, 0
        yield from (("drive_time", 0, 0, index) for index in range(section.bulldozers))
        for plan in range(1, section.plans):
            yield from (
                (name, fire, plan, 0)
                for fire in range(fire_count)
                for name in ("planning_time", "planned_line")
            )

    return [address for address in iterate_addresses() if address[0] in section.variables]
