"""A data set's manifest: its columns, what it records, and whether two describe the same experiment."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from analysis.errors import InputError
from analysis.tables.dataset import FORMAT_NAME, FORMAT_VERSION, Manifest
from firesim.experiments.conditions import split_condition
from firesim.experiments.design import Design
from firesim.experiments.identity import (
    build_identity,
    compute_file_digest,
    find_differences,
    find_scenario_differences,
    is_file_setting,
)
from firesim.scenario.schema import Scenario
from firesim.trial.variables import Column, get_table_columns

_LIBRARIES = ("numba", "numpy", "pyarrow", "simpy")
_TRIAL_COLUMN = Column("trial", "id", "", "The trial's index in the design, from 0", "int")
_ERROR_COLUMNS = [
    Column("seed", "id", "", "The seed of the trial that raised", "int"),
    Column("condition", "record", "", "The values that the design gave it, as JSON", "str"),
    Column("error", "record", "", "The exception's type and message", "str"),
    Column("place", "record", "", "The module, line and function that raised", "str"),
]


def build_manifest(scenario: Scenario, design: Design, condition_scenarios: Iterable[Scenario]) -> Manifest:
    """Build the manifest of an unfinished sweep. Its columns are the union over `condition_scenarios`."""
    identity = build_identity(scenario)
    return {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "finished": False,
        "trials": design.trial_count,
        "seed": design.seed,
        "first_seed": design.first_seed,
        "design": design.to_dict(),
        "versions": {
            "simulator": identity["version"],
            "python": platform.python_version(),
            **{library: version(library) for library in _LIBRARIES},
        },
        "plugins": identity["plugins"],
        "scenario": identity["scenario"],
        "files": identity["files"] | {path: compute_file_digest(path) for path in list_varied_paths(design)},
        "dictionary": {
            table: [
                column._asdict() | {"levels": list(column.levels)} for column in (_TRIAL_COLUMN, *columns)
            ]
            for table, columns in _collect_columns(design, condition_scenarios).items()
        },
    }


def list_varied_paths(design: Design) -> list[str]:
    """List the landscape files that are levels of `design`."""
    return [
        path for name in design.names if is_file_setting(name) for path in design.get_values(name) if path
    ]


def match_varied_paths(stored: Manifest, current: Manifest) -> dict[str, str]:
    """Map each landscape file that is a level of the `current` design to its path in the `stored` one."""
    current_paths, stored_paths = (
        [label for label in manifest["files"] if not is_file_setting(label)] for manifest in (current, stored)
    )
    return dict(zip(current_paths, stored_paths, strict=False))


def replace_paths(value: Any, paths: Mapping[str, str]) -> Any:
    """Replace the strings in a JSON value that are keys of `paths`."""
    if isinstance(value, dict):
        return {key: replace_paths(item, paths) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_paths(item, paths) for item in value]
    return paths.get(value, value) if isinstance(value, str) else value


def find_manifest_differences(stored: Manifest, current: Manifest, scenario: Scenario) -> list[str]:
    """List what would make the `stored` trials and the `current` ones a mixture, the simulator aside."""
    paths = match_varied_paths(stored, current)
    differences = [
        *find_differences(stored["seed"], current["seed"], "seed"),
        *find_differences(stored["design"], replace_paths(current["design"], paths), "design"),
        *find_scenario_differences(stored, scenario),
        *(
            f"the contents of {path} differ from those of the stored file {stored_path}"
            for path, stored_path in paths.items()
            if current["files"][path] != stored["files"][stored_path]
        ),
    ]
    stored_types, current_types = (
        {
            f"{table}.{column['name']}": column["levels"] or column["dtype"]
            for table, columns in manifest["dictionary"].items()
            for column in columns
        }
        for manifest in (stored, current)
    )
    # A column that a later release added is simply not stored. One that the user registered is expected.
    requested = {plugin.replace("measure:", "trials.", 1) for plugin in current["plugins"]}
    current_types = {
        key: item for key, item in current_types.items() if key in stored_types or key in requested
    }
    differences += find_differences(stored_types, current_types, "columns")
    if (
        stored["design"]["kind"] == "latin_hypercube"
        and stored["trials"] != current["trials"]
        and differences
    ):
        differences.insert(
            0, "a Latin hypercube cannot be extended, since every point depends on their number"
        )
    return differences


def _collect_columns(design: Design, scenarios: Iterable[Scenario]) -> dict[str, Sequence[Column]]:
    tables: dict[str, dict[str, Column]] = {}
    for scenario in scenarios:
        for table, columns in get_table_columns(scenario).items():
            tables.setdefault(table, {}).update((column.name, column) for column in columns)
    settings, variables = split_condition(dict.fromkeys(design.names))
    if conflicts := settings.keys() & tables["trials"].keys():
        raise InputError(f"{min(conflicts)!r} is both a varied setting and a measure. Rename the measure")
    meanings = {name: f"The scenario's setting {name}" for name in settings}
    meanings |= {name: f"The forced value of {name}" for name in variables if name not in tables["trials"]}
    measures = list(tables["trials"].values())
    position = 1 + max(index for index, column in enumerate(measures) if column.kind == "factor")
    measures[position:position] = [
        Column(name, "factor", "", meaning, _infer_dtype(design.get_values(name)))
        for name, meaning in meanings.items()
    ]
    others = {table: list(columns.values()) for table, columns in tables.items()}
    return others | {"trials": measures, "errors": _ERROR_COLUMNS}


def _infer_dtype(values: list[Any]) -> str:
    types = {type(value) for value in values}
    if types in ({bool}, {int}):
        return types.pop().__name__
    return "float" if types <= {int, float} else "str"
