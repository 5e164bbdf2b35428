from itertools import combinations, permutations, product

import networkx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.errors import InputError
from analysis.graph import (
    Edge,
    Graph,
    compute_cpdag,
    compute_mag,
    compute_pag,
    find_consistent_dag,
    find_cycle,
    to_graph,
)


def build_graph(nodes, arcs, kind="directed"):
    return Graph(nodes, [Edge(a, b, kind) for a, b in arcs])


def find_v_structures(arcs):
    adjacent = set(map(frozenset, arcs))
    return {
        (frozenset((a, b)), c)
        for (a, c), (b, d) in combinations(arcs, 2)
        if c == d and {a, b} not in adjacent
    }


def list_equivalent_dags(nodes, arcs):
    """Every DAG with the same skeleton and colliders, by trying every order of the nodes."""
    dags = {frozenset(tuple(sorted(arc, key=order.index)) for arc in arcs) for order in permutations(nodes)}
    return [dag for dag in dags if find_v_structures(dag) == find_v_structures(arcs)]


@settings(max_examples=120)
@given(st.randoms(use_true_random=True))
def test_an_edge_is_directed_only_if_all_members_that_satisfy_the_knowledge_agree(random):
    nodes = random.sample("abcde", 5)
    arcs = [pair for pair in combinations(nodes, 2) if random.random() < 0.7]
    required = [arc for arc in arcs if random.random() < 0.12]
    forbidden = [(b, a) for a, b in combinations(nodes, 2) if random.random() < 0.1]
    allowed = [
        dag for dag in list_equivalent_dags(nodes, arcs) if dag >= set(required) and not dag & set(forbidden)
    ]
    targets = [set(random.sample(nodes, random.randint(1, 2))) for _ in range(random.randint(0, 1))]
    for target in targets:
        skeleton = {frozenset(arc) for arc in arcs if arc[1] not in target}
        allowed = [dag for dag in allowed if {frozenset(a) for a in dag if a[1] not in target} == skeleton]

    found = compute_cpdag(build_graph(sorted(nodes), arcs), required, forbidden, targets)

    assert set(found.pairs()) == frozenset.intersection(*allowed)
    assert len(found.edges) == len(arcs)
    assert set(find_consistent_dag(found).pairs()) in allowed


def test_a_chordless_cycle_has_no_dag():
    with pytest.raises(InputError, match="no DAG"):
        find_consistent_dag(build_graph("abcd", ["ab", "bc", "cd", "da"], "undirected"))


@given(st.sets(st.tuples(st.sampled_from("abcde"), st.sampled_from("abcde")), max_size=6))
def test_a_cycle_is_found_when_there_is_one(arcs):
    graph = build_graph("abcde", sorted(arcs))
    cycle = find_cycle(graph)
    assert (cycle is None) == networkx.is_directed_acyclic_graph(graph.to_networkx())
    if cycle:
        assert cycle[0] == cycle[-1]
        assert set(networkx.utils.pairwise(cycle)) <= arcs
        with pytest.raises(InputError, match="cycle"):
            compute_cpdag(graph)


def test_a_lagged_parent_orients_a_contemporaneous_edge():
    edges = [Edge("a", "b", lag=0), Edge("c", "d", lag=0), Edge("b", "b", lag=1)]
    cpdag = compute_cpdag(Graph("abcd", edges))
    assert cpdag.edges == (edges[0], Edge("c", "d", "undirected", lag=0), edges[2])
    assert find_consistent_dag(cpdag).edges == tuple(edges)


def to_latent_dag(graph):
    dag = networkx.DiGraph(graph.pairs())
    dag.add_nodes_from(graph.nodes)
    dag.add_edges_from((pair, name) for pair in graph.pairs("bidirected") for name in pair)
    return dag


def list_separations(graph, observed):
    dag = to_latent_dag(graph)
    for first, second in combinations(observed, 2):
        others = [name for name in observed if name not in (first, second)]
        for size in range(len(others) + 1):
            for given_names in combinations(others, size):
                yield networkx.is_d_separator(dag, first, second, set(given_names))


def draw_mixed_graph(random, nodes, directed_rate, bidirected_rate):
    order = random.sample(nodes, len(nodes))
    rates = {"directed": directed_rate, "bidirected": bidirected_rate}
    edges = [
        Edge(*pair, kind)
        for pair in combinations(order, 2)
        for kind in rates
        if random.random() < rates[kind]
    ]
    return Graph(nodes, edges)


def list_marks(graph):
    """Return `(node, neighbor, mark at node)` for each mark that is not a circle."""
    ends = {"directed": "->", "bidirected": ">>", "partly_directed": "o>", "unoriented": "oo"}
    return {
        mark
        for e in graph.edges
        for mark in ((e.source, e.target, ends[e.kind][0]), (e.target, e.source, ends[e.kind][1]))
        if mark[2] != "o"
    }


def is_ancestral(graph):
    closure = networkx.transitive_closure(networkx.DiGraph(graph.pairs()))
    return not any(closure.has_edge(e.target, e.source) for e in graph.edges) and not any(
        closure.has_edge(*pair) for pair in graph.pairs("bidirected")
    )


@given(st.randoms(use_true_random=True))
def test_the_mag_is_ancestral_and_maximal_and_has_the_same_separations(random):
    graph = draw_mixed_graph(random, "abcdefg", 0.3, 0.15)
    mag = compute_mag(graph, "abcde")
    separations = list(list_separations(graph, "abcde"))
    assert is_ancestral(mag)
    assert list(list_separations(mag, "abcde")) == separations
    assert len(mag.edges) == sum(not any(separations[start : start + 8]) for start in range(0, 80, 8))


@settings(max_examples=8)
@given(st.randoms(use_true_random=True))
def test_the_pag_has_the_marks_that_all_equivalent_mags_share(random):
    mag = compute_mag(draw_mixed_graph(random, "abcd", 0.4, 0.3))
    expected = list(list_separations(mag, "abcd"))
    options = [(Edge(a, b), Edge(b, a), Edge(a, b, "bidirected")) for a, b, _ in (e.key for e in mag.edges)]
    equivalent = [
        candidate
        for candidate in (Graph("abcd", edges) for edges in product(*options))
        if is_ancestral(candidate)
        and all(a == b for a, b in zip(list_separations(candidate, "abcd"), expected, strict=True))
    ]
    assert list_marks(compute_pag(mag)) == set.intersection(*map(list_marks, equivalent))


@pytest.mark.parametrize(
    ("arcs", "bidirected", "expected"),
    [
        (["da", "ac", "bc"], ["ab"], Edge("b", "c")),
        (["da", "ac"], ["ab", "bc"], Edge("b", "c", "bidirected")),
        (["ab", "ad", "bc", "dc"], [], Edge("b", "c")),
        (["ab", "ad", "bc", "dc", "ac"], [], Edge("a", "c", "partly_directed")),
        (["ab", "ac", "ad", "af", "cb", "cf", "ae", "be", "fe"], [], Edge("a", "e")),
    ],
    ids=["R4 tail", "R4 collider", "R9", "R3", "R10"],
)
def test_each_orientation_rule(arcs, bidirected, expected):
    edges = [Edge(*arc) for arc in arcs] + [Edge(*pair, "bidirected") for pair in bidirected]
    assert expected in compute_pag(Graph("abcdef", edges)).edges


@settings(max_examples=3)
@given(st.randoms(use_true_random=True))
def test_the_pag_has_the_skeleton_and_every_mark_that_causal_learn_finds(random):
    pytest.importorskip("causallearn")
    from causallearn.graph.Dag import Dag
    from causallearn.graph.GraphNode import GraphNode
    from causallearn.utils.DAG2PAG import dag2pag

    graph = draw_mixed_graph(random, "abcdefgh", 0.35, 0)
    nodes = {name: GraphNode(name) for name in graph.nodes}
    dag = Dag(list(nodes.values()))
    for source, target in graph.pairs():
        dag.add_directed_edge(nodes[source], nodes[target])
    expected = to_graph(dag2pag(dag, [nodes["g"], nodes["h"]]))
    pag = compute_pag(graph, "abcdef")
    assert {frozenset(edge.key[:2]) for edge in pag.edges} == {frozenset(e.key[:2]) for e in expected.edges}
    # causal-learn 0.1.4.8 misses some applications of R3 and later rules, so it can find fewer marks.
    assert list_marks(pag) >= list_marks(expected)


@settings(max_examples=15)
@given(st.randoms(use_true_random=True))
def test_the_pag_equals_that_of_andrey(random):
    pytest.importorskip("andrey")
    from andrey.core import GraphStructure
    from andrey.data.latent import marginal

    graph = draw_mixed_graph(random, "abcdefghijkl", 0.3, 0)
    matrix, is_latent = graph.to_matrix(), np.arange(12) >= 9
    dag = GraphStructure.from_numpy(matrix + 2 * matrix.T, kind="dag", node_types=is_latent.astype(int))
    expected = to_graph(marginal(dag, "pag"), "abcdefghi")
    assert {edge.key for edge in compute_pag(graph, "abcdefghi").edges} == {e.key for e in expected.edges}


def test_one_required_edge_directs_a_chain_at_the_node_limit():
    chain = to_graph([(f"v{index}", f"v{index + 1}") for index in range(9999)])
    assert compute_cpdag(chain, required=[("v0", "v1")]) == chain
    with pytest.raises(InputError, match="at most 2,000 nodes, got 10,000"):
        compute_pag(chain)
