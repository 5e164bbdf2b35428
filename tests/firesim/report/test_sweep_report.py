import html

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import firesim
from firesim.report.sweep_report import assign_levels, estimate_effect, summarize_sweep, write_report
from firesim.trial import plugins
from tests.browser import find_page_faults

pytestmark = pytest.mark.xdist_group("sweep_report")

HOSTILE_NAME = '<b>x</b> a"b $x_1 =1+1 größe'


@pytest.fixture(scope="module")
def dataset():
    before = plugins.get_registered_plugins()
    plugins.register_measure(HOSTILE_NAME, lambda end: end.end_min)
    scenario = firesim.load_scenario(
        "phoenix", {"name": HOSTILE_NAME, "realtime_knob": 2, "first_plan": "model"}
    )
    vary = {"wind_speed": [1, 5, 12], "placebo": [0, 1]}
    try:
        return firesim.sweep(scenario, vary=vary, replicates=15, common_seeds=True, workers=1)
    finally:
        plugins.install_plugins(before)


def test_the_wind_ranks_above_a_placebo_and_the_means_match_the_table(dataset):
    wind, placebo = summarize_sweep(dataset).to_dict()["factors"]
    assert (wind["name"], placebo["name"]) == ("wind_speed", "placebo")
    assert wind["effects"]["area_burned"]["share"]["low"] > 0.1
    assert placebo["effects"]["area_burned"]["share"]["estimate"] == 0
    assert (wind["levels"], wind["trials"]) == (["1", "5", "12"], [30, 30, 30])
    for name, effect in wind["effects"].items():
        means = dataset.trials.groupby("wind_speed")[name].mean().tolist()
        assert [mean["estimate"] for mean in effect["means"]] == pytest.approx(means)


def test_twins_that_differ_only_in_a_placebo_do_not_narrow_an_interval(dataset):
    once = dataset.trials.query("wind_speed == 5 and placebo == 0")["area_burned"]
    mean = summarize_sweep(dataset).to_dict()["factors"][0]["effects"]["area_burned"]["means"][1]
    assert (mean["low"], mean["high"]) == pytest.approx(stats.ttest_1samp(once, 0).confidence_interval())


def test_the_page_has_no_faults_and_names_stay_text(dataset, tmp_path):
    write_report(dataset, out=tmp_path / "report.html", outcomes=["success", HOSTILE_NAME])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<b>x" not in page
    assert HOSTILE_NAME in html.unescape(page)
    assert find_page_faults(tmp_path / "report.html") == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("trial_count", [1, 3])
def test_a_sweep_too_small_for_intervals_still_has_a_report(tmp_path, trial_count):
    write_report(firesim.sweep("phoenix", trial_count, workers=1), out=tmp_path / "report.html")
    assert "nan" not in (tmp_path / "report.html").read_text(encoding="utf-8").replace(">", " ").split()


def test_an_unknown_outcome_is_named(dataset):
    with pytest.raises(firesim.InputError, match="Did you mean 'area_burned'"):
        summarize_sweep(dataset, ["area_burnt"])


def test_common_seeds_give_paired_differences_from_the_first_level(dataset):
    comparisons = {entry.second: entry for entry in summarize_sweep(dataset, ["area_burned"]).comparisons}
    assert {name: entry.first for name, entry in comparisons.items()} == {
        "placebo = 1": "placebo = 0",
        "wind_speed = 5": "wind_speed = 1",
        "wind_speed = 12": "wind_speed = 1",
    }
    assert comparisons["placebo = 1"].outcomes[0].differing_pairs == 0
    # The placebo doubles the pairs without adding information, so the interval is that of one copy.
    areas = dataset.trials.query("placebo == 0").pivot(index="seed", columns="wind_speed")["area_burned"]
    expected = stats.ttest_rel(areas[5], areas[1]).confidence_interval()
    assert comparisons["wind_speed = 5"].outcomes[0].difference[1:] == pytest.approx(expected)


def test_a_data_set_in_memory_needs_an_output_path(dataset):
    with pytest.raises(firesim.InputError, match=r"out must name an \.html file"):
        write_report(dataset)


def contains_value(interval, value):
    return interval.low <= value <= interval.high


def test_independent_trials_get_students_and_wilsons_intervals():
    rng = np.random.default_rng(0)
    factor = pd.Series(rng.choice(["a", "b"], 60))
    times, successes = pd.Series(rng.normal(size=60)), pd.Series((rng.random(60) < 0.4) | (factor == "b"))
    for index, level in enumerate("ab"):
        rows = factor == level
        student = stats.ttest_1samp(times[rows], 0).confidence_interval()
        wilson = stats.binomtest(successes[rows].sum(), rows.sum()).proportion_ci(method="wilson")
        assert estimate_effect(assign_levels(factor), times).means[index][1:] == pytest.approx(student)
        assert estimate_effect(assign_levels(factor), successes).means[index][1:] == pytest.approx(wilson)


def test_the_share_is_epsilon_squared_of_a_one_way_analysis():
    rng = np.random.default_rng(1)
    factor = pd.Series(rng.integers(4, size=200))
    outcome = factor + rng.normal(size=200)
    f = stats.f_oneway(*(outcome[factor == level] for level in range(4))).statistic
    assert estimate_effect(assign_levels(factor), outcome).share.value == pytest.approx(
        (f - 1) / (f + 196 / 3)
    )


@pytest.mark.parametrize("slope", [0, 0.2, 1])
def test_the_interval_of_a_share_covers_the_truth(slope):
    rng = np.random.default_rng(2)
    factor = pd.Series(np.arange(300) % 3)
    levels, truth = assign_levels(factor), slope**2 * 2 / 3 / (slope**2 * 2 / 3 + 1)
    shares = [estimate_effect(levels, slope * factor + rng.normal(size=300)).share for _ in range(300)]
    assert np.mean([contains_value(share, truth) for share in shares]) > 0.9
    assert np.mean([share.high - share.low for share in shares]) < 0.2


def test_trials_that_share_a_seed_are_one_cluster():
    rng = np.random.default_rng(3)
    seeds = np.arange(600) // 20
    levels = assign_levels(pd.Series(np.arange(600) % 2))
    outcomes = [pd.Series(rng.normal(size=30)[seeds] + 0.3 * rng.normal(size=600)) for _ in range(200)]
    naive = np.mean([contains_value(estimate_effect(levels, outcome).means[0], 0) for outcome in outcomes])
    clustered = np.mean(
        [contains_value(estimate_effect(levels, outcome, [seeds]).means[0], 0) for outcome in outcomes]
    )
    assert naive < 0.7
    assert 0.91 < clustered < 0.99


def test_a_continuous_factor_is_cut_into_bands_and_missing_values_are_left_out():
    levels = assign_levels(pd.Series([np.nan, *np.arange(1.0, 21)]))
    assert levels.labels == ["1 to 4", "5 to 8", "9 to 12", "13 to 16", "17 to 20"]
    effect = estimate_effect(levels, pd.Series([1000, np.nan, *np.arange(2.0, 21)]))
    assert [mean.value for mean in effect.means] == [3, 6.5, 10.5, 14.5, 18.5]
