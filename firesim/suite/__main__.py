"""`python -m firesim.suite`: the maintainer's commands, which regenerate and audit the shipped files."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from analysis.errors import InputError
from analysis.files import format_json
from analysis.scoring import AnswerKey
from firesim.suite.audit import DEFAULT_FRESH_TWINS, DEFAULT_ROW_COUNT, audit_suite
from firesim.suite.catalog import DATA_DIRECTORY, SuiteEntry
from firesim.suite.generation import MAX_STATIC_TRIALS, TRIALS_PER_VARIABLE, regenerate_suite

NamesArgument = Annotated[
    list[str] | None, typer.Argument(help="Scenarios such as suite/NAME. Default: all.")
]
DirectoryOption = Annotated[Path, typer.Option(help="The suite's files.", show_default="the shipped ones")]
WorkersOption = Annotated[int | None, typer.Option(help="The number of processes. Default: one per core.")]
SchedulerOption = Annotated[str | None, typer.Option(help="The address of a Dask scheduler to run on.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)


@app.command("regenerate")
def run_regeneration(
    names: NamesArgument = None,
    directory: DirectoryOption = DATA_DIRECTORY,
    trials_per_variable: Annotated[int, typer.Option(help="The budget of each key.")] = TRIALS_PER_VARIABLE,
    max_trials: Annotated[int, typer.Option(help="The largest budget of a static key.")] = MAX_STATIC_TRIALS,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure the answer keys and simulate the rows. Repeat the command to resume it."""

    def report_scenario(entry: SuiteEntry, key: AnswerKey) -> None:
        counts = f"{entry.variable_count} variables, {entry.edge_count} edges, {key.notes['trials']:,} trials"
        typer.echo(f"{entry.name}: {counts}", err=as_json)

    entries = regenerate_suite(
        names or None,
        directory,
        trials_per_variable=trials_per_variable,
        max_trials=max_trials,
        workers=workers,
        scheduler=scheduler,
        on_finished=report_scenario,
    )
    if as_json:
        typer.echo(format_json({"scenarios": [entry._asdict() for entry in entries]}))


@app.command("audit")
def run_audit(
    names: NamesArgument = None,
    directory: DirectoryOption = DATA_DIRECTORY,
    rows: Annotated[int, typer.Option(help="Rows for the tests of independence.")] = DEFAULT_ROW_COUNT,
    fresh_twins: Annotated[
        int, typer.Option(help="New twins per cause for the absent verdicts. 0 also skips the witnesses.")
    ] = DEFAULT_FRESH_TWINS,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check the suite against its requirements. The exit status is 1 if one is not met."""
    audit = audit_suite(
        names or None,
        directory,
        row_count=rows,
        fresh_twins=fresh_twins,
        workers=workers,
        scheduler=scheduler,
    )
    typer.echo(format_json(audit.to_dict()) if as_json else str(audit))
    raise typer.Exit(not all(check.is_met for check in audit.checks))


if __name__ == "__main__":
    try:
        app()
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
