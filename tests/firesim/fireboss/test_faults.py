"""Each planner fault changes one decision, and shows in the trial."""

import pytest

import firesim
from firesim.fireboss.faults import FAULTS
from firesim.trial.runner import simulate
from tests.firesim.fixtures import TWO_FIRES, get_trace, run_noiseless_trial, simulate_noiseless_trial

TIGHT_ENVELOPE = {"plans.mbia.envelope_slack": 0.2}


def enable_fault(name):
    return {"fireboss.faults": [name]}


def test_a_blind_replan_selects_a_plan_that_needs_too_many_bulldozers():
    settings = (
        TWO_FIRES
        | TIGHT_ENVELOPE
        | {"fireboss.replan_choice": "informed", "fireboss.smallest_crew": 1, "fireboss.target_h": 12}
    )

    def get_second_plan(*changes):
        end = simulate_noiseless_trial(
            settings, *changes, recoveries=["rm", "wata"], bulldozers=6, dig_rate=120
        )
        return next(line.plan for line in end.boss.journal.lines[1:] if line.fire == 0)

    assert (get_second_plan(), get_second_plan(enable_fault("blind_replan"))) == ("mbia", "model")


def test_a_replan_that_keeps_the_old_crew_has_no_free_bulldozer():
    assert get_trace(
        run_noiseless_trial(TIGHT_ENVELOPE, enable_fault("keeps_crew"), recoveries=["rm"], dig_rate=150)
    )[:3] == ["ip", "rm", "ner"]
    assert "ner" not in get_trace(run_noiseless_trial(TIGHT_ENVELOPE, recoveries=["rm"], dig_rate=150))


def test_a_stale_wind_makes_the_replan_too_tight():
    settings = {"wind.kind": "schedule", "wind.schedule": [{"hour": 2, "speed_kph": 8, "from_deg": 315}]}
    sound, stale = (
        simulate_noiseless_trial(settings, *f, recoveries=["rm"]).boss.journal.lines[1]
        for f in ((), (enable_fault("stale_wind"),))
    )
    assert len(stale.ring.cells) < 0.8 * len(sound.ring.cells)


def test_minutes_for_hours_draws_the_line_at_the_fire_s_edge():
    trial = run_noiseless_trial(enable_fault("minutes_for_hours"))
    assert trial.measures["planned_line"] < 0.7 * run_noiseless_trial().measures["planned_line"]
    assert get_trace(trial)[0] == "vit"


def test_ignoring_fuel_lets_bulldozers_exhaust_it():
    settings = {"bulldozers.tank_h": 6, "bulldozers.reserve_h": 4, "fuel_trucks.count": 4}
    assert run_noiseless_trial(settings).measures["bulldozers_run_dry"] == 0
    assert run_noiseless_trial(settings, enable_fault("ignores_fuel")).measures["bulldozers_run_dry"] > 0


@pytest.mark.parametrize("fault", FAULTS)
def test_a_trial_differs_from_its_sound_twin_only_after_the_fault_is_logged(fault):
    limit = {"time_limit_h": 45, "bulldozers": 8, "fireboss.recoveries": ["wata", "sa", "rm"]}
    faulty, sound = (
        firesim.load_scenario("three-fires", limit | {"fireboss.faults": names}) for names in ([fault], [])
    )
    differing_count = 0
    for seed in range(10, 14):
        expected = firesim.run_trial(sound, seed).event_rows
        end = simulate(faulty, seed)
        first_h = end.boss.journal.fault_minutes.get(fault, 1e9) / 60
        assert [e for e in end.events if e.time < first_h] == [e for e in expected if e.time < first_h]
        differing_count += end.events != expected
    assert differing_count
