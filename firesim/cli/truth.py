"""The command `firesim truth`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from analysis.errors import InputError
from firesim.cli.options import SeedOption, SetOption, WorkersOption, parse_pairs
from firesim.cli.output import ForceFlag, JsonFlag, announce_compilation, print_result
from firesim.progress import show_progress

SourceArgument = Annotated[
    str,
    typer.Argument(
        metavar="SCENARIO",
        help="A shipped name, a TOML file, synthetic:paper, or synthetic:KIND[:VARIABLES[:SEED]].",
    ),
]
TrialsOption = Annotated[int, typer.Option(help="The maximum number of trials for measuring the answer key.")]
TruthOption = Annotated[
    Path | None, typer.Option("--truth", metavar="FILE", help="Use this answer key instead of measuring one.")
]
OutcomeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--outcome",
        metavar="A,B",
        help="The outcomes to include. Default: the main ones in an answer key, shutdown_time in a table.",
    ),
]
HideOption = Annotated[
    list[str] | None, typer.Option("--hide", metavar="A,B", help="Variables to leave out.")
]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="The scheduler of a Dask cluster to run on.")
]


def truth(
    scenario: SourceArgument,
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE",
            help="The answer key as .json, or only its graph as .svg, .png, .pdf, .dot or .csv.",
        ),
    ],
    trials: TrialsOption = 20_000,
    seed: SeedOption = 0,
    settings: SetOption = None,
    outcome: OutcomeOption = None,
    hide: HideOption = None,
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Also write a table (.csv, .tsv, .xlsx, .parquet), and project the key onto it.",
        ),
    ] = None,
    rows: Annotated[
        int | None, typer.Option(help="The number of rows in that table. Default: 1,000.")
    ] = None,
    kind: Annotated[
        str | None, typer.Option(help="observational (the default), interventional, twins or successes.")
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="The variables to force in that table. Default: all."),
    ] = None,
    timeseries: Annotated[
        bool,
        typer.Option(
            "--timeseries",
            help="Measure the lagged graph and the impulse responses. With --out FILE.html, write a report.",
        ),
    ] = False,
    max_lag: Annotated[
        int | None, typer.Option(help="With --timeseries, the longest lag. Default: 3.")
    ] = None,
    stored_key: TruthOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure a scenario's answer key by intervention, and optionally write data to score against it."""
    write_key: Callable[..., Any]
    if timeseries:
        from firesim.report.timeseries import write_series_key

        if outcome or kind or target:
            raise InputError("--outcome, --kind and --target do not apply with --timeseries")
        write_key = partial(write_series_key, max_lag=max_lag)
    else:
        from firesim.truth import write_answer_key

        if max_lag is not None:
            raise InputError("--max-lag needs --timeseries")
        write_key = partial(
            write_answer_key, outcomes=split_names(outcome), kind=kind, targets=split_names(target)
        )

    announce_compilation()
    with show_progress("Trials") as update_progress:
        key, table = write_key(
            scenario,
            out,
            trials=trials,
            seed=seed,
            settings=parse_pairs("--set", settings),
            hide=split_names(hide) or (),
            data=data,
            rows=rows,
            truth=stored_key,
            workers=workers,
            scheduler=scheduler,
            progress=update_progress,
            force=force,
        )
    files = [f"Key: {out}", *([] if table is None else [f"Table: {data} ({len(table):,} rows)"])]
    print_result(key.to_dict(), lambda: "\n".join([str(key), *files]), as_json)


def split_names(options: list[str] | None) -> list[str] | None:
    """Flatten an option that may be repeated and may hold comma-separated names."""
    if not options:
        return None
    return [name.strip() for option in options for name in option.split(",") if name.strip()]
