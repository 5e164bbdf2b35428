"""Reads a TOML file and dotted settings into a scenario whose types and ranges are validated."""

import re
import tomllib
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from analysis.errors import InputError, format_unknown_name
from firesim.scenario.builtin import (
    DEFAULT,
    format_unknown_scenario,
    get_builtin_path,
    is_builtin_scenario,
)
from firesim.scenario.factors import FACTORS
from firesim.scenario.schema import Scenario

MAX_FILE_BYTES = 10_000_000
MAX_KEY_DEPTH = 8
# The parser's time and memory are quadratic in the number of parts of a dotted key.
_OVERLONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){50}""")
# The usual causes of a syntax error, as patterns of the offending line.
_SYNTAX_HINTS = {
    "[“”‘’]": "Replace the typographic quotes by straight ones",
    "[\u00a0\u200b\u202f\u2212\u2013]": "Replace the typographic space or dash by a plain one",
    r'"[^"]*\\': "Write a path with forward slashes, or in single quotes",
    r"=\s*-?\d+,\d": "Write a number with a decimal point and no thousands separator",
    r"=\s*(True|False|TRUE|FALSE)": "Write true and false in lower case",
}


def read_scenario(source: str | Path, settings: Mapping[str, Any]) -> Scenario:
    """Read the shipped scenario or file `source`, fill in what it extends, and apply dotted `settings`."""
    path = get_builtin_path(str(source)) if is_builtin_scenario(source) else Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{source} is no file, and {format_unknown_scenario(str(source))}")
    tables = _read_tables(path)
    if is_builtin_scenario(source):
        tables["name"] = source
    return _build_scenario(tables, settings, str(source))


def copy_scenario(scenario: Scenario, settings: Mapping[str, Any]) -> Scenario:
    """Return a copy of `scenario` with the dotted `settings` applied."""
    return _build_scenario(scenario.model_dump(mode="json"), settings, scenario.name)


def _parse_file(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: a scenario file may have at most {MAX_FILE_BYTES:,} bytes")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if _OVERLONG_KEY.search(text):
            raise RecursionError
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8, as TOML requires. Save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path}: the nesting is too deep; a scenario needs four levels at most") from None
    except tomllib.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1]
        hint = next((f". {hint}" for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, line)), "")
        raise InputError(f"{path}: not valid TOML: {error}: {line.strip()!r:.80}{hint}") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def _read_tables(path: Path) -> dict[str, Any]:
    tables = _parse_file(path)
    if not tables:
        raise InputError(f"{path}: the file is empty. `firesim scenarios {DEFAULT}` prints an example")
    _resolve_landscape_paths(tables, path.parent)
    if "sweep" in tables:
        tables["sweep"] = _prefix_sweep_paths(path.parent, tables["sweep"])
    tables.setdefault("name", path.stem)
    if path == get_builtin_path(DEFAULT):
        return tables
    parent = str(tables.pop("extends", DEFAULT))
    if not is_builtin_scenario(parent):
        raise InputError(f"{path}: extends: {format_unknown_scenario(parent)}")
    return _merge_tables(_read_tables(get_builtin_path(parent)) | {"description": ""}, tables)


def _merge_tables(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge tables recursively. A list, or a factor's complete distribution, replaces the inherited one."""
    merged = base | overrides
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            is_distribution = "derived" in value or "median" in value or {"low", "high"} <= set(value)
            merged[key] = value if is_distribution else _merge_tables(base[key], value)
    return merged


def _resolve_landscape_paths(tables: dict[str, Any], directory: Path) -> None:
    """Make the landscape's paths absolute, so that they are valid in any process."""
    landscape = tables.get("landscape")
    if isinstance(landscape, dict):
        for key, value in landscape.items():
            if key.endswith("_file") and isinstance(value, str) and value:
                landscape[key] = str((directory / Path(value).expanduser()).absolute())


def _prefix_sweep_paths(directory: Path, value: Any, key: str = "", depth: int = 0) -> Any:
    """Prefix the paths that a design varies with `directory`. They stay relative, since they are levels."""
    if isinstance(value, dict) and depth < MAX_KEY_DEPTH:
        return {name: _prefix_sweep_paths(directory, item, name, depth + 1) for name, item in value.items()}
    if isinstance(value, list) and depth < MAX_KEY_DEPTH:
        return [_prefix_sweep_paths(directory, item, key, depth + 1) for item in value]
    is_path = key.endswith("_file") and isinstance(value, str) and value
    return str(directory / Path(value).expanduser()) if is_path else value


def _build_scenario(tables: dict[str, Any], settings: Mapping[str, Any], source: str) -> Scenario:
    for key, value in settings.items():
        _assign_setting(tables, key, value)
    _resolve_landscape_paths(tables, Path.cwd())
    try:
        return Scenario.model_validate(tables)
    except ValidationError as error:
        messages = [_format_validation_error(details) for details in error.errors()[:10]]
        raise InputError(f"{source}: " + "\n  ".join(messages)) from None


def _assign_setting(tables: dict[str, Any], key: str, value: Any) -> None:
    parts = ["factors", key] if key in FACTORS else key.split(".")
    if len(parts) > MAX_KEY_DEPTH:
        raise InputError(f"{key[:80]}: the nesting is too deep; a setting has at most {MAX_KEY_DEPTH} parts")
    container: Any = tables
    for depth, part in enumerate(parts):
        subscript: int | str = part
        prefix = ".".join(parts[:depth])
        if isinstance(container, list):
            if not (part.isdecimal() and int(part) < len(container)):
                raise InputError(f"{key}: {prefix} is a list of {len(container)}, numbered from 0")
            subscript = int(part)
        elif isinstance(container, dict):
            container.setdefault(part, {})
        else:
            raise InputError(f"{key}: {prefix} is a value, not a table")
        if depth == len(parts) - 1:
            container[subscript] = deepcopy(value)
        container = container[subscript]


def _format_validation_error(details: Any) -> str:
    location, kind = details["loc"], details["type"]
    setting = ".".join(map(str, location))
    if kind == "extra_forbidden":
        return f"{setting}: {format_unknown_name('setting', location[-1], _list_field_names(location[:-1]))}"
    if kind == "missing":
        return f"{setting}: is missing"
    if kind == "value_error":
        return f"{setting}: {details['ctx']['error']}".removeprefix(": ")
    if kind == "tuple_type" and setting in ("fires", "wind.schedule", "watchtowers.places"):
        return f"{setting}: should be a list of tables, each headed [[{setting}]] in a file"
    messages = {"tuple_type": "should be a list, in [brackets]", "model_type": "should be a table"}
    message = messages.get(kind, details["msg"].removeprefix("Input "))
    return f"{setting}: {message}, got {details['input']!r:.80}"


def _list_field_names(location: tuple[str | int, ...]) -> list[str]:
    section: Any = Scenario
    for part in location:
        if isinstance(part, str):
            section = section.model_fields[part].annotation
        while not (isinstance(section, type) and issubclass(section, BaseModel)):
            if not get_args(section):
                return []
            section = get_args(section)[0]
    return list(section.model_fields)
