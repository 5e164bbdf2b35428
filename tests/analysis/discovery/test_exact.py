"""The exact and order searches with the linear score, against brute force on the raw rows."""

from functools import cache
from itertools import combinations, permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis import discover
from analysis.graph import find_consistent_dag
from analysis.synthetic import random_model


@cache
def enumerate_dags(variable_count):
    """Return [DAG, child]: the bit mask of the parents."""
    dags = set()
    for order in permutations(range(variable_count)):
        choices = [None] * variable_count
        for index, child in enumerate(order):
            earlier = sum(1 << parent for parent in order[:index])
            choices[child] = [mask for mask in range(1 << variable_count) if not mask & ~earlier]
        dags.update(product(*choices))
    return np.array(sorted(dags))


def compute_family_bic(table, child, parents, penalty=2):
    design = np.column_stack([np.ones(len(table)), table[list(parents)]])
    values = table[child].to_numpy()
    residuals = values - design @ np.linalg.lstsq(design, values)[0]
    return len(table) * np.log(residuals.var() / values.var()) + penalty * np.log(len(table)) * len(parents)


def search_by_brute_force(table, penalty, required=(), forbidden=()):
    """Return the best BIC, and the edges of the DAGs that reach it: directed where they all agree."""
    names = list(table.columns)
    dags = enumerate_dags(len(names))
    for pairs, expected_bit in ((required, 1), (forbidden, 0)):
        for source, target in pairs:
            dags = dags[dags[:, names.index(target)] >> names.index(source) & 1 == expected_bit]

    def list_members(mask):
        return [name for index, name in enumerate(names) if mask >> index & 1]

    scores = np.zeros(len(dags))
    for index, child in enumerate(names):
        masks, which = np.unique(dags[:, index], return_inverse=True)
        scores += np.array([compute_family_bic(table, child, list_members(mask), penalty) for mask in masks])[
            which
        ]
    arrows = {
        (parent, child)
        for dag in dags[scores < scores.min() + 1e-7]
        for child, mask in zip(names, dag, strict=True)
        for parent in list_members(mask)
    }
    return scores.min(), {
        (*sorted(a), "undirected") if a[::-1] in arrows else (*a, "directed") for a in arrows
    }


def get_edge_keys(graph):
    return {edge.key for edge in graph.edges}


def test_brute_force_has_robinsons_number_of_dags():
    assert [len(enumerate_dags(variable_count)) for variable_count in (2, 3, 4, 5)] == [3, 25, 543, 29281]


@pytest.mark.parametrize("variable_count", [2, 3, 4, 5])
@settings(max_examples=6)
@given(seed=st.integers(0, 10_000), rows=st.sampled_from([12, 60, 400]), penalty=st.sampled_from([0.3, 1, 2]))
def test_exact_equals_brute_force(variable_count, seed, rows, penalty):
    table = random_model(variable_count, seed=seed).sample(rows, seed)
    best, edges = search_by_brute_force(table, penalty)
    found = discover(table, "exact", penalty=penalty)
    assert found.details["bic"] == pytest.approx(best, abs=1e-6)
    assert get_edge_keys(found.graph) == edges


@pytest.mark.parametrize("algorithm", ["exact", "order"])
@settings(max_examples=8)
@given(seed=st.integers(0, 10_000), claims=st.lists(st.sampled_from("rf..."), min_size=20, max_size=20))
def test_search_with_knowledge_equals_constrained_brute_force(algorithm, seed, claims):
    table = random_model(5, seed=seed).sample(100, seed)
    pairs = list(zip(permutations(table.columns, 2), claims, strict=True))
    required = [(a, b) for (a, b), claim in pairs if claim == "r" and a < b]
    forbidden = [pair for pair, claim in pairs if claim == "f"]
    best, edges = search_by_brute_force(table, 2, required, forbidden)
    found = discover(table, algorithm, required=required, forbidden=forbidden)
    assert found.details["bic"] == pytest.approx(best, abs=1e-6)
    assert get_edge_keys(found.graph) == edges


def test_tiers_and_roles_are_equivalent_to_forbidden_edges():
    table = random_model(5, seed=3).sample(300, 0)
    forbidden = [("x3", "x2"), ("x4", "x2")]
    forbidden += [(name, "x1") for name in table.columns[1:]] + [("x5", name) for name in table.columns[:4]]
    found = discover(table, "exact", dependent="x5", independent="x1", tiers=[["x2"], ["x3", "x4"]])
    assert get_edge_keys(found.graph) == search_by_brute_force(table, 2, forbidden=forbidden)[1]


@given(seed=st.integers(0, 10_000), variable_count=st.integers(6, 13))
def test_the_order_search_reaches_the_exact_optimum(seed, variable_count):
    table = random_model(variable_count, seed=seed).sample(500, seed)
    assert discover(table, "order").details["bic"] == pytest.approx(discover(table, "exact").details["bic"])


@pytest.mark.parametrize(
    ("variable_count", "expected"), [(5, "exact"), (17, "exact"), (21, "order"), (50, "order")]
)
def test_auto_selects_search_by_size_and_scores_at_least_as_well_as_true_dag(variable_count, expected):
    model = random_model(variable_count, seed=1)
    table = model.sample(1000, 1)
    found = discover(table, penalty=2)
    assert (found.details["search"], found.details["score"]) == (expected, "linear")

    def compute_bic(dag):
        return sum(
            compute_family_bic(table, child, [a for a, b in dag.pairs() if b == child]) for child in table
        )

    assert found.details["bic"] == pytest.approx(compute_bic(find_consistent_dag(found.graph)))
    assert found.details["bic"] <= compute_bic(model.graph) + 1e-6


def test_nearly_collinear_columns_do_not_prevent_convergence_of_order_search():
    table = random_model(12, seed=2).sample(300, 2)
    noise = np.random.default_rng(0).standard_normal((3, 300))
    for (a, b), perturbation in zip(combinations(["x1", "x2", "x3"], 2), noise, strict=True):
        table[a + b] = table[a] + table[b] + 1e-4 * perturbation
    exact, order = (discover(table, name).details["bic"] for name in ("exact", "order"))
    assert exact - 1e-3 <= order <= exact + 50
