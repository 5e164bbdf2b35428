import json
from pathlib import Path

import pandas as pd
import pytest

SMALL_KEY = ["truth", "synthetic:linear:4", "--trials", 300]

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_key_is_projected_onto_the_columns_of_its_table(cli):
    command = (
        "truth synthetic:paper --out key.json --trials 2000 --data rows.csv --hide Number_of_plans --json"
    )
    key = cli(*command.split()).json
    assert key == json.loads(Path("key.json").read_text())
    assert sorted(pd.read_csv("rows.csv").columns) == sorted(key["nodes"])
    bidirected_pairs = [(edge["from"], edge["to"]) for edge in key["edges"] if edge["kind"] == "bidirected"]
    assert bidirected_pairs == [("fireline_built", "shutdown_time")]
    assert cli("score", "key.json", "--truth", "key.json", "--json").json["shd"] == 0
    Path("answer.csv").write_text("from,to\nwind_speed,fireline_built\n")
    command = f"score answer.csv --truth key.json --data rows.csv --columns {','.join(key['order'])} --json"
    result = cli(*command.split()).json
    assert result["shd"] == len({(edge["from"], edge["to"]) for edge in key["edges"]}) - 1
    assert result["effect_error"] > 0.05


def test_key_of_another_scenario_is_refused(cli):
    cli(*SMALL_KEY, "--out", "key.json")
    for source in ("benchmark", "synthetic:linear:4:1"):
        result = cli("truth", source, "--truth", "key.json", "--out", "copy.json")
        assert result.status == 2
        assert "another scenario" in result.err


def test_key_is_replaced_only_with_force(cli):
    cli(*SMALL_KEY, "--out", "key.json")
    original = Path("key.json").read_text()
    result = cli(*SMALL_KEY, "--out", "key.json", "--seed", 1)
    assert (result.status, Path("key.json").read_text()) == (2, original)
    assert "--force" in result.err
    assert cli(*SMALL_KEY, "--out", "key.json", "--seed", 1, "--force").status == 0
    assert json.loads(Path("key.json").read_text())["seed"] == 1


def test_suffix_selects_the_format(cli):
    key = cli(*SMALL_KEY, "--out", "key.svg", "--json").json
    assert "<svg" in Path("key.svg").read_text()
    cli(*SMALL_KEY, "--out", "rows.csv")
    assert pd.read_csv("rows.csv")["from"].tolist() == [edge["from"] for edge in key["edges"]]


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("--out key.json --outcome shutdwn_time", "shutdwn_time"),
        ("--out key.json --rows 50", "--data"),
        ("--out key.json --data table.doc", ".csv"),
        ("--out key.json --data table.csv --kind twins --target nothing", "nothing"),
        ("--out key.doc", ".json"),
        ("--out both.csv --data both.csv", "two outputs"),
        ("--out directory.json", "directory"),
        ("--out key.json --trials 5", "trials"),
        ("--out key.json --truth missing.json", "missing.json"),
    ],
)
def test_invalid_input_is_refused_before_any_trial(cli, monkeypatch, arguments, expected_text):
    monkeypatch.setattr("firesim.truth.runner.map_chunks", None)
    Path("directory.json").mkdir()
    result = cli("truth", "benchmark", *arguments.split())
    assert result.status == 2
    assert expected_text in result.err


@pytest.mark.parametrize(
    ("damage", "expected_text"),
    [({"absent": [{"from": "a"}]}, "absent"), ({"order": ["b"]}, "order"), ({"forceable": "a"}, "forceable")],
)
def test_damaged_key_is_named(cli, damage, expected_text):
    Path("key.json").write_text(json.dumps({"edges": [{"from": "a", "to": "b"}]} | damage))
    result = cli(*SMALL_KEY, "--truth", "key.json", "--out", "copy.json")
    assert result.status == 2
    assert "key.json" in result.err
    assert expected_text in result.err
