"""Label codes and block-wise operations match NumPy and pandas."""

import numpy as np
import pandas as pd
import pytest

from analysis import InputError
from analysis.dependencies.encoding import BLOCK_ROW_COUNT, count_codes, encode_labels, look_up_codes

# Later blocks add new values, more than fit in one byte.
CODES = np.random.default_rng(0).integers(np.linspace(2, 400, 2 * BLOCK_ROW_COUNT + 5).astype(int))


@pytest.mark.parametrize("dtype", ["str", "object", "category", "int64"])
def test_labels_are_numbered_in_order_of_first_appearance(dtype):
    column = pd.Series(CODES).astype(dtype)
    expected, values = pd.factorize(column)
    codes, names = encode_labels(column)
    assert np.array_equal(codes, expected)
    assert names == [str(value) for value in values]


def test_missing_value_is_reported_with_its_row():
    column = pd.Series(CODES, name="event").astype("str")
    column[BLOCK_ROW_COUNT + 9] = None
    with pytest.raises(InputError, match=f"data row {BLOCK_ROW_COUNT + 10} "):
        encode_labels(column)


def test_counts_and_lookups_agree_across_blocks():
    table = np.arange(400)[::-1]
    assert np.array_equal(count_codes(CODES, 400), np.bincount(CODES, minlength=400))
    assert np.array_equal(look_up_codes(table, CODES), table[CODES])
