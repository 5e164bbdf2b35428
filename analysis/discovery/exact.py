"""The DAG with the best score, by dynamic programming over subsets (Silander and Myllymäki 2006).

A set of columns is a bit mask. A parent set omits its child's own bit, so that all children share one table.
With the Gaussian scores this module needs only NumPy, which avoids the import time of Numba.
"""

from typing import Any

import numpy as np

from analysis.discovery.local_score import LocalScore
from analysis.discovery.problem import AlgorithmLimitError
from analysis.discovery.scores import MixedScore

# The number of subsets that are processed together, chosen to fit the CPU cache.
BATCH_SIZE = 512


def find_optimal_dag(score: LocalScore) -> tuple[np.ndarray, float]:
    """Return the best allowed DAG, as a boolean matrix [column, variable], and its score."""
    problem = score.problem
    if problem.column_count > score.max_exact_columns:
        raise AlgorithmLimitError(
            f"exact takes at most {score.max_exact_columns} variables with the {score.name} score, counting "
            f"each lag, got {problem.column_count}. Choose fewer columns, or use auto or order"
        )
    best_scores = _score_parent_sets(score)
    for bit in range(problem.column_count - 1):
        halves = best_scores.reshape(-1, 2, best_scores.shape[1] << bit)
        np.minimum(halves[:, 0], halves[:, 1], out=halves[:, 1])
    # Lagged columns have the highest bits, and precede every variable.
    lag_mask = (1 << problem.column_count - 1) - (1 << problem.variable_count - 1)
    totals = _compute_best_totals(best_scores[lag_mask:])
    return _trace_back(best_scores, totals, lag_mask, problem.column_count), float(totals[-1])


def compute_log_determinants(gram: np.ndarray, block_sizes: list[int]) -> np.ndarray:
    """Return the log determinant of the principal submatrix of each subset of consecutive blocks.

    Each block doubles the list of Schur complements: it is either omitted or eliminated.
    """
    complements, log_determinants = gram[:, :, None], np.zeros(1)
    for size in block_sizes:
        eliminated, extended = complements, log_determinants
        for _ in range(size):
            pivot, column = eliminated[0, 0], eliminated[1:, 0]
            extended = extended + np.log(pivot)
            eliminated = eliminated[1:, 1:] - column[:, None] * (column / pivot)
        log_determinants = np.concatenate([log_determinants, extended])
        complements = np.concatenate([complements[size:, size:], eliminated], axis=2)
    return log_determinants


def _score_parent_sets(score: LocalScore) -> np.ndarray:
    """Return [parent set, child]: the family's score, or infinity if the knowledge excludes it."""
    problem = score.problem
    sets = np.arange(1 << problem.column_count - 1, dtype=np.int32)
    scores = np.empty((len(sets), problem.variable_count))
    bits = 1 << np.arange(problem.column_count)
    allowed_masks, required_masks = bits @ problem.is_allowed, bits @ problem.is_required
    compute_scores = _GaussianSubsetScores(score) if isinstance(score, MixedScore) else None
    for child, (allowed, required) in enumerate(zip(allowed_masks, required_masks, strict=True)):
        optional, required = (int(_remove_bit(mask, 1 << child)) for mask in (allowed & ~required, required))
        if compute_scores:
            column = compute_scores(child)
            if optional != sets[-1]:
                column[sets & ~optional != required] = np.inf
        else:
            problem.report_progress(child, problem.variable_count)
            column, legal_sets = np.full(len(sets), np.inf), sets[sets & ~optional == required]
            masks = _insert_bit(legal_sets, 1 << child)[:, None] & bits > 0
            column[legal_sets] = [score.evaluate(child, parents) for parents in masks]
        scores[:, child] = column
    return scores


class _GaussianSubsetScores:
    """The scores of all parent sets of a child at once, as differences of log determinants."""

    def __init__(self, score: MixedScore) -> None:
        self.score = score
        self.sizes = score.feature_counts.tolist()
        self.indices = [f * len(self.sizes) + c for c, size in enumerate(self.sizes) for f in range(size)]
        self.group, self.log_determinants = -1, np.empty(0)
        self.edge_costs: list[float] = []
        self.set_costs = np.empty(0)

    def __call__(self, child: int) -> np.ndarray:
        score = self.score
        if score.groups[child] != self.group:
            self.group = score.groups[child]
            gram = score.grams[self.group][self.indices][:, self.indices]
            self.log_determinants = compute_log_determinants(gram, self.sizes)
        edge_costs = score.edge_costs[child].tolist()
        del edge_costs[child]
        if edge_costs != self.edge_costs:
            self.edge_costs, self.set_costs = edge_costs, np.zeros(1)
            for cost in edge_costs:
                self.set_costs = np.concatenate([self.set_costs, self.set_costs + cost])
        halves = self.log_determinants.reshape(-1, 2, 1 << child)
        scores = (halves[:, 1] - halves[:, 0]).ravel()
        scores *= score.row_counts[child]
        scores += self.set_costs
        # With too few rows for its parameters, a regression would fit exactly.
        if sum(self.sizes) - self.sizes[child] > score.row_counts[child] - 2:
            masks = _insert_bit(np.arange(len(scores)), 1 << child)
            depths = sum(size * (masks >> column & 1) for column, size in enumerate(self.sizes))
            scores[depths > score.row_counts[child] - 2] = np.inf
        return scores


def _compute_best_totals(best_scores: np.ndarray) -> np.ndarray:
    """Return the best score of a DAG on each set, from the sets that lack its last variable."""
    variable_count = best_scores.shape[1]
    bits = 1 << np.arange(variable_count)
    set_sizes = np.bitwise_count(np.arange(len(best_scores)))
    totals = np.full(1 << variable_count, np.inf)
    totals[0] = 0
    for set_size in range(variable_count):
        layer = np.flatnonzero(set_sizes == set_size)
        for start in range(0, len(layer), BATCH_SIZE):
            parent_sets = layer[start : start + BATCH_SIZE]
            predecessors = _insert_bit(parent_sets[:, None], bits)
            candidates = totals.take(predecessors) + best_scores.take(parent_sets, axis=0)
            np.minimum.at(totals, (predecessors | bits).ravel(), candidates.ravel())
    return totals


def _trace_back(best_scores: np.ndarray, totals: np.ndarray, lag_mask: int, column_count: int) -> np.ndarray:
    """Repeatedly remove the best last variable, and drop the parents that its score does not need."""
    variable_count = best_scores.shape[1]
    parent_masks = np.zeros(variable_count, dtype=int)
    remaining = (1 << variable_count) - 1
    while remaining:
        options = {
            v: _remove_bit(remaining, 1 << v) | lag_mask for v in range(variable_count) if remaining >> v & 1
        }
        candidates = {
            v: totals[remaining ^ 1 << v] + best_scores[parents, v] for v, parents in options.items()
        }
        # Equivalent DAGs tie, and rounding error must not choose among them.
        last = next(v for v, total in candidates.items() if total <= totals[remaining] + 1e-7)
        parents = options[last]
        for bit in range(column_count - 1):
            if best_scores[parents & ~(1 << bit), last] == best_scores[parents, last]:
                parents &= ~(1 << bit)
        parent_masks[last] = _insert_bit(parents, 1 << last)
        remaining ^= 1 << last
    return parent_masks >> np.arange(column_count)[:, None] & 1 == 1


def _remove_bit(mask: int, bit: int) -> int:
    return mask & bit - 1 | mask >> 1 & -bit


def _insert_bit(mask: Any, bit: Any) -> Any:
    return mask + (mask & -bit)
