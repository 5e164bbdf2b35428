"""The four properties of docs/scores.md, on synthetic keys and on a measured one."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.graph import (
    Edge,
    Graph,
    compute_cpdag,
    compute_mag,
    compute_pag,
    find_consistent_dag,
    find_cycle,
)
from analysis.scoring import AnswerKey, build_oracle_answer, score, to_answer_key
from analysis.scoring.answer_key import EFFECT_LISTS, PAIR_LISTS
from analysis.synthetic import random_model
from tests.analysis.scoring.fixtures import MEASURED_KEY, draw_key


def draw_measured_key(random):
    """Project the measured key onto one or several outcomes, with some causes hidden."""
    outcomes = random.sample(MEASURED_KEY.outcomes, random.choice([1, 1, 3]))
    return MEASURED_KEY.project(random.sample(MEASURED_KEY.forceable, random.choice([15, 12])) + outcomes)


KEY_SOURCES = {
    "dag": lambda random: to_answer_key(random_model(8, seed=random.randrange(10**6))),
    "hidden": lambda random: to_answer_key(random_model(8, seed=random.randrange(10**6), hidden=3)),
    "all verdicts": draw_key,
    "measured": draw_measured_key,
}


def parametrize_over_keys(test):
    test = settings(max_examples=8)(given(random=st.randoms(use_true_random=True))(test))
    return pytest.mark.parametrize("draw", KEY_SOURCES.values(), ids=KEY_SOURCES.keys())(test)


def shuffle_items(random, items):
    return random.sample(list(items), len(items))


def draw_dag(random, nodes, rate=0.25):
    pairs = combinations(shuffle_items(random, nodes), 2)
    return Graph(nodes, [Edge(*pair) for pair in pairs if random.random() < rate])


def draw_table(random, key):
    rng = np.random.default_rng(random.randrange(10**6))
    return pd.DataFrame(rng.normal(size=(60, len(key.order))).cumsum(axis=1), columns=list(key.order))


def list_true_graphs(key):
    """Return the scored graph, and the structure with each feedback pair as one edge and as none."""
    feedback = {(entry["from"], entry["to"], "directed") for entry in key.feedback}
    reverse = {(target, source, kind) for source, target, kind in feedback}
    structures = [
        Graph(key.order, [edge for edge in key.structure.edges if edge.key not in dropped])
        for dropped in (reverse, reverse | feedback)
    ]
    return list(dict.fromkeys([key.graph, *structures]))


def draw_equivalent_mag(random, mag):
    """Change marks at random, keeping each change that leaves a MAG with the same PAG."""
    pag = compute_pag(mag)
    open_pairs = [{e.source, e.target} for e in pag.edges if e.kind in ("unoriented", "partly_directed")]
    for pair in shuffle_items(random, open_pairs)[:4]:
        changed = Edge(*shuffle_items(random, sorted(pair)), random.choice(["directed", "bidirected"]))
        candidate = Graph(mag.nodes, [changed if {e.source, e.target} == pair else e for e in mag.edges])
        if not find_cycle(candidate) and compute_pag(candidate) == pag:
            mag = compute_mag(candidate)
    return mag


@parametrize_over_keys
def test_no_score_depends_on_the_order_of_the_key_the_answer_or_the_columns(draw, random):
    key = draw(random)
    table = draw_table(random, key)
    kinds = ["directed"] * 4 + ["undirected", "undirected", "bidirected", "partly_directed"]
    answer = Graph(
        key.order, [replace(e, kind=random.choice(kinds)) for e in draw_dag(random, key.order).edges]
    )
    names = ("order", "forceable", "edges", *PAIR_LISTS, *EFFECT_LISTS)
    shuffled_key = replace(key, **{name: shuffle_items(random, getattr(key, name)) for name in names})
    edges = [Edge(e.target, e.source, e.kind) if e.symmetric else e for e in answer.edges]
    shuffled_answer = Graph(shuffle_items(random, key.order), shuffle_items(random, edges))

    expected = score(answer, key, table)
    result = score(shuffled_answer, shuffled_key, table[shuffle_items(random, key.order)])

    assert expected.effect_error is not None
    assert replace(result, variables=expected.variables) == expected


@parametrize_over_keys
def test_every_oracle_scores_zero(draw, random):
    key = draw(random)
    for answer in (build_oracle_answer(key), key.structure):
        result = score(answer, key)
        assert (result.shd, result.shd_equivalence) == (0, 0)
        assert (result.adjacency_precision, result.adjacency_recall) == (1, 1)
    for graph in list_true_graphs(key):
        cpdag, mag = compute_cpdag(graph), compute_mag(graph)
        answers = {"graph": graph, "CPDAG": cpdag, "MAG": mag, "PAG": compute_pag(graph)}
        if graph.pairs("bidirected"):
            answers["equivalent"] = draw_equivalent_mag(random, mag)
        else:
            answers["equivalent"] = find_consistent_dag(Graph(shuffle_items(random, key.order), cpdag.edges))
        for name, answer in answers.items():
            assert score(answer, key).equivalence_errors == [], name


@parametrize_over_keys
def test_an_arrow_against_a_known_direction_is_an_error(draw, random):
    key = draw(random)
    graphs = list_true_graphs(key)
    classes = [(compute_pag(graph), compute_mag(graph)) for graph in graphs]
    two_way = {pair for pair in key.structure.pairs() if pair[::-1] in key.structure.pairs()}
    for source, target in shuffle_items(random, sorted(set(key.structure.pairs()) - two_way))[:4]:
        for graph in (key.graph, key.structure):
            others = [edge for edge in graph.edges if {edge.source, edge.target} != {source, target}]
            result = score(Graph(key.order, [*others, Edge(target, source)]), key)
            assert (result.shd, result.reversed) == (1, [Edge(target, source)])
            is_fixed = [
                (source, target) in pag.pairs() + pag.pairs("partly_directed")
                for pag, mag in classes
                if {source, target} in [{edge.source, edge.target} for edge in mag.edges]
            ]
            # What a class with a feedback pair fixes depends on the direction that the pair is given.
            assert result.shd_equivalence > 0 or not all(is_fixed) or key.feedback


@parametrize_over_keys
def test_a_variable_that_an_edge_list_omits_has_no_edges(draw, random):
    key = draw(random)
    pairs = shuffle_items(random, key.graph.pairs())[:2]
    result = score(pairs, key)
    assert result == score(Graph(key.order, [Edge(*pair) for pair in pairs]), key)
    assert result.hidden == []


@parametrize_over_keys
def test_undirecting_an_edge_changes_no_score_through_unrelated_edges(draw, random):
    """Beside any answer, undirecting the edge of a separate component costs what it costs on its own."""
    key = draw(random)
    entry = {"from": "p", "to": "q"}
    key = replace(
        key,
        order=[*key.order, "p", "q"],
        forceable=[*key.forceable, "p", "q"],
        edges=[*key.edges, entry],
        total_effects=[*key.total_effects, entry | {"standardised": 0.5}],
    )
    table = draw_table(random, key)
    changes = []
    for edges in ((), draw_dag(random, key.order[:-2]).edges, key.graph.edges[:-1]):
        directed, undirected = (
            score(Graph(key.order, [*edges, Edge("p", "q", kind)]), key, table)
            for kind in ("directed", "undirected")
        )
        assert undirected.equivalence_errors == directed.equivalence_errors
        names = ("shd", "adjacency_recall", "direction_recall", "adjustment_distance", "effect_error")
        changes.append([(getattr(undirected, name) or 0) - (getattr(directed, name) or 0) for name in names])
    assert changes[0][0] == 1
    assert np.array(changes) == pytest.approx(np.array([changes[0]] * 3), abs=1e-9)


@parametrize_over_keys
def test_undirecting_an_edge_changes_the_verdict_of_no_other_edge(draw, random):
    key = draw(random)
    changed, *others = shuffle_items(random, draw_dag(random, key.order, 0.5).edges)
    results = [
        score(Graph(key.order, [*others, replace(changed, kind=kind)]), key)
        for kind in ("directed", "undirected")
    ]
    for name in ("correct", "missed", "added", "reversed", "not_scored"):
        before, after = (set(getattr(result, name)) & set(others) for result in results)
        assert before == after


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_on_dags_the_distances_are_those_of_gadjid(random):
    gadjid = pytest.importorskip("gadjid")

    def encode_graph(graph):
        return (graph.to_matrix() + 2 * graph.to_matrix("undirected")).astype(np.int8)

    dags = [draw_dag(random, "abcdefgh", 0.4) for _ in range(2)]
    cpdags = [compute_cpdag(dag) for dag in dags]
    truth, answer = (random.choice(forms) for forms in zip(dags, cpdags, strict=True))
    result = score(answer, AnswerKey.from_graph(truth))
    matrices = encode_graph(truth), encode_graph(answer)
    assert result.shd == gadjid.shd(*matrices)[1]
    assert result.shd_equivalence == gadjid.shd(*map(encode_graph, cpdags))[1]
    assert (
        result.adjustment_distance == gadjid.ancestor_aid(*matrices, edge_direction="from row to column")[0]
    )
    assert score(compute_pag(dags[1]), truth).shd_equivalence == result.shd_equivalence


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_with_hidden_causes_only_an_equivalent_mag_scores_zero(random):
    model = random_model(6, seed=random.randrange(10**6), edges=5, hidden=2)
    changed, *others = shuffle_items(random, compute_mag(model.graph).edges)
    ends = shuffle_items(random, [changed.source, changed.target])
    answer = Graph(model.columns, [*others, Edge(*ends, random.choice(["directed", "bidirected"]))])
    if not find_cycle(answer):
        assert (score(answer, model).shd_equivalence == 0) == (
            compute_pag(answer) == compute_pag(model.graph)
        )
