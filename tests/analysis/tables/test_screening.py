import warnings

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from analysis import InputError
from analysis.tables.screening import find_summary_rows, validate_no_missing_codes

RANDOM = np.random.default_rng(0)
UNROUNDED = pd.DataFrame(RANDOM.normal([6, 5000, 20], [1, 600, 3], (40, 3)), columns=["x", "y", "z"])
TABLE = UNROUNDED.round(2)
TOTAL = TABLE.sum().round(2)


def stack_rows(*parts):
    frames = [part.to_frame().T if isinstance(part, pd.Series) else part for part in parts]
    return pd.concat(frames, ignore_index=True)


SUMMARIZED = {
    "unlabelled total": stack_rows(TABLE, TOTAL),
    "total first": stack_rows(TOTAL, TABLE),
    "total of unrounded values": stack_rows(TABLE, UNROUNDED.sum().round(2)),
    "total of two columns": stack_rows(TABLE, TOTAL[["y", "z"]]),
    "total and mean in one row": stack_rows(TABLE, TABLE.agg({"x": "mean", "y": "sum", "z": "sum"}).round(2)),
    "label in a numeric column": stack_rows(TABLE, pd.Series({**TOTAL, "x": "合計"})),
    "mean": stack_rows(TABLE, TABLE.mean().round(2)),
    "statistics": stack_rows(TABLE, TABLE.agg(["sum", "mean", "std", "min", "max"]).round(2)),
    "mean after extremes": stack_rows(TABLE, TABLE.agg(["min", "max", "mean"]).round(2)),
    "describe": stack_rows(TABLE, TABLE.agg(["count", "mean", "std"]).round(2)),
}


@pytest.mark.parametrize("variant", SUMMARIZED)
def test_summary_rows_are_skipped_with_a_warning(read_content, variant):
    content = SUMMARIZED[variant].to_csv(index=False)
    with pytest.warns(UserWarning, match="skipped row"):
        assert_frame_equal(read_content(content), TABLE)
    assert len(read_content(content, trust_values=True)) == len(SUMMARIZED[variant])


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        (stack_rows(TABLE[:25], TABLE[:25].sum(), TABLE[25:], TABLE[25:].sum()), "27,43"),
        (stack_rows(TABLE[:25], TABLE[:25].sum(), TABLE[25:], TABLE[25:].sum(), TOTAL), "27,43,44"),
        (stack_rows(TABLE[:25].sum(), TABLE[:25], TABLE[25:].sum(), TABLE[25:]), "2,28"),
        (stack_rows(TABLE[:15], TOTAL, TABLE[15:]), "17"),
        (stack_rows(TABLE[:36], TOTAL, TABLE[36:]), "38"),
        (stack_rows(TOTAL, TABLE, TOTAL), "2,43"),
    ],
)
def test_subtotals_are_refused_with_the_rows_to_skip(read_content, table, rows):
    content = table.round(2).to_csv(index=False)
    with pytest.raises(InputError, match=f"--skip-rows {rows} "):
        read_content(content)
    assert_frame_equal(read_content(content, skip_rows=rows), TABLE)


def test_total_of_one_column_of_counts_is_refused(read_content):
    counts = np.random.default_rng(1).poisson(2, 50).tolist()
    with pytest.raises(InputError, match="--skip-rows 52"):
        read_content("\n".join(map(str, ["count", *counts, sum(counts)])))


@pytest.mark.parametrize("rows", ["1,4 3,2 4,6", "1,1 1,2 2,2 4,5", "1.5,20 2.25,7 3.75,27"])
def test_unlabelled_total_of_a_tiny_table_is_refused(read_content, rows):
    lines = ["x,y", *rows.split()]
    with pytest.raises(InputError, match=f"--skip-rows {len(lines)} "):
        read_content("\n".join(lines))


GENERATORS = {
    "small counts": lambda random, shape: random.poisson(1, shape),
    "binary": lambda random, shape: random.integers(0, 2, shape),
    "ratings": lambda random, shape: random.integers(1, 6, shape),
    "effect codes": lambda random, shape: random.integers(-1, 2, shape),
    "percentages": lambda random, shape: random.integers(0, 100, shape),
    "rounded normal": lambda random, shape: random.normal(0, 1, shape).round(1),
    "heavy tail": lambda random, shape: random.lognormal(2, 2, shape).round(1),
    "sorted": lambda random, shape: np.sort(random.lognormal(2, 1.5, shape).round(), axis=0),
    "sequences": lambda random, shape: np.arange(shape[0])[:, None] * random.integers(1, 20, shape[1]),
}


@pytest.mark.parametrize("generator", GENERATORS)
def test_clean_tables_are_accepted(generator):
    random = np.random.default_rng(0)
    for shape in [(rows, width) for rows in (3, 4, 6, 12, 60, 300) for width in (1, 2, 3, 6, 20)]:
        table = pd.DataFrame(GENERATORS[generator](random, shape))
        with warnings.catch_warnings(action="error"):
            assert find_summary_rows(table, list) == []
        validate_no_missing_codes(table)


def test_centre_point_and_large_last_row_are_accepted():
    design = pd.DataFrame([[a, b, c] for a in (10, 20) for b in (100, 200) for c in (1, 3)] + [[15, 150, 2]])
    for table in (design.assign(y=TABLE.x), stack_rows(TABLE, (TOTAL * [0.9, 1.1, 0.7]).round(2))):
        assert find_summary_rows(table, list) == []


AGES, RATINGS = list(range(18, 80)), [1, 2, 3, 4, 5] * 6


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([*TABLE.x, -999], "-999"),
        ([*TABLE.y, -9999], "-9999"),
        ([*TABLE.y, 9999, 9999], "9999"),
        ([*(TABLE.x - 6), -99.9], "-99.9"),
        ([*TABLE.x, -1, -1], "-1"),
        ([*TABLE.x, 1e30], "1e30"),
        ([*AGES, 999], "999"),
        ([*AGES, -1, -1, -1], "-1"),
        ([*RATINGS, 99], "99"),
        ([*RATINGS, 98, 99, 99], "98,99"),
        ([*RATINGS, -9], "-9"),
        ([*RATINGS, 9, 9, 9], "9"),
    ],
)
def test_missing_value_code_is_refused_with_its_option(read_content, values, codes):
    content = pd.DataFrame({"x": values}).to_csv(index=False)
    with pytest.raises(InputError, match=f"--na-values={codes} "):
        read_content(content)
    assert read_content(content, na_values=codes)["x"].between(-5, 7000).sum() < len(values)


@pytest.mark.parametrize(
    "values",
    [
        [*AGES, 99],
        [*range(20), 99],
        [*range(9), -1, -1],
        [0, 1, 2] * 9 + [9],
        [3, 6, 9] * 9,
        [*range(1, 10)] * 9,
        [-1, 1] * 9,
        [99, 999] * 9,
    ],
)
def test_plausible_value_is_not_a_missing_value_code(values):
    validate_no_missing_codes(pd.DataFrame({"x": values}))


def test_code_that_is_valid_in_another_column_is_suggested_for_its_own(read_content):
    table = pd.DataFrame({"rating": [*RATINGS, 99], "score": range(80, 111)})
    for content in (table.to_csv(index=False), table.to_parquet()):
        with pytest.raises(InputError, match="--na-values=rating=99 "):
            read_content(content)
        assert read_content(content, na_values="rating=99").isna().sum().tolist() == [1, 0]
