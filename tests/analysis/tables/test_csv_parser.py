import sys

import pytest

from analysis import InputError
from analysis.tables import parse_rows

SINGLE_QUOTED = "'site','x'\n'a, b',1\n'c',2\n"


@pytest.mark.parametrize(
    ("text", "last_row"),
    [
        ("x;y\n1,5;2,5\n3,5;4,5\n", ["3,5", "4,5"]),
        ("x, cm;y, cm\n1,5;2,5\n3,5;4,5\n", ["3,5", "4,5"]),
        ("Results, second, run\nx;y\n1,5;2,5\n3,5;4,5\n", ["3,5", "4,5"]),
        ("id,tags\n1,a;b\n2,c;d\n", ["2", "c;d"]),
        ("site\tnote\na, b\tc, d\ne, f\tg, h\n", ["e, f", "g, h"]),
        ("Event log\ncase,start time\n1,2024-01-01 10:00\n2,2024-01-02 11:00\n", ["2", "2024-01-02 11:00"]),
        ("My three columns\nx, y, z\n1, 2, 3\n4, 5, 6\n", ["4", "5", "6"]),
        ("x y\n1,5 2,5\n3,5 4,5\n", ["3,5", "4,5"]),
        ('"x" "y"\n"a, b" 1\n"c, d" 2\n', ["c, d", "2"]),
        ("Results\nx y\n1 2\n3 4\n", ["3", "4"]),
        ("event\nlog in\nlog out\n", ["log out"]),
        ("wind speed\n1\n2\n3\n", ["3"]),
        ("name,x\nO'Brien,1\n'=2,5\" pipe\n", ["'=2", '5" pipe']),
    ],
)
def test_ordinary_dialect_is_detected_without_clevercsv(monkeypatch, text, last_row):
    monkeypatch.setitem(sys.modules, "clevercsv", None)
    assert parse_rows(text)[-1] == last_row


@pytest.mark.parametrize(
    ("content", "label"), [(SINGLE_QUOTED, "a, b"), ('site,x\n"a \\"b\\", c",1\n"d",2\n', 'a "b", c')]
)
def test_unusual_quoting_is_detected_by_clevercsv(read_content, content, label):
    pytest.importorskip("clevercsv")
    assert read_content(content).iloc[0].to_dict() == {"site": label, "x": 1}


def test_unusual_quoting_without_clevercsv_is_refused(read_content, monkeypatch):
    monkeypatch.setitem(sys.modules, "clevercsv", None)
    with pytest.raises(InputError, match="needs the package clevercsv"):
        read_content(SINGLE_QUOTED)


def test_irregular_rows_keep_their_position(read_content):
    lines = [f"{index},0.5" + ["", ",", "\n", "\n# note"][index % 4] for index in range(300)]
    assert read_content("\n".join(["Title", "x,y", *lines]))["x"].tolist() == list(range(300))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("row", "message"), [("1,2", "has 2 cells"), ("1,2,3,4", "has 4 cells"), ('1,"2,3', "is unbalanced")]
)
def test_invalid_row_after_the_sample_is_refused_with_its_number(read_content, row, message, line_end):
    lines = ["Title", "", "x,y,z", *[',"a, b",', "1,c,2"] * 200, row, "1,c,2", ""]
    with pytest.raises(InputError, match=f"row 404 {message}"):
        read_content(line_end.join(lines))
    if "cells" in message:
        table = read_content(line_end.join(lines), skip_rows=[404])
        assert table["y"].tolist() == ["a, b", "c"] * 200 + ["c"]


def test_point_after_the_sample_is_not_assumed_to_be_decimal(read_content):
    table = read_content("x\ty\n" + "942\t1\n" * 300 + "1.200\t2\n")
    assert table["x"].iloc[-1] == "1.200"


def test_surplus_cell_in_the_first_data_row_is_refused(read_content):
    with pytest.raises(InputError, match="row 2 has 3 cells"):
        read_content("x,y\n1,2,5\n3,4\n5,6\n")
