"""`firesim suite`, `firesim task` and `firesim benchmark`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import firesim
from analysis.errors import InputError
from analysis.text import format_table
from firesim.cli.options import SeedOption, SetOption, WorkersOption, parse_pairs, parse_value, split_pairs
from firesim.cli.output import ForceFlag, JsonFlag, announce_compilation, print_result
from firesim.cli.truth import (
    HideOption,
    OutcomeOption,
    SchedulerOption,
    SourceArgument,
    TrialsOption,
    TruthOption,
    split_names,
)

TASK_HELP = "A task that `firesim suite` lists, such as observational or effects."
TaskOptionOption = Annotated[
    list[str] | None,
    typer.Option("--task-option", metavar="NAME=VALUE", help="An option of the task. Repeatable."),
]


def suite(as_json: JsonFlag = False) -> None:
    """List the scenarios of the benchmark suite, and the tasks that each offers."""
    catalog = firesim.list_suite()
    version = catalog["suite_version"].iloc[0]
    records = catalog.drop(columns="suite_version").to_dict("records")
    rows = [
        (row["name"], row["variable_count"], row["edge_count"], " ".join(row["tasks"])) for row in records
    ]
    table = format_table(rows, ["name", "variables", "edges", "tasks"], right_aligned={1, 2})
    print_result(
        {"suite_version": version, "scenarios": records}, f"Suite version {version}\n\n{table}", as_json
    )


def task(
    scenario: SourceArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory for the data and the answer key.")],
    task_name: Annotated[str, typer.Option("--task", metavar="NAME", help=TASK_HELP)] = "observational",
    rows: Annotated[int, typer.Option(metavar="N", help="The number of rows.")] = 1000,
    seed: SeedOption = 0,
    anonymize: Annotated[
        bool,
        typer.Option("--anonymize", "--anonymise", help="Shuffle, standardize and rename the columns."),
    ] = False,
    task_option: TaskOptionOption = None,
    settings: SetOption = None,
    truth: TruthOption = None,
    trials: TrialsOption = 20_000,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a task's data to one file and its answer key to another."""
    loaded = firesim.load_task(
        scenario,
        task_name,
        rows,
        seed,
        anonymize=anonymize,
        settings=parse_pairs("--set", settings),
        truth=truth,
        trials=trials,
        workers=workers,
        scheduler=scheduler,
        out=out,
        force=force,
        **parse_pairs("--task-option", task_option),
    )
    paths = [str(out / name) for name in loaded.list_documents()]
    print_result(loaded.to_dict() | {"files": paths}, "\n".join([repr(loaded), *paths]), as_json)


def benchmark(
    scenarios: Annotated[
        list[str],
        typer.Argument(
            metavar="SCENARIO...",
            help="`suite`, a shipped name, a TOML file, or synthetic:KIND[:VARIABLES[:SEED]].",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The directory for the results. A second run resumes from it.")
    ],
    algorithm: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[LABEL=]NAME",
            help="A built-in name, MODULE:FUNCTION or FILE.py:FUNCTION. Repeatable. "
            "If no built-in algorithm is named, all of them take part.",
        ),
    ] = None,
    task_names: Annotated[
        list[str] | None, typer.Option("--task", metavar="NAME", help=f"{TASK_HELP} Repeatable.")
    ] = None,
    sizes: Annotated[str, typer.Option(metavar="N,N", help="The row counts.")] = "200,1000,5000",
    repeats: Annotated[int, typer.Option(help="The number of data sets for each scenario and size.")] = 5,
    option: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ALGORITHM.NAME=A,B",
            help="Values of an option to rank separately, such as pc.alpha=0.01,0.05. Repeatable.",
        ),
    ] = None,
    task_option: TaskOptionOption = None,
    seed: SeedOption = 0,
    settings: SetOption = None,
    truth: TruthOption = None,
    trials: TrialsOption = 20_000,
    outcome: OutcomeOption = None,
    hide: HideOption = None,
    view: Annotated[str, typer.Option(help="all, or successes, which is --task selection.")] = "all",
    raw: Annotated[
        bool, typer.Option("--raw", help="Show algorithms the columns' names, order and units.")
    ] = False,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The time limit for one run of one algorithm.")
    ] = 60,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Rank algorithms, yours among them, across scenarios, tasks and sample sizes."""
    from firesim.studies.benchmark.result import PAGE_NAME

    try:
        row_counts = [int(size) for size in split_names([sizes]) or ()]
    except ValueError:
        raise InputError(f"--sizes must be integers separated by commas, got {sizes!r}") from None
    announce_compilation()
    result = firesim.benchmark(
        scenarios[0] if len(scenarios) == 1 else scenarios,
        _parse_algorithms(algorithm),
        task=split_names(task_names) or "observational",
        sizes=row_counts,
        repeats=repeats,
        seed=seed,
        out=out,
        options=_parse_algorithm_options(option),
        task_options=parse_pairs("--task-option", task_option),
        settings=parse_pairs("--set", settings),
        truth=truth,
        trials=trials,
        outcomes=split_names(outcome),
        hide=split_names(hide) or (),
        view=view,
        raw=raw,
        timeout_s=timeout,
        workers=workers,
        scheduler=scheduler,
        force=force,
    )
    page = out / PAGE_NAME
    print_result(result.to_dict() | {"page": str(page)}, f"{result}\n\nLeaderboard: {page}", as_json)


def _parse_algorithm_options(pairs: list[str] | None) -> dict[str, dict[str, Any]]:
    options: dict[str, dict[str, Any]] = {}
    for dotted_name, text in split_pairs("--option", pairs).items():
        algorithm, _, name = dotted_name.rpartition(".")
        if not (algorithm and name.isidentifier()):
            raise InputError(
                f"--option must be ALGORITHM.NAME=VALUE, such as pc.alpha=0.01, got {dotted_name!r}"
            )
        options.setdefault(algorithm, {})[name] = [parse_value(value) for value in text.split(",")]
    return options


def _parse_algorithms(arguments: list[str] | None) -> dict[str, str]:
    from firesim.studies.benchmark.algorithms import name_algorithms

    algorithms: dict[str, str] = {}
    for argument in split_names(arguments) or ():
        label, _, text = argument.rpartition("=")
        (reference,) = name_algorithms(text).values()
        label = label.strip() or reference
        if algorithms.setdefault(label, reference) != reference:
            raise InputError(f"--algorithm gives the label {label!r} to {algorithms[label]} and {reference}")
    return algorithms
