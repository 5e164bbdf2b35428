import json
from pathlib import Path

import networkx
import numpy as np
import pytest

from analysis.errors import InputError
from analysis.graph import ARROWS, Edge, Graph, read_graph
from tests.hostile_names import HOSTILE_NAMES

NAMES = [*HOSTILE_NAMES, "a&amp;b\\N\\"]
HOSTILE = Graph(NAMES, [Edge(NAMES[i], NAMES[i + 1], kind, (i + 1) / 4) for i, kind in enumerate(ARROWS)])
LAGGED = Graph("ab", [Edge("a", "a", lag=1), Edge("a", "b", lag=0), Edge("a", "b", weight=-0.5, lag=2)])
CASES = Path(__file__).parents[2] / "data/cases/scoring"
CHAIN = {("a", "b", "directed"), ("b", "c", "directed")}
WRITERS = {
    "g.json": Graph.to_json,
    "g.csv": lambda graph: graph.to_frame().to_csv(index=False),
    "g.dot": Graph.to_dot,
    "networkx.json": lambda graph: json.dumps(networkx.node_link_data(graph.to_networkx())),
    "g.graphml": lambda graph: "\n".join(networkx.generate_graphml(graph.to_networkx())),
    "g.gml": lambda graph: "\n".join(networkx.generate_gml(graph.to_networkx())),
}


@pytest.mark.parametrize("graph", [HOSTILE, LAGGED], ids=["hostile", "lagged"])
@pytest.mark.parametrize("name", WRITERS)
def test_an_exported_graph_is_read_back_unchanged(tmp_path, name, graph):
    (tmp_path / name).write_text(WRITERS[name](graph), encoding="utf-8")
    result = read_graph(tmp_path / name)
    assert (result.nodes, set(result.edges)) == (graph.nodes, set(graph.edges))
    assert result.has_explicit_nodes == (name != "g.csv")


@pytest.mark.parametrize(
    ("text", "has_explicit_nodes"),
    [
        ((CASES / "chain3_tetrad.txt").read_text(), True),
        ((CASES / "chain3_matrix.csv").read_text(), True),
        (
            "Graph Nodes:\r\na,b,c\r\nGraph Edges:\r\n1. b <-- a dd nl\r\n2. b --> c\r\nGraph Attributes:",
            True,
        ),
        ("a,b,c\n0,1,0\n0,0,1\n0,0,0\n", True),
        ("My graph,,,,\n,a,b,c,\na,0,1,0,\nb,0,0,1,\nc,0,0,0,\n", True),
        (",a,b,c\n0,0,1,0\n1,0,0,1\n2,0,0,0\n", True),
        (";a;b;c\nc;0;0;0\na;0;0,5;0\nb;0;0;-2\n;;;\n", True),
        ('"a" "b" "c"\n"a" FALSE TRUE FALSE\n"b" FALSE FALSE TRUE\n"c" FALSE FALSE FALSE\n', True),
        ("0.0e+00 1.0e+00 0\n0 0 1\n0 0 0\n", True),
        ('"","from","to"\n"1","a","b"\n"2","b","c"\n', False),
        ("Cause Effect\na b\nb c\n", False),
        ("from,to,weight\na,b,1\nb,c,2\na,c,0\nc,a,0.0\n", False),
        ("a -> b\nc <- b\n", False),
        ("digraph G { a -> b -> c }", False),
        (
            "digraph {\n0 [label=a];\n1 [label=b];\n2 [label=c];\n0 -> 1 [dir=both, arrowtail=none];"
            "\n2 -> 1 [dir=back]\n}",
            True,
        ),
        ('dag {\nbb="0,0,1,1"\na [exposure,pos="1,2"]\na -> b\nc <- b\n}', True),
        ("[a][b|a][c|b]", True),
        (
            "network x {\n}\nprobability ( a ) {\n}\nprobability ( b | a ) {\n}\nprobability ( c | b ) {\n}",
            True,
        ),
        ('[["a", "b"], ["b", "c"]]', False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_public_formats(tmp_path, text, has_explicit_nodes):
    (tmp_path / "g.txt").write_text(text, newline="")
    graph = read_graph(tmp_path / "g.txt", ["a", "b", "c"])
    assert {edge.key for edge in graph.edges} == CHAIN
    assert graph.has_explicit_nodes == has_explicit_nodes


def test_a_matrix_without_names_needs_columns(tmp_path):
    np.save(tmp_path / "g.npy", np.eye(3, k=1))
    assert {edge.key for edge in read_graph(tmp_path / "g.npy", "abc").edges} == CHAIN
    with pytest.raises(InputError, match="without variable names"):
        read_graph(tmp_path / "g.npy")


@pytest.mark.filterwarnings("ignore:a file that is not Unicode")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_edge_list_as_a_spreadsheet_saves_it(tmp_path, encoding):
    text = "My graph;;\r\n\r\nSource;Target;Kind;Weight\r\ngröße; NA ;Directed;0,5\r\n;;;\r\nNA;007;<->;\r\n"
    (tmp_path / "g.csv").write_bytes(text.encode(encoding))
    assert read_graph(tmp_path / "g.csv").edges == (
        Edge("größe", "NA", weight=0.5),
        Edge("NA", "007", "bidirected"),
    )


def test_utf8_that_could_pass_for_another_encoding_is_read_as_utf8(tmp_path):
    (tmp_path / "g.csv").write_text("from,to\n°C,€\n", encoding="utf-8")
    assert read_graph(tmp_path / "g.csv").nodes == ("°C", "€")


def test_a_truth_file_gives_its_present_edges(tmp_path):
    edge = {"from": "a", "to": "b", "kind": "directed", "verdict": "present", "witness": {"do": [{}, {}]}}
    (tmp_path / "t.json").write_text(json.dumps({"nodes": [*"abc"], "edges": [edge], "absent": [edge]}))
    assert read_graph(tmp_path / "t.json") == Graph("abc", [Edge("a", "b")])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 1_000_000, "nested too deeply"),
        ("[" * 5000 + "]" * 5000, "an edge must be an object"),
        ('{"edges": [\n,]}', "line 2"),
        ('{"nodes": ["a"], "edges": [{"from": "a", "to": "b"}]}', "'b', which is not among"),
        ('{"edges": [{"from": "a", "to": "b", "kind": "wavy"}]}', "edge 1: kind must be.*'wavy'"),
        (json.dumps({"nodes": list(range(10_001)), "edges": []}), "limit is 10,000"),
        ("a,b\nb,c\n", "no header"),
        ("from,to\na,\n", "row 2"),
        (",a,b\na,0,1\nx,0,0\n", "same names.*'b', 'x'"),
        (",a,b\na,0,NaN\nb,0,0\n", "finite numbers.*row 'a', column 'b'"),
        ("Graph Nodes:\na;b\nGraph Edges:\n1. a ==> b", "1. a --> b"),
        ("from;to;weight\na;b;1,234\n", "decimals or thousands"),
    ],
    ids=lambda value: value[:20],
)
def test_an_invalid_file_is_refused_with_its_name_and_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.txt").write_text(text)
    with pytest.raises(InputError, match=f"bad.txt.*{cause}"):
        read_graph(tmp_path / "bad.txt")
