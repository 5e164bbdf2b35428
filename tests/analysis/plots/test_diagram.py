import math
import re
from itertools import combinations, product
from random import Random
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.base import GraphResult
from analysis.errors import InputError
from analysis.graph import ARROWS, Edge, Graph
from analysis.plots import path_diagram
from tests.hostile_names import HOSTILE_NAMES

NAMES = [
    *HOSTILE_NAMES,
    "W" * 30,
    *(f"v{i}" + "_name" * (i % 4) for i in range(14)),
]
RANDOMS = st.randoms(use_true_random=True)


def build_random_graph(random, names):
    """Return a graph with every edge kind, cycles, self-loops and parallel edges."""
    kinds = [*ARROWS, *["directed"] * 6]
    edges = [
        Edge(*random.choices(names, k=2), random.choice(kinds), random.uniform(-1, 1))
        for _ in range(random.randint(0, 3 * len(names)))
    ]
    return Graph(names, edges)


class ParsedDiagram:
    """The node boxes, label boxes and edge paths of an SVG diagram."""

    def __init__(self, markup):
        self.root = ElementTree.fromstring(markup)
        groups = [(group.findtext("{*}title"), group) for group in self.root.findall("{*}g[{*}title]")]
        self.nodes = {title: self.parse_box(g[1]) for title, g in groups if g[1].tag.endswith("rect")}
        self.edges = [(title, g) for title, g in groups if g[1].tag.endswith("path")]
        self.frame, *self.labels = map(self.parse_box, self.root.findall("{*}rect"))

    @staticmethod
    def parse_box(rectangle):
        x, y, width, height = (float(rectangle.get(name)) for name in ("x", "y", "width", "height"))
        return x, y, x + width, y + height

    def list_entered_nodes(self):
        return [
            name
            for points, (name, box) in product(self.sample_curves(), self.nodes.items())
            if ((points > np.add(box[:2], 0.5)) & (points < np.subtract(box[2:], 0.5))).all(axis=1).any()
        ]

    def sample_curves(self):
        t = np.linspace(0, 1, 30)[:, None]
        for _, group in self.edges:
            bezier = re.search(r"[^ML]+C[^L]+", group[1].get("d"))[0]
            p = np.array(re.findall(r"(-?[\d.]+),(-?[\d.]+)", bezier), float)
            yield np.concatenate(
                [
                    sum(math.comb(3, k) * t**k * (1 - t) ** (3 - k) * p[i + k] for k in range(4))
                    for i in range(0, len(p) - 1, 3)
                ]
            )


@settings(max_examples=40)
@given(RANDOMS, st.integers(5, 20), st.booleans())
def test_nothing_overlaps_and_no_edge_passes_through_a_node(random, size, has_template):
    names = random.sample(NAMES, size)
    graph = build_random_graph(random, names)
    diagram = ParsedDiagram(
        path_diagram(graph, layout_of=build_random_graph(random, names) if has_template else None)
    )

    assert set(diagram.nodes) == set(names)
    assert len(diagram.labels) == len(diagram.edges) == len(graph.edges)
    boxes = [*diagram.nodes.values(), *diagram.labels]
    for a, b in combinations(boxes, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    for points in [*diagram.sample_curves(), np.reshape(boxes, (-1, 2))]:
        assert ((points >= diagram.frame[:2]) & (points <= diagram.frame[2:])).all()
    assert not diagram.list_entered_nodes()


@given(RANDOMS)
def test_causes_are_left_of_effects_and_arrowheads_touch_the_effects(random):
    names = random.sample(NAMES, 9)
    graph = Graph(sorted(names), [Edge(a, b) for a, b in combinations(names, 2) if random.random() < 0.3])
    diagram = ParsedDiagram(path_diagram(graph))
    for edge, (_, group) in zip(graph.edges, diagram.edges, strict=True):
        left, top, right, bottom = diagram.nodes[edge.target]
        x, y = map(float, group.find("{*}polygon").get("points").split()[0].split(","))
        assert diagram.nodes[edge.source][2] < left
        assert max(left - x, x - right, top - y, y - bottom) == pytest.approx(0, abs=2.5)


@given(RANDOMS)
def test_a_tree_is_drawn_without_crossings(random):
    edges = [Edge(NAMES[(child - 1) // 2], NAMES[child]) for child in range(1, 15)]
    nodes = ParsedDiagram(path_diagram(Graph(random.sample(NAMES[:15], 15), edges))).nodes
    for a, b in product(edges, edges):
        if (NAMES.index(a.source) + 1).bit_length() == (NAMES.index(b.source) + 1).bit_length() and nodes[
            a.source
        ][1] < nodes[b.source][1]:
            assert nodes[a.target][1] < nodes[b.target][1]


@given(RANDOMS)
def test_layout_of_reproduces_the_node_positions(random):
    key = Graph(NAMES, [Edge(*edge.key) for edge in build_random_graph(random, NAMES).edges])
    estimate = build_random_graph(random, random.sample(NAMES, 12))
    assert (
        ParsedDiagram(path_diagram(estimate, layout_of=key)).nodes == ParsedDiagram(path_diagram(key)).nodes
    )


def test_each_kind_has_its_own_end_marks():
    diagram = ParsedDiagram(path_diagram(Graph("ab", [Edge("a", "b", kind) for kind in ARROWS])))
    marks = [[mark.tag.split("}")[1] for mark in group[2:]] for _, group in diagram.edges]
    assert marks == [["polygon"], [], ["polygon", "polygon"], ["circle", "polygon"], ["circle", "circle"]]


def test_width_follows_strength_and_colour_follows_sign():
    graph = Graph(
        "abcd", [Edge("a", "b", weight=0.1), Edge("a", "c", weight=0.8), Edge("a", "d", weight=-0.8)]
    )
    weak, strong, negative = (group[1].attrib for _, group in ParsedDiagram(path_diagram(graph)).edges)
    assert float(weak["stroke-width"]) < float(strong["stroke-width"]) == float(negative["stroke-width"])
    assert weak["stroke"] == strong["stroke"] != negative["stroke"]


def test_missed_edges_keep_the_kind_in_layout_of_and_the_legend_lists_used_styles():
    key = Graph("abc", [Edge("a", "b"), Edge("b", "c", "bidirected")])
    styles = {("b", "a"): "reversed", ("c", "b"): "missed"}
    diagram = ParsedDiagram(path_diagram(Graph("abc", [Edge("b", "a")]), edge_styles=styles, layout_of=key))
    assert [title for title, _ in diagram.edges] == ["b -> a: reversed", "b <-> c: missed"]
    assert [text.text for text in diagram.root.findall("{*}text")] == ["missed", "reversed"]


@given(st.text(min_size=1, max_size=300))
def test_any_name_note_or_label_gives_well_formed_svg(text):
    graph = Graph([text], [Edge(text, text)])
    assert ParsedDiagram(path_diagram(graph, node_notes={text: text}, edge_labels={(text, text): text})).nodes


def test_markup_and_graphviz_escapes_in_names_are_drawn_literally():
    names = [*HOSTILE_NAMES, r"\N\G\l", "<<i>>", "&amp;", "a:n", "x\\", "node"]
    root = ParsedDiagram(path_diagram(Graph(names, map(Edge, names, names[1:], strict=False)))).root
    assert [text.text for text in root.findall(".//{*}text")] == names


def test_latent_nodes_are_ellipses():
    root = ParsedDiagram(path_diagram([("f", "x1"), ("f", "x2")], latent_nodes=["f"])).root
    assert [group.findtext("{*}title") for group in root.findall("{*}g[{*}ellipse]")] == ["f"]


def test_labels_show_lags_and_keep_their_line_breaks():
    graph = Graph("ab", [Edge("a", "a", lag=1), Edge("a", "b", weight=-0.5, lag=2), Edge("a", "b", lag=0)])
    diagram = ParsedDiagram(
        path_diagram(graph, edge_labels={("a", "b", "directed", 0): "men 0.1\nwomen 0.2"})
    )
    expected = ["lag 1", "−0.50, lag 2", "men 0.1", "women 0.2"]
    assert [text.text for text in diagram.root.findall("{*}text")] == expected


def test_weak_edges_are_added_beneath_the_others_and_to_the_legend():
    diagram = ParsedDiagram(path_diagram(Graph("abc", [Edge("a", "b")]), edge_styles={("a", "c"): "weak"}))
    assert [title for title, _ in diagram.edges] == ["a -> c: weak", "a -> b"]
    assert diagram.root.findtext("{*}text") == "weak"


def test_unknown_edge_style_is_rejected():
    with pytest.raises(InputError, match="edge style must be one of correct"):
        path_diagram(Graph("ab"), edge_styles={("a", "b"): "bold"})


@pytest.mark.parametrize("layout_of", [None, Graph("ab", [Edge("a", "b")]), Graph("ab")])
def test_parallel_edges_do_not_coincide(layout_of):
    graph = Graph("ab", [Edge("a", "b"), Edge("a", "b", "bidirected"), Edge("b", "a", "partly_directed")])
    curves = ParsedDiagram(path_diagram(graph, layout_of=layout_of)).sample_curves()
    for a, b in combinations(curves, 2):
        assert np.linalg.norm(a.mean(axis=0) - b.mean(axis=0)) > 5


def test_a_result_supplies_the_default_options():
    class StyledResult(GraphResult):
        graph = Graph("ab")

        def get_diagram_options(self):
            return {"edge_styles": {("a", "b"): "weak"}}

    assert "a -&gt; b: weak" in path_diagram(StyledResult())
    assert "weak" not in path_diagram(StyledResult(), edge_styles={})


def test_indicators_run_down_the_page_in_the_order_of_the_model():
    indicators = [f"{factor}{index}" + "_long" * (index == 2) for factor in "fgh" for index in range(4)]
    loadings = [Edge(name[0], name) for name in indicators]
    graph = Graph(
        [*indicators, *"fgh"], [*loadings, Edge("f", "g", "bidirected"), Edge("g", "h", "bidirected")]
    )
    diagram = ParsedDiagram(path_diagram(graph, latent_nodes="fgh"))
    assert sorted(indicators, key=lambda name: diagram.nodes[name][1]) == indicators
    for name, (_, group) in zip(indicators, diagram.edges, strict=False):
        tip_y = float(group.find("{*}polygon").get("points").split()[0].split(",")[1])
        assert diagram.nodes[name][1] - 2 < tip_y < diagram.nodes[name][3] + 2


@pytest.mark.parametrize("seed", range(40))
def test_parallel_edges_and_self_loops_outside_the_template_enter_no_node(seed):
    random = Random(seed)
    names = random.sample(NAMES, random.randint(12, len(NAMES)))
    graph, template = build_random_graph(random, names), build_random_graph(random, names)
    assert not ParsedDiagram(path_diagram(graph, layout_of=template)).list_entered_nodes()
