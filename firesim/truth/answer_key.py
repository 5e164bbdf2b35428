"""Measuring an answer key, checking a stored one, and writing one with its data."""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from analysis.base import RESULT_SUFFIXES
from analysis.errors import InputError
from analysis.files import PathLike, get_cache_directory, validate_output_paths, write_text
from analysis.scoring import AnswerKey, to_answer_key
from analysis.validation import to_list, validate_integer, validate_seed
from firesim.parallel.dispatch import reuse_workers
from firesim.progress import Progress, show_progress
from firesim.truth.data_generation import draw_data, plan_data
from firesim.truth.direct_effects import SHIFT_THRESHOLD, measure_direct_effects
from firesim.truth.runner import (
    FactualSample,
    Job,
    TrialRunner,
    create_random_stream,
    draw_seeds,
    run_factual_sample,
)
from firesim.truth.system import Process, resolve_variable_names, to_process, validate_static
from firesim.truth.totals import measure_total_effects

DEFAULT_TRIALS = 20_000
MAX_TRIALS = 2_000_000
MAX_VARIABLES = 200
# A larger synthetic model is written as its exact graph, instead of being measured.
MAX_MEASURED_MODEL_VARIABLES = 100
MIN_TRIALS_PER_VARIABLE = 40
MIN_TRIALS_PER_MECHANISM = 6
# Fractions of the budget. Direct effects and hidden common causes receive the rest.
FACTUAL_FRACTION = 0.1
TOTAL_EFFECTS_FRACTION = 0.15
RECOVERIES_FRACTION = 0.1
# Part of a cached key's file name. Increase it when a change of procedure should invalidate those keys.
PROCEDURE_VERSION = 2


class KeyAndData(NamedTuple):
    """The answer key that `write_answer_key` wrote, and the table, if one was requested."""

    key: AnswerKey
    table: pd.DataFrame | None


def measure_key(
    source: Any,
    *,
    trials: int = DEFAULT_TRIALS,
    seed: int = 0,
    outcomes: Iterable[str] | None = None,
    dependencies: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    cache_directory: PathLike | None = None,
) -> AnswerKey:
    """Measure the causal structure of a scenario, a synthetic model or a `Process` by intervention.

    Parameters
    ----------
    source
        As for `to_process`.
    trials
        The maximum number of trials. Fewer are run if no verdict remains uncertain.
    seed
        Determines the key, whatever the number of workers.
    outcomes
        The outcomes to include. By default the main ones.
    dependencies
        Whether to measure also which recoveries cause which failures, if the scenario has recoveries.
    workers, scheduler, progress, cache_directory
        As for `TrialRunner`. With a cache, an interrupted measurement resumes and returns the same key.
    """
    process = to_process(source, outcomes)
    trials = validate_budget(process, trials)
    rng = create_random_stream(seed, "key")
    seeds = draw_seeds(rng, int(FACTUAL_FRACTION * trials))
    notes: dict[str, Any] = {}
    with show_progress("Trials", progress) as update, reuse_workers():
        runner = TrialRunner(process, trials, workers, scheduler, update, cache_directory)
        if dependencies and process.has_recoveries:
            from firesim.truth.recoveries import measure_dependencies, read_history

            histories = runner.run([Job(trial_seed, {}) for trial_seed in seeds], read_history)
            factual = FactualSample(process, seeds, histories)
            twin_count = int(RECOVERIES_FRACTION * trials)
            notes["dependencies"] = measure_dependencies(runner, seeds, histories, twin_count, rng)
        else:
            factual = run_factual_sample(runner, seeds)
        cause_count = max(factual.is_varying[: len(process.forceable)].sum(), 1)
        twins_per_cause = int(TOTAL_EFFECTS_FRACTION * trials / cause_count)
        totals = measure_total_effects(runner, factual, process.forceable, twins_per_cause, rng)
        lists = measure_direct_effects(runner, factual, rng)
    notes |= {
        "constant": [name for index, name in enumerate(process.order) if not factual.is_varying[index]],
        "sd": dict(zip(process.order, factual.sd.tolist(), strict=True)),
        "levels": {name: list(levels) for name, levels in process.levels.items()},
        "scale": "rank",
        "threshold": SHIFT_THRESHOLD,
        "view": "all",
        "trials": runner.trial_count,
        "budget": trials,
        "seed": int(seed),
        **process.identity,
    }
    return AnswerKey(list(process.order), list(process.forceable), total_effects=totals, notes=notes, **lists)


def validate_budget(process: Process, trials: int) -> int:
    """Return `trials`, if an answer key of `process` can be measured in that many."""
    validate_static(process)
    validate_integer("the number of variables in a measured key", len(process.order), 2, MAX_VARIABLES)
    validate_integer("the number of forceable variables", len(process.forceable), 1)
    return validate_integer("trials", trials, compute_min_trials(process), MAX_TRIALS)


def compute_min_trials(process: Process) -> int:
    """Compute the smallest budget that gives every variable and mechanism of `process` a few twins."""
    variable_trials = MIN_TRIALS_PER_VARIABLE * len(process.forceable)
    return variable_trials + MIN_TRIALS_PER_MECHANISM * len(process.mechanisms)


def iterate_witnesses(key: AnswerKey) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the cause, the effect and the witness of each entry of `key` that has one."""
    for entry in (*key.edges, *key.negligible, *key.feedback):
        if "witness" in entry:
            yield entry["from"], entry["to"], entry["witness"]
        if "witness" in entry.get("reverse", ()):
            yield entry["to"], entry["from"], entry["reverse"]["witness"]


def load_matching_key(process: Process, truth: Any) -> AnswerKey:
    """Load an answer key that was measured earlier, and raise `InputError` unless it belongs to `process`.

    The settings and landscape files of a scenario must be the same. If the simulator's source differs, a
    sample of the key's witnesses must replay.

    Parameters
    ----------
    process
        The system that the key is to be used for.
    truth
        The key, or its file.
    """
    key = to_answer_key(truth)
    source = f"the answer key {truth}" if isinstance(truth, str | Path) else "the answer key"
    if process.scenario is None:
        for name, expected in process.identity.items():
            if key.notes.get(name) != expected:
                raise InputError(
                    f"{source} was measured on another scenario or model: its {name} is "
                    f"{key.notes.get(name)!r:.80}, expected {expected!r:.80}"
                )
        return key

    from firesim.experiments.identity import StoredTrial, validate_identity

    def load_trials() -> list[StoredTrial]:
        try:
            return [
                StoredTrial(
                    f"the trial with seed {witness['seed']} (a witness of {cause} -> {effect})",
                    witness["seed"],
                    dict(do),
                    {effect: value},
                )
                for cause, effect, witness in iterate_witnesses(key)
                for do, value in zip(witness["do"], witness["values"], strict=True)
            ]
        except KeyError, TypeError, ValueError:
            raise InputError(f'{source} is damaged: a witness needs "seed", "do" and "values"') from None

    validate_identity(key.notes, process.scenario, load_trials, source=source, remedy="Measure it again")
    return key


def load_or_measure_key(
    source: Any,
    cache_directory: PathLike | None,
    *,
    trials: int = DEFAULT_TRIALS,
    seed: int = 0,
    outcomes: Iterable[str] | None = None,
    **execution: Any,
) -> AnswerKey:
    """Return the answer key of `source`, without `dependencies`, measuring it only if no valid one is cached.

    A synthetic model's key is its exact graph. The parameters are those of `measure_key`.
    """
    process = to_process(source, outcomes)
    if process.model:
        return to_answer_key(process.model)
    return load_cached_key(
        process,
        cache_directory,
        [PROCEDURE_VERSION, process.order, validate_budget(process, trials), int(seed)],
        load_matching_key,
        partial(measure_key, trials=trials, seed=seed, dependencies=False, **execution),
    )


def load_cached_key(
    process: Process,
    cache_directory: PathLike | None,
    request: list[Any],
    load: Callable[[Process, Path], AnswerKey],
    measure: Callable[..., AnswerKey],
) -> AnswerKey:
    """Return `load(process, path)` for the key that is cached under `request`, or measure and cache one."""
    if not (process.scenario and cache_directory):
        return measure(process)
    from firesim.experiments.identity import compute_scenario_digest

    request_digest = sha256(json.dumps(request).encode()).hexdigest()[:16]
    path = Path(cache_directory, "keys", f"{compute_scenario_digest(process.scenario)}-{request_digest}.json")
    if path.exists():
        try:
            return load(process, path)
        except InputError as error:
            warnings.warn(f"a cached answer key is being replaced: {error}", stacklevel=3)
    key = measure(process, cache_directory=cache_directory)
    with suppress(OSError):
        write_text(path, key.to_json(), replaceable=False)
    return key


def write_answer_key(
    source: Any,
    out: PathLike,
    *,
    trials: int = DEFAULT_TRIALS,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    outcomes: Iterable[str] | None = None,
    hide: Iterable[str] = (),
    data: PathLike | None = None,
    rows: int | None = None,
    kind: str | None = None,
    targets: Iterable[str] | None = None,
    truth: Any = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    force: bool = False,
) -> KeyAndData:
    """Measure an answer key and write it, optionally with a table. This is the command `firesim truth`.

    Every argument is validated before the first trial. Trials are stored in the user's cache directory, so an
    interrupted call resumes when it is repeated.

    Parameters
    ----------
    source, settings
        As for `to_process`.
    out
        The key's file, whose suffix selects the format. Only `.json` holds the whole key.
    trials, seed, outcomes, workers, scheduler, progress
        As for `measure_key`.
    hide
        Variables to leave out of the table, and to project out of the key.
    data
        The table's file. The key is projected onto its columns.
    rows, kind, targets
        As for `draw_data`.
    truth
        A key of the same scenario, or its file, to use instead of measuring.
    force
        Replace existing files, even an answer key.
    """
    from firesim.experiments.exporters import TABLE_SUFFIXES, write_table

    if data is None and (rows is not None or kind or targets):
        raise InputError(
            "rows, kind and targets describe a table: name its file with --data (data= in Python)"
        )
    inputs = [path for path in (source, truth) if isinstance(path, str | Path)]
    validate_output_paths(data, suffixes=TABLE_SUFFIXES, force=True)
    validate_output_paths(out, suffixes=RESULT_SUFFIXES, force=True)
    validate_output_paths(out, data, inputs=inputs, force=force)
    validate_seed(seed)
    outcomes = None if outcomes is None else to_list(outcomes)
    process = to_process(source, outcomes, settings)
    hidden_names = resolve_variable_names(hide, process.order, "variable")
    visible_names = [name for name in process.order if name not in hidden_names]
    rows, kind = 1000 if rows is None else rows, kind or "observational"
    if data:
        _, visible_names = plan_data(process, rows, kind, outcomes, hidden_names, targets)
    key = None
    if truth is not None:
        key = load_matching_key(process, truth)
        key.resolve_names(visible_names if data or outcomes else hidden_names)
    elif process.model and len(process.order) > MAX_MEASURED_MODEL_VARIABLES:
        key = to_answer_key(process.model)
    else:
        validate_budget(process, trials)

    execution: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "progress": progress}
    execution |= {"seed": seed, "cache_directory": get_cache_directory()}
    table = None
    with reuse_workers():
        if data:
            table = draw_data(
                process, rows, kind, outcomes=outcomes, hide=hidden_names, targets=targets, **execution
            )
            visible_names = [name for name in visible_names if name in table]
        if key is None:
            key = measure_key(process, trials=trials, **execution)
    key = key.project([name for name in visible_names if name in key.order])
    key.save(out, force=force)
    if data and table is not None:
        write_table(table, data)
    return KeyAndData(key, table)
