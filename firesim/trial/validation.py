"""Loads scenarios, and validates the names and positions in them and in interventions."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from analysis.errors import InputError, format_unknown_name
from analysis.validation import SEED_LIMIT
from firesim.fireboss.faults import FAULTS
from firesim.fireboss.plans import PLANS
from firesim.interventions import MECHANISMS
from firesim.scenario.factors import FACTORS, Bounds, get_support
from firesim.scenario.loader import copy_scenario, read_scenario
from firesim.scenario.schema import Scenario
from firesim.trial.plugins import load_entry_points, validate_planner_names
from firesim.trial.season_equations import FORCEABLE_SERIES
from firesim.trial.series import (
    OUTCOME_SERIES,
    SAMPLED_SERIES,
    count_steps,
    list_forceable_series,
)
from firesim.trial.variables import DECISIONS, STAGES, get_mechanisms, get_trial_columns, get_variable_set
from firesim.world.loader import build_landscape, find_base_cell, find_fire_cell, find_tower_cell

_STEP_PATTERN = re.compile("0|[1-9][0-9]{0,8}")
_SEED_BOUNDS = Bounds(0, SEED_LIMIT - 1, is_integer=True)


def load_scenario(source: str | Path, settings: Mapping[str, Any] | None = None) -> Scenario:
    """Read and validate a scenario.

    Parameters
    ----------
    source
        The name of a shipped scenario, such as `phoenix` or `suite/NAME`, or the path of a TOML file.
    settings
        Values that replace the scenario's, by dotted key: `{"wind.from_deg": 270}`.
    """
    return _validate_scenario(read_scenario(source, settings or {}), str(source))


def apply_settings(scenario: Scenario, settings: Mapping[str, Any]) -> Scenario:
    """Return a validated copy of `scenario` with the dotted `settings` replaced."""
    return _validate_scenario(copy_scenario(scenario, settings), scenario.name)


def validate_seed(seed: Any, name: str = "seed") -> int:
    """Return `seed` as an int. An integral float is accepted, since a row of a table yields one."""
    return int(_validate_number(name, _SEED_BOUNDS, seed))


def validate_interventions(scenario: Scenario, do: Mapping[str, Any]) -> dict[str, Any]:
    """Return `do` with each value converted to its variable's type, or raise InputError."""
    bounds = get_variable_set(scenario).bounds
    forced = {
        name: _validate_number(name, bounds[name], value)
        if name in bounds
        else _validate_choice(scenario, str(name), value)
        for name, value in do.items()
    }
    if "base_distance" in forced:
        find_base_cell(build_landscape(scenario.landscape), scenario, forced["base_distance"])
    return forced


def validate_until(scenario: Scenario, until: Collection[str] | None) -> Collection[str] | None:
    """Return the variables after which a trial can stop, or None if it must run to its end."""
    if until is None:
        return None
    names = [until] if isinstance(until, str) else until
    others = set(names) - get_variable_set(scenario).columns.keys()
    for name in others:
        if "@" in name:
            _parse_series_name(scenario, name)
    if outcomes := [name for name in others if "@" not in name]:
        _validate_names(
            "until", "variable", outcomes, [column.name for column in get_trial_columns(scenario)]
        )
        return None
    return names


def _validate_choice(scenario: Scenario, name: str, value: Any) -> Any:
    """Validate an intervention on anything but a static numeric variable."""
    if "@" in name:
        series = _parse_series_name(scenario, name)
        if series in OUTCOME_SERIES:
            choices = ", ".join(list_forceable_series(scenario))
            raise InputError(f"{series} is an outcome series, and cannot be forced. These can: {choices}")
        return _validate_number(name, FORCEABLE_SERIES[series].bounds, value)
    variables = get_variable_set(scenario).columns
    if name == "first_plan":
        _validate_names(name, "plan", [value], PLANS)
        return str(value)
    if name.startswith("fault."):
        _validate_names(name, "fault", [name.removeprefix("fault.")], FAULTS)
        return int(value if isinstance(value, bool) else _validate_number(name, Bounds(0, 1, True), value))
    if name in ("noise.later", "noise.later_from"):
        return validate_seed(value, name)
    if name.startswith("noise."):
        mechanism = name.removeprefix("noise.")
        if mechanism not in MECHANISMS and (
            mechanism not in variables or _is_default_stage(scenario, mechanism)
        ):
            _validate_names(name, "noise mechanism", [mechanism], get_mechanisms(scenario))
        return validate_seed(value, name)
    if name.startswith("recovery."):
        if not re.fullmatch(r"recovery\.[1-9][0-9]*", name):
            raise InputError(f"{name}: recoveries are numbered from 1, as in recovery.1=rm")
        _validate_names(name, "recovery in this scenario named", [value], scenario.fireboss.recoveries)
        return str(value)
    if any(column.name == name for column in get_trial_columns(scenario)):
        raise InputError(f"{name} is an outcome, and cannot be forced. These can: {', '.join(variables)}")
    for table, names in (("factors", FACTORS), ("stages", STAGES), ("dispatch", DECISIONS)):
        if name in names:
            raise InputError(f"{name} is not a variable of {scenario.name}. Add it to the table [{table}]")
    raise InputError(format_unknown_name("forceable variable", name, variables))


def _parse_series_name(scenario: Scenario, name: str) -> str:
    """Validate a name of the form SERIES@STEP, and return the series."""
    if scenario.series is None:
        raise InputError(f"{name}: {scenario.name} has no time series. Set series.step_h")
    series, _, step = name.partition("@")
    if series not in (scenario.season.variables if scenario.season else SAMPLED_SERIES):
        _validate_names(name, "series", [series], [*list_forceable_series(scenario), *OUTCOME_SERIES])
    step_count = count_steps(scenario)
    if not (_STEP_PATTERN.fullmatch(step) and int(step) < step_count):
        raise InputError(f"{name}: the step must be an integer from 0 to {step_count - 1}, got {step!r:.80}")
    return series


def _is_default_stage(scenario: Scenario, variable: str) -> bool:
    return scenario.stages is None and variable in STAGES


def _validate_number(name: str, bounds: Bounds, value: Any) -> float:
    try:
        return bounds.validate_value(value)
    except ValueError as error:
        raise InputError(f"{name} {error}") from None


def _validate_names(setting: str, kind: str, names: Iterable[Any], valid_names: Collection[str]) -> None:
    for name in map(str, names):
        if name not in valid_names:
            raise InputError(f"{setting}: {format_unknown_name(kind, name, valid_names)}")


def _validate_scenario(scenario: Scenario, source: str) -> Scenario:
    load_entry_points()
    first_plans = get_support(FACTORS["first_plan"], scenario.factors.first_plan)
    try:
        validate_planner_names(scenario.fireboss)
        _validate_names("factors.first_plan", "plan", first_plans, PLANS)
        _validate_names("fireboss.faults", "fault", scenario.fireboss.faults, FAULTS)
        _validate_names(
            "season.variables",
            "forceable series",
            scenario.season.variables if scenario.season else (),
            FORCEABLE_SERIES,
        )
        _validate_stages(scenario)
        _validate_cues(scenario)
        _validate_positions(scenario)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return scenario


def _validate_stages(scenario: Scenario) -> None:
    if scenario.stages is None:
        return
    _validate_names("stages.variables", "stage", scenario.stages.variables, STAGES)
    addressed = {address[0] for address in get_variable_set(scenario).stage_variables}
    for name in scenario.stages.variables:
        if name not in addressed:
            requirement = (
                "stages.bulldozers above 0" if STAGES[name].scope == "bulldozer" else "a second fire"
            )
            raise InputError(f"stages.variables: {name} needs {requirement}")


def _validate_cues(scenario: Scenario) -> None:
    variables = get_variable_set(scenario)
    numeric_factors = [name for name in variables.bounds if name in FACTORS]
    for decision in variables.decisions:
        names = [cue.factor for cue in getattr(scenario.dispatch, decision).cues]
        _validate_names(
            f"dispatch.{decision}.cues", "numeric factor in this scenario named", names, numeric_factors
        )


def _validate_positions(scenario: Scenario) -> None:
    landscape = build_landscape(scenario.landscape)
    for index, fire in enumerate(scenario.fires):
        for offset_km in {0.0, -fire.scatter_km, fire.scatter_km}:
            find_fire_cell(landscape, scenario, index, offset_km, offset_km)
    for offset_km in (-scenario.season.extent_km, scenario.season.extent_km) if scenario.season else ():
        try:
            find_fire_cell(landscape, scenario, 0, offset_km, offset_km)
        except InputError as error:
            raise InputError(f"season.extent_km reaches too far from {error}") from None
    for distance_km in get_support(FACTORS["base_distance"], scenario.factors.base_distance):
        find_base_cell(landscape, scenario, distance_km)
    for index in range(len(scenario.watchtowers.places)):
        find_tower_cell(landscape, scenario, index)
