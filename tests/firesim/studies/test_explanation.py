import html
import shlex

import pytest
from scipy import stats

from firesim import InputError, load_scenario, run_trial
from firesim.studies import cause_search
from firesim.studies.explanation import explain
from tests.browser import find_page_faults

# Small, quick trials, which nearly all succeed unless the planner has a fault.
SETTINGS = {
    "time_limit_h": 20,
    "wind_speed": 3,
    "realtime_knob": 5,
    "base_distance": 3,
    "initial_radius": 300,
    "placebo": {"low": 0, "high": 1},
    "fireboss.plans": ["model"],
    "first_plan": "model",
}
# The wind is constant and no tank runs low, so only the first of these can change a decision.
FAULTY_SETTINGS = SETTINGS | {"fireboss.faults": ["minutes_for_hours", "stale_wind", "ignores_fuel"]}
SOUND, FAULTY = load_scenario("phoenix", SETTINGS), load_scenario("phoenix", FAULTY_SETTINGS)


def is_success(scenario, seed, do=None):
    return run_trial(scenario, seed, do).measures["success"]


@pytest.fixture(scope="module")
def seed():
    return next(seed for seed in range(50) if is_success(SOUND, seed) and not is_success(FAULTY, seed))


@pytest.fixture(scope="module")
def explanation(seed):
    return explain("phoenix", seed, settings=FAULTY_SETTINGS, trials=300, workers=1)


def test_a_fault_can_be_switched_through_do(seed):
    assert run_trial(FAULTY, seed, {"fault.minutes_for_hours": 0}).measures == run_trial(SOUND, seed).measures
    assert run_trial(SOUND, seed, {"fault.minutes_for_hours": 1}).measures == run_trial(FAULTY, seed).measures
    for do in ({"fault.absent": 0}, {"fault.stale_wind": 2}):
        with pytest.raises(InputError, match="fault"):
            run_trial(SOUND, seed, do)


def test_a_redraw_holds_the_earlier_noise_and_changes_the_later():
    trial = run_trial("benchmark", 3)
    draw_count = run_trial("benchmark", 3, until="reported_size").draw_count
    redrawn = run_trial("benchmark", 3, {"noise.later": 9, "noise.later_from": draw_count})
    earlier = trial.order[: trial.order.index("reported_size") + 1]
    assert [redrawn.measures[name] for name in earlier] == [trial.measures[name] for name in earlier]
    assert redrawn.measures["planning_time"] != trial.measures["planning_time"]
    held = {"noise.later": 9, "noise.later_from": trial.draw_count}
    assert run_trial("benchmark", 3, held).measures == trial.measures


def test_the_responsible_fault_is_a_cause_and_idle_faults_and_the_placebo_are_not_listed(explanation):
    fault = next(cause for cause in explanation.causes if cause.change.kind == "fault")
    assert fault.do == {"fault.minutes_for_hours": 0}
    assert fault.is_significant
    listed = {cause.change.variable for cause in explanation.causes + explanation.inconclusive}
    assert not listed & {"placebo", "fault.stale_wind", "fault.ignores_fuel"}
    probabilities = [cause.probability.value for cause in explanation.causes]
    assert probabilities == sorted(probabilities, reverse=True)
    assert explanation.trial_count <= 300


def test_fresh_redraws_confirm_the_probabilities(explanation, seed):
    for cause in explanation.causes[:2]:
        for do, estimate in ((cause.do, cause.probability), ({}, cause.baseline)):
            redraws = (
                {"noise.later": 10**6 + k, "noise.later_from": cause.change.draw_count} for k in range(25)
            )
            fresh_count = sum(is_success(FAULTY, seed, do | redraw) for redraw in redraws)
            count = round(estimate.value * cause.redraw_count)
            table = [[fresh_count, 25 - fresh_count], [count, cause.redraw_count - count]]
            assert stats.fisher_exact(table).pvalue > 0.005


def test_each_command_replays_a_success(explanation, cli):
    assert explanation.causes
    for cause in explanation.causes:
        assert cli(*shlex.split(cause.command)[1:], "--json").json["success"] is True


def test_the_noise_before_a_fault_first_acts_is_held(explanation, seed):
    fault = next(cause for cause in explanation.causes if cause.change.kind == "fault")
    redrawn = run_trial(
        FAULTY, seed, fault.do | {"noise.later": 5, "noise.later_from": fault.change.draw_count}
    )
    assert redrawn.measures["spread_rate"] == explanation.trial.measures["spread_rate"]
    assert redrawn.measures["dig_rate"] != explanation.trial.measures["dig_rate"]


def test_each_recovery_change_holds_the_trial_until_its_failure_and_is_then_tried_first():
    trial = next(each for seed in range(20) if (each := run_trial("three-fires", seed)).choices[2:])
    search = cause_search.CauseSearch(trial, 100, 1, lambda done, total: None)
    changes = list(search._generate_recovery_changes())
    assert changes
    for change in changes[:: max(len(changes) // 4, 1)]:
        do = {change.variable: change.value, "noise.later": 5, "noise.later_from": change.draw_count}
        events = run_trial(trial.scenario, trial.seed, do).event_rows
        failure, first_attempt, *_ = (
            row for row in events if f"recovery.{row.failure_id}" == change.variable
        )
        index = events.index(failure)
        assert events[: index + 1] == trial.event_rows[: index + 1]
        assert first_attempt.event == change.value != change.actual


@pytest.mark.parametrize(("wins", "losses"), [(5, 0), (9, 4), (2, 6)])
def test_the_sign_test_equals_the_binomial_test(wins, losses):
    expected = stats.binomtest(wins, wins + losses, alternative="greater").pvalue
    assert cause_search._compute_sign_test([1] * wins + [0] * 3 + [-1] * losses) == pytest.approx(expected)


def test_the_page_shows_two_time_lines_for_each_cause(explanation, tmp_path):
    explanation.save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count("Time line of the trial") == 2 * len(explanation.causes)
    assert all(cause.command in html.unescape(page) for cause in explanation.causes)
    assert find_page_faults(tmp_path / "page.html") == []


def test_the_command_reports_a_success_and_writes_its_page(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("explain", "phoenix", "--do", "realtime_knob=5", "--set", "name=<b>x</b>", "--json").json
    assert (result["success"], result["causes"]) == (True, [])
    page = (tmp_path / "explanation.html").read_text(encoding="utf-8")
    assert "no failure to explain" in page
    assert "<b>" not in page


def test_a_failure_that_no_single_change_prevents_has_no_cause():
    result = explain(load_scenario("phoenix", {"time_limit_h": 0.01}), trials=100, workers=1)
    assert result.causes == []
    assert "none clearly raises" in str(result)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"trials": 5}, "trials"),
        ({"out": "a.pdf"}, "must end in"),
        ({"do": {"noise.later": 1}}, "noise.later"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, cause):
    with pytest.raises(InputError, match=cause):
        explain("phoenix", **arguments)
