"""Speed and errors of the searches beside their peers: `python -m benchmarks.discovery`.

Each peer is timed on a ready array, and ours from the DataFrame to the result. Times are CPU times.
"""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import andrey
import numpy as np
import pandas as pd
from causallearn.search.ScoreBased.ExactSearch import bic_exact_search

import analysis
from analysis.discovery import ALGORITHMS
from analysis.graph import Edge, Graph, compute_cpdag, to_graph
from analysis.synthetic import paper_model, random_autoregression, random_model
from benchmarks.accuracy import sample_interventions, sample_network
from benchmarks.timing import print_table

ROW_COUNT = 1000
PENALTY = 2.0
SEEDS = range(100, 103)


class Pairing(NamedTuple):
    """Our search and a peer's on one table, and a function that counts the errors of either's graph."""

    search_own: Callable[[], Any]
    search_peer: Callable[[], Any]
    convert_peer: Callable[[Any], Graph]
    count_errors: Callable[[Graph], int]


def measure_call(function: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result of `function` and its CPU time in milliseconds."""
    start_s = time.process_time()
    result = function()
    return result, (time.process_time() - start_s) * 1e3


def to_standardized_array(table: pd.DataFrame) -> np.ndarray:
    return np.ascontiguousarray((table - table.mean()) / table.std())


def count_class_errors(truth: Any, graph: Graph) -> int:
    return analysis.score(graph, truth).shd_equivalence


def convert_structure(names: list[str], structure: Any, lag: int | None = None) -> Graph:
    edges = structure.oriented_edges(index=True)
    return Graph(names, (Edge(names[source], names[target], kind, lag=lag) for source, target, kind in edges))


def pair_with_flop(seed: int, variables: int, edges: int, restarts: int) -> Pairing:
    import flopsearch

    model = random_model(variables, seed=seed, edges=edges)
    table = model.sample(ROW_COUNT, seed)
    return Pairing(
        partial(analysis.discover, table, "order"),
        partial(flopsearch.flop, to_standardized_array(table), PENALTY, restarts=restarts),
        partial(to_graph, columns=list(table)),
        partial(count_class_errors, model),
    )


def pair_with_astar(seed: int, variables: int) -> Pairing:
    """Use the textbook penalty, which is the only one that causal-learn's exact search has."""
    model = random_model(variables, seed=seed)
    table = model.sample(ROW_COUNT, seed)
    return Pairing(
        partial(analysis.discover, table, "exact", penalty=1),
        partial(bic_exact_search, to_standardized_array(table)),
        lambda result: to_graph(result[0], list(table)),
        partial(count_class_errors, model),
    )


def pair_with_gies(seed: int, variables: int) -> Pairing:
    model = random_model(variables, seed=seed)
    names, targets = list(model.columns), model.columns[: 2 * variables // 5]
    table = sample_interventions(model, targets, 2 * ROW_COUNT, seed)
    is_forced = table["target"].to_numpy(str)[:, None] == np.array(names)
    expected_keys = {edge.key for edge in compute_cpdag(model.graph, targets=targets).edges}
    return Pairing(
        partial(analysis.discover, table, "order", target_column="target"),
        partial(andrey.gies, to_standardized_array(table[names]), is_forced, lambda_value=PENALTY),
        lambda result: convert_structure(names, result.structure),
        lambda graph: len({frozenset(key[:2]) for key in expected_keys ^ {edge.key for edge in graph.edges}}),
    )


def pair_with_boss(seed: int, variables: int, row_count: int, categorical_share: float) -> Pairing:
    """Compare on the degenerate Gaussian score, or on BDeu if every column is categorical."""
    table, dag = sample_network(variables, row_count, categorical_share, seed)
    categorical = [name for name in table if table[name].dtype.kind == "i"]
    score, options = "mixed", {"score_func": "local_score_degen_gauss", "categorical": categorical}
    if categorical_share == 1:
        score, options = "categorical", {"score_func": "local_score_BDeu"}
    return Pairing(
        partial(analysis.discover, table, "order", categorical=categorical, score=score),
        partial(andrey.boss, table.astype(float), **options),
        lambda result: convert_structure(list(table), result.structure),
        partial(count_class_errors, dag),
    )


def pair_with_pcmci(seed: int, algorithm: str) -> Pairing:
    model = random_autoregression(20, seed=seed, max_lag=3, contemporaneous=10)
    names = list(model.columns)
    table = model.sample(ROW_COUNT, seed)[names]

    def convert_lags(result: Any) -> Graph:
        graphs = [convert_structure(names, result.structure.lag(lag), lag) for lag in range(4)]
        return Graph(names, (edge for graph in graphs for edge in graph.edges))

    return Pairing(
        partial(analysis.discover, table, algorithm, max_lag=3),
        partial(andrey.pcmciplus, to_standardized_array(table), tau_max=3),
        convert_lags,
        lambda graph: analysis.score(graph, model).shd,
    )


def compare_with_peer(title: str, create_pairing: Callable[[int], Pairing]) -> list[object]:
    """Return the means over SEEDS of both sides' times and errors."""
    measurements = []
    for pairing in map(create_pairing, SEEDS):
        if not measurements:
            # The first calls import modules and load kernels.
            pairing.search_own()
            pairing.search_peer()
        own, own_ms = measure_call(pairing.search_own)
        peer, peer_ms = measure_call(pairing.search_peer)
        errors = map(pairing.count_errors, (own.graph, pairing.convert_peer(peer)))
        measurements.append((own_ms, peer_ms, *errors))
    own_ms, peer_ms, own_errors, peer_errors = map(statistics.mean, zip(*measurements, strict=True))
    return [
        title,
        f"{own_ms:,.1f}",
        f"{peer_ms:,.1f}",
        f"{peer_ms / own_ms:,.1f}x",
        f"{own_errors:.1f} / {peer_errors:.1f}",
    ]


def list_pairings() -> Iterator[tuple[str, Callable[[int], Pairing]]]:
    if ALGORITHMS["flop"].installed:
        for variables, edges, restarts in (
            (20, 30, 50),
            (50, 75, 50),
            (100, 150, 50),
            (20, 80, 20),
            (50, 200, 20),
        ):
            title = f"`order` / FLOP with {restarts} restarts: {variables} variables, {edges} edges"
            yield title, partial(pair_with_flop, variables=variables, edges=edges, restarts=restarts)
    yield "`exact` / causal-learn's A*: 10 variables", partial(pair_with_astar, variables=10)
    for variables in (20, 50):
        yield (
            f"`order` / GIES: {variables} variables, 40 % targets",
            partial(pair_with_gies, variables=variables),
        )
    for name, variables, row_count, share in (
        ("mixed", 20, 1000, 0.5),
        ("mixed", 50, 1000, 0.5),
        ("BDeu", 30, 10_000, 1),
    ):
        title = f"`order` / BOSS, {name} score: {variables} variables, {row_count:,} rows"
        yield (
            title,
            partial(pair_with_boss, variables=variables, row_count=row_count, categorical_share=share),
        )
    for algorithm in ("auto", "order"):
        yield f"`{algorithm}` / PCMCI+: 20 series, 3 lags", partial(pair_with_pcmci, algorithm=algorithm)


def time_single_searches() -> Iterator[list[object]]:
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((2000, 5)) @ rng.standard_normal((5, 200))
    correlated = pd.DataFrame(factors + rng.standard_normal((2000, 200)))
    paper = paper_model(correlated=True).sample(215, 0)
    roles = {"dependent": "shutdown_time", "independent": list(paper.columns[:-3])}
    jobs = {
        f"`auto`: {kind}, 60 variables, 5,000 rows": partial(
            analysis.discover, random_model(60, kind).sample(5000, 0)
        )
        for kind in ("linear", "nonlinear")
    }
    jobs["`auto`: discrete, 60 variables, 5,000 rows"] = partial(
        analysis.discover, sample_network(60, 5000, 1, 0)[0]
    )
    jobs["`auto`: 200 columns with 5 hidden factors, 2,000 rows"] = partial(analysis.discover, correlated)
    for algorithm in ("pa", "fbd", "ic"):
        analysis.discover(paper, algorithm, **roles)
        jobs[f"`{algorithm}`: paper 1's model, 215 rows"] = partial(
            analysis.discover, paper, algorithm, **roles
        )
    for title, job in jobs.items():
        yield [title, f"{measure_call(job)[1]:,.1f}"]


def main() -> None:
    warnings.simplefilter("ignore", andrey.AndreyWarning)
    print(f"Means over {len(SEEDS)} models\n")
    print_table(
        ["Ours / peer", "Ours (ms)", "Peer (ms)", "Ratio", "Errors, ours / peer"],
        (compare_with_peer(*pairing) for pairing in list_pairings()),
    )
    print()
    print_table(["Search", "Time (ms)"], time_single_searches())


if __name__ == "__main__":
    main()
