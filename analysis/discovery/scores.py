"""The local scores that `exact` and `order` minimize: linear, mixed, copula, nonlinear and categorical.

To add a score, subclass `LocalScore` and list it in SCORES.
"""

import math
from typing import Any

import numpy as np

from analysis.discovery.local_score import LocalScore, RegressionScore, stack_features
from analysis.discovery.preparation import build_basis, build_indicators, orthonormalize
from analysis.discovery.problem import RIDGE, Problem, standardize
from analysis.discovery.selection import MAX_LEVELS
from analysis.errors import InputError
from analysis.tables import format_names

# An edge costs this many times ln n. The textbook BIC's 1 admits many false edges among 50 variables.
DEFAULT_PENALTY = 2.0
MAX_COUNT_CELLS = 1 << 23
MAX_TABLE_CELLS = 1 << 15
MAX_NONLINEAR_ROWS = 20_000
# The equivalent sample size of BDeu.
PRIOR_SIZE = 1.0

COPULA_DEGREE = 4
TRANSFORMATION_SWEEPS = 5
# For less deviance than this in each row, a fitted transformation only hides the weaker neighbors.
MIN_TRANSFORMATION_GAIN = 0.15
# A transformation is fitted to the columns whose squared partial correlation with it exceeds this over n.
MIN_NEIGHBOR_STATISTIC = 10

# A response is log(x - min + shift), with each shift in mean absolute deviations, or the same for -x.
LOG_SHIFTS = (0.03, 0.15, 0.5, 1.5, 5)
REFLECTED_LOG_SHIFT = 2
# Above this sum of cubed shares of equal values, a variable has no usable density.
MAX_TIE_SHARE = 0.002
# Variance added to each response, so that a nearly exact fit gains no more than its information.
NUMERIC_VARIANCE_FLOOR = 0.001
CATEGORICAL_VARIANCE_FLOOR = 0.1
TIE_VARIANCE_FACTOR = 0.4


class MixedScore(RegressionScore):
    """The degenerate Gaussian score (Andrews and others 2019): linear, with indicators for categories."""

    name = "mixed"
    max_exact_columns = 20

    def __init__(self, problem: Problem, penalty: float) -> None:
        super().__init__(problem, penalty)
        self._compute_moments()
        self._compute_edge_costs(self.feature_counts[: problem.variable_count])

    def _compute_moments(self) -> None:
        self.problem.validate_full_rank(numeric_only=True)
        features, self.feature_counts = stack_features(self._build_features())
        self._compute_grams(features, self.problem.is_forced)

    def _build_features(self) -> list[np.ndarray]:
        """Return each column's uncorrelated, standardized [row, feature]."""
        problem = self.problem
        return [
            orthonormalize(build_indicators(problem.values[:, column]))
            if level_count
            else problem.numeric_values[:, [column]]
            for column, level_count in enumerate(problem.level_counts)
        ]

    def _build_arrays(self) -> Any:
        child_count, column_count = self.problem.variable_count, self.problem.column_count
        children = np.arange(child_count)[:, None]
        own = np.arange(self.feature_counts[:child_count].max()) * column_count + children
        cross_covariances = self.grams[self.groups[:, None], own]
        return self._assemble_arrays(
            cross_covariances=np.ascontiguousarray(cross_covariances),
            response_covariances=np.ascontiguousarray(np.take_along_axis(cross_covariances, own[:, None], 2)),
            response_counts=self.feature_counts[:child_count],
            is_joint=np.ones(child_count, dtype=bool),
            response_scales=np.ones(own.shape),
        )


class LinearScore(MixedScore):
    """The Gaussian BIC, which needs only correlations. A categorical column counts as one number."""

    name = "linear"

    def _compute_moments(self) -> None:
        problem, correlation = self.problem, self.problem.correlation
        self.feature_counts = np.ones(problem.column_count, dtype=np.int64)
        if problem.is_forced is not None:
            self._compute_grams(problem.numeric_values.T, problem.is_forced)
            return
        self.grams = correlation[None]
        self.groups = np.zeros(problem.variable_count, dtype=np.int64)
        self.row_counts = np.full(problem.variable_count, float(problem.row_count))


class CopulaScore(MixedScore):
    """The mixed score after a fitted transformation of each numeric column.

    Each transformation starts as the column's normal scores. It is replaced by the smooth function that its
    neighbors predict best, as in ACE (Breiman and Friedman 1985), if that fits much better. A product
    of causes and noise thus becomes a sum of logarithms.
    """

    name = "copula"

    def _build_features(self) -> list[np.ndarray]:
        blocks, row_count = super()._build_features(), self.problem.row_count
        bases = {}
        for column in np.flatnonzero(self.problem.level_counts == 0):
            basis = build_basis(blocks[column][:, 0], COPULA_DEGREE)
            blocks[column], bases[column] = basis[:, :1], orthonormalize(basis)
        owners = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        features = np.asfortranarray(np.hstack(blocks))
        precision = np.linalg.inv(features.T @ features / row_count + RIDGE * np.eye(len(owners)))
        squared_partials = precision**2 / np.outer(precision.diagonal(), precision.diagonal())
        is_neighbor = squared_partials * max(row_count - len(owners), 1) > MIN_NEIGHBOR_STATISTIC
        np.fill_diagonal(is_neighbor, False)
        for column, basis in TRANSFORMATION_SWEEPS * list(bases.items()):
            index, normal_scores = np.searchsorted(owners, column), blocks[column][:, 0]
            if is_neighbor[index].any():
                neighbors = orthonormalize(features[:, is_neighbor[index]])
                products = neighbors.T @ basis / row_count
                r_squared, directions = np.linalg.eigh(products.T @ products)
                fitted = basis @ directions[:, -1]
                baseline = np.square(neighbors.T @ normal_scores / row_count).sum()
                gain = row_count * math.log((1 + RIDGE - baseline) / (1 + RIDGE - r_squared[-1]))
                # A function that is far from monotone would serve one neighbor at the cost of the others.
                is_better = (
                    gain > max(2 * basis.shape[1], MIN_TRANSFORMATION_GAIN * row_count)
                    and abs(fitted @ normal_scores) > 0.8 * row_count
                )
                features[:, index] = fitted if is_better else normal_scores
        return [features[:, owners == column] for column in range(len(blocks))]


class NonlinearScore(RegressionScore):
    """A post-nonlinear additive model: `transform(child) = Σ smooth(parent) + noise` of any distribution."""

    name = "nonlinear"
    is_score_equivalent = False

    def __init__(self, problem: Problem, penalty: float) -> None:
        super().__init__(problem, penalty)
        problem.validate_full_rank(numeric_only=True)
        rows = np.arange(problem.row_count)
        if len(rows) > MAX_NONLINEAR_ROWS:
            rows = np.sort(
                np.random.default_rng(problem.seed).choice(rows, MAX_NONLINEAR_ROWS, replace=False)
            )
        self.row_count = len(rows)
        self.values = np.asfortranarray(standardize(problem.values[rows]))
        self.is_forced = None if problem.is_forced is None else problem.is_forced[rows]
        # The basis grows as n^(1/5), the optimal rate for a twice differentiable function.
        degree = int(np.clip(round(1.6 * len(rows) ** 0.2) - 2, 1, 8))
        blocks = [
            orthonormalize(build_indicators(column) if level_count else build_basis(column, degree))
            for column, level_count in zip(self.values.T, problem.level_counts, strict=True)
        ]
        self.features, self.feature_counts = stack_features(blocks)
        self._compute_grams(self.features, self.is_forced)
        self.is_joint = problem.level_counts[: problem.variable_count] > 0
        self._compute_edge_costs(np.where(self.is_joint, self.feature_counts[: problem.variable_count], 1))

    def _build_arrays(self) -> Any:
        from analysis.discovery.kernels import ResidualDensity

        child_count, row_count = self.problem.variable_count, len(self.values)
        is_scored = np.ones((child_count, row_count), bool) if self.is_forced is None else ~self.is_forced.T
        models = [
            _build_responses(self.values[rows, child], is_joint)
            for child, (rows, is_joint) in enumerate(zip(is_scored, self.is_joint, strict=True))
        ]
        response_counts = np.array([len(scales) for _, scales, _ in models])
        responses = np.zeros((child_count, response_counts.max(), row_count))
        scales = np.ones(responses.shape[:2])
        floors = np.zeros(child_count)
        for child, (columns, child_scales, floors[child]) in enumerate(models):
            responses[child, : len(child_scales), is_scored[child]] = columns
            scales[child, : len(child_scales)] = child_scales
        row_counts = self.row_counts[:, None, None]
        products = responses.reshape(-1, row_count) @ self.features.T
        covariances = responses @ responses.transpose(0, 2, 1) / row_counts
        np.einsum("cii->ci", covariances)[:] += floors[:, None]

        # The bins of `kernels._estimate_negentropy`, with one empty bin at each end.
        half_range = round(2 * row_count ** (1 / 3))
        centers = np.clip(
            (np.arange(2 * half_range + 3) - 1) / half_range - 1, -1 + 0.5 / half_range, 1 - 0.5 / half_range
        )
        density = ResidualDensity(
            is_estimated=(response_counts > 1) & ~self.is_joint,
            features=self.features.astype(np.float32),
            responses=responses.astype(np.float32),
            row_weights=np.ascontiguousarray(is_scored, dtype=np.float32),
            log_bin_widths=np.log(2 / (1 - np.abs(centers)) ** 2 / half_range),
            residuals=np.empty(row_count),
            histogram=np.empty(len(centers)),
        )
        return self._assemble_arrays(
            density,
            cross_covariances=products.reshape(child_count, -1, len(self.features)) / row_counts,
            response_covariances=covariances,
            response_counts=response_counts,
            is_joint=self.is_joint,
            response_scales=scales,
        )


def _build_responses(values: np.ndarray, is_categorical: bool) -> tuple[np.ndarray, np.ndarray, float]:
    """Return a child's standardized [row, response], the scale of each, and its variance floor."""
    counts = np.unique(values, return_counts=True)[1]
    tie_share = float(((counts / len(values)) ** 3).sum())
    if len(counts) == 1:
        return np.zeros((len(values), 1)), np.ones(1), 1.0
    if is_categorical:
        indicators = orthonormalize(build_indicators(values))
        return indicators, np.ones(indicators.shape[1]), CATEGORICAL_VARIANCE_FLOOR
    if tie_share > MAX_TIE_SHARE:
        return (
            build_basis(values, 0)[:, :1],
            np.ones(1),
            NUMERIC_VARIANCE_FLOOR + TIE_VARIANCE_FACTOR * tie_share,
        )
    values = standardize(values)
    values = values * np.sign(np.mean(values**3).round(9) or 1)
    lower, spread = values - values.min(), np.abs(values - np.median(values)).mean()
    shifted = [lower + shift * spread for shift in LOG_SHIFTS]
    shifted.append(lower.max() - lower + REFLECTED_LOG_SHIFT * spread)
    logarithms = np.log(np.column_stack(shifted))
    responses = np.column_stack([values, logarithms])
    # The variance undoes the standardization, and the other factor is the squared inverse Jacobian.
    scales = responses.var(axis=0) * np.append(1, np.exp(2 * logarithms.mean(axis=0)))
    return standardize(responses), scales, NUMERIC_VARIANCE_FLOOR


class CategoricalScore(LocalScore):
    """The BDeu score of conditional probability tables. Every distinct value is a category."""

    name = "categorical"

    @property
    def evaluation_cost(self) -> int:
        return self.arrays.indicators.size // 128 + self.problem.column_count

    def _build_arrays(self) -> Any:
        from analysis.discovery.kernels import MultinomialArrays

        problem = self.problem
        codes = np.array(
            [np.unique(column, return_inverse=True)[1] for column in problem.values.T], dtype=np.int32
        )
        level_counts = codes.max(axis=1).astype(np.int64) + 1
        if names := [
            name for name, count in zip(problem.names, level_counts, strict=False) if count > MAX_LEVELS
        ]:
            raise InputError(
                f"the categorical score takes at most {MAX_LEVELS} distinct values in a column, but "
                f"there are more in {format_names(names)}. Use score='nonlinear' or score='mixed'"
            )
        level_offsets = level_counts.cumsum() - level_counts
        # The width is a multiple of the SIMD width.
        indicators = np.zeros((problem.row_count, -(-level_counts.sum() // 32) * 32), dtype=np.uint8)
        np.put_along_axis(indicators, codes.T + level_offsets, 1, axis=1)
        is_scored = np.ones((problem.variable_count, problem.row_count), dtype=bool)
        if problem.is_forced is not None:
            is_scored &= ~problem.is_forced.T
        cell_count = max(min(MAX_TABLE_CELLS, MAX_COUNT_CELLS // indicators.shape[1]), MAX_LEVELS)
        return MultinomialArrays(
            codes,
            indicators,
            level_counts,
            level_offsets,
            is_scored,
            prior_size=PRIOR_SIZE,
            # The marginal likelihood already charges about ln n for each parameter.
            edge_cost=max(self.edge_cost - math.log(problem.row_count), 0.0),
            cells=np.empty(problem.row_count, dtype=np.int32),
            counts=np.empty((cell_count, indicators.shape[1]), dtype=np.int32),
            cell_counts=np.empty(cell_count, dtype=np.int32),
            merged_counts=np.empty(cell_count, dtype=np.int32),
        )


SCORES: dict[str, type[LocalScore]] = {
    score.name: score for score in (LinearScore, CopulaScore, NonlinearScore, MixedScore, CategoricalScore)
}
