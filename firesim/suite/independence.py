"""Tests of an answer key against observational data: its implied independences, and its scored edges.

The test is the generalised covariance measure (Shah and Peters, 2020), with spline regression on normal
scores. It assumes no parametric form, and is valid if either of its two regressions is accurate.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from analysis.graph import compute_reachability
from analysis.scoring import AnswerKey

MIN_ROWS_PER_REGRESSOR = 10
# A p-value below this is computed again with a richer regression, which would be too slow for every test.
REFINEMENT_LEVEL = 0.01
ROWS_PER_BIN = 10


class Query(NamedTuple):
    """The hypothesis that the columns `first` and `second` are independent given the columns `given`."""

    first: int
    second: int
    given: tuple[int, ...]


class _Structure:
    """The acyclic mixed graph whose m-separations hold in a key's data, as Boolean matrices."""

    def __init__(self, key: AnswerKey) -> None:
        index = {name: position for position, name in enumerate(key.order)}
        directed, bidirected = (
            key.structure.to_matrix(kind, nodes=key.order) for kind in ("directed", "bidirected")
        )
        for entry in key.undetermined:
            directed[index[entry["from"]], index[entry["to"]]] = True
        identity = np.eye(len(index), dtype=bool)
        reachable = compute_reachability(directed) | identity
        # Acyclification: the members of a cycle are mutually confounded, and share all parents and noise.
        same_cycle = reachable & reachable.T
        self.directed = (directed @ same_cycle) & ~same_cycle
        self.bidirected = same_cycle @ (bidirected | bidirected.T | identity) @ same_cycle
        self.is_ancestor = compute_reachability(self.directed) | identity

    def find_blanket(self, variable: int, other: int) -> np.ndarray:
        """Return the Markov blanket of `variable` among its own ancestors and those of `other`."""
        is_included = self.is_ancestor[:, variable] | self.is_ancestor[:, other]
        district = np.arange(len(is_included)) == variable
        while ((extended := self.bidirected[district].any(axis=0) & is_included) != district).any():
            district = extended
        blanket = district | self.directed[:, district].any(axis=1)
        blanket[variable] = False
        return blanket


def list_implied_independences(key: AnswerKey) -> list[Query]:
    """List one independence for each pair that the key's structure separates, by index in `key.order`."""
    structure, queries = _Structure(key), []
    for first, second in combinations(range(len(key.order)), 2):
        if structure.is_ancestor[second, first]:
            first, second = second, first
        blanket = structure.find_blanket(second, first)
        if not blanket[first]:
            queries.append(Query(first, second, tuple(np.flatnonzero(blanket).tolist())))
    return queries


def list_edge_queries(key: AnswerKey) -> list[Query]:
    """List for each scored edge the independence that it violates: its ends, given their other causes."""
    structure, queries = _Structure(key), []
    for edge in key.edges:
        first, second = key.order.index(edge["from"]), key.order.index(edge["to"])
        is_given = structure.directed[:, [second] if edge["kind"] == "directed" else [first, second]].any(
            axis=1
        )
        is_given[[first, second]] = False
        queries.append(Query(first, second, tuple(np.flatnonzero(is_given).tolist())))
    return queries


def compute_p_values(table: pd.DataFrame, queries: Sequence[Query]) -> np.ndarray:
    """Test each of `queries` on the complete rows of `table`."""
    ranks = table.dropna().rank()
    scores = ndtri(ranks.to_numpy() / (len(ranks) + 1))
    # The absolute score reveals a dependence that is not monotonic.
    features = np.stack([scores, np.abs(scores)], axis=2)
    positions_by_given = defaultdict(list)
    for position, query in enumerate(queries):
        positions_by_given[query.given].append(position)
    p_values = np.ones(len(queries))
    for given, positions in positions_by_given.items():
        basis = _orthonormalize(_build_regressors(scores[:, given]))
        columns = {column for position in positions for column in queries[position][:2]}
        fits = {column: basis @ (basis.T @ features[:, column]) for column in columns}
        for position in positions:
            pair = queries[position][:2]
            residuals = np.hstack([features[:, column] - fits[column] for column in pair])
            p_value = _test_residuals(residuals, basis.shape[1])
            if p_value < REFINEMENT_LEVEL and given:
                # If both regressions miss the same nonlinearity, their residuals correlate. Functions
                # of the two fitted values capture it, as the link function of a single-index model does.
                extension = _build_regressors(np.transpose([fits[column][:, 0] for column in pair]))
                extension = _orthonormalize(extension - basis @ (basis.T @ extension))
                residuals -= extension @ (extension.T @ residuals)
                regressor_count = basis.shape[1] + extension.shape[1] + len(scores) // ROWS_PER_BIN
                # The grid makes areas step functions of a radius, which splines cannot follow. A dependence
                # must therefore also hold within narrow bins of each conditioning variable.
                p_value = max(
                    _test_residuals(_subtract_bin_means(residuals, scores[:, column]), regressor_count)
                    for column in given
                )
            p_values[position] = p_value
    return p_values


def _subtract_bin_means(residuals: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sort `residuals` by `values`, and centre them in bins of ROWS_PER_BIN rows. Drop a partial bin."""
    rows = np.argsort(values, kind="stable")[: len(values) - len(values) % ROWS_PER_BIN]
    bins = residuals[rows].reshape(-1, ROWS_PER_BIN, residuals.shape[1])
    return (bins - bins.mean(axis=1, keepdims=True)).reshape(len(rows), -1)


def _test_residuals(residuals: np.ndarray, regressor_count: int) -> float:
    """Return the p-value for the residuals of a score, its absolute value, another score and that one's."""
    products = residuals[:, [0, 1, 0]] * residuals[:, [2, 2, 3]]
    # The floor keeps rounding error from being tested, where the regression leaves no residual.
    sd = np.maximum(products.std(axis=0), 1e-9)
    z_scores = np.abs(products.mean(axis=0)) / sd * np.sqrt(len(residuals) - regressor_count)
    return min(1.0, 2 * len(z_scores) * float(ndtr(-z_scores.max())))


def _build_regressors(values: np.ndarray) -> np.ndarray:
    """Build a linear spline of each column of `values` and their products, as far as the row count allows."""
    row_count, column_count = values.shape
    max_count = row_count // MIN_ROWS_PER_REGRESSOR
    knot_count = min(max_count // max(2 * column_count, 1), round(row_count ** (1 / 3)))
    regressors = [np.ones(row_count), *values.T]
    for column in values.T:
        knots = np.unique(np.quantile(column, np.linspace(0, 1, knot_count + 2)[1:-1]))
        regressors += [np.maximum(column - knot, 0) for knot in knots]
    pairs = list(combinations(values.T, 2))
    for transform_first, transform_second in product((np.positive, np.abs), repeat=2):
        if len(regressors) + len(pairs) <= max_count:
            regressors += [transform_first(first) * transform_second(second) for first, second in pairs]
    return np.transpose(regressors)


def _orthonormalize(design: np.ndarray) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design)
    is_kept = eigenvalues > 1e-9 * len(design)
    return design @ (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]))
