"""`discover`: select and validate the data, run one algorithm, and assemble its result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from analysis import tables
from analysis.discovery import preparation, selection
from analysis.discovery.problem import (
    Problem,
    Sample,
    SearchResult,
    parse_knowledge,
)
from analysis.discovery.registry import get_algorithm, load_function
from analysis.discovery.result import Discovery, estimate_stability
from analysis.errors import InputError
from analysis.graph import Edge, Graph, to_graph
from analysis.progress import Progress
from analysis.tables import match_columns
from analysis.tables.sources import TableSource, load_table
from analysis.validation import to_list, validate_choice, validate_integer, validate_seed

MAX_RESAMPLES = 100_000
MAX_LAG = 100


def discover(
    table: TableSource,
    algorithm: str | Callable[..., Any] | None = "auto",
    columns: Iterable[str] | None = None,
    dependent: str | None = None,
    independent: Iterable[str] = (),
    *,
    tiers: Iterable[Iterable[str]] = (),
    required: Iterable[Sequence[str]] = (),
    forbidden: Iterable[Sequence[str]] = (),
    categorical: Iterable[str] = (),
    target_column: str | None = None,
    max_lag: int | None = None,
    time: str | None = None,
    trace: str | None = None,
    view: str = "all",
    missing: str = "auto",
    n: int | None = None,
    ranks: bool = False,
    resamples: int = 0,
    seed: int = 0,
    progress: Progress | None = None,
    **options: Any,
) -> Discovery:
    """Search for the causal graph behind a table.

    Parameters
    ----------
    table
        A DataFrame, the data set of a sweep, or the path of a table file or of a data set directory.
    algorithm
        A name in `analysis.discovery.ALGORITHMS`; or a function of the table, or its `MODULE:FUNCTION`.
    columns
        The variables. The default is every column but row identifiers; or, in a sweep's trials table, the
        factors, the stage variables and the main outcomes. The result lists what was left out.
    dependent, independent
        A variable that causes no other, and variables that no other causes.
    tiers
        Lists of variables, of which none causes a variable in an earlier list.
    required, forbidden
        `(cause, effect)` pairs that must, or must not, be edges.
    categorical
        Numeric columns whose values are unordered categories. Text columns always are.
    target_column
        The column that names the variables forced in each row, or holds `none`.
    max_lag
        Treat the rows as time steps, and search for edges at lags 0 to `max_lag`.
    time, trace
        With `max_lag`: the column that orders the steps, and the one that separates the series of a panel.
    view
        `all` rows, or only the `successes` of a trials table.
    missing
        `drop` incomplete rows, or `impute` their cells. `auto` drops them if at most 5 % are incomplete.
    n
        The sample size, if `table` is a correlation or covariance matrix.
    ranks
        Replace each numeric column by the normal scores of its ranks.
    resamples
        The number of bootstrap samples on which to repeat the search, to measure each edge's stability.
    seed
        The seed of restarts, imputation and resampling.
    progress
        Called with the number of steps done and their total.
    **options
        Options of the algorithm, such as `penalty` or `score`.

    Returns
    -------
    Discovery
        The graph, and how it was found.
    """
    table = load_table(table)
    seed, resamples = validate_seed(seed), validate_integer("resamples", resamples, 0, MAX_RESAMPLES)
    max_lag = 0 if max_lag is None else validate_integer("max_lag", max_lag, 1, MAX_LAG)
    missing = validate_choice("missing", missing, ("auto", "drop", "impute"))
    if not max_lag and (time, trace) != (None, None):
        raise InputError("time and trace describe a time series, and need --max-lag (max_lag= in Python)")
    notes = []
    if validate_choice("view", view, ("all", "successes")) == "successes":
        row_count, table = len(table), tables.select_successes(table)
        notes.append(f"Only successes were used: {len(table):,} of {row_count:,} rows.")

    n = tables.get_sample_size(table) if n is None else n
    categorical = to_list(categorical)
    match_knowledge = partial(
        parse_knowledge,
        dependent=dependent,
        independent=independent,
        tiers=tiers,
        required=required,
        forbidden=forbidden,
    )
    data: Sample | tables.Moments
    if n is None:
        selected = selection.select_columns(
            table, columns, match_knowledge, target_column, time, trace, max_lag > 0
        )
    elif ranks or resamples or max_lag or categorical or target_column is not None:
        raise InputError(
            "each of ranks, resamples, max_lag, categorical and target_column needs the rows, but the "
            "table is a covariance matrix"
        )
    else:
        data = tables.parse_matrix_moments(table, n, columns)
        selected = selection.ColumnSelection(data.names, match_knowledge(data.names), {})
    names, knowledge = list(map(str, selected.labels)), selected.knowledge
    notes += [f"Left out as {reason}: {', '.join(labels)}" for reason, labels in selected.left_out.items()]
    if len(names) < (1 if max_lag else 2):
        raise InputError(" ".join([f"a search needs at least two columns, got {len(names)}.", *notes]))
    common: dict[str, Any] = {
        "knowledge": knowledge,
        "max_lag": max_lag,
        "target_column": None if selected.target_column is None else str(selected.target_column),
        "left_out": selected.left_out,
    }

    if callable(algorithm) or ":" in str(algorithm):
        if n is not None or ranks or knowledge.to_dict() or (max_lag and resamples):
            raise InputError(
                "a function of your own receives the table as it is, so it takes no knowledge, n or ranks, "
                "and no resamples of a time series"
            )
        result = _run_user_function(
            algorithm,
            table[[*selected.get_design_labels(), *selected.labels]],
            names,
            options,
            resamples,
            seed,
            progress,
        )
        return replace(result, notes=tuple(notes), **common)

    method = get_algorithm("auto" if algorithm is None else str(algorithm))
    method.validate_request(len(names), knowledge, selected.target_column is not None, max_lag)
    settings = method.resolve_options(options)
    if n is None:
        data = selection.build_sample(table, selected.labels, match_columns(table, categorical))
        if selected.target_column is not None:
            data = data._replace(
                is_forced=selection.parse_targets(table, selected.target_column, selected.labels)
            )
        if ranks:
            data = preparation.convert_to_normal_scores(data)
        if max_lag:
            data, time_notes = selection.add_lags(
                data, table, method.history_factor * max_lag, selected.time, selected.trace
            )
            notes += time_notes
        row_count, data = len(data.values), preparation.drop_incomplete_rows(data, missing)
        common["rows_dropped"] = row_count - len(data.values)
        common["categorical"] = tuple(
            name for name, count in zip(names, data.level_counts, strict=False) if count
        )

    problem = preparation.build_problem(data, knowledge, max_lag=max_lag, seed=seed, progress=progress)
    found = method.search(problem, **settings)

    def search_rows(rows: np.ndarray) -> Graph:
        assert isinstance(data, Sample)
        resampled = preparation.build_problem(data.select_rows(rows), knowledge, max_lag=max_lag, seed=seed)
        # Repeated rows would bias the diagnostics, so each resample keeps the score that the table chose.
        chosen = {"score": found.details["score"]} if "score" in settings else {}
        return method.search(resampled, **settings | chosen).graph

    if problem.level_scores and (not method.supports_categorical or found.details.get("score") == "linear"):
        notes.append(
            f"{method.name} treats a categorical column as one number, with a fitted value for each level."
        )
    return Discovery(
        _sort_graph(_add_weights(found, problem), names),
        method.name,
        settings,
        problem.row_count,
        cells_imputed=0 if problem.is_imputed is None else int(problem.is_imputed[:, : len(names)].sum()),
        ranks=bool(ranks),
        details=found.details,
        notes=(*found.notes, *notes),
        models=tuple(model._replace(graph=_sort_graph(model.graph, names)) for model in found.models),
        stability=estimate_stability(search_rows, problem.row_count, resamples, seed, progress)
        if resamples
        else None,
        **common,
    )


def _run_user_function(
    algorithm: Any,
    table: pd.DataFrame,
    names: list[str],
    options: dict[str, Any],
    resamples: int,
    seed: int,
    progress: Progress | None,
) -> Discovery:
    function = algorithm if callable(algorithm) else load_function(algorithm)

    def search_rows(rows: np.ndarray) -> Graph:
        return to_graph(function(table.iloc[rows].reset_index(drop=True), **options), names)

    graph = _sort_graph(search_rows(np.arange(len(table))), names)
    name = getattr(algorithm, "__name__", type(algorithm).__name__) if callable(algorithm) else algorithm
    stability = estimate_stability(search_rows, len(table), resamples, seed, progress) if resamples else None
    return Discovery(graph, name, options, len(table), stability=stability)


def _add_weights(found: SearchResult, problem: Problem) -> Graph:
    """Add path coefficients to the linear edges into each variable whose parents are identified."""
    graph, count = found.graph, problem.variable_count
    if found.models or found.details.get("score") in ("nonlinear", "categorical"):
        return graph
    indices = {name: index for index, name in enumerate(problem.names)}
    undefined = {name for e in graph.edges if e.kind != "directed" for name in (e.source, e.target)}
    undefined |= {problem.names[column % count] for column in problem.level_scores}
    incoming: dict[str, list[Edge]] = {}
    for edge in graph.edges:
        incoming.setdefault(edge.target, []).append(edge)
    edges = []
    for target, family in incoming.items():
        sources = [indices[edge.source] + count * (edge.lag or 0) for edge in family]
        if target in undefined or problem.level_counts[sources].any():
            edges += family
        else:
            weights = problem.compute_coefficients(sources, indices[target]).tolist()
            edges += [
                Edge(e.source, e.target, e.kind, w, e.lag) for e, w in zip(family, weights, strict=True)
            ]
    return Graph(graph.nodes, edges)


def _sort_graph(graph: Graph, names: list[str]) -> Graph:
    """Return `graph` with its nodes and edges in the order of `names`."""
    indices = {name: index for index, name in enumerate(names)}
    edges = [
        Edge(edge.target, edge.source, edge.kind, edge.weight, edge.lag)
        if edge.symmetric and indices[edge.source] > indices[edge.target]
        else edge
        for edge in graph.edges
    ]
    return Graph(
        names, sorted(edges, key=lambda edge: (indices[edge.source], indices[edge.target], edge.lag or 0))
    )
