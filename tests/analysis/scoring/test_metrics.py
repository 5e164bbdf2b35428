import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.errors import InputError
from analysis.graph import Edge, Graph, compute_cpdag
from analysis.scoring import score
from analysis.synthetic import paper_model, random_model
from tests.analysis.scoring.fixtures import MEASURED_KEY, parse_graph, parse_key


def test_an_edge_listed_both_ways_is_undirected():
    result = score(parse_graph("a -> b, b -> a, b -> c, c -> b"), parse_graph("a -> b, b -> c"))
    assert (result.shd, result.shd_equivalence) == (2, 0)
    assert result == score(parse_graph("a -- b, b -- c"), parse_graph("a -> b, b -> c"))


@given(st.integers(0, 10**6))
def test_a_key_and_its_equivalence_class_score_perfectly(seed):
    model = random_model(9, seed=seed, hidden=seed % 3)
    own = score(model, model)
    assert (own.shd, own.adjacency_recall, own.direction_precision, own.effect_error) == (0, 1, 1, 0)
    pattern = compute_cpdag(model.graph)
    if not model.graph.pairs("bidirected"):
        assert score(pattern, model).shd == len(pattern.pairs("undirected"))
        assert score(pattern, model).shd_equivalence == 0


def test_each_kind_of_error_is_listed():
    result = score(
        parse_graph("a -> c, c -> b, c -- d, a -> e"), parse_graph("a -> c, b -> c, c -> d, d -> e")
    )
    listed = {
        name: list(map(str, getattr(result, name))) for name in ("missed", "added", "reversed", "mismarked")
    }
    assert listed == {
        "missed": ["d -> e"],
        "added": ["a -> e"],
        "reversed": ["c -> b"],
        "mismarked": ["c -- d"],
    }
    assert (result.shd, result.shd_equivalence, result.adjacency_precision, result.adjacency_recall) == (
        4,
        5,
        0.75,
        0.75,
    )
    assert (result.direction_precision, result.direction_recall) == (1 / 3, 1 / 4)


@pytest.mark.parametrize(
    ("answer", "truth", "distances"),
    [
        ("a -- b", "a -> b", (1, 0)),
        ("b -> a", "a -> b", (1, 0)),
        ("c -> a, b -> c", "a -> c, b -> c", (1, 2)),
        ("a -> b, c -> b", "a -> b, b -> c", (1, 2)),
        ("b -> a, b <-> c", "a -> b, b <-> c", (1, 2)),
        ("a -> b, b -> a", "a -> b", (1, 0)),
        ("a o-> c, b o-> c", "a -> c, b -> c", (0, 0)),
        ("a <-> b", "a <-> b", (0, 0)),
        ("a -> b", "a <-> b", (1, 0)),
        ("a o-o b", "a <-> b", (1, 0)),
        ("a -> b", "a -> b, a <-> b", (0, 0)),
        ("a <-> b", "a -> b, a <-> b", (1, 0)),
        ("a -- b, a -- c, b -- c", "a <-> b, a -> c, b -> c", (3, 0)),
    ],
)
def test_distances_of_small_graphs(answer, truth, distances):
    result = score(parse_graph(answer), parse_graph(truth))
    assert (result.shd, result.shd_equivalence) == distances


def test_a_pair_that_is_weak_or_undetermined_counts_only_if_it_is_reversed():
    truth = parse_key("a -> b", "abc", negligible="ac", undetermined="bc")
    without, forward, backward = (
        score(parse_graph(text, "abc"), truth)
        for text in ("a -> b", "a -> b, a -> c, b -> c", "a -> b, c -> a")
    )
    assert without.get_metrics() == forward.get_metrics()
    assert len(forward.not_scored) == 2
    assert (backward.shd, backward.direction_precision, backward.adjacency_precision) == (1, 0.5, 1)


def test_a_feedback_pair_is_not_scored():
    truth = parse_key("a -> b", "abc", feedback="bc")
    for text in ("a -> b", "a -> b, b -> c", "a -> b, c -> b", "a -> b, b -- c"):
        result = score(parse_graph(text, "abc"), truth)
        assert (result.shd, result.shd_equivalence) == (0, 0)


@pytest.mark.parametrize("outcomes", [["shutdown_time"], MEASURED_KEY.outcomes])
def test_impossible_arrows_out_of_an_outcome_are_errors(outcomes):
    key = MEASURED_KEY.project([*MEASURED_KEY.forceable, *outcomes])
    arrows = [Edge(entry["to"], entry["from"]) for entry in key.negligible if entry["to"] == "shutdown_time"]
    result = score(Graph(key.order, [*key.graph.edges, *arrows]), key)
    assert result.shd == len(arrows) > 2
    assert result.shd_equivalence >= len(arrows)


def test_an_edge_into_one_of_several_outcomes_is_scored_as_ancestry():
    truth = parse_key("a -> y, a -> z", "abyz", undetermined="yz", forceable="ab")
    through = score(parse_graph("a -> y, y -> z", "abyz"), truth)
    assert (through.shd, through.ancestor_recall, through.ancestor_precision) == (0, 1, 1)
    wrong = score(parse_graph("a -> y, b -> y", "abyz"), truth)
    assert (wrong.ancestors_missed, wrong.ancestors_added) == ([Edge("a", "z")], [Edge("b", "y")])
    alone = score(parse_graph("b -> y", "aby"), truth)
    assert (alone.shd, alone.ancestor_recall) == (2, None)


def test_effect_error_is_estimated_from_the_table_and_grows_with_a_missed_edge():
    model = paper_model()
    table = model.sample(20_000)
    assert score(model.graph, model, table).effect_error < 0.01
    without = Graph(model.columns, [e for e in model.graph.edges if e.target != "fireline_built"])
    assert score(without, model, table).effect_error > 0.05


def test_names_are_matched_and_an_unknown_one_is_refused():
    assert score(parse_graph("A -> B"), parse_graph("a -> b")).shd == 0
    with pytest.raises(InputError, match=r"unknown variable 'q'\. Expected names among 'a', 'b'"):
        score(parse_graph("a -> q"), parse_graph("a -> b"))


def test_joining_every_pair_does_not_reveal_the_effects():
    model = random_model(8, seed=2)
    table = model.sample(2000)
    complete = [(a, b) for a in model.columns for b in model.columns if a != b]
    assert (
        score(complete, model, table).effect_error
        > 2 * score(compute_cpdag(model.graph), model, table).effect_error
    )


def test_effects_are_estimated_despite_missing_cells_and_categories():
    model = paper_model()
    table = model.sample(20_000)
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.3)
    table["first_plan"] = pd.cut(table["first_plan"], 12, labels=list("lkjihgfedcba"))
    assert score(model.graph, model, table).effect_error < 0.02


def test_an_undirected_edge_does_not_change_the_adjustment_sets_of_another_component():
    pytest.importorskip("gadjid")
    truth = parse_graph("a -> b, b -> c, d -> e")
    first, second = (
        score(parse_graph(text), truth) for text in ("a -> b, b -> c, d -- e", "c -> b, b -> a, d -> e")
    )
    assert (first.adjustment_distance, second.adjustment_distance) == (0.1, 0.3)


def test_only_an_explicit_list_hides_variables():
    truth = [("a", "b"), ("b", "c"), ("c", "d")]
    assert score([("a", "b")], truth).shd == 2
    assert score([], truth).shd == 3
    for result in (score([("a", "b")], truth, variables=["a", "b"]), score(parse_graph("a -> b"), truth)):
        assert (result.shd, result.hidden) == (0, ["c", "d"])


def test_the_rows_of_a_matrix_are_named_by_the_table_or_the_variables_and_never_by_the_key():
    matrix, truth = np.eye(3, k=1), [("c", "b"), ("b", "a")]
    table = pd.DataFrame(np.eye(3), columns=["c", "b", "a"])
    assert score(matrix, truth, table).shd == score(matrix, truth, variables=table.columns).shd == 0
    with pytest.raises(InputError, match="without variable names"):
        score(matrix, truth)
    with pytest.raises(InputError, match="different orders"):
        score(matrix, truth, table, variables=["a", "b", "c"])


def test_the_diagram_has_every_error_and_the_json_is_serializable():
    result = score(
        parse_graph("a -> c, c -> b, c -- d, a -> e"), parse_graph("a -> c, b -> c, c -> d, d -> e")
    )
    svg = result.to_svg()
    titles = {title.text for title in ElementTree.fromstring(svg).findall(".//{*}title")}
    assert {"d -> e: missed", "a -> e: added", "c -> b: reversed", "c -- d: mismarked"} <= titles
    assert svg in result._repr_html_()
    assert json.loads(result.to_json())["missed"] == [{"from": "d", "to": "e", "kind": "directed"}]
