import numpy as np
import pandas as pd
import pytest

import firesim
from analysis.errors import InputError
from analysis.graph import Edge, Graph
from analysis.synthetic import build_model
from firesim import suite
from firesim.tasks.root_cause import compute_residuals

EDGES = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "y"), ("e", "y"), ("a", "bystander")]
MODEL = build_model(
    Graph(["a", "bystander", *"bcdey"], [Edge(*pair, weight=0.5 if "e" in pair else 0.8) for pair in EDGES])
)


def load_model(row_count=1000, **options):
    return firesim.load_task(MODEL, "root_cause", row_count, outcome="y", **options)


@pytest.fixture(scope="module")
def task():
    return load_model()


def test_each_anomaly_replays_and_its_twin_is_normal(task):
    normal_limit, tail_limit = task.data["y"].quantile([0.8, 0.95])
    for witness, cause, row in zip(
        task.witnesses.itertuples(), task.truth, task.anomalies.to_dict("records"), strict=True
    ):
        assert list(witness.do) == [cause]
        assert MODEL.run(witness.seed, witness.do).measures == pytest.approx(row)
        assert MODEL.run(witness.seed).measures["y"] <= normal_limit < tail_limit < row["y"]


@pytest.mark.parametrize("name", suite.ROOT_CAUSE_SCENARIOS)
def test_shipped_anomalies_replay(name):
    witnesses, scenario = suite.load_suite_anomalies(name), firesim.load_scenario(name)
    assert len({witness["seed"] for witness in witnesses}) == 100
    for witness in witnesses[::25]:
        trials = [firesim.run_trial(scenario, witness["seed"], do) for do in (witness["do"], {})]
        expected_areas = [witness["outcome"], witness["twin_outcome"]]
        assert [trial.measures["area_burned"] for trial in trials] == pytest.approx(expected_areas)


def test_default_suite_task_needs_no_search(monkeypatch):
    monkeypatch.setattr("firesim.tasks.root_cause.find_anomalies", None)
    task = firesim.load_task("suite/dry-spell", "root_cause", workers=1)
    normal_limit, tail_limit = task.data["area_burned"].quantile([0.8, 0.95])
    assert (
        task.witnesses["twin_outcome"].max()
        <= normal_limit
        < tail_limit
        < task.anomalies["area_burned"].min()
    )


def test_causes_are_ancestors_and_no_twin_is_among_the_normal_rows(task):
    assert set(task.truth) == set("abcde")
    assert not set(task.witnesses["twin_outcome"]) & set(task.data["y"])


def test_no_cause_exceeds_its_quota(monkeypatch):
    monkeypatch.setattr("firesim.truth.anomalies.MAX_EXTREME_SHARE", 1)
    assert load_model(anomaly_count=10).truth.value_counts().to_dict() == dict.fromkeys("abcde", 2)


def test_anomalies_do_not_depend_on_the_row_count():
    small, large = (load_model(count, anomaly_count=5, tail="lower") for count in (30, 1100))
    pd.testing.assert_frame_equal(small.anomalies, large.anomalies)
    assert large.anomalies["y"].max() < large.data["y"].quantile(0.1)


def test_true_graph_outperforms_z_scores_and_anonymization_changes_neither(task):
    def compute_accuracy(task, method):
        return task.score(task.list_methods()[method].run(task)).top1

    accuracy = {name: compute_accuracy(task, name) for name in ("z_score", "true_graph", "residual")}
    assert accuracy["true_graph"] - 0.15 > accuracy["z_score"]
    assert accuracy["z_score"] <= 0.5
    assert accuracy["residual"] > 2 * compute_accuracy(task, "random")
    anonymized = task.anonymize()
    assert [compute_accuracy(anonymized, name) for name in ("z_score", "true_graph")] == list(
        accuracy.values()
    )[:2]
    assert anonymized.call_algorithm(lambda normal, anomalies, outcome: anonymized.real_names[outcome]) == "y"


def test_residual_is_standardized_given_the_parents():
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    normal = pd.DataFrame({"x": x, "z": 0.8 * x + 0.6 * noise})
    residuals = compute_residuals(normal, pd.DataFrame({"x": [1.5], "z": [0]}), Graph("xz", [Edge("x", "z")]))
    assert residuals.iloc[0].tolist() == pytest.approx([1.5, 2], abs=0.1)


def test_score_matches_the_definitions(task):
    patterns = [[], ["y"], ["y", "y", "bystander"], None]
    answer = [
        ["y"] if (prefix := patterns[i % 4]) is None else [*prefix, cause]
        for i, cause in enumerate(task.truth)
    ]
    result = task.score(answer)
    assert result.get_metrics() == pytest.approx({"top1": 0.25, "top3": 0.75, "reciprocal_rank": 11 / 24})
    assert result.to_dict()["ranks"][:4] == [1, 2, 3, None]
    assert task.score(task.truth).top1 == 1


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([["a"]] * 3, "for each of the 100 anomalies, got 3 entries"),
        ([["a", "wind"]] * 100, "anomaly 0: each name must be one of .*'a'.* got 'wind'"),
        ([[np.nan]] * 100, "each name must be one of .* got nan"),
        (pd.DataFrame({"a": [1] * 99 + [np.nan]}), "got NaN for 'a' in anomaly 99"),
        ("a", "a list of variable names"),
    ],
)
def test_invalid_answer_is_refused_with_what_is_expected(task, answer, message):
    with pytest.raises(InputError, match=message):
        task.score(answer)


def test_outcome_without_causes_is_refused(monkeypatch):
    monkeypatch.setattr("firesim.truth.anomalies.MAX_TRIALS_PER_ANOMALY", 20)
    with pytest.raises(InputError, match=r"only 0 of .* trials moved e into its tail"):
        firesim.load_task(MODEL, "root_cause", 30, outcome="e", anomaly_count=1)


def test_saved_task_keeps_the_causes_apart_from_the_anomalies(task, tmp_path):
    task.save(tmp_path)
    assert set(pd.read_csv(tmp_path / "anomalies.csv")) == set(task.data)
    assert pd.read_csv(tmp_path / "key.csv")["cause"].tolist() == task.truth.tolist()
