"""The benchmark from end to end: build each task's data sets, run every algorithm, and collect the result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import firesim
from analysis.errors import InputError, format_unknown_name
from analysis.files import PathLike, validate_output_paths
from analysis.scoring import compute_sortability
from analysis.validation import to_list, validate_choice, validate_integer, validate_number, validate_seed
from firesim.parallel.dispatch import reuse_workers
from firesim.progress import Progress, show_progress
from firesim.studies.benchmark.algorithms import name_algorithms, select_algorithms, to_option_grid
from firesim.studies.benchmark.execution import DataSet, run_algorithms, validate_user_algorithms
from firesim.studies.benchmark.provenance import describe_provenance
from firesim.studies.benchmark.result import Benchmark, list_output_paths
from firesim.tasks import Task
from firesim.tasks.graph import GraphTask
from firesim.tasks.loader import MIN_ROWS, build_task, get_task_class, list_task_options
from firesim.tasks.source import TaskSource
from firesim.truth.answer_key import DEFAULT_TRIALS
from firesim.truth.data_generation import MAX_ROWS
from firesim.truth.runner import create_random_stream, draw_seeds

SUITE = "suite"
MAX_REPEATS = 1000
MAX_CELLS = 50_000_000
MAX_TIMEOUT_S = 10**6
# Progress is reported in steps: this many for building the data sets, and as many for running algorithms.
PHASE_STEPS = 10_000


def benchmark(
    source: Any = "benchmark",
    algorithms: Iterable[Any] | Mapping[str, Any] = (),
    *,
    task: str | Sequence[str] = "observational",
    sizes: Sequence[int] = (200, 1000, 5000),
    repeats: int = 5,
    seed: int = 0,
    out: PathLike | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    task_options: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    truth: Any = None,
    trials: int = DEFAULT_TRIALS,
    outcomes: Iterable[str] | None = None,
    hide: Iterable[str] = (),
    view: str = "all",
    raw: bool = False,
    timeout_s: float = 60.0,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Benchmark:
    """Rank algorithms across scenarios, tasks and sample sizes.

    Parameters
    ----------
    source
        A scenario, synthetic model or `Process`, or a list of them. `"suite"` stands for every scenario of
        the suite that offers the task.
    algorithms
        Built-in names, `"module:function"` references or functions, or a dict from labels to these. If no
        built-in one is named, all take part. Baselines and the oracle always do.
    task
        The name of a task, or a list of names.
    sizes
        The row counts. A smaller data set is the first rows of a larger one.
    repeats
        The number of independent data sets for each scenario and size.
    seed
        The same seed gives the same data.
    out
        The output directory. It also keeps the trials and the finished runs, so that a second call repeats
        only what has changed.
    options
        Keywords for each algorithm, as in `{"pc": {"alpha": [0.01, 0.05]}}`. Each combination of the values
        in lists is ranked separately.
    task_options
        The tasks' own options, as for `load_task`.
    settings
        Changes to the scenarios, by dotted name.
    truth, trials
        An answer key measured earlier, or else the budget for measuring one that is not shipped.
    outcomes, hide
        The outcomes to include in the data, and the variables to leave out.
    view
        `"successes"` is the same as `task="selection"`.
    raw
        Show algorithms the columns' names, order and units. By default they are anonymized.
    timeout_s
        The time limit for one run of one algorithm.
    workers, scheduler
        The number of local processes, and the address of a Dask scheduler that runs the trials.
    force
        Replace output files that firesim did not write.
    progress
        Called with the steps done and their total.

    Returns
    -------
    Benchmark
    """
    sizes = sorted({validate_integer("each size", size, MIN_ROWS, MAX_ROWS) for size in to_list(sizes)})
    if not sizes:
        raise InputError("sizes must hold at least one row count")
    validate_integer("repeats", repeats, 1, MAX_REPEATS)
    validate_number("timeout", timeout_s, 0, MAX_TIMEOUT_S, exclusive=True)
    view = validate_choice("view", view, ("all", "successes"))
    hide = to_list(hide)
    outcomes = None if outcomes is None else to_list(outcomes)
    algorithms = name_algorithms(algorithms)
    provenance = describe_provenance(
        source=source,
        algorithms=algorithms,
        task=task,
        sizes=sizes,
        repeats=repeats,
        seed=seed,
        options={name: to_option_grid(values) for name, values in (options or {}).items()},
        task_options=task_options,
        settings=settings,
        truth=truth,
        trials=trials,
        outcomes=outcomes,
        hide=hide,
        view=view,
        raw=raw,
        timeout_s=timeout_s,
    )
    task_classes = _select_tasks(task, view)
    task_options = _distribute_task_options(
        dict(task_options or {}) | ({"hide": hide} if hide else {}), task_classes
    )
    specs = select_algorithms(algorithms, options or {}, task_classes)
    if out is not None:
        validate_output_paths(*list_output_paths(Path(out), list(specs)), force=force)
    template = TaskSource(None, settings, outcomes, truth, trials, seed, workers, scheduler)
    sources = {
        task_class.name: _list_sources(source, task_class, template, out) for task_class in task_classes
    }
    validate_user_algorithms(specs)
    # The first repeat keeps the seed, so that seed 0 uses the suite's shipped rows.
    seeds = [validate_seed(seed), *draw_seeds(create_random_stream(seed, "benchmark"), repeats - 1)]

    with show_progress("Benchmark", progress) as update:
        with reuse_workers():
            data_sets = _build_data_sets(sources, sizes, seeds, task_options, raw, update)
        runs = run_algorithms(
            specs,
            data_sets,
            timeout_s,
            workers,
            None if out is None else Path(out, "data", "runs"),
            lambda done, total: update(PHASE_STEPS + PHASE_STEPS * done // total, 2 * PHASE_STEPS),
        )

    tasks = {
        (item.task.name, item.task.scenario): item.task
        for item in data_sets
        if (item.repeat, item.task.row_count) == (1, sizes[-1])
    }
    scenarios = list(dict.fromkeys(scenario for _, scenario in tasks))
    description = {
        "source": source if isinstance(source, str) and source == SUITE else ", ".join(scenarios),
        "scenarios": scenarios,
        "tasks": list(specs),
        "task_options": task_options,
        "sizes": sizes,
        "repeats": repeats,
        "seed": seed,
        "view": view,
        "raw": raw,
        "version": firesim.__version__,
        "suite_version": next(filter(None, (task.suite_version for task in tasks.values())), None),
    }
    provenance = {name: description[name] for name in ("version", "suite_version")} | provenance
    result = Benchmark(runs, tasks, list(map(_describe_data_set, data_sets)), description, provenance)
    if out is not None:
        result.save(out, force=force)
    return result


def _select_tasks(task: str | Sequence[str], view: str) -> list[type[Task]]:
    task_classes = list(dict.fromkeys(map(get_task_class, to_list(task))))
    if not task_classes:
        raise InputError("task must name at least one task")
    if view == "all":
        return task_classes
    if {task_class.name for task_class in task_classes} - {"observational", "selection"}:
        raise InputError("view 'successes' is the task 'selection', and cannot be combined with another task")
    return [get_task_class("selection")]


def _distribute_task_options(
    options: Mapping[str, Any], task_classes: Sequence[type[Task]]
) -> dict[str, dict[str, Any]]:
    """Give each option to the tasks that take it."""
    accepted = {task_class.name: list_task_options(task_class) for task_class in task_classes}
    valid_names = list(dict.fromkeys(name for names in accepted.values() for name in names))
    for name in options:
        if name not in valid_names:
            raise InputError(format_unknown_name("task option", name, valid_names))
    return {
        task: {name: options[name] for name in names if name in options} for task, names in accepted.items()
    }


def _list_sources(
    source: Any, task_class: type[Task], template: TaskSource, out: PathLike | None
) -> list[TaskSource]:
    sources: dict[str, TaskSource] = {}
    for item in source if isinstance(source, list | tuple) else [source]:
        for member in (
            task_class.list_suite_scenarios() if isinstance(item, str) and item == SUITE else [item]
        ):
            candidate = replace(template, source=member)
            task_class.validate_source(candidate)
            # The suite's trials are the same for every benchmark, so they stay in the user's cache.
            if out is not None and not candidate.suite_name:
                candidate.cache_directory = Path(out, "data")
            if sources.setdefault(candidate.name, candidate).source != member:
                raise InputError(f"two scenarios are named {candidate.name!r}. Give each its own `name`")
    if not sources:
        raise InputError("source must name at least one scenario")
    if template.truth is not None and len(sources) > 1:
        raise InputError(f"truth is the answer key of one scenario, but {len(sources)} are given")
    return list(sources.values())


def _build_data_sets(
    sources: Mapping[str, list[TaskSource]],
    sizes: Sequence[int],
    seeds: Sequence[int],
    task_options: Mapping[str, Mapping[str, Any]],
    raw: bool,
    update: Progress,
) -> list[DataSet]:
    pairs = [(task, source) for task, members in sources.items() for source in members]
    cell_count = sum(source.count_variables() for _, source in pairs) * sizes[-1] * len(seeds)
    if cell_count > MAX_CELLS:
        raise InputError(
            f"rows × repeats × variables over all scenarios and tasks must be at most {MAX_CELLS:,}, "
            f"got {cell_count:,}. Run the tasks one at a time, or ask for fewer rows or repeats"
        )
    requests = list(product(pairs, enumerate(seeds, 1)))
    data_sets = []
    for index, ((task_name, source), (repeat, seed)) in enumerate(requests):
        source.progress = lambda done, total, index=index: update(
            int(PHASE_STEPS * (index + done / max(total, 1)) / len(requests)), 2 * PHASE_STEPS
        )
        # The largest size comes first, so that the smaller ones find their trials in the cache.
        for size in reversed(sizes):
            task = build_task(source, task_name, size, seed, task_options[task_name]).prepare_for_benchmark()
            source.progress = lambda done, total: None
            data_sets.append(DataSet(task, repeat, raw))
    return data_sets


def _describe_data_set(data_set: DataSet) -> dict[str, Any]:
    task = data_set.task
    description = {
        "task": task.name,
        "scenario": task.scenario,
        "rows": task.row_count,
        "repeat": data_set.repeat,
        "complete_rows": len(task.data),
        "variable_count": len(task.variables),
    }
    if not (isinstance(task, GraphTask) and task.has_static_rows):
        return description
    sortability = compute_sortability(task.data[task.variables], task.truth.graph)
    return description | {f"{name}_sortability": share for name, share in sortability.items()}
