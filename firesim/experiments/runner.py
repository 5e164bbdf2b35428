"""A sweep from end to end: its design is cut into chunks, which workers run and the writer stores."""

import os
from collections.abc import Mapping
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from analysis.errors import InputError
from analysis.tables.dataset import Dataset, open_dataset
from analysis.validation import validate_integer
from firesim.experiments.chunks import ChunkPlanner, ChunkRunner
from firesim.experiments.conditions import (
    parse_condition_table,
    plan_design,
)
from firesim.experiments.design import ConditionTableError
from firesim.experiments.manifest import (
    build_manifest,
)
from firesim.experiments.resume import select_valid_chunks
from firesim.experiments.storage import open_writer
from firesim.parallel.dispatch import map_chunks, validate_workers
from firesim.progress import Progress, show_progress
from firesim.scenario.schema import Scenario
from firesim.trial import load_scenario

MAX_CHUNK_TRIALS = 100_000


def sweep(
    scenario: Scenario | str | Path,
    trials: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    out: str | Path | None = None,
    vary: Mapping[str, Any] | None = None,
    *,
    design: str | None = None,
    table: Any = None,
    replicates: int | None = None,
    common_seeds: bool | None = None,
    scheduler: str | None = None,
    chunk_trials: int | None = None,
    progress: Progress | None = None,
    read_options: Mapping[str, Any] | None = None,
    force: bool = False,
) -> Dataset:
    """Run many trials into a data set, whose tables depend only on the scenario, the design and the seed.

    `trials`, `vary`, `design`, `table`, `replicates` and `common_seeds` override the scenario's `[sweep]`.

    Parameters
    ----------
    scenario
        A scenario, the name of a shipped one, or the path of a TOML file.
    trials
        The total number of trials. By default 343, rounded up to whole replicates.
    seed
        The seed from which the trials' seeds and any sampled conditions are derived.
    workers
        The number of local processes. By default one for each core.
    out
        The directory in which each chunk is stored as it finishes. The same call resumes an interrupted
        sweep. By default the data set stays in memory.
    vary
        Maps forceable variables or settings to a list of levels, or to `{"low": A, "high": B}`.
    design
        `factorial` (the default), `random` or `latin_hypercube`.
    table
        One condition for each row: a DataFrame, an Arrow table, a list of dicts, or the path of a file.
        With a `seed` column, each row is one trial with that seed.
    replicates
        The number of trials of each condition.
    common_seeds
        Give every condition the same seeds.
    scheduler
        The address of a Dask scheduler to run on.
    chunk_trials
        The number of trials in a chunk. By default about two seconds of work.
    progress
        Called with the number of finished trials and the total. By default a bar is shown.
    read_options
        Keywords for `analysis.read_table`, if `table` is a path.
    force
        Replace a data set in `out` that cannot be resumed, and accept a directory that holds other files.
    """
    if not isinstance(scenario, Scenario):
        scenario = load_scenario(scenario)
    validate_workers(workers, scheduler)
    if chunk_trials is not None:
        validate_integer("chunk_trials", chunk_trials, 1, MAX_CHUNK_TRIALS)
    options = {"design": design, "vary": vary, "trials": trials, "replicates": replicates}
    source = table if isinstance(table, str | os.PathLike) else scenario.name if table is None else "table"
    try:
        options |= {"common_seeds": common_seeds, "table": _load_conditions(table, scenario, read_options)}
        plan, condition_scenarios = plan_design(scenario, seed, options)
    except ConditionTableError as error:
        raise InputError(f"{source}: {error}") from None
    manifest = build_manifest(scenario, plan, condition_scenarios)

    select_chunks = partial(select_valid_chunks, scenario, plan, manifest)
    directory = None if out is None else Path(out).expanduser()
    chunks_in_memory: dict[range, dict[str, bytes]] = {}
    with (
        open_writer(directory, manifest, select_chunks, force) if directory else nullcontext() as writer,
        show_progress("Trials", progress) as report_progress,
    ):
        missing_ranges = writer.missing_ranges if writer else [range(plan.trial_count)]
        store_chunk = writer.add_chunk if writer else chunks_in_memory.__setitem__
        runner = ChunkRunner(scenario, manifest, writer.manifest if writer else manifest)
        if scheduler is not None:
            runner.embed_landscape_files(plan)
        planner = ChunkPlanner(plan, missing_ranges, chunk_trials)
        done_count = plan.trial_count - sum(map(len, missing_ranges))
        report_progress(done_count, plan.trial_count)
        if missing_ranges:
            with closing(map_chunks(runner, planner, workers, scheduler)) as results:
                for _, result in results:
                    store_chunk(result.trial_indices, result.files)
                    planner.record_duration(result)
                    done_count += len(result.trial_indices)
                    report_progress(done_count, plan.trial_count)
        if writer:
            writer.mark_finished()
    if directory:
        return open_dataset(directory)
    data = Dataset(manifest | {"finished": True}, chunks_in_memory)
    data.warn_of_absent_trials()
    return data


def _load_conditions(table: Any, scenario: Scenario, read_options: Mapping[str, Any] | None) -> Any:
    if isinstance(table, str | os.PathLike):
        from analysis.tables import read_table

        table = read_table(Path(table), **(read_options or {}))
    return parse_condition_table(table, scenario) if hasattr(table, "columns") else table
