import numpy as np
import pytest

from firesim.trial.runner import simulate
from tests.firesim.fixtures import TWO_FIRES, get_trace, run_noiseless_trial, simulate_noiseless_trial

GRASS = {"landscape": {"width_km": 40, "height_km": 40, "fuel_model": 2}, "time_limit_h": 12}


def test_detection_time_grows_with_tower_distance_and_falls_with_fire_size():
    baseline = run_noiseless_trial().measures["detection_delay"]
    assert run_noiseless_trial(base_distance=15).measures["detection_delay"] > baseline
    assert run_noiseless_trial(initial_radius=1400).measures["detection_delay"] < baseline


def test_the_fireboss_plans_for_the_reported_fire_and_not_the_true_one():
    baseline = run_noiseless_trial()
    size_ha = baseline.measures["reported_size"]
    assert (
        run_noiseless_trial(reported_size=4 * size_ha).measures["planned_line"]
        > 1.3 * baseline.measures["planned_line"]
    )
    faster = run_noiseless_trial(
        spread_rate=3, reported_size=size_ha, detection_delay=baseline.measures["detection_delay"]
    )
    assert faster.measures["planned_line"] == baseline.measures["planned_line"]


def test_a_fire_beyond_tower_range_is_undetected_until_a_helicopter_patrol():
    short_sight = {"watchtowers.sight_km": 1, "time_limit_h": 40}
    assert run_noiseless_trial(short_sight, base_distance=15).measures["number_of_plans"] == 0
    sighting = run_noiseless_trial(short_sight, {"helicopters.count": 1}, base_distance=15).events.query(
        "event == 'fire_sighted'"
    )
    assert sighting["agent"].tolist() == ["helicopter_0"]
    assert sighting["time"].iloc[0] > 8


def test_line_length_equals_dig_time_times_dig_rate():
    measures = run_noiseless_trial().measures
    assert measures["fireline_built"] == pytest.approx(measures["digging_time"] * measures["dig_rate"])


def test_the_first_drive_takes_the_distance_over_the_speed():
    near, far = (
        run_noiseless_trial({"wind.from_deg": 270}, base_distance=km).measures["travel_time"]
        for km in (5, 15)
    )
    assert far - near == pytest.approx(10 / 5 * 60, rel=0.15)


def test_idle_bulldozers_retreat_from_a_slow_fire():
    end = simulate_noiseless_trial({"time_limit_h": 60}, base_distance=1.5, planning_time=1e5)
    for bulldozer in end.field_agents.bulldozers:
        assert bulldozer.alive
        assert bulldozer.retreat_count > 0
    assert end.world.wildfire.arrival_min[end.world.base] < end.end_min


def test_a_front_above_the_retreat_limit_destroys_a_bulldozer():
    def count_lost_bulldozers(outruns):
        settings = GRASS | {"bulldozers.outruns_m_per_min": outruns, "plans.mbia.margin_h": 0}
        return run_noiseless_trial(settings, spread_rate=14, wind_speed=2, base_distance=2).measures[
            "bulldozers_lost"
        ]

    assert count_lost_bulldozers(1) > count_lost_bulldozers(1000)


def test_a_bulldozer_resumes_after_a_truck_refuels_it():
    settings = {"bulldozers.tank_h": 4, "bulldozers.reserve_h": 0, "plans.mbia.margin_h": 30}
    assert not run_noiseless_trial(settings).measures["success"]
    assert run_noiseless_trial(settings, {"fuel_trucks.count": 2}).measures["success"]


def test_merged_fires_share_one_operation():
    settings = {"fires": [{"east_km": 20, "north_km": 20}, {"east_km": 21.3, "north_km": 19, "hour": 1}]}
    trial = run_noiseless_trial(settings, recoveries=["rm", "wata"])
    assert "fires_merged" in get_trace(trial, ("world",))
    assert trial.measures["success"]
    assert trial.events.query("event == 'fire_contained'")["time"].nunique() == 1


def test_a_trial_ends_with_all_bulldozers_at_the_base():
    end = simulate_noiseless_trial(TWO_FIRES, recoveries=["wata", "rm"])
    assert end.success
    assert {bulldozer.cell for bulldozer in end.field_agents.bulldozers} == {end.world.base}
    assert end.end_min == max(
        stop for bulldozer in end.field_agents.bulldozers for _, stop, _, _ in bulldozer.moves
    )


def test_a_random_walk_respects_its_step_size_and_bounds():
    winds = np.array(simulate_noiseless_trial({"wind.kind": "random_walk"}, planning_time=1e5).world.winds)
    minutes, speeds, turns = np.diff(winds, axis=0).T
    assert set(minutes) == {30}
    assert 2.8 < np.abs(speeds).max() <= 3
    assert 14 < np.abs((turns + 180) % 360 - 180).max() <= 15
    assert 0 <= winds[:, 1].min() < winds[:, 1].max() <= 15


def test_bulldozers_avoid_cells_that_ignite_during_a_drive():
    drives = crossings = 0
    for seed in range(12):
        end = simulate("benchmark", seed, {"wind_speed": 9, "moisture": 6, "realtime_knob": 0.7})
        for bulldozer in end.field_agents.bulldozers:
            for start, stop, activity, cells in bulldozer.moves:
                caught = end.world.wildfire.arrival_min[list(cells)]
                drives += activity == "drive"
                crossings += ((caught > start) & (caught < np.linspace(start, stop, len(cells)))).sum() >= 3
    assert crossings < drives / 100


def test_all_bulldozers_return_after_an_unreported_merge_of_two_fires():
    settings = {
        "fires": [{"east_km": 20, "north_km": 20}, {"east_km": 21.5, "north_km": 20}],
        "watchtowers.report_every_min": 60_000,
        "plans.model.margin_h": 60,
        "fireboss.longest_plan_h": 100,
        "fireboss.plans": ["model"],
    }
    measures = run_noiseless_trial(settings, first_plan="model").measures
    assert measures["success"]
    assert measures["shutdown_time"] < measures["containment_time"] + 5
