import numpy as np
import pytest

import analysis
import firesim
from analysis.validation import validate_choice, validate_integer, validate_number, validate_seed


def test_both_packages_raise_the_same_error_class():
    assert firesim.InputError is analysis.InputError


@pytest.mark.parametrize("value", [0, 1_000_001, 2.5, "3", True, None])
def test_integer_error_names_parameter_range_and_value(value):
    with pytest.raises(analysis.InputError) as error:
        validate_integer("row_count", value, 1, 1_000_000)
    assert str(error.value) == f"row_count must be an integer from 1 to 1,000,000, got {value!r}"


@pytest.mark.parametrize("value", [0, float("nan"), float("inf"), 10**400, "1"])
def test_number_outside_open_interval_is_refused(value):
    with pytest.raises(analysis.InputError, match="timeout must be a number that is above 0"):
        validate_number("timeout", value, 0, exclusive=True)


def test_valid_values_are_normalized():
    assert type(validate_seed(np.int64(3))) is int
    assert validate_number("alpha", 1, 0, 1) == 1.0
    assert validate_choice("view", "ALL", ["all", "successes"]) == "all"
