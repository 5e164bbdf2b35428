import json

import numpy as np
import pandas as pd
import pytest

import firesim
from analysis.errors import InputError
from analysis.graph import Edge, Graph
from analysis.synthetic import build_model

# w -> x -> y, with the common cause c of x and z.
MODEL_EDGES = [("w", "x"), ("x", "y"), ("c", "x"), ("c", "z")]


@pytest.fixture(scope="module")
def model():
    return build_model(Graph("wcxyz", [Edge(*pair, weight=0.6) for pair in MODEL_EDGES]))


def test_omitted_variables_are_scored_as_having_no_edges(model):
    task = firesim.load_task(model, row_count=100)
    assert task.score(MODEL_EDGES).shd == 0
    assert (task.score([("w", "x")]).shd, task.score([]).shd) == (3, 4)


def test_latent_task_hides_a_common_cause(model):
    task = firesim.load_task(model, "latent", 100)
    assert set(task.data) == set("wxyz")
    assert [set(pair) for pair in task.truth.graph.pairs("bidirected")] == [{"x", "z"}]


def test_interventions_cut_the_target_from_its_causes(model):
    task = firesim.load_task(model, "interventional", 2000, targets=["x"])
    assert "seed" not in task.data
    correlations = task.data.groupby("target")[["w", "x"]].corr().xs("w", level=1)["x"]
    assert abs(correlations["x"]) < 0.1 < 0.3 < correlations["none"]


def test_algorithm_receives_targets_only_if_it_declares_them(model):
    task = firesim.load_task(model, "interventional", 60).anonymize()
    assert task.call_algorithm(lambda table: set(table)) == {"v1", "v2", "v3", "v4", "v5"}
    assert task.call_algorithm(lambda table, targets: set(targets)) == {"none", *task.variables}


def test_anonymized_task_scores_like_the_original(model):
    task = firesim.load_task(model, row_count=100)
    anonymized = task.anonymize()
    aliases = {name: alias for alias, name in anonymized.real_names.items()}
    for name, alias in aliases.items():
        assert np.corrcoef(task.data[name], anonymized.data[alias])[0, 1] == pytest.approx(1)
    answer = [("x", "w"), ("x", "y"), ("c", "y")]
    renamed = [(aliases[cause], aliases[effect]) for cause, effect in answer]
    assert anonymized.score(renamed).get_metrics() == pytest.approx(task.score(answer).get_metrics())


def test_smaller_table_is_a_prefix_of_a_larger_one(model):
    small, large = (firesim.load_task(model, "interventional", count, seed=3).data for count in (40, 90))
    pd.testing.assert_frame_equal(small, large.head(40))


def test_command_writes_the_data_apart_from_the_key_and_protects_the_key(cli, tmp_path):
    command = ["task", "synthetic:paper", "--rows", 50, "--anonymize", "--out", tmp_path]
    assert cli(*command, "--json").json["variable_count"] == pd.read_csv(tmp_path / "data.csv").shape[1]
    real_names = json.loads((tmp_path / "names.json").read_text()).values()
    exercise = (tmp_path / "data.csv").read_text() + (tmp_path / "key.json").read_text()
    assert not any(name in exercise for name in real_names)
    assert "--force" in cli(*command, "--seed", 1).err
    assert cli(*command, "--seed", 1, "--force").status == 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"row_count": 0}, "row_count must be an integer from 30"),
        ({"task": "nothing"}, "task must be one of observational"),
        ({"target": ["x"], "task": "interventional"}, "Did you mean 'targets'"),
        ({"hide": list("wcxy")}, "at least two variables"),
    ],
)
def test_invalid_request_is_refused(model, arguments, expected):
    with pytest.raises(InputError, match=expected):
        firesim.load_task(model, **arguments)


@pytest.mark.parametrize(
    ("scenario", "task", "options", "expected"),
    [
        ("suite/dry-spell", "observational", {"hide": ["wind_sped"]}, "Did you mean 'wind_speed'"),
        ("phoenix", "latent", {"hide": 5}, "no variable '5'"),
        ("phoenix", "selection", {"trials": 5}, "trials must be"),
        ("phoenix", "root_cause", {"trials": 5}, "trials must be"),
        ("suite/high-wind", "effects", {"hidden_confounder": "wind_sped"}, "Did you mean 'wind_speed'"),
    ],
)
def test_invalid_option_is_refused_before_any_trial(scenario, task, options, expected, monkeypatch):
    monkeypatch.setattr("firesim.truth.runner.map_chunks", None)
    with pytest.raises(InputError, match=expected):
        firesim.load_task(scenario, task, 2000, **options)
