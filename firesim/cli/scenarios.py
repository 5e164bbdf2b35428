"""`firesim scenarios`."""

import tomllib
from typing import Annotated

import typer

from firesim.cli.output import JsonFlag, print_result
from firesim.scenario.builtin import get_builtin_path, list_builtin_scenarios, read_builtin_description


def scenarios(
    name: Annotated[
        str | None, typer.Argument(help="The scenario to print, such as phoenix or suite/NAME.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the shipped scenarios, or print one to copy."""
    if name is not None:
        text = get_builtin_path(name).read_text(encoding="utf-8")
        print_result(
            {"name": name, "toml": text, "settings": tomllib.loads(text)}, text.rstrip("\n"), as_json
        )
        return
    rows = [
        {"name": name, "description": read_builtin_description(name)} for name in list_builtin_scenarios()
    ]
    print_result(
        {"scenarios": rows}, "\n".join(f"{row['name']:<19}{row['description']}" for row in rows), as_json
    )
