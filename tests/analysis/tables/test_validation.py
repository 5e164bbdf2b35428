import numpy as np
import pandas as pd
import pytest

from analysis import InputError, read_table
from analysis.tables import (
    compute_moments,
    is_categorical,
    match_columns,
    parse_matrix_moments,
    select_successes,
)

TABLE = pd.DataFrame(np.random.default_rng(0).standard_normal((30, 3)), columns=["x", "y", "z"])


@pytest.mark.parametrize("unit", [1e-250, 1, 1e250])
def test_moments_match_numpy_at_any_scale(unit):
    table = TABLE.assign(x=TABLE.x.where(TABLE.index > 2))
    moments = compute_moments(table * unit)
    assert (moments.n, moments.rows_dropped) == (27, 3)
    assert moments.correlation == pytest.approx(np.corrcoef(table.dropna().T))
    assert moments.sd / unit == pytest.approx(table.dropna().std(ddof=0).to_numpy())


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (0.3, "column 'bad' is constant"),
        ([0.3, 0.1 + 0.2] * 15, "column 'bad' is constant"),
        (1 - 2 * TABLE.y, "'y' and 'bad' are duplicates"),
        (TABLE.x + 1000 * TABLE.z, "columns 'x', 'z', 'bad' are collinear"),
        (np.nan, "column 'bad' is empty"),
        (None, "column 'bad' is empty"),
        (["a", "b"] * 15, "column 'bad' holds text, such as 'a'"),
        (pd.Categorical(["a", "b"] * 15), "column 'bad' holds text"),
        (["1", "2", "about 3"] * 10, "'bad' holds the text 'about 3' among its numbers, in data row 3"),
        (pd.date_range("2024-01-01", periods=30), "column 'bad' holds datetime"),
        ([1, -np.inf] * 15, "column 'bad' is infinite in data row 2"),
        (
            [1, 2, 4, 8] + [np.nan] * 26,
            r"'x', 'y', 'z', 'bad'\) need at least 5 complete rows, and there are 4",
        ),
    ],
)
def test_unusable_column_is_named_with_the_option_that_excludes_it(column, message):
    with pytest.raises(InputError, match=f"{message}.*--columns"):
        compute_moments(TABLE.assign(bad=column))


def test_names_match_in_any_letter_case_unless_that_is_ambiguous():
    columns = ["Wind Speed", "x", "X", "ab", "AB"]
    assert match_columns(columns, ["wind  speed", "X"]) == ["Wind Speed", "X"]
    with pytest.raises(InputError, match="matches 'Ab': 'ab', 'AB'"):
        match_columns(columns, ["Ab"])
    with pytest.raises(InputError, match=r"no column 'wind_sped' \(did you mean 'Wind Speed'"):
        match_columns(columns, ["wind_sped"])


@pytest.mark.parametrize(
    "text",
    [
        ",x,y,z\nx,4,1,2\ny,1,1,.5\nz,2,.5,9\n",
        "x,y,z\n4,1,2\n1,1,.5\n2,.5,9\n",
        "variable,x,y,z\nx,4\ny,1,1\nz,2,.5,9\n",
        ";x;y;z\nZ;;;9\nY;;1;0,5\nX;4;1;2\n",
    ],
)
def test_full_or_triangular_matrix_is_parsed_and_refused_as_rows(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    table = read_table(tmp_path / "m.csv")
    moments = parse_matrix_moments(table, 101, ["z", "x"])
    assert moments.correlation[0, 1] == pytest.approx(2 / 6)
    assert moments.sd**2 * 101 / 100 == pytest.approx([9, 4])
    with pytest.raises(InputError, match="needs its n"):
        compute_moments(table, ["z", "x"])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[1, 0.5, 0], [0.4, 1, 0], [0, 0, 1]], "two values for 'x' and 'y'"),
        ([[1, 2, 0], [2, 1, 0], [0, 0, 1]], "beyond 1 for 'x' and 'y'"),
        ([[1, 0, 0], [0, 0, 0], [0, 0, 1]], "no positive variance for 'y'"),
        ([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], "'x', 'y', 'z': they are not positive definite"),
    ],
)
def test_an_impossible_matrix_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        parse_matrix_moments(pd.DataFrame(cells, columns=["x", "y", "z"]), 50)


def test_select_successes_accepts_booleans_and_numbers():
    for values in ([True, False, None], [1, 0, np.nan]):
        assert select_successes(pd.DataFrame({"Success": values})).index.tolist() == [0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["a", "b", "3"], True), (["1", "2", "about 3"], False), (["1.056", "942"], False), ([1, 2], False)],
)
def test_numbers_stored_as_text_are_not_categorical(cells, expected):
    assert is_categorical(pd.Series(cells)) is expected
