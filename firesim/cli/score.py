"""`firesim score`: score a graph, or dependencies between events, against an answer key."""

from pathlib import Path
from typing import Annotated

import typer

from firesim.cli.options import ReadOptions, add_read_options
from firesim.cli.output import ForceFlag, JsonFlag, print_result
from firesim.cli.truth import split_names
from firesim.progress import show_progress


@add_read_options
def score(
    graph: Annotated[
        Path,
        typer.Argument(
            metavar="GRAPH",
            help="JSON from `discover` or `dependencies`, an edge list, a matrix, Tetrad text or DOT.",
        ),
    ],
    read_options: ReadOptions,
    truth: Annotated[
        Path, typer.Option(metavar="FILE", help="An answer key, or a graph that is known to be exact.")
    ],
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The table that GRAPH was learned from, to estimate effects."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="The variables that the search received. The others are hidden."),
    ] = None,
    out: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Draw the errors over the answer key (.svg, .png, .pdf, .html), or list them (.csv, .json).",
        ),
    ] = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Score a recovered graph, or dependencies between events, against an answer key."""
    from analysis.scoring import score_files

    with show_progress("Scoring"):
        result = score_files(
            graph,
            truth,
            data,
            variables=split_names(columns),
            out=out or (),
            force=force,
            read_options=read_options,
        )
    print_result(result.to_dict(), str(result), as_json)
