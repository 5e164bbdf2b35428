import io
import json
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
import resvg_py
from PIL import Image

from analysis.base import GraphResult
from analysis.errors import InputError
from analysis.graph import Edge, Graph, read_graph
from tests.hostile_names import HOSTILE_NAMES

GRAPH = Graph(HOSTILE_NAMES, [Edge(*pair, weight=-0.5) for pair in pairwise(HOSTILE_NAMES)])


@dataclass(frozen=True)
class ExampleResult(GraphResult):
    graph: Graph

    def to_dict(self):
        return super().to_dict() | {"score": np.float32("nan"), "n": np.int64(3)}

    def __str__(self):
        return str(self.graph)


def test_suffix_selects_the_format(tmp_path):
    result = ExampleResult(GRAPH)
    for suffix in ("JSON", "csv", "svg", "html", "pdf"):
        result.save(tmp_path / f"g.{suffix}")
    assert read_graph(tmp_path / "g.JSON").edges == read_graph(tmp_path / "g.csv").edges == GRAPH.edges
    assert json.loads(result.to_json())["score"] is None
    assert "\n'=1+1,größe,directed,-0.5" in (tmp_path / "g.csv").read_text(encoding="utf-8")
    assert (tmp_path / "g.svg").read_text(encoding="utf-8").startswith("<svg")
    assert "<b>" not in (tmp_path / "g.html").read_text(encoding="utf-8")
    assert (tmp_path / "g.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(InputError, match="must end in"):
        result.save(tmp_path / "g.docx")


def test_png_matches_an_independent_rendering_of_the_svg(tmp_path):
    result = ExampleResult(GRAPH)
    result.save(tmp_path / "g.png")
    expected = Image.open(io.BytesIO(resvg_py.svg_to_bytes(result.to_svg(), zoom=3)))
    actual = Image.open(tmp_path / "g.png")
    assert actual.size == pytest.approx(expected.size, abs=1)
    # The blue channel is dominated by the orange edges, which do not depend on the installed fonts.
    pixels = [np.ravel(image.convert("RGB").getchannel("B").resize((80, 8))) for image in (actual, expected)]
    assert np.corrcoef(pixels)[0, 1] > 0.8


def test_save_replaces_a_foreign_file_only_with_force(tmp_path):
    path = tmp_path / "g.txt"
    path.write_text("notes")
    with pytest.raises(InputError, match="--force"):
        ExampleResult(GRAPH).save(path)
    assert path.read_text() == "notes"
    ExampleResult(Graph("a")).save(path, force=True)
    ExampleResult(Graph("b")).save(path)
    assert path.read_text() == "No edges: b\n"


def test_graph_above_the_diagram_limit_is_rejected_but_displays_in_a_notebook():
    result = ExampleResult(Graph(map(str, range(201))))
    with pytest.raises(InputError, match="at most 200 nodes"):
        result.to_svg()
    assert "No edges: 0, 1" in result._repr_html_()
