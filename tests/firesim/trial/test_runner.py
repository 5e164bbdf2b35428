"""Invariants of all trials."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import firesim
from firesim.fireboss.faults import FAULTS
from firesim.fireboss.recoveries import RECOVERIES
from firesim.trial.runner import simulate
from firesim.trial.variables import DEFAULT_STAGES, get_forceable_variables, get_trial_columns
from tests.firesim.fixtures import TWO_FIRES, build_noiseless_scenario, run_noiseless_trial

SCENARIOS = {
    name: firesim.load_scenario(name) for name in ("phoenix", "benchmark", "three-fires", "yellowstone")
}
scenarios = st.sampled_from(list(SCENARIOS)).map(SCENARIOS.get)
seeds = st.integers(0, 10**15 - 1)


@given(scenarios, seeds, st.sets(st.sampled_from(get_forceable_variables()), min_size=1))
def test_forcing_variables_to_the_values_they_had_changes_nothing(scenario, seed, names):
    factual = firesim.run_trial(scenario, seed)
    do = {name: factual.measures[name] for name in names if factual.measures[name] is not None}
    twin = firesim.run_trial(scenario, seed, do)
    assert (twin.measures, twin.event_rows) == (factual.measures, factual.event_rows)


@given(seeds, st.sampled_from(DEFAULT_STAGES))
def test_forcing_a_stage_changes_no_earlier_variable(seed, name):
    factual = firesim.run_trial(SCENARIOS["benchmark"], seed)
    twin = firesim.run_trial(SCENARIOS["benchmark"], seed, {name: 1.5 * factual.measures[name]})
    earlier = get_forceable_variables()[: get_forceable_variables().index(name)]
    assert [twin.measures[n] for n in earlier] == [factual.measures[n] for n in earlier]
    assert twin.natural[name] == factual.measures[name]
    assert (
        twin.measures["area_burned"] != factual.measures["area_burned"]
        or twin.event_rows != factual.event_rows
    )


@pytest.mark.parametrize("name", ["phoenix", "three-fires"])
def test_a_trial_replays_in_another_process(name):
    command = [sys.executable, "-m", "firesim", "run", name, "--seed", "123456789012345", "--json"]
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    assert json.loads(printed) == firesim.run_trial(name, 123456789012345).measures


def test_halving_the_knob_doubles_the_planning_time():
    normal, slow = (firesim.run_trial("phoenix", 1, {"realtime_knob": knob}) for knob in (1.0, 0.5))
    assert slow.measures["planning_time"] == pytest.approx(2 * normal.measures["planning_time"])


@given(scenarios, seeds)
def test_success_implies_that_the_fire_cannot_spread(scenario, seed):
    end = simulate(scenario, seed, {"realtime_knob": 5})
    wildfire, shape = end.world.wildfire, end.world.landscape.shape
    assert not (wildfire.arrival_min[end.world.line_cells] < np.inf).any()
    if end.success:
        burned = (wildfire.arrival_min <= end.end_min).reshape(shape)
        reachable = ndimage.binary_propagation(burned, mask=burned | wildfire.fuel_left.reshape(shape))
        assert not reachable[[0, -1]].any()
        assert not reachable[:, [0, -1]].any()


@given(scenarios, seeds)
def test_the_fireboss_runs_one_task_at_a_time(scenario, seed):
    intervals = np.array([record[:2] for record in simulate(scenario, seed).boss.scheduler.task_log])
    assert (np.diff(intervals.ravel()) >= 0).all()


def test_a_fire_that_reaches_the_edge_has_escaped():
    measures = run_noiseless_trial(
        {"fires": [{"east_km": 39.2, "north_km": 20}]}, recoveries=RECOVERIES
    ).measures
    assert measures["escaped"]
    assert not measures["success"]
    assert measures["shutdown_time"] == 120


def sample_from(*values):
    return st.sampled_from(values)


@settings(max_examples=100)
@given(
    seeds,
    st.fixed_dictionaries(
        {},
        optional={
            "wind_speed": sample_from(0, 9, 30),
            "moisture": sample_from(1, 40),
            "realtime_knob": sample_from(0.01, 1, 1000),
            "bulldozers": sample_from(1, 2, 12),
            "base_distance": sample_from(0, 1, 19),
            "initial_radius": sample_from(0, 100, 6000),
            "landscape.fuel_model": sample_from(1, 4, 8),
            "landscape.cell_m": sample_from(200, 1000),
            "wind.kind": sample_from("random_walk"),
            "fires": sample_from(TWO_FIRES["fires"], [{"east_km": 20, "north_km": 20, "scatter_km": 1}] * 3),
            "watchtowers.sight_km": sample_from(0, 5),
            "helicopters.count": sample_from(1, 3),
            "fuel_trucks.count": sample_from(1, 3),
            "bulldozers.tank_h": sample_from(0.5, 5),
            "bulldozers.outruns_m_per_min": sample_from(0, 1000),
            "bulldozers.cooling_min": sample_from(0, 100_000),
            "bulldozers.skips_m": sample_from(0, 10_000),
            "fireboss.segments": sample_from(1, 100),
            "fireboss.smallest_crew": sample_from(1, 2),
            "fireboss.idle_limit_min": sample_from(0, 60),
            "fireboss.stale_after_min": sample_from(1, 200),
            "fireboss.replan_choice": sample_from("informed"),
            "fireboss.recoveries": st.lists(sample_from(*RECOVERIES), unique=True)
            | st.just(list(RECOVERIES)),
            "fireboss.faults": st.lists(sample_from(*FAULTS), unique=True),
        },
    ),
)
def test_every_trial_ends_with_consistent_tables(seed, changes):
    trial = firesim.run_trial(build_noiseless_scenario({"time_limit_h": 40}, changes), seed)
    assert list(trial.measures) == [column.name for column in get_trial_columns()]
    assert 0 <= trial.measures["shutdown_time"] <= 40
    assert 0 <= trial.measures["utilization"] <= 1 + 1e-9
    times = [event.time for event in trial.event_rows]
    assert times == sorted(times)
    assert len(trial.snapshot_rows) == trial.measures["recoveries"] <= trial.measures["failures"]


def test_the_dictionary_explains_more_than_forty_measures():
    assert len({column.name for column in get_trial_columns() if column.meaning}) > 40


def test_a_scenario_a_trial_and_a_final_state_display_in_short_lines():
    end = simulate("phoenix", 3)
    assert repr(end.scenario).startswith("<Scenario phoenix: Paper 1")
    assert repr(end).startswith("<FinalState of phoenix, seed 3: ")
    lines = repr(firesim.run_trial("phoenix", 3)).splitlines()
    assert "Outcomes" in lines
    assert max(map(len, lines)) < 100
