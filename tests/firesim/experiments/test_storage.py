import json
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import firesim
from analysis.tables.dataset import TrialErrorWarning
from firesim.experiments import chunks, identity
from firesim.experiments.storage import LOCK_NAME, encode_parquet
from firesim.trial import apply_settings

OPTIONS = {"trials": 12, "workers": 1, "chunk_trials": 4, "vary": {"wind_speed": [3, 9]}}


def read_all_files(directory):
    """Windows forbids reading the lock file while it is held."""
    return {
        path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != LOCK_NAME
    }


@pytest.fixture(scope="module")
def original(short_scenario, tmp_path_factory):
    return firesim.sweep(short_scenario, out=tmp_path_factory.mktemp("original"), **OPTIONS)


@pytest.fixture
def directory(original, tmp_path):
    return shutil.copytree(original.path, tmp_path / "data")


def test_plain_pandas_reads_the_same_tables(original):
    for table in ("trials", "events", "snapshots"):
        pd.testing.assert_frame_equal(pd.read_parquet(original.path / table), original.table(table))
        described = original.dictionary.query("table == @table")
        assert described["name"].tolist() == list(original.table(table))
        assert described["meaning"].str.len().min() > 0


def test_the_manifest_alone_reproduces_the_data_set(original, assert_datasets_equal):
    stored = json.loads((original.path / "manifest.json").read_text())
    scenario = type(firesim.load_scenario("phoenix")).model_validate(stored["scenario"])
    again = firesim.sweep(scenario, stored["trials"], stored["seed"], 1, vary=stored["design"]["vary"])
    assert_datasets_equal(again, original)


def test_running_a_finished_sweep_again_changes_nothing(short_scenario, directory):
    before, reports = read_all_files(directory), []
    firesim.sweep(short_scenario, out=directory, progress=lambda *report: reports.append(report), **OPTIONS)
    assert reports == [(12, 12)]
    assert read_all_files(directory) == before


def test_more_trials_extend_the_data_set(short_scenario, directory, assert_datasets_equal):
    before, larger = read_all_files(directory / "trials"), OPTIONS | {"trials": 21}
    assert_datasets_equal(
        firesim.sweep(short_scenario, out=directory, **larger), firesim.sweep(short_scenario, **larger)
    )
    assert before.items() < read_all_files(directory / "trials").items()


def test_an_unfinished_data_set_is_flagged_and_may_be_truncated(
    short_scenario, tmp_path, original, assert_datasets_equal
):
    def raise_interrupt(done, total):
        if done == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        firesim.sweep(short_scenario, out=tmp_path, progress=raise_interrupt, **OPTIONS | {"trials": 1000})
    assert json.loads((tmp_path / "manifest.json").read_text())["finished"] is False
    with pytest.warns(UserWarning, match="unfinished: it has 8 of 1,000"):
        assert len(firesim.open_dataset(tmp_path).trials) == 8
    assert_datasets_equal(firesim.sweep(short_scenario, out=tmp_path, **OPTIONS), original)


@pytest.mark.parametrize("table", ["trials", "events"])
def test_a_damaged_file_is_named_and_can_be_recomputed(
    short_scenario, directory, original, assert_datasets_equal, table
):
    damaged = sorted((directory / table).iterdir())[1]
    damaged.write_bytes(damaged.read_bytes()[:100])
    with pytest.raises(firesim.InputError, match=damaged.name):
        firesim.open_dataset(directory).table(table)
    damaged.unlink()
    with pytest.warns(UserWarning, match="8 of 12"):
        firesim.open_dataset(directory)
    assert_datasets_equal(
        firesim.sweep(short_scenario, out=directory, **OPTIONS | {"chunk_trials": 3}), original
    )
    assert len(pd.read_parquet(directory / "events")) == len(original.events)


def assert_refused(scenario, directory, message, **changes):
    before = read_all_files(directory)
    with pytest.raises(firesim.InputError, match=message):
        firesim.sweep(scenario, out=directory, **OPTIONS | changes)
    assert read_all_files(directory) == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 5}, "seed: 0 stored, 5 now"),
        (
            {"vary": {"wind_speed": [3, 8]}},
            r"design.vary.wind_speed: \[3, 9\] stored, \[3, 8\] now",
        ),
        ({"common_seeds": True}, "design.common_seeds"),
        ({"design": "random"}, "design.kind"),
        ({"trials": 6}, "at least 12 trials"),
    ],
)
def test_another_design_is_refused_with_what_differs(short_scenario, directory, changes, message):
    assert_refused(short_scenario, directory, message, **changes)


def test_another_scenario_or_set_of_columns_is_refused(short_scenario, directory, plugins):
    changed = apply_settings(short_scenario, {"wind.from_deg": 1})
    assert_refused(changed, directory, "scenario.wind.from_deg: .* 1.0 now")
    plugins.register_measure("mine", lambda end: 1)
    assert_refused(short_scenario, directory, "columns.trials.mine: none stored")


def test_a_sweep_resumes_after_an_edit_that_changes_no_trial(
    short_scenario, directory, monkeypatch, assert_datasets_equal
):
    monkeypatch.setattr(identity, "get_simulator_version", lambda: "9.9")
    options = OPTIONS | {"trials": 14}
    resumed = firesim.sweep(short_scenario, out=directory, **options)
    assert_datasets_equal(resumed, firesim.sweep(short_scenario, **options))
    assert [versions["simulator"] for versions in resumed.manifest["later_versions"]] == ["9.9"]


@pytest.mark.parametrize(
    ("change_trial", "message"),
    [
        (lambda trial: trial.measures.update(area_burned=-1.0), r"in trial 5 \(seed \d+\), area_burned is"),
        (lambda trial: trial.event_rows.pop(), "in the events of trial 5 .*, the row count is"),
        (lambda trial: 1 / 0, 'in trial 5 .*, error is none stored and "ZeroDivisionError'),
    ],
)
def test_a_change_of_behaviour_is_refused_at_the_first_trial_that_differs(
    short_scenario, directory, original, monkeypatch, change_trial, message
):
    def run_changed_trial(scenario, seed, do):
        trial = firesim.run_trial(scenario, seed, do)
        if seed >= original.manifest["first_seed"] + 5:
            change_trial(trial)
        return trial

    monkeypatch.setattr(identity, "get_simulator_version", lambda: "9.9")
    monkeypatch.setattr(chunks, "run_trial", run_changed_trial)
    assert_refused(short_scenario, directory, message, trials=14)


def test_trials_that_raised_run_again_once_the_plugin_is_corrected(
    short_scenario, tmp_path, plugins, get_variable, assert_datasets_equal
):
    options = {"trials": 6, "workers": 1, "chunk_trials": 2, "vary": {"placebo": [1, 2, 0]}}
    plugins.register_measure("inverse", lambda end: 1 / get_variable(end, "placebo"))
    modification_times = []
    for _ in range(2):
        with pytest.warns(TrialErrorWarning, match="2 of 6"):
            firesim.sweep(short_scenario, out=tmp_path, **options)
        modification_times.append({path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*.parquet")})
    assert modification_times[0] == modification_times[1]

    plugins.register_measure("inverse", lambda end: 1 / (get_variable(end, "placebo") or -1))
    resumed = firesim.sweep(short_scenario, out=tmp_path, **options)
    assert resumed.trials["inverse"].tolist() == [1, 0.5, -1] * 2
    assert_datasets_equal(resumed, firesim.sweep(short_scenario, **options))
    first_chunk = min(tmp_path.glob("trials/*.parquet"))
    assert first_chunk.stat().st_mtime_ns == modification_times[0][first_chunk]


def test_a_later_release_resumes_without_the_columns_and_settings_that_it_added(
    short_scenario, directory, original
):
    manifest = json.loads((directory / "manifest.json").read_text())
    manifest["versions"]["simulator"] = "0.0.1"
    del manifest["scenario"]["helicopters"], manifest["plugins"], manifest["design"]["seeds"]
    omitted = {table: manifest["dictionary"][table].pop()["name"] for table in ("trials", "events")}
    (directory / "manifest.json").write_text(json.dumps(manifest))
    resumed = firesim.sweep(short_scenario, out=directory, **OPTIONS | {"trials": 14})
    assert len(resumed.trials) == 14
    for table, column in omitted.items():
        assert list(resumed.table(table)) == [name for name in original.table(table) if name != column]


def test_force_replaces_only_a_data_set_that_cannot_be_resumed(
    short_scenario, directory, assert_datasets_equal
):
    (directory / "notes.txt").write_text("mine")
    before = read_all_files(directory)
    firesim.sweep(short_scenario, out=directory, force=True, **OPTIONS)
    assert read_all_files(directory) == before
    options = OPTIONS | {"seed": 1, "trials": 2}
    replaced = firesim.sweep(short_scenario, out=directory, force=True, **options)
    assert_datasets_equal(replaced, firesim.sweep(short_scenario, **options))
    assert len(pd.read_parquet(directory / "trials")) == 2
    assert (directory / "notes.txt").read_text() == "mine"


def test_a_latin_hypercube_is_not_extended(short_scenario, tmp_path):
    firesim.sweep(short_scenario, out=tmp_path, design="latin_hypercube", **OPTIONS)
    assert_refused(short_scenario, tmp_path, "cannot be extended", design="latin_hypercube", trials=24)


@pytest.mark.parametrize("is_varied", [False, True])
def test_a_project_may_move_but_its_landscape_may_not_change(create_raster_scenario, tmp_path, is_varied):
    def run_sweep(project, trials, fuel=10):
        path = tmp_path / project / "fuel.asc"
        scenario = create_raster_scenario(path, fuel)
        if is_varied:
            scenario = create_raster_scenario(path.with_name("base.asc"), 10)
        vary = {"landscape.fuel_file": [path]} if is_varied else None
        return firesim.sweep(scenario, trials, workers=1, out=tmp_path / project / "data", vary=vary)

    run_sweep("original", 1)
    (tmp_path / "original").rename(tmp_path / "moved")
    data = run_sweep("moved", 2)
    assert len(data.trials) == 2
    if is_varied:
        assert data.trials["landscape.fuel_file"].nunique() == 1
    else:
        assert str(tmp_path) not in json.dumps(data.manifest)
    with pytest.raises(firesim.InputError, match=r"the contents of .*fuel.asc differ"):
        run_sweep("moved", 3, fuel=8)


@pytest.mark.parametrize(("name", "text"), [("thesis.txt", "mine"), ("manifest.json", '{"name": "an app"}')])
def test_a_directory_that_holds_something_else_is_left_alone(short_scenario, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert_refused(short_scenario, tmp_path, "not a data set")


def test_a_second_writer_is_refused(short_scenario, tmp_path, original, assert_datasets_equal):
    def start_second_sweep(done, total):
        assert_refused(short_scenario, tmp_path, "another sweep is writing")

    assert_datasets_equal(
        firesim.sweep(short_scenario, out=tmp_path, progress=start_second_sweep, **OPTIONS), original
    )


def test_a_flipped_bit_is_detected(directory):
    path = min((directory / "trials").iterdir())
    seed_column = pq.read_metadata(path).row_group(0).column(1)
    data = bytearray(path.read_bytes())
    data[seed_column.data_page_offset - 1] ^= 1
    path.write_bytes(data)
    with pytest.raises(firesim.InputError, match=f"{path.name} is damaged.*checksum"):
        firesim.open_dataset(directory).table("trials")


LEVELS = ("low", "größer", "high")
VALUES = {
    "int": st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(allow_nan=False),
    "bool": st.booleans(),
    "str": st.text(),
    "ordered": st.sampled_from(LEVELS),
}


@given(st.lists(st.tuples(*(st.none() | values for values in VALUES.values())), max_size=20))
def test_arrow_reads_back_every_value_and_null(rows):
    columns = [{"name": dtype, "dtype": dtype, "levels": LEVELS} for dtype in VALUES]
    table = pq.read_table(pa.BufferReader(encode_parquet(columns, rows)))
    assert [tuple(row.values()) for row in table.to_pylist()] == rows
