import math
import re

import numpy as np
import pandas as pd
import pytest

from analysis.graph import Edge, Graph
from analysis.intervals import Estimate
from analysis.plots import path_diagram
from firesim.report.charts import Point, plot_correlations, plot_curves, plot_intervals
from firesim.report.rendering import format_estimate, format_number, get_environment
from tests.browser import find_page_faults
from tests.hostile_names import HOSTILE_NAMES

NAMES = [
    *HOSTILE_NAMES,
    "How satisfied are you with your work, all things considered?",
]
TEMPLATE = """{% extends "page.html" %}
{% block summary %}What {{ names[0] }} does to {{ names[4] }}.{% endblock %}
{% block content %}
{{ facts({"Trials": 5000, "Contained": 0.627 | percent, names[0]: 3.14159}) }}
<h2>Tables of {{ names[0] }}</h2>
{{ note("Intervals are 95 %.") }}
{{ table(frame, caption=names[0]) }}
{{ table([[names[0], (0.5, -0.25, 0.75) | estimate(2), badge("met", "good")],
          [names[5], none, badge("missed", "bad")]],
         ["Figure", "Ours", "Verdict"]) }}
<h2 id="pictures">Pictures</h2>
<div class="side-by-side">{% for graphic in graphics %}{{ figure(graphic, names[0]) }}{% endfor %}</div>
{% endblock %}"""


@pytest.fixture(scope="module")
def page():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 6)) * 10.0 ** np.arange(6), columns=NAMES)
    points = [
        Point(name, Estimate(value, value - 0.1, value + 0.1), series)
        for i, name in enumerate(NAMES)
        for j, series in enumerate(NAMES[:2])
        for value in [i / 5 - j / 7]
    ]
    curves = [
        Point(size, Estimate(90, 80, 100).scale((index + 1) / size**0.5), f"algorithm {index}")
        for size in (200, 1000, 4000)
        for index in range(9)
    ]
    waves = [Point(x / 7, Estimate(y, y - 0.2, y + 0.2)) for x in range(30) for y in [math.sin(x / 5)]]
    graphics = [
        plot_intervals(points, published={NAMES[1]: 0.25, NAMES[3]: 0.4}, axis_label=NAMES[0], reference=0),
        plot_correlations(frame.corr()),
        plot_curves(points, x_label=NAMES[5], y_label=NAMES[5]),
        plot_curves(curves, x_label="rows", y_label="SHD", log_x=True, dashed_series=["algorithm 8"]),
        plot_curves(waves, bands=True),
        path_diagram(
            Graph(NAMES, [Edge(a, b, weight=0.4 - len(b) / 10) for a in NAMES for b in NAMES if a < b])
        ),
    ]
    template = get_environment().from_string(TEMPLATE)
    return template.render(title=NAMES[0], names=NAMES, frame=frame, graphics=graphics)


def test_names_stay_text_and_the_contents_link_to_the_headings(page):
    assert "<b>" not in page
    assert "&amp;lt;" not in page
    assert (
        re.findall('<a href="#(.*?)"', page)
        == re.findall('<h2 id="(.*?)"', page)
        == ["section-1", "pictures"]
    )


def test_page_has_no_faults_at_either_width(page, tmp_path):
    (tmp_path / "page.html").write_text(page, encoding="utf-8")
    assert find_page_faults(tmp_path / "page.html") == []


def test_each_browser_check_can_fail(tmp_path):
    (tmp_path / "bad.html").write_text(
        '<script>console.error("said"); missing()</script><img src="beside.png">'
        '<div style="width:600px">x</div>'
        '<svg width="99" height="99"><text y="20">one</text><text x="9" y="24">two</text>'
        '<text x="90" y="70">outside</text></svg>'
    )
    faults = find_page_faults(tmp_path / "bad.html", screenshot=tmp_path / "{width}.png")
    assert {(kind, detail) for kind, _, detail in faults} >= {
        ("console", "said"),
        ("console", "missing is not defined"),
        ("request", (tmp_path / "beside.png").as_uri()),
        ("overlap", "one | two"),
        ("clipped", "outside"),
    }
    assert [fault.width for fault in faults if fault.kind == "overflow"] == [390]
    assert (tmp_path / "390.png").exists()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (-0.12345, "−0.123"),
        (9.999, "10.0"),
        (12345.6, "12,346"),
        (np.int64(7), "7"),
        (np.True_, "yes"),
        (pd.NA, "–"),
    ],
)
def test_numbers_are_formatted_to_three_significant_digits(value, expected):
    assert format_number(value) == expected


def test_an_interval_is_shown_only_when_it_is_known():
    assert format_estimate(Estimate(0.5, -0.001, 1), 2, "h").split() == ["0.50", "h", "(0.00", "to", "1.00)"]
    assert format_estimate(Estimate(0.5, math.nan, math.nan), 2) == "0.50"
