"""Reference answers for a leaderboard, and the extent to which sorting the columns reveals their order.

Sortability and sort-then-regress follow Reisach, Seiler and Weichwald (2021) and Reisach, Tami, Seiler,
Chambaz and Weichwald (2023). Where they prune regressors with a lasso, we use backward elimination by BIC.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from analysis.graph import Edge, Graph, compute_reachability
from analysis.scoring.answer_key import to_answer_key
from analysis.scoring.effects import compute_correlation, encode_columns, standardize_columns

if TYPE_CHECKING:
    import pandas

SORT_STATISTICS = ("variance", "r2", "kurtosis", "skewness")
INDEX_COLUMNS = ("trial", "step")


def build_empty_graph(table: pandas.DataFrame, seed: int = 0) -> Graph:
    """Return the graph without edges."""
    return Graph(table.columns)


def build_complete_graph(table: pandas.DataFrame, seed: int = 0) -> Graph:
    """Return a complete DAG in a random order."""
    order = np.random.default_rng(seed).permutation(table.columns).tolist()
    return Graph(table.columns, (Edge(*pair) for pair in combinations(order, 2)))


def build_random_graph(table: pandas.DataFrame, seed: int = 0) -> Graph:
    """Return a random DAG with as many edges as variables."""
    pairs = list(combinations(np.random.default_rng(seed).permutation(table.columns).tolist(), 2))
    indices = np.random.default_rng([seed, 1]).permutation(len(pairs))[: table.shape[1]]
    return Graph(table.columns, (Edge(*pairs[index]) for index in indices))


def build_sorted_graph(statistic: str, table: pandas.DataFrame, seed: int = 0) -> Graph:
    """Sort the columns by increasing `statistic`, and regress each on those before it."""
    values, names = encode_columns(table), list(table.columns)
    correlation = compute_correlation(values)
    order = np.argsort(_compute_statistics(values, correlation)[statistic], kind="stable")
    # The leading block of this factor gives the precision matrix of each prefix of the order.
    factor = np.linalg.inv(np.linalg.cholesky(correlation[np.ix_(order, order)]))
    row_count = max(np.mean(~np.isnan(values)) ** 2 * len(values), 2)
    edges = []
    for count in range(2, len(order) + 1):
        parents = _eliminate_regressors(factor[:count, :count].T @ factor[:count, :count], row_count)
        edges += [Edge(names[parent], names[order[count - 1]]) for parent in order[parents]]
    return Graph(names, edges)


def build_self_lag_graph(table: pandas.DataFrame, seed: int = 0) -> Graph:
    """Return the lagged graph in which each series depends only on its own previous value."""
    names = [name for name in table.columns if name not in INDEX_COLUMNS]
    return Graph(names, (Edge(name, name, lag=1) for name in names))


BASELINES: dict[str, Callable[[pandas.DataFrame, int], Graph]] = {
    "empty": build_empty_graph,
    "complete": build_complete_graph,
    "random": build_random_graph,
    **{f"sort_{statistic}": partial(build_sorted_graph, statistic) for statistic in SORT_STATISTICS},
}
LAGGED_BASELINES: dict[str, Callable[[pandas.DataFrame, int], Graph]] = {"self_lags": build_self_lag_graph}


def build_oracle_answer(key: Any, variables: Iterable[str] | None = None) -> Graph:
    """Return the answer of an algorithm that knows the scored edges. It has no weights.

    Parameters
    ----------
    key
        The answer key.
    variables
        The observed variables. The default is all.
    """
    key = to_answer_key(key)
    graph = (key if variables is None else key.project(variables)).graph
    return Graph(graph.nodes, (edge.unweighted for edge in graph.edges))


def compute_sortability(table: pandas.DataFrame, graph: Graph) -> dict[str, float | None]:
    """Return the share of ancestor and descendant pairs in which the descendant has the larger statistic.

    The statistics are `variance`, `r2` (on all other columns), `kurtosis` and `skewness` (absolute). Ties
    count half. At 0.5 sorting reveals nothing; at 0 or 1 it reveals the causal order.

    Parameters
    ----------
    table
        The data. Categories count as their ranks, and missing cells are skipped.
    graph
        The true graph of some or all of the columns.
    """
    from analysis.tables import match_columns

    values = encode_columns(table[match_columns(table, graph.nodes)])
    causes, effects = np.nonzero(compute_reachability(graph.to_matrix()))
    return {
        name: float(np.mean(np.sign(statistic[effects] - statistic[causes]) + 1) / 2) if len(causes) else None
        for name, statistic in _compute_statistics(values, compute_correlation(values)).items()
    }


def _compute_statistics(values: np.ndarray, correlation: np.ndarray) -> dict[str, np.ndarray]:
    z_scores, sd = standardize_columns(values)
    squares, counts = z_scores * z_scores, np.maximum((~np.isnan(values)).sum(axis=0), 1)
    statistics = {
        "variance": np.log(np.maximum(sd, np.finfo(float).tiny)),
        "r2": 1 - 1 / np.linalg.inv(correlation).diagonal(),
        "kurtosis": np.einsum("ij,ij->j", squares, squares) / counts,
        "skewness": np.abs(np.einsum("ij,ij->j", squares, z_scores)) / counts,
    }
    # Rounding makes the variances of standardized columns tie.
    return {name: statistic.round(9) for name, statistic in statistics.items()}


def _eliminate_regressors(precision: np.ndarray, row_count: float) -> np.ndarray:
    """Return the indices of the regressors of the last variable that backward elimination by BIC keeps."""
    # Dropping a regressor lowers BIC unless its squared partial correlation exceeds this.
    threshold = 1 - row_count ** (-1 / row_count)
    indices = np.arange(len(precision))
    while len(indices) > 1:
        gains = precision[-1, :-1] ** 2 / precision.diagonal()[:-1]
        weakest = gains.argmin()
        if gains[weakest] > threshold * precision[-1, -1]:
            break
        column = precision[weakest]
        precision -= np.multiply.outer(column, column / column[weakest])
        # The first variable takes the eliminated one's row and column, so that slicing shrinks the matrix.
        precision[weakest], indices[weakest] = precision[0], indices[0]
        precision[:, weakest] = precision[:, 0]
        precision, indices = precision[1:, 1:], indices[1:]
    return np.sort(indices[:-1])
