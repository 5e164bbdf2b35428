"""PA, from Cohen, Hart, St. Amant, Ballesteros and Carlson (UMass technical report 94-33, section 4).

It grows path models from the dependent variable by best-first search over single modifications. A model
holds, for each variable, a bit mask of the variables that point to it. Two variables that point to each other
are correlated, as in the paper's count of the search space.
"""

import heapq
from typing import NamedTuple

import numpy as np

from analysis.discovery.independence import compute_critical_correlation
from analysis.discovery.kernels import private_kernel
from analysis.discovery.problem import Problem, RankedModel, SearchResult
from analysis.errors import InputError
from analysis.graph import Edge, Graph
from analysis.kernels import compile_kernel

# Chosen by benchmarks/thresholds.py, since the paper gives no threshold.
PARTIAL_CORRELATION_ALPHA = 0.05
# Scores are compared as multiples of this, so that rounding error never decides their order.
SCORE_RESOLUTION = 1e-9


class Constraints(NamedTuple):
    """Matrices are [source, target]. `mediator_masks` holds the third variables that veto an arrow."""

    dependent: int
    is_allowed: np.ndarray
    is_required: np.ndarray
    is_correlated_root_pair: np.ndarray
    mediator_masks: np.ndarray
    needs_mediator_on_path: bool
    max_edges: int
    max_correlations: int
    max_branching: int


class Workspace(NamedTuple):
    """Preallocated arrays for evaluating one model."""

    parents: np.ndarray
    ancestors: np.ndarray
    order: np.ndarray
    causes: np.ndarray
    equations: np.ndarray
    effects: np.ndarray
    implied: np.ndarray
    modifications: np.ndarray


class ModelStore(NamedTuple):
    """The models examined, with an open-addressing hash table over them."""

    models: np.ndarray
    # [model]: R², correlation error, edge count and correlation count.
    statistics: np.ndarray
    # A model's key is the exclusive or of one hash code for each of its bits.
    hash_codes: np.ndarray
    keys: np.ndarray
    buckets: np.ndarray
    # The best gain of any modification that leads to the model, or infinity once it has been expanded.
    priorities: np.ndarray


def search_pa(
    problem: Problem,
    *,
    partial_threshold: float | None = None,
    alpha: float = PARTIAL_CORRELATION_ALPHA,
    mediators: str = "predictors",
    max_edges: int | None = None,
    max_correlations: int = 2,
    max_branching: int | None = None,
    budget: int = 200_000,
    models: int = 5,
) -> SearchResult:
    """Rank path models. By default `partial_threshold` is the partial correlation significant at `alpha`."""
    count, is_required = problem.variable_count, problem.is_required
    bits = 1 << np.arange(count)
    if max_edges is not None and is_required.sum() > max_edges:
        raise InputError(
            f"max_edges must be at least the {is_required.sum()} required edges, got {max_edges}"
        )
    if max_branching is not None and (branching := is_required.sum(axis=1).max()) > max_branching:
        raise InputError(
            f"max_branching must be at least {branching} for the required edges, got {max_branching}"
        )
    if partial_threshold is None:
        partial_threshold = compute_critical_correlation(alpha, problem.row_count, 1)
    constraints = Constraints(
        problem.dependent_index,
        problem.is_allowed,
        is_required,
        _find_correlated_roots(problem, partial_threshold),
        _find_mediators(problem, partial_threshold, mediators) @ bits,
        mediators == "path",
        count**2 if max_edges is None else max_edges,
        max_correlations,
        count if max_branching is None else max_branching,
    )
    store = ModelStore(
        models=np.zeros((budget, count), dtype=np.int64),
        statistics=np.zeros((budget, 4)),
        hash_codes=np.random.default_rng(0).integers(2**63, size=(count, count)),
        keys=np.zeros(budget, dtype=np.int64),
        buckets=np.full(2 << budget.bit_length(), -1, dtype=np.int32),
        priorities=np.full(budget, -np.inf),
    )
    store.models[0], store.statistics[0, 2] = bits @ is_required, is_required.sum()
    parents, ancestors, order, causes = np.zeros((4, count), dtype=np.int64)
    equations, effects, implied = np.zeros((3, count, count))
    modifications = np.zeros((count**2, 3), dtype=np.int64)
    workspace = Workspace(parents, ancestors, order, causes, equations, effects, implied, modifications)
    problem.report_progress(0, 1)
    model_count, is_exhausted = _explore_models(problem.correlation, constraints, workspace, store)

    # Among equal scores, the simpler model ranks first.
    r_squared, error, edge_counts, correlation_counts = store.statistics[:model_count].T
    ranked = tuple(
        RankedModel(
            _build_path_model(problem, store.models[index] & bits[:, None] > 0),
            float(r_squared[index] - error[index]),
            float(r_squared[index]),
            float(error[index]),
        )
        for index in np.lexsort((correlation_counts, edge_counts, (error - r_squared).round(9)))[:models]
    )
    ending = (
        "The budget ended the search, so a better model may exist. Raise it, or tighten the limits."
        if is_exhausted
        else "No legal modification was left."
    )
    details = {
        "models_examined": model_count,
        "budget_exhausted": bool(is_exhausted),
        "partial_threshold": partial_threshold,
    }
    note = f"Models examined: {model_count:,}, at partial_threshold {partial_threshold:.3g}. {ending}"
    return SearchResult(ranked[0].graph, details, (note,), ranked)


def _find_correlated_roots(problem: Problem, threshold: float) -> np.ndarray:
    """Mark the pairs of independent variables to correlate directly, since they have no arrow to convert."""
    is_root = np.isin(problem.names, problem.knowledge.independent)
    is_forbidden = problem.build_pair_matrix(problem.knowledge.forbidden)
    is_strong = np.abs(problem.correlation) >= threshold
    return np.triu(np.outer(is_root, is_root) & is_strong & ~(is_forbidden & is_forbidden.T), 1)


def _find_mediators(problem: Problem, threshold: float, mediators: str) -> np.ndarray:
    """Return [source, target, third]: whether the pair's partial correlation is below `threshold`."""
    r = problem.correlation
    residual_sd = np.sqrt(1 - r**2)
    # In this form the test needs no division, and is false where the third variable is one of the pair.
    is_weak = np.abs(r[:, :, None] - r[:, None] * r) < threshold * residual_sd[:, None] * residual_sd
    if mediators == "predictors":
        is_weak[:, :, problem.dependent_index] = False
    elif mediators == "possible":
        is_weak &= problem.is_allowed[:, None] & problem.is_allowed.T
    return is_weak


def _build_path_model(problem: Problem, arrows: np.ndarray) -> Graph:
    names, edges = problem.names, []
    for target, column in enumerate((arrows & ~arrows.T).T):
        causes = np.flatnonzero(column)
        for source, beta in zip(causes, problem.compute_coefficients(causes, target), strict=True):
            edges.append(Edge(names[source], names[target], "directed", beta))
    for first, second in np.argwhere(np.triu(arrows & arrows.T)):
        edges.append(Edge(names[first], names[second], "bidirected", problem.correlation[first, second]))
    return Graph(names, edges)


@private_kernel
def _sort_topologically(model: np.ndarray, work: Workspace) -> None:
    """Fill in each variable's parents and ancestors, and an order with causes first."""
    count = len(model)
    for target in range(count):
        work.parents[target] = model[target]
        for source in range(count):
            work.parents[target] &= ~((model[source] >> target & 1) << source)
    sorted_mask = sorted_count = 0
    while sorted_count < count:
        for target in range(count):
            if not sorted_mask >> target & 1 and not work.parents[target] & ~sorted_mask:
                work.ancestors[target] = _add_ancestors(work.parents[target], work.ancestors)
                work.order[sorted_count] = target
                sorted_mask |= 1 << target
                sorted_count += 1


@private_kernel
def _add_ancestors(members: int, ancestors: np.ndarray) -> int:
    closure = members
    for variable in range(len(ancestors)):
        closure |= ancestors[variable] & -(members >> variable & 1)
    return closure


@private_kernel
def _solve_regression(correlation: np.ndarray, causes: np.ndarray, size: int, equations: np.ndarray) -> None:
    """Regress `causes[size]` on the `size` before it. Leave the coefficients in `equations[:size, size]`."""
    for row in range(size):
        for column in range(size + 1):
            equations[row, column] = correlation[causes[row], causes[column]]
    for pivot in range(size):
        for column in range(size, pivot, -1):
            ratio = equations[pivot, column] / equations[pivot, pivot]
            for row in range(size):
                equations[row, column] -= equations[row, pivot] * ratio
            equations[pivot, column] = ratio


@private_kernel
def _fit_model(
    correlation: np.ndarray, model: np.ndarray, dependent: int, work: Workspace
) -> tuple[float, float]:
    """Return the dependent variable's R², and the sum of |r - estimated r| over all pairs.

    A legal path into a variable from an earlier one ends in an arrow from a parent, or in a correlation that
    is reached by walking backward only. Wright's sums thus follow from earlier ones, with no path listed.
    """
    count = len(model)
    _sort_topologically(model, work)
    r_squared = error = 0.0
    for position in range(count):
        target, cause_count = work.order[position], np.int64(0)
        for other in range(count):
            work.causes[cause_count] = other
            cause_count += work.parents[target] >> other & 1
        work.causes[cause_count] = target
        _solve_regression(correlation, work.causes, cause_count, work.equations)
        if target == dependent:
            for index in range(cause_count):
                r_squared += work.equations[index, cause_count] * correlation[work.causes[index], target]
        partners = model[target] & ~work.parents[target]
        work.effects[target, target] = work.implied[target, target] = 1.0
        for earlier_position in range(position):
            earlier = work.order[earlier_position]
            effect = estimate = 0.0
            for index in range(cause_count):
                effect += work.effects[earlier, work.causes[index]] * work.equations[index, cause_count]
                estimate += work.implied[earlier, work.causes[index]] * work.equations[index, cause_count]
            if partners:
                for other in range(count):
                    if (partners & (work.ancestors[earlier] | 1 << earlier)) >> other & 1:
                        estimate += work.effects[other, earlier] * correlation[other, target]
            work.effects[earlier, target], work.effects[target, earlier] = effect, 0.0
            work.implied[earlier, target] = work.implied[target, earlier] = estimate
            error += abs(correlation[earlier, target] - estimate)
    return r_squared, error


@private_kernel
def _list_modifications(
    model: np.ndarray, edge_count: float, correlation_count: float, limits: Constraints, work: Workspace
) -> int:
    """Fill `work.modifications` with each legal (source, target, is_correlation). Return the count."""
    count = len(model)
    _sort_topologically(model, work)
    connected = 1 << limits.dependent
    for target in range(count):
        if model[target]:
            connected |= model[target] | 1 << target
    modification_count = 0
    for source in range(count):
        branching = descendants = 0
        for target in range(count):
            branching += work.parents[target] >> source & 1
            descendants |= (work.ancestors[target] >> source & 1) << target
        for target in range(count):
            is_correlation = True
            if work.parents[target] >> source & 1:
                common = work.ancestors[source] & _add_ancestors(
                    work.parents[target] ^ 1 << source, work.ancestors
                )
                is_legal = (
                    target != limits.dependent and not limits.is_required[source, target] and common == 0
                )
            elif (model[target] >> source | model[source] >> target) & 1 or edge_count >= limits.max_edges:
                is_legal = False
            else:
                is_correlation = limits.is_correlated_root_pair[source, target]
                thirds = descendants & work.ancestors[target] if limits.needs_mediator_on_path else -1
                is_legal = (connected >> source | connected >> target) & 1 == 1 and (
                    is_correlation
                    or (
                        limits.is_allowed[source, target]
                        and not work.ancestors[source] >> target & 1
                        and not limits.mediator_masks[source, target] & thirds
                        and branching < limits.max_branching
                    )
                )
            if is_legal and (correlation_count < limits.max_correlations or not is_correlation):
                row = work.modifications[modification_count]
                row[0], row[1], row[2] = source, target, is_correlation
                modification_count += 1
    return modification_count


@compile_kernel
def _explore_models(
    correlation: np.ndarray, limits: Constraints, work: Workspace, store: ModelStore
) -> tuple[int, bool]:
    """Expand models from `store.models[0]`. Return the number examined, and whether the store became full."""
    models, statistics, hash_codes, keys, buckets, priorities = store
    statistics[0, 0], statistics[0, 1] = _fit_model(correlation, models[0], limits.dependent, work)
    best, best_score = 0, statistics[0, 0] - statistics[0, 1]
    queue = [(0.0, 0)]
    model_count = 1
    while queue:
        # A new best model is expanded first. This changes only a truncated search, which gets further.
        old = best if priorities[best] < np.inf else heapq.heappop(queue)[1]
        if priorities[old] == np.inf:
            continue
        priorities[old] = np.inf
        for index in range(
            _list_modifications(models[old], statistics[old, 2], statistics[old, 3], limits, work)
        ):
            source, target = work.modifications[index, 0], work.modifications[index, 1]
            is_correlation, is_new_edge = work.modifications[index, 2], ~models[old, target] >> source & 1
            key = (
                keys[old]
                ^ hash_codes[source, target] * is_new_edge
                ^ hash_codes[target, source] * is_correlation
            )
            bucket = key & len(buckets) - 1
            while buckets[bucket] >= 0 and keys[buckets[bucket]] != key:
                bucket = bucket + 1 & len(buckets) - 1
            if buckets[bucket] < 0:
                if model_count == len(models):
                    return model_count, True
                new = model_count
                buckets[bucket], keys[new] = new, key
                for variable in range(models.shape[1]):
                    models[new, variable] = models[old, variable]
                models[new, target] |= 1 << source
                models[new, source] |= is_correlation << target
                statistics[new, 0], statistics[new, 1] = _fit_model(
                    correlation, models[new], limits.dependent, work
                )
                statistics[new, 2] = statistics[old, 2] + is_new_edge
                statistics[new, 3] = statistics[old, 3] + is_correlation
                model_count += 1
            new = np.int64(buckets[bucket])  # type: ignore[assignment]
            score = statistics[new, 0] - statistics[new, 1]
            gain = np.rint((score - statistics[old, 0] + statistics[old, 1]) / SCORE_RESOLUTION)
            if gain > priorities[new]:
                priorities[new] = gain
                heapq.heappush(queue, (-gain, new))
            if score > best_score + SCORE_RESOLUTION:
                best, best_score = new, score
    return model_count, False
