import pytest

from analysis.errors import InputError
from analysis.graph import Edge
from analysis.synthetic import build_autoregression
from firesim import load_task

CHAIN = build_autoregression(
    [Edge("a", "a", weight=0.5, lag=1), Edge("a", "b", weight=0.8, lag=1), Edge("b", "c", weight=0.8, lag=1)]
)


def score_methods(task, *names):
    methods = task.list_methods()
    return [next(iter(task.score(methods[name].run(task)).get_metrics().values())) for name in names]


@pytest.mark.parametrize("anonymize", [False, True])
def test_the_search_outperforms_the_baseline_and_the_oracle_makes_no_error(anonymize):
    task = load_task(CHAIN, "timeseries", 500, anonymize=anonymize)
    assert (task.data["trial"].nunique(), task.max_lag) == (1, 1)
    assert score_methods(task, "granger", "oracle", "self_lags", "empty") == [0, 0, 4, 3]


@pytest.mark.parametrize("anonymize", [False, True])
def test_both_estimators_outperform_the_baseline_of_no_response(anonymize):
    task = load_task(CHAIN, "impulse_response", 3000, anonymize=anonymize)
    oracle, var, projection, baseline = score_methods(
        task, "oracle", "var", "local_projection", "no_response"
    )
    assert oracle < 1e-12 < var < projection < baseline / 2


def test_the_graph_task_also_scores_impulse_responses():
    result = load_task(CHAIN, "timeseries", 50).score(CHAIN.compute_impulse_responses())
    assert result.to_dict() == {"response_error": pytest.approx(0, abs=1e-12)}


def test_an_answer_with_a_short_horizon_is_scored_on_every_step():
    task, responses = load_task(CHAIN, "impulse_response", 50), CHAIN.compute_impulse_responses()
    is_early = responses["horizon"] <= 1
    padded = responses.assign(effect=responses["effect"] * is_early)
    assert task.score(responses[is_early]) == task.score(padded)
    assert task.score(padded).response_error > 0.05


def test_a_panel_has_trials_of_the_requested_length():
    data = load_task(CHAIN, "timeseries", 100, length=30).data
    assert data.groupby("trial").size().tolist() == [30, 30, 30, 10]


def test_subsampling_keeps_every_second_step_and_joins_what_lies_two_steps_apart():
    task, full = load_task(CHAIN, "timeseries", 50, subsample=2), load_task(CHAIN, "timeseries", 100)
    assert task.data["c"].tolist() == full.data["c"][::2].tolist()
    assert task.data["step"].tolist() == list(range(50))
    assert sorted(task.truth.graph.pairs()) == [("a", "a"), ("a", "b"), ("a", "c")]


def test_a_hidden_series_is_in_neither_the_data_nor_an_accepted_answer():
    task = load_task(CHAIN, "timeseries", 50, hide=["b"])
    assert list(task.data) == ["trial", "step", "a", "c"]
    with pytest.raises(InputError, match="unknown variable 'b'"):
        task.score([Edge("a", "b", lag=1)])


def test_an_algorithm_receives_the_keywords_that_it_declares():
    task = load_task(CHAIN, "impulse_response", 50)
    received = task.call_algorithm(lambda table, max_lag, horizon, order: (max_lag, horizon, order))
    assert received == (1, 10, ["a", "b", "c"])
