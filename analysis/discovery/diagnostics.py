"""The tests of the data by which `auto` chooses its score."""

import math
from statistics import NormalDist

import numpy as np

from analysis.discovery.problem import Problem, standardize
from analysis.graph import compute_reachability

# The probability that `auto` rejects a true linear Gaussian model.
DIAGNOSTIC_ALPHA = 0.01
MAX_DIAGNOSTIC_ROWS = 20_000
MAX_AUTO_LEVELS = 20
# The odd test function is the standardized value, clipped to this magnitude.
CLIP_LIMIT = 0.7


def is_discrete(problem: Problem) -> bool:
    """Return whether every column is categorical or has few distinct values."""
    max_levels = min(MAX_AUTO_LEVELS, problem.row_count // 10)
    return all(
        level_count or (len(np.unique(column[:200])) <= max_levels and len(np.unique(column)) <= max_levels)
        for column, level_count in zip(problem.values.T, problem.level_counts, strict=True)
    )


def diagnose_linear_model(problem: Problem, dag: np.ndarray) -> str | None:
    """Describe the clearest violation of the linear Gaussian model `dag`, or return None if there is none."""
    count, stride = problem.variable_count, -(-problem.row_count // MAX_DIAGNOSTIC_ROWS)
    values = standardize(problem.values[::stride]) if stride > 1 else problem.numeric_values
    weights = np.eye(*dag.shape)
    for child, parents in enumerate(map(np.flatnonzero, dag.T)):
        weights[parents, child] = -problem.compute_coefficients(parents, child)
    # [variable, row], centered, and zero in the rows where the variable was forced.
    residuals = np.nan_to_num(weights).T @ values.T
    row_counts = np.full(count, len(values))
    if problem.is_forced is not None:
        is_scored = ~problem.is_forced[::stride].T
        row_counts = np.maximum(is_scored.sum(axis=1), 1)
        residuals -= (np.vecdot(residuals, is_scored) / row_counts)[:, None]
        residuals *= is_scored
    residuals /= (np.sqrt(np.vecdot(residuals, residuals) / row_counts) + 1e-12)[:, None]

    # One scratch array serves every statistic, since allocating one costs more than filling it.
    scratch = np.empty(values.shape[::-1])
    # The z statistics of skewness and of Geary's kurtosis, the mean absolute value.
    skewness = np.vecdot(np.square(residuals, out=scratch[:count]), residuals) / np.sqrt(6 * row_counts)
    excess = np.abs(residuals, out=scratch[:count]).sum(axis=1) - row_counts * math.sqrt(2 / math.pi)
    shape_z = np.maximum(np.abs(skewness), np.abs(excess) / np.sqrt(row_counts * (1 - 3 / math.pi)))

    linear_products = values.T @ residuals.T

    def compute_dependence_z(features: np.ndarray) -> np.ndarray:
        """Return the z statistic of each residual's correlation with the nonlinear part of each feature."""
        means, slopes = features.mean(axis=1), np.vecdot(features, values.T) / len(values)
        variances = np.maximum(np.vecdot(features, features) / len(values) - means**2 - slopes**2, 0)
        products = features @ residuals.T - slopes[:, None] * linear_products
        return np.abs(products) / (np.sqrt(np.outer(variances, row_counts)) + 1e-6)

    # Each residual is tested against an even and an odd function of each non-descendant.
    dependence_z = np.maximum(
        compute_dependence_z(np.abs(values.T, out=scratch)),
        compute_dependence_z(np.clip(values.T, -CLIP_LIMIT, CLIP_LIMIT, out=scratch)),
    )
    dependence_z[:count][compute_reachability(dag[:count]).T | np.eye(count, dtype=bool)] = 0

    # Bonferroni over two statistics and two tails for each entry, with half of alpha for each family.
    if dependence_z.max() > -NormalDist().inv_cdf(DIAGNOSTIC_ALPHA / 8 / dependence_z.size):
        source, child = divmod(int(dependence_z.argmax()), count)
        return (
            f"the residual of {problem.names[child]!r} depends nonlinearly on "
            f"{problem.names[source % count]!r} (z = {dependence_z.max():.1f})"
        )
    if shape_z.max() > -NormalDist().inv_cdf(DIAGNOSTIC_ALPHA / 8 / count):
        return f"the residual of {problem.names[shape_z.argmax()]!r} is not normal (z = {shape_z.max():.1f})"
    return None
