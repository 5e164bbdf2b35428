import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from analysis.intervals import estimate_mean, estimate_proportion


@given(st.lists(st.integers(-100, 100), min_size=2, max_size=20, unique=True))
def test_mean_interval_equals_scipy(values):
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate_mean([*values, float("nan")])[1:] == pytest.approx(tuple(expected), abs=1e-9)


@given(st.integers(0, 50), st.integers(1, 50))
def test_proportion_interval_equals_scipy(success_count, failure_count):
    total_count = success_count + failure_count
    expected = stats.binomtest(success_count, total_count).proportion_ci(method="wilson")
    assert estimate_proportion(success_count, total_count)[1:] == pytest.approx(tuple(expected), abs=1e-12)
