"""The scenarios that ship with the package. This module imports nothing heavy, so listing them is instant."""

import tomllib
from pathlib import Path

from analysis.errors import InputError, format_unknown_name

DEFAULT = "phoenix"
_DIRECTORY = Path(__file__).with_name("shipped")


def list_builtin_scenarios() -> list[str]:
    """Return the names of the shipped scenarios outside the suite, with the default first."""
    names = (path.stem for path in _DIRECTORY.glob("*.toml"))
    return sorted(names, key=lambda name: (name != DEFAULT, name))


def list_suite_scenarios(*, timeseries: bool = False) -> list[str]:
    """Return the suite's static scenarios, or its time series, as `suite/NAME`."""
    names = (path.stem for path in _DIRECTORY.glob("suite/*.toml"))
    return sorted(f"suite/{name}" for name in names if name.startswith(("season", "series-")) == timeseries)


def is_builtin_scenario(name: object) -> bool:
    """Return whether `name` is the name of a shipped scenario, inside the suite or outside it."""
    return isinstance(name, str) and name in _list_candidates(name)


def _list_candidates(name: str) -> list[str]:
    if name.startswith("suite"):
        return list_suite_scenarios() + list_suite_scenarios(timeseries=True)
    return list_builtin_scenarios()


def get_builtin_path(name: str) -> Path:
    """Return the file of the shipped scenario `name`, or raise InputError."""
    if not is_builtin_scenario(name):
        raise InputError(format_unknown_scenario(name))
    return _DIRECTORY / f"{name}.toml"


def format_unknown_scenario(name: str) -> str:
    return format_unknown_name("shipped scenario", name, _list_candidates(name))


def read_builtin_description(name: str) -> str:
    return tomllib.loads(get_builtin_path(name).read_text(encoding="utf-8"))["description"]
