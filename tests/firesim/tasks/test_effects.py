import math
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import firesim
from analysis.errors import InputError
from analysis.graph import Edge, Graph
from firesim.tasks import effects_estimators as estimators
from firesim.truth import Process


def run_clinic(seed, do):
    """A process with the conditional effect `2 + severity`, whose doctor treats the severe cases."""
    noise = np.random.default_rng(seed).normal(size=4).tolist()
    natural = {"age": noise[0], "severity": noise[1]}
    measures = natural | do
    measures["propensity"] = (1 + math.erf(measures["severity"] / 2)) / 2
    natural["drug"] = int(noise[2] < measures["severity"] / math.sqrt(2))
    drug = measures["drug"] = do.get("drug", natural["drug"])
    measures["recovery"] = (
        measures["age"] + 3 * measures["severity"] + drug * (2 + measures["severity"]) + noise[3]
    )
    return SimpleNamespace(measures=measures, natural=natural)


CLINIC = Process(run_clinic, ["age", "severity", "drug"], ["recovery"])


def load_clinic(row_count=2000, **options):
    return firesim.load_task(CLINIC, "effects", row_count, workers=1, **{"redraw_count": 1} | options)


def compute_bias(task, method):
    result = task.score(task.list_methods()[method].run(task))
    return result.estimated_ate - result.true_ate


@pytest.fixture(scope="module")
def task():
    return load_clinic()


def test_conditional_means_match_the_closed_form():
    task = load_clinic(100, redraw_count=25)
    assert task.true_effects == pytest.approx(2 + task.data["severity"])
    errors = task.truth["mu0"] - task.data["age"] - 3 * task.data["severity"]
    assert errors.std() == pytest.approx(1 / 5, rel=0.2)


def test_process_keeps_its_own_assignment_and_propensity(task):
    trials = pd.DataFrame(run_clinic(seed, {}).measures for seed in task.truth["seed"][:50])
    assert task.data["treatment"][:50].tolist() == trials["drug"].tolist()
    assert task.data["outcome"][:50].tolist() == trials["recovery"].tolist()
    assert task.truth["propensity"][:50].tolist() == trials["propensity"].tolist()


def test_scenario_rows_replay_and_are_a_prefix_of_a_larger_task():
    small, task = (
        firesim.load_task("suite/high-wind", "effects", count, workers=1, redraw_count=1)
        for count in (30, 50)
    )
    pd.testing.assert_frame_equal(small.truth, task.truth.head(30))
    assert "dispatcher_bias" not in task.data
    assert "planned_line" not in task.data
    for (_, row), truth in zip(task.data.head(4).iterrows(), task.truth.itertuples(), strict=False):
        trials = [firesim.run_trial("suite/high-wind", truth.seed, do) for do in (*task.design["do"], {})]
        assert [trial.measures["area_burned"] for trial in trials] == [truth.y0, truth.y1, row["outcome"]]
        assert trials[2].measures["reinforcement"] == row["treatment"]


def test_options_change_the_dispatcher_of_a_scenario():
    options = {"confounding": 0, "overlap": 0.3, "instrument": True, "redraw_count": 1}
    task = firesim.load_task("suite/high-wind", "effects", 30, workers=1, **options)
    expected = np.clip(1 / (1 + np.exp(-task.data["instrument"])), 0.3, 0.7)
    assert task.truth["propensity"].tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize("method", ["regression", "ipw", "recovered_graph"])
def test_adjustment_removes_the_bias_of_the_difference_in_means(task, method):
    assert abs(compute_bias(task, method)) < 0.3 < 2 < compute_bias(task, "difference_in_means")


def test_weighting_by_the_true_propensity_is_unbiased_within_three_standard_errors(task):
    result = task.score(task.list_methods()["true_propensity"].run(task))
    assert result.ate_error < 3 * result.interval_width / (2 * 1.96) < 1


def test_hidden_confounder_biases_adjustment_but_not_the_instrument():
    task = load_clinic(3000, hidden_confounder=True, instrument=True)
    assert list(task.data) == ["age", "instrument", "treatment", "outcome"]
    assert min(compute_bias(task, method) for method in ("regression", "ipw")) > 2
    assert task.score(estimators.estimate_by_instrument(task.data)).coverage == 1


def test_supplied_dispatcher_follows_the_confounding_and_overlap_options():
    assert set(load_clinic(50, confounding=0).truth["propensity"]) == {0.5}
    propensity = load_clinic(200, confounding=5, overlap=0.1).truth["propensity"]
    assert (propensity.min(), propensity.max()) == pytest.approx((0.1, 0.9))


def test_graph_that_omits_the_confounder_gives_a_biased_estimate(task):
    correct, wrong = (
        task.score(Graph(list(task.data), [Edge(*pair)])).ate_error
        for pair in (("severity", "treatment"), ("treatment", "severity"))
    )
    assert correct < 0.3 < 2 < wrong


def test_intervals_cover_the_true_effect():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(100):
        x, noise = rng.normal(size=(2, 300))
        propensity = 1 / (1 + np.exp(-x))
        treatment = (rng.random(300) < propensity).astype(int)
        data = pd.DataFrame(
            {"x": x, "treatment": treatment, "outcome": x + treatment + noise * (1 + treatment)}
        )
        results = estimators.estimate_by_regression(data), estimators.estimate_by_weighting(data, propensity)
        covered.append([result.interval[0] <= 1 <= result.interval[1] for result in results])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.05)


def test_score_matches_the_definitions(task):
    effects = task.true_effects
    constant = task.score({"ate": effects.mean() + 0.5, "interval": (0, 1)})
    assert (constant.ate_error, constant.pehe) == pytest.approx((0.5, math.hypot(0.5, effects.std())))
    outcome_sd = np.std([*task.truth["y0"], *task.truth["y1"]])
    assert constant.standardized_ate_error == pytest.approx(0.5 / outcome_sd)
    assert (constant.coverage, constant.interval_width) == (0, 1)
    assert constant.policy_regret == pytest.approx(np.maximum(effects, 0).mean() - effects.mean())
    exact = task.score(pd.Series(effects)[::-1]).to_dict()
    assert (exact["pehe"], exact["policy_regret"], exact["coverage"]) == (0, 0, None)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([1, 2, 3], "one for each of the 2,000 rows, got 3 numbers"),
        (np.zeros((1000, 2)), r"shape \(1000, 2\)"),
        ([1] * 1999 + [np.nan], "must be finite, got 1 NaN.*index 1999"),
        ("large", "one number.*got 'large'"),
        (None, "one number.*got None"),
        ({"att": 1}, r"must be ate or effects.*\['att'\]"),
        ({"ate": 1, "interval": (2, 0)}, r"must be \(low, high\)"),
    ],
)
def test_invalid_answer_is_refused_with_what_is_expected(task, answer, message):
    with pytest.raises(InputError, match=message):
        task.score(answer)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treatment": "age"}, "no covariate"),
        ({"treatment": "drugs"}, "Did you mean 'drug'"),
        ({"values": (1, 1)}, "two different values"),
        ({"instrument": "False"}, "instrument must be true or false"),
        ({"redraw_count": 1000, "row_count": 1000}, "at most 2,000,000, got 2,002,000"),
        ({"overlap": 0.6}, "overlap must be"),
    ],
)
def test_invalid_option_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        load_clinic(**{"row_count": 30} | options)


@pytest.mark.skipif(not find_spec("econml"), reason="needs the extra 'effects'")
def test_library_estimators_recover_the_effect():
    task = load_clinic(400)
    assert abs(compute_bias(task, "dml")) < 0.5
    assert (
        task.score(estimators.estimate_by_causal_forest(task.data, tree_count=40)).pehe
        < task.true_effects.std()
    )


def test_missing_library_names_the_extra(task, monkeypatch):
    monkeypatch.setattr(estimators, "find_spec", lambda name: None)
    assert not task.list_methods()["dml"].is_default
    with pytest.raises(InputError, match="the extra 'effects'"):
        estimators.estimate_by_double_ml(task.data)
