"""The command `firesim study`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from firesim.cli.options import SeedOption, WorkersOption
from firesim.cli.output import ForceFlag, JsonFlag, announce_compilation, print_result

LINE_WIDTH = 100


def study(
    name: Annotated[str, typer.Argument(metavar="STUDY", help="path-analysis or dependencies.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The page is written to DIR/report.html.")],
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="Trials to analyse. Default: the paper's 343, or 102.")
    ] = None,
    seed: SeedOption = 0,
    twins: Annotated[
        int | None,
        typer.Option(metavar="N", help="Seeds for the twin trials. Default: 2 for each trial, or 4."),
    ] = None,
    workers: WorkersOption = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Replicate one of the two papers, and test its conclusions by intervention."""
    from firesim.studies.papers import run_study

    announce_compilation()
    document = run_study(name, out, trials=trials, seed=seed, twins=twins, workers=workers, force=force)
    findings = [
        textwrap.fill(finding.replace("`", ""), LINE_WIDTH, initial_indent="- ", subsequent_indent="  ")
        for finding in document["findings"].values()
    ]
    print_result(document, "\n".join([*findings, "", f"Report: {document['page']}"]), as_json)
