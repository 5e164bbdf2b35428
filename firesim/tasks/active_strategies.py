"""The built-in methods of the task `active`: one search, and three ways to choose the next target."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from analysis.graph import Graph, compute_cpdag, find_consistent_dag
from firesim.tasks.active_experiment import Experiment
from firesim.tasks.graph import TARGET_COLUMN

# The built-in methods spend the budget in equal rounds, of which the first few are observational.
ROUND_COUNT = 8
OBSERVATIONAL_ROUND_COUNT = 2
SAMPLED_DAG_COUNT = 4
type TargetChooser = Callable[[Graph, list[str], list[str], np.random.Generator], str]


def run_strategy(
    experiment: Experiment, choose_target: TargetChooser | None, seed: int = 0, **options: Any
) -> Iterator[Graph]:
    """Spend the budget in equal rounds, and yield the graph that all rows so far give after each.

    Parameters
    ----------
    experiment
        The experiment to run.
    choose_target
        Called as `choose_target(graph, forceable, earlier_targets, rng)` before each round after the
        observational ones. It returns the variable to randomize. None observes throughout.
    seed
        The seed of the choices and the search.
    **options
        Keywords of `analysis.discover`.
    """
    from analysis.discovery import discover

    rng, graph = np.random.default_rng(seed), Graph(experiment.variables)
    targets: list[str] = []
    for index in range(ROUND_COUNT):
        is_forced = choose_target is not None and index >= OBSERVATIONAL_ROUND_COUNT
        if choose_target and is_forced:
            targets.append(choose_target(graph, experiment.forceable, targets, rng))
        experiment.sample(
            targets[-1:] if is_forced else {}, experiment.remaining_trials // (ROUND_COUNT - index)
        )
        rows = experiment.history
        columns = [name for name in experiment.variables if rows[name].nunique() > 1]
        # A search needs clearly more rows than variables.
        if index + 1 >= OBSERVATIONAL_ROUND_COUNT and len(rows) >= 2 * len(columns) > 2:
            target_column = TARGET_COLUMN if targets else None
            result = discover(rows, columns=columns, target_column=target_column, seed=seed, **options)
            graph = Graph(experiment.variables, result.graph.edges)
        yield graph


def choose_random_target(
    graph: Graph, forceable: list[str], targets: list[str], rng: np.random.Generator
) -> str:
    """Choose at random among the variables that have been targets least often."""
    return min(rng.permutation(forceable).tolist(), key=targets.count)


def choose_greedy_target(
    graph: Graph, forceable: list[str], targets: list[str], rng: np.random.Generator
) -> str:
    """Choose the target that orients the most edges, on average over some DAGs that `graph` stands for.

    If no edge is left to orient, choose the new target with the most edges, whose directions it then tests.
    """
    undirected = Counter(name for pair in graph.pairs("undirected") for name in pair)
    degrees = Counter(name for edge in graph.edges for name in (edge.source, edge.target))
    gains: Counter[str] = Counter()
    for _ in range(SAMPLED_DAG_COUNT if undirected else 0):
        dag = find_consistent_dag(Graph(rng.permutation(graph.nodes).tolist(), graph.edges))
        known = graph.pairs()
        for name in undirected.keys() & forceable:
            gains[name] += len(compute_cpdag(dag, required=known, targets=[name]).pairs()) - len(known)
    return max(
        rng.permutation(forceable).tolist(),
        key=lambda name: (gains[name], -targets.count(name), degrees[name]),
    )
