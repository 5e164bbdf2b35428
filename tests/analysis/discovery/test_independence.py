"""IC and the PAG refinement on exact covariances, and the time series tests against their libraries."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis import discover
from analysis.graph import Edge, Graph, compute_cpdag, compute_pag
from analysis.synthetic import random_autoregression, random_model


def compute_covariance(dag, seed=0):
    """Return the exact covariance of a linear model of `dag` with random weights."""
    weights = dag.to_matrix() * np.random.default_rng(seed).uniform(0.4, 0.9, (len(dag.nodes),) * 2)
    effects = np.linalg.inv(np.eye(len(weights)) - weights)
    return pd.DataFrame(effects.T @ effects, dag.nodes, dag.nodes)


def get_edge_keys(graph):
    return {edge.key for edge in graph.edges}


@settings(max_examples=20)
@given(seed=st.integers(0, 10_000), variable_count=st.integers(3, 7))
def test_ic_returns_the_cpdag_given_exact_covariances(seed, variable_count):
    dag = random_model(variable_count, seed=seed).graph
    found = discover(compute_covariance(dag, seed), "ic", n=10**13)
    assert get_edge_keys(found.graph) == get_edge_keys(compute_cpdag(dag))


@pytest.mark.parametrize("edges", ["ab hb hc dc", "ab hb hc dc ce", "ab bc dc", "ab hb hc dc ec bf"])
def test_pag_returns_the_true_pag_given_exact_covariances(edges):
    dag = Graph(sorted(set(edges) - {" "}), (Edge(*pair) for pair in edges.split()))
    observed = [name for name in dag.nodes if name != "h"]
    found = discover(compute_covariance(dag).loc[observed, observed], "pag", n=100_000)
    assert get_edge_keys(found.graph) == get_edge_keys(compute_pag(dag, observed))


def test_pag_finds_a_hidden_cause_of_skewed_variables():
    a, d, hidden, b, c = np.random.default_rng(0).standard_normal((5, 3000))
    found = discover(
        np.exp(pd.DataFrame({"a": a, "b": a + hidden + b, "c": d + hidden + c, "d": d}) / 2), "pag"
    )
    assert set(map(str, found.graph.edges)) == {"a o-> b", "b <-> c", "d o-> c"}
    assert "a hidden variable causes both" in str(found)


@pytest.fixture(scope="module")
def series():
    return random_autoregression(4, seed=0, contemporaneous=2).sample(150, 0).drop(columns=["trial", "step"])


def test_granger_equals_least_squares_f_tests(series):
    from scipy.stats import f

    lagged = pd.concat({lag: series.shift(lag) for lag in (1, 2)}, axis=1).dropna()
    freedom = len(lagged) - lagged.shape[1] - 1

    def compute_residual_sum(target, omitted):
        design = np.column_stack([lagged.drop(columns=omitted), np.ones(len(lagged))])
        return np.linalg.lstsq(design, series[target][2:])[1][0]

    def is_significant(target, omitted):
        ratio = compute_residual_sum(target, omitted) / compute_residual_sum(target, []) - 1
        return f.sf(ratio * freedom / len(omitted), len(omitted), freedom) < 0.2

    expected = {
        (source, target, "directed", lag)
        for lag, source in lagged.columns
        for target in series
        if is_significant(target, [(lag, source)]) and is_significant(target, [(1, source), (2, source)])
    }
    assert 4 < len(expected) < 32
    assert get_edge_keys(discover(series, "granger", max_lag=2, alpha=0.2).graph) == expected


def test_pcmci_equals_the_library_on_one_series(series):
    andrey = pytest.importorskip("andrey")
    structure = andrey.pcmciplus(series, tau_max=2).structure
    expected = {Edge(*edge, lag=lag).key for lag in range(3) for edge in structure.lag(lag).oriented_edges()}
    assert {key[3] for key in expected} >= {0, 1}
    assert get_edge_keys(discover(series, "pcmci", max_lag=2).graph) == expected


def test_gies_receives_the_targets():
    pytest.importorskip("andrey")
    table = pd.DataFrame(
        np.random.default_rng(0).standard_normal((400, 2)).cumsum(axis=1), columns=["a", "b"]
    )
    assert discover(table.assign(target=["none", "a"] * 200), "gies").graph.pairs() == [("a", "b")]
