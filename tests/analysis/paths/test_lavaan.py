"""The fits agree with lavaan's."""

import json

import pandas as pd
import pytest

from analysis import fit, read_table
from tests.analysis.paths.fixtures import DATA_DIRECTORY, load_reference_table

PATH_DIRECTORY = DATA_DIRECTORY / "lavaan"
SEM_DIRECTORY = DATA_DIRECTORY / "sem"
SEM_CASES = sorted(path.parent.name for path in SEM_DIRECTORY.glob("*/model.txt"))
SEM_OPTIONS = json.loads((SEM_DIRECTORY / "options.json").read_text())
CASES = sorted(directory.name for directory in PATH_DIRECTORY.iterdir() if directory.is_dir())
OPTIONS = json.loads((PATH_DIRECTORY / "options.json").read_text())
INDICES = ("chisq", "df", "pvalue", "cfi", "rmsea", "srmr")


@pytest.mark.parametrize("case", CASES)
def test_reference_fits_agree_whichever_column_is_a_million_times_larger(case):
    table = read_table(PATH_DIRECTORY / case / "data.csv")
    expected = json.loads((PATH_DIRECTORY / case / "expected.json").read_text())
    for scaled in [None, *table.columns]:
        factor = {name: 1e6 if name == scaled else 1 for name in table.columns}
        result = fit(PATH_DIRECTORY / case / "model.txt", table * pd.Series(factor)).to_dict()

        assert (result["n"], result["rows_dropped"]) == (expected["n"], len(table) - expected["n"])
        for index in INDICES:
            assert result[index] == pytest.approx(expected[index], abs=1e-6)
        assert result["r2"] == pytest.approx(expected["r2"], abs=1e-5)
        for name, row in expected["implied_correlation"].items():
            assert result["implied_correlation"][name] == pytest.approx(row, abs=1e-5)
        for part, first, second, power in (("paths", "from", "to", -1), ("covariances", "a", "b", 1)):
            for actual, reference in zip(result[part], expected[part], strict=True):
                assert (actual[first], actual[second]) == (reference[first], reference[second])
                unit = factor[actual[first]] ** power * factor[actual[second]]
                assert actual["estimate"] / unit == pytest.approx(reference["estimate"], rel=1e-4)
                assert actual["se"] / unit == pytest.approx(reference["se"], rel=1e-4)
                assert actual["std"] == pytest.approx(reference["std"], abs=1e-5)


@pytest.mark.parametrize("case", OPTIONS)
def test_labels_fixed_values_groups_and_matrices_agree(case):
    expected = OPTIONS[case]
    table = read_table(PATH_DIRECTORY / expected["data"] / "data.csv")
    if expected.get("matrix"):
        result = fit(expected["model"], table.cov(), n=len(table))
    else:
        result = fit(expected["model"], table, group=expected.get("group"))

    for index in INDICES:
        assert getattr(result, index) == pytest.approx(expected[index], abs=1e-5), index
    parts = [part.to_frame() for part in result.groups.values()] or [result.to_frame()]
    for line in expected["parameters"]:
        lhs, op, rhs, group, *numbers = line.split()
        rows = parts[max(int(group) - 1, 0)].fillna({"rhs": "-"})
        (row,) = [row for row in rows.itertuples() if row.op == op and {row.lhs, row.rhs} == {lhs, rhs}]
        estimate, se, std = map(float, numbers)
        assert (row.estimate, row.se) == pytest.approx((estimate, se), rel=1e-4), line
        assert row.std == pytest.approx(std, abs=1e-5), line


def index_rows(frame):
    """Index the rows of `frame` by term. A covariance is listed under both orders of its sides."""
    rows = {}
    for row in frame.fillna({"rhs": ""}).itertuples():
        rows[row.lhs, row.op, row.rhs] = row
        if row.op == "~~":
            rows[row.rhs, row.op, row.lhs] = row
    return rows


@pytest.mark.parametrize("case", SEM_CASES)
def test_sem_reference_fits_agree(case):
    directory = SEM_DIRECTORY / case
    arguments = (directory / "arguments.txt").read_text().replace("--", "").split()
    options = dict(zip(arguments[::2], arguments[1::2], strict=True))
    result = fit(directory / "model.txt", directory / "data.csv", **options)

    measures = result.indices | {"ntotal": result.n}
    for name, expected in pd.read_csv(directory / "measures.csv").to_numpy():
        assert measures[name.replace(".", "_")] == pytest.approx(expected, abs=1e-3), name
    rows = index_rows(result.to_frame())
    for *term, estimate, se, std in pd.read_csv(directory / "parameters.csv").fillna("").to_numpy():
        # lavaan also lists the moments of fixed predictors, and the zero intercepts of factors.
        if se or term[1] == "=~":
            row = rows[*term]
            assert (row.estimate, row.se) == pytest.approx((estimate, se), rel=1e-3), term
            assert row.std == pytest.approx(std, abs=1e-3), term
    if (path := directory / "modification_indices.csv").exists():
        largest = result.modification_indices.head(10)
        pd.testing.assert_frame_equal(largest, pd.read_csv(path), rtol=0, atol=1e-3)


@pytest.mark.parametrize("case", SEM_OPTIONS)
def test_sem_options_and_exported_syntax_agree(case):
    expected = SEM_OPTIONS[case]
    options = expected["options"]
    table = load_reference_table(expected["data"], incomplete="missing" in options)
    result = fit(expected["model"], table, **options)

    measures = {name: result.indices[name] for name in expected["measures"]}
    assert measures == pytest.approx(expected["measures"], abs=1e-3)
    groups = list(result.groups.values()) or [result]
    for part, fields in (("parameters", ["estimate", "se", "std"]), ("modification_indices", ["mi", "epc"])):
        frames = [
            group.to_frame() if part == "parameters" else group.modification_indices for group in groups
        ]
        rows = [index_rows(frame) for frame in frames]
        for line in expected[part]:
            lhs, op, rhs, group, *numbers = line.split()
            row = rows[int(group) - 1][lhs, op, rhs.strip("-")]
            actual = [getattr(row, field) for field in fields]
            assert actual == pytest.approx(list(map(float, numbers)), rel=1e-3, abs=1e-4), line

    # lavaan's sem() gave these measures for exactly this text, without group.equal or std.lv.
    assert result.to_lavaan() == expected["exported"]
    remaining = {name: value for name, value in options.items() if name not in ("group_equal", "std_lv")}
    refit = fit(result, table, **remaining)
    assert (refit.chisq, refit.df) == pytest.approx((result.chisq, result.df))
