"""Run every algorithm on every data set, in worker processes, and score the answers."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from analysis.errors import InputError
from analysis.graph import Graph
from firesim.parallel.dispatch import count_usable_cores
from firesim.parallel.isolation import MAX_MESSAGE_LENGTH, Call, CallResult, IsolatedRunner
from firesim.progress import Progress
from firesim.studies.benchmark.algorithms import USER_ROLE, AlgorithmSpec, validate_option_names
from firesim.studies.benchmark.run import INVALID, OK, SKIPPED, TIMED_OUT, TOO_LARGE, Run
from firesim.studies.benchmark.run_cache import FileSignatures, RunCache, track_input_files
from firesim.tasks import Task


@dataclass(frozen=True, eq=False)
class DataSet:
    """One repeat of a task at one size. Unless `raw`, algorithms see it anonymized."""

    task: Task
    repeat: int
    raw: bool

    @cached_property
    def visible_task(self) -> Task:
        """The task as algorithms see it."""
        return self.task if self.raw else self.task.anonymize()

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the data and the ground truth."""
        return f"{self.task.compute_fingerprint()} {self.raw}"

    def is_at_least_as_large_as(self, other: DataSet) -> bool:
        """Whether it has the same task, and no fewer rows or variables."""
        task, other_task = self.task, other.task
        return (
            task.name == other_task.name
            and task.row_count >= other_task.row_count
            and len(task.variables) >= len(other_task.variables)
        )


class Answer(NamedTuple):
    """What a worker returns. `error` says why the algorithm's result is not a valid answer."""

    value: Any
    error: str | None
    seconds: float
    input_files: FileSignatures


def validate_user_algorithms(specs: Mapping[str, list[AlgorithmSpec]]) -> None:
    """Raise InputError, before any trial runs, for a function that is missing or lacks an option."""
    requests = {
        (id(spec.reference), *spec.options): spec
        for group in specs.values()
        for spec in group
        if spec.role == USER_ROLE and (isinstance(spec.reference, str) or spec.options)
    }
    with IsolatedRunner(timeout_s=0) as runner:
        for key, spec in requests.items():
            runner.load_function(Call(key, partial(_load_algorithm, spec)))


def run_algorithms(
    specs: Mapping[str, list[AlgorithmSpec]],
    data_sets: Sequence[DataSet],
    timeout_s: float,
    workers: int | None,
    cache_directory: Path | None,
    progress: Progress,
) -> list[Run]:
    """Run each task's algorithms on its data sets, reusing the valid runs in `cache_directory`."""
    # Small data sets come first, so that a timeout spares the larger ones.
    ordered = sorted(data_sets, key=lambda item: (len(item.task.variables), item.task.row_count, item.repeat))
    jobs = [(spec, item) for item in ordered for spec in specs[item.task.name]]
    # Each user's algorithm has workers of its own, so that it shares neither state nor input files.
    groups: dict[Any, list[int]] = {}
    for index, (spec, _) in enumerate(jobs):
        groups.setdefault(id(spec.reference) if spec.role == USER_ROLE else None, []).append(index)

    cache = RunCache(cache_directory, timeout_s)
    runs: dict[int, Run] = {}
    timeouts: list[tuple[str, DataSet]] = []

    def record_run(index: int, run: Run) -> None:
        runs[index] = run
        if run.status == TIMED_OUT:
            timeouts.append((run.algorithm, jobs[index][1]))
        progress(len(runs), len(jobs))

    def generate_calls(indices: list[int]) -> Iterator[tuple[int, Call]]:
        for index in indices:
            spec, item = jobs[index]
            if run := cache.load_run(spec, item.fingerprint) or _find_reason_to_skip(spec, item, timeouts):
                record_run(index, replace(run, algorithm=spec.name, repeat=item.repeat))
                continue
            task = replace(item.visible_task, truth=None) if spec.role == USER_ROLE else item.visible_task
            yield index, Call((task.name, spec.name), partial(_load_algorithm, spec), (task,))

    for indices in groups.values():
        with IsolatedRunner(timeout_s, min(workers or count_usable_cores(), len(indices))) as runner:
            for index, result in runner.run_calls(generate_calls(indices)):
                spec, item = jobs[index]
                run = _score_result(spec, item, result)
                cache.save_run(
                    spec, item.fingerprint, run, result.value.input_files if result.value else None
                )
                record_run(index, run)

    names = list(dict.fromkeys(spec.name for group in specs.values() for spec in group))
    return sorted(
        runs.values(),
        key=lambda run: (names.index(run.algorithm), run.task, run.scenario, run.rows, run.repeat),
    )


def _create_run(spec: AlgorithmSpec, item: DataSet, status: str, **fields: Any) -> Run:
    task = item.task
    told_outcome = bool(spec.method and spec.method.told_outcome)
    return Run(
        task.name,
        task.scenario,
        task.row_count,
        item.repeat,
        spec.name,
        spec.role,
        told_outcome,
        status,
        **fields,
    )


def _find_reason_to_skip(
    spec: AlgorithmSpec, item: DataSet, timeouts: list[tuple[str, DataSet]]
) -> Run | None:
    if spec.method and len(item.task.variables) > spec.method.max_variables:
        return _create_run(
            spec, item, TOO_LARGE, message=f"it takes at most {spec.method.max_variables} variables"
        )
    for name, other in timeouts:
        if name == spec.name and item.is_at_least_as_large_as(other):
            message = f"it timed out on {other.task.row_count:,} rows of {other.task.scenario}"
            return _create_run(spec, item, SKIPPED, message=message)
    return None


def _score_result(spec: AlgorithmSpec, item: DataSet, result: CallResult) -> Run:
    if result.status != OK:
        frame = result.find_user_frame() if spec.role == USER_ROLE else None
        location = ""
        if frame:
            # Some releases of cloudpickle drop the file name of code that they pickle by value.
            file_name = "" if frame.path.startswith("<") else f" of {Path(frame.path).name}"
            location = f" (function {frame.function}, line {frame.line}{file_name})"
        return _create_run(spec, item, result.status, message=result.message + location)
    answer: Answer = result.value
    task = item.visible_task
    try:
        if answer.error is not None:
            raise InputError(answer.error)
        metrics = task.score(answer.value).get_metrics()
    except InputError as error:
        return _create_run(
            spec, item, INVALID, message=str(error)[:MAX_MESSAGE_LENGTH], seconds=answer.seconds
        )
    # An answer of the task `active` holds its final graph.
    found = getattr(answer.value, "graph", answer.value)
    graph = found.rename(task.real_names).to_dict() if isinstance(found, Graph) else None
    return _create_run(spec, item, OK, seconds=answer.seconds, metrics=metrics, graph=graph)


def _load_algorithm(spec: AlgorithmSpec) -> Callable[[Task], Answer]:
    """In a worker, return the function that answers a task, with imports and compilation behind it."""
    input_files = track_input_files() if spec.role == USER_ROLE else {}
    if spec.method:
        run = spec.method.run
        if spec.method.warm_up:
            spec.method.warm_up()
    else:
        from analysis.discovery import load_function

        function = load_function(spec.reference) if isinstance(spec.reference, str) else spec.reference
        validate_option_names(spec, function)

        def run(task: Task, **options: Any) -> Any:
            return task.call_algorithm(function, **options)

    def answer_task(task: Task) -> Answer:
        start_s = time.perf_counter()
        result = run(task, **spec.options)
        seconds = time.perf_counter() - start_s
        try:
            return Answer(task.read_answer(result), None, seconds, input_files)
        except (TypeError, ValueError) as error:
            return Answer(None, str(error), seconds, input_files)

    return answer_task
