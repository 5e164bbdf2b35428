"""`firesim run`."""

from pathlib import Path
from typing import Annotated

import typer

from firesim.cli.options import ScenarioArgument, SeedOption, SetOption, parse_pairs
from firesim.cli.output import (
    ForceFlag,
    JsonFlag,
    announce_compilation,
    print_message,
    print_result,
)
from firesim.progress import show_progress


def run(
    scenario: ScenarioArgument,
    seed: SeedOption = 0,
    settings: SetOption = None,
    do: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VARIABLE=VALUE",
            help="Force a variable. Also noise.MECHANISM=SEED, recovery.K=METHOD, fault.NAME=0 and "
            "SERIES@STEP=VALUE.",
        ),
    ] = None,
    animate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save a replay (.html or .gif) or a map (.png).")
    ] = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Run one trial and print its measures."""
    from firesim.trial import load_scenario, run_trial

    announce_compilation()
    if animate is not None:
        from firesim.report.replay import save_replay, validate_replay_path

        validate_replay_path(animate, force=force)
    with show_progress("Running the trial") as update_progress:
        trial = run_trial(
            load_scenario(scenario, parse_pairs("--set", settings)), seed, parse_pairs("--do", do)
        )
        if animate is not None:
            save_replay(trial, animate, update_progress, force=force)
    for name in trial.list_unused_recoveries():
        print_message(f"{name}={trial.do[name]} changed nothing: it applies to no failure with that number")
    print_result(trial.measures, lambda: str(trial), as_json)
