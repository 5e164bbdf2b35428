"""The score-based algorithms `exact`, `order` and `auto`: the choice of score, and the orientation."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from analysis.discovery.diagnostics import diagnose_linear_model, is_discrete
from analysis.discovery.exact import find_optimal_dag
from analysis.discovery.local_score import LocalScore
from analysis.discovery.preparation import build_problem
from analysis.discovery.problem import Knowledge, Pair, Problem, Sample, SearchResult, standardize
from analysis.discovery.scores import DEFAULT_PENALTY, SCORES
from analysis.errors import InputError
from analysis.graph import Graph, compute_reachability
from analysis.text import format_count

# The probability that `auto` reports any edge among independent columns.
FAMILYWISE_ALPHA = 0.04
MAX_AUTO_NONLINEAR_COLUMNS = 120
MIN_AUTO_NONLINEAR_ROWS = 50
# A misspecified nonlinear score reverses edges, so it must gain this share more than the copula score.
NONLINEAR_MARGIN = 0.05
# An edge that only the nonlinear score finds must gain this much deviance for each row.
MIN_NONLINEAR_GAIN = 0.05
# An edge is removed only if that gains this share of its penalty, since its test has several parameters.
MIN_REMOVAL_GAIN = 0.6
# A direction is identified if its reversal loses this multiple of √n, the scale of Vuong's statistic.
ORIENTATION_MARGIN = 1.5
# Beyond these numbers of columns, `auto` uses the order search.
MAX_AUTO_EXACT_COLUMNS = {"linear": 20, "mixed": 14, "copula": 14, "nonlinear": 8, "categorical": 8}


class ScoredDag(NamedTuple):
    """The DAG that a search found, as a boolean matrix [column, variable], and how it was found."""

    matrix: np.ndarray
    score: LocalScore
    details: dict[str, Any]
    notes: tuple[str, ...] = ()


def search_exact(
    problem: Problem, *, penalty: float = DEFAULT_PENALTY, score: str | None = None
) -> SearchResult:
    """Find the equivalence class with the best score."""
    return _build_result(_find_dag(_build_score(problem, score, penalty), "exact"))


def search_order(
    problem: Problem,
    *,
    penalty: float = DEFAULT_PENALTY,
    restarts: int | None = None,
    score: str | None = None,
) -> SearchResult:
    """Search causal orders for the equivalence class with the best score."""
    return _build_result(_find_dag(_build_score(problem, score, penalty), "order", restarts))


def search_auto(
    problem: Problem, *, penalty: float | None = None, restarts: int | None = None, score: str | None = None
) -> SearchResult:
    """Choose the score, the penalty and the search from the data."""
    return _build_result(find_dag_automatically(problem, penalty, restarts, score))


def find_dag_automatically(
    problem: Problem, penalty: float | None, restarts: int | None, score_name: str | None
) -> ScoredDag:
    """Run `auto` up to its DAG. An option that is None is chosen from the data."""
    if penalty is None:
        pair_count = problem.is_allowed.sum() - problem.is_allowed[: problem.variable_count].sum() / 2
        critical_z = NormalDist().inv_cdf(FAMILYWISE_ALPHA / max(pair_count, 1) / 2)
        penalty = max(DEFAULT_PENALTY, round(critical_z**2 / math.log(problem.row_count), 2))

    @cache
    def get_score(name: str) -> LocalScore:
        return SCORES[name](problem, penalty)

    def find_dag(name: str) -> ScoredDag:
        max_columns = MAX_AUTO_EXACT_COLUMNS[name]
        if problem.is_forced is not None or problem.max_lag:
            max_columns = min(max_columns, MAX_AUTO_EXACT_COLUMNS["mixed"])
        search = "exact" if problem.column_count <= max_columns and restarts is None else "order"
        return _find_dag(get_score(name), search, restarts)

    found, reason = (
        (find_dag(score_name), "the option `score` names it")
        if score_name
        else _choose_score(problem, find_dag)
    )
    note = f"Chose the {found.score.name} score, because {reason}."
    note += f" Search: {found.details['search']}, with penalty {penalty:g}."
    if found.score.name == "copula" and _allows_nonlinear_score(problem):
        matrix = _apply_nonlinear_tests(get_score("nonlinear"), found.matrix)
        if (matrix != found.matrix).any():
            removed, added = (found.matrix & ~matrix).sum(), (matrix & ~found.matrix).sum()
            note += f" Nonlinear tests then removed {format_count(removed, 'edge')} and added {added}."
            found = found._replace(
                matrix=matrix, details=found.details | {"bic": found.score.evaluate_dag(matrix)}
            )
    return found._replace(
        details=found.details | {"penalty": penalty, "score_reason": reason}, notes=(note, *found.notes)
    )


def _choose_score(problem: Problem, find_dag: Callable[[str], ScoredDag]) -> tuple[ScoredDag, str]:
    """Return the DAG of the score that suits the data, and the reason for that score."""
    if problem.load_values is None:
        return find_dag("linear"), "a covariance matrix determines no other"
    if is_discrete(problem):
        tables = find_dag("categorical")
        reason = "every column is discrete, and "
        # Collinear codes, which the copula score rejects, are valid categories.
        with suppress(InputError):
            ordinal = find_dag("copula")
            if _compute_ordinal_gain(ordinal) > _compute_gain(tables) + tables.score.edge_cost:
                return ordinal, reason + "ordered levels fit better than probability tables"
        return tables, reason + "ordered levels fit no better than probability tables"

    if problem.level_counts.any():
        reason = "the table has both categorical and numeric columns"
    else:
        linear = find_dag("linear")
        if not (violation := diagnose_linear_model(problem, linear.matrix)):
            return linear, "the best linear model's residuals are normal, and show no nonlinear dependence"
        reason = f"in the best linear model {violation}"
    copula = find_dag("copula")
    if not _allows_nonlinear_score(problem):
        return copula, f"{reason}, and the table has too many columns or too few rows for the nonlinear score"
    nonlinear = find_dag("nonlinear")
    copula_gain, nonlinear_gain = _compute_gain(copula), _compute_gain(nonlinear)
    gains = (
        f"the gain over the empty graph is {nonlinear_gain:,.0f} (nonlinear) or {copula_gain:,.0f} (copula)"
    )
    is_nonlinear = nonlinear_gain > (1 + NONLINEAR_MARGIN) * copula_gain + copula.score.edge_cost
    return nonlinear if is_nonlinear else copula, f"{reason}, and {gains}"


def _allows_nonlinear_score(problem: Problem) -> bool:
    return problem.column_count <= MAX_AUTO_NONLINEAR_COLUMNS and problem.row_count >= MIN_AUTO_NONLINEAR_ROWS


def _compute_gain(found: ScoredDag) -> float:
    """Return the improvement of the score over the empty graph, scaled to all of the problem's rows."""
    gain = found.score.evaluate_dag(np.zeros_like(found.matrix)) - found.details["bic"]
    return gain * found.score.problem.row_count / found.score.row_count


def _compute_ordinal_gain(found: ScoredDag) -> float:
    """Return the penalized gain of an ordered probit model of each discrete variable on its linear predictor.

    Unlike the gain of a Gaussian score, this is comparable with that of the categorical score.
    """
    from scipy.special import ndtr, ndtri

    problem, gain = found.score.problem, -found.score.edge_cost * found.matrix.sum()
    slopes = np.append(0, np.geomspace(0.05, 10, 20))[:, None]
    for child in np.flatnonzero(found.matrix.any(axis=0)).tolist():
        parents, rows = np.flatnonzero(found.matrix[:, child]), problem.get_scored_rows(child)
        coefficients = np.nan_to_num(problem.compute_coefficients(parents, child))
        predictor = standardize(problem.numeric_values[:, parents][rows] @ coefficients)
        _, levels, level_counts = np.unique(
            problem.numeric_values[rows, child], return_inverse=True, return_counts=True
        )
        thresholds = ndtri(np.append(0, level_counts.cumsum()) / len(levels)) * np.hypot(1, slopes)
        # Each distinct pair of predictor and level is evaluated once, as one complex number.
        cells, counts = np.unique(predictor.round(6) + 1j * levels, return_counts=True)
        lower, upper = (
            ndtr(thresholds[:, cells.imag.astype(int) + side] - slopes * cells.real) for side in (0, 1)
        )
        log_likelihoods = np.log(np.maximum(upper - lower, 1e-9)) @ counts
        gain += 2 * (log_likelihoods.max() - log_likelihoods[0])
    return gain


def _apply_nonlinear_tests(score: LocalScore, dag: np.ndarray) -> np.ndarray:
    """Add the strong non-monotone effects that `dag` lacks, and remove the edges that mimic curvature."""
    problem, dag = score.problem, dag.copy()
    count = problem.variable_count

    def find_best_change(child: int, is_candidate: np.ndarray) -> tuple[float, int, int]:
        """Return the largest fall in score from toggling one candidate parent, that parent, and `child`."""
        return max(
            (
                (round(score.compute_improvement(child, dag[:, child], parent), 6), parent, child)
                for parent in np.flatnonzero(is_candidate).tolist()
            ),
            default=(-math.inf, child, child),
        )

    while True:
        is_addable = problem.is_allowed & ~dag
        is_addable[:count] &= ~compute_reachability(dag[:count]).T
        gain, parent, child = max(
            find_best_change(child, is_addable[:, child] & score.screen_changes(child, dag[:, child]))
            for child in range(count)
        )
        if gain < max(MIN_NONLINEAR_GAIN * score.row_count, score.edge_cost):
            break
        dag[parent, child] = True
    for child in range(count):
        while True:
            gain, parent, _ = find_best_change(child, dag[:, child] & ~problem.is_required[:, child])
            if gain <= MIN_REMOVAL_GAIN * score.edge_cost:
                break
            dag[parent, child] = False
    return dag


def _build_score(problem: Problem, name: str | None, penalty: float) -> LocalScore:
    return SCORES[name or ("mixed" if problem.level_counts.any() else "linear")](problem, penalty)


def _find_dag(score: LocalScore, search: str, restarts: int | None = None) -> ScoredDag:
    details: dict[str, Any] = {"search": search, "score": score.name}
    if search == "exact":
        matrix, details["bic"] = find_optimal_dag(score)
    else:
        from analysis.discovery.order import find_dag_by_order

        matrix, order_details = find_dag_by_order(score, restarts)
        details |= order_details
    if not math.isfinite(details["bic"]):
        raise InputError(
            f"a variable has more required parents than the {score.name} score can fit to its rows"
        )
    if score.problem.is_imputed is not None:
        matrix = _prune_on_observed_rows(score, matrix)
        details["bic"] = score.evaluate_dag(matrix)
    notes = []
    if details.get("budget_exhausted"):
        notes.append(
            f"The limit on work ended the search after {format_count(details['restart_count'], 'restart')}, "
            "so a better graph may exist. The option `restarts` runs more."
        )
    if score.row_count < score.problem.row_count:
        notes.append(f"The {score.name} score used a random sample of {score.row_count:,} rows.")
    return ScoredDag(matrix, score, details, tuple(notes))


def _prune_on_observed_rows(score: LocalScore, dag: np.ndarray) -> np.ndarray:
    """Remove the edges that only imputed values support, by rescoring each family on its complete rows."""
    problem, dag = score.problem, dag.copy()
    assert problem.is_imputed is not None
    for child in range(problem.variable_count):
        while (dag[:, child] & ~problem.is_required[:, child]).any():
            columns = np.append(child, np.flatnonzero(dag[:, child]))
            rows = ~problem.is_imputed[:, columns].any(axis=1)
            if problem.is_forced is not None:
                rows &= ~problem.is_forced[:, child]
            if rows.all() or rows.sum() < 10 * len(columns):
                break
            sample = Sample(
                list(map(str, columns)), problem.values[:, columns][rows], problem.level_counts[columns]
            )
            try:
                family = build_problem(sample, Knowledge())
                family_score = type(score)(family, score.penalty)
            except InputError:
                break
            members = np.array(family.names, dtype=int)
            index, is_parent = family.names.index(str(child)), members != child
            scores = {
                parent: family_score.evaluate(index, is_parent & (members != parent))
                for parent in members[is_parent & ~problem.is_required[members, child]]
            }
            weakest = min(scores, key=scores.__getitem__)
            if scores[weakest] >= family_score.evaluate(index, is_parent):
                break
            dag[weakest, child] = False
    return dag


def _build_result(found: ScoredDag) -> SearchResult:
    problem = found.score.problem
    graph = problem.build_equivalence_class(found.matrix)
    if not found.score.is_score_equivalent and (identified := _find_identified_edges(found, graph)):
        graph = problem.build_equivalence_class(found.matrix, identified)
    return SearchResult(graph, found.details, found.notes)


def _find_identified_edges(found: ScoredDag, cpdag: Graph) -> list[Pair]:
    """Return the undirected edges of `cpdag` whose reversal within the class clearly worsens the score."""
    score, names = found.score, found.score.problem.names
    is_undirected = cpdag.to_matrix("undirected")
    is_undirected |= is_undirected.T
    dag = found.matrix[: len(names)]
    depths = compute_reachability(dag).sum(axis=0)
    margin = max(2 * score.edge_cost, ORIENTATION_MARGIN * math.sqrt(score.problem.row_count))
    identified = []
    for source, target in np.argwhere(is_undirected & dag).tolist():
        # Maximum cardinality search orients a chordal component without a cycle or a v-structure.
        alternative, is_visited, visited = found.matrix.copy(), np.zeros(len(names), bool), [target, source]
        neighbor_counts, loss = np.zeros(len(names), int), 0.0
        for variable in visited:
            neighbors = is_undirected[variable]
            alternative[: len(names)][neighbors, variable] = is_visited[neighbors]
            if (alternative[:, variable] != found.matrix[:, variable]).any():
                loss += score.evaluate(variable, alternative[:, variable])
                loss -= score.evaluate(variable, found.matrix[:, variable])
            is_visited[variable] = True
            neighbor_counts += neighbors
            if (
                variable != target
                and (candidates := np.flatnonzero((neighbor_counts > 0) & ~is_visited)).size
            ):
                visited.append(max(candidates.tolist(), key=lambda v: (neighbor_counts[v], -depths[v])))
        if loss > margin:
            identified.append((names[source], names[target]))
    return identified
