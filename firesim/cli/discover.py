"""`firesim discover`: search for the causal graph behind a data set or any table."""

from functools import cache
from inspect import signature
from typing import Annotated

import typer

from analysis.errors import InputError
from analysis.files import validate_output_paths
from firesim.cli.options import (
    DataArgument,
    MatrixRowsOption,
    OutOption,
    ReadOptions,
    SeedOption,
    TableOption,
    View,
    ViewOption,
    add_read_options,
    parse_pairs,
)
from firesim.cli.output import ForceFlag, JsonFlag, announce_compilation, print_result
from firesim.progress import show_progress


@add_read_options
def discover(
    data: DataArgument,
    read_options: ReadOptions,
    algorithm: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="auto, exact, order, pag, pa, fbd, ic or granger; with the extra `algorithms`, pc, fci, "
            "ges, boss, lingam, flop, gies, gfci, boss_mixed or pcmci; or your own MODULE:FUNCTION.",
        ),
    ] = "auto",
    columns: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B,C",
            help="The variables. Default: all but row identifiers; of trials, the factors, stages "
            "and main outcomes.",
        ),
    ] = None,
    dependent: Annotated[
        str | None, typer.Option(metavar="Y", help="A variable that causes no other. pa and fbd need one.")
    ] = None,
    independent: Annotated[
        list[str] | None, typer.Option(metavar="X", help="A variable that no other causes. Repeatable.")
    ] = None,
    tier: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Variables that cause none in an earlier --tier. Repeatable."),
    ] = None,
    required: Annotated[
        list[str] | None, typer.Option(metavar="CAUSE,EFFECT", help="An edge that must appear. Repeatable.")
    ] = None,
    forbidden: Annotated[
        list[str] | None,
        typer.Option(metavar="CAUSE,EFFECT", help="An edge that must not appear. Repeatable."),
    ] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Numeric columns that code unordered categories.")
    ] = None,
    target_column: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The column that names each row's forced variables, or holds `none`."
        ),
    ] = None,
    max_lag: Annotated[
        int | None, typer.Option(metavar="N", help="Treat the rows as time steps, and search lags 0 to N.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of times. Default: the row order.")
    ] = None,
    trace: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that separates the series of a panel.")
    ] = None,
    missing: Annotated[
        str,
        typer.Option(
            metavar="auto|drop|impute",
            help="Drop incomplete rows, or impute. auto drops at most 5 % of the rows.",
        ),
    ] = "auto",
    n: MatrixRowsOption = None,
    ranks: Annotated[
        bool, typer.Option("--ranks", help="Replace values by the normal scores of their ranks.")
    ] = False,
    resamples: Annotated[
        int,
        typer.Option(metavar="N", help="Repeat on N bootstrap samples, to measure each edge's stability."),
    ] = 0,
    option: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="An option of the algorithm, such as score=linear. Repeatable."
        ),
    ] = None,
    seed: SeedOption = 0,
    view: ViewOption = View.ALL,
    table: TableOption = "trials",
    out: OutOption = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Search for the causal graph behind a table."""
    from analysis import discovery
    from analysis.base import RESULT_SUFFIXES
    from analysis.discovery.selection import split_names
    from analysis.tables import read_table

    validate_output_paths(*out or [], suffixes=RESULT_SUFFIXES, inputs=[data], force=force)
    options = parse_pairs("--option", option)
    for name in options.keys() & signature(discovery.discover).parameters.keys():
        raise InputError(
            f"the algorithm has no option {name!r}. It is an argument of the command: see --help"
        )

    announce_once = cache(announce_compilation)
    with show_progress("Searching") as update_progress:
        rows = read_table(data, table=table, **read_options)

        def parse_groups(texts: list[str] | None) -> list[list[str]]:
            return [split_names(text, rows.columns) for text in texts or []]

        def parse_names(texts: list[str] | None) -> list[str]:
            return [name for group in parse_groups(texts) for name in group]

        def report_progress(done: int, total: int) -> None:
            # Only the searches that use Numba report progress, so the others never import it.
            announce_once()
            update_progress(done, total)

        result = discovery.discover(
            rows,
            algorithm,
            parse_names(columns) or None,
            dependent,
            parse_names(independent),
            tiers=parse_groups(tier),
            required=parse_groups(required),
            forbidden=parse_groups(forbidden),
            categorical=parse_names(categorical),
            target_column=target_column,
            max_lag=max_lag,
            time=time,
            trace=trace,
            view=view,
            missing=missing,
            n=n,
            ranks=ranks,
            resamples=resamples,
            seed=seed,
            progress=report_progress,
            **options,
        )
    for path in out or []:
        result.save(path, force)
    print_result(result.to_dict(), result.__str__, as_json)
