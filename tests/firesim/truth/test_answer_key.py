"""The answer key of the simulator, and the check that a stored key is still valid."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from analysis.errors import InputError
from analysis.scoring import AnswerKey, read_key, score
from firesim import load_scenario, run_trial
from firesim.experiments import identity
from firesim.truth import load_matching_key, load_or_measure_key, measure_key, to_process
from firesim.truth.answer_key import iterate_witnesses
from tests.firesim.truth.processes import get_pairs

pytestmark = pytest.mark.xdist_group("key")

RELEASE_KEY_PATH = Path(__file__).parents[2] / "data" / "release_0_1_0" / "key.json"
TRIALS = 1500


@pytest.fixture(scope="module")
def key_cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("keys")


@pytest.fixture(scope="module")
def key(key_cache_directory):
    measured_key = load_or_measure_key("benchmark", key_cache_directory, trials=TRIALS, workers=1)
    return AnswerKey.from_dict(json.loads(measured_key.to_json()))


def get_edge_labels(key):
    return set(map(str, key.graph.edges))


@pytest.mark.parametrize("name", ["benchmark", "three-fires"])
def test_forcing_every_variable_to_its_factual_value_reproduces_the_trial(name):
    process = to_process(name)
    for seed in range(3):
        factual = process.run(seed, {})
        do = {
            name: factual.measures[name] for name in process.forceable if factual.measures[name] is not None
        }
        assert replace(process.run(seed, do), do={}) == factual


def test_placebo_has_no_edges(key):
    entries = [entry for entry in key.absent if "placebo" in (entry["from"], entry["to"])]
    assert len(entries) == len(key.order) - 1
    assert not [label for label in get_edge_labels(key) if "placebo" in label]
    assert {entry["effect"] for entry in key.total_effects if entry["from"] == "placebo"} == {0}


def test_disabling_a_mechanism_removes_its_edge_and_keeps_those_upstream(key):
    # The watchtower no longer stands at the base, and the ground is the same in every trial.
    settings = {"watchtowers.places": [{"east_km": 40, "north_km": 40}], "bulldozers.ground_scatter": 0}
    scenario = load_scenario("benchmark", settings | {"time_limit_h": 16})
    other_key = measure_key(scenario, trials=1000, outcomes=[], workers=1)
    removed_edges = get_edge_labels(key) - get_edge_labels(other_key)
    assert {"base_distance -> detection_delay", "travel_time <-> dig_rate"} <= removed_edges
    assert ("base_distance", "detection_delay") in get_pairs(other_key.absent)
    # In so small a key, an edge near the threshold may fall on either side of it.
    upstream_names = key.order[: key.order.index("reported_size") + 1]
    clear_pairs = get_pairs(e for e in key.edges if e["to"] in upstream_names and abs(e["shift"]) > 0.6)
    assert len(clear_pairs) >= 4
    assert clear_pairs - get_pairs(other_key.edges) <= {("base_distance", "detection_delay")}


def test_witness_of_every_scored_edge_replays(key):
    scenario = load_scenario("benchmark")
    directed_edges = [edge for edge in key.edges if edge["kind"] == "directed"]
    assert len(directed_edges) >= 20
    for edge in directed_edges:
        witness = edge["witness"]
        first, second = witness["do"]
        assert [name for name in first if first[name] != second[name]] == [edge["from"]]
        values = [run_trial(scenario, witness["seed"], do).measures[edge["to"]] for do in witness["do"]]
        assert values == witness["values"]
        assert (values[1] - values[0]) * edge["shift"] > 0


def test_key_lists_each_pair_once_within_its_budget_and_scores_itself_perfectly(key):
    other_entries = [*key.absent, *key.negligible, *key.undetermined, *key.feedback]
    pairs = [*key.graph.pairs(), *((entry["from"], entry["to"]) for entry in other_entries)]
    assert len(set(pairs)) == len(pairs) == len(key.order) * (len(key.order) - 1) // 2
    assert len(key.absent) >= 20
    assert key.notes["trials"] <= TRIALS
    assert key.notes["scenario"]["name"] == "benchmark"
    result = score(key, key)
    assert result.shd == 0
    assert (result.adjacency_precision, result.adjacency_recall, result.ancestor_recall) == (1, 1, 1)


def test_cached_key_is_returned_without_a_trial(key, key_cache_directory):
    process = replace(to_process("benchmark"), run=None)
    cached_key = load_or_measure_key(process, key_cache_directory, trials=TRIALS, progress=pytest.fail)
    assert cached_key.to_dict() == key.to_dict()


def test_key_is_accepted_after_a_change_of_source_only_if_its_witnesses_replay(key, monkeypatch):
    monkeypatch.setattr(identity, "get_simulator_version", lambda: "edited")
    process = to_process("benchmark")
    assert load_matching_key(process, key) is key

    stale_key = AnswerKey.from_dict(json.loads(key.to_json()))
    for _, _, witness in iterate_witnesses(stale_key):
        witness["values"] = [value + 1 for value in witness["values"]]
    with pytest.raises(
        InputError, match=r"seed \d+ \(a witness of \w+ -> (\w+)\), \1 is .* Measure it again"
    ):
        load_matching_key(process, stale_key)


def test_key_is_refused_for_other_settings(key):
    with pytest.raises(InputError, match="time_limit_h"):
        load_matching_key(to_process("benchmark", settings={"time_limit_h": 50}), key)


def test_key_of_release_0_1_0_opens_whole():
    stored = json.loads(RELEASE_KEY_PATH.read_text())
    assert "format_version" not in stored
    document = read_key(RELEASE_KEY_PATH).to_dict()
    assert {name: document[name] for name in stored} == stored
