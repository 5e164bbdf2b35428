"""The data sets in tests/data/release_0_1_0 must open in every later release. Never regenerate them."""

import json
import shutil
import warnings
from pathlib import Path

import pandas as pd
import pytest

import firesim
from analysis.errors import InputError
from analysis.tables import read_table
from analysis.tables.dataset import TrialErrorWarning, open_dataset

RELEASE_DIRECTORY = Path(__file__).parents[2] / "data" / "release_0_1_0"
FIRST_CHUNK, LAST_CHUNK = "000000000-000000004.parquet", "000000004-000000006.parquet"

pytestmark = pytest.mark.filterwarnings("ignore::analysis.tables.dataset.TrialErrorWarning")


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(RELEASE_DIRECTORY / "dataset_with_errors", tmp_path / "data")


@pytest.fixture(params=["open_dataset", "read_table", "export"])
def read_trials(request, tmp_path):
    def read_export(directory):
        firesim.export(directory, tmp_path / "trials.parquet")
        return pd.read_parquet(tmp_path / "trials.parquet")

    return {
        "open_dataset": lambda directory: open_dataset(directory).trials,
        "read_table": read_table,
        "export": read_export,
    }[request.param]


def test_a_data_set_written_by_commit_020f6eb_opens_whole():
    directory = RELEASE_DIRECTORY / "dataset"
    with warnings.catch_warnings(action="error"):
        data = open_dataset(directory)
    assert data.finished
    assert data.trials["wind.from_deg"].tolist() == [0, 90] * 3
    assert data.errors.empty
    for table in ("trials", "events", "snapshots"):
        assert len(data.table(table)) > 0
        pd.testing.assert_frame_equal(data.table(table), pd.read_parquet(directory / table))


def test_a_data_set_with_errors_and_plugins_opens_with_what_was_stored(directory):
    data = open_dataset(directory)
    trials = data.trials
    assert data.finished
    assert data.varied == ["first_plan", "time_limit_h", "wind_speed"]
    assert (trials.shape, data.events.shape, data.snapshots.shape) == ((4, 59), (21, 8), (7, 16))
    assert (trials["seed"] - trials["trial"] == 107_409_002_482_135).all()
    assert trials["success"].tolist() == [True, False, False, False]
    assert trials["area_burned"].tolist() == [389.25, 155.25, 7645.5, 155.25]
    assert trials["planning_time"].isna().tolist() == [False, True, False, True]
    assert trials["time_limit_h"].tolist() == [120, 0.01, 120, 0.01]
    assert trials["größe"].tolist() == (trials["wind_speed"] / 2).tolist()
    assert (trials["first_plan"] > "mbia").tolist() == [True, False, True, False]
    assert data.events.groupby("trial").size().to_dict() == {0: 3, 2: 1, 3: 16, 5: 1}
    assert data.table("events", "successes", ["event"]).shape == (3, 1)
    assert data.errors[["trial", "error"]].to_numpy().tolist() == [
        [index, "RuntimeError: raised on purpose"] for index in (1, 4)
    ]
    assert data.dictionary.set_index(["table", "name"])["unit"]["trials", "area_burned"] == "ha"


def test_a_data_set_of_the_first_release_can_be_reported(cli, directory):
    report = cli("report", directory, "--json").json
    assert (report["trials"], report["successes"], report["errors"]) == (6, 1, 2)
    assert report["outcomes"][0]["mean"]["estimate"] == 0.25


def test_trials_that_raised_are_reported(directory, read_trials):
    with pytest.warns(TrialErrorWarning, match="2 of 6 trials raised"):
        assert read_trials(directory)["trial"].tolist() == [0, 2, 3, 5]


@pytest.mark.parametrize("table", ["trials", "events"])
def test_a_missing_chunk_is_reported(directory, read_trials, table):
    (directory / table / FIRST_CHUNK).unlink()
    with pytest.warns(UserWarning, match="it has 2 of 6 trials, and lacks the chunks of trials 0 to 3"):
        assert read_trials(directory)["trial"].tolist() == [5]


def test_an_unexpected_file_is_named_and_ignored(directory, read_trials):
    copy = directory / "trials" / "000000000-000000004 (conflicted copy).parquet"
    shutil.copy(directory / "trials" / FIRST_CHUNK, copy)
    (directory / "trials" / ".DS_Store").touch()
    with pytest.warns(UserWarning, match=r"data set: trials/\S+ \(conflicted copy\).parquet$"):
        assert read_trials(directory)["trial"].tolist() == [0, 2, 3, 5]


@pytest.mark.parametrize(
    ("damage_files", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: shutil.copy(path.with_name(LAST_CHUNK), path), "holds trials outside 0 to 3"),
        (lambda path: shutil.copy(path.parents[1] / "events" / FIRST_CHUNK, path), "is damaged"),
        (lambda path: (path.parents[1] / "errors" / FIRST_CHUNK).unlink(), "has 3 rows"),
    ],
)
def test_a_damaged_file_is_named(directory, read_trials, damage_files, message):
    damage_files(directory / "trials" / FIRST_CHUNK)
    with pytest.raises(InputError, match=f"{FIRST_CHUNK}.* {message}"):
        read_trials(directory)


@pytest.mark.parametrize(
    ("name", "message"),
    [("000000002-000000005.parquet", "hold the same trials"), ("000000006-000000008.parquet", "lies beyond")],
)
def test_a_chunk_of_another_data_set_is_refused(directory, name, message):
    for table in ("trials", "events", "snapshots"):
        shutil.copy(directory / table / FIRST_CHUNK, directory / table / name)
    with pytest.raises(InputError, match=message):
        open_dataset(directory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 9}, "has format version 9"),
        ({"format": "other"}, "belongs to another program"),
        ({"trials": "six"}, "trials is missing or invalid"),
        ({"design": {}}, "design.kind is missing or invalid"),
        ({"dictionary": {"../x": [], "trials": [], "errors": []}}, r"dictionary.\.\./x is missing"),
        ({"dictionary": {"trials": [3], "errors": []}}, "dictionary.trials.0 is missing or invalid"),
    ],
)
def test_an_invalid_manifest_is_refused(directory, read_trials, changes, message):
    path = directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        read_trials(directory)


@pytest.mark.parametrize(
    "command", [("fit", "--model", "area_burned ~ wind_speed"), ("discover",), ("dependencies",), ("report",)]
)
def test_every_command_refuses_a_later_format(cli, directory, command):
    path = directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 9}))
    result = cli(*command, directory)
    assert result.status == 2
    assert "has format version 9" in result.err
