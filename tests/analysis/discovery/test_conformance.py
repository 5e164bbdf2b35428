"""The contract of every algorithm. A new entry in ALGORITHMS is tested here automatically."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis import InputError, discover, fit
from analysis.discovery import ALGORITHMS
from analysis.graph import Graph
from analysis.synthetic import random_model

STATIC = [name for name, algorithm in ALGORITHMS.items() if not algorithm.needs_lags]
BUILT_IN = [name for name in STATIC if ALGORITHMS[name].library is None]
TRUE_EDGES = {("a", "m"), ("b", "m"), ("m", "y")}


@pytest.fixture(params=STATIC)
def name(request):
    if not ALGORITHMS[request.param].installed:
        pytest.skip("needs the extra `algorithms`")
    return request.param


@pytest.fixture
def table():
    a, b, m, y = np.random.default_rng(1).uniform(-1, 1, (4, 1500))
    return pd.DataFrame({"y": 1.5 * (a - b + m) + 2 * y, "a": 1000 * a, "m": a - b + m, "b": b + 50})


def run_algorithm(table, name, dependent="y", **keywords):
    return discover(
        table, name, dependent=dependent if ALGORITHMS[name].needs_dependent else None, **keywords
    )


def test_algorithm_recovers_collider_and_prints_nothing(name, table, capfd):
    table["unrelated"] = np.random.default_rng(2).random(len(table))
    before = table.copy()
    # A greedy search may end in a local optimum from one start, as causal-learn's BOSS does here.
    graphs = [run_algorithm(table, name, seed=seed).graph for seed in range(4)]
    graph = min(graphs, key=lambda found: len(found.edges))
    assert graph.nodes == tuple(table.columns)
    assert len(graph.edges) == 3
    arrowheads = graph.pairs() + graph.pairs("partly_directed") + graph.pairs("bidirected")
    assert set(arrowheads) == TRUE_EDGES
    assert capfd.readouterr().out == ""
    assert table.equals(before)


def test_algorithm_preserves_global_random_state(name, table):
    # Some libraries draw a number as they load.
    run_algorithm(table, name)
    state = random.getstate(), np.random.get_state()[1].tolist()
    run_algorithm(table, name)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == state


def test_two_columns_are_adjacent_only_if_dependent(name, table):
    assert len(run_algorithm(table[["m", "y"]], name).graph.edges) == 1
    # PA's only test of an arrow holds a third variable constant.
    assert name == "pa" or not run_algorithm(table[["a", "b"]], name, dependent="b").graph.edges


def test_result_exports_escape_special_names(name, table):
    names = {"y": "<b>x</b>", "a": 'a"b', "m": "$x_1 größe", "b": "=1+1"}
    table = table.rename(columns=names)
    found = run_algorithm(table, name, dependent=names["y"])
    document = json.loads(found.to_json())
    assert Graph.from_dict(document) == found.graph
    assert (document["algorithm"], document["n"]) == (name, 1500)
    assert len(found.to_frame()) == found.to_networkx().to_undirected().number_of_edges() >= 3
    assert all(text in str(found) for text in names.values())
    assert '"a\\"b"' in found.to_dot()
    assert "<b>" not in found._repr_html_()
    assert set(found.graph.pairs()) <= set(fit(found.to_lavaan(), table).graph.pairs())


# Each claim contradicts the data, so that ignoring it shows.
@pytest.mark.parametrize(
    ("kind", "claim", "present", "absent"),
    [
        ("dependent", "m", [], [("m", "y"), ("m", "a"), ("m", "b")]),
        ("independent", ["m"], [], [("a", "m"), ("b", "m"), ("y", "m")]),
        ("tiers", [["m"], ["a", "b"]], [], [("a", "m"), ("b", "m")]),
        ("required", [("a", "y"), ("m", "b")], [("a", "y"), ("m", "b")], []),
        ("forbidden", [("a", "m"), ("m", "a"), ("b", "m")], [], [("a", "m"), ("m", "a"), ("b", "m")]),
    ],
)
def test_knowledge_is_satisfied_or_rejected(name, table, kind, claim, present, absent):
    keywords = {"dependent": "y" if ALGORITHMS[name].needs_dependent else None, kind: claim}
    if kind not in ALGORITHMS[name].supported_knowledge:
        with pytest.raises(InputError, match=f"{name} does not support this knowledge: {kind}.*exact"):
            discover(table, name, **keywords)
        return
    graph = discover(table, name, **keywords).graph
    either_way = graph.pairs("undirected") + [pair[::-1] for pair in graph.pairs("undirected")]
    assert graph.edges
    assert set(present) <= set(graph.pairs())
    assert not set(absent) & set(graph.pairs() + either_way)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda t: t.assign(bad=7), "'bad' is constant"),
        (lambda t: t.assign(bad=-3 * t["m"]), "'m' and 'bad' are duplicates"),
        (lambda t: t.assign(bad=t["a"] + 500 * t["b"]), "'a', 'b', 'bad' are collinear"),
        (lambda t: t.assign(bad=np.nan), "'bad' is empty"),
        (lambda t: t.assign(bad="north"), "'bad' is constant"),
        (lambda t: t.assign(m=t["m"].astype(str).mask(t.index == 4, "broken")), "'m'.*'broken'"),
        (lambda t: t.assign(m=t["m"].mask(t.index == 4, np.inf)), "'m' is infinite"),
        (lambda t: t.head(4), "'y', 'a', 'm', 'b'.* need at least 5"),
    ],
)
def test_unusable_column_is_named_in_error(name, table, corrupt, message):
    with pytest.raises(InputError, match=message):
        run_algorithm(corrupt(table), name)


def test_algorithm_accepts_text_columns_and_missing_cells(name, table):
    rng = np.random.default_rng(3)
    table["kind"] = rng.choice(["north", "east", "south"], len(table))
    table["size"] = table["kind"].map({"east": 0, "north": 3, "south": 1}) + rng.standard_normal(len(table))
    found = run_algorithm(
        table[["kind", "size", "b"]].mask(rng.random((1500, 3)) < 0.05), name, dependent="size"
    )
    assert found.n >= 1498
    assert found.categorical == ("kind",)
    assert found.to_networkx().to_undirected().has_edge("kind", "size")


def test_minimum_row_count_gives_a_graph(name, table):
    assert run_algorithm(table.head(5), name).n == 5


def test_variable_limit_is_enforced(name):
    limit = ALGORITHMS[name].max_variables
    wide = pd.DataFrame(np.random.default_rng(0).random((9, limit + 1))).rename(columns={0: "y"})
    with pytest.raises(InputError, match=f"{name} takes at most {limit} variables, got {limit + 1}"):
        run_algorithm(wide, name)


@pytest.mark.parametrize("algorithm", BUILT_IN)
@settings(max_examples=6)
@given(seed=st.integers(0, 10_000), variable_count=st.integers(2, 9), with_cause=st.booleans())
def test_renaming_reordering_and_rescaling_change_nothing(algorithm, seed, variable_count, with_cause):
    rng = np.random.default_rng(seed)
    variable_count *= 4 if algorithm == "order" else 1
    table = random_model(variable_count, seed=seed).sample(60, seed)
    alias = dict(
        zip(table.columns, (f"v{number}" for number in rng.permutation(variable_count)), strict=True)
    )
    scales = 10.0 ** rng.integers(-6, 7, variable_count) * rng.choice([-1, 1], variable_count)
    transformed = ((table + 3) * scales).iloc[:, rng.permutation(variable_count)].rename(columns=alias)
    # A truncated search is the most sensitive to tie-breaking.
    options = {"order": {"restarts": 1}, "pa": {"budget": 300}}.get(algorithm, {})

    def summarize_search(rows, spelling):
        causes = [spelling["x2"]] * (with_cause and algorithm != "pag")
        found = run_algorithm(rows, algorithm, dependent=spelling["x1"], independent=causes, **options)
        original = {new: old for old, new in spelling.items()}
        return {
            (
                rank,
                edge.kind,
                *(sorted if edge.symmetric else list)([original[edge.source], original[edge.target]]),
            ): abs(edge.weight or 0)
            for rank, graph in enumerate([found.graph, *(model.graph for model in found.models)])
            for edge in graph.edges
        } | {key: value for key, value in found.details.items() if not isinstance(value, str)}

    assert summarize_search(transformed, alias) == pytest.approx(
        summarize_search(table, {name: name for name in table})
    )


@pytest.mark.parametrize(
    "algorithm", [name for name, entry in ALGORITHMS.items() if entry.supported_knowledge and entry.installed]
)
@settings(max_examples=8)
@given(seed=st.integers(0, 10_000))
def test_no_edge_violates_roles_or_tiers(algorithm, seed):
    table = random_model(6, seed=seed).sample(150, seed)
    graph = discover(table, algorithm, dependent="x6", independent=["x1"], tiers=[["x2"], ["x3", "x4"]]).graph
    lines = graph.pairs("undirected")
    for source, target in graph.pairs() + lines + [pair[::-1] for pair in lines]:
        assert source != "x6"
        assert target != "x1"
        assert (source, target) not in [("x3", "x2"), ("x4", "x2")]
