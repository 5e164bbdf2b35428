import math
from xml.etree import ElementTree

import matplotlib
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.intervals import Estimate
from analysis.plots.figures import render_figure, save_figure
from firesim.report.charts import Point, plot_correlations, plot_curves, plot_intervals
from tests.hostile_names import HOSTILE_NAMES

NAN = math.nan


def parse_svg(figure):
    return ElementTree.fromstring(render_figure(figure, "svg"))


def get_markers(root):
    return root.findall(".//{*}g[{*}title]//{*}use")


@settings(max_examples=12)
@given(st.lists(st.integers(-9999, 9999), min_size=1, max_size=5), st.integers(-4, 4), st.booleans())
def test_marker_positions_agree_with_the_tick_labels(digits, exponent, is_vertical):
    values = [digit * 10.0**exponent for digit in digits]
    points = [Point(f"row {index}", Estimate(value, NAN, NAN)) for index, value in enumerate(values)]
    (axes,) = (plot_curves if is_vertical else plot_intervals)(points).axes
    axis = axes.yaxis if is_vertical else axes.xaxis
    labels = [float(label.get_text().replace("−", "-").replace(",", "")) for label in axis.get_ticklabels()]
    assert labels == pytest.approx(list(axis.get_ticklocs()))
    assert [line.get_data()[is_vertical][0] for line in axes.lines] == values
    low, high = axis.get_view_interval()
    assert all(low - 1e-9 <= value <= high + 1e-9 for value in values)


def test_log_axis_spaces_equal_ratios_evenly():
    points = [Point(size, Estimate(1, 0, 2)) for size in (10, 100, 1000)]
    a, b, c = (float(marker.get("x")) for marker in get_markers(parse_svg(plot_curves(points, log_x=True))))
    assert b - a == pytest.approx(c - b)


@pytest.mark.parametrize("plot", [plot_intervals, plot_curves])
def test_values_that_are_not_finite_are_omitted(plot):
    root = parse_svg(plot([Point(1, Estimate(NAN, NAN, NAN)), Point(3, Estimate(1.0, -math.inf, NAN))]))
    assert b"nan" not in ElementTree.tostring(root).replace(b"dominant", b"")
    assert len(get_markers(root)) == 1
    assert not get_markers(parse_svg(plot([])))


def test_heat_map_shows_each_pair_once():
    matrix = pd.DataFrame([[1, 0.5, -0.25], [0.5, 1, NAN], [-0.25, NAN, 1]], columns=list("abc"))
    tooltips = [title.text for title in parse_svg(plot_correlations(matrix)).findall(".//{*}title")]
    assert tooltips == ["b, a: 0.500", "c, a: −0.250", "c, b: –"]


def test_text_is_not_mathtext_whatever_the_users_settings(tmp_path):
    names = [*HOSTILE_NAMES, r"$\alpha$ $\oops$", "_private"]
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight"}):
        figure = plot_intervals([Point(name, Estimate(1, 0, 2), name) for name in names], axis_label=names[5])
        for suffix in ("svg", "pdf", "png"):
            save_figure(figure, tmp_path / f"chart.{suffix}")
    texts = [text.text for text in ElementTree.parse(tmp_path / "chart.svg").findall(".//{*}text")]
    assert all(texts.count(name) >= 2 for name in names)
    assert (tmp_path / "chart.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
