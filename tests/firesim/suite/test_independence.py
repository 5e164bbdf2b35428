"""The audit's independence tests, against d-separation in NetworkX and on models with known graphs."""

from dataclasses import replace
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.scoring import AnswerKey, to_answer_key
from analysis.synthetic import random_model
from firesim.suite.independence import Query, compute_p_values, list_edge_queries, list_implied_independences


@given(st.integers(0, 1000), st.integers(0, 4))
def test_implied_independences_are_the_d_separations_of_every_separable_pair(seed, hidden_count):
    key = to_answer_key(random_model(7, seed=seed, hidden=hidden_count))
    dag = nx.DiGraph(key.graph.pairs())
    dag.add_nodes_from(key.order)
    dag.add_edges_from((pair, end) for pair in key.graph.pairs("bidirected") for end in pair)
    separated_pairs = set()
    for first, second, given_indices in list_implied_independences(key):
        pair = key.order[first], key.order[second]
        assert nx.is_d_separator(dag, *pair, {key.order[index] for index in given_indices})
        separated_pairs.add(frozenset(pair))
    assert separated_pairs == {
        frozenset(pair)
        for pair in combinations(key.order, 2)
        if nx.find_minimal_d_separator(dag, *pair, restricted=set(key.order)) is not None
    }


def test_cause_of_one_member_of_a_feedback_pair_is_not_separated_from_the_other():
    key = AnswerKey(
        list("xabz"),
        list("xabz"),
        [{"from": "x", "to": "a", "kind": "directed"}],
        feedback=[{"from": "a", "to": "b"}],
    )
    pairs = {"".join(sorted(key.order[i] for i in query[:2])) for query in list_implied_independences(key)}
    assert pairs == {"xz", "az", "bz"}


@pytest.mark.parametrize("kind", ["linear", "nonlinear"])
def test_true_graph_passes_and_a_graph_without_one_edge_fails(kind):
    model = random_model(10, kind, seed=2)
    key = to_answer_key(model)
    table = np.exp(model.sample(2000)[list(key.order)])
    p_values = compute_p_values(table, list_implied_independences(key))
    assert p_values.min() * len(p_values) > 0.05
    assert compute_p_values(table, list_edge_queries(key)).max() < 0.01
    p_values = compute_p_values(table, list_implied_independences(replace(key, edges=key.edges[1:])))
    assert p_values.min() * len(p_values) < 0.05


def test_step_function_of_a_common_cause_is_not_taken_for_a_dependence():
    cause, first_noise, second_noise = np.random.default_rng(0).standard_normal((3, 2000))
    steps = np.floor(cause)
    table = pd.DataFrame({"a": steps + 0.3 * first_noise, "b": steps + 0.3 * second_noise, "cause": cause})
    assert compute_p_values(table, [Query(0, 1, (2,))])[0] > 0.01
    table["b"] += 0.06 * first_noise
    assert compute_p_values(table, [Query(0, 1, (2,))])[0] < 1e-6
