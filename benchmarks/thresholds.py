"""Choose the thresholds that the papers do not give: `python -m benchmarks.thresholds`.

Each setting is rated by its mean number of wrong edges on random linear models, restricted to one dependent
variable and its ancestors. The five best are then rated again on models that played no part in the choice.
"""

import statistics
from itertools import product

import networkx
import pandas as pd

import analysis
from analysis.discovery import ALGORITHMS
from analysis.graph import Graph
from analysis.synthetic import random_model
from benchmarks.timing import print_table

GRIDS: dict[str, dict[str, tuple]] = {
    "fbd": {
        "omega_threshold": (0.5, 1.0, 2.0, 4.0, 8.0, 1000.0),
        "beta_threshold": (0.1, 0.15, 0.2),
        "alpha": (0.05, 0.01, 0.001),
    },
    "pa": {"alpha": (0.2, 0.1, 0.05, 0.01, 0.001), "mediators": ("any", "predictors")},
}
VARIABLE_COUNTS = {"fbd": (6, 9, 12), "pa": (5, 6, 7)}
ROW_COUNTS = (100, 300, 1000)
MODEL_COUNT = 16

Case = tuple[pd.DataFrame, str, Graph]


def find_deepest_effect(graph: Graph) -> str:
    """Return the variable with the most ancestors."""
    network = networkx.DiGraph(graph.pairs())
    return max(network, key=lambda name: len(networkx.ancestors(network, name)))


def generate_cases(sizes: tuple[int, ...], first_seed: int) -> list[Case]:
    found = []
    for seed, (size, rows, _) in enumerate(product(sizes, ROW_COUNTS, range(MODEL_COUNT)), first_seed):
        model = random_model(size, seed=seed, weights=(0.25, 1.0))
        dependent = find_deepest_effect(model.graph)
        kept = sorted({dependent} | networkx.ancestors(model.graph.to_networkx(), dependent))
        truth = Graph(kept, (edge for edge in model.graph.edges if edge.target in kept))
        found.append((model.sample(rows, seed)[kept], dependent, truth))
    return found


def count_wrong_edges(algorithm: str, setting: dict, cases: list[Case]) -> float:
    """Return the mean number of pairs whose edge is extra, missing or wrongly oriented."""
    counts = []
    for table, dependent, truth in cases:
        found = analysis.discover(table, algorithm, dependent=dependent, **setting).graph
        different = {edge.key for edge in found.edges} ^ {edge.key for edge in truth.edges}
        counts.append(len({frozenset(key[:2]) for key in different}))
    return statistics.mean(counts)


def main() -> None:
    for algorithm, grid in GRIDS.items():
        training, held_out = (
            generate_cases(VARIABLE_COUNTS[algorithm], 0),
            generate_cases(VARIABLE_COUNTS[algorithm], 10_000),
        )
        settings = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        ranked = sorted(
            ((count_wrong_edges(algorithm, s, training), s) for s in settings), key=lambda pair: pair[0]
        )
        defaults = ALGORITHMS[algorithm].default_options
        edges = statistics.mean(len(truth.edges) for _, _, truth in training)
        print(f"\n{algorithm}: {len(settings)} settings, {len(training)} models of {edges:.1f} edges\n")
        print_table(
            ["Rank", *grid, "Wrong edges", "On held-out models", "Default"],
            (
                [
                    rank,
                    *s.values(),
                    f"{wrong:.2f}",
                    f"{count_wrong_edges(algorithm, s, held_out):.2f}",
                    "yes" * default,
                ]
                for rank, (wrong, s) in enumerate(ranked, 1)
                if (default := s.items() <= defaults.items()) or rank <= 5 or rank == len(ranked)
            ),
        )


if __name__ == "__main__":
    main()
