"""`firesim sweep`: run many trials into a data set."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from analysis.errors import InputError
from analysis.text import format_count
from firesim.cli.options import (
    ReadOptions,
    ScenarioArgument,
    SeedOption,
    SetOption,
    WorkersOption,
    add_read_options,
    parse_pairs,
    split_pairs,
)
from firesim.cli.output import (
    EXIT_INTERRUPTED,
    EXIT_TRIALS_RAISED,
    JsonFlag,
    announce_compilation,
    print_message,
    print_result,
)

if TYPE_CHECKING:
    from firesim.scenario.schema import SweepSection


@add_read_options
def sweep(
    scenario: ScenarioArgument,
    read_options: ReadOptions,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The data set's directory.")],
    trials: Annotated[
        int | None, typer.Option(min=1, help="The total number of trials, spread evenly over the design.")
    ] = None,
    seed: SeedOption = 0,
    settings: SetOption = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,C", help="Levels of a variable or a setting, or a range LOW..HIGH."),
    ] = None,
    design: Annotated[
        str | None, typer.Option(help="factorial (default), random or latin_hypercube.")
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table of conditions. With a seed column it replays trials."),
    ] = None,
    replicates: Annotated[int | None, typer.Option(min=1, help="Trials of each condition.")] = None,
    common_seeds: Annotated[bool | None, typer.Option(help="Give every condition the same seeds.")] = None,
    workers: WorkersOption = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
    chunk_trials: Annotated[
        int | None, typer.Option(min=1, help="Trials in a chunk. Default: about two seconds of work.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a data set in DIR that this sweep cannot resume.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run many trials into a data set. Run it again to resume, or with more --trials to extend."""
    resume_message = f"The finished trials are stored in {out}. Run the same command again to resume."
    try:
        from analysis.tables.dataset import TrialErrorWarning
        from firesim.experiments import runner
        from firesim.experiments.conditions import parse_levels
        from firesim.trial import load_scenario

        announce_compilation()
        changes = parse_pairs("--set", settings)
        levels = {key: parse_levels(key, text) for key, text in split_pairs("--vary", vary).items()}
        with warnings.catch_warnings():
            # The summary reports them.
            warnings.simplefilter("ignore", TrialErrorWarning)
            loaded_scenario = load_scenario(scenario, changes)
            if not table:
                _warn_of_overridden_settings(changes, loaded_scenario.sweep)
            data = runner.sweep(
                loaded_scenario,
                trials,
                seed,
                workers,
                out,
                levels or None,
                design=design,
                table=table,
                replicates=replicates,
                common_seeds=common_seeds,
                scheduler=scheduler,
                chunk_trials=chunk_trials,
                read_options=read_options,
                force=force,
            )
    except KeyboardInterrupt:
        print_message(f"Stopped. {resume_message}")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    except (OSError, MemoryError) as error:
        if (out / "manifest.json").exists():
            print_message(resume_message)
        if isinstance(error, MemoryError):
            raise InputError("memory ran out. Use fewer workers, or a smaller landscape") from None
        raise
    summary = data.get_summary()
    print_result(summary, _format_summary(summary), as_json)
    if summary["errors"]:
        raise typer.Exit(EXIT_TRIALS_RAISED)


def _warn_of_overridden_settings(keys: Iterable[str], section: SweepSection) -> None:
    varied = section.table[0] if section.table else section.vary
    for key in keys:
        if key.removeprefix("factors.") in varied:
            print_message(f"warning: --set {key} changes nothing, because the scenario's [sweep] varies it")


def _format_summary(summary: dict[str, Any]) -> str:
    completed_count = summary["trials"] - summary["errors"]
    lines = [
        f"Stored {format_count(summary['trials'], 'trial')} of {summary['scenario']} in {summary['path']}"
    ]
    if summary["varied"]:
        lines.append(f"Design: {summary['design']}, over {', '.join(summary['varied'])}")
    if completed_count:
        lines.append(f"Successes: {summary['successes']:,} ({summary['successes'] / completed_count:.1%})")
    if summary["errors"]:
        lines.append(f"Errors: {format_count(summary['errors'], 'trial')} raised. See the table `errors`:")
        lines += [
            f"  trial {row['trial']}, seed {row['seed']}: {row['error']} ({row['place']})"
            for row in summary["first_errors"]
        ]
    return "\n".join(lines)
