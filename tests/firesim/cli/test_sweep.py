"""`sweep`, `export` and `report` on the command line."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from pyarrow import csv

import firesim
from firesim.experiments import runner
from firesim.trial import plugins

SHORT_SWEEP = ("phoenix", "--workers", 1, "--set", "time_limit_h=20")


def test_a_row_of_an_export_replays(cli, tmp_path):
    vary = ("--vary", "first_plan=shell,model", "--vary", "wind.from_deg=0, 90")
    summary = cli("sweep", *SHORT_SWEEP, "--out", tmp_path / "data", "--trials", 8, *vary, "--json").json
    assert (summary["trials"], summary["errors"], summary["finished"]) == (8, 0, True)
    assert cli("export", tmp_path / "data", "--out", tmp_path / "t.csv", "--json").json["rows"] == 8
    row = csv.read_csv(tmp_path / "t.csv").to_pylist()[5]
    replay = ["run", "phoenix", "--seed", str(row["seed"]), "--json", "--set", "time_limit_h=20"]
    replay += ["--set", f"wind.from_deg={row['wind.from_deg']}", "--do", f"first_plan={row['first_plan']}"]
    measures = cli(*replay).json
    assert {name: row[name] for name in measures} == measures


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("wind_speed=3,6.5", [3, 6.5]),
        ("wind_speed=[3, 6]", [3, 6]),
        ("wind_speed=3", [3]),
        ("wind_speed=0.5..9", {"low": 0.5, "high": 9}),
        ("realtime_knob=.33,1.,5", [0.33, 1, 5]),
        ("realtime_knob=.5..2", {"low": 0.5, "high": 2}),
        ("wind.from_deg=045,270", [45, 270]),
        ("fireboss.recoveries=[],[sa, rm]", [[], ["sa", "rm"]]),
        ("wind_speed={low=1, high=2}", {"low": 1, "high": 2}),
        ('fireboss.recoveries=["rm"],["sa","rm"]', [["rm"], ["sa", "rm"]]),
    ],
)
def test_levels_and_ranges_as_people_type_them(cli, tmp_path, text, stored):
    assert (
        cli(
            "sweep", *SHORT_SWEEP, "--out", tmp_path, "--trials", 1, "--design", "random", "--vary", text
        ).status
        == 0
    )
    assert firesim.open_dataset(tmp_path).manifest["design"]["vary"] == {text.partition("=")[0]: stored}


def test_a_table_of_settings_comes_from_a_spreadsheet(cli, tmp_path):
    (tmp_path / "mine.csv").write_text(
        "Wind Speed;first_plan;Fireboss.Segments\n2,5;Shell;10\n\n7;model;12\n"
    )
    result = cli(
        "sweep", *SHORT_SWEEP, "--out", tmp_path / "data", "--table", tmp_path / "mine.csv", "--replicates", 2
    )
    assert result.status == 0, result.err
    trials = firesim.open_dataset(tmp_path / "data").trials[["wind_speed", "first_plan", "fireboss.segments"]]
    assert trials.to_numpy().tolist() == [[2.5, "shell", 10], [7, "model", 12]] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("moisture,windspeed\n5,3", "Did you mean 'wind_speed'?"),
        ("moisture,Wind (km/h)\n5,3", "no variable or setting 'wind_(km/h)'"),
        ("moisture,seed\n5,-3", "row 1: seed must be an integer"),
        ("a,b\n5,3", "no column is a variable or setting"),
        ("moisture,placebo\n5,3\n6,", "row 2 has no value for placebo"),
        ("moisture,placebo\n5,3\nwet,3", "row 2: moisture must be a number"),
        pytest.param("moisture,placebo\n" + "5,3\n" * 300 + "50,3\n5,3", "row 301: moisture", id="late row"),
    ],
)
def test_an_invalid_table_is_refused_by_its_file_and_row(cli, tmp_path, text, message):
    (tmp_path / "mine.csv").write_text(text)
    result = cli("sweep", *SHORT_SWEEP, "--out", tmp_path / "data", "--table", tmp_path / "mine.csv")
    assert result.status == 2
    assert "mine.csv: " in result.err
    assert message in result.err


def test_a_setting_that_the_design_overrides_gives_a_warning(cli, tmp_path):
    (tmp_path / "mine.toml").write_text("time_limit_h = 1\n[sweep]\ntrials = 1\nvary.moisture = [5]")
    result = cli("sweep", tmp_path / "mine.toml", "--out", tmp_path / "data", "--set", "factors.moisture=9")
    assert "--set factors.moisture changes nothing" in result.err


def test_the_files_that_a_scenario_varies_are_relative_to_it(cli, tmp_path):
    header = "ncols 60\nnrows 60\nxllcorner 0\nyllcorner 0\ncellsize 150"
    np.savetxt(tmp_path / "fuel.asc", np.full((60, 60), 10), fmt="%d", header=header, comments="")
    (tmp_path / "mine.toml").write_text(
        """
        time_limit_h = 1
        landscape = { kind = "files", fuel_file = "fuel.asc" }
        fires = [{ east_km = 5, north_km = 5 }]
        factors.base_distance = 3
        sweep.vary.landscape.fuel_file = ["fuel.asc"]
        """
    )
    result = cli("sweep", tmp_path / "mine.toml", "--out", tmp_path / "data", "--trials", 1)
    assert result.status == 0, result.err


def test_errors_are_counted_in_the_summary_and_the_status_also_on_resuming(cli, tmp_path, request):
    request.addfinalizer(partial(plugins.install_plugins, plugins.get_registered_plugins()))
    plugins.register_measure("inverse", lambda end: 1 / (end.end_min > 60))
    for _ in range(2):
        result = cli("sweep", *SHORT_SWEEP, "--out", tmp_path, "--trials", 6, "--vary", "time_limit_h=0.5,20")
        assert result.status == 1
        assert "3 trials raised" in result.out
        seed = pd.read_parquet(tmp_path / "errors")["seed"][0]
        assert f"seed {seed}: ZeroDivisionError" in result.out
    assert cli("report", tmp_path).status == 0
    assert "3 trials raised an error" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sweep", *SHORT_SWEEP, "--out", "new", "--vary", "wind_speed=3,,6"), "empty level"),
        (("sweep", *SHORT_SWEEP, "--out", "new", "--vary", "wind_speed=3..6"), "needs the design random"),
        (("sweep", *SHORT_SWEEP, "--out", "new", "--table", "absent.csv"), "absent.csv"),
        (("export", "absent", "--out", "t.csv"), "no such directory"),
        (("report", "."), "no manifest.json"),
    ],
)
def test_invalid_input_exits_with_its_cause(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments)
    assert result.status == 2
    assert message in result.err
    assert not list(tmp_path.iterdir())


def test_a_disk_error_prints_how_to_resume(cli, tmp_path, monkeypatch):
    def raise_disk_error(*_):
        raise OSError(28, "No space left on device", "chunk.parquet")

    monkeypatch.setattr(runner, "map_chunks", raise_disk_error)
    result = cli("sweep", *SHORT_SWEEP, "--out", tmp_path)
    assert result.status == 2
    assert "chunk.parquet: No space left on device" in result.err
    assert "Run the same command again to resume" in result.err


def test_force_allows_what_is_otherwise_refused(cli, tmp_path):
    (tmp_path / "mine.csv").write_text("my own file")
    sweep = ("sweep", *SHORT_SWEEP, "--trials", 1, "--out", tmp_path)
    for command in (sweep, ("export", tmp_path, "--out", tmp_path / "mine.csv")):
        result = cli(*command)
        assert (result.status, (tmp_path / "mine.csv").read_text()) == (2, "my own file")
        assert "--force" in result.err
        assert cli(*command, "--force").status == 0
    assert len(pd.read_csv(tmp_path / "mine.csv")) == 1
