"""The algorithms that test conditional independence: IC, Granger tests, and the refinement to a PAG."""

import math
from functools import cache
from itertools import combinations
from statistics import NormalDist

import numpy as np

from analysis.discovery.exact import compute_log_determinants
from analysis.discovery.problem import Problem, SearchResult
from analysis.discovery.score_search import find_dag_automatically
from analysis.graph import compute_reachability, orient_pag

DEFAULT_ALPHA = 0.01
# The PAG refinement omits this many shared neighbors at once, or only one if there are very many.
MAX_COLLIDER_COUNT = 3
MAX_EXHAUSTIVE_NEIGHBORS = 8
MIN_SAVED_SHARE = 0.7


def compute_critical_correlation(alpha: float, row_count: int, condition_count: int) -> float:
    """Return the partial correlation that Fisher's z test finds significant at the two-sided `alpha`."""
    freedom = row_count - condition_count - 3
    return math.tanh(-NormalDist().inv_cdf(alpha / 2) / math.sqrt(freedom)) if freedom > 0 else 1.0


def search_ic(problem: Problem, *, alpha: float = DEFAULT_ALPHA) -> SearchResult:
    """Run Pearl and Verma's IC (1991), which tries every set of other variables as a separating set."""
    count = problem.variable_count
    log_determinants = compute_log_determinants(problem.correlation, [1] * count)
    critical = np.array(
        [compute_critical_correlation(alpha, problem.row_count, size) for size in range(count)]
    )
    sets = np.arange(1 << count)
    is_adjacent, separating_sets = np.zeros((count, count), dtype=bool), {}
    for first, second in combinations(range(count), 2):
        pair = 1 << first | 1 << second
        conditions = sets[sets & pair == 0]
        log_unexplained = log_determinants[conditions | pair] + log_determinants[conditions]
        log_unexplained -= (
            log_determinants[conditions | 1 << first] + log_determinants[conditions | 1 << second]
        )
        ratios = -np.expm1(log_unexplained) / critical[np.bitwise_count(conditions)] ** 2
        if ratios.min() <= 1:
            separating_sets[first, second] = int(conditions[ratios.round(9).argmin()])
        else:
            is_adjacent[first, second] = is_adjacent[second, first] = True

    is_allowed = problem.is_allowed
    is_present = (is_adjacent & (is_allowed | is_allowed.T)) | problem.is_required | problem.is_required.T
    arrows = problem.is_required.copy()

    def orient_edges(candidates: np.ndarray) -> bool:
        """Direct those candidates that are undirected and close no cycle. Return whether any was."""
        arrow_count = arrows.sum()
        for source, target in np.argwhere(candidates & is_present & ~arrows & ~arrows.T):
            if not compute_reachability(arrows)[target, source]:
                arrows[source, target] = True
        return arrows.sum() > arrow_count

    orient_edges(~is_allowed.T)
    # An edge stays undirected only if a cycle contradicts its one allowed direction.
    is_present &= arrows | arrows.T | (is_allowed & is_allowed.T)
    for (first, second), conditions_mask in separating_sets.items():
        colliders = np.zeros_like(arrows)
        is_outside = conditions_mask >> np.arange(count) & 1 == 0
        colliders[[first, second]] = is_present[first] & is_present[second] & is_outside
        orient_edges(colliders & ~is_present[first, second])
    is_separated = ~(is_adjacent | is_present | np.eye(count, dtype=bool))
    while True:
        # Meek's rules 1 to 3.
        lines = is_present & ~arrows & ~arrows.T
        forks = lines[:, None, :] & arrows.T
        rule_3 = ((forks @ is_separated) & forks).any(axis=2)
        if not orient_edges((arrows.T @ is_separated) | (arrows @ arrows) | rule_3):
            return SearchResult(problem.build_graph(directed=arrows, undirected=np.triu(lines)))


def search_granger(problem: Problem, *, alpha: float = DEFAULT_ALPHA) -> SearchResult:
    """Test each series' lags jointly in the full vector autoregression, and keep its significant lags."""
    from scipy.special import fdtrc

    count, max_lag = problem.variable_count, problem.max_lag
    precision = np.linalg.inv(problem.correlation[count:, count:])
    covariances = problem.correlation[count:, :count]
    coefficients = precision @ covariances
    freedom = problem.row_count - len(precision) - 1
    noise_variances = (1 - (coefficients * covariances).sum(axis=0)) / freedom
    is_edge = fdtrc(1, freedom, coefficients**2 / np.outer(precision.diagonal(), noise_variances)) < alpha
    for source in range(count):
        lags = coefficients[source::count]
        wald = (lags * np.linalg.solve(precision[source::count, source::count], lags)).sum(axis=0)
        is_edge[source::count] &= fdtrc(max_lag, freedom, wald / noise_variances / max_lag) < alpha
    return SearchResult(problem.build_graph(directed=np.vstack([np.zeros((count, count), bool), is_edge])))


def search_pag(
    problem: Problem, *, penalty: float | None = None, restarts: int | None = None, score: str | None = None
) -> SearchResult:
    """Refine the DAG of `auto` to a PAG, as BOSS-FCI does (Ramsey, Andrews and Spirtes 2025).

    A DAG mimics a hidden common cause with extra edges. Those whose ends can be separated are removed, and
    FCI's rules orient the rest.
    """
    found = find_dag_automatically(problem, penalty, restarts, score)
    names, dag = problem.names, found.matrix
    is_adjacent = dag | dag.T

    @cache
    def evaluate(child: int, parents: frozenset[int]) -> float:
        mask = np.zeros(len(names), dtype=bool)
        mask[list(parents)] = True
        return found.score.evaluate(child, mask)

    def compute_dependence(first: int, second: int, conditions: frozenset[int]) -> float:
        """Return the larger gain in score from adding either variable to the other's parents."""
        return max(
            evaluate(child, conditions) - evaluate(child, conditions | {parent})
            for child, parent in ((first, second), (second, first))
        )

    # An extra edge shields a collider, so its ends are separated by their parents without that collider.
    separating_sets: dict[frozenset[int], frozenset[int]] = {}
    for first, second in np.argwhere(dag).tolist():
        is_parent = dag[:, first] | dag[:, second]
        parents = frozenset(np.flatnonzero(is_parent).tolist()) - {first}
        shared = np.flatnonzero(is_parent & is_adjacent[first] & is_adjacent[second]).tolist()
        sizes = range(1, 1 + (MAX_COLLIDER_COUNT if len(shared) <= MAX_EXHAUSTIVE_NEIGHBORS else 1))
        candidates = [
            parents.difference(colliders) for size in sizes for colliders in combinations(shared, size)
        ]
        gains = [round(compute_dependence(first, second, conditions), 6) for conditions in candidates]
        # Paths that nearly cancel also look independent, so the pair must save most of an edge's penalty.
        if gains and min(gains) < -MIN_SAVED_SHARE * found.score.edge_cost:
            separating_sets[frozenset((first, second))] = candidates[gains.index(min(gains))]

    is_ancestor = compute_reachability(dag)

    def is_in_separating_set(*triple: str) -> bool:
        node, first, second = map(names.index, triple)
        if (pair := frozenset((first, second))) in separating_sets:
            return node in separating_sets[pair]
        # In the DAG, the ancestors of two non-adjacent variables separate them.
        return bool(is_ancestor[node, first] or is_ancestor[node, second])

    pairs = [
        (names[a], names[b]) for a, b in np.argwhere(dag).tolist() if frozenset((a, b)) not in separating_sets
    ]
    details = found.details | {"removed_edge_count": len(separating_sets)}
    return SearchResult(orient_pag(names, pairs, is_in_separating_set), details, found.notes)
