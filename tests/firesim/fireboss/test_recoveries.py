"""Each recovery resolves a failure in some scenario, with an observable effect on the trial."""

import pytest

from firesim.fireboss.decision_log import RecoveryChoice
from tests.firesim.fixtures import (
    TWO_FIRES,
    get_trace,
    run_noiseless_trial,
    simulate_noiseless_trial,
    write_fuel_map,
)

SLOW_CREW = {"plans.mbia.envelope_slack": 0.2, "plans.mbia.margin_h": 24}
FAST_FIRE = {"plans.mbia.envelope_slack": 100, "plans.mbia.margin_h": 2, "bulldozers.skips_m": 0}


def test_wata_waits_until_the_first_fire_releases_its_crew():
    assert get_trace(run_noiseless_trial(TWO_FIRES, {"fireboss.wait_min": 900}, recoveries=["wata"]))[:2] == [
        "ner",
        "wata",
    ]
    too_soon = run_noiseless_trial(TWO_FIRES, {"fireboss.wait_min": 10}, recoveries=["wata"])
    assert get_trace(too_soon, ("failure", "attempt", "recovery"))[:3] == ["ner", "wata", "ner"]
    assert too_soon.events.query("event == 'wata'")["kind"].iloc[0] == "attempt"


def test_rv_requests_a_new_report_so_that_planning_resumes():
    stale = {"fireboss.stale_after_min": 300, "watchtowers.report_every_min": 60_000}
    assert run_noiseless_trial(stale, recoveries=["rm"], dig_rate=100).measures["number_of_plans"] == 1
    recovered = run_noiseless_trial(stale, recoveries=["rm", "rv"], dig_rate=100)
    assert "rv" in get_trace(recovered)
    assert recovered.measures["number_of_plans"] > 1


def test_rav_keeps_a_late_plan_that_finishes_before_the_fire_arrives():
    trial = run_noiseless_trial(SLOW_CREW, recoveries=["rav"], dig_rate=170)
    assert get_trace(trial)[:2] == ["ip", "rav"]
    assert trial.measures["success"]
    assert (
        trial.measures["failures_ip"] < run_noiseless_trial(SLOW_CREW, dig_rate=170).measures["failures_ip"]
    )


def test_rav_fails_if_the_plan_cannot_finish_in_time():
    assert run_noiseless_trial(SLOW_CREW, recoveries=["rav"], dig_rate=20).choices[0] == RecoveryChoice(
        1, "ip", ("rav",), None
    )


def test_sa_shares_a_long_segment_with_an_idle_bulldozer():
    settings = {"fireboss.segments": 2, "fireboss.idle_limit_min": 240, "plans.mbia.margin_h": 24}
    shared = run_noiseless_trial(settings, recoveries=["sa"])
    assert get_trace(shared)[:2] == ["nrs", "sa"]
    assert shared.measures["shutdown_time"] < 0.8 * run_noiseless_trial(settings).measures["shutdown_time"]


def test_sa_proceeds_with_the_bulldozers_that_are_free():
    settings = TWO_FIRES | {"fireboss.largest_crew": 4, "fireboss.plans": ["mbia"]}
    end = simulate_noiseless_trial(settings, recoveries=["sa"], bulldozers=7)
    assert [line.fire for line in end.boss.journal.lines] == [0, 1]
    assert end.boss.journal.lines[1].minute < end.world.contained_min[0]


def test_spa_projects_by_the_mean_wind_when_a_gust_makes_every_plan_fail():
    gust = [{"hour": 12, "speed_kph": 25, "from_deg": 315}, {"hour": 13.5, "speed_kph": 3, "from_deg": 315}]
    settings = {
        "wind.kind": "schedule",
        "wind.schedule": gust,
        "fires": [{"east_km": 20, "north_km": 20}, {"east_km": 12, "north_km": 28, "hour": 12}],
        "fireboss.largest_crew": 4,
        "fireboss.longest_line_km": 40,
    }
    assert get_trace(run_noiseless_trial(settings, recoveries=["spa"], bulldozers=8))[:2] == ["prj", "spa"]


def test_aab_assigns_a_free_bulldozer():
    def count_digging_bulldozers(recoveries):
        end = simulate_noiseless_trial(
            SLOW_CREW, {"fireboss.largest_crew": 4}, recoveries=recoveries, bulldozers=5, dig_rate=170
        )
        return sum(bulldozer.dug_m > 0 for bulldozer in end.field_agents.bulldozers)

    assert (count_digging_bulldozers([]), count_digging_bulldozers(["aab"])) == (4, 5)


def test_aab_reassigns_a_bulldozer_from_another_fire():
    events = run_noiseless_trial(TWO_FIRES, recoveries=["aab"]).events.query("kind == 'failure'")
    assert events[["event", "fire"]].to_numpy().tolist()[:2] == [["ner", 1], ["ru", 0]]


@pytest.mark.parametrize("spread_rate", [1.6, 1.7, 1.8])
@pytest.mark.parametrize(("method", "whole_plans"), [("rp", False), ("rm", True)])
def test_replanning_contains_a_fire_that_outran_the_first_line(method, whole_plans, spread_rate):
    assert not run_noiseless_trial(FAST_FIRE, spread_rate=spread_rate).measures["success"]
    trial = run_noiseless_trial(FAST_FIRE, recoveries=[method], spread_rate=spread_rate)
    assert get_trace(trial)[:2] == ["vit", method]
    assert trial.measures["success"]
    assert (trial.measures["number_of_plans"] > 1) == whole_plans


def test_a_replan_reuses_the_line_already_dug():
    end = simulate_noiseless_trial(
        {"plans.mbia.envelope_slack": 0.3, "fireboss.plans": ["mbia"]}, recoveries=["rm"], dig_rate=150
    )
    first, second = end.boss.journal.lines[:2]
    dug = {
        cell
        for cell, minute in zip(end.world.line_cells, end.world.line_minutes, strict=True)
        if minute < second.minute
    }
    assert len(dug.intersection(second.ring.cells.tolist())) > len(dug) / 2
    assert second.ring.dig_m.sum() < first.ring.dig_m.sum()


def test_a_plan_uses_a_river_as_a_barrier(tmp_path):
    def draw_river(codes):
        codes[:, 107] = 98

    assert run_noiseless_trial(write_fuel_map(tmp_path, draw_river)).measures["success"]
    assert (
        run_noiseless_trial(write_fuel_map(tmp_path, draw_river)).measures["fireline_built"]
        < 0.8 * run_noiseless_trial().measures["fireline_built"]
    )


def test_when_one_method_fails_another_is_tried():
    trial = run_noiseless_trial(SLOW_CREW, recoveries=["rav", "rm"], dig_rate=20, **{"recovery.1": "rav"})
    first = trial.events.query("failure_id == 1")
    assert first[["kind", "event"]].to_numpy().tolist() == [
        ["failure", "ip"],
        ["attempt", "rav"],
        ["recovery", "rm"],
    ]


@pytest.mark.parametrize("method", ["rav", "rm"])
def test_a_forced_recovery_goes_first_and_changes_no_earlier_event(method):
    free, forced = (
        run_noiseless_trial(SLOW_CREW, recoveries=["rav", "rm"], dig_rate=170, **do)
        for do in ({}, {"recovery.1": method})
    )
    assert forced.choices[0].method == method
    assert forced.event_rows[:3] == free.event_rows[:3]


def test_a_snapshot_lasts_until_its_fire_next_fails():
    trial = run_noiseless_trial(FAST_FIRE, {"time_limit_h": 40}, recoveries=["rm"], spread_rate=4)
    snapshots, failures = trial.snapshots, trial.events.query("kind == 'failure'")
    ends = (snapshots["time"] + snapshots["interval"]).tolist()
    assert ends == pytest.approx([*failures["time"][1:], 40])
    assert snapshots["ended_by"].tolist() == [*failures["event"][1:], "trial_end"]
    assert snapshots["censored"].tolist() == [False] * (len(ends) - 1) + [True]
