"""Measuring the answer key of a time series, and checking a stored one."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from analysis.errors import InputError
from analysis.files import PathLike
from analysis.scoring import AnswerKey, to_answer_key
from analysis.scoring.entries import Entry
from analysis.validation import validate_integer
from firesim.parallel.dispatch import reuse_workers
from firesim.progress import Progress, show_progress
from firesim.truth.answer_key import DEFAULT_TRIALS, MAX_TRIALS, load_cached_key, load_matching_key
from firesim.truth.direct_effects import SHIFT_THRESHOLD
from firesim.truth.runner import TrialRunner, create_random_stream, draw_seeds
from firesim.truth.system import Process
from firesim.truth.timeseries import build_job, count_steps, parse_step, to_series_process
from firesim.truth.timeseries_effects import (
    MIN_TWINS,
    FactualPaths,
    measure_impulse_responses,
    measure_lagged_effects,
)

DEFAULT_MAX_LAG = 3
DEFAULT_HORIZON = 8
# Each twin replays its trial from step 0, so early steps are cheap. These span two days of `season`.
DEFAULT_STEPS = (8, 31)
MAX_LAG = 50
MAX_SERIES = 100
MIN_TRIALS_PER_SERIES = 80
# Fractions of the budget. Direct edges receive the rest.
FACTUAL_FRACTION = 0.04
RESPONSES_FRACTION = 0.25
# Part of a cached key's file name. Increase it when a change of procedure should invalidate those keys.
PROCEDURE_VERSION = 1
HIDDEN_STATE_NOTE = (
    "The fire's grid and the planner's memory are hidden state. An effect that passes through them appears "
    "as a direct edge, can outlast max_lag, and can make series dependent that no edge joins."
)


def measure_series_key(
    source: Any,
    *,
    trials: int = DEFAULT_TRIALS,
    seed: int = 0,
    max_lag: int = DEFAULT_MAX_LAG,
    horizon: int = DEFAULT_HORIZON,
    steps: tuple[int, int] = DEFAULT_STEPS,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    cache_directory: PathLike | None = None,
) -> AnswerKey:
    """Measure the lagged direct edges and the impulse responses of a time series by intervention.

    Parameters
    ----------
    source
        As for `to_series_process`.
    trials
        The maximum number of trials. Fewer are run if no verdict remains uncertain.
    seed
        Determines the key, whatever the number of workers.
    max_lag, horizon
        The longest lag of a direct edge, and the last step of an impulse response.
    steps
        The first and the last step at which to intervene. Both are lowered to fit a short trial.
    workers, scheduler, progress, cache_directory
        As for `TrialRunner`. With a cache, an interrupted measurement resumes and returns the same key.
    """
    process = to_series_process(source)
    trials = validate_series_budget(process, trials)
    max_offset = max(
        validate_integer("max_lag", max_lag, 1, MAX_LAG), validate_integer("horizon", horizon, 0)
    )
    if np.shape(steps) != (2,):
        raise InputError(f"steps must be a pair (first, last), got {steps!r:.80}")
    first_step = validate_integer("steps[0]", steps[0], 0)
    last_step = min(validate_integer("steps[1]", steps[1], first_step), count_steps(process) - max_offset - 1)
    if last_step < 0:
        raise InputError(
            f"max_lag and horizon must be below the {count_steps(process)} steps of a trial, got {max_offset}"
        )
    step_range = range(first_step if first_step <= last_step else last_step // 2, last_step + 1)

    rng = create_random_stream(seed, "series key")
    with show_progress("Trials", progress) as update, reuse_workers():
        runner = TrialRunner(process, trials, workers, scheduler, update, cache_directory)
        factual = FactualPaths(
            runner, draw_seeds(rng, max(int(FACTUAL_FRACTION * trials), MIN_TWINS)), step_range, max_offset
        )
        if not factual.causes:
            raise InputError(f"no forceable series of {process.name} varies")
        twin_count = int(RESPONSES_FRACTION * trials / len(factual.causes))
        responses = measure_impulse_responses(runner, factual, horizon, twin_count, rng)
        lists: dict[str, Any] = measure_lagged_effects(runner, factual, max_lag, rng)

    constant = [
        name for name, varies in zip(process.order, factual.sample.is_varying, strict=True) if not varies
    ]
    lists["undetermined"] += [
        {"from": cause_name, "to": name, "lag": lag, "reason": "the cause never varies"}
        for cause_name in constant
        for name in process.order
        for lag in range(name == cause_name, max_lag + 1)
    ]
    notes = {
        "max_lag": int(max_lag),
        "horizon": int(horizon),
        "steps": [step_range[0], step_range[-1]],
        "constant": constant,
        "sd": dict(zip(process.order, factual.sample.sd.tolist(), strict=True)),
        "scale": "rank",
        "threshold": SHIFT_THRESHOLD,
        **({"hidden_state": HIDDEN_STATE_NOTE} if process.scenario else {}),
        "trials": runner.trial_count,
        "budget": trials,
        "seed": int(seed),
        **process.identity,
    }
    return AnswerKey(
        list(process.order), list(process.forceable), impulse_responses=responses, notes=notes, **lists
    )


def validate_series_budget(process: Process, trials: int) -> int:
    """Return `trials`, if a time series key of `process` can be measured in that many."""
    validate_integer("the number of forceable series", len(process.forceable), 1, MAX_SERIES)
    return validate_integer("trials", trials, MIN_TRIALS_PER_SERIES * len(process.forceable), MAX_TRIALS)


def iterate_series_witnesses(key: AnswerKey) -> Iterator[tuple[Entry, dict[str, Any]]]:
    """Yield each edge, weak edge and impulse response of `key` that has a witness, with that witness."""
    for entry in (*key.edges, *key.negligible, *key.impulse_responses):
        if "witness" in entry:
            yield entry, entry["witness"]


def load_matching_series_key(process: Process, truth: Any) -> AnswerKey:
    """Load a time series key, and raise `InputError` unless it belongs to `process`."""
    key = to_answer_key(truth)
    source = f"the answer key {truth}" if isinstance(truth, str | Path) else "the answer key"
    if not key.is_lagged:
        raise InputError(f"{source} has no lags. Measure one with `firesim truth --timeseries`")
    if process.scenario is None:
        return load_matching_key(process, truth)

    from firesim.experiments.identity import StoredTrial, validate_identity

    def load_trials() -> list[StoredTrial]:
        try:
            return [
                StoredTrial(f"the trial with seed {witness['seed']}", witness["seed"], do, {cell: value})
                for entry, witness in iterate_series_witnesses(key)
                for cell in [f"{entry['to']}@{witness['step']}"]
                for do, value in zip(witness["do"], witness["values"], strict=True)
                if do and cell not in do
            ]
        except KeyError, TypeError, ValueError:
            raise InputError(
                f'{source} is damaged: a witness needs "seed", "do", "step" and "values"'
            ) from None

    def run_window(seed: int, do: Mapping[str, Any]) -> Mapping[str, Any]:
        max_offset = max(key.notes["max_lag"], key.notes.get("horizon", 0))
        return process.run(*build_job(process, seed, do, min(map(parse_step, do)) + max_offset)).measures

    validate_identity(
        key.notes, process.scenario, load_trials, source=source, remedy="Measure it again", run=run_window
    )
    return key


def load_or_measure_series_key(
    source: Any,
    cache_directory: PathLike | None,
    *,
    trials: int = DEFAULT_TRIALS,
    seed: int = 0,
    **execution: Any,
) -> AnswerKey:
    """Return the time series key of `source`, measuring it only if no valid one is cached.

    An autoregression's key is its exact graph. The parameters are those of `measure_series_key`.
    """
    process = to_series_process(source)
    if process.model:
        return to_answer_key(process.model)
    return load_cached_key(
        process,
        cache_directory,
        ["series", PROCEDURE_VERSION, validate_series_budget(process, trials), int(seed)],
        load_matching_series_key,
        partial(measure_series_key, trials=trials, seed=seed, **execution),
    )
