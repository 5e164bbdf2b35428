import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import analysis
from analysis.discovery import ALGORITHMS
from firesim.trial.variables import MAIN_OUTCOMES, get_forceable_variables, get_trial_columns

CASES = Path(__file__).parents[2] / "data" / "cases" / "discovery"


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, m, y = np.random.default_rng(0).standard_normal((3, 500)).cumsum(axis=0)
    table = pd.DataFrame({"x": x, "m": m, "y": y})
    table.to_csv("t.csv", index=False)
    return table


def get_edges(result):
    return [(edge["from"], edge["to"], edge["kind"]) for edge in result.json["edges"]]


def test_chain_is_undirected_and_text_explains_the_choice(cli, table):
    assert get_edges(cli("discover", "t.csv", "--json")) == [
        ("x", "m", "undirected"),
        ("m", "y", "undirected"),
    ]
    assert "Chose the linear score, because" in cli("discover", "t.csv").out


@pytest.mark.parametrize(
    "knowledge",
    [
        ("--independent", "X"),
        ("--tier", "x", "--tier", "m, y"),
        ("--required", "x,m"),
        ("--required", "x -> m"),
        ("--forbidden", "m,x"),
        ("--algorithm", "FBD", "--dependent", "y"),
        ("--algorithm", "pa", "--dependent", "y", "--independent", "x", "--option", "max_correlations=0"),
    ],
)
def test_knowledge_directs_the_chain(cli, table, knowledge):
    found = cli("discover", "t.csv", *knowledge, "--json")
    assert get_edges(found) == [("x", "m", "directed"), ("m", "y", "directed")]


def test_a_name_may_hold_a_comma(cli, table):
    table.rename(columns={"x": "x, km"}).to_csv("t.csv", index=False)
    found = cli("discover", "t.csv", "--columns", '"x, km",y', "--independent", "x, km", "--json")
    assert get_edges(found) == [("x, km", "y", "directed")]


def test_saved_files_are_read_by_other_commands(cli, table, tmp_path):
    found = cli("discover", "t.csv", "--resamples", 20, "--out", "g.json", "--out", "g.svg", "--json").json
    assert json.loads((tmp_path / "g.json").read_text()) == found
    assert found["edges"][0]["adjacency"] == 1
    assert (tmp_path / "g.svg").read_text().startswith("<svg")
    assert len(cli("fit", "t.csv", "--model", "g.json", "--json").json["paths"]) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--out", "t.csv"), "would overwrite an input"),
        (("--out", "g.bmp", "--columns", "unread"), "must end in one of"),
        (("--option", "seed=1"), "no option 'seed'"),
        (("--option", "penalty=high"), "penalty must be a number"),
        (("--required", "x"), "pairs of two different columns"),
        (("--columns", "x,z"), "no column 'z'"),
        (("--view", "successes"), "no column 'success'"),
    ],
)
def test_invalid_input_exits_with_its_cause(cli, table, arguments, message):
    result = cli("discover", "t.csv", *arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_covariance_matrix_gives_the_result_of_its_rows(cli, table):
    table.cov().to_csv("cov.csv")
    matrix = cli("discover", "cov.csv", "--n", 500, "--independent", "x", "--json")
    rows = cli("discover", "t.csv", "--independent", "x", "--json")
    assert get_edges(matrix) == get_edges(rows)
    assert matrix.json["bic"] == pytest.approx(rows.json["bic"])
    for option in (["--ranks"], ["--resamples", 5]):
        assert "needs the rows" in cli("discover", "cov.csv", "--n", 500, *option).err


def test_constant_column_is_rejected(cli, table):
    table.assign(year=2020).to_csv("t.csv", index=False)
    assert "'year' is constant" in cli("discover", "t.csv").err


@pytest.fixture
def trials(table):
    trials = table.set_axis(["wind_speed", "fireline_built", "shutdown_time"], axis=1).assign(
        trial=table.index,
        seed=table.index * 7,
        success=table["y"] < 1,
        realtime_knob=1.0,
        spread_rate=table["x"] * 2,
        travel_time=table["m"].where(table.index < 100),
        retreats=table.index % 3,
        **{"landscape.fuel": ["grass", "timber"] * 250, "time_limit_h": table.index % 5},
    )
    trials.to_csv("trials.csv", index=False)
    return trials


def test_trials_table_columns_are_selected_alike_by_command_and_function(cli, trials):
    found = cli("discover", "trials.csv", "--json").json
    assert found["nodes"] == [
        "wind_speed",
        "fireline_built",
        "shutdown_time",
        "success",
        "landscape.fuel",
        "time_limit_h",
    ]
    assert found == analysis.discover("trials.csv").to_dict()
    assert found["n"] == 500
    assert {note for note in found["notes"] if note.startswith("Left out")} == {
        "Left out as constant: realtime_knob",
        "Left out as often missing: travel_time",
        "Left out as identifiers or minor outcomes: trial, seed, retreats",
        "Left out as determined by the others: spread_rate",
    }


def test_view_selects_successes_and_knowledge_adds_a_minor_outcome(cli, trials):
    found = cli("discover", "trials.csv", "--view", "successes", "--dependent", "retreats", "--json").json
    assert found["n"] == trials["success"].sum()
    assert "retreats" in found["nodes"]
    assert "success" not in found["nodes"]


def test_default_trial_columns_match_the_simulator():
    names = [column.name for column in get_trial_columns()]
    trials = pd.DataFrame(
        np.random.default_rng(0).random((2 * len(names), len(names) + 1)), columns=["trial", *names]
    )
    found = analysis.discover(trials, lambda table: [])
    assert set(found.graph.nodes) == {*get_forceable_variables(), *MAIN_OUTCOMES} & set(names)


def test_force_replaces_a_foreign_file(cli, table, tmp_path):
    (tmp_path / "g.json").write_text("notes")
    assert "--force" in cli("discover", "t.csv", "--out", "g.json").err
    assert (tmp_path / "g.json").read_text() == "notes"
    found = cli("discover", "t.csv", "--out", "g.json", "--force", "--json").json
    assert json.loads((tmp_path / "g.json").read_text()) == found


def test_encoding_and_missing_value_code_reach_the_reader(cli, table):
    table.loc[:9, "m"] = -999
    table.rename(columns={"x": "Größe"}).to_csv("t.csv", index=False, encoding="cp850")
    found = cli("discover", "t.csv", "--encoding", "cp850", "--na-values=-999", "--json").json
    assert (found["nodes"], found["n"]) == (["Größe", "m", "y"], 490)


def test_row_number_column_is_left_out_and_listed(cli, table):
    table.sort_values("y").assign(id=range(1, 501)).to_csv("t.csv", index=False)
    assert cli("discover", "t.csv", "--json").json["nodes"] == ["x", "m", "y"]
    assert "Left out as row identifiers: id" in cli("discover", "t.csv").out


@pytest.mark.parametrize("algorithm", ["pc", "ic", "exact"])
def test_true_knowledge_creates_no_collider(cli, algorithm):
    if not ALGORITHMS[algorithm].installed:
        pytest.skip("needs the extra `algorithms`")
    knowledge = ["--forbidden", "rain,crop", "--forbidden", "crop,rain"]
    found = cli("discover", CASES / "chain.csv", "--algorithm", algorithm, *knowledge, "--json")
    assert get_edges(found) == [("rain", "soil", "undirected"), ("soil", "crop", "undirected")]


def test_panel_options_reach_the_search(cli, table):
    panel = table.assign(
        unit=table.index // 50,
        step=table.index % 50,
        y=table["x"].shift(2) + table["m"].sample(frac=1, random_state=0).to_numpy(),
    )
    panel[["unit", "step", "x", "y"]].fillna(0).sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    arguments = ["discover", "t.csv", "--max-lag", 2, "--time", "step", "--trace", "unit"]
    found = cli(*arguments, "--json").json
    assert [(edge["from"], edge["to"], edge["lag"]) for edge in found["edges"]] == [("x", "y", 2)]
    assert found["n"] == 480
    assert "x[t-2]" in cli(*arguments).out
