"""Each failure is raised in a scenario with its cause, and not in the same scenario without it."""

from tests.firesim.fixtures import TWO_FIRES, get_trace, run_noiseless_trial, write_fuel_map

NO_ENVELOPE = {"plans.mbia.envelope_slack": 100}


def list_failures(*changes, **options):
    return get_trace(run_noiseless_trial(*changes, **options), kinds=("failure",))


def test_a_sound_plan_without_noise_never_fails():
    trial = run_noiseless_trial()
    assert trial.measures["success"]
    assert trial.measures["number_of_plans"] == 1
    assert get_trace(trial) == []


def test_ip_a_slow_crew_falls_behind_the_envelope():
    assert list_failures(dig_rate=100)[0] == "ip"
    assert "ip" not in list_failures(NO_ENVELOPE, dig_rate=100)


def test_vit_a_fire_faster_than_projected_reaches_a_segment_first():
    assert list_failures(NO_ENVELOPE, {"bulldozers.skips_m": 0}, spread_rate=2)[0] == "vit"


def test_vit_is_predicted_when_orders_are_delayed():
    trial = run_noiseless_trial(NO_ENVELOPE, spread_rate=0.01, planning_time=40 * 60)
    assert get_trace(trial)[0] == "vit"
    assert trial.measures["retreats"] == 0


def test_fne_detours_around_the_fire_leave_the_line_open():
    assert list_failures(NO_ENVELOPE, {"bulldozers.skips_m": 10_000}, spread_rate=2)[0] == "fne"


def test_ner_a_second_fire_finds_the_fleet_busy():
    assert list_failures(TWO_FIRES)[0] == "ner"
    assert "ner" not in list_failures(TWO_FIRES, {"fireboss.largest_crew": 4}, bulldozers=8)


def test_ru_a_bulldozer_exhausts_its_fuel_without_a_truck():
    small_tank = {"bulldozers.tank_h": 6, "bulldozers.reserve_h": 4}
    assert list_failures(small_tank)[0] == "ru"
    assert "ru" not in list_failures(small_tank, {"fuel_trucks.count": 4})


def test_nrs_four_bulldozers_share_three_segments():
    assert list_failures({"fireboss.segments": 3, "fireboss.idle_limit_min": 240})[0] == "nrs"
    assert "nrs" not in list_failures({"fireboss.idle_limit_min": 240})


def test_cfp_no_plan_applies_in_a_strong_wind():
    def limit_wind(kph):
        return {f"plans.{plan}.strongest_wind_kph": kph for plan in ("shell", "mbia", "model")}

    assert list_failures(TWO_FIRES, limit_wind(2))[0] == "cfp"
    assert "cfp" not in list_failures(TWO_FIRES, limit_wind(4))


def test_ccp_a_river_separates_the_base_from_the_fire(tmp_path):
    def draw_river(codes):
        codes[:, 75] = 98

    def draw_bridged_river(codes):
        draw_river(codes)
        codes[90, 75] = 91

    assert list_failures(write_fuel_map(tmp_path, draw_river))[0] == "ccp"
    assert list_failures(write_fuel_map(tmp_path, draw_bridged_river)) == []


def test_prj_the_projection_exceeds_the_map_bounds():
    assert list_failures({"fires": [{"east_km": 38.9, "north_km": 20}]})[0] == "prj"


def test_ccv_a_replan_finds_the_last_report_too_old():
    settings = {"fireboss.stale_after_min": 300}
    assert "ccv" in list_failures(
        settings, {"watchtowers.report_every_min": 6000}, recoveries=["rm"], dig_rate=100
    )
    assert "ccv" not in list_failures(settings, recoveries=["rm"], dig_rate=100)


def test_a_failure_records_the_numbers_that_its_check_compared():
    assert run_noiseless_trial(TWO_FIRES).choices[0].compared == {"required": 4, "available": 0}
    compared = run_noiseless_trial(dig_rate=100).choices[0].compared
    assert compared["lag"] > compared["slack"] == 0.5
