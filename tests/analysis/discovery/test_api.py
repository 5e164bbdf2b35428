"""What `discover` does around any algorithm: validation, ranks, weights, stability and users' functions."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from analysis import InputError, discover
from analysis.discovery import ALGORITHMS, load_function
from analysis.synthetic import paper_model, random_model


@pytest.fixture
def table():
    return random_model(4, seed=0).sample(200, 0)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"algorithm": "tetrad"}, "no algorithm 'tetrad'.*exact, order, pa"),
        ({"algorithm": "fbd"}, "fbd needs a dependent variable"),
        ({"columns": ["x1"]}, "at least two columns"),
        ({"columns": ["x1", "x2"], "dependent": "x3"}, "dependent: among the columns searched.*'x3'"),
        ({"dependent": "x1", "independent": ["X1"]}, "both dependent and independent"),
        ({"tiers": [["x1"], ["x1", "x2"]]}, "'x1' is in two tiers"),
        ({"required": ("x1", "x2")}, "pairs of two different columns"),
        ({"forbidden": [("x1", "x1")]}, "pairs of two different columns"),
        ({"required": [("x1", "x2"), ("x2", "x1")]}, "form a cycle"),
        ({"required": [("x1", "x2")], "forbidden": [("x1", "x2")]}, "also forbidden"),
        ({"required": [("x1", "x2")], "dependent": "x1"}, "'x1' is the dependent"),
        ({"required": [("x1", "x2")], "independent": "x2"}, "'x2' is independent"),
        ({"required": [("x1", "x2")], "tiers": [["x2"], ["x1"]]}, "later tier"),
        ({"alpha": 0.05}, "auto has no option 'alpha'. Its options are penalty"),
        ({"penalty": float("nan")}, "penalty must be a number"),
        ({"algorithm": "order", "restarts": 1.5}, "restarts must be an integer"),
        ({"algorithm": "pa", "dependent": "x1", "budget": 10**9}, "budget must be .* to 2,000,000"),
        ({"algorithm": "pa", "dependent": "x1", "mediators": "some"}, "mediators must be one of"),
        ({"resamples": -1}, "resamples must be"),
        ({"seed": -1}, "seed must be"),
        ({"score": "kernel"}, "score must be one of linear, copula, nonlinear, mixed, categorical"),
        ({"score": "categorical"}, "at most 100 distinct values"),
        ({"missing": "guess"}, "missing must be one of"),
        ({"time": "x1"}, "need --max-lag"),
        ({"max_lag": 0}, "max_lag must be an integer from 1"),
        ({"algorithm": "granger"}, "granger .* needs --max-lag"),
        ({"algorithm": "ic", "max_lag": 1}, "ic does not support max_lag.*auto"),
        ({"algorithm": "exact", "max_lag": 5}, "at most 20 variables, counting each lag, got 24"),
        (
            {"algorithm": "exact", "max_lag": 3, "score": "nonlinear"},
            "at most 14 variables with the nonlinear",
        ),
        ({"algorithm": "no_such_module:search"}, "there is no module no_such_module"),
        ({"algorithm": "absent.py:search"}, "there is no file absent.py"),
        ({"algorithm": "json:search"}, "json has no function 'search'"),
        ({"algorithm": len, "dependent": "x1"}, "takes no knowledge"),
    ],
)
def test_invalid_argument_is_named_in_error(table, keywords, message):
    with pytest.raises(InputError, match=message):
        discover(table, **keywords)


def test_a_missing_extra_names_the_command_that_installs_it(table, monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "pc", replace(ALGORITHMS["pc"], library="not_installed_anywhere"))
    with pytest.raises(InputError, match=r"pip install .*\[algorithms\]"):
        discover(table, "pc")


def test_flop_names_the_python_version_that_lacks_its_library(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "flopsearch", None)
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    with pytest.raises(InputError, match=r"no build for Python 3\.15.*order"):
        discover(table, "flop")


def test_user_function_runs_by_object_and_by_reference(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = "def search(table, target=1):\n    return [(table.columns[0], table.columns[target])]\n"
    (tmp_path / "first_pair.py").write_text(source)
    table.insert(0, "id", table.index)
    for algorithm in ("first_pair:search", "first_pair.py:search", load_function("first_pair.py:search")):
        found = discover(table, algorithm, target=2, resamples=3)
        assert found.graph.nodes == ("x1", "x2", "x3", "x4")
        assert found.to_dict()["edges"] == [
            {"from": "x1", "to": "x3", "kind": "directed", "adjacency": 1, "stability": 1}
        ]
        assert "search (your function)" in str(found)


def test_import_error_in_user_file_propagates(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "broken.py").write_text("import no_such_dependency")
    with pytest.raises(ModuleNotFoundError, match="no_such_dependency"):
        load_function(f"{tmp_path / 'broken.py'}:search")


def test_weights_are_the_path_coefficients():
    model = paper_model()
    found = discover(model.sample(50_000, 0), independent=["wind_speed", "realtime_knob", "first_plan"])
    expected = {edge.key: edge.weight for edge in model.graph.edges}
    assert {edge.key: edge.weight for edge in found.graph.edges} == pytest.approx(expected, abs=0.02)


def test_ranks_undo_any_increasing_transformation():
    model = random_model(6, seed=4)
    table = model.sample(2000, 0)
    skewed = np.exp(3 * table)
    expected = {edge.key for edge in discover(table).graph.edges}
    assert {edge.key for edge in discover(skewed, ranks=True).graph.edges} == expected
    assert {edge.key for edge in discover(skewed, "exact").graph.edges} != expected


def test_ordered_categories_and_booleans_are_searched_and_dropped_rows_counted(table):
    plan = pd.qcut(table["x1"], 3, labels=["shell", "mbia", "model"])
    mixed = pd.DataFrame({"plan": plan, "won": table["x1"] > 0, "x2": table["x2"].mask(table.index < 7)})
    found = discover(mixed)
    assert (found.n, found.to_dict()["rows_dropped"]) == (193, 7)
    assert "7 dropped" in str(found)
    assert found.to_networkx().to_undirected().has_edge("plan", "won")


def test_stability_is_half_at_the_threshold_and_one_for_a_strong_edge():
    rows = 400
    draws = np.random.default_rng(0).standard_normal((rows, 4))
    a, b, c, d = np.linalg.qr(draws - draws.mean(axis=0))[0].T
    # BIC keeps an edge when -n ln(1 - r²) exceeds 2 ln n.
    r = 1.001 * np.sqrt(1 - rows ** (-2 / rows))
    table = pd.DataFrame({"a": a, "b": a + b, "c": c, "d": r * c + np.sqrt(1 - r**2) * d})
    found = discover(table, "exact", independent=["a", "c"], resamples=150, seed=1)
    assert found.to_frame()["adjacency"].tolist() == pytest.approx([1, 0.5], abs=0.1)
    assert found.to_dict()["edges"][0]["stability"] == 1
    assert (
        found.to_dict() == discover(table, "exact", independent=["a", "c"], resamples=150, seed=1).to_dict()
    )


def test_resamples_that_lose_a_rare_value_are_counted_as_failed(table):
    stability = discover(table.assign(rare=table.index == 0), "exact", resamples=200).stability
    assert stability.failed / 200 == pytest.approx(np.exp(-1), abs=0.1)
    assert max(stability.compute_adjacency_shares().values()) == 1


def test_small_linear_search_and_fbd_import_no_heavy_library():
    script = (
        "import sys, analysis; table = analysis.synthetic.random_model(4).sample(50, 0);"
        "analysis.discover(table); analysis.discover(table, 'fbd', dependent='x1');"
        "print({'numba', 'scipy', 'matplotlib', 'networkx'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
