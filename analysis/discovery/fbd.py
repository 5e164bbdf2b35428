"""FBD: select predictors of the dependent variable, then of each predictor in turn.

A predictor must pass four tests: it closes no cycle; the indirect share ω of its correlation is small; its β
is large; and it belongs to the largest set in which none is independent of the target given the others.
"""

from collections import deque
from itertools import combinations

import numpy as np

from analysis.discovery.independence import DEFAULT_ALPHA, compute_critical_correlation
from analysis.discovery.problem import Problem, SearchResult

# Chosen by benchmarks/thresholds.py, since none were published.
OMEGA_THRESHOLD = 8.0
BETA_THRESHOLD = 0.15
# Above this number of predictors, the weakest is dropped without testing every subset.
MAX_EXHAUSTIVE_PREDICTORS = 12


def search_fbd(
    problem: Problem,
    *,
    omega_threshold: float = OMEGA_THRESHOLD,
    beta_threshold: float = BETA_THRESHOLD,
    alpha: float = DEFAULT_ALPHA,
) -> SearchResult:
    """Regress each variable on its candidate causes, breadth first from the dependent variable."""
    dag = problem.is_required.copy()
    queue, visited = deque([problem.dependent_index]), {problem.dependent_index}
    while queue:
        target = queue.popleft()
        candidates = np.flatnonzero(problem.is_allowed[:, target] & ~_find_descendants(dag, target))
        r, beta = problem.correlation[candidates, target], problem.compute_coefficients(candidates, target)
        passes = (np.abs(r - beta) <= omega_threshold * np.abs(r)) & (np.abs(beta) > beta_threshold)
        required = np.flatnonzero(problem.is_required[:, target]).tolist()
        optional = [variable for variable in candidates[passes].tolist() if variable not in required]
        predictors = _find_largest_dependent_set(problem, target, optional, required, alpha)
        dag[predictors, target] = True
        strengths = np.abs(problem.compute_coefficients(predictors, target)).round(9)
        for index in np.argsort(-strengths, kind="stable"):
            if predictors[index] not in visited:
                visited.add(predictors[index])
                queue.append(predictors[index])
    return SearchResult(problem.build_graph(directed=dag))


def _find_descendants(dag: np.ndarray, variable: int) -> np.ndarray:
    descendants = frontier = dag[variable]
    while frontier.any():
        frontier = dag[frontier].any(axis=0) & ~descendants
        descendants = descendants | frontier
    return descendants


def _find_largest_dependent_set(
    problem: Problem, target: int, optional: list[int], required: list[int], alpha: float
) -> list[int]:
    """Test dependence by Fisher's z. Among sets of one size, return the one with the highest R²."""
    for size in range(len(optional), 0, -1):
        subsets = np.array([[*subset, *required, target] for subset in combinations(optional, size)])
        precision = np.linalg.inv(problem.correlation[subsets[:, :, None], subsets[:, None, :]])
        diagonal = precision.diagonal(axis1=1, axis2=2)
        partials = np.abs(precision[:, -1, :size]) / np.sqrt(diagonal[:, :size] * diagonal[:, -1:])
        critical = compute_critical_correlation(alpha, problem.row_count, subsets.shape[1] - 2)
        is_dependent = partials.min(axis=1) > critical
        best = np.argmax(diagonal[:, -1] * (is_dependent if is_dependent.any() else 1))
        if is_dependent[best]:
            return subsets[best, :-1].tolist()
        if size > MAX_EXHAUSTIVE_PREDICTORS:
            optional = np.delete(subsets[best, :size], partials[best].argmin()).tolist()
    return required
