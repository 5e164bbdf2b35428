"""The command `firesim truth --timeseries`, and its page: series, lagged graph and impulse responses."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import networkx
import pandas as pd

from analysis.base import RESULT_SUFFIXES
from analysis.errors import InputError
from analysis.files import PathLike, get_cache_directory, validate_output_paths
from analysis.graph import Edge, Graph
from analysis.intervals import Estimate
from analysis.plots import path_diagram
from analysis.scoring import AnswerKey, estimate_impulse_responses, score_impulse_responses
from analysis.validation import validate_integer, validate_seed
from firesim.experiments.exporters import TABLE_SUFFIXES, write_table
from firesim.parallel.dispatch import reuse_workers
from firesim.progress import Progress
from firesim.report.rendering import format_estimate, write_page
from firesim.truth.answer_key import DEFAULT_TRIALS, KeyAndData
from firesim.truth.system import resolve_variable_names
from firesim.truth.timeseries import MAX_ROWS, draw_series, to_series_process
from firesim.truth.timeseries_key import (
    DEFAULT_MAX_LAG,
    load_matching_series_key,
    measure_series_key,
    validate_series_budget,
)

DEFAULT_ROWS = 1000
MAX_PLOTTED_STEPS = 200
MAX_RESPONSE_CHARTS = 12
MAX_CYCLE_LENGTH = 6
MAX_LISTED_CYCLES = 10
ESTIMATOR_LABELS = {"var": "VAR", "local_projection": "local projections"}


def write_series_key(
    source: Any,
    out: PathLike,
    *,
    trials: int = DEFAULT_TRIALS,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    max_lag: int | None = None,
    hide: Iterable[str] = (),
    data: PathLike | None = None,
    rows: int | None = None,
    truth: Any = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    force: bool = False,
) -> KeyAndData:
    """Measure a time series key and write it. This is the command `firesim truth --timeseries`.

    Trials are stored in the user's cache directory, so an interrupted call resumes when it is repeated.

    Parameters
    ----------
    source, settings
        As for `firesim.truth.timeseries.to_series_process`.
    out
        `.json` for the whole key, `.html` for a report, or another format of the lagged graph.
    trials, seed, max_lag, workers, scheduler, progress
        As for `measure_series_key`.
    hide
        Series to leave out of the table, and to project out of the key.
    data, rows
        A file for one long unforced series, and its number of steps, which a report also uses.
    truth
        A time series key of the same scenario, or its file, to use instead of measuring.
    force
        Replace existing files, even an answer key.
    """
    is_report = Path(out).suffix.lower() == ".html"
    if rows is not None and not (data or is_report):
        raise InputError("rows describes a table: name its file with --data (data= in Python)")
    if max_lag is not None and truth is not None:
        raise InputError("max_lag applies to a key that is measured now, not to the one in truth")
    validate_output_paths(data, suffixes=TABLE_SUFFIXES, force=True)
    validate_output_paths(out, suffixes=RESULT_SUFFIXES, force=True)
    inputs = [path for path in (source, truth) if isinstance(path, str | Path)]
    validate_output_paths(out, data, inputs=inputs, force=force)
    rows = validate_integer("rows", DEFAULT_ROWS if rows is None else rows, 2, MAX_ROWS)
    process = to_series_process(source, settings)
    hidden = resolve_variable_names(hide, process.order, "series")
    execution: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "progress": progress}
    execution |= {"seed": validate_seed(seed), "cache_directory": get_cache_directory()}
    with reuse_workers():
        if truth is None:
            max_lag = DEFAULT_MAX_LAG if max_lag is None else max_lag
            trials = validate_series_budget(process, trials)
            key = measure_series_key(process, trials=trials, max_lag=max_lag, **execution)
        else:
            key = load_matching_series_key(process, truth)
        table = draw_series(process, rows, **execution) if data or is_report else None
    if table is not None:
        hidden += key.notes.get("constant", ())
    key = key.project([name for name in key.order if name not in hidden])
    if table is not None:
        table = table[["trial", "step", *(name for name in table if name in key.order)]]
    if is_report and table is not None:
        write_series_report(key, table, out, process.name)
    else:
        key.save(out, force=force)
    if data and table is not None:
        write_table(table, data)
    return KeyAndData(key, table if data else None)


def write_series_report(key: AnswerKey, table: pd.DataFrame, path: PathLike, name: str) -> Path:
    """Write a page with the series of `table`, the graphs of `key`, and true and estimated responses."""
    from firesim.report.charts import Point, plot_curves

    first_trial = table[table["trial"] == table["trial"].iloc[0]].head(MAX_PLOTTED_STEPS)
    series_charts = [
        plot_curves(
            [
                Point(step, Estimate(value, math.nan, math.nan))
                for step, value in first_trial[["step", series]].to_numpy()
            ],
            x_label="Step",
            y_label=series + ("" if series in key.forceable else " (outcome)"),
            bands=True,
            size=(270, 70),
        )
        for series in key.order
    ]
    options: dict[str, Any] = {"max_lag": key.notes.get("max_lag", DEFAULT_MAX_LAG)}
    options["horizon"] = max((entry["horizon"] for entry in key.impulse_responses), default=0)
    estimates, failures = {}, []
    for method, label in ESTIMATOR_LABELS.items():
        try:
            estimates[label] = estimate_impulse_responses(table, key.order, method, **options)
        except InputError as error:
            failures.append(f"No estimate by {label}: {error}.")
    response_charts = []
    for (source, target), entries in _select_responses(key).items():
        points = [
            Point(
                entry["horizon"], Estimate(entry["effect"], *entry.get("interval", (math.nan,) * 2)), "true"
            )
            for entry in entries
        ]
        for label, frame in estimates.items():
            rows = frame.loc[(frame["from"] == source) & (frame["to"] == target), ["horizon", "effect"]]
            points += [
                Point(step, Estimate(effect, math.nan, math.nan), label) for step, effect in rows.to_numpy()
            ]
        response_charts.append(
            plot_curves(
                points,
                x_label="Steps after the impulse",
                y_label=f"{source} → {target}",
                y_range=(0, 0),
                bands=True,
                dashed_series=estimates,
                size=(270, 120),
            )
        )
    if estimates:
        estimates["no response (baseline)"] = next(iter(estimates.values())).assign(effect=0.0)
    return write_page(
        path,
        "timeseries.html",
        name=name,
        key=key,
        row_count=len(table),
        series_charts=series_charts,
        diagram=_draw_lagged_graph(key.graph),
        edges=[_describe_edge(entry) for entry in key.edges],
        cycles=[
            " → ".join([*cycle, cycle[0]]) for cycle in list_summary_cycles(key.graph)[:MAX_LISTED_CYCLES]
        ],
        response_charts=response_charts,
        errors=[(label, score_impulse_responses(frame, key)) for label, frame in estimates.items()],
        failures=failures,
    )


def list_summary_cycles(graph: Graph) -> list[list[str]]:
    """List the cycles of two to six series in the summary graph of `graph`, the shortest first."""
    cycles = networkx.simple_cycles(networkx.DiGraph(graph.summarize().pairs()), MAX_CYCLE_LENGTH)
    rotated = [
        cycle[(start := cycle.index(min(cycle))) :] + cycle[:start] for cycle in cycles if len(cycle) > 1
    ]
    return sorted(rotated, key=lambda cycle: (len(cycle), cycle))


def _draw_lagged_graph(graph: Graph) -> str:
    """Draw the summary graph, with the lags of each pair on its edge and self-lags under the names."""
    lags: dict[tuple[str, ...], list[int]] = {}
    for edge in graph.edges:
        lags.setdefault(Edge(edge.source, edge.target, edge.kind).key, []).append(edge.lag or 0)
    labels = {key: "lag " + ", ".join(map(str, sorted(values))) for key, values in lags.items()}
    between = Graph(graph.nodes, (edge for edge in graph.summarize().edges if edge.source != edge.target))
    notes = {
        key[0]: f"own {label}" for key, label in labels.items() if key[0] == key[1] and key[2] == "directed"
    }
    return path_diagram(between, edge_labels=labels, node_notes=notes)


def _describe_edge(entry: Mapping[str, Any]) -> dict[str, Any]:
    has_interval = "interval" in entry
    return {
        "Cause": entry["from"],
        "Effect": entry["to"],
        "Lag": entry["lag"],
        "Shift (sd)": entry.get("shift"),
        "Change in the effect": format_estimate([entry["effect"], *entry["interval"]])
        if has_interval
        else None,
        "Scored as": "ancestry" if entry.get("mediated") else f"{entry['kind']} edge",
    }


def _select_responses(key: AnswerKey) -> dict[tuple[str, str], Sequence[Mapping[str, Any]]]:
    """Return the largest responses between different series, with each cause's largest ahead of the rest."""
    groups: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for entry in key.impulse_responses:
        if entry["from"] != entry["to"]:
            groups.setdefault((entry["from"], entry["to"]), []).append(entry)
    sizes = {pair: max(abs(entry["standardised"]) for entry in entries) for pair, entries in groups.items()}
    pairs = sorted((pair for pair in groups if sizes[pair] > 0), key=lambda pair: -sizes[pair])
    largest_by_cause = {pair[0]: pair for pair in reversed(pairs)}
    pairs.sort(key=lambda pair: largest_by_cause[pair[0]] != pair)
    return {pair: groups[pair] for pair in pairs[:MAX_RESPONSE_CHARTS]}
