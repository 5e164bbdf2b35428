"""The chunks of a sweep: how a design is cut into them, and how a worker runs and encodes one."""

import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from analysis.errors import InputError
from analysis.tables.dataset import Manifest
from firesim.experiments import identity
from firesim.experiments.conditions import (
    remove_design,
    split_condition,
)
from firesim.experiments.design import Condition, Design, format_value
from firesim.experiments.manifest import (
    list_varied_paths,
    match_varied_paths,
    replace_paths,
)
from firesim.experiments.storage import encode_parquet
from firesim.parallel.interrupts import reraise_fatal_cause
from firesim.scenario.schema import Scenario
from firesim.trial import apply_settings, run_trial
from firesim.trial.variables import get_table_columns

type TableRows = dict[str, list[tuple[Any, ...]]]

INITIAL_CHUNK_TRIALS = 8
MAX_ADAPTIVE_CHUNK_TRIALS = 1000
# These weigh the work that a kill can cost each worker against the cost of storing a chunk.
MAX_CHUNK_DURATION_S = 2.0
MIN_CHUNK_DURATION_S = 0.15


class TrialSpec(NamedTuple):
    """The inputs of one trial of a design."""

    trial_index: int
    seed: int
    condition: Condition


class ChunkResult(NamedTuple):
    """The Parquet file of each table for a range of trials, and the time that the trials took."""

    trial_indices: range
    files: dict[str, bytes]
    duration_s: float


class ChunkPlanner:
    """Cuts `missing_ranges` into chunks of `fixed_size`, or else of about two seconds and less at the end."""

    def __init__(self, design: Design, missing_ranges: list[range], fixed_size: int | None) -> None:
        self._design = design
        self._missing_ranges = missing_ranges
        self._fixed_size = fixed_size
        self._unplanned_count = sum(map(len, missing_ranges))
        self._planned_chunk_count = self._finished_chunk_count = 0
        self._trial_duration_s = 0.0

    def __iter__(self) -> Iterator[list[TrialSpec]]:
        for remaining in self._missing_ranges:
            while remaining:
                size = self._fixed_size or self._choose_size()
                indices, remaining = remaining[:size], remaining[size:]
                self._unplanned_count -= len(indices)
                self._planned_chunk_count += 1
                yield [build_trial_spec(self._design, index) for index in indices]

    def record_duration(self, result: ChunkResult) -> None:
        """Update the moving average of a trial's duration."""
        self._finished_chunk_count += 1
        duration_s = result.duration_s / len(result.trial_indices)
        self._trial_duration_s = ((self._trial_duration_s or duration_s) + duration_s) / 2

    def _choose_size(self) -> int:
        if not self._trial_duration_s:
            return INITIAL_CHUNK_TRIALS
        running_count = self._planned_chunk_count - self._finished_chunk_count + 1
        share = max(
            self._unplanned_count / (2 * running_count), MIN_CHUNK_DURATION_S / self._trial_duration_s
        )
        return max(
            1, int(min(share, MAX_CHUNK_DURATION_S / self._trial_duration_s, MAX_ADAPTIVE_CHUNK_TRIALS))
        )


class ChunkRunner:
    """Runs a chunk of trials on a worker, and encodes their rows.

    `manifest` is that of the requested sweep. `stored_manifest` decides the columns and the paths in cells,
    which differ when a data set is resumed by a later release or in a moved directory.
    """

    def __init__(self, scenario: Scenario, manifest: Manifest, stored_manifest: Manifest) -> None:
        self._scenario = remove_design(scenario)
        self._dictionary = stored_manifest["dictionary"]
        self._stored_names = _get_column_names(stored_manifest)
        self._known_names = _get_column_names(manifest)
        self._stored_paths = match_varied_paths(stored_manifest, manifest)
        self._embedded_files: dict[str, dict[str, bytes]] = {}

    def embed_landscape_files(self, design: Design) -> None:
        """Include the contents of the landscape files, for workers that share no file system."""
        paths = [*identity.get_file_settings(self._scenario).values(), *list_varied_paths(design)]
        self._embedded_files = {path: identity.read_landscape_file(path) for path in paths}

    def __call__(self, specs: Sequence[TrialSpec]) -> ChunkResult:
        start_s = time.perf_counter()
        trials = self.run_trials(specs)
        duration_s = time.perf_counter() - start_s
        files = {}
        for table, columns in self._dictionary.items():
            rows = list(chain.from_iterable(trials[spec.trial_index].get(table, ()) for spec in specs))
            if rows or table != "errors":
                files[table] = encode_parquet(columns, rows)
        return ChunkResult(range(specs[0].trial_index, specs[-1].trial_index + 1), files, duration_s)

    def run_trials(self, specs: Sequence[TrialSpec]) -> dict[int, TableRows]:
        """Return the rows of each trial by its index. A trial that raises has one row, in `errors`."""
        # Trials with the same settings run together, so that their scenario and landscape are built once.
        groups = defaultdict(list)
        for spec in specs:
            groups[repr(split_condition(spec.condition)[0])].append(spec)
        trials = {}
        for group in groups.values():
            run = None
            for spec in group:
                settings, do = split_condition(spec.condition)
                condition = replace_paths(spec.condition, self._stored_paths)
                try:
                    run = run or self._prepare_scenario(settings)
                    trials[spec.trial_index] = run(spec._replace(condition=condition), do)
                except Exception as error:
                    reraise_fatal_cause(error)
                    row = (spec.trial_index, spec.seed, format_value(condition), *_describe_error(error))
                    trials[spec.trial_index] = {"errors": [row]}
        return trials

    def _prepare_scenario(self, settings: Condition) -> Callable[[TrialSpec, Condition], TableRows]:
        """Apply `settings`, and return a function that runs one trial of the resulting scenario."""
        if self._embedded_files:
            settings = replace_paths(identity.get_file_settings(self._scenario) | settings, self._local_paths)
        scenario = apply_settings(self._scenario, settings) if settings else self._scenario
        names = {
            table: ["trial", *(column.name for column in columns)]
            for table, columns in get_table_columns(scenario).items()
        }
        for table, table_names in names.items():
            if unknown := set(table_names).difference(self._known_names.get(table, ())):
                raise InputError(
                    f"this condition adds the column {min(unknown)} to {table}, which the first conditions "
                    "lack. Move it to the start of the design"
                )
        return partial(self._run_trial, scenario, names)

    def _run_trial(
        self, scenario: Scenario, names: Mapping[str, list[str]], spec: TrialSpec, do: Condition
    ) -> TableRows:
        trial = run_trial(scenario, spec.seed, do)
        cells = {
            name: format_value(value) if isinstance(value, list | dict) else value
            for name, value in spec.condition.items()
        }
        values = cells | trial.measures | {"trial": spec.trial_index}
        tables = {"trials": [tuple(map(values.get, self._stored_names["trials"]))]}
        for table, trial_rows in trial.get_table_rows().items():
            rows = [(spec.trial_index, *row) for row in trial_rows]
            if (stored_names := self._stored_names.get(table, [])) != names[table]:
                rows = [
                    tuple(map(dict(zip(names[table], row, strict=True)).get, stored_names)) for row in rows
                ]
            tables[table] = rows
        return tables

    @cached_property
    def _local_paths(self) -> dict[str, str]:
        """The paths of this worker's copies of the embedded files."""
        self._temporary_directory = TemporaryDirectory(prefix="firesim-")
        local_paths = {}
        for index, (path, files) in enumerate(self._embedded_files.items()):
            directory = Path(self._temporary_directory.name, str(index))
            directory.mkdir()
            for name, contents in files.items():
                (directory / name).write_bytes(contents)
            local_paths[path] = str(directory / next(iter(files)))
        return local_paths


def build_trial_spec(design: Design, trial_index: int) -> TrialSpec:
    condition = design.get_condition(design.locate_trial(trial_index)[0])
    return TrialSpec(trial_index, design.get_seed(trial_index), condition)


def _get_column_names(manifest: Manifest) -> dict[str, list[str]]:
    return {
        table: [column["name"] for column in columns] for table, columns in manifest["dictionary"].items()
    }


def _describe_error(error: Exception) -> tuple[str, str]:
    """Return the message and the source location of a trial's exception."""
    # SimPy raises a copy of a process's exception, with the original as its cause.
    origin = error.__cause__ if type(error.__cause__) is type(error) else error
    *_, (frame, line) = traceback.walk_tb(origin.__traceback__ or error.__traceback__)
    # The module and not its file, whose path depends on the machine and on how a plug-in was pickled.
    location = f"{frame.f_globals.get('__name__')}:{line} in {frame.f_code.co_name}"
    return f"{type(error).__name__}: {error}", location
