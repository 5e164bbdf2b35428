import networkx
import numpy as np
import pandas as pd
import pytest

from analysis.errors import InputError
from analysis.graph import Edge, Graph, to_graph

COLUMNS = ["x", "z", "y"]
PAIRS = [("x", "z"), ("y", "z")]
MATRIX = np.array([[0, 1, 0], [0, 0, 0], [0, 1, 0]])
FRAME = pd.DataFrame(MATRIX, COLUMNS, COLUMNS)
COLLIDER_PAG = {("x", "z", "partly_directed"), ("y", "z", "partly_directed")}


def get_edge_keys(graph):
    return {edge.key for edge in graph.edges}


@pytest.mark.parametrize(
    "answer",
    [
        PAIRS,
        set(PAIRS),
        np.array(PAIRS),
        [("X", "z", 0.5), ("y", "z", -1), ("x", "y", 0)],
        [(0, 1), (2, 1)],
        np.argwhere(MATRIX),
        [Edge(*pair) for pair in PAIRS],
        {"edges": [{"from": a, "to": b} for a, b in PAIRS]},
        Graph(COLUMNS, [Edge("x", "z"), Edge("y", "z"), Edge("x", "y", weight=0)]),
        pd.DataFrame(PAIRS, columns=["Source", "Target"]).assign(weight=[np.nan, 2]),
        MATRIX,
        MATRIX.tolist(),
        MATRIX.astype(bool),
        MATRIX * -1,
        MATRIX.T - MATRIX,
        FRAME.iloc[::-1],
        FRAME.reset_index(),
        FRAME.reset_index(drop=True),
        pd.DataFrame(MATRIX),
        networkx.DiGraph(PAIRS),
        networkx.DiGraph(PAIRS).edges,
        networkx.DiGraph(MATRIX),
        MATRIX * 2 + MATRIX.T * 3,
    ],
    ids=lambda answer: type(answer).__name__,
)
def test_every_form_of_answer_gives_the_same_graph(answer):
    graph = to_graph(answer, COLUMNS)
    assert graph.nodes == tuple(COLUMNS)
    assert get_edge_keys(graph) == {(*pair, "directed") for pair in PAIRS}


@pytest.mark.parametrize(
    "answer",
    [
        [("a", "b"), ("b", "a")],
        networkx.Graph([("a", "b")]),
        [[0, 1], [1, 0]],
        [[0, 2], [0, 0]],
        [[0, 2], [2, 0]],
        [[0, -1], [-1, 0]],
    ],
)
def test_each_convention_for_an_undirected_edge(answer):
    assert get_edge_keys(to_graph(answer, "ab")) == {("a", "b", "undirected")}


def test_a_node_list_is_explicit_only_if_it_can_name_a_variable_without_edges():
    network = networkx.DiGraph(PAIRS)
    assert not any(
        to_graph(answer).has_explicit_nodes for answer in (PAIRS, network, to_graph(PAIRS).to_dict())
    )
    network.add_node("w")
    assert all(to_graph(answer).has_explicit_nodes for answer in (FRAME, network, to_graph(PAIRS, COLUMNS)))


def test_the_results_of_causal_learn():
    pytest.importorskip("causallearn")
    from causallearn.search.ConstraintBased.FCI import fci
    from causallearn.search.ConstraintBased.PC import pc

    values = np.random.default_rng(0).normal(size=(500, 3))
    values[:, 1] += values[:, 0] + values[:, 2]
    result = fci(values, show_progress=False)
    for answer in (result, result[0], result[0].graph, {"G": result[0]}):
        assert get_edge_keys(to_graph(answer, COLUMNS)) == COLLIDER_PAG
    cpdag = pc(values, show_progress=False)
    for answer in (cpdag, cpdag.G.graph, cpdag.G.graph == -1):
        assert sorted(to_graph(answer, COLUMNS).pairs()) == PAIRS


def test_a_lagged_array_of_tigramite():
    array = np.array([[["", "-->"], ["-->", ""]], [["<--", "-->"], ["", ""]]])
    expected = {("a", "a", "directed", 1), ("a", "b", "directed", 0), ("b", "a", "directed", 1)}
    assert get_edge_keys(to_graph({"graph": array}, "ab")) == expected
    assert get_edge_keys(to_graph(array == "-->", "ab")) == expected


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "expected .* pairs.* got None"),
        (3.5, "got 3.5"),
        ([("x", "w")], "unknown variable 'w'. Expected names among 'x', 'z', 'y'"),
        ([("x", np.nan)], "edge 1: a node name .* got nan"),
        ([("x", "z", np.nan)], "weight must be a finite number, got nan"),
        (np.where(MATRIX, np.nan, 0), "finite numbers.* got nan in row 'x', column 'z'"),
        (np.zeros((4, 4)), "must be 3 × 3.* got 4 × 4"),
        (["x", "z"], "edge 1: .* got 'x'"),
        (FRAME.iloc[:2], "got 2 rows"),
    ],
)
def test_an_invalid_answer_is_refused_with_the_received_and_the_expected_value(answer, message):
    with pytest.raises(InputError, match=message):
        to_graph(answer, COLUMNS)
