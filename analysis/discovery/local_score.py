"""The base classes of the local scores, which connect a `Problem` to the compiled kernels.

A score is a deviance plus a penalty for each edge. A variable is scored only on the rows in which no
intervention forced it.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from analysis.discovery.problem import RIDGE, AlgorithmLimitError, Problem

MAX_GRAM_CELLS = 1 << 27
MAX_FACTOR_CELLS = 1 << 25


class LocalScore(ABC):
    """The score of one variable given a set of parents. Lower is better.

    Parameters
    ----------
    problem
        The data, the intervention targets and the knowledge.
    penalty
        An edge with one degree of freedom costs `penalty * ln(row count)`.
    """

    name: ClassVar[str]
    # Whether Markov-equivalent DAGs have equal scores.
    is_score_equivalent: ClassVar[bool] = True
    max_exact_columns: ClassVar[int] = 14

    def __init__(self, problem: Problem, penalty: float) -> None:
        self.problem = problem
        self.penalty = penalty
        self.row_count = problem.row_count
        self.edge_cost = penalty * math.log(problem.row_count)

    @cached_property
    def arrays(self) -> Any:
        """The first argument of `kernels.evaluate_family`."""
        return self._build_arrays()

    @abstractmethod
    def _build_arrays(self) -> Any: ...

    @property
    @abstractmethod
    def evaluation_cost(self) -> int:
        """The operations of one evaluation, for each unit of `order.OrderState.work`."""

    def evaluate(self, child: int, parents: np.ndarray) -> float:
        """Return the score of variable `child`, given a boolean mask of the columns that are its parents."""
        from analysis.discovery.kernels import evaluate_family

        return evaluate_family(self.arrays, child, np.ascontiguousarray(parents), np.empty(len(parents)))

    def screen_changes(self, child: int, parents: np.ndarray) -> np.ndarray:
        """Return a mask of the columns whose addition to `parents`, or removal, may lower the score."""
        from analysis.discovery.kernels import evaluate_family

        gains = np.empty(len(parents))
        evaluate_family(self.arrays, child, np.ascontiguousarray(parents), gains)
        return gains < 0

    def compute_improvement(self, child: int, parents: np.ndarray, column: int) -> float:
        """Return the fall in score from adding `column` to `parents`, or from removing it."""
        changed = parents.copy()
        changed[column] ^= True
        return self.evaluate(child, parents) - self.evaluate(child, changed)

    def evaluate_dag(self, dag: np.ndarray) -> float:
        """Return the total score of the boolean matrix [column, variable]."""
        return sum(self.evaluate(child, parents) for child, parents in enumerate(dag.T))


class RegressionScore(LocalScore):
    """A score that needs only Gram matrices of features, so that its cost is independent of the row count.

    Feature `f` of column `c` has index `f * column_count + c`. A column with fewer features has zeros.
    """

    # [group, feature index, feature index], and the group of each child.
    grams: np.ndarray
    groups: np.ndarray
    feature_counts: np.ndarray
    row_counts: np.ndarray
    # [child, parent column].
    edge_costs: np.ndarray

    @property
    def evaluation_cost(self) -> int:
        return self.problem.column_count * int(self.feature_counts.max()) ** 2

    def _compute_grams(self, features: np.ndarray, is_forced: np.ndarray | None) -> None:
        """Compute the covariances of the centered [feature index, row] for each child's unforced rows."""
        self.groups = np.zeros(self.problem.variable_count, dtype=np.int64)
        self.row_counts = np.full(self.problem.variable_count, float(features.shape[1]))
        targets: list[int] = [] if is_forced is None else np.flatnonzero(is_forced.any(axis=0)).tolist()
        if (len(targets) + 1) * len(features) ** 2 > MAX_GRAM_CELLS:
            raise AlgorithmLimitError(
                f"the {self.name} score takes at most {MAX_GRAM_CELLS:,} cells of (targets + 1) × features², "
                f"got {len(targets)} targets and {len(features):,} features. Choose fewer columns"
            )
        self.grams = np.empty((len(targets) + 1, len(features), len(features)))
        products = features @ features.T
        self.grams[0] = products / features.shape[1]
        for group, child in enumerate(targets, 1):
            assert is_forced is not None
            forced = features[:, is_forced[:, child]]
            row_count = self.row_counts[child] = features.shape[1] - forced.shape[1]
            means = forced.sum(axis=1) / row_count
            self.grams[group] = (products - forced @ forced.T) / row_count - np.outer(means, means)
            self.groups[child] = group
        np.einsum("gii->gi", self.grams)[:] += RIDGE

    def _compute_edge_costs(self, response_counts: np.ndarray) -> None:
        """Give every edge the false positive rate of a one-parameter edge (Wilson and Hilferty 1931)."""
        freedom = np.maximum(np.outer(response_counts, self.feature_counts), 1)
        z = (self.edge_cost ** (1 / 3) - 7 / 9) / math.sqrt(2 / 9)
        self.edge_costs = freedom * (1 - 2 / (9 * freedom) + z * np.sqrt(2 / (9 * freedom))) ** 3

    def _assemble_arrays(self, density: Any = None, **responses: np.ndarray) -> Any:
        """Add the Gram matrices and scratch space to the fields of `kernels.Regression` on responses."""
        from analysis.discovery import kernels

        child_count, column_count = self.problem.variable_count, self.problem.column_count
        _, response_count, width = responses["cross_covariances"].shape
        feature_count = width // column_count
        shape = (-1, feature_count, column_count, feature_count, column_count)
        diagonal_blocks = np.einsum("gavbv->gabv", self.grams.reshape(shape)).copy()
        np.einsum("gaav->gav", diagonal_blocks)[
            :, np.arange(feature_count)[:, None] >= self.feature_counts
        ] = 1
        depth = min(int(self.feature_counts.sum()), max(MAX_FACTOR_CELLS // (child_count * width), 32))
        size = feature_count + response_count
        regression = kernels.Regression(
            grams=self.grams,
            diagonal_blocks=diagonal_blocks,
            groups=self.groups,
            feature_counts=self.feature_counts,
            row_counts=self.row_counts,
            edge_costs=self.edge_costs,
            cost_factors=np.exp(np.minimum(self.edge_costs / self.row_counts[:, None], 700)),
            factored_parents=np.zeros((child_count, column_count), dtype=np.int64),
            factored_counts=np.zeros(child_count, dtype=np.int64),
            factored_columns=np.zeros((child_count, depth), dtype=np.int64),
            factor_rows=np.empty((child_count, depth, width + response_count)),
            inverse_factors=np.empty((child_count, depth, depth)),
            blocks=np.empty((size, size, column_count)),
            residual=np.empty((response_count, response_count)),
            **responses,
        )
        if density is None:
            matrix, vector = np.empty((0, 0), dtype=np.float32), np.empty(0)
            is_estimated = np.zeros(child_count, dtype=bool)
            density = kernels.ResidualDensity(
                is_estimated, matrix, matrix[None], matrix, vector, vector, vector
            )
        return kernels.RegressionArrays(regression, density)


def stack_features(blocks: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Convert each column's [row, feature] to one matrix [feature index, row]. Also return the counts."""
    feature_counts = np.array([block.shape[1] for block in blocks])
    features = np.zeros((feature_counts.max(), len(blocks), len(blocks[0])))
    for column, block in enumerate(blocks):
        features[: block.shape[1], column] = block.T
    return features.reshape(-1, len(blocks[0])), feature_counts
