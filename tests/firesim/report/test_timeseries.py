import json
from pathlib import Path

import pandas as pd
import pytest

from analysis.graph import Edge
from analysis.synthetic import build_autoregression
from firesim.report.timeseries import write_series_key


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_command_writes_a_key_and_its_series_and_protects_the_key(cli):
    arguments = ["truth", "synthetic:linear:3", "--timeseries", "--trials", 300, "--out", "key.json"]
    document = cli(*arguments, "--data", "series.csv", "--rows", 40, "--max-lag", 2, "--json").json
    assert document == json.loads(Path("key.json").read_text())
    assert (document["max_lag"], len(document["edges"]), len(document["summary_graph"])) == (2, 6, 6)
    assert pd.read_csv("series.csv").shape == (40, 5)
    assert cli("score", "key.json", "--truth", "key.json", "--json").json["summary_shd"] == 0
    assert "--force" in cli(*arguments).err


def test_the_report_shows_the_loop_and_both_estimates_with_names_as_text():
    model = build_autoregression(
        [Edge("<b>x</b>", "$y$", lag=1), Edge("$y$", "<b>x</b>", lag=2)], step_count=20
    )
    write_series_key(model, "report.html", trials=200, rows=100)
    page = Path("report.html").read_text()
    assert "<li>$y$ → &lt;b&gt;x&lt;/b&gt; → $y$</li>" in page
    assert "<b>x" not in page
    assert page.count("Steps after the impulse</text>") == 2
    assert all(f">{label}</td>" in page for label in ("VAR", "local projections"))
