"""`firesim explain`."""

from pathlib import Path
from typing import Annotated

import typer

from firesim.cli.options import ScenarioArgument, SeedOption, SetOption, WorkersOption, parse_pairs
from firesim.cli.output import ForceFlag, JsonFlag, announce_compilation, print_message, print_result


def explain(
    scenario: ScenarioArgument,
    seed: SeedOption = 0,
    settings: SetOption = None,
    do: Annotated[
        list[str] | None,
        typer.Option(metavar="VARIABLE=VALUE", help="An intervention of the trial, as for `firesim run`."),
    ] = None,
    trials: Annotated[int, typer.Option(help="The budget of trials.")] = 600,
    workers: WorkersOption = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The page with the time lines (.html), or .json or .txt.")
    ] = Path("explanation.html"),
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Explain a failed trial: rank the single changes that would have made it succeed."""
    from firesim.studies import explanation

    announce_compilation()
    result = explanation.explain(
        scenario,
        seed,
        parse_pairs("--do", do),
        settings=parse_pairs("--set", settings),
        trials=trials,
        workers=workers,
        out=out,
        force=force,
    )
    print_result(result.to_dict(), lambda: str(result), as_json)
    print_message(f"Wrote {out}")
