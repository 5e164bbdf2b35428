"""Scores of the effects that an answer implies: adjustment sets and total effects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from analysis.graph import Graph, compute_reachability
from analysis.scoring.answer_key import AnswerKey, compute_total_effects
from analysis.scoring.comparison import Comparison

if TYPE_CHECKING:
    import pandas

# The number of random orders that orient undirected edges. Each is also used in reverse.
ORDER_COUNT = 4
MIN_EIGENVALUE = 1e-9


def compute_adjustment_distance(comparison: Comparison) -> float | None:
    """Return gadjid's ancestor distance: the share of ordered pairs whose effect the answer misidentifies.

    Bidirected and unscored edges are left out. The result is None without gadjid, or for a cyclic answer.
    """
    if not find_spec("gadjid"):
        return None
    import gadjid

    given, is_scored = comparison.given, comparison.is_scored
    graphs = [
        (comparison.strong["directed"] & is_scored, comparison.strong["undirected"]),
        (
            (comparison.arrows & is_scored) | comparison.wrong_arrows,
            given["undirected"] | given["unoriented"],
        ),
    ]
    if compute_reachability(graphs[1][0]).trace():
        return None
    expected, found = (
        (arrows + 2 * (undirected & is_scored & ~arrows & ~arrows.T)).astype(np.int8)
        for arrows, undirected in graphs
    )
    return gadjid.ancestor_aid(expected, found, edge_direction="from row to column")[0]


def compute_effect_error(answer: Graph, key: AnswerKey, table: pandas.DataFrame | None) -> float | None:
    """Return the mean absolute error of the standardized total effects of the forceable variables.

    With undirected edges it is the mean over several DAGs of the class, chosen without regard to the key.
    """
    if not key.total_effects or compute_reachability(answer.to_matrix()).trace():
        return None
    indices = {name: index for index, name in enumerate(answer.nodes)}
    expected = np.zeros((len(indices), len(indices)))
    for entry in key.total_effects:
        expected[indices[entry["from"]], indices[entry["to"]]] = entry.get("standardised")
    np.fill_diagonal(expected, np.nan)
    expected[[indices[name] for name in key.outcomes]] = np.nan
    if table is None:
        weights = [answer.to_matrix(weighted=True)]
        if answer.pairs("undirected") or np.isnan(weights[0]).any():
            return None
    else:
        values = encode_columns(_select_columns(table, answer), key.notes.get("levels"))
        is_absent = np.isnan(values).all(axis=0)
        expected[is_absent] = expected[:, is_absent] = np.nan
        weights = _estimate_weights(answer, compute_correlation(values))
    errors = np.abs([compute_total_effects(matrix) - expected for matrix in weights])
    return round(float(np.nanmean(errors)), 12) if np.isfinite(errors).any() else None


def encode_columns(table: pandas.DataFrame, levels: Mapping[str, Sequence[Any]] | None = None) -> np.ndarray:
    """Convert `table` to floats, with NaN for a missing cell and its rank for a category.

    Categories are ranked as in `levels`, or else in their declared or sorted order.
    """
    import pandas

    if all(dtype.kind in "biuf" for dtype in table.dtypes):
        values = table.to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(values), values, np.nan)
    encoded = {}
    for name, column in table.infer_objects().items():
        if column.dtype.kind in "biuf":
            encoded[name] = column
        else:
            order = (levels or {}).get(str(name))
            ranks = pandas.Index(order).get_indexer(column) if order else column.factorize(sort=True)[0]
            encoded[name] = pandas.Series(np.where(ranks < 0, np.nan, ranks), table.index)
    return encode_columns(pandas.DataFrame(encoded))


def standardize_columns(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return z-scores, with 0 for a missing cell or a constant column, and the standard deviations."""
    is_present = ~np.isnan(values)
    counts = np.maximum(is_present.sum(axis=0), 1)
    filled = np.where(is_present, values, 0)
    means = filled.sum(axis=0) / counts
    centered = (filled - means) * is_present
    sd = np.sqrt(np.einsum("ij,ij->j", centered, centered) / counts)
    sd[sd <= 1e-13 * np.abs(means)] = 0
    return centered / np.where(sd > 0, sd, np.inf), sd


def compute_correlation(values: np.ndarray) -> np.ndarray:
    """Return a positive definite correlation matrix, each cell from the rows that have both values."""
    z_scores, is_present = standardize_columns(values)[0], (~np.isnan(values)).astype(float)
    correlation = z_scores.T @ z_scores / np.maximum(is_present.T @ is_present, 1)
    np.fill_diagonal(correlation, 1)
    smallest = np.linalg.eigvalsh(correlation)[0]
    # Correlations of different rows can be inconsistent, by about as much as their sampling error.
    ridge = max(MIN_EIGENVALUE - 2 * smallest, 0)
    return (correlation + ridge * np.eye(len(correlation))) / (1 + ridge)


def _select_columns(table: pandas.DataFrame, answer: Graph) -> pandas.DataFrame:
    """Return one column for each node. A variable without edges may be absent, and is then all NaN."""
    from analysis.tables import match_columns

    connected = {name for edge in answer.edges for name in (edge.source, edge.target)}
    names = [name for name in answer.nodes if name in connected or name in table.columns]
    return table[match_columns(table, names)].set_axis(names, axis=1).reindex(columns=list(answer.nodes))


def _estimate_weights(answer: Graph, correlation: np.ndarray) -> list[np.ndarray]:
    """Regress each variable on its parents, in each of several DAGs that `answer` stands for."""
    directed, undirected = answer.to_matrix(), answer.to_matrix("undirected")
    dags = [directed]
    if undirected.any():
        # Ranking the nodes by a statistic of the data keeps their names and order out of the choice.
        ranks = np.argsort(np.argsort(np.square(correlation).sum(axis=0).round(9), kind="stable"))
        priorities = np.random.default_rng(0).uniform(-0.5, 0.5, (ORDER_COUNT, len(ranks)))[:, ranks]
        dags = [_orient_edges(directed, undirected, priority) for priority in (*priorities, *-priorities)]

    @cache
    def regress_on_parents(node: int, parents: tuple[int, ...]) -> np.ndarray:
        indices = list(parents)
        return np.linalg.solve(correlation[indices][:, indices], correlation[indices, node])

    all_weights = [np.zeros_like(correlation) for _ in dags]
    for dag, weights in zip(dags, all_weights, strict=True):
        for node in np.flatnonzero(dag.any(axis=0)).tolist():
            weights[dag[:, node], node] = regress_on_parents(node, tuple(dag[:, node].nonzero()[0].tolist()))
    return all_weights


def _orient_edges(directed: np.ndarray, undirected: np.ndarray, priority: np.ndarray) -> np.ndarray:
    """Orient the undirected edges by maximum cardinality search, which adds no v-structure to a CPDAG."""
    size = len(directed)
    blocked, cardinality, positions = directed.sum(axis=0), priority.copy(), np.empty(size, int)
    for position in range(size):
        node = np.where(blocked, -np.inf, cardinality).argmax()
        positions[node], blocked[node] = position, 1
        blocked -= directed[node]
        cardinality += undirected[node]
    return directed | (undirected & (positions[:, None] < positions))
