"""Adapters for the algorithms of causal-learn, flopsearch and andrey-core (extra `algorithms`)."""

import io
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np

from analysis.discovery.independence import DEFAULT_ALPHA
from analysis.discovery.problem import Problem, SearchResult
from analysis.discovery.scores import DEFAULT_PENALTY
from analysis.errors import InputError
from analysis.graph import from_endpoint_matrix

# andrey-core's endpoint marks (none, tail, arrowhead, circle) as causal-learn's.
CAUSAL_LEARN_MARKS = np.array([0, -1, 1, 2])


def _get_rows(problem: Problem) -> np.ndarray:
    """Return the standardized rows, after the check for collinear columns that the libraries lack."""
    problem.validate_full_rank()
    return np.ascontiguousarray(problem.numeric_values)


def search_pc(problem: Problem, *, alpha: float = DEFAULT_ALPHA) -> SearchResult:
    from causallearn.graph.GraphNode import GraphNode
    from causallearn.search.ConstraintBased import PC
    from causallearn.utils.PCUtils.BackgroundKnowledge import BackgroundKnowledge

    # For a pair that is forbidden both ways, the library records an empty separating set without a test,
    # which creates false colliders. Such a pair is therefore tested like any other, and removed afterward.
    is_allowed = problem.is_allowed
    nodes = [GraphNode(str(index)) for index in range(problem.variable_count)]
    knowledge = BackgroundKnowledge()
    for source, target in np.argwhere(~is_allowed & is_allowed.T):
        knowledge.add_forbidden_by_node(nodes[source], nodes[target])
    result = PC.pc(
        _get_rows(problem),
        alpha,
        background_knowledge=knowledge if problem.knowledge.to_dict() else None,
        show_progress=False,
        node_names=[node.get_name() for node in nodes],
    )
    return SearchResult(from_endpoint_matrix(result.G.graph * (is_allowed | is_allowed.T), problem.names))


def search_fci(problem: Problem, *, alpha: float = DEFAULT_ALPHA) -> SearchResult:
    from causallearn.search.ConstraintBased import FCI

    # The library prints edges regardless of its options, which would corrupt JSON output.
    with redirect_stdout(io.StringIO()):
        graph, _ = FCI.fci(_get_rows(problem), alpha=alpha, show_progress=False)
    return SearchResult(from_endpoint_matrix(graph.graph, problem.names))


def search_ges(problem: Problem, *, penalty: float = DEFAULT_PENALTY) -> SearchResult:
    from causallearn.search.ScoreBased import GES

    # causal-learn scores the log likelihood, which is half of the BIC.
    result = GES.ges(cov=problem.correlation, n=problem.row_count, lambda_value=penalty / 2)
    return SearchResult(from_endpoint_matrix(result["G"].graph, problem.names))


def search_boss(problem: Problem, *, penalty: float = DEFAULT_PENALTY) -> SearchResult:
    from causallearn.search.PermutationBased import BOSS

    # The library shuffles with Python's global generator.
    random_state = random.getstate()
    random.seed(problem.seed)
    try:
        graph = BOSS.boss(_get_rows(problem), parameters={"lambda_value": penalty / 2}, verbose=False)
    finally:
        random.setstate(random_state)
    return SearchResult(from_endpoint_matrix(graph.graph, problem.names))


def search_lingam(problem: Problem) -> SearchResult:
    from causallearn.search.FCMBased.lingam import DirectLiNGAM

    # The library's knowledge is [effect, cause]: 0 for no path, and -1 for unknown.
    paths = np.where(problem.is_allowed.T | np.eye(problem.variable_count, dtype=bool), -1, 0)
    model = DirectLiNGAM(problem.seed % 2**32, paths if problem.knowledge.to_dict() else None)
    dag = model.fit(_get_rows(problem)).adjacency_matrix_.T != 0
    # The library ignores knowledge that orders no pair, as when every variable is independent.
    return SearchResult(problem.build_graph(directed=dag & problem.is_allowed))


def search_flop(problem: Problem, *, penalty: float = DEFAULT_PENALTY, restarts: int = 50) -> SearchResult:
    import flopsearch

    marks = flopsearch.flop(_get_rows(problem), penalty, restarts=restarts)
    return SearchResult(problem.build_graph(directed=marks == 1, undirected=np.triu(marks == 2)))


@contextmanager
def _use_andrey(algorithm: str) -> Iterator[Any]:
    """Yield the library, with its advice silenced and its rejections of the data raised as InputError."""
    import andrey

    with warnings.catch_warnings(action="ignore", category=andrey.AndreyWarning):
        try:
            yield andrey
        except ValueError as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{algorithm} cannot search this table: {error}") from error


def _convert_structure(result: Any, problem: Problem) -> SearchResult:
    return SearchResult(from_endpoint_matrix(CAUSAL_LEARN_MARKS[result.structure.to_numpy()], problem.names))


def _get_mixed_rows(problem: Problem) -> tuple[np.ndarray, list[int]]:
    """Return standardized numeric columns beside level codes, and the indices of the latter."""
    problem.validate_full_rank(numeric_only=True)
    rows = np.where(problem.level_counts > 0, problem.values, problem.numeric_values)
    return rows, np.flatnonzero(problem.level_counts).tolist()


def search_gies(problem: Problem, *, penalty: float = DEFAULT_PENALTY) -> SearchResult:
    with _use_andrey("gies") as andrey:
        return _convert_structure(
            andrey.gies(_get_rows(problem), problem.is_forced, lambda_value=penalty), problem
        )


def search_gfci(
    problem: Problem, *, alpha: float = DEFAULT_ALPHA, penalty: float = DEFAULT_PENALTY
) -> SearchResult:
    rows, categorical = _get_mixed_rows(problem)
    options: dict[str, Any] = {"alpha": alpha, "lambda_value": penalty, "categorical": categorical}
    if categorical:
        options |= {"score_func": "local_score_degen_gauss", "indep_test": "degen_gauss"}
    with _use_andrey("gfci") as andrey:
        return _convert_structure(andrey.gfci(rows, **options), problem)


def search_boss_mixed(problem: Problem, *, penalty: float = DEFAULT_PENALTY) -> SearchResult:
    rows, categorical = _get_mixed_rows(problem)
    options: dict[str, Any] = {
        "lambda_value": penalty,
        "seed": problem.seed % 2**32,
        "categorical": categorical,
    }
    if len(categorical) == problem.variable_count:
        options |= {"score_func": "local_score_BDeu", "categorical": None}
    elif categorical:
        options["score_func"] = "local_score_degen_gauss"
    with _use_andrey("boss_mixed") as andrey:
        return _convert_structure(andrey.boss(rows, **options), problem)


def search_pcmci(problem: Problem, *, alpha: float = DEFAULT_ALPHA) -> SearchResult:
    from andrey.core.ci import StudentT
    from andrey.temporal.pcmci import DesignTest
    from andrey.temporal.pcmciplus import run_phases

    # `andrey.pcmciplus` takes one unbroken series. Its phases take the lagged columns, and so a panel too.
    count, rows = problem.variable_count, _get_rows(problem)
    with _use_andrey("pcmci"):
        test = DesignTest(StudentT(rows), rows)
        result = run_phases(test, count, problem.max_lag, alpha, "majority", range(count))
    is_arrow = (result.marks == 1) & (result.marks.T == 2)
    is_line = np.triu(result.adjacency[0] & ~is_arrow & ~is_arrow.T, 1)
    directed = np.vstack([is_arrow, *result.adjacency[1:]])
    return SearchResult(problem.build_graph(directed=directed, undirected=is_line))
