import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from analysis import find_dependencies
from analysis.dependencies import analyse_log
from analysis.synthetic import null_log, planted_log

EVENTS = planted_log([(["r0"], "e1", 0.4)], with_kind=True).events


@pytest.fixture
def log_path(tmp_path):
    EVENTS.to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


def test_localized_shuffled_file_matches_the_clean_table(cli, tmp_path):
    when = pd.Timestamp("2024-01-01") + EVENTS.time * pd.Timedelta(hours=13)
    localized = pd.DataFrame(
        {
            "Machine": EVENTS.trial.astype(str).replace({"0": "NA", "1": "007"}),
            "When": when.dt.strftime("%d.%m.%Y %H:%M"),
            "Kind": EVENTS.kind.str.upper(),
            "What": EVENTS.event,
        }
    )
    localized.sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv", sep=";", index=False)
    options = "--trace", "machine", "--event", "what", "--time", "when", "--json"
    document = cli("dependencies", tmp_path / "log.csv", *options).json
    (expected,) = find_dependencies(EVENTS)
    assert [(item["precursor"], item["target"]) for item in document["dependencies"]] == [(["r0"], "e1")]
    assert document["dependencies"][0]["table"] == [list(row) for row in expected.table]
    assert document["traces"] == 100


def test_one_command_compares_explains_and_draws(cli, log_path, tmp_path):
    null_log(with_kind=True).to_parquet(tmp_path / "after.parquet")
    (tmp_path / "planner.toml").write_text('recoveries.r0.changes = ["crew"]\nfailures.e1.checks = ["crew"]')
    options = "--compare", tmp_path / "after.parquet", "--structure", tmp_path / "planner.toml"
    document = cli("dependencies", log_path, *options, "--out", tmp_path / "picture.svg", "--json").json
    assert document["comparison"]["changes"][0]["change"] == "vanishes"
    assert document["recovery_analysis"][0]["shared"] == ["crew"]
    assert "[r0]" in (tmp_path / "picture.svg").read_text()
    assert "r0 changes crew, which e1 checks" in cli("dependencies", log_path, *options).out


def test_the_interval_is_modelled_and_its_edge_oriented(cli, log_path, tmp_path):
    planted_log([(["e0"], "e1", 0.4)]).events.to_csv(log_path, index=False)
    fires, noise = np.random.default_rng(0).normal(size=(2, 300))
    columns = {"event": "rm", "fires": fires, "interval": noise - fires, "censored": np.arange(300) < 40}
    pd.DataFrame(columns).to_csv(tmp_path / "snapshots.csv", index=False)
    options = "--interval", "rm", "--snapshots", tmp_path / "snapshots.csv"
    orient = "--orient", "interval=e0", "--orient", "fires=e1"
    for more, cause in (((), "fires"), (orient, "interval")):
        model = cli("dependencies", log_path, *options, *more, "--json").json["interval"]
        assert ([edge["from"] for edge in model["edges"]], model["censored"]) == ([cause], 40)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--event", "evnt"], "log.csv: there is no column 'evnt'"),
        (["--max-length", "99"], "from 1 to 8"),
        (["--interval", "r0"], "needs --snapshots"),
        (["--columns", "a,b"], "need --interval"),
        (["--orient", "a=e0"], "two variables"),
        (["--out", "model.lav"], "must end in one of"),
        (["--out", "log.csv"], "would overwrite an input"),
        (["--out", "found.jpg", "--event", "unread"], "must end in one of"),
    ],
)
def test_invalid_input_is_named(cli, log_path, monkeypatch, options, cause):
    monkeypatch.chdir(log_path.parent)
    outcome = cli("dependencies", log_path, *options)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err


def test_command_imports_no_slow_library(log_path):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "firesim", "dependencies", log_path],
        capture_output=True,
        text=True,
    )
    assert "[r0]" in process.stdout
    assert [
        name for name in ("numba", "scipy.stats", "matplotlib", "networkx") if f" {name}\n" in process.stderr
    ] == []


def test_every_output_is_written_and_holds_the_comparison(cli, log_path, tmp_path):
    null_log(with_kind=True).to_csv(tmp_path / "after.csv", index=False)
    paths = [tmp_path / f"result.{suffix}" for suffix in ("html", "svg", "csv", "txt", "json")]
    options = [argument for path in paths for argument in ("--out", path)]
    document = cli("dependencies", log_path, "--compare", tmp_path / "after.csv", *options, "--json").json
    assert all("vanishes" in path.read_text() for path in paths)
    assert document == json.loads(paths[-1].read_text())
    assert document == analyse_log(log_path, compare=tmp_path / "after.csv").to_dict()


def test_foreign_file_is_replaced_only_with_force(cli, log_path, tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes")
    assert "--force" in cli("dependencies", log_path, "--out", path).err
    assert path.read_text() == "my notes"
    assert cli("dependencies", log_path, "--out", path, "--force").out == path.read_text()


def test_read_and_order_options_are_passed_on(cli, tmp_path):
    content = EVENTS.assign(time=0).to_csv(sep=":", index=False)
    (tmp_path / "log.txt").write_text(content)
    for option in ("--trust-file-order", "--time=none"):
        document = cli("dependencies", tmp_path / "log.txt", "--delimiter", ":", option, "--json").json
        assert document["dependencies"] == find_dependencies(EVENTS).to_dict()["dependencies"]


def test_codes_of_a_data_set_are_explained(cli, monkeypatch):
    directory = Path(__file__).parents[2] / "data" / "release_0_1_0" / "dataset"
    assert "on 6 events in 3 traces" in cli("dependencies", directory).out
    # This data set is too small to have a dependency of its own.
    events = EVENTS.replace({"r0": "rm", "e1": "ner"})
    monkeypatch.setattr("analysis.dependencies.event_log.read_events", lambda *_: events)
    assert re.search(
        r"(?m)^ner +failure: the chosen plan.*\nrm +recovery: \w", cli("dependencies", directory).out
    )
