import subprocess
import sys
from xml.etree import ElementTree

import pygraphviz
import pytest

from analysis.errors import InputError
from analysis.graph import Edge, Graph
from analysis.graph.syntax import export_lavaan_names, restore_lavaan_names
from tests.analysis.graph.test_io import HOSTILE, LAGGED, NAMES


def test_graphviz_draws_each_name_as_it_is():
    svg = pygraphviz.AGraph(string=HOSTILE.to_dot()).draw(format="svg", prog="dot")
    assert set(NAMES) <= {text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")}


def test_a_notebook_displays_the_diagram():
    texts = ElementTree.fromstring(HOSTILE._repr_svg_()).findall(".//{*}text")
    assert set(NAMES) <= {"".join(text.itertext()) for text in texts}


def test_only_a_lagged_edge_has_a_lag_in_json():
    assert Edge("a", "b").to_dict() == {"from": "a", "to": "b", "kind": "directed"}
    assert LAGGED.to_dict()["edges"][1] == {"from": "a", "to": "b", "kind": "directed", "lag": 0}
    assert LAGGED.summarize().edges == (Edge("a", "a"), Edge("a", "b"))
    with pytest.raises(InputError, match="lag must be an integer from 0"):
        Edge("a", "b", lag=-1)


def test_exported_lavaan_names_are_those_of_r_and_can_be_restored():
    syntax = "`b c` ~ b.c + `=1` + if\n`NA` ~~ `2nd`"
    exported = export_lavaan_names(syntax)
    assert exported.splitlines()[-2:] == ["b.c.1 ~ b.c + X.1 + if.", "NA. ~~ X2nd"]
    assert restore_lavaan_names(exported).endswith(syntax)


def test_lavaan_syntax_adds_no_collider_and_has_no_backticks():
    edges = [Edge("a", "m", "undirected"), Edge("m", "b c", "undirected"), Edge("a", "=1", "bidirected")]
    lines = Graph(["a", "b c", "m", "=1"], edges).to_lavaan().splitlines()
    assert lines[3:] == ["b.c ~ m", "m ~ a", "a ~~ X.1"]


def test_networkx_keeps_an_effect_and_a_common_cause_on_one_pair():
    converted = Graph("ab", [Edge("a", "b"), Edge("a", "b", "bidirected")]).to_networkx()
    assert sorted(converted.edges(data="kind")) == [
        ("a", "b", "bidirected"),
        ("a", "b", "directed"),
        ("b", "a", "bidirected"),
    ]


def test_graphs_and_plots_import_nothing_heavy():
    code = (
        "import sys, analysis.graph, analysis.plots; sys.exit(bool({'numpy', 'networkx'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
