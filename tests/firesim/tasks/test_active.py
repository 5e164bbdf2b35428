from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import firesim
from analysis.errors import InputError
from analysis.graph import Edge, Graph
from analysis.synthetic import build_model
from firesim.tasks.active_strategies import choose_greedy_target, run_strategy
from firesim.truth import Process

# No edge of a star is oriented by observation, and an intervention on its centre orients all.
EDGES = [("hub", name) for name in "abcd"]
MODEL = build_model(Graph(["hub", *"abcd"], [Edge(*pair, weight=0.7) for pair in EDGES]))


@pytest.fixture
def task():
    return firesim.load_task(MODEL, "active", 800)


def test_budget_is_enforced_and_unchanged_by_a_refused_request(task):
    assert task.data.empty
    assert list(task.sample({}, 700)) == list(task.data)
    with pytest.raises(InputError, match=r"at most the 100 trials that remain of the budget of 800, got 101"):
        task.sample({}, 101)
    task.sample({"a": 1}, 100)
    assert task.remaining_trials == 0


@pytest.mark.parametrize(
    ("do", "message"),
    [
        ({"hubb": 1}, "Did you mean 'hub'"),
        ({"noise.hub": 1}, "no forceable variable 'noise.hub'"),
        ({"hub": np.nan}, "a finite number or 5 of them, got nan"),
        ({"hub": [1, 2]}, r"or 5 of them, got \[1, 2\]"),
        (3, "do must be a dict"),
    ],
)
def test_invalid_intervention_is_refused(task, do, message):
    with pytest.raises(InputError, match=message):
        task.sample(do, 5)
    assert task.remaining_trials == 800


def test_interventions_act_downstream_only_and_never_repeat_a_trial(task):
    forced_hub, random_leaf = task.sample({"hub": 2}, 200), task.sample("a", 400)
    assert forced_hub["a"].mean() == pytest.approx(1.4, abs=0.2)
    assert abs(random_leaf["a"].corr(random_leaf["hub"])) < 0.15 < random_leaf["a"].std()
    assert task.sample({"a": [1, 2]}, 2)["a"].tolist() == [1, 2]
    history = task.experiment.history
    assert history["b"].is_unique
    assert history["target"].value_counts().to_dict() == {"a": 402, "hub": 200}


def test_anonymized_experiment_takes_and_returns_standardized_values():
    def run_process(seed, do):
        rng = np.random.default_rng(seed)
        natural = {"size": ["small", "large"][int(rng.random() < 0.5)], "dose": 100 + 10 * rng.normal()}
        measures = natural | do
        return SimpleNamespace(measures=measures | {"y": measures["dose"] + rng.normal()}, natural=natural)

    process = Process(run_process, ["size", "dose"], ["y"], levels={"size": ["small", "large"]})
    task = firesim.load_task(process, "active", 100, trials=2000, workers=1)
    assert task.sample({"size": "large"}, 2)["size"].tolist() == [1, 1]
    anonymized = task.anonymize()
    aliases = {name: alias for alias, name in anonymized.real_names.items()}
    rows = anonymized.sample({aliases["dose"]: 1, aliases["size"]: -5}, 50).mean()
    assert [rows[aliases[name]] for name in ("dose", "y", "size")] == pytest.approx([1, 1, -1], abs=0.1)
    assert set(anonymized.experiment.forceable) == {aliases["size"], aliases["dose"]}


def test_curve_scores_each_report_until_the_next(task):
    def yield_graphs(experiment):
        for graph in (EDGES[:1], EDGES):
            experiment.sample({}, 300)
            yield graph

    result = task.score(task.call_algorithm(yield_graphs))
    assert result.curve[["trials", "shd"]].to_numpy().tolist() == [[0, 4], [300, 3], [600, 0]]
    expected = {"shd": 0, "shd_at_25": 4, "shd_at_50": 3, "shd_at_75": 0, "mean_shd": (4 + 3) * 3 / 8}
    assert expected.items() <= result.to_dict().items()


def test_same_seed_gives_the_same_curve_and_greedy_outperforms_observation(task):
    def compute_curve(task, method):
        return task.score(task.list_methods()[method].run(task)).curve

    curve = compute_curve(task, "greedy")
    pd.testing.assert_frame_equal(curve, compute_curve(firesim.load_task(MODEL, "active", 800), "greedy"))
    assert task.experiment.history["target"][200] == "hub"
    assert curve["shd"].iloc[-1] == 0 < compute_curve(task, "observation_only")["shd"].iloc[-1]
    first_rows = firesim.load_task(MODEL, "active", 800, seed=1).sample({}, 5)
    assert not set(first_rows["a"]) & set(task.experiment.history["a"])


def test_greedy_target_orients_the_most_edges():
    # Forcing the middle of a path orients at least as many edges as forcing an end, whatever the true DAG.
    path = Graph("abc", [Edge("a", "b", "undirected"), Edge("b", "c", "undirected")])
    choices = {choose_greedy_target(path, list("abc"), [], np.random.default_rng(seed)) for seed in range(5)}
    assert choices == {"b"}


def test_smallest_budget_is_spent_exactly():
    task = firesim.load_task(MODEL, "active", 30)
    task.call_algorithm(run_strategy, choose_target=choose_greedy_target)
    assert task.remaining_trials == 0


def test_invalid_answer_is_refused(task):
    with pytest.raises(InputError, match="no graph was reported"):
        task.score(None)
    with pytest.raises(InputError, match="wind"):
        task.score([("hub", "wind")])
