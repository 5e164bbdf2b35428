"""The arguments and options that several commands share."""

from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from analysis.errors import InputError


class View(StrEnum):
    ALL = "all"
    SUCCESSES = "successes"


DataArgument = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="A data set directory, or a CSV, Excel, Parquet, Stata or SPSS file."
    ),
]
ViewOption = Annotated[View, typer.Option(help="Which trials to use.")]
TableOption = Annotated[str, typer.Option(help="The table of a data set.")]
MatrixRowsOption = Annotated[
    int | None, typer.Option("--n", metavar="N", help="DATA is a correlation or covariance matrix of N rows.")
]
OutOption = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Save as .html, .svg, .png, .pdf, .dot, .csv, .json, .lav or .txt."),
]


type ReadOptions = dict[str, Any]


def _declare_read_option(name: str, value_type: Any, metavar: str | None, help: str) -> Parameter:
    flag = "--" + name.replace("_", "-")
    option = typer.Option(flag, metavar=metavar, help=help, rich_help_panel="Reading the table")
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value_type | None, option]
    )


_READ_PARAMETERS = [
    _declare_read_option(
        "na_values", str, "A,B", "Further codes for a missing value, as in --na-values=-999."
    ),
    _declare_read_option("encoding", str, "NAME", "The text encoding, such as cp1250. Default: detected."),
    _declare_read_option("sheet", str, "NAME", "The sheet of a workbook."),
    _declare_read_option("delimiter", str, "CHAR", "One character, tab or space. Default: detected."),
    _declare_read_option("decimal", str, "MARK", "The decimal mark: a point or a comma. Default: inferred."),
    _declare_read_option("header_row", int, "N", "The row of column names, from 1. Default: detected."),
    _declare_read_option("skip_rows", str, "N,M", "The rows of the file to leave out."),
    _declare_read_option(
        "trust_values", bool, None, "Read suspected totals and missing-value codes as data."
    ),
]


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `read_options` of `command` with one option for each keyword of `read_table`.

    The command receives the options that were given as a dict, for `read_table(path, **read_options)`.
    """

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {parameter.name: arguments.pop(parameter.name) for parameter in _READ_PARAMETERS}
        command(
            **arguments, read_options={name: value for name, value in values.items() if value is not None}
        )

    parameters = [item for item in signature(command).parameters.values() if item.name != "read_options"]
    run_command.__signature__ = Signature(parameters + _READ_PARAMETERS)  # type: ignore[attr-defined]
    return run_command


ScenarioArgument = Annotated[str, typer.Argument(metavar="SCENARIO", help="A shipped name or a TOML file.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting of the scenario.")
]
SeedOption = Annotated[int, typer.Option(help="The same seed gives the same result.")]
WorkersOption = Annotated[int | None, typer.Option(min=1, help="Worker processes. Default: one per core.")]


def parse_value(text: str) -> Any:
    """Parse one value as a sweep's conditions do. The late import keeps start-up fast."""
    from firesim.experiments import conditions

    return conditions.parse_value(text)


def split_pairs(option: str, pairs: list[str] | None) -> dict[str, str]:
    """Split the KEY=VALUE arguments of `option`, keeping each value as text."""
    texts: dict[str, str] = {}
    for pair in pairs or []:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not (key and equals and text):
            raise InputError(f"{option} takes KEY=VALUE, got {pair!r}")
        if key in texts:
            raise InputError(f"{option} names {key} twice")
        texts[key] = text
    return texts


def parse_pairs(option: str, pairs: list[str] | None) -> dict[str, Any]:
    """Parse the KEY=VALUE arguments of `option`, with values in TOML syntax."""
    return {key: parse_value(text) for key, text in split_pairs(option, pairs).items()}
