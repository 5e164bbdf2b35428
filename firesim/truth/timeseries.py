"""Regularly sampled series of a scenario, an autoregression or a `Process`, and trials forced at a step."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.files import PathLike
from analysis.synthetic import Autoregression, random_autoregression
from analysis.validation import validate_integer
from firesim.progress import Progress, show_progress
from firesim.truth.data_generation import MAX_ROWS
from firesim.truth.runner import Job, Record, TrialRunner, create_random_stream, draw_seeds
from firesim.truth.system import SYNTHETIC_PREFIX, Process, parse_synthetic_name, to_process

DEFAULT_SERIES_COUNT = 6


class Window(NamedTuple):
    """Part of a trial. `measures` holds each series' natural value by `NAME@STEP`."""

    measures: dict[str, Any]


@dataclass(frozen=True)
class WindowRunner:
    """The `run` of a series process. It returns the steps from the first forced one to those in `until`."""

    process: Process

    def __call__(self, seed: int, do: Mapping[str, Any], until: Sequence[str] | None = None) -> Window:
        start = min(map(parse_step, do), default=0)
        end = max(map(parse_step, until)) if until else math.inf
        options = {"until": until} if until and self.process.can_stop_early else {}
        trial = self.process.run(seed, do, **options)
        if self.process.scenario:
            return Window(
                {
                    f"{name}@{step}": value
                    for step, *row in trial.series_natural_rows[start:]
                    if step <= end
                    for name, value in zip(self.process.order, row, strict=True)
                }
            )
        cells: dict[str, Any] = {}
        step = start
        while step <= end and f"{self.process.order[0]}@{step}" in trial.measures:
            for name in self.process.order:
                values = trial.natural if name in self.process.forceable else trial.measures
                cells[f"{name}@{step}"] = values.get(f"{name}@{step}")
            step += 1
        return Window(cells)


def parse_step(setting: str) -> int:
    """Return the step of a setting such as `wind_speed@40`."""
    return int(setting.rpartition("@")[2])


def to_series_process(source: Any, settings: Mapping[str, Any] | None = None) -> Process:
    """Convert `source` to a `Process` whose variables are series.

    Parameters
    ----------
    source
        A scenario with a `[series]` table, its name or its file; an autoregression, or
        `synthetic:KIND[:SERIES[:SEED]]`; or a `Process` whose `do`, `measures` and `natural` address each
        series by `NAME@STEP`, from step 0.
    settings
        Changes to a scenario, by dotted name.
    """
    if isinstance(source, Process) and isinstance(source.run, WindowRunner):
        return source
    if isinstance(source, str) and source.startswith(SYNTHETIC_PREFIX):
        series_count, kind, seed = parse_synthetic_name(source, DEFAULT_SERIES_COUNT)
        model = random_autoregression(series_count, kind, seed, contemporaneous=series_count // 4)
        process = replace(_wrap_autoregression(model), name=source, identity={"synthetic": source})
    elif isinstance(source, Autoregression):
        process = _wrap_autoregression(source)
    elif isinstance(source, str | os.PathLike) or hasattr(source, "fireboss"):
        process, settings = _select_series(to_process(source, settings=settings)), None
    elif isinstance(source, Process):
        process = source
    else:
        raise InputError(f"source must be a scenario, an autoregression or a Process, got {source!r:.80}")
    if settings:
        raise InputError(f"settings apply only to a scenario, not to {process.name}")
    return replace(process, run=WindowRunner(process), can_stop_early=True)


def count_steps(process: Process) -> int:
    """Return the largest number of steps in a trial of a series process."""
    if process.scenario:
        from firesim.trial import series

        return series.count_steps(process.scenario)
    step_count = len(process.run(0, {}).measures) // len(process.order)
    if not step_count:
        raise InputError(
            f"the measures of {process.name} must be keyed by NAME@STEP, such as '{process.order[0]}@0'"
        )
    return step_count


def build_job(process: Process, seed: int, do: Mapping[str, Any], last_step: int) -> Job:
    """Build a trial that stops once `last_step` is complete."""
    return Job(seed, do, [f"{name}@{last_step}" for name in process.order])


def list_rows(process: Process, record: Record, steps: Iterable[int]) -> list[Record]:
    """Split a window into one record for each of `steps`, with None where the trial had ended."""
    return [{name: record.get(f"{name}@{step}") for name in process.order} for step in steps]


def draw_series(
    source: Any,
    rows: int = 1000,
    *,
    length: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    cache_directory: PathLike | None = None,
) -> pd.DataFrame:
    """Simulate unforced series, with the columns `trial`, `step` and one for each series.

    Parameters
    ----------
    source
        As for `to_series_process`.
    rows
        The total number of steps.
    length
        The number of steps in each trial of a panel. The default is one long series. If a trial cannot be
        extended that far, the rows come from several.
    seed
        The same seed gives the same rows.
    workers, scheduler, progress, cache_directory
        As for `TrialRunner`.
    """
    process = to_series_process(source)
    rows = validate_integer("rows", rows, 2, MAX_ROWS)
    length = rows if length is None else min(validate_integer("length", length, 2), rows)
    rng = create_random_stream(seed, "series")
    if isinstance(model := process.model, Autoregression):
        return model.sample(length, draw_seeds(rng, 1)[0], trial_count=math.ceil(rows / length)).head(rows)
    if (scenario := process.scenario) and scenario.season and length > count_steps(process):
        assert scenario.series is not None
        # Beyond the longest season that the scenario allows, the rows come from several trials.
        with suppress(InputError):
            process = to_series_process(scenario, {"time_limit_h": length * scenario.series.step_h})
    length = min(length, count_steps(process))
    with show_progress("Trials", progress) as update:
        runner = TrialRunner(process, math.ceil(rows / length), workers, scheduler, update, cache_directory)
        table: list[list[float]] = []
        while len(table) < rows:
            first_trial, previous_count = runner.trial_count, len(table)
            seeds = draw_seeds(rng, math.ceil((rows - len(table)) / length))
            records = runner.run([build_job(process, trial_seed, {}, length - 1) for trial_seed in seeds])
            for trial, record in enumerate(records, first_trial):
                steps = range(len(record) // len(process.order))
                table += [
                    [trial, step, *process.encode(row)]
                    for step, row in enumerate(list_rows(process, record, steps))
                ]
            if len(table) == previous_count:
                raise InputError(f"the trials of {process.name} end before their first step")
    frame = pd.DataFrame(np.array(table[:rows]), columns=["trial", "step", *process.order])
    return frame.astype({"trial": int, "step": int})


def _wrap_autoregression(model: Any) -> Process:
    return replace(to_process(model), model=model)


def _select_series(process: Process) -> Process:
    from firesim.trial.variables import get_series_columns

    assert process.scenario is not None
    if process.scenario.series is None:
        raise InputError(f"{process.name} records no series. Set series.step_h, as the scenario season does")
    columns = get_series_columns(process.scenario)
    return replace(
        process,
        forceable=[column.name for column in columns if column.kind == "series"],
        outcomes=[column.name for column in columns if column.kind == "outcome"],
        levels={},
    )
