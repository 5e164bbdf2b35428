"""Tables of trials on which to run a causal discovery algorithm."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.files import PathLike
from analysis.synthetic import Model
from analysis.validation import validate_choice, validate_integer
from firesim.parallel.dispatch import reuse_workers
from firesim.progress import Progress, show_progress
from firesim.truth.runner import (
    BLOCK_SIZE,
    Job,
    TrialRunner,
    create_random_stream,
    draw_seeds,
    run_factual_sample,
)
from firesim.truth.system import Process, resolve_variable_names, to_process, validate_static

KINDS = ("observational", "interventional", "twins", "successes")
DEFAULT_OUTCOME = "shutdown_time"
MAX_ROWS = 1_000_000
MAX_CELLS = 100_000_000
# In a smaller table a column may be constant by chance, and is kept.
MIN_ROWS_TO_DROP_CONSTANTS = 30
# The number of unforced trials from which forced values are drawn.
PILOT_TRIALS = 200
MAX_TRIALS_PER_SUCCESS = 50
MAX_SELECTION_BATCH = 10_000
SYNTHETIC_BATCH_SIZE = 1000


def draw_data(
    source: Any,
    rows: int = 1000,
    kind: str = "observational",
    *,
    seed: int = 0,
    outcomes: Iterable[str] | None = None,
    hide: Iterable[str] = (),
    targets: Iterable[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    cache_directory: PathLike | None = None,
) -> pd.DataFrame:
    """Simulate a table of the variables that vary. A smaller table is a prefix of a larger one.

    Parameters
    ----------
    source
        A scenario, a synthetic model or a `Process`, as for `to_process`.
    rows
        The number of rows.
    kind
        `observational` for unforced trials. `successes` for those of them that succeeded, a selected sample.
        `interventional` for unforced rows and rows with one of `targets` forced, in equal shares. `twins` for
        pairs of rows with one seed, the first unforced and the second forced. A forced value is drawn from
        the variable's marginal distribution. The last two kinds add the columns `seed` and `target`.
    seed
        Determines every row.
    outcomes
        The outcomes to include. By default `shutdown_time`, or else the first outcome.
    hide
        The variables to leave out.
    targets
        The variables to force. By default all forceable variables that are not hidden.
    workers, scheduler, progress, cache_directory
        As for `TrialRunner`.

    Returns
    -------
    pandas.DataFrame
        Numeric columns, with a category as its index in `Process.levels`. `key.project(columns)` returns
        the answer key for them.
    """
    kind = validate_choice("kind", kind, KINDS)
    process, visible_names = plan_data(source, rows, kind, outcomes, hide, targets)
    rng = create_random_stream(seed, "data")
    labels = {}
    with show_progress("Trials", progress) as update, reuse_workers():
        runner = TrialRunner(process, rows, workers, scheduler, update, cache_directory)
        if kind == "successes":
            values = _run_until_successes(runner, rows, rng)
        elif kind == "observational" and process.model:
            values = _sample_model(process.model, rows, rng)
        elif kind == "observational":
            values = runner.run_table([Job(trial_seed, {}) for trial_seed in draw_seeds(rng, rows)])
        else:
            if targets is None:
                targets = [name for name in process.forceable if name in visible_names]
            jobs = _plan_interventions(runner, rows, kind, targets, seed)
            values = runner.run_table(jobs)
            labels = {
                "seed": [job.seed for job in jobs],
                "target": [next(iter(job.do), "none") for job in jobs],
            }
    table = pd.DataFrame(values, columns=process.order)
    columns = [
        name for name in visible_names if rows < MIN_ROWS_TO_DROP_CONSTANTS or table[name].nunique() > 1
    ]
    return pd.concat([pd.DataFrame(labels), table[columns]], axis=1)


def plan_data(
    source: Any,
    rows: int,
    kind: str,
    outcomes: Iterable[str] | None,
    hide: Iterable[str],
    targets: Iterable[str] | None = None,
) -> tuple[Process, list[str]]:
    """Validate the arguments of `draw_data`, and return the process and its visible variables."""
    kind = validate_choice("kind", kind, KINDS)
    validate_integer("rows", rows, 2, MAX_ROWS)
    if kind == "twins" and rows % 2:
        raise InputError(f"rows must be even for the kind twins, got {rows:,}")
    if targets is not None and kind not in ("interventional", "twins"):
        raise InputError(f"targets apply only to the kinds interventional and twins, got the kind {kind}")
    process = to_process(source, outcomes)
    validate_static(process)
    if outcomes is None and process.outcomes:
        outcome = DEFAULT_OUTCOME if DEFAULT_OUTCOME in process.outcomes else process.outcomes[0]
        process = to_process(process, [outcome])
    if rows * len(process.order) > MAX_CELLS:
        validate_integer(
            f"rows for {len(process.order):,} variables", rows, 2, MAX_CELLS // len(process.order)
        )
    if kind == "successes" and process.model:
        raise InputError("the kind successes needs the measure `success`, which a synthetic model lacks")
    hidden_names = resolve_variable_names(hide, process.order, "variable")
    names = process.model.columns if process.model else process.order
    visible_names = [name for name in names if name not in hidden_names]
    if len(visible_names) < 2:
        raise InputError(f"hide must leave at least 2 variables, but leaves {len(visible_names)}")
    return process, visible_names


def _sample_model(model: Model, row_count: int, rng: np.random.Generator) -> np.ndarray:
    # Batches of a fixed size make each row independent of `row_count`.
    seeds = draw_seeds(rng, math.ceil(row_count / SYNTHETIC_BATCH_SIZE))
    batches = [model.sample(SYNTHETIC_BATCH_SIZE, seed)[list(model.order)].to_numpy() for seed in seeds]
    return np.concatenate(batches)[:row_count]


def _run_until_successes(runner: TrialRunner, row_count: int, rng: np.random.Generator) -> np.ndarray:
    rows: list[list[float]] = []
    while len(rows) < row_count:
        trial_count = runner.trial_count
        if trial_count >= MAX_TRIALS_PER_SUCCESS * (len(rows) + 4):
            raise InputError(
                f"the kind successes needs at least 1 success in {MAX_TRIALS_PER_SUCCESS} trials, got "
                f"{len(rows):,} in {trial_count:,}"
            )
        expected_count = (row_count - len(rows)) * (trial_count + 1) // (len(rows) + 1)
        runner.budget = trial_count + expected_count
        batch_size = min(expected_count, 4 * max(trial_count, MAX_TRIALS_PER_SUCCESS), MAX_SELECTION_BATCH)
        # Whole blocks, so that the cache is shared with observational tables.
        seeds = draw_seeds(rng, math.ceil(batch_size / BLOCK_SIZE) * BLOCK_SIZE)
        records = runner.run([Job(seed, {}) for seed in seeds])
        rows += [runner.process.encode(record) for record in records if record.get("success")]
    return np.array(rows[:row_count])


def _plan_interventions(
    runner: TrialRunner, row_count: int, kind: str, targets: Iterable[str], seed: int
) -> list[Job]:
    process = runner.process
    targets = resolve_variable_names(targets, process.forceable, "forceable variable")
    runner.budget += PILOT_TRIALS
    pilot = run_factual_sample(runner, draw_seeds(create_random_stream(seed, "data"), PILOT_TRIALS))
    target_indices = [index for index in map(process.order.index, targets) if pilot.is_varying[index]]
    if not target_indices:
        raise InputError(
            f"no target varies in {process.name}, got the targets: {', '.join(targets) or 'none'}"
        )
    seed_rng, value_rng = create_random_stream(seed, "interventions").spawn(2)

    def draw_intervention(index: int | None) -> dict[str, Any]:
        return {} if index is None else {process.order[index]: pilot.draw_values(index, 1, value_rng)[0]}

    if kind == "twins":
        return [
            Job(trial_seed, do)
            for row, trial_seed in enumerate(draw_seeds(seed_rng, row_count // 2))
            for do in ({}, draw_intervention(target_indices[row % len(target_indices)]))
        ]
    regimes = [None, *target_indices]
    return [
        Job(trial_seed, draw_intervention(regimes[row % len(regimes)]))
        for row, trial_seed in enumerate(draw_seeds(seed_rng, row_count))
    ]
