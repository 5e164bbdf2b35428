"""Write reference.md from the code: `python docs/write_reference.py`. A test checks that it is current."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

import typer.main

import analysis
import firesim
from firesim.cli.app import app
from firesim.interventions import MECHANISMS
from firesim.trial.variables import EVENT_COLUMNS, SNAPSHOT_COLUMNS, get_trial_columns

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

[Commands](#commands) · [Python](#python) · [Columns](#columns) · [Noise mechanisms](#noise-mechanisms).
For the settings of a scenario, see [Scenarios](scenarios.md).
`docs/write_reference.py` writes this page from the code.

## Commands

Every command takes `--json`, and then prints exactly one JSON document.
Progress and warnings go to standard error. Invalid input exits with status 2, and names the cause.
"""


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def get_first_paragraph(text: str | None) -> str:
    return " ".join((text or "").split("\n\n")[0].split())


def describe_commands() -> Iterator[str]:
    group = typer.main.get_command(app)
    for name, command in group.commands.items():
        context = command.context_class(command, info_name=name)
        records = [
            parameter.get_help_record(context) for parameter in command.params if parameter.name != "as_json"
        ]
        yield f"### firesim {name}\n\n{get_first_paragraph(command.help)}\n"
        yield format_markdown_table(
            ("Argument", "Meaning"),
            (
                (f"`{usage.split(' <')[0]}`", get_first_paragraph(text))
                for usage, text in filter(None, records)
            ),
        )


def describe_functions(package: ModuleType) -> Iterator[tuple[str, str]]:
    for name in package.__all__:
        member = getattr(package, name)
        if inspect.isfunction(member):
            parameters = [
                p.replace(annotation=p.empty) for p in inspect.signature(member).parameters.values()
            ]
            yield (
                f"`{package.__name__}.{name}{inspect.Signature(parameters)}`",
                get_first_paragraph(inspect.getdoc(member)),
            )
        elif inspect.isclass(member):
            yield f"`{package.__name__}.{name}`", get_first_paragraph(inspect.getdoc(member))


def generate_sections() -> Iterator[str]:
    yield INTRODUCTION
    yield from describe_commands()
    yield "## Python\n\n`help()` describes the parameters. Invalid input raises `InputError`.\n"
    for package in (firesim, analysis):
        yield format_markdown_table((package.__name__, "What it does"), describe_functions(package))
    yield "## Columns\n\nA data set's tables also have `trial`. Factors and stage variables can be forced."
    yield "A scenario may add [further factors and stage variables](mechanisms.md).\n"
    for name, columns in (
        ("trials", get_trial_columns()),
        ("events", EVENT_COLUMNS),
        ("snapshots", SNAPSHOT_COLUMNS),
    ):
        yield f"### {name}\n"
        yield format_markdown_table(
            ("Column", "Kind", "Unit", "Meaning"),
            ((f"`{c.name}`", c.kind, c.unit, c.meaning) for c in columns),
        )
    yield "## Noise mechanisms\n"
    yield format_markdown_table(
        ("Mechanism", "What it draws"), ((f"`{name}`", meaning) for name, meaning in MECHANISMS.items())
    )


def format_reference() -> str:
    return "\n".join(generate_sections())


if __name__ == "__main__":
    PAGE.write_text(format_reference(), encoding="utf-8")
