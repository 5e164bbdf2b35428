import json
import math

import pytest

import firesim
from firesim.experiments.identity import (
    IdentityError,
    StoredTrial,
    build_identity,
    compute_scenario_digest,
    find_scenario_differences,
    sample_replay_indices,
    validate_identity,
    validate_replay,
)
from firesim.trial import apply_settings


def record_trials(scenario, count=3):
    return [
        StoredTrial(f"trial {seed}", seed, do, firesim.run_trial(scenario, seed, do).measures)
        for seed in range(count)
        for do in [{"wind_speed": 4 + seed}]
    ]


def fail_if_called():
    pytest.fail("no replay was expected")


def test_name_description_and_sweep_are_not_part_of_the_identity(short_scenario):
    renamed = apply_settings(short_scenario, {"name": "other", "description": "other", "sweep.trials": 5})
    validate_identity(build_identity(short_scenario), renamed, fail_if_called, source="key.json")
    assert compute_scenario_digest(renamed) == compute_scenario_digest(short_scenario)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wind.from_deg": 1}, r"scenario.wind.from_deg: .* stored, 1.0 now"),
        ({"moisture": {"low": 5, "high": 7}}, "scenario.factors.moisture.low: none stored, 5.0 now"),
        ({"fires": [{"east_km": 30, "north_km": 30}] * 2}, "scenario.fires.length: 1 stored, 2 now"),
    ],
)
def test_a_changed_setting_is_named(short_scenario, settings, message):
    changed = apply_settings(short_scenario, settings)
    with pytest.raises(IdentityError, match=message):
        validate_identity(build_identity(short_scenario), changed, fail_if_called, source="key.json")
    assert compute_scenario_digest(changed) != compute_scenario_digest(short_scenario)


def test_a_setting_added_by_a_later_release_matches_only_at_its_default(short_scenario):
    fires = [{"east_km": 30, "north_km": 30}, {"east_km": 40, "north_km": 40}]
    scenario = apply_settings(short_scenario, {"fires": fires})
    stored = build_identity(scenario)
    del stored["scenario"]["helicopters"], stored["scenario"]["fires"][1]["scatter_km"]
    assert find_scenario_differences(stored, scenario) == []
    changed = apply_settings(scenario, {"helicopters.count": 7, "fires.1.scatter_km": 2})
    assert sorted(find_scenario_differences(stored, changed)) == [
        "scenario.fires.1.scatter_km: none stored, 2.0 now",
        "scenario.helicopters.count: none stored, 7 now",
    ]


def test_a_landscape_file_may_move_but_not_change(create_raster_scenario, tmp_path):
    original = create_raster_scenario(tmp_path / "project" / "fuel.asc", 10)
    stored, digest = build_identity(original), compute_scenario_digest(original)
    assert str(tmp_path) not in json.dumps(stored)
    moved = create_raster_scenario(tmp_path / "copy" / "renamed.asc", 10)
    validate_identity(stored, moved, fail_if_called, source="key.json")
    assert compute_scenario_digest(moved) == digest

    changed = create_raster_scenario(tmp_path / "project" / "fuel.asc", 8)
    with pytest.raises(IdentityError, match=r"landscape.fuel_file: the contents of .*fuel.asc differ"):
        validate_identity(stored, changed, fail_if_called, source="key.json")
    assert compute_scenario_digest(changed) != digest


def test_a_record_without_file_digests_is_checked_by_replay(create_raster_scenario, tmp_path):
    original = create_raster_scenario(tmp_path / "fuel.asc", 10)
    stored, trials = build_identity(original), record_trials(original)
    del stored["files"]
    validate_identity(stored, original, lambda: trials, source="key.json")
    changed = create_raster_scenario(tmp_path / "other.asc", 8)
    with pytest.raises(IdentityError, match="in trial 0, spread_rate is"):
        validate_identity(stored, changed, lambda: trials, source="key.json")


def test_another_simulator_version_is_accepted_only_if_its_trials_reproduce(short_scenario):
    stored, trials = build_identity(short_scenario) | {"version": "0.0.1"}, record_trials(short_scenario)
    validate_identity(stored, short_scenario, lambda: trials, source="key.json")
    for trial in trials[1:]:
        trial.values["area_burned"] *= 1 + 1e-8
    with pytest.raises(IdentityError, match=r"key.json is not reproduced .* trial 1, area_burned .* Retry"):
        validate_identity(stored, short_scenario, lambda: trials, source="key.json", remedy="Retry")
    with pytest.raises(IdentityError, match="has no trial"):
        validate_identity(stored, short_scenario, list, source="key.json")


def test_a_changed_plugin_is_detected_by_replay(short_scenario, plugins):
    parameters = {"value": 1.0}
    plugins.register_measure("constant", lambda end: parameters["value"])
    stored, trials = build_identity(short_scenario), record_trials(short_scenario, 1)
    validate_identity(stored, short_scenario, lambda: trials, source="key.json")
    parameters["value"] = 2.0
    with pytest.raises(IdentityError, match=r"constant is 1.0 stored and 2.0 now"):
        validate_identity(stored, short_scenario, lambda: trials, source="key.json")


def test_replayed_values_match_within_rounding_and_missing_values_match_each_other():
    stored = {"a": 1e6, "b": None, "c": math.inf, "d": "shell", "e": 1.0}
    replayed = {"a": 1e6 + 1e-4, "b": math.nan, "c": math.inf, "d": "shell", "e": True, "new": 3}
    validate_replay("trial 0", stored, replayed, "data")
    for column, value in {"a": 1e6 + 1e-2, "b": 0.0, "c": None, "d": "model", "e": False}.items():
        with pytest.raises(IdentityError, match=f"in trial 0, {column} is"):
            validate_replay("trial 0", stored, replayed | {column: value}, "data")
    with pytest.raises(IdentityError, match="b is none stored"):
        validate_replay("trial 0", {"b": None}, {}, "data")


@pytest.mark.parametrize("condition_count", [2, 3, 5, 8])
def test_the_replay_sample_visits_every_condition_of_a_small_design(condition_count):
    indices = sample_replay_indices(64 * 30 * condition_count)
    assert {index % condition_count for index in indices} == set(range(condition_count))


def test_the_scenario_that_release_0_1_0_stored_matches_the_same_settings_today(request):
    path = request.config.rootpath / "tests" / "data" / "release_0_1_0" / "dataset" / "manifest.json"
    stored = json.loads(path.read_text())

    def flatten_settings(key, value):
        if not isinstance(value, dict):
            return {key.removeprefix("."): value}
        return {
            k: v for name, item in value.items() for k, v in flatten_settings(f"{key}.{name}", item).items()
        }

    scenario = firesim.load_scenario("phoenix", flatten_settings("", stored["scenario"]))
    assert find_scenario_differences(stored, scenario) == []
