"""`firesim dependencies`: which events make which failures more or less likely."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from analysis.errors import InputError
from firesim.cli.options import ReadOptions, add_read_options, split_pairs
from firesim.cli.output import ForceFlag, JsonFlag, print_result
from firesim.progress import show_progress


def _declare_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


@add_read_options
def dependencies(
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A data set, or a CSV, Excel, Parquet or XES log.")
    ],
    read_options: ReadOptions,
    trace: Annotated[list[str] | None, _declare_option("COLUMN", "Names the trace; may be repeated.")] = None,
    event: Annotated[str, _declare_option("COLUMN", "Names the event.")] = "auto",
    time: Annotated[
        list[str] | None,
        _declare_option(
            "COLUMN", "Orders the events; may be repeated. `none` is file order. Default: detected."
        ),
    ] = None,
    kind: Annotated[str, _declare_option("COLUMN", "Marks each row as a failure or a recovery.")] = "auto",
    pair: Annotated[str, _declare_option("COLUMN", "Joins a failure to its recovery.")] = "auto",
    cost: Annotated[str, _declare_option("COLUMN", "The cost of recovering, for the ranking.")] = "auto",
    one_trace: Annotated[bool, typer.Option("--one-trace", help="The whole log is one trace.")] = False,
    plain: Annotated[bool, typer.Option("--plain", help="Ignore kinds: all rows are one sequence.")] = False,
    kinds: Annotated[
        str | None, _declare_option("A,B", "Read the rows of these kinds as one sequence.")
    ] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2024.")
    ] = None,
    trust_file_order: Annotated[
        bool, typer.Option("--trust-file-order", help="Events with equal times are in order in the file.")
    ] = False,
    published: Annotated[
        bool, typer.Option("--published", help="The paper's uncorrected test, with many false positives.")
    ] = False,
    max_length: Annotated[int, _declare_option("N", "Events in the longest precursor.")] = 2,
    min_count: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Test precursors seen this often. Default: 5.")
    ] = None,
    alpha: Annotated[float, _declare_option("RATE", "The false discovery rate.")] = 0.05,
    prune: Annotated[bool, typer.Option(help="Choose between overlapping precursors.")] = True,
    compare: Annotated[
        str | None, _declare_option("DATA", "Test which dependencies differ in this log.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Find the planner state behind each, and test it on twins.")
    ] = False,
    scenario: Annotated[
        str | None,
        _declare_option("NAME", "The planner to explain. Default: the data set's, or three-fires."),
    ] = None,
    structure: Annotated[
        Path | None, _declare_option("FILE", "Explain by your own planner's table, in TOML or JSON.")
    ] = None,
    interval: Annotated[
        str | None,
        _declare_option("PRECURSOR", "Model the interval after this precursor, such as rm or ip,rm."),
    ] = None,
    snapshots: Annotated[
        str | None, _declare_option("DATA", "The snapshots, if DATA is not a data set.")
    ] = None,
    algorithm: Annotated[str, _declare_option("NAME", "The search for that model.")] = "fbd",
    columns: Annotated[str | None, _declare_option("A,B,C", "Its candidate causes. Default: all.")] = None,
    orient: Annotated[
        list[str] | None,
        _declare_option("VARIABLE=EVENT", "Give twice, to orient the edge between two variables."),
    ] = None,
    within: Annotated[int, _declare_option("N", "How many events ahead --orient looks.")] = 3,
    out: Annotated[
        list[Path] | None,
        _declare_option("FILE", "Save as .html, .svg, .png, .pdf, .dot, .csv, .txt or .json. Repeatable."),
    ] = None,
    model_out: Annotated[
        list[Path] | None, _declare_option("FILE", "Save the model of the interval likewise.")
    ] = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Find which events make the next failure, or the next event, more or less likely."""
    from analysis.dependencies import analyse_log

    if one_trace and trace:
        raise InputError("--trace and --one-trace exclude each other")
    planner_structure: Any = structure
    if (explain or scenario) and not structure:
        from firesim.studies.recovery_analysis import explain_dependencies

        source = scenario or (data if Path(data).is_dir() else "three-fires")
        planner_structure = partial(explain_dependencies, source=source)
    with show_progress("Finding dependencies") as update:
        result = analyse_log(
            data,
            compare=compare,
            structure=planner_structure,
            interval=_split_names(interval and interval.strip("[]")),
            snapshots=snapshots,
            algorithm=algorithm,
            columns=_split_names(columns),
            orient=split_pairs("--orient", orient),
            within=within,
            out=out or (),
            model_out=model_out or (),
            force=force,
            read_options=read_options,
            trace=None if one_trace else trace or "auto",
            event=event,
            time=time or "auto",
            kind=None if plain else kind,
            pair=pair,
            cost=cost,
            kinds=_split_names(kinds),
            day_first=day_first,
            trust_file_order=trust_file_order,
            published=published,
            max_length=max_length,
            min_count=min_count,
            alpha=alpha,
            prune=prune,
            progress=update,
        )
    print_result(result.to_dict(), result.__str__, as_json)


def _split_names(text: str | None) -> list[str] | None:
    return [name.strip() for name in text.split(",")] if text else None
