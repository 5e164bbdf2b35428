"""Iterated local search over causal orders, for more variables than the exact search accepts.

The moves are those of BOSS (Andrews and others 2023) and FLOP (Wienöbst, Henckel and Weichwald 2025). The
speed comes from caching, for each variable and parent set, which changes to that set would lower the score.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from analysis.discovery.kernels import evaluate_family, inline_kernel, kernel, private_kernel
from analysis.discovery.local_score import LocalScore
from analysis.discovery.problem import Problem

# A smaller difference of scores, which are deviances, is rounding error.
SCORE_TOLERANCE = 1e-6
END_OF_LIST = -1
COLUMN_BITS = 16
MAX_CACHE_CELLS = 1 << 24
MAX_CACHE_ENTRIES = 1 << 17
MAX_DEFAULT_RESTARTS = 100
# Limits in operations, of which a core does roughly 1e10 a second. Unlike a timeout, they are reproducible.
MAX_RESTART_OPERATIONS = 10**10
MAX_DESCENT_OPERATIONS = 6 * 10**10


class OrderState(NamedTuple):
    """The state of the order search. Matrices are [child, parent]. Lagged variables are never children."""

    is_optional: np.ndarray
    is_required: np.ndarray
    # A family's key is the exclusive or of its parents' hash codes and, on the diagonal, its child's.
    hash_codes: np.ndarray
    # The cache of families: a direct-mapped index into a ring buffer of entries.
    entry_indices: np.ndarray
    entry_keys: np.ndarray
    entry_scores: np.ndarray
    # The parents whose addition or removal has a negative gain, the best first.
    entry_changes: np.ndarray
    evaluation_count: np.ndarray
    # The sum of (parent count + 4)² over the evaluations, which is about proportional to their time.
    work: np.ndarray
    order: np.ndarray
    # Twice the position in the order, so that a moving variable fits between two others.
    ranks: np.ndarray
    parents: np.ndarray
    keys: np.ndarray
    scores: np.ndarray
    # Whether the child's family could change if the other variable moved to its other side.
    is_sensitive: np.ndarray
    # The families before the move that is being evaluated.
    committed_keys: np.ndarray
    committed_parents: np.ndarray
    # Scratch: the gain of each column, and the sort key of each improving change.
    gains: np.ndarray
    sort_keys: np.ndarray


def find_dag_by_order(score: LocalScore, restarts: int | None) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the best DAG found, as a boolean matrix [column, variable], and the details of the search.

    If `restarts` is None, the restarts end once they stop improving the score or become too expensive.
    """
    problem = score.problem
    rng = np.random.default_rng(problem.seed)
    state, variable_count = _create_state(problem, rng), problem.variable_count
    best_order, best_parents, best_score = _choose_initial_order(problem), state.parents.copy(), math.inf
    max_restarts = MAX_DEFAULT_RESTARTS if restarts is None else restarts
    # Restarts are cheap among few variables, and each perturbs a smaller share of many.
    max_unimproved_restarts = max(800 // problem.column_count, variable_count // 2, 20)
    swap_count, last_improvement = max(round(math.log(variable_count)), 1), 0
    for restart in range(max_restarts + 1):
        problem.report_progress(restart, max_restarts + 1)
        order = best_order.copy()
        for first, second in rng.integers(variable_count, size=(swap_count * bool(restart), 2)).tolist():
            order[first], order[second] = order[second], order[first]
        state.parents[:] = best_parents
        max_work = int(state.work[0]) + MAX_DESCENT_OPERATIONS // score.evaluation_cost
        total = _optimize_order(state, score.arrays, _apply_required_edges(order, problem), max_work)
        if total < best_score - 100 * SCORE_TOLERANCE:
            last_improvement = restart
        if total < best_score + 10 * SCORE_TOLERANCE:
            best_order, best_parents, best_score = state.order.copy(), state.parents.copy(), total
        is_over_budget = int(state.work[0]) * score.evaluation_cost > MAX_RESTART_OPERATIONS
        if restarts is None and (is_over_budget or restart - last_improvement >= max_unimproved_restarts):
            break
    is_exhausted = bool(state.work[0] >= max_work) or (restarts is None and is_over_budget)
    return best_parents.T, {"bic": best_score, "restart_count": restart, "budget_exhausted": is_exhausted}


def _create_state(problem: Problem, rng: np.random.Generator) -> OrderState:
    child_count, column_count = shape = problem.variable_count, problem.column_count
    entry_count = min(
        MAX_CACHE_ENTRIES, MAX_CACHE_CELLS >> column_count.bit_length(), 4 << min(column_count, 30)
    )
    return OrderState(
        is_optional=(problem.is_allowed & ~problem.is_required).T.copy(),
        is_required=problem.is_required.T.copy(),
        hash_codes=rng.integers(1, 2**63, size=shape),
        entry_indices=np.zeros(2 * entry_count, dtype=np.int32),
        entry_keys=np.zeros(entry_count, dtype=np.int64),
        entry_scores=np.empty(entry_count),
        entry_changes=np.empty((entry_count, column_count), dtype=np.int16),
        evaluation_count=np.zeros(1, dtype=np.int64),
        work=np.zeros(1, dtype=np.int64),
        order=np.arange(child_count),
        # Lagged columns keep this rank, which precedes every variable.
        ranks=np.full(column_count, -2),
        parents=problem.is_required.T.copy(),
        keys=np.zeros(child_count, dtype=np.int64),
        scores=np.zeros(child_count),
        is_sensitive=np.zeros(shape, dtype=bool),
        committed_keys=np.zeros(child_count, dtype=np.int64),
        committed_parents=np.zeros(shape, dtype=bool),
        gains=np.empty(column_count),
        sort_keys=np.empty(column_count, dtype=np.int64),
    )


def _choose_initial_order(problem: Problem) -> np.ndarray:
    """Append the variable that its predecessors explain best, so that related variables start adjacent."""
    count = problem.variable_count
    residual = problem.unchecked_correlation[:count, :count].copy()
    order = [int(np.abs(np.triu(residual, 1)).max(axis=1).round(9).argmax())]
    for _ in range(count - 1):
        column = residual[order[-1]]
        residual -= np.outer(column, column / max(column[order[-1]], 1e-9))
        variances = residual.diagonal().round(9)
        variances[order] = np.inf
        order.append(int(variances.argmin()))
    # A variable with few allowed parents, such as one of an early tier, belongs early.
    return np.array(sorted(order, key=problem.is_allowed.sum(axis=0).__getitem__))


def _apply_required_edges(order: np.ndarray, problem: Problem) -> np.ndarray:
    """Return `order` with each required parent moved ahead of its child."""
    if not problem.knowledge.required:
        return order
    positions = np.argsort(order).astype(float)
    sources, targets = np.nonzero(problem.is_required)
    while (is_late := positions[sources] >= positions[targets]).any():
        np.minimum.at(positions, sources[is_late], positions[targets[is_late]] - 1 / len(order))
    return np.argsort(positions, kind="stable")


@inline_kernel
def _toggle_parent(state: OrderState, child: int, parent: int) -> None:
    state.parents[child, parent] = not state.parents[child, parent]
    state.keys[child] ^= state.hash_codes[child, parent]


@private_kernel
def _store_family(state: OrderState, arrays: Any, child: int, entry: int) -> None:
    gains, changes, keys = state.gains, state.entry_changes[entry], state.sort_keys
    state.entry_keys[entry] = state.keys[child]
    state.entry_scores[entry] = evaluate_family(arrays, child, state.parents[child], gains)
    change_count = parent_count = 0
    for variable in range(len(gains)):
        parent_count += state.parents[child, variable]
        if gains[variable] < 0 and state.is_optional[child, variable]:
            # The bits of a positive float sort as its value does. In float32, rounding errors become ties.
            magnitude = np.int64(np.float32(-gains[variable]).view(np.int32))
            keys[change_count] = variable - (magnitude << COLUMN_BITS)
            change_count += 1
    # Correlated columns make this list long. Counting smaller keys vectorizes, whereas insertion does not.
    for index in range(change_count):
        key, rank = keys[index], 0
        for other in range(change_count):
            rank += keys[other] < key
        changes[rank] = key & (1 << COLUMN_BITS) - 1
    changes[change_count] = END_OF_LIST
    state.work[0] += (parent_count + 4) ** 2


@inline_kernel
def _optimize_parents(state: OrderState, arrays: Any, child: int) -> int:
    """Apply improving changes that the order allows until none is left. Return the family's cache entry."""
    best_score, index, candidate = math.inf, 0, END_OF_LIST
    while True:
        bucket = state.keys[child] & len(state.entry_indices) - 1
        entry = int(state.entry_indices[bucket])
        if state.entry_keys[entry] != state.keys[child]:
            entry = state.entry_indices[bucket] = state.evaluation_count[0] % len(state.entry_keys)
            state.evaluation_count[0] += 1
            _store_family(state, arrays, child, entry)
        if candidate != END_OF_LIST:
            # A gain may be approximate, so the family's own score decides whether the change stays.
            if not state.entry_scores[entry] < best_score - SCORE_TOLERANCE:
                _toggle_parent(state, child, candidate)
                index, candidate = index + 1, END_OF_LIST
                continue
            index = 0
        best_score = state.entry_scores[entry]
        for position in range(state.entry_changes.shape[1]):
            candidate = state.entry_changes[entry, position]
            if candidate == END_OF_LIST:
                return entry
            if position >= index and state.ranks[candidate] < state.ranks[child]:
                index = position
                break
        _toggle_parent(state, child, candidate)


@inline_kernel
def _commit_family(state: OrderState, child: int, entry: int) -> None:
    state.scores[child], state.committed_keys[child] = state.entry_scores[entry], state.keys[child]
    for other in range(len(state.ranks)):
        state.is_sensitive[child, other] = state.committed_parents[child, other] = state.parents[child, other]
    for other in state.entry_changes[entry]:
        if other == END_OF_LIST:
            break
        state.is_sensitive[child, other] = True


@inline_kernel
def _restore_family(state: OrderState, child: int) -> None:
    if state.keys[child] != state.committed_keys[child]:
        state.keys[child] = state.committed_keys[child]
        for other in range(len(state.ranks)):
            state.parents[child, other] = state.committed_parents[child, other]


@inline_kernel
def _move_variable(state: OrderState, arrays: Any, mover: int, stop: int, commit: bool) -> tuple[float, int]:
    """Move `mover` toward position `stop`. Return the best change of score on the way, and its position."""
    start = state.ranks[mover] // 2
    step = 1 if stop > start else -1
    best_change, best_position = math.inf, start
    other_change = own_change = 0.0
    for position in range(start + step, stop + step, step):
        passed = state.order[position]
        if state.is_required[mover, passed] or state.is_required[passed, mover]:
            break
        state.ranks[mover] = 2 * position + step
        if state.is_sensitive[passed, mover]:
            if state.parents[passed, mover]:
                _toggle_parent(state, passed, mover)
            entry = _optimize_parents(state, arrays, passed)
            other_change += state.entry_scores[entry] - state.scores[passed]
            if commit:
                _commit_family(state, passed, entry)
            else:
                _restore_family(state, passed)
        if step > 0 or state.parents[mover, passed] or (commit and position == stop):
            if state.parents[mover, passed]:
                _toggle_parent(state, mover, passed)
            entry = _optimize_parents(state, arrays, mover)
            own_change = state.entry_scores[entry] - state.scores[mover]
            if commit and position == stop:
                _commit_family(state, mover, entry)
        if other_change + own_change < best_change + SCORE_TOLERANCE:
            best_change, best_position = other_change + own_change, position
    if commit:
        for position in range(start, stop, step):
            state.order[position] = state.order[position + step]
            state.ranks[state.order[position]] = 2 * position
        state.order[stop] = mover
    else:
        _restore_family(state, mover)
    state.ranks[mover] = 2 * (stop if commit else start)
    return best_change, best_position


@kernel
def _optimize_order(state: OrderState, arrays: Any, order: np.ndarray, max_work: int) -> float:
    """Descend from `order`, and those of `state.parents` that it allows, to a local optimum of the score.

    The descent also ends once `state.work` reaches `max_work`.
    """
    child_count = len(order)
    for position in range(child_count):
        state.order[position] = order[position]
        state.ranks[order[position]] = 2 * position
    for child in range(child_count):
        state.keys[child] = state.hash_codes[child, child]
        for other in range(len(state.ranks)):
            state.parents[child, other] &= state.ranks[other] < state.ranks[child]
            if state.parents[child, other]:
                state.keys[child] ^= state.hash_codes[child, other]
        _commit_family(state, child, _optimize_parents(state, arrays, child))

    unimproved_count = turn = 0
    while unimproved_count < child_count and state.work[0] < max_work:
        mover = order[turn % child_count]
        best_change, best_position = math.inf, 0
        # Try both directions, then commit. A move that gains nothing crosses a plateau of equivalent DAGs.
        for phase in range(3):
            if phase < 2 or best_change < SCORE_TOLERANCE:
                stop = best_position if phase == 2 else phase * (child_count - 1)
                change, position = _move_variable(state, arrays, mover, stop, phase == 2)
                if phase < 2 and change < best_change - SCORE_TOLERANCE:
                    best_change, best_position = change, position
        unimproved_count = 0 if best_change < -100 * SCORE_TOLERANCE else unimproved_count + 1
        turn += 1
    total_score = 0.0
    for child in range(child_count):
        total_score += state.scores[child]
    return total_score
