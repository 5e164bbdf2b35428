import json
import os

import numpy as np
import pandas as pd
import psutil
import pyarrow.csv
import pytest

import firesim
from analysis.tables.dataset import TrialErrorWarning
from firesim.experiments import chunks, conditions, manifest
from firesim.interventions import MECHANISMS
from firesim.trial import Trial, apply_settings
from firesim.trial.variables import Column


def assert_row_matches_trial(row, trial):
    assert {name: None if pd.isna(row[name]) else row[name] for name in trial.measures} == trial.measures


def test_the_tables_hold_what_each_trial_gives_from_its_seed(short_scenario):
    data = firesim.sweep(short_scenario, trials=12, workers=1, chunk_trials=5)
    assert data.trials["trial"].tolist() == list(range(12))
    assert len(data.events) > 12
    for row in data.trials.to_dict("records"):
        trial = firesim.run_trial(short_scenario, row["seed"])
        assert_row_matches_trial(row, trial)
        for table, expected in ((data.events, trial.events), (data.snapshots, trial.snapshots)):
            stored = table[table["trial"] == row["trial"]].drop(columns="trial").reset_index(drop=True)
            pd.testing.assert_frame_equal(stored.astype(expected.dtypes), expected, check_exact=True)


def test_variables_are_forced_and_settings_are_set(short_scenario):
    vary = {
        "factors.wind_speed": np.array([2, 7]),
        "dig_rate": [300],
        "wind.from_deg": [0, 22.5],
        "fireboss.recoveries": [["rm"], ["sa", "rm"]],
    }
    trials = firesim.sweep(short_scenario, vary=vary, replicates=1, workers=1).trials
    assert (
        len(trials.drop_duplicates(["wind_speed", "wind.from_deg", "fireboss.recoveries"]))
        == len(trials)
        == 8
    )
    for row in trials.to_dict("records"):
        settings = {
            "wind.from_deg": row["wind.from_deg"],
            "fireboss.recoveries": json.loads(row["fireboss.recoveries"]),
        }
        do = {"wind_speed": row["wind_speed"], "dig_rate": 300}
        assert_row_matches_trial(
            row, firesim.run_trial(apply_settings(short_scenario, settings), row["seed"], do)
        )


def test_a_range_gives_integers_only_where_they_are_needed(short_scenario):
    bounds = {"low": 4, "high": 7}
    names = ["bulldozers", "fireboss.segments", "wind_speed", "wind.from_deg"]
    trials = firesim.sweep(
        short_scenario, 8, workers=1, design="latin_hypercube", vary=dict.fromkeys(names, bounds)
    ).trials
    assert sorted(trials["bulldozers"]) == sorted(trials["fireboss.segments"]) == [4, 4, 5, 5, 6, 6, 7, 7]
    assert trials["wind_speed"].nunique() == trials["wind.from_deg"].nunique() == 8


def test_options_override_the_scenarios_own_design(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text("time_limit_h = 1\n[sweep]\nreplicates = 3\n[sweep.vary]\nwind.from_deg = [0, 90]\n")
    assert firesim.sweep(path, workers=1).trials["wind.from_deg"].tolist() == [0, 90] * 3
    assert len(firesim.sweep(path, trials=4, workers=1).trials) == 4
    assert len(firesim.sweep(path, vary={"moisture": [5, 9]}, workers=1).trials) == 12
    table = pd.DataFrame({"moisture": [5, 9], "first_plan": ["model", "shell"]})
    trials = firesim.sweep(path, table=table, workers=1).trials
    assert trials[["moisture", "first_plan"]].to_numpy().tolist() == table.to_numpy().tolist() * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"wind_sped": [1]}}, "Did you mean 'wind_speed'"),
        ({"vary": {"wind.from_degs": [1]}}, "Did you mean 'from_deg'"),
        ({"vary": {"success": [True]}}, "cannot vary"),
        ({"vary": {"wind_speed": [3, 900]}}, "wind_speed must be"),
        ({"vary": {"wind_speed": {"low": 0, "high": 100.01}}, "design": "random"}, "wind_speed must be"),
        ({"vary": {"first_plan": ["shell", "modle"]}}, "Did you mean 'model'"),
        ({"vary": {"placebo": range(10**9)}}, "design size"),
        ({"table": pd.DataFrame({"moisture": [4, None]})}, "row 2 has no value for moisture"),
        ({"table": [{"moisture": 4}, {"moisture": 4, "placebo": 1}]}, "row 1 has no value for placebo"),
        ({"table": []}, "empty"),
        ({"table": pd.DataFrame({"moisture": [4] * 100_001})}, "100,001 rows, but the limit is 100,000"),
        ({"design": "sobol"}, "latin_hypercube"),
        ({"trials": 0}, "trials"),
        ({"workers": 0}, "workers"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "not both"),
    ],
)
def test_invalid_input_is_refused_before_anything_is_written(short_scenario, tmp_path, options, message):
    with pytest.raises(firesim.InputError, match=message):
        firesim.sweep(short_scenario, out=tmp_path / "data", **options)
    assert not (tmp_path / "data").exists()


def test_two_workers_give_the_tables_of_one_with_plug_ins_and_errors(
    short_scenario, plugins, tmp_path, assert_datasets_equal, get_variable
):
    def divide_by_wind(end):
        (tmp_path / f"{os.getpid()}.pid").touch()
        print(".", end="")
        return 1 / (get_variable(end, "wind_speed") - 6)

    plugins.register_measure("fragile", divide_by_wind)
    plugins.register_plan("cautious", lambda scenario, situation: scenario.plans.model, caution=3)
    options = {"trials": 30, "vary": {"wind_speed": [3, 6, 9], "first_plan": ["shell", "cautious"]}}
    with pytest.warns(TrialErrorWarning, match="10 of 30"):
        one = firesim.sweep(short_scenario, workers=1, **options)
    with pytest.warns(TrialErrorWarning, match="10 of 30"):
        two = firesim.sweep(short_scenario, workers=2, out=tmp_path / "data", chunk_trials=7, **options)

    assert len(list(tmp_path.glob("*.pid"))) == 2
    process_ids = {int(path.stem) for path in tmp_path.glob("*.pid")}
    assert set(filter(psutil.pid_exists, process_ids)) == {os.getpid()}
    assert_datasets_equal(one, two)
    assert set(two.trials["fragile"]) == {-1 / 3, 1 / 3}
    assert list(two.trials["first_plan"].cat.categories) == ["shell", "mbia", "model", "cautious"]
    assert sorted([*two.trials["trial"], *two.errors["trial"]]) == list(range(30))
    error = two.errors.iloc[0]
    assert error["error"].startswith("ZeroDivisionError")
    assert error["place"].endswith("in divide_by_wind")
    with pytest.raises(ZeroDivisionError):
        firesim.run_trial(short_scenario, error["seed"], json.loads(error["condition"]))


def test_a_measure_of_the_wrong_type_is_named_and_never_rounded(short_scenario, plugins):
    plugins.register_measure("crews", lambda end: 2.5, dtype=int)
    with pytest.raises(firesim.InputError, match=r"crews is declared int.*the value 2\.5"):
        firesim.sweep(short_scenario, trials=1)


def test_an_intervention_without_a_column_of_its_own_gets_one(short_scenario):
    name = f"noise.{next(iter(MECHANISMS))}"
    data = firesim.sweep(short_scenario, vary={name: [1, 2]}, replicates=1, workers=1)
    assert data.trials[name].tolist() == [1, 2]


@pytest.mark.parametrize("read_csv", [pd.read_csv, pyarrow.csv.read_csv, os.fspath])
def test_a_table_of_conditions_comes_from_any_reader(short_scenario, tmp_path, read_csv):
    path = tmp_path / "conditions.csv"
    path.write_text('Wind Speed,first_plan,fireboss.recoveries,Notes\n2.5,Shell,[],x\n7,model,"[sa, rm]",\n')
    with pytest.warns(UserWarning, match="left out: notes"):
        trials = firesim.sweep(short_scenario, table=read_csv(path), replicates=1, workers=1).trials
    assert trials[["wind_speed", "first_plan", "fireboss.recoveries"]].to_numpy().tolist() == [
        [2.5, "shell", "[]"],
        [7, "model", '["sa", "rm"]'],
    ]


@pytest.mark.filterwarnings("ignore:columns that are neither", "ignore:the table forces")
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_an_exported_table_replays_its_trials(short_scenario, tmp_path, suffix):
    vary = {"time_limit_h": [0.01, 20], "dig_rate": [250]}
    original = firesim.sweep(short_scenario, 4, seed=5, workers=1, vary=vary)
    assert original.trials["planning_time"].isna().any()
    firesim.export(original, tmp_path / f"trials{suffix}")
    replayed = firesim.sweep(short_scenario, table=tmp_path / f"trials{suffix}", workers=1)
    pd.testing.assert_frame_equal(replayed.trials, original.trials, check_like=True, rtol=1e-9)
    pd.testing.assert_frame_equal(replayed.events, original.events, rtol=1e-9)


def test_a_table_of_seeds_or_of_errors_replays_those_trials(short_scenario, plugins, get_variable):
    data = firesim.sweep(short_scenario, table=pd.DataFrame({"seed": [7, 3]}), workers=1)
    assert (data.trials["seed"].tolist(), data.varied) == ([7, 3], [])
    assert_row_matches_trial(data.trials.iloc[1], firesim.run_trial(short_scenario, 3))

    plugins.register_measure("inverse", lambda end: 1 / get_variable(end, "placebo"))
    with pytest.warns(TrialErrorWarning):
        errors = firesim.sweep(short_scenario, 4, workers=1, vary={"placebo": [0, 1]}).errors
    plugins.register_measure("inverse", lambda end: 0)
    trials = firesim.sweep(short_scenario, table=errors, workers=1).trials
    assert trials[["seed", "placebo"]].to_numpy().tolist() == [[seed, 0] for seed in errors["seed"]]


def test_tables_and_columns_may_depend_on_the_condition(short_scenario, tmp_path, monkeypatch):
    """The simulator is given a table that only some conditions fill, each with other columns."""
    get_columns, get_rows, run_trial = chunks.get_table_columns, Trial.get_table_rows, chunks.run_trial

    def get_columns_with_table(scenario):
        names = {0: [], 1: ["a"], 2: ["b", "a"]}[scenario.helicopters.count]
        table = {"samples": [Column(name, "record", "", name) for name in names]} if names else {}
        return get_columns(scenario) | table

    def run_trial_with_table(scenario, seed, do):
        trial = run_trial(scenario, seed, do)
        trial.samples = {0: {}, 1: {"samples": [(1,)]}, 2: {"samples": [(2, 3)]}}[scenario.helicopters.count]
        return trial

    for module in (conditions, manifest, chunks):
        monkeypatch.setattr(module, "get_table_columns", get_columns_with_table)
    monkeypatch.setattr(Trial, "get_table_rows", lambda trial: get_rows(trial) | trial.samples)
    monkeypatch.setattr(chunks, "run_trial", run_trial_with_table)
    vary = {"helicopters.count": [0, 1, 2]}
    firesim.sweep(short_scenario, 3, workers=1, out=tmp_path / "data", vary=vary, chunk_trials=1)
    firesim.export(tmp_path / "data", tmp_path / "samples.csv", "samples")
    assert (tmp_path / "samples.csv").read_text() == '"trial","a","b"\n1,1,\n2,3,2\n'

    monkeypatch.setattr(conditions, "MAX_VALIDATED_CONDITIONS", 1)
    with pytest.warns(TrialErrorWarning):
        data = firesim.sweep(short_scenario, 3, workers=1, vary={"helicopters.count": [0, 2, 1]})
    assert "adds the column b to samples" in data.errors["error"].item()
