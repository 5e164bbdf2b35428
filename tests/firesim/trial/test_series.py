"""Time series: recording, interventions at a step, and the mechanisms of a season."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import firesim
from firesim.scenario.builtin import list_suite_scenarios
from firesim.trial.season_equations import FORCEABLE_SERIES
from firesim.trial.series import OUTCOME_SERIES
from firesim.trial.variables import get_mechanisms, get_series_columns

SEASON = firesim.load_scenario("season", {"time_limit_h": 60})
seeds = st.integers(0, 10**15 - 1)


def get_factual_paths(trial):
    names = [column.name for column in get_series_columns(trial.scenario) if column.kind == "series"]
    return {f"{name}@{step}": value for name in names for step, value in trial.series[name].items()}


@pytest.mark.parametrize(("name", "seed_count"), [("phoenix", 12), ("three-fires", 3)])
def test_recording_and_forcing_the_factual_paths_change_no_trial(name, seed_count):
    plain, sampled = (firesim.load_scenario(name, extra) for extra in ({}, {"series.step_h": 1.5}))
    for seed in range(seed_count):
        expected, trial = firesim.run_trial(plain, seed), firesim.run_trial(sampled, seed)
        twin = firesim.run_trial(sampled, seed, get_factual_paths(trial))
        assert expected.measures == trial.measures == twin.measures
        assert expected.event_rows == trial.event_rows == twin.event_rows
        totals = trial.series[["area_growth", "line_dug", "failures"]].sum().tolist()
        assert totals == pytest.approx(
            [expected.measures[n] for n in ("area_burned", "fireline_built", "failures")]
        )


def test_a_forced_wind_lasts_one_step_in_a_scenario_without_a_season():
    scenario = firesim.load_scenario("phoenix", {"series.step_h": 2, "time_limit_h": 8, "wind_speed": 3})
    factual, twin = (firesim.run_trial(scenario, 1, do).series for do in ({}, {"wind_speed@2": 12}))
    assert twin["wind_speed"].tolist() == [3, 3, 12, 3]
    assert twin["area_growth"][2] > 2 * factual["area_growth"][2]


@settings(max_examples=8)
@given(seeds)
def test_forcing_every_series_to_its_factual_path_reproduces_a_season(seed):
    factual = firesim.run_trial(SEASON, seed)
    twin = firesim.run_trial(SEASON, seed, get_factual_paths(factual))
    assert (twin.measures, twin.event_rows) == (factual.measures, factual.event_rows)
    assert twin.series_rows == twin.series_natural_rows == factual.series_rows


@pytest.mark.parametrize("name", FORCEABLE_SERIES)
def test_an_intervention_changes_nothing_before_it_and_something_after_it(name):
    factual = firesim.run_trial(SEASON, 4)
    value, column = 2 * factual.series[name][2].item() + 1, factual.series.columns.get_loc(name)
    twin = firesim.run_trial(SEASON, 4, {f"{name}@2": min(value, FORCEABLE_SERIES[name].bounds.high)})
    expected, actual = (np.ravel(trial.series_rows) for trial in (factual, twin))
    forced_index = 2 * factual.series.shape[1] + column
    changed = np.flatnonzero(expected != actual)
    assert changed[0] == forced_index
    assert (len(changed) == 1) == (name == "placebo")
    assert twin.series_natural_rows[2][column] == factual.series_rows[2][column]


def test_crews_arrive_after_the_mobilization_delay():
    factual = firesim.run_trial(SEASON, 4)
    held = {name: value for name, value in get_factual_paths(factual).items() if "crew_size" not in name}
    twin = firesim.run_trial(SEASON, 4, held | {"reported_size@10": 1000})
    assert np.flatnonzero(twin.series["crew_size"] != factual.series["crew_size"])[0] == 12


@pytest.mark.parametrize("name", ["dig_rate@11", "area_growth@11"])
def test_until_stops_at_a_step_with_the_same_values(name):
    factual, stopped = (firesim.run_trial(SEASON, 4, until=until) for until in (None, [name]))
    column = factual.series.columns.get_loc(name.removesuffix("@11"))
    assert stopped.series_rows[:11] == factual.series_rows[:11]
    assert stopped.series_rows[11][: column + 1] == factual.series_rows[11][: column + 1]
    assert len(stopped.series_rows) == 12


def test_a_season_is_stationary_and_a_longer_one_extends_a_shorter_one():
    trial = firesim.run_trial("season", 3)
    series = trial.series
    assert list(series) == ["step", *FORCEABLE_SERIES, *OUTCOME_SERIES]
    assert len(series) == 500
    assert series.notna().all(axis=None)
    assert trial.series_rows[:29] == firesim.run_trial(SEASON, 3).series_rows[:29]
    halves = series.groupby(series["step"] // 250)[["area_growth", "line_dug"]].mean()
    assert halves.iloc[1].tolist() == pytest.approx(halves.iloc[0].tolist(), rel=0.5)
    by_hour = series.groupby((10 + 2 * series["step"]) % 24)
    assert by_hour["temperature"].mean().idxmax() in (14, 16)
    assert by_hour["moisture"].mean().idxmin() in (16, 18, 20)


def test_a_fire_that_is_handed_over_stops_spreading():
    overrides = {"season.fires_per_day": 0, "season.handover_h": 4, "time_limit_h": 20}
    trial = firesim.run_trial(
        firesim.load_scenario("season", overrides), 1, {"planning_time": 1e5, "crew_size@0": 0}
    )
    assert trial.events.query("event == 'fire_handed_over'")["time"].tolist() == [4]
    assert trial.series["area_growth"][0] > 0 == trial.series["area_growth"][2:].sum()
    assert (trial.measures["success"], trial.measures["fires_contained"]) == (False, 0)


@pytest.mark.parametrize("name", list_suite_scenarios(timeseries=True))
def test_each_series_has_a_noise_mechanism_of_its_own(name):
    scenario = firesim.load_scenario(name, {"time_limit_h": 24})
    variable = scenario.season.variables[0]
    assert {f"series_{each}" for each in scenario.season.variables} <= set(get_mechanisms(scenario))
    factual, twin = (firesim.run_trial(scenario, 1, do) for do in ({}, {f"noise.series_{variable}": 2}))
    assert (factual.series[variable] != twin.series[variable]).all()


def test_a_sweep_stores_the_series(tmp_path):
    dataset = firesim.sweep(SEASON, 2, workers=1, out=tmp_path / "data")
    firesim.export(tmp_path / "data", tmp_path / "series.csv", "series")
    stored = np.loadtxt(tmp_path / "series.csv", delimiter=",", skiprows=1)
    expected = firesim.run_trial(SEASON, dataset.trials["seed"][1]).series_rows
    assert stored[stored[:, 0] == 1, 1:] == pytest.approx(np.array(expected))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["phoenix", "--do", "wind_speed@4=3"], "phoenix has no time series"),
        (["season", "--do", "wind_speed@500=3"], "the step must be an integer from 0 to 499, got '500'"),
        (["season", "--do", "wind_speed@04=3"], "the step must be an integer"),
        (["season", "--do", "windspeed@4=3"], "Did you mean 'wind_speed'?"),
        (["season", "--do", "line_dug@4=3"], "line_dug is an outcome series"),
        (["season", "--do", "ignitions@4=1.5"], "ignitions@4 must be an integer from 0 to 5"),
        (["season", "--set", "season.variables=[rain]"], "there is no forceable series 'rain'"),
        (["season", "--set", "season.extent_km=40"], "season.extent_km reaches too far"),
        (["season", "--set", "time_limit_h=9000"], "time_limit_h: must be at most 3600"),
        (["phoenix", "--set", "season.variables=[]"], "needs series.step_h"),
    ],
)
def test_invalid_series_options_are_refused_by_name(arguments, expected_message, cli):
    result = cli("run", *arguments)
    assert (result.status, result.out) == (2, "")
    assert expected_message in result.err
