"""PA, against a direct implementation of the paper that enumerates every model and traces every path."""

from functools import cache
from itertools import combinations, permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from analysis import InputError, discover
from analysis.graph import Edge, Graph
from analysis.paths import trace_paths
from analysis.synthetic import paper_model, random_model

ROLES = {"dependent": "shutdown_time", "independent": ["wind_speed", "realtime_knob", "first_plan"]}


def enumerate_legal_models(
    table, dependent, independent, threshold, mediators, max_edges, max_correlations, max_branching
):
    r = table.corr().to_dict()

    def compute_partial_correlation(a, b, c):
        return abs(r[a][b] - r[a][c] * r[b][c]) / np.sqrt((1 - r[a][c] ** 2) * (1 - r[b][c] ** 2))

    @cache
    def find_ancestors(arrows, name):
        return frozenset().union(*({a} | find_ancestors(arrows, a) for a, b in arrows if b == name))

    def list_modifications(arrows, arcs):
        adjacent = {frozenset(pair) for pair in arrows} | arcs
        for a, b in permutations(r, 2):
            pair, rest = frozenset((a, b)), arrows - {(a, b)}
            if (a, b) in arrows:
                if b != dependent and not find_ancestors(rest, a) & find_ancestors(rest, b):
                    yield rest, arcs | {pair}
            elif pair in adjacent or not pair & {dependent}.union(*adjacent):
                continue
            elif pair <= set(independent):
                if abs(r[a][b]) >= threshold:
                    yield arrows, arcs | {pair}
            elif a != dependent and b not in independent and b not in find_ancestors(arrows, a):
                thirds = {
                    "any": set(r),
                    "predictors": set(r) - {dependent},
                    "possible": set(r) - {dependent, *independent},
                    "path": {c for c in find_ancestors(arrows, b) if a in find_ancestors(arrows, c)},
                }[mediators]
                if all(compute_partial_correlation(a, b, c) >= threshold for c in thirds - pair):
                    yield arrows | {(a, b)}, arcs

    pending = [(frozenset(), frozenset())]
    seen = set(pending)
    while pending:
        for arrows, arcs in set(list_modifications(*pending.pop())) - seen:
            branching = max(sum(a == name for a, _ in arrows) for name in r)
            if (
                len(arrows | arcs) <= max_edges
                and len(arcs) <= max_correlations
                and branching <= max_branching
            ):
                seen.add((arrows, arcs))
                pending.append((arrows, arcs))
    return seen


def get_structure(graph):
    return frozenset(graph.pairs()), frozenset(map(frozenset, graph.pairs("bidirected")))


@settings(max_examples=20)
@given(
    seed=st.integers(0, 10_000),
    independent=st.sampled_from([[], ["x1"], ["x1", "x2"]]),
    threshold=st.sampled_from([0.0, 0.1, 0.3]),
    mediators=st.sampled_from(["any", "predictors", "possible", "path"]),
    limits=st.tuples(st.integers(2, 6), st.integers(0, 3), st.integers(1, 3)),
)
def test_pa_examines_each_legal_model_once_and_ranks_them(seed, independent, threshold, mediators, limits):
    table = random_model(4, seed=seed).sample(80, seed)
    options = dict(zip(("max_edges", "max_correlations", "max_branching"), limits, strict=True))
    options |= {"partial_threshold": threshold, "mediators": mediators}
    found = discover(table, "pa", dependent="x4", independent=independent, models=1000, **options)
    expected = enumerate_legal_models(table, "x4", independent, threshold, mediators, *limits)
    assert found.details == {
        "models_examined": len(expected),
        "budget_exhausted": False,
        "partial_threshold": threshold,
    }
    assert {get_structure(model.graph) for model in found.models} == expected
    assert (np.diff([model.score for model in found.models]) < 1e-8).all()
    assert get_structure(found.graph) == get_structure(found.models[0].graph)


@settings(max_examples=3)
@given(seed=st.integers(0, 10_000))
def test_score_is_r_squared_minus_correlation_error_by_wrights_rules(seed):
    table = random_model(5, seed=seed, hidden=2).sample(200, seed)
    table = (table - table.mean()) / table.std()
    r = table.corr()
    models = discover(table, "pa", dependent="x5", partial_threshold=0, budget=20_000, models=1000).models[
        ::100
    ]
    assume(any(model.graph.pairs("bidirected") for model in models))
    for model in models:
        edges = [Edge(a, b, "bidirected", r[a][b]) for a, b in model.graph.pairs("bidirected")]
        for name in table:
            parents = [a for a, b in model.graph.pairs() if b == name]
            betas = np.linalg.lstsq(table[parents], table[name])[0]
            edges += [
                Edge(parent, name, "directed", beta) for parent, beta in zip(parents, betas, strict=True)
            ]
        assert model.r_squared == pytest.approx(1 - (table["x5"] - table[parents] @ betas).var())
        assert {e.key: e.weight for e in model.graph.edges} == pytest.approx({e.key: e.weight for e in edges})
        graph = Graph(table, edges)
        error = sum(abs(r[a][b] - trace_paths(graph, a, b).correlation) for a, b in combinations(table, 2))
        assert (model.correlation_error, model.score) == pytest.approx((error, model.r_squared - error))


def test_pa_omits_the_same_edge_of_the_desired_model_as_the_paper():
    model = paper_model()
    table = model.sample(20_000, 0).drop(columns="wind_speed")
    found = discover(
        table,
        "pa",
        dependent="shutdown_time",
        independent=["realtime_knob", "first_plan"],
        partial_threshold=0.15,
    )
    desired = {frozenset(pair) for pair in model.graph.pairs() if "wind_speed" not in pair}
    adjacent = {frozenset((edge.source, edge.target)) for edge in found.graph.edges}
    assert adjacent == desired - {frozenset(("first_plan", "fireline_built"))}


@pytest.mark.parametrize(("row_count", "expected_edge_count"), [(100, 1), (10_000, 2)])
def test_default_threshold_follows_sample_size(row_count, expected_edge_count):
    draws = np.random.default_rng(0).standard_normal((row_count, 3))
    strong, weak, noise = np.linalg.qr(draws - draws.mean(axis=0))[0].T
    table = pd.DataFrame({"strong": strong, "weak": weak, "y": strong + 0.1 * weak + noise})
    found = discover(table, "pa", dependent="y", independent=["strong", "weak"])
    expected_threshold = np.tanh(norm.isf(found.settings["alpha"] / 2) / np.sqrt(row_count - 4))
    assert found.details["partial_threshold"] == pytest.approx(expected_threshold)
    assert len(found.graph.edges) == expected_edge_count


def test_correlated_independent_variables_get_a_correlation_edge():
    found = discover(paper_model(correlated=True).sample(20_000, 0), "pa", **ROLES)
    assert ("wind_speed", "first_plan") in found.graph.pairs("bidirected")


def test_exhausted_budget_is_reported():
    table = random_model(12, seed=0).sample(500, 0)
    found = discover(table, "pa", dependent="x1", budget=2000)
    assert (found.details["models_examined"], found.details["budget_exhausted"]) == (2000, True)
    assert "The budget ended the search" in str(found)
    network = found.to_networkx()
    network.remove_nodes_from(list(nx.isolates(network)))
    assert nx.is_weakly_connected(network)
    assert "x1" in network


def test_exactly_sufficient_budget_is_not_reported_as_exhausted():
    table = paper_model().sample(215, 0)
    complete = discover(table, "pa", **ROLES).details
    assert discover(table, "pa", budget=complete["models_examined"], **ROLES).details == complete


@pytest.mark.parametrize("limit", ["max_edges", "max_branching"])
def test_required_edges_beyond_a_limit_are_rejected(limit):
    table = random_model(4).sample(50, 0)
    with pytest.raises(InputError, match=limit):
        discover(table, "pa", dependent="x4", required=[("x1", "x2"), ("x1", "x4")], **{limit: 1})
