import gzip
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from analysis import InputError, read_table
from analysis.tables import get_sample_size, numeric_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CASES = Path(__file__).parents[2] / "data" / "cases" / "tables"
CLEAN = pd.DataFrame(
    {
        "größe": [1234.5, -0.25, np.nan],
        "count": [1200, 7, 30],
        "site": ["Zürich", "a, b", "c"],
        "ok": [True, False, True],
    }
)
CSV = 'größe,count,site,ok\n1234.5,1200,Zürich,True\n-0.25,7,"a, b",False\n,30,c,True\n'


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


VARIANTS = {
    "clean": CSV,
    "utf-8 with a mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CSV.replace("\n", "\r"),
    "decomposed accents": CSV.replace("ö", "o\u0308").replace("ü", "u\u0308"),
    "title": f"Results, second run\n\n{CSV}",
    "padded title": f"Results,,,\n,,,\n{CSV},,,\n",
    "group names": f"Size,Size,Place,Place\n{CSV}",
    "units": CSV.replace("ok\n", "ok\n(m),[1],,\n"),
    "blank lines": CSV.replace("\n", "\n  \n\n"),
    "code fence": f"```csv\n{CSV}```\n",
    "trailing separators": CSV.replace("\n", ",\n"),
    "comments": f"# station: Boise, Idaho, USA, Earth\n#v2\n{CSV}# end\n".replace(
        "True\n-", "True\n# a, b\n-"
    ),
    "full-width metadata": f"Station,Boise,Idaho,USA\n\n{CSV}",
    "percent comments": f"% a, b, c, d\n{CSV}",
    "commented header": f"# {CSV}",
    "metadata": f"Exported by:,J. Smith\nDate:,2024-03-01\n\n{CSV}",
    "plain units": CSV.replace("ok\n", "ok\nm2,pieces,,\n"),
    "two subheaders": CSV.replace("ok\n", "ok\nHow large?,How many?,Where?,Held?\nm,1/h,name,flag\n"),
    "repeated header": CSV.replace("False\n", "False\ngröße,count,site,ok\n"),
    "trailing separators below the header": CSV.replace("e\n", "e,\n"),
    "one trailing separator": CSV.replace("False\n", "False,\n"),
    "aligned": ' größe  count site    ok\n1234.5   1200 Zürich  True \n -0.25\t7 "a, b"  False\n*  30 c True',
    "markdown": "|größe|count|site|ok|\n|---|---|---|---|\n|1234.5|1200|Zürich|True|\n|-0.25|7|a, b|False|\n"
    "||30|c|True|\n",
    "total": f"{CSV}Total,1237,,\n",
    "rows of statistics": f"{CSV}Total,1237,,\nMean,412,,\nSD,682,,\n",
    "spaces": 'größe , count,site,ok\n1234.5, 1200, Zürich , TRUE\n−0.25, 7, "a, b", false\nNA,30,c,true',
    "german": "sep=;\ngröße;count;site;ok\n1.234,5;1.200;Zürich;yes\n-0,25;7;a, b;no\n#DIV/0!;30;c;yes\n",
    "french": "größe;count;site;ok\n1\u202f234,5;1\u00a0200;Zürich;True\n-0,25;7;a, b;False\n;30;c;True\n",
    "money": "größe\tcount\tsite\tok\n$1,234.50\t1,200\tZürich\tyes\n-$0.25\t7\ta, b\tno\n-\t30\tc\tyes\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_of_a_file_gives_the_same_table(read_content, variant):
    assert_frame_equal(read_content(VARIANTS[variant]), CLEAN)


@pytest.mark.parametrize(
    "column",
    ["1.000,5 3.000,5 5 4.006,0", "$1,000.50 $3 $5 $1,008.50", "10% 30% 60% 100%", "1 NA 5 6", "1 1 2 1,3"],
)
def test_labelled_total_is_skipped_in_any_number_format(read_content, column):
    rows = map(";".join, zip(["a", "b", "c", "Total"], column.split(), strict=True))
    assert read_content("\n".join(["id;x", *rows]))["id"].tolist() == ["a", "b", "c"]


def test_last_row_with_a_summary_label_but_no_matching_value_is_kept(read_content):
    assert len(read_content("rating,year\nAverage,2020\nGood,2021\nPoor,2022\nAverage,2021\n")) == 4
    assert len(read_content(",a,b,total\na,1,.3,.2\nb,.3,1,.8\ntotal,.2,.8,1\n")) == 3
    with pytest.warns(UserWarning, match="'Total' is read as data"):
        assert len(read_content("firm,sales\nShell,5\nBP,7\nTotal,3\n")) == 3


def test_superscript_is_not_parsed_as_a_digit(read_content):
    assert read_content("x,y\n10²,12.5¹\n5,3\n").iloc[0].tolist() == ["10²", "12.5¹"]


@pytest.mark.parametrize("content", [CSV, CLEAN.to_parquet()], ids=["csv", "parquet"])
def test_the_table_can_be_edited(read_content, content):
    table = read_content(content)
    table.loc[0, ["größe", "count"]] = 5
    assert table.loc[0, "count"] == 5


def test_type_inference_covers_rows_after_the_sample(read_content):
    table = read_content("x,y,z\n" + "0.5,0.5,1\n" * 3000 + '#DIV/0!,about 3,"2,000"\n')
    assert (table["x"].isna().sum(), table["y"].iloc[-1], table["z"].iloc[-1]) == (1, "about 3", 2000)


def test_the_content_decides_the_format(read_content):
    assert_frame_equal(read_content(CLEAN.to_parquet(), "t.dat"), CLEAN)
    assert_frame_equal(read_content(gzip.compress(CSV.encode()), "t.csv.gz"), CLEAN)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1),
    st.sampled_from([",.", ";,", "\t."]),
)
def test_floats_round_trip_exactly(tmp_path_factory, values, marks):
    path = tmp_path_factory.mktemp("floats") / "t.csv"
    table = pd.DataFrame({"x": values, "half": 0.5})
    table.to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    assert_frame_equal(read_table(path, trust_values=True), table, check_exact=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t.csv: the file is empty"),
        ("x,y\n", "no rows"),
        ("1,2\n3,4\n", "row 1 holds numbers"),
        ("a,1.5,7\nb,2.5,3\nc,3,4\n", "row 1 holds numbers.*--header-row 1"),
        ("x\n1,5\n2,5\n3,5\n", "--delimiter"),
        ("x,y\n1,2\n3,4\n5,6\nSource: survey\n", "--skip-rows 5"),
        ('id,site,x\n1,",2\n3,",4\n5,c,6\n', "quotation mark in row 2"),
        ("id,x\n1,2\n#2,4\n3,6\n", "may be a comment.*--skip-rows 3"),
        ('[{"x": 1, "y": 2}]', "this is JSON"),
        ("100\na b c\n1\n.5 1\n", "names 3 variables, but has 2 rows"),
        (b"<stata_dta> cut short", "Stata or SPSS file cannot be read"),
        ("x,y,x\n1,2,3\n", "more than one column named 'x'"),
        ("x,y,z\n1,2,3\n4,5\n6,7,8\n", "row 3 has 2 cells, but the header has 3"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells"),
        ('x,y\n1,"a\n3,b\n', "quotation mark"),
        (b"PAR1 cut short", "t.csv"),
        (b"PK\x03\x04 cut short", "not a workbook"),
        (bytes(range(256)) * 9, "not a text file"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_broken_file_is_refused_with_its_cause(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


@pytest.mark.parametrize(
    "content",
    [
        'x,y\n"1,234",1\n"2,500",2\n7,4\n',
        "x;y\n1.234;1\n2.500;2\n7;4\n",
        "x;y\n1,234;1,5\n942;2\n",
        "x,y\n1.234,1.5\n942,2\n",
    ],
)
def test_ambiguous_decimal_mark_is_refused(read_content, content):
    with pytest.raises(InputError, match=r"'x' holds '1.234', where the mark could be for decimals or"):
        numeric_table(read_content(content))


def test_text_columns_are_unchanged_except_for_formula_escapes(read_content):
    content = "Trace,'=1+1,n\nNA,'=2,1\n007,'-x,2\n"
    assert read_content(content, text_columns=["trace"]).to_dict("list") == {
        "Trace": ["NA", "007"],
        "=1+1": ["=2", "-x"],
        "n": [1, 2],
    }
    assert read_content(content, text_columns=True)["n"].tolist() == ["1", "2"]


def test_row_labels_are_not_a_variable(read_content):
    assert_frame_equal(read_content(CLEAN.set_axis([4, 8, 9]).to_csv()), CLEAN.set_axis([4, 8, 9]))


def test_an_exported_order_keeps_its_distances_when_a_level_is_absent(read_content):
    table = read_content("plan,plan_order,ok\nmodel,2,True\nshell,0,\n,,False\nshell,0,False\n")
    assert list(table.columns) == ["plan", "ok"]
    assert numeric_table(table).values.tolist() == [[2, 1], [0, 0]]


def test_order_column_without_one_to_one_ranks_is_kept(read_content):
    assert list(read_content("event,event_order\na,0\nb,1\na,2\n").columns) == ["event", "event_order"]


def test_a_workbook_is_read_past_its_notes_title_and_margin(tmp_path):
    rows = [[None, *row] for row in [CLEAN.columns, *CLEAN.astype(object).where(CLEAN.notna(), None).values]]
    path = save_workbook(tmp_path / "t.xlsx", notes=[["Read me"]], data=[["Results"], [], *rows])
    assert_frame_equal(read_table(path), CLEAN)


def test_workbook_floats_are_not_parsed_as_thousands(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", data=[["x", "y"], [1.234, "1,5"], [2.345, "2,5"]])
    assert read_table(path).to_numpy().tolist() == [[1.234, 1.5], [2.345, 2.5]]


def test_one_of_several_tables_is_chosen_by_name(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", pilot=[["x"], [1], [2]], main=[["x"], [3], [4], [5]])
    with pytest.raises(InputError, match=r"several sheets.*'pilot', 'main'"):
        read_table(path)
    assert read_table(f"{path}#Main")["x"].tolist() == [3, 4, 5]


@pytest.mark.parametrize("row_count", [3, 150_000])
def test_a_table_of_any_length_can_be_written_to(read_content, row_count):
    table = read_content("decimal,whole\n" + "0.123456789,123456789\n" * row_count)
    table.loc[1, "decimal"], table.loc[1, "whole"] = 0.5, 7
    assert table.iloc[:2].to_numpy().tolist() == [[0.123456789, 123456789], [0.5, 7]]


@pytest.mark.parametrize("name", ["total_last", "total_first", "comments", "units_row", "r_row_names"])
def test_case_matches_the_reference(name):
    table = read_table(CASES / f"{name}.csv")[["wind", "line", "hours"]].reset_index(drop=True)
    assert_frame_equal(table, pd.read_csv(CASES / "reference.csv"))


@pytest.mark.parametrize(
    ("name", "message", "options", "reference"),
    [
        ("missing_code.csv", "'wind' holds -999.*--na-values=-999 ", {"na_values": "-999"}, "reference.csv"),
        (
            "thousands_dots.tsv",
            "'line' holds '1.056'.*--decimal",
            {"decimal": ","},
            "thousands_reference.csv",
        ),
        ("two_sheets.xlsx", "'clean', 'raw'.*--sheet", {"sheet": "clean"}, "reference.csv"),
    ],
)
def test_ambiguous_case_is_refused_and_resolved_by_the_named_option(name, message, options, reference):
    with pytest.raises(InputError, match=message):
        numeric_table(read_table(CASES / name))
    values = numeric_table(read_table(CASES / name, **options)).values
    assert np.array_equal(values, pd.read_csv(CASES / reference).to_numpy())


@pytest.mark.parametrize(
    ("name", "expected"),
    [("windows_1252.csv", ["Größe", "Temp °C", "Durée"]), ("plus_sign.csv", ["Age+BMI", "x+BMI", "y"])],
)
def test_column_names_are_decoded(name, expected):
    assert list(read_table(CASES / name).columns) == expected


@pytest.mark.parametrize("name", ["space_separated.txt", "asterisk_missing.txt"])
def test_whitespace_separated_case_matches_pandas(name):
    assert_frame_equal(read_table(CASES / name), pd.read_csv(CASES / name, sep=r"\s+", na_values="*"))


@pytest.mark.parametrize(
    "content",
    [
        (CASES / "tetrad_covariance.txt").read_text(),
        "/covariance\r\n200\r\na\tb\tc\r\n1\t\r\n0.5\t1\t\r\n0.25\t0.5\t1\t\r\n",
        "200\na,b,c\n1,.5,.25\n.5,1,.5\n.25,.5,1\n",
    ],
)
def test_tetrad_covariance_file_gives_the_matrix_and_its_sample_size(read_content, content):
    matrix = read_content(content)
    assert matrix.loc[["a", "c"]].to_numpy().tolist() == [[1, 0.5, 0.25], [0.25, 0.5, 1]]
    assert get_sample_size(matrix) == 200


def test_year_above_the_header_is_not_a_sample_size(read_content):
    table = read_content("2024\nx,y\n1,2\n3,4\n")
    assert (get_sample_size(table), table["y"].tolist()) == (None, [2, 4])


@pytest.mark.parametrize("writer", ["write_dta", "write_sav"])
def test_stata_and_spss_files_give_codes_or_labels(tmp_path, monkeypatch, writer):
    pyreadstat = pytest.importorskip("pyreadstat")
    table = pd.DataFrame({"x": [1.5, np.nan, 3], "sex": [1.0, 2, 1]})
    getattr(pyreadstat, writer)(table, tmp_path / "t", variable_value_labels={"sex": {1: "f", 2: "m"}})
    assert_frame_equal(read_table(tmp_path / "t"), table)
    assert read_table(tmp_path / "t", text_columns=["sex"])["sex"].tolist() == ["f", "m", "f"]
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match="the extra 'formats'"):
        read_table(tmp_path / "t")


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x:y\n1:2\n", {"delimiter": ":"}, {"x": [1], "y": [2]}),
        ("x\n1,5\n2,5\n", {"delimiter": "tab"}, {"x": [1.5, 2.5]}),
        ("a,b\nx,y\n1,2\n", {"header_row": 2}, {"x": [1], "y": [2]}),
        ("1,5\n3,4\n", {"header_row": 1}, {"1": [3], "5": [4]}),
        ('"a\nb",y\n1,2\n\n3,4\nnote\n5,6\n', {"skip_rows": "2,5"}, {"a b": [3, 5], "y": [4, 6]}),
        ("x,y\n1.056,1\n942,2\n", {"decimal": "."}, {"x": [1.056, 942], "y": [1, 2]}),
        ("x,y\n1,9\nk.A.,2\n9,3\n", {"na_values": "k.A., Y=9"}, {"x": [1, -1, 9], "y": [-1, 2, 3]}),
        ("x;y\n-99,0;1\n2,5;-99\n", {"na_values": {"x": -99}}, {"x": [-1, 2.5], "y": [1, -99]}),
        ("вес,y\n1,2\n".encode("cp1251"), {"encoding": "cp1251"}, {"вес": [1], "y": [2]}),
    ],
)
def test_option_overrides_detection(read_content, content, options, expected):
    assert read_content(content, **options).fillna(-1).to_dict("list") == expected


def test_invalid_bytes_after_the_sample_name_the_encoding_option(read_content):
    with pytest.raises(InputError, match="--encoding"):
        read_content(b"x,y\n" + b"1,abcdefghijklmnopqrstuvwxyz\n" * 80_000 + b"2,\xe9\n")
