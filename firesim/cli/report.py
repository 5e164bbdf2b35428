"""The command `firesim report`."""

from pathlib import Path
from typing import Annotated

import typer

from firesim.cli.output import ForceFlag, JsonFlag, print_result
from firesim.progress import show_progress


def report(
    first: Annotated[Path, typer.Argument(metavar="DIR", help="A data set's directory.")],
    second: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DIR2]", help="A data set with the same seeds, to compare with DIR in pairs."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: DIR/report.html, or DIR2/comparison.html.")
    ] = None,
    outcome: Annotated[
        list[str] | None, typer.Option(help="An outcome to show, instead of the main ones. Repeatable.")
    ] = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a sweep's outcomes against its factors, or the paired differences between two sweeps."""
    from firesim.report.sweep_report import write_report

    with show_progress("Reporting"):
        result = write_report(first, second, out=out, outcomes=outcome or (), force=force)
    print_result(result.to_dict(), result.__str__, as_json)
