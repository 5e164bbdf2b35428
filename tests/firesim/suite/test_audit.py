"""Regeneration and the audit, on one small scenario. Each check must fail on a key that is damaged."""

import json
from dataclasses import replace

import pandas as pd
import pytest
from typer.testing import CliRunner

from firesim.suite import list_suite_entries, load_suite_anomalies, load_suite_key, load_suite_rows
from firesim.suite.__main__ import app
from firesim.suite.audit import (
    check_distinctness,
    measure_independences,
    replay_witnesses,
    retest_absent_pairs,
)
from firesim.suite.generation import regenerate_suite
from firesim.truth import TrialRunner, draw_data, to_process

pytestmark = pytest.mark.xdist_group("suite")

NAME = "suite/dry-spell"
SMALL_BUDGET = {"row_count": 200, "trials_per_variable": 1, "anomaly_count": 2, "workers": 1}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("suite")
    regenerate_suite([NAME], path, **SMALL_BUDGET)
    return path


@pytest.fixture(scope="module")
def key(directory):
    return load_suite_key(NAME, directory)


@pytest.fixture(scope="module")
def runner(key):
    return TrialRunner(to_process(NAME, key.outcomes), workers=1)


def get_strongest_edge(key):
    return max(key.edges, key=lambda edge: abs(edge["shift"]))


def test_regeneration_is_reproducible_and_reuses_its_trials(directory, key, tmp_path, monkeypatch):
    pd.testing.assert_frame_equal(load_suite_rows(NAME, directory).head(40), draw_data(NAME, 40, workers=1))
    monkeypatch.setattr("firesim.truth.runner.map_chunks", None)
    (entry,) = regenerate_suite([NAME], tmp_path, **SMALL_BUDGET)
    assert [entry] == list_suite_entries(directory)
    assert (entry.name, entry.variable_count, entry.edge_count) == (NAME, len(key.order), len(key.edges))
    assert len(load_suite_anomalies(NAME, directory)) == 2
    for path in directory.iterdir():
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()


def test_audit_command_reports_each_check(directory):
    arguments = f"audit --rows 200 --fresh-twins 2 --workers 1 --json --directory {directory}"
    result = CliRunner().invoke(app, arguments.split())
    checks = {check["name"]: check["is_met"] for check in json.loads(result.stdout)["checks"]}
    assert list(checks) == ["Markov", "Detectable", "No shortcut", "Informative", "Witnesses", "Absent"]
    assert checks["Markov"]
    assert checks["Witnesses"]
    assert result.exit_code == (not all(checks.values()))


def test_edge_that_is_listed_as_absent_is_refuted_by_twins_and_by_rows(directory, key, runner):
    edge = get_strongest_edge(key)
    pair = [edge["from"], edge["to"]]
    damaged_key = replace(key, edges=[other for other in key.edges if other is not edge], absent=[edge])
    assert retest_absent_pairs(runner, damaged_key, 4)["refuted_absent_pairs"] == [pair]
    result = measure_independences(damaged_key, load_suite_rows(NAME, directory))
    assert pair in [suspect["pair"] for suspect in result["suspect_independences"]]


def test_spurious_edge_is_undetected(directory, key):
    pair = key.order[:2]
    damaged_key = replace(key, edges=[{"from": pair[0], "to": pair[1], "kind": "directed"}])
    assert measure_independences(damaged_key, load_suite_rows(NAME, directory))["undetected_edges"] == [pair]


def test_stale_witness_is_reported(key, runner):
    edge = get_strongest_edge(key)
    witness = edge["witness"] | {"values": [value * 1.000001 for value in edge["witness"]["values"]]}
    stale_key = replace(key, edges=[edge | {"witness": witness}], negligible=[])
    assert replay_witnesses(runner, stale_key)["failed_witnesses"] == [[edge["from"], edge["to"]]]


def test_nearly_equal_graphs_are_not_distinct(key):
    assert not check_distinctness({"first": key, "second": replace(key, edges=key.edges[1:])}).is_met
