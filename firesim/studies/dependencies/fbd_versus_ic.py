"""Paper 2's comparison of its algorithm FBD with Pearl and Verma's IC, by R² and correlation error."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.discovery import discover
from analysis.errors import InputError
from analysis.graph import Graph, find_consistent_dag
from analysis.intervals import Estimate, estimate_mean
from analysis.synthetic import random_model
from firesim.studies.resampling import compute_correlations, fit_path_models
from firesim.truth.runner import draw_seeds

ALGORITHMS = ("fbd", "ic")
MODEL_COUNT, VARIABLE_COUNT, ROW_COUNT = 20, 8, 500


class GraphFit(NamedTuple):
    """How well a graph, fitted by least squares, accounts for a table.

    `r2` is that of the dependent variable on its parents. `correlation_error` is the mean absolute difference
    between implied and observed correlations. More `edges` tend to improve both.
    """

    r2: float
    correlation_error: float
    edges: int


class AlgorithmComparison(NamedTuple):
    """The fits of both algorithms' graphs to the snapshots, and their means over random linear models.

    `synthetic` has the keys fbd, ic, true (the generating graph) and difference (FBD less IC, paired).
    """

    snapshots: dict[str, GraphFit]
    synthetic: dict[str, dict[str, Estimate]]
    models: int = MODEL_COUNT
    variables: int = VARIABLE_COUNT
    rows: int = ROW_COUNT


def compare_algorithms(
    table: pd.DataFrame | None, dependent: str, rng: np.random.Generator
) -> AlgorithmComparison:
    """Run FBD and IC on `table`, if there is one, and on random linear models whose graphs are known."""
    snapshot_fits: dict[str, GraphFit] = {}
    if table is not None:
        with suppress(InputError):
            snapshot_fits = _fit_algorithms(table, dependent)
    model_fits = []
    for seed in draw_seeds(rng, MODEL_COUNT):
        model = random_model(VARIABLE_COUNT, "linear", seed)
        rows = model.sample(ROW_COUNT, seed)
        sink = max((effect for _, effect in model.graph.pairs()), key=model.order.index)
        model_fits.append(_fit_algorithms(rows, sink) | {"true": measure_graph_fit(model.graph, rows, sink)})
    scores = {name: np.array([fits[name] for fits in model_fits]) for name in model_fits[0]}
    scores["difference"] = scores["fbd"] - scores["ic"]
    means = {
        name: dict(zip(GraphFit._fields, map(estimate_mean, values.T), strict=True))
        for name, values in scores.items()
    }
    return AlgorithmComparison(snapshot_fits, means)


def _fit_algorithms(table: pd.DataFrame, dependent: str) -> dict[str, GraphFit]:
    graphs = {name: discover(table, name, dependent=dependent).graph for name in ALGORITHMS}
    return {name: measure_graph_fit(graph, table, dependent) for name, graph in graphs.items()}


def measure_graph_fit(graph: Graph, table: pd.DataFrame, dependent: str) -> GraphFit:
    """Fit a DAG of the class of `graph` to `table`. If there is none, undirected edges are correlations."""
    graph = graph.replace_circles()
    with suppress(InputError):
        graph = find_consistent_dag(graph)
    names, covariances = list(table), np.cov(table.to_numpy(float), rowvar=False)[None]
    fits = fit_path_models(
        covariances, names, graph.pairs(), graph.pairs("bidirected") + graph.pairs("undirected")
    )
    errors = np.abs(fits.implied_correlations - compute_correlations(covariances))[0]
    mean_error = errors[np.triu_indices(len(names), 1)].mean()
    return GraphFit(max(float(fits.r2[0, names.index(dependent)]), 0), float(mean_error), len(graph.edges))
