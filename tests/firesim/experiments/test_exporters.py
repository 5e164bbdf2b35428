import csv

import openpyxl
import pandas as pd
import pytest

import analysis
import firesim
from firesim.experiments import export, exporters
from firesim.trial import plugins

SPECIAL_TEXTS = ["<b>x</b>", 'a"b', "$x_1", "=1+1", "größe", "-2,\n3"]


@pytest.fixture(scope="module")
def data(tmp_path_factory, get_variable):
    before = plugins.get_registered_plugins()
    for text in SPECIAL_TEXTS[:-1]:
        plugins.register_measure(
            text, lambda end: SPECIAL_TEXTS[int(get_variable(end, "placebo"))], dtype=str
        )
    vary = {"wind_speed": [1, 14], "placebo": range(len(SPECIAL_TEXTS))}
    try:
        return firesim.sweep("phoenix", 24, 0, 1, tmp_path_factory.mktemp("data"), vary, chunk_trials=5)
    finally:
        plugins.install_plugins(before)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
@pytest.mark.parametrize("table", ["trials", "events"])
def test_an_export_reads_back_as_the_table(data, tmp_path, monkeypatch, suffix, table):
    monkeypatch.setattr(exporters, "BATCH_ROWS", 7)
    path = tmp_path / f"out{suffix}"
    assert export(data, path, table) == len(data.table(table))
    read, expected = analysis.read_table(path), data.table(table)
    if table == "trials":
        assert read["first_plan"].cat.codes.tolist() == expected["first_plan"].cat.codes.tolist()
        assert read["seed"].tolist() == expected["seed"].tolist()
    pd.testing.assert_frame_equal(read, expected, check_dtype=False, check_categorical=False, rtol=1e-14)


def test_no_cell_is_a_formula(data, tmp_path):
    export(data, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"'=1+1", "'-2,\n3", 'a"b', "größe"} <= cells
    assert "=1+1" not in cells
    export(data, tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert {cell.data_type for row in sheet for cell in row if cell.value == "=1+1"} == {"s"}


def test_a_directory_is_exported_like_its_data_set(data, tmp_path):
    assert export(str(data.path), tmp_path / "out.parquet") == 24
    assert pd.read_parquet(tmp_path / "out.parquet")["seed"].equals(data.trials["seed"])


def test_a_workbook_keeps_special_values_and_shows_every_digit_of_a_seed(tmp_path):
    columns = {
        "seed": [999_999_999_999_999, None, 0, 1],
        "x": [1 / 3, -float("inf"), float("nan"), 1e-300],
        "a & b": [" <b>\n", "<r>x</r>", None, "{=1+1}"],
        "success": [True, False, None, True],
    }
    frame = pd.DataFrame(columns, dtype=object)
    exporters.write_table(frame, tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert {name: values for name, *values in sheet.iter_cols(values_only=True)} == columns | {
        "x": [1 / 3, "-inf", None, 1e-300],
    }
    assert sheet["A2"].number_format == "0"


@pytest.mark.parametrize("table", ["trials", "events", "snapshots"])
def test_the_view_of_successes_keeps_their_rows_alone(data, tmp_path, table):
    succeeded = data.trials.query("success")["trial"]
    assert 0 < len(succeeded) < len(data.trials)
    export(data, tmp_path / "out.csv", table, "successes")
    numbers = data.table(table)["trial"]
    assert pd.read_csv(tmp_path / "out.csv")["trial"].tolist() == numbers[numbers.isin(succeeded)].tolist()


def test_an_empty_table_keeps_its_header(data, tmp_path):
    assert export(data, tmp_path / "out.csv", "errors") == 0
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["trial", "seed", "condition", "error", "place"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.json", {}, "must end in"),
        ("out.csv", {"table": "trial"}, "Did you mean 'trials'"),
        ("out.csv", {"view": "success"}, "Did you mean 'successes'"),
        ("out.xlsx", {}, "a sheet holds 10 rows"),
    ],
)
def test_a_refused_export_leaves_the_old_file(data, tmp_path, monkeypatch, name, options, message):
    monkeypatch.setattr(exporters, "MAX_EXCEL_ROWS", 10)
    (tmp_path / name).write_text("old")
    with pytest.raises(firesim.InputError, match=message):
        export(data, tmp_path / name, force=True, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_export_cannot_be_written_among_the_chunks(data):
    with pytest.raises(firesim.InputError, match="own files"):
        export(data, data.path / "trials" / "all.parquet")


def test_an_export_replaces_its_own_output_but_not_the_users(data, tmp_path):
    path = tmp_path / "book.xlsx"
    for _ in range(2):
        export(data, path)
    workbook = openpyxl.load_workbook(path)
    workbook.create_sheet("my analysis")
    workbook.save(path)
    with pytest.raises(firesim.InputError, match="--force"):
        export(data, path)
    assert openpyxl.load_workbook(path).sheetnames == ["trials", "my analysis"]
    export(data, path, force=True)
    assert openpyxl.load_workbook(path).sheetnames == ["trials"]


@pytest.mark.filterwarnings("ignore:The default load_merged_cells")
def test_a_workbook_escapes_control_characters_and_refuses_text_that_it_would_truncate(tmp_path):
    texts = ["bell\x07", "a\r\nb", "_x0041_", "&amp;"]
    exporters.write_table(pd.DataFrame({"text": texts}), tmp_path / "out.xlsx")
    assert pd.read_excel(tmp_path / "out.xlsx", engine="calamine")["text"].tolist() == texts
    with pytest.raises(firesim.InputError, match="32,767 characters"):
        exporters.write_table(pd.DataFrame({"text": ["x" * 40_000]}), tmp_path / "out.xlsx")


@pytest.mark.parametrize("suffix", exporters.TABLE_SUFFIXES)
def test_a_data_frame_reads_back_as_written(tmp_path, suffix):
    plans = pd.Categorical(["b", "a", "b"], ["b", "a"], ordered=True)
    frame = pd.DataFrame({"x": [0.1, None, 3], "label": ["=1+1", "größe", "c"], "plan": plans})
    exporters.write_table(frame, tmp_path / f"out{suffix}")
    pd.testing.assert_frame_equal(analysis.read_table(tmp_path / f"out{suffix}"), frame)
    assert (tmp_path / f"out{suffix}").read_bytes().startswith(b"\xef\xbb\xbf") == (suffix[-2:] == "sv")


def test_a_full_disk_during_a_workbook_raises_os_error_and_leaves_no_file(tmp_path):
    resource = pytest.importorskip("resource")
    frame = pd.DataFrame({"x": range(100_000)})
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, original_limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            exporters.write_table(frame, tmp_path / "out.xlsx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert list(tmp_path.iterdir()) == []
