"""The record from which a benchmark can be cited and repeated."""

import os
import platform
from collections.abc import Mapping
from importlib.metadata import distributions
from typing import Any

from analysis.files import to_json_value


def describe_provenance(**arguments: Any) -> dict[str, Any]:
    """Return `arguments` as JSON values, with the versions of Python and of every installed package."""
    # Of two installations of a package, the first on the import path is the one in use.
    versions = {
        metadata["Name"]: metadata["Version"]
        for metadata in reversed([package.metadata for package in distributions()])
        if metadata and "Name" in metadata
    }
    return {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "arguments": _describe_argument(arguments),
        "packages": {name: versions[name] for name in sorted(versions, key=str.lower)},
    }


def _describe_argument(value: Any) -> Any:
    """Convert `value` to JSON. A function becomes its reference, and another object the name of its type."""
    value = to_json_value(value) if hasattr(value, "tolist") else value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(name): _describe_argument(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_describe_argument, value))
    if hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', '')}:{value.__qualname__}"
    return f"<{type(value).__name__}>"
