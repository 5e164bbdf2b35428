"""Guards the calibration of `phoenix`, on seeds that no fit has used. Margins allow for sampling error."""

import pytest

import firesim
from firesim.studies.path_analysis.experiment import TARGETS, measure_figures

pytestmark = pytest.mark.xdist_group("calibration")

TRIAL_COUNT = 1000
# Two standard errors at this many trials, by the first word of a figure's key.
SAMPLING_ERRORS = {"success": 0.05, "old": 0.08, "fireline": 2, "r": 0.08, "r2": 0.03, "2:": 0.02}


@pytest.fixture(scope="module")
def trials():
    return firesim.sweep("phoenix", TRIAL_COUNT, seed=1994, workers=1).trials


def test_phoenix_meets_the_targets_of_paper_1(trials):
    figures = measure_figures(trials)
    for key, target in TARGETS.items():
        error = SAMPLING_ERRORS.get(key.split()[0], 0)
        assert target.low - error <= figures[key] <= target.high + error, target.label


def test_more_wind_needs_more_line(trials):
    line_m = trials.groupby("wind_speed")["fireline_built"].mean()
    assert line_m[3] < line_m[6] < line_m[9]


def test_a_slower_knob_raises_utilization_and_replanning(trials):
    by_knob = trials.groupby("realtime_knob")[["utilization", "number_of_plans"]].mean()
    assert by_knob["utilization"].is_monotonic_decreasing
    assert by_knob["number_of_plans"][[0.45, 1, 5]].is_monotonic_decreasing


def test_model_replans_least(trials):
    assert trials.groupby("first_plan")["number_of_plans"].mean().idxmin() == "model"


def test_halving_the_cells_hardly_changes_the_success_rate(trials):
    scenario = firesim.load_scenario("phoenix", {"landscape.cell_m": 75})
    coarse, fine = trials.head(120), firesim.sweep(scenario, 120, seed=1994, workers=1).trials
    assert coarse["seed"].equals(fine["seed"])
    assert abs(coarse["success"].mean() - fine["success"].mean()) < 0.08
