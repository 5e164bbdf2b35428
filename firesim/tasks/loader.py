"""The catalogue of the suite, and the one-line loader for its tasks."""

import pkgutil
from collections.abc import Mapping
from typing import Any

import pandas as pd

from analysis.errors import InputError, format_unknown_name
from analysis.files import PathLike
from analysis.validation import validate_choice, validate_integer, validate_seed
from firesim import suite
from firesim.progress import Progress, show_progress
from firesim.tasks.base import Task, list_parameters
from firesim.tasks.source import TaskSource
from firesim.truth.answer_key import DEFAULT_TRIALS
from firesim.truth.data_generation import MAX_ROWS

# Each class is imported on first use, so that loading one task never waits for another's libraries.
TASKS = {
    "observational": "graph:ObservationalTask",
    "interventional": "graph:InterventionalTask",
    "latent": "graph:LatentTask",
    "selection": "graph:SelectionTask",
    "timeseries": "timeseries:TimeSeriesTask",
    "impulse_response": "timeseries:ImpulseResponseTask",
    "active": "active:ActiveTask",
    "effects": "effects:EffectsTask",
    "root_cause": "root_cause:RootCauseTask",
}
MIN_ROWS = 30


def get_task_class(name: str) -> type[Task]:
    """Return the class of the task called `name`."""
    return pkgutil.resolve_name(f"firesim.tasks.{TASKS[validate_choice('task', name, TASKS)]}")


def list_suite() -> pd.DataFrame:
    """List the scenarios of the benchmark suite.

    Returns
    -------
    DataFrame
        One row per scenario, with its `name`, `variable_count`, `edge_count` (the scored edges), the list of
        its `tasks`, a `description` and the `suite_version`.
    """
    scenarios = {name: get_task_class(name).list_suite_scenarios() for name in TASKS}
    return pd.DataFrame(
        {
            "name": entry.name,
            "variable_count": entry.variable_count,
            "edge_count": entry.edge_count,
            "tasks": [task for task, names in scenarios.items() if entry.name in names],
            "description": entry.description,
            "suite_version": suite.SUITE_VERSION,
        }
        for entry in suite.list_suite_entries()
    )


def load_task(
    scenario: Any,
    task: str = "observational",
    row_count: int = 1000,
    seed: int = 0,
    *,
    anonymize: bool = False,
    settings: Mapping[str, Any] | None = None,
    truth: Any = None,
    trials: int = DEFAULT_TRIALS,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    out: PathLike | None = None,
    force: bool = False,
    **options: Any,
) -> Task:
    """Load a task: its `data`, its `truth`, and `score(answer)`.

    The suite's answer keys, and 1,000 observational rows of each scenario for seed 0, are shipped. Anything
    else is simulated in parallel and cached.

    Parameters
    ----------
    scenario
        A name from `list_suite`, any other scenario, a synthetic model or a `Process`.
    task
        The name of the task, as `list_suite` gives it.
    row_count
        The number of rows, from 30 to 1,000,000.
    seed
        The same seed gives the same rows.
    anonymize
        Shuffle and standardize the columns and name them `v1`, `v2`, ..., in the answer key too.
    settings
        Changes to the scenario, by dotted name.
    truth
        An answer key measured earlier, for a scenario outside the suite.
    trials
        The budget for measuring an answer key that is neither shipped nor given.
    workers, scheduler
        The number of local processes, or the address of a Dask scheduler.
    progress
        Called with the trials done and their total. By default a terminal or notebook shows a progress bar.
    out, force
        A directory to save the task in, and whether to replace an answer key there.
    **options
        The task's own options, such as `hide`.

    Returns
    -------
    Task
    """
    with show_progress("Simulating", progress) as update:
        source = TaskSource(scenario, settings, None, truth, trials, 0, workers, scheduler, update)
        loaded = build_task(source, task, row_count, seed, options)
    if anonymize:
        loaded = loaded.anonymize()
    if out is not None:
        loaded.save(out, force=force)
    return loaded


def build_task(source: TaskSource, task: str, row_count: int, seed: int, options: Mapping[str, Any]) -> Task:
    """Validate a request, and build its task from `source`."""
    task_class = get_task_class(task)
    row_count, seed = validate_integer("row_count", row_count, MIN_ROWS, MAX_ROWS), validate_seed(seed)
    for name in options:
        if name not in (valid_names := list_task_options(task_class)):
            raise InputError(f"task {task_class.name}: {format_unknown_name('option', name, valid_names)}")
    task_class.validate_source(source)
    return task_class(
        scenario=source.name,
        suite_version=source.suite_version,
        row_count=row_count,
        seed=seed,
        options=dict(options),
        **task_class.build(source, row_count, seed, **options),
    )


def list_task_options(task_class: type[Task]) -> list[str]:
    """Return the names of the options that a task takes."""
    parameters = list_parameters(task_class.build)
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
