"""The conditions of a sweep: parsed from options and tables, and validated against the scenario."""

import json
import os
import re
import tomllib
import warnings
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from analysis.errors import InputError, format_unknown_name
from firesim.experiments.design import (
    MAX_CONDITIONS,
    SAMPLED_KINDS,
    Condition,
    ConditionTableError,
    Design,
    build_design,
    format_value,
    remove_duplicates,
)
from firesim.fireboss.plans import PLANS
from firesim.scenario.factors import FACTORS
from firesim.scenario.schema import MAX_TABLE_ROWS, Scenario, SweepSection
from firesim.trial import apply_settings, validate_interventions
from firesim.trial.variables import get_table_columns

# A later condition that cannot be run is recorded in the table `errors`.
MAX_VALIDATED_CONDITIONS = 200
# Validating one of these means building its landscape.
MAX_VALIDATED_LANDSCAPES = 16

_SETTING_ROOTS = [key for key in Scenario.model_fields if key not in ("sweep", "name", "description")]


def plan_design(scenario: Scenario, seed: int, options: Mapping[str, Any]) -> tuple[Design, list[Scenario]]:
    """Build the design of the scenario's `[sweep]` table, overridden by the `options` that are not None.

    Returns
    -------
    tuple
        The design, and the scenarios of the conditions that were validated.
    """
    section = _merge_options(scenario, options)
    scenario = remove_design(scenario)
    integer_names = frozenset(
        name for name, values in section.vary.items() if _is_integer_range(scenario, name, values)
    )
    design = build_design(section, seed, integer_names)
    builds_landscapes = any(name.startswith("landscape.") for name in design.names)
    limit = MAX_VALIDATED_LANDSCAPES if builds_landscapes else MAX_VALIDATED_CONDITIONS
    validate_conditions = _validate_table_rows if design.table else _validate_levels
    return design, list(dict.fromkeys(validate_conditions(scenario, design, limit)))


def remove_design(scenario: Scenario) -> Scenario:
    """Return `scenario` without its `[sweep]` table, which each changed setting would validate again."""
    return scenario.model_copy(update={"sweep": SweepSection()})


def split_condition(condition: Condition) -> tuple[Condition, Condition]:
    """Split a condition into the settings to change and the variables to force."""
    settings = {
        name: value
        for name, value in condition.items()
        if name.partition(".")[0] in _SETTING_ROOTS and name not in FACTORS
    }
    return settings, {name: value for name, value in condition.items() if name not in settings}


def parse_value(text: str) -> Any:
    """Parse a TOML value. A string needs no quotes, which shells remove, and `.5` and `045` are numbers."""
    text = text.strip()
    # Not `000`, which is more likely the end of 1,000 than a level of its own.
    if re.fullmatch(r"[+-]?(0+[1-9][0-9]{0,14}|[0-9]*\.[0-9]+|[0-9]+\.)", text):
        return float(text) if "." in text else int(text)
    value = _parse_toml_value(text, default=text)
    if value is text and text.startswith("["):
        return _parse_toml_value(re.sub(r"[^\[\],\s][^\[\],]*", _quote_list_item, text), default=text)
    return value


def parse_levels(name: str, text: str) -> Any:
    """Parse the levels of `name`, such as `3,6,9` or `shell,model`, or a range such as `3..9`."""
    bounds = [parse_value(bound) for bound in text.split("..")]
    if len(bounds) == 2 and not any(isinstance(bound, str) for bound in bounds):
        return dict(zip(("low", "high"), bounds, strict=True))
    levels = parse_value(f"[{text}]")
    if isinstance(levels, str):
        levels = [parse_value(level) for level in text.split(",")]
    if "" in levels:
        raise InputError(f"--vary {name}={text} has an empty level")
    # A single bracketed list or range stands for all the levels, as in a scenario file.
    return levels[0] if len(levels) == 1 else levels


def parse_condition_table(table: Any, scenario: Scenario) -> list[Condition]:
    """Convert a pandas or Arrow table, as kept in a spreadsheet or exported from a sweep, to conditions.

    Headers and plan names may differ in case and spacing. Remarks and outcomes are left out with a warning.
    """
    if len(table) > MAX_TABLE_ROWS:
        raise ConditionTableError(f"the table has {len(table):,} rows, but the limit is {MAX_TABLE_ROWS:,}")
    frame = table.to_pandas() if hasattr(table, "to_pandas") else table
    frame = frame.rename(columns=lambda name: "_".join(str(name).lower().split()))
    if frame.columns.has_duplicates:
        raise ConditionTableError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]}")
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    if {"seed", "condition", "error"} <= set(frame):
        return [{"seed": row["seed"], **_parse_error_condition(row["condition"])} for row in rows]

    kinds = {column.name.lower(): column.kind for column in get_table_columns(scenario)["trials"]}
    outputs = {"trial", "first_plan_order", *(name for name, kind in kinds.items() if kind == "outcome")}
    names = [name for name in frame if name not in outputs and _resembles_variable(name, scenario)]
    if not names:
        valid_names = ", ".join(_list_variable_names(scenario))
        raise ConditionTableError(f"no column is a variable or setting. Choose from: seed, {valid_names}")
    if ignored := [name for name in frame if name not in names]:
        message = f"columns that are neither variables nor settings are left out: {', '.join(ignored)}"
        warnings.warn(message, stacklevel=3)
    stages = [name for name in names if kinds.get(name) == "stage"]
    if stages and "seed" in names:
        warnings.warn(
            f"the table forces these stage variables: {', '.join(stages)}. Delete their columns to let "
            "them respond to the other columns",
            stacklevel=3,
        )
    return [{name: _parse_cell(name, row[name]) for name in names} for row in rows]


def _merge_options(scenario: Scenario, options: Mapping[str, Any]) -> SweepSection:
    overrides = {key: _to_builtin(value) for key, value in options.items() if value is not None}
    if overrides.get("table") in ([], [{}]):
        raise ConditionTableError("the table of conditions is empty")
    defaults = scenario.sweep.model_dump(mode="json")
    if isinstance(rows := overrides.get("table"), list):
        has_seeds = any(isinstance(row, dict) and "seed" in row for row in rows)
        defaults = {} if has_seeds else defaults | {"design": None, "vary": {}}
    elif isinstance(overrides.get("vary"), dict):
        overrides["vary"] = defaults["vary"] | overrides["vary"]
    section = apply_settings(scenario, {"sweep": defaults | overrides}).sweep
    if section.design not in SAMPLED_KINDS:
        # Here trials and replicates determine each other, so an option for one overrides the file's other.
        for key, other_key in (("trials", "replicates"), ("replicates", "trials")):
            if key in overrides and other_key not in overrides:
                section = section.model_copy(update={other_key: None})
    return section


def _to_builtin(value: Any) -> Any:
    """Convert arrays, ranges and paths to the lists and strings that a scenario file would hold."""
    if isinstance(value, Mapping) or hasattr(value, "model_dump"):
        return {key: _to_builtin(item) for key, item in dict(value).items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range) and len(value) > MAX_CONDITIONS:
        raise InputError(f"the design size is over the limit of {MAX_CONDITIONS:,} conditions")
    if isinstance(value, list | tuple | range):
        return [_to_builtin(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _validate_table_rows(scenario: Scenario, design: Design, limit: int) -> Iterator[Scenario]:
    """Validate whole rows, since a value may be valid only together with the rest of its row."""
    # An exported trial has no value for a stage that it never reached.
    columns = get_table_columns(scenario)["trials"] if design.seeds else ()
    required_names = sorted(set(design.names) - {column.name for column in columns if column.kind == "stage"})
    for number, row in enumerate(design.table, start=1):
        if missing := [name for name in required_names if row.get(name) is None]:
            raise ConditionTableError(f"row {number} has no value for {missing[0]}")
    indices = set(range(min(design.condition_count, limit)))
    for name in design.names:
        # Text sorts last, so a stray word among numbers is one of the extremes.
        sort_keys = {
            index: (0, row[name]) if isinstance(row[name], int | float) else (1, format_value(row[name]))
            for index, row in enumerate(design.table)
            if name in row
        }
        indices |= {min(sort_keys, key=sort_keys.__getitem__), max(sort_keys, key=sort_keys.__getitem__)}
    for index in sorted(indices):
        try:
            yield _validate_condition(scenario, design.table[index])
        except InputError as error:
            cause = str(error).removeprefix(f"{scenario.name}: ")
            raise ConditionTableError(f"row {index + 1}: {cause}") from None


def _validate_levels(scenario: Scenario, design: Design, limit: int) -> Iterator[Scenario]:
    """Validate the first conditions, and then the levels and bounds that those do not include."""
    conditions = [design.get_condition(index) for index in range(min(design.condition_count, limit))]
    for condition in conditions:
        yield _validate_condition(scenario, condition)
    for name in design.vary:
        validated = {format_value(condition[name]) for condition in conditions}
        values = design.get_values(name)
        for value in remove_duplicates([*values[:limit], values[-1]]):
            if format_value(value) not in validated:
                yield _validate_condition(scenario, conditions[0] | {name: value})


def _validate_condition(scenario: Scenario, condition: Condition) -> Scenario:
    settings, do = split_condition(condition)
    scenario = apply_settings(scenario, settings) if settings else scenario
    for name, value in do.items():
        try:
            validate_interventions(scenario, {name: value})
        except InputError:
            valid_names = _list_variable_names(scenario)
            if name in valid_names or "@" in name or name.startswith(("noise.", "recovery.")):
                raise
            cause = format_unknown_name("variable or setting", name, valid_names)
            raise InputError(f"cannot vary {name}: {cause}") from None
    return scenario


def _is_integer_range(scenario: Scenario, name: str, values: Any) -> bool:
    if not isinstance(values, dict) or values["low"] % 1 or values["high"] % 1:
        return False

    def is_accepted(value: float) -> bool:
        try:
            _validate_condition(scenario, {name: value})
        except InputError:
            return False
        return True

    return any(
        is_accepted(bound) and not is_accepted(bound + step)
        for bound, step in ((values["low"], 0.5), (values["high"], -0.5))
    )


def _list_variable_names(scenario: Scenario) -> list[str]:
    """List the forceable variables, and the first parts of the settings."""
    columns = get_table_columns(scenario)["trials"]
    variables = [column.name for column in columns if column.kind in ("factor", "stage")]
    return list(dict.fromkeys([*variables, *_SETTING_ROOTS]))


def _resembles_variable(name: str, scenario: Scenario) -> bool:
    """Return whether a header is near enough to a valid name to be validated, not skipped as a remark."""
    names = ["seed", "noise", "recovery", *_list_variable_names(scenario)]
    keys = [key for _, section in scenario for key in getattr(type(section), "model_fields", ())]
    shared_words = _find_words(name) & _find_words(" ".join(names + keys))
    return bool(shared_words or get_close_matches(name, names, cutoff=0.7))


def _find_words(text: str) -> set[str]:
    return set(re.findall("[a-z]{4,}", text))


def _parse_cell(name: str, cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    if name == "first_plan":
        return (
            cell if cell in PLANS else {plan.lower(): plan for plan in PLANS}.get(cell.strip().lower(), cell)
        )
    return parse_value(cell)


def _parse_error_condition(cell: Any) -> Condition:
    """Parse the column `condition` of an exported `errors` table."""
    try:
        return dict(json.loads(cell))
    except TypeError, ValueError, RecursionError:
        raise ConditionTableError(f"condition must be a JSON object, got {cell!r:.80}") from None


def _parse_toml_value(text: str, default: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError, RecursionError:
        return default


def _quote_list_item(item: re.Match[str]) -> str:
    return json.dumps(parse_value(item[0]), ensure_ascii=False, default=str)
