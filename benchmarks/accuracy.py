"""Errors of the algorithms on synthetic models: `python -m benchmarks.accuracy [ALGORITHM ...]`.

All run with their defaults, on the same tables. PA and FBD need a dependent variable, so they alone are given
one: the variable with the most ancestors. `benchmarks.accuracy_suite` uses the simulator.
"""

import statistics
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import pandas as pd

import analysis
from analysis.discovery import ALGORITHMS, AlgorithmLimitError
from analysis.graph import Edge, Graph
from analysis.synthetic import Model, random_model
from benchmarks.thresholds import find_deepest_effect
from benchmarks.timing import print_table

FIRST_SEED = 20_000
NULL_TABLE_COUNT = 100
DEFAULT_ALGORITHMS = (
    "auto",
    "exact",
    "order",
    "pag",
    "pa",
    "fbd",
    "ic",
    "pc",
    "fci",
    "flop",
    "gfci",
    "boss_mixed",
)

type Case = tuple[pd.DataFrame, Graph]


def sample_model(seed: int, missing_share: float = 0.0, row_count: int = 500, **arguments: object) -> Case:
    model = random_model(seed=seed, **arguments)
    table = model.sample(row_count, seed)
    return table.mask(np.random.default_rng([seed, 1]).random(table.shape) < missing_share), model.graph


def sample_network(variables: int, row_count: int, categorical_share: float, seed: int) -> Case:
    """Sample one of andrey-core's conditional Gaussian networks, with its categories as small integers."""
    from andrey.data import sample_discrete, sample_mixed

    sample = (
        sample_discrete
        if categorical_share == 1
        else partial(sample_mixed, categorical_share=categorical_share)
    )
    dataset = sample(d=variables, n=row_count, seed=seed, density=3.0, categories=(2, 4))
    table = pd.DataFrame(dataset.data, columns=[f"x{index}" for index in range(variables)])
    edges = [Edge(f"x{a}", f"x{b}") for a, b, _ in dataset.graph.oriented_edges(index=True)]
    return table.astype({name: int for name in table if table[name].nunique() <= 4}), Graph(table, edges)


def sample_interventions(model: Model, targets: Sequence[str], row_count: int, seed: int) -> pd.DataFrame:
    """Return unforced rows and rows with each target forced to standard normal values, in equal shares."""
    rng, size = np.random.default_rng([seed, 2]), row_count // (len(targets) + 1)
    parts = [
        model.sample(
            size, int(rng.integers(2**31)), {name: rng.standard_normal(size)} if name != "none" else None
        ).assign(target=name)
        for name in ("none", *targets)
    ]
    return pd.concat(parts, ignore_index=True)


def sample_independent_columns(seed: int, variables: int, row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    samplers = [
        rng.standard_normal,
        partial(rng.lognormal, 0, 1.5),
        partial(rng.poisson, 1),
        partial(rng.binomial, 1, 0.05),
        partial(rng.exponential, 1),
        partial(rng.choice, ["a", "b", "c", "d"], p=[0.6, 0.25, 0.1, 0.05]),
        lambda size: rng.gamma(1, 1, size) * (rng.random(size) < 0.2),
        partial(rng.standard_t, 2),
    ]
    return pd.DataFrame(
        {f"x{index}": samplers[index % len(samplers)](row_count) for index in range(variables)}
    )


# For each column of the table: the number of models, and the function of the seed that samples one.
CONDITIONS: dict[str, tuple[int, Callable[[int], Case]]] = {
    "Linear": (20, partial(sample_model, variables=8)),
    "Non-Gaussian": (20, partial(sample_model, variables=8, kind="non_gaussian")),
    "Nonlinear": (20, partial(sample_model, variables=8, kind="nonlinear")),
    "3 hidden causes": (20, partial(sample_model, variables=8, edges=8, hidden=3)),
    "Linear, 10 % of cells missing": (20, partial(sample_model, variables=8, missing_share=0.1)),
    "Mixed, 12 variables, 2,000 rows": (5, partial(sample_network, 12, 2000, 0.5)),
}


@cache
def list_cases(condition: str) -> list[Case]:
    model_count, sample = CONDITIONS[condition]
    return [sample(seed) for seed in range(FIRST_SEED, FIRST_SEED + model_count)]


def format_errors(algorithm: str, cases: list[Case]) -> str:
    errors = []
    for table, truth in cases:
        dependent = find_deepest_effect(truth) if ALGORITHMS[algorithm].needs_dependent else None
        try:
            found = analysis.discover(table, algorithm, dependent=dependent)
        except AlgorithmLimitError:
            return "too large"
        errors.append(analysis.score(found, truth).shd_equivalence)
    return f"{statistics.mean(errors):.2f} ± {statistics.stdev(errors) / len(errors) ** 0.5:.2f}"


def measure_discrete_networks(variables: int) -> list[object]:
    cases = [sample_network(variables, 10_000, 1, seed) for seed in range(FIRST_SEED, FIRST_SEED + 3)]
    edge_count = statistics.mean(len(truth.edges) for _, truth in cases)
    return [variables, f"{edge_count:.0f}", format_errors("auto", cases), format_errors("order", cases)]


def measure_false_positives(variables: int, row_count: int) -> list[object]:
    tables = (sample_independent_columns(seed, variables, row_count) for seed in range(NULL_TABLE_COUNT))
    share = statistics.mean(bool(analysis.discover(table).graph.edges) for table in tables)
    return [variables, f"{row_count:,}", f"{share:.0%}"]


def main() -> None:
    algorithms = [name for name in sys.argv[1:] or DEFAULT_ALGORITHMS if ALGORITHMS[name].installed]
    print("Mean `shd_equivalence` ± its standard error. Unless stated, 8 variables and 500 rows\n")
    print_table(
        ["Algorithm", *CONDITIONS],
        ([name, *(format_errors(name, list_cases(title)) for title in CONDITIONS)] for name in algorithms),
    )
    print("\nDiscrete networks of 10,000 rows, with the categories coded as small integers\n")
    print_table(["Variables", "True edges", "auto", "order"], map(measure_discrete_networks, (20, 30, 40)))
    print(f"\n`auto` on {NULL_TABLE_COUNT} tables of independent normal, skewed and discrete columns\n")
    print_table(
        ["Variables", "Rows", "Tables with any edge"],
        (measure_false_positives(*size) for size in ((8, 200), (8, 1000), (24, 500))),
    )


if __name__ == "__main__":
    main()
