import json
import shutil
from pathlib import Path

import networkx
import pandas as pd
import pytest

from analysis.graph import read_graph


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "data/cases/scoring", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    chain = read_graph("chain3.csv")
    Path("chain3.dot").write_text(chain.to_dot())
    Path("networkx.json").write_text(json.dumps(networkx.node_link_data(networkx.DiGraph(chain.pairs()))))
    Path("zero_weights.csv").write_text("from,to,weight\na,b,0.5\nb,c,-1\na,c,0\n")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("one_edge.csv --truth chain4.csv", {"shd": 2, "adjacency_recall": 1 / 3}),
        ("one_edge.csv --truth chain4.csv --data chain4_data.csv", {"shd": 2, "adjacency_recall": 1 / 3}),
        ("one_edge.csv --truth chain4.csv --columns a,b", {"shd": 0, "hidden": ["c", "d"]}),
        ("chain3_reversed.csv --truth chain3.csv", {"shd": 2, "shd_equivalence": 0}),
        ("chain3.csv --truth chain3_both_directions.csv", {"shd_equivalence": 0}),
        ("chain3.csv --truth chain3_tetrad.txt", {"shd": 0, "direction_recall": 1}),
        ("chain3.csv --truth chain3_matrix.csv", {"shd": 0, "direction_recall": 1}),
        ("chain3.csv --truth networkx.json", {"shd": 0, "direction_recall": 1}),
        ("chain3.csv --truth chain3.dot", {"shd": 0, "direction_recall": 1}),
        ("networkx.json --truth chain3.csv", {"shd": 0}),
        ("zero_weights.csv --truth chain3.csv", {"shd": 0}),
        ("chain3.csv --truth zero_weights.csv", {"shd": 0}),
    ],
)
def test_the_cases_that_release_0_1_0_scored_wrongly(cli, arguments, expected):
    result = cli("score", *arguments.split(), "--json").json
    assert {name: result[name] for name in expected} == expected


def test_every_output_is_written_and_no_input_is_replaced(cli):
    arguments = ["score", "one_edge.csv", "--truth", "chain4.csv"]
    assert cli(*arguments, "--out", "errors.svg", "--out", "errors.csv").status == 0
    assert Path("errors.svg").read_text().count(": missed</title>") == 2
    assert pd.read_csv("errors.csv")["verdict"].tolist() == ["correct", "missed", "missed"]
    refused = cli(*arguments, "--out", "chain4.csv")
    assert (refused.status, len(read_graph("chain4.csv").edges)) == (2, 3)


def test_an_unknown_variable_is_named_beside_the_expected_ones(cli):
    result = cli("score", "chain4.csv", "--truth", "chain3.csv")
    assert result.status == 2
    assert "unknown variable 'd'. Expected names among 'a', 'b', 'c'" in result.err


def test_dependencies_are_scored_and_saved(cli):
    Path("found.json").write_text(json.dumps({"dependencies": [{"precursor": ["a"], "target": "b"}]}))
    result = cli("score", "found.json", "--truth", "found.json", "--out", "score.json", "--json").json
    assert result["planted"]["recall"] == 1
    assert json.loads(Path("score.json").read_text()) == result
