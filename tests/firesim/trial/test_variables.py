"""The variables that a scenario chooses: derived factors, decisions and stages."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import firesim
from firesim.scenario.builtin import list_suite_scenarios
from firesim.scenario.factors import FACTORS
from firesim.trial.variables import (
    DECISIONS,
    compute_propensity,
    get_forceable_variables,
    get_mechanisms,
    get_trial_columns,
)
from tests.firesim.fixtures import TWO_FIRES, run_noiseless_trial

SUITE = {name: firesim.load_scenario(name) for name in list_suite_scenarios()}
DISTRICT = SUITE["suite/whole-district"]
suite_scenarios = st.sampled_from(list(SUITE)).map(SUITE.get)
seeds = st.integers(0, 10**15 - 1)


def sample_factors(scenario, name, row_count, do=None):
    return [firesim.run_trial(scenario, seed, do, until=[name]).measures for seed in range(row_count)]


def test_the_suite_has_its_sizes_and_reaches_every_variable():
    sizes = []
    for scenario in SUITE.values():
        trials = [firesim.run_trial(scenario, seed) for seed in range(12)]
        variables = get_forceable_variables(scenario)
        assert all(set(trial.order) == set(variables) for trial in trials)
        assert list(trials[0].measures) == [column.name for column in get_trial_columns(scenario)]
        sizes.append(1 + len(set(variables) & set(get_mechanisms(scenario))))
    counts = [sum(low <= size <= high for size in sizes) for low, high in ((12, 20), (25, 40), (60, 100))]
    assert counts == [12, 8, 4]


@settings(max_examples=60)
@given(suite_scenarios, seeds, st.randoms())
def test_a_variable_acts_only_through_its_settled_value(scenario, seed, random):
    """With a variable held at its value, redrawing its noise changes nothing but its natural value."""
    factual = firesim.run_trial(scenario, seed)
    names = [name for name in factual.order if name in get_mechanisms(scenario)]
    do = {}
    for name in random.sample(names, random.randint(1, len(names))):
        do |= {name: factual.measures[name], f"noise.{name}": (seed + 1) % 10**15}
    twin = firesim.run_trial(scenario, seed, do)
    assert (twin.measures, twin.event_rows) == (factual.measures, factual.event_rows)


@pytest.mark.parametrize("name", ["suite/whole-district", "suite/fire-cluster"])
def test_a_variable_s_noise_reaches_it_and_no_earlier_variable(name):
    scenario = SUITE[name]
    factual = firesim.run_trial(scenario, 1)
    for index, variable in enumerate(factual.order):
        if variable in get_mechanisms(scenario):
            twins = [
                firesim.run_trial(scenario, 1, {f"noise.{variable}": k}, until=[variable])
                for k in range(2, 60 if variable in DECISIONS or variable in FACTORS else 4)
            ]
            assert len({twin.measures[variable] for twin in twins}) > 1, variable
            assert all(
                twins[0].measures[earlier] == factual.measures[earlier] for earlier in factual.order[:index]
            )


@given(suite_scenarios, seeds, seeds)
def test_any_mixture_of_natural_values_can_be_forced(scenario, seed, other_seed):
    first, second = (firesim.run_trial(scenario, each) for each in (seed, other_seed))
    do = {name: (first, second)[index % 2].measures[name] for index, name in enumerate(first.order)}
    do = {name: value for name, value in do.items() if value is not None}
    twin = firesim.run_trial(scenario, seed, do)
    assert all(twin.measures[name] == do[name] for name in twin.order if name in do)


@given(suite_scenarios, seeds, st.randoms())
def test_until_stops_after_the_last_named_variable(scenario, seed, random):
    full = firesim.run_trial(scenario, seed)
    names = random.sample(full.order, 2)
    stopped = firesim.run_trial(scenario, seed, until=names)
    assert stopped.order == full.order[: max(map(full.order.index, names)) + 1]
    assert [stopped.measures[name] for name in stopped.order] == [
        full.measures[name] for name in stopped.order
    ]
    assert "shutdown_time" not in stopped.measures
    assert firesim.run_trial(scenario, seed, until=[*names, "shutdown_time"]).measures == full.measures


def test_until_refuses_an_unknown_name():
    with pytest.raises(firesim.InputError, match="until: there is no variable 'windspeed'"):
        firesim.run_trial("phoenix", until=["windspeed"])


def test_later_plans_and_fires_have_stage_variables():
    stages = {
        "stages": {"variables": ["planned_line", "planning_time"], "plans": 2},
        "bulldozers.dig_m_per_h": 400,
    }
    overrides = TWO_FIRES | stages | {"fireboss.largest_crew": 4, "plans.mbia.envelope_slack": 0.01}
    trial = run_noiseless_trial(overrides, {"bulldozers.crew_pace": 0.5}, recoveries=["rm"], bulldozers=8)
    assert {"planned_line", "planned_line_fire1", "planning_time_plan1"} <= set(trial.order)
    twin = run_noiseless_trial(
        overrides, {"bulldozers.crew_pace": 0.5}, recoveries=["rm"], bulldozers=8, planning_time_plan1=1e5
    )
    assert twin.natural["planning_time_plan1"] == trial.measures["planning_time_plan1"]
    assert twin.measures["utilization"] > 0.8 > trial.measures["utilization"]


def test_each_fire_spreads_at_its_own_rate():
    do = {"planning_time": 1e5, "initial_radius": 300, "spread_rate": 1}
    for rate, expected_range in ((1, (0.8, 1.2)), (0.2, (0.1, 0.4))):
        wildfire = firesim.simulate(
            SUITE["suite/two-fires"], 0, do | {"spread_rate_fire1": rate}
        ).world.wildfire
        assert expected_range[0] < wildfire.get_area_ha(1) / wildfire.get_area_ha(0) < expected_range[1]


def test_each_bulldozer_digs_at_its_own_rate_after_its_own_turnout():
    do = {"line_rate_bulldozer0": 200, "line_rate_bulldozer1": 500, "turnout_time_bulldozer1": 90}
    bulldozers = firesim.simulate(
        SUITE["suite/fleet"], 0, do | {"initial_radius": 500}
    ).field_agents.bulldozers
    minutes = [
        next(end_min - start_min for start_min, end_min, activity, _ in each.moves if activity == "dig")
        for each in bulldozers[:2]
    ]
    assert minutes[0] / minutes[1] in [pytest.approx(2.5 * 2**power) for power in (-0.5, 0, 0.5)]
    assert min(start_min for start_min, *_ in bulldozers[1].moves) > 90


def test_an_omitted_factor_transmits_an_effect_and_a_constant_one_blocks_it():
    def measure_dig_rate(overrides):
        return run_noiseless_trial({"time_limit_h": 5} | overrides).measures["dig_rate"]

    assert measure_dig_rate({"rainfall": 60}) < 0.8 * measure_dig_rate({})
    assert measure_dig_rate({"rainfall": 60, "ground_firmness": 1, "crew_fatigue": 10}) == measure_dig_rate(
        {"ground_firmness": 1, "crew_fatigue": 10}
    )


def test_a_log_normal_factor_follows_its_truncated_distribution():
    scenario = firesim.load_scenario(
        "initial-attack", {"rainfall": {"median": 10, "scatter": 0.8, "high": 20}}
    )
    logarithms = np.log([row["rainfall"] / 10 for row in sample_factors(scenario, "rainfall", 1000)]) / 0.8
    assert stats.kstest(logarithms, stats.truncnorm(-np.inf, np.log(2) / 0.8).cdf).pvalue > 0.001


def test_the_equations_match_worked_values():
    def derive_value(name, **values):
        return FACTORS[name].derive_value(values)

    # Water's saturation pressure is 23.39 hPa at 20 °C.
    assert derive_value("humidity", temperature=20, vapour_pressure=11.695) == pytest.approx(50, abs=0.2)
    # The published short form of the danger index is 1.25 D exp((T - H) / 30 + 0.0234 V).
    weather = {"temperature": 38, "humidity": 14, "open_wind": 40}
    expected_index = 1.25 * 8 * np.exp((38 - 14) / 30 + 0.0234 * 40)
    assert derive_value("danger_index", drought_factor=8, **weather) == pytest.approx(
        expected_index, rel=0.03
    )
    # Wood at 21 °C and 65 % humidity holds about 12 % of water.
    moisture = derive_value("moisture", temperature=21, fuel_temperature=21, humidity=65, soil_moisture=0)
    assert moisture == pytest.approx(12, abs=0.6)


def test_a_decision_is_taken_with_its_propensity():
    scenario = SUITE["suite/high-wind"]
    rows = sample_factors(scenario, "reinforcement", 1500)
    propensities = np.array([compute_propensity(scenario, "reinforcement", row) for row in rows])
    cues, row = scenario.dispatch.reinforcement.cues, rows[0]
    log_odds = row["dispatcher_bias"] + sum(cue.weight * (row[cue.factor] - cue.reference) for cue in cues)
    assert propensities[0] == pytest.approx(special.expit(log_odds))
    decisions = np.array([row["reinforcement"] for row in rows])
    for is_in_group in (propensities < 0.4, propensities > 0.6):
        assert decisions[is_in_group].mean() == pytest.approx(propensities[is_in_group].mean(), abs=0.05)


def test_decisions_change_the_fleet_and_the_plan():
    for value in (0, 1):
        do = {"reinforcement": value, "conservative_plan": value, "bulldozers": 4, "first_plan": "shell"}
        end = firesim.simulate(DISTRICT, 0, do)
        assert (len(end.field_agents.bulldozers), end.boss.journal.lines[0].plan) == [
            (4, "shell"),
            (6, "model"),
        ][value]


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"rainfall": {"derived": True}}, "factors.rainfall: has no equation"),
        ({"rainfall": {"median": 500, "scatter": 1}}, "median must be above 0 and below 200, got 500"),
        ({"rainfall": {"median": 5}}, "factors.rainfall: scatter: Field required"),
        ({"humidity": {"derived": True, "high": 200}}, "must be a number from 1 to 100, got 200"),
        ({"base_distance": {"derived": True}}, "base_distance = 500"),
        ({"stages.variables": ["dig_rat"]}, "Did you mean 'dig_rate'?"),
        ({"stages.variables": ["line_rate"]}, "line_rate needs stages.bulldozers above 0"),
        (
            {"dispatch.reinforcement.cues": [{"factor": "humidity", "reference": 1, "weight": 1}]},
            "'humidity'",
        ),
    ],
)
def test_invalid_variables_are_refused_by_name(overrides, expected_message):
    with pytest.raises(firesim.InputError) as raised:
        firesim.load_scenario("initial-attack", overrides)
    assert expected_message in str(raised.value)
