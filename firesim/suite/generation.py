"""Regenerating the suite's shipped files: each scenario's answer key, observational rows and anomalies."""

import gzip
import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.files import PathLike, format_json, get_cache_directory, open_atomic, to_json_value, write_text
from analysis.scoring import AnswerKey
from analysis.validation import validate_integer
from firesim.parallel.dispatch import reuse_workers
from firesim.scenario.builtin import list_suite_scenarios
from firesim.suite.catalog import (
    ANOMALIES_SUFFIX,
    CATALOG_FILE_NAME,
    DATA_DIRECTORY,
    KEY_SUFFIX,
    ROOT_CAUSE_SCENARIOS,
    ROWS_SUFFIX,
    SUITE_PREFIX,
    SUITE_VERSION,
    SuiteEntry,
    get_data_path,
    list_suite_entries,
)
from firesim.truth import TrialRunner, draw_data, measure_key, to_process
from firesim.truth.anomalies import (
    DEFAULT_ANOMALY_COUNT,
    DEFAULT_ANOMALY_OUTCOME,
    draw_normal_seeds,
    find_anomalies,
)
from firesim.truth.answer_key import compute_min_trials
from firesim.truth.data_generation import DEFAULT_OUTCOME
from firesim.truth.runner import run_factual_sample
from firesim.truth.timeseries import draw_series, to_series_process
from firesim.truth.timeseries_key import MIN_TRIALS_PER_SERIES, measure_series_key

ROW_COUNT = 1000
TRIALS_PER_VARIABLE = 600
MAX_STATIC_TRIALS = 20_000
SIGNIFICANT_DIGITS = 5
# These fields are replayed, and so keep every digit.
_EXACT_FIELDS = ("witness", "levels", "scenario")


def regenerate_suite(
    names: Iterable[str] | None = None,
    directory: PathLike = DATA_DIRECTORY,
    *,
    row_count: int = ROW_COUNT,
    trials_per_variable: int = TRIALS_PER_VARIABLE,
    max_trials: int = MAX_STATIC_TRIALS,
    anomaly_count: int = DEFAULT_ANOMALY_COUNT,
    workers: int | None = None,
    scheduler: str | None = None,
    on_finished: Callable[[SuiteEntry, AnswerKey], None] | None = None,
) -> list[SuiteEntry]:
    """Measure the answer keys and simulate the rows of the suite, replacing its files in `directory`.

    Trials are stored in the user's cache directory as they finish, so an interrupted call resumes.

    Parameters
    ----------
    names
        The scenarios to regenerate. By default the whole suite, whose catalogue then lists no others.
    directory
        Where to write the files. By default the package's own.
    row_count
        The number of observational rows of each scenario.
    trials_per_variable
        The budget of an answer key, for each variable that varies. A time series gets a quarter of it.
    max_trials
        The largest budget of a static scenario's key.
    anomaly_count
        The number of anomalies of each scenario that offers the task `root_cause`.
    workers, scheduler
        The number of local processes, or the address of a Dask scheduler.
    on_finished
        Called with each scenario's entry and key, once its files are written.
    """
    validate_integer("trials_per_variable", trials_per_variable, 1)
    validate_integer("max_trials", max_trials, 1)
    directory = Path(directory)
    entries = {entry.name: entry for entry in list_suite_entries(directory)}
    if names is None:
        names = [*list_suite_scenarios(), *list_suite_scenarios(timeseries=True)]
        entries = {name: entries[name] for name in names if name in entries}
    execution: dict[str, Any] = {"workers": workers, "scheduler": scheduler}
    execution["cache_directory"] = get_cache_directory()
    with reuse_workers():
        for name in names:
            process = to_process(name, [DEFAULT_OUTCOME])
            if process.is_time_series:
                process = to_series_process(name)
                rows = draw_series(process, row_count, **execution)
                # A twin of a time series tests every lag at once, and replays many steps.
                trials = max(trials_per_variable // 4, MIN_TRIALS_PER_SERIES) * len(process.order)
                key = measure_series_key(process, trials=trials, **execution)
            else:
                rows = draw_data(process, row_count, **execution)
                trials = max(
                    min(trials_per_variable * rows.shape[1], max_trials), compute_min_trials(process)
                )
                key = measure_key(process, trials=trials, dependencies=False, **execution)
                key = key.project(rows.columns)
            entry = SuiteEntry(
                name=SUITE_PREFIX + Path(name).stem,
                kind="timeseries" if process.is_time_series else "static",
                description=process.identity["scenario"]["description"],
                variable_count=len(key.order),
                edge_count=len(key.edges),
            )
            _write_scenario_files(entry.name, key, rows, directory)
            if entry.name in ROOT_CAUSE_SCENARIOS:
                write_anomalies(entry.name, anomaly_count, directory, **execution)
            entries[entry.name] = entry
            _write_catalog(entries.values(), directory)
            if on_finished:
                on_finished(entry, key)
    return list_suite_entries(directory)


def write_anomalies(name: str, count: int, directory: Path, **execution: Any) -> None:
    """Find and write the anomalies of the default `root_cause` task. `execution` is for `TrialRunner`."""
    runner = TrialRunner(to_process(name, [DEFAULT_ANOMALY_OUTCOME]), **execution)
    reference = run_factual_sample(runner, draw_normal_seeds(0))
    witnesses = find_anomalies(runner, reference, DEFAULT_ANOMALY_OUTCOME, "upper", count, 0)
    _write_compressed_json(get_data_path(name, ANOMALIES_SUFFIX, directory), witnesses)


def _write_compressed_json(path: Path, document: Any) -> None:
    with open_atomic(path, replaceable=False) as file:
        # Without a timestamp, an unchanged document is an unchanged file.
        file.write(gzip.compress(json.dumps(document, separators=(",", ":")).encode(), 9, mtime=0))


def _write_scenario_files(name: str, key: AnswerKey, rows: pd.DataFrame, directory: Path) -> None:
    key = replace(key, notes={**key.notes, "suite_version": SUITE_VERSION})
    document = _round_estimates(to_json_value(key.to_dict()))
    _write_compressed_json(get_data_path(name, KEY_SUFFIX, directory), document)
    with open_atomic(get_data_path(name, ROWS_SUFFIX, directory), replaceable=False) as file:
        rows.to_parquet(file, index=False, compression="zstd", use_dictionary=False)


def _write_catalog(entries: Iterable[SuiteEntry], directory: Path) -> None:
    sorted_entries = sorted(entries, key=lambda entry: (entry.kind, entry.variable_count, entry.name))
    document = {"version": SUITE_VERSION, "scenarios": [entry._asdict() for entry in sorted_entries]}
    write_text(directory / CATALOG_FILE_NAME, f"{format_json(document)}\n", replaceable=False)


def _round_estimates(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: item if name in _EXACT_FIELDS else _round_estimates(item) for name, item in value.items()
        }
    if isinstance(value, list):
        return [_round_estimates(item) for item in value]
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if isinstance(value, float) else value
